// What the page's buttons do. Each action makes one request, and gives the sentence that reports it.
//
// A save or a delete takes effect only if the key still has the value that was last seen here. So it
// replaces nothing unseen, and can be undone.

import { VeilramError } from "../src/error.js";
import type { Content } from "../src/records.js";
import { asText, hex } from "./bytes.js";
import { elements } from "./elements.js";
import { showFields } from "./fields.js";
import * as form from "./form.js";
import { Table, troubles } from "./relay.js";
import { showChange, showShares, showStatus, showStored, showTable } from "./view.js";

type Action = (table: Table) => Promise<string>;

/** The failures after which a write has certainly not taken effect. */
const REFUSALS = ["bad-input", "not-authorised", "full"];
/** After so long without an answer, the page asks which server is silent. */
const PATIENCE_MS = 1000;

/** A write that was sent, and whose answer did not come back. */
class Doubt extends Error {
  readonly check: Action;

  constructor(cause: string, check: Action) {
    super(cause);
    this.check = check;
  }
}

/** The value that each key had when it was last seen. A key that was never seen counts as absent. */
const seen = new Map<string, Content>();
let connection = new AbortController();
let connected: Table | undefined;

elements.lookUp.onclick = () => act((table) => lookUp(table, form.readKey()));
elements.save.onclick = () => act(save);
elements.delete.onclick = () => act(remove);
elements.add.onclick = () => act(add);
elements.saveAll.onclick = () => act(saveAll);
elements.count.onclick = () => act(count);
elements.cancel.onclick = () => {
  connection.abort();
};
elements.asText.onchange = showFields;
elements.key.onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing) {
    elements.lookUp.click();
  }
};
elements.key.oninput = () => {
  showStored(null);
};
addEventListener("beforeunload", (event) => {
  if (form.hasUnsavedText() || elements.entries.value !== "") {
    event.preventDefault();
  }
});
void act(() => Promise.resolve("Connected to all three servers."));

function lastSeen(key: string): Content {
  return seen.get(key.normalize()) ?? null;
}

function see(key: string, value: Content): void {
  seen.set(key.normalize(), value);
  showStored(value);
}

async function lookUp(table: Table, key: string): Promise<string> {
  showStored(null);
  const value = await table.getBytes(key);
  const text = value && asText(value);
  const kept = form.hasUnsavedText() ? " The text that you typed is still in its box." : "";
  form.offerText(text ?? "");
  see(key, value);
  if (value === null) {
    return `There is no such key.${kept}`;
  }
  if (text === null) {
    return `Found. The value is not text, so it is shown in hex.${kept}`;
  }
  // A text area turns every line end into a line feed.
  return `Found.${kept || (text.includes("\r") ? " Saving will change its line ends to LF." : "")}`;
}

async function save(table: Table): Promise<string> {
  const [key, value] = [form.readKey(), form.readValue()];
  const old = lastSeen(key);
  await replace(table, key, old, value, "Your text is still in its box; save again to replace that");
  form.noteSaved();
  return old === null || isSame(old, value) ? "Saved." : "Saved. The old value is below, to undo.";
}

async function remove(table: Table): Promise<string> {
  const key = form.readKey();
  // An older table may hold a blank key. It cannot be stored again, so Undo could not bring it back.
  if (key.trim() === "" && !confirm("A blank key cannot be stored again. Delete it for good?")) {
    return "Nothing was deleted.";
  }
  const old = lastSeen(key);
  await replace(table, key, old, null, "Press Delete again to delete that");
  return old === null ? "There was no such key." : "Deleted.";
}

async function add(table: Table): Promise<string> {
  const key = form.readKey();
  const sum = String(await write(table.add(key, form.readAmount()), (again) => lookUp(again, key)));
  form.offerText(sum);
  see(key, new TextEncoder().encode(sum));
  return `Added. The value is now ${sum}.`;
}

