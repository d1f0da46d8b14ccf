// What the page's buttons do. Each action gives the sentence that reports it.
//
// A write first reads what it replaces, so that it can be undone. A look-up therefore reads twice,
// or the servers could tell the two apart by counting requests.

import { Table, VeilramError } from "veilram";
import { asText, hex } from "./bytes.js";
import { elements } from "./elements.js";
import { hasUnsavedText, noteSaved, offerText, readKey, readValue } from "./form.js";
import { showChange, showEditor, showSetup, showShares, showStatus, showStored } from "./view.js";

/** The failures after which a write has certainly not taken effect. */
const REFUSALS = ["bad-input", "not-authorised", "full"];

/** A write that was sent, and whose answer did not come back. */
class Doubt extends Error {
  readonly check: () => Promise<string>;

  constructor(cause: string, check: () => Promise<string>) {
    super(`The write may have happened, but that is not certain: ${cause}.`);
    this.check = check;
  }
}

elements.connect.onclick = () => act(() => connect(elements.config.value));
elements.configFile.onchange = async () => {
  const file = elements.configFile.files?.[0];
  if (file) {
    await act(async () => connect(await file.text()));
    // Otherwise picking the same file again would do nothing.
    elements.configFile.value = "";
  }
};
elements.key.onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing) {
    elements.lookUp.click();
  }
};
elements.key.oninput = () => {
  showStored(null);
};
addEventListener("beforeunload", (event) => {
  if (hasUnsavedText()) {
    event.preventDefault();
  }
});

async function connect(config: string): Promise<string> {
  const table = await Table.connect(config, { onShares: showShares });
  elements.lookUp.onclick = () => act(() => lookUp(table));
  elements.save.onclick = () => act(() => save(table));
  elements.delete.onclick = () => act(() => remove(table));
  elements.disconnect.onclick = () => {
    table.close();
    showSetup();
    showStatus("done", "Disconnected. What you typed will be there when you connect again.");
    elements.config.focus();
  };
  showEditor(table);
  return "Connected to all three servers.";
}

async function readTwice(table: Table, key: string): Promise<Uint8Array | null> {
  await table.getBytes(key);
  return table.getBytes(key);
}

async function lookUp(table: Table): Promise<string> {
  showStored(null);
  const value = await readTwice(table, readKey());
  const text = value && asText(value);
  const kept = hasUnsavedText() ? " The text that you typed is still in its box." : "";
  offerText(text ?? "");
  showStored(value);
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
  const value = readValue();
  const old = await replace(table, readKey(), value);
  noteSaved();
  showStored(value);
  return old === null || isSame(old, value) ? "Saved." : "Saved. The old value is below, to undo.";
}

async function remove(table: Table): Promise<string> {
  const key = readKey();
  // An older table may hold a blank key. It cannot be stored again, so Undo could not bring it back.
  if (key.trim() === "" && !confirm("A blank key cannot be stored again. Delete it for good?")) {
    return "Nothing was deleted.";
  }
  const old = await replace(table, key, null);
  showStored(null);
  return old === null ? "There was no such key." : "Deleted.";
}

/** Stores a value, or with `null` deletes the key. Lists the change, and gives the old value. */
async function replace(table: Table, key: string, value: Uint8Array | null) {
  const old = await table.getBytes(key);
  const list = (isCertain: boolean) => {
    const verb = old === null ? "added" : value === null ? "deleted" : "changed";
    const sentence = `You ${isCertain ? "" : "may have "}${verb} ${JSON.stringify(key)}.`;
    const held = old === null ? "" : old.length === 0 ? " It was empty." : " It held:";
    if (!isSame(old, value)) {
      showChange(sentence + held, old, () => act(() => undo(table, key, old)));
    }
  };
  try {
    await (value ? table.put(key, value) : table.delete(key));
  } catch (error) {
    if (!(error instanceof VeilramError) || REFUSALS.includes(error.code)) {
      throw error;
    }
    list(false);
    throw new Doubt(error.message, () => check(table, key, value));
  }
  list(true);
  return old;
}

async function undo(table: Table, key: string, old: Uint8Array | null): Promise<string> {
  showStored(null);
  await replace(table, key, old);
  return "Undone.";
}

async function check(table: Table, key: string, wanted: Uint8Array | null): Promise<string> {
  const name = JSON.stringify(key);
  return isSame(await readTwice(table, key), wanted)
    ? `It happened: ${name} is as you wanted it.`
    : `${name} is not as you wanted it. You can try again.`;
}

function isSame(a: Uint8Array | null, b: Uint8Array | null): boolean {
  return (a && hex(a)) === (b && hex(b));
}

async function act(action: () => Promise<string>): Promise<void> {
  const focused = document.activeElement;
  showStatus("busy", "Asking the three servers…");
  try {
    showStatus("done", await action());
  } catch (error) {
    const cause = error instanceof Error ? error.message : String(error);
    showStatus("failed", error instanceof Doubt ? cause : `Failed: ${cause}.`);
    if (error instanceof Doubt) {
      elements.doubt.hidden = false;
      elements.check.onclick = () => act(error.check);
    }
  }
  // Disabling the controls took the focus away.
  (focused instanceof HTMLElement && focused.offsetParent ? focused : elements.key).focus();
}