async function saveAll(table: Table): Promise<string> {
  const entries = form.readEntries();
  await write(table.putMany(entries), async (again) => {
    const found = await again.getMany(entries.map(([key]) => key));
    const saved = entries.filter(([, value], index) => found[index] === value);
    return `${saved.length} of the ${entries.length} keys have your value.`;
  });
  for (const [key, value] of entries) {
    seen.set(key.normalize(), new TextEncoder().encode(value));
  }
  showStored(null);
  elements.entries.value = "";
  return `Saved ${entries.length} ${entries.length === 1 ? "key" : "keys"}.`;
}

async function count(table: Table): Promise<string> {
  const note = "Unless your token may export, that is rounded up, and is as of the last snapshot.";
  return `The table has ${(await table.count()).toLocaleString("en")} keys. ${note}`;
}

/** Puts `value` in the place of `old`, and lists the change. */
async function replace(table: Table, key: string, old: Content, value: Content, advice: string) {
  const name = JSON.stringify(key);
  const list = (isCertain: boolean) => {
    const verb = old === null ? "added" : value === null ? "deleted" : "changed";
    const sentence = `You ${isCertain ? "" : "may have "}${verb} ${name}.`;
    const held = old === null ? "" : old.length === 0 ? " It was empty." : " It held:";
    const undo = (again: Table) => replace(again, key, value, old, "So this cannot be undone");
    if (!isSame(old, value)) {
      showChange(sentence + held, old, () => act((again) => undo(again).then(() => "Undone.")));
    }
  };
  const check = async (again: Table) => {
    see(key, await again.getBytes(key));
    return isSame(lastSeen(key), value)
      ? `It happened: ${name} is as you wanted it.`
      : `${name} is not as you wanted it. You can try again.`;
  };
  const wasSeen = seen.has(key.normalize());
  const answer = await write(table.exchange(key, old, value), check).catch((error: unknown) => {
    if (error instanceof Doubt) {
      list(false);
    }
    throw error;
  });
  see(key, answer.failed ? answer.value : value);
  if (answer.failed) {
    const cause = wasSeen ? `someone else has changed ${name}` : `${name} has a value already`;
    const now = answer.value ? "Its value is shown above" : "It has no value now";
    throw new Error(`${cause}, so nothing was written. ${now}. ${advice}`);
  }
  list(true);
}

async function write<T>(request: Promise<T>, check: Action): Promise<T> {
  try {
    return await request;
  } catch (error) {
    const isCertain = !(error instanceof VeilramError) || REFUSALS.includes(error.code);
    throw isCertain ? error : new Doubt(error.message, check);
  }
}

function isSame(a: Content, b: Content): boolean {
  return (a && hex(a)) === (b && hex(b));
}

async function act(action: Action): Promise<void> {
  const focused = document.activeElement;
  let trouble = "";
  let isOver = false;
  showStatus("busy", "Asking the three servers…");
  const watch = setInterval(() => {
    void troubles().then((found) => {
      trouble = found;
      if (found && !isOver) {
        showStatus("busy", `Still waiting: ${found}.`);
      }
    });
  }, PATIENCE_MS);
  try {
    connected ??= await Table.connect({ onShares: showShares, signal: connection.signal });
    showTable(connected);
    showStatus("done", await action(connected));
  } catch (error) {
    const isSilence = error instanceof Doubt || (error as VeilramError).code === "unreachable";
    const cause = connection.signal.aborted
      ? "you have cancelled it"
      : (isSilence && trouble) || (error as Error).message;
    if (error instanceof Doubt) {
      showStatus("failed", `The write may have happened, but that is not certain: ${cause}.`);
      elements.doubt.hidden = false;
      elements.check.onclick = () => act(error.check);
    } else {
      showStatus("failed", `Failed: ${cause}.`);
    }
  }
  isOver = true;
  clearInterval(watch);
  if (connection.signal.aborted) {
    [connection, connected] = [new AbortController(), undefined];
  }
  // Disabling the controls took the focus away.
  const isShown = focused instanceof HTMLElement && focused.offsetParent;
  (isShown ? focused : elements.key).focus({ preventScroll: true });
}
