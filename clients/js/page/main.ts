// What the page's buttons do. Each action gives the sentence that reports it.

import { Table } from "veilram";
import { elements } from "./elements.js";
import { hex, showEditor, showShares, showStatus, showStored } from "./view.js";

elements.connect.onclick = () => act(() => connect(elements.config.value));
elements.configFile.onchange = async () => {
  const file = elements.configFile.files?.[0];
  if (file) {
    await act(async () => connect(await file.text()));
    // Otherwise picking the same file again would do nothing.
    elements.configFile.value = "";
  }
};

async function connect(config: string): Promise<string> {
  const table = await Table.connect(config, { onShares: showShares });
  elements.lookUp.onclick = () => act(() => lookUp(table));
  elements.save.onclick = () => act(() => save(table));
  elements.delete.onclick = () => act(() => remove(table));
  elements.key.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) {
      elements.lookUp.click();
    }
  };
  elements.key.oninput = () => {
    showStored(null);
  };
  elements.disconnect.onclick = () => {
    location.reload();
  };
  showEditor(table);
  return "Connected to all three servers.";
}

async function lookUp(table: Table): Promise<string> {
  showStored(null);
  const bytes = await table.getBytes(readKey());
  const text = bytes && asText(bytes);
  elements.value.value = text ?? "";
  if (bytes === null) {
    return "There is no such key.";
  }
  showStored(text ?? hex(bytes));
  if (text === null) {
    return "Found. The value is not text, so it is shown in hex.";
  }
  // A text area turns every line end into a line feed.
  return text.includes("\r") ? "Found. Saving will change its line ends to LF." : "Found.";
}

async function save(table: Table): Promise<string> {
  await table.put(readKey(), elements.value.value);
  showStored(elements.value.value);
  return "Saved.";
}

async function remove(table: Table): Promise<string> {
  const existed = await table.delete(readKey());
  showStored(null);
  return existed ? "Deleted." : "There was no such key.";
}

async function act(action: () => Promise<string>): Promise<void> {
  const focused = document.activeElement;
  showStatus("busy", "Asking the three servers…");
  try {
    showStatus("done", await action());
  } catch (error) {
    showStatus("failed", `Failed: ${error instanceof Error ? error.message : String(error)}.`);
  }
  // Disabling the controls took the focus away.
  (focused instanceof HTMLElement && focused.offsetParent ? focused : elements.key).focus();
}

function readKey(): string {
  if (!elements.keyIsJson.checked) {
    return elements.key.value;
  }
  try {
    const key: unknown = JSON.parse(elements.key.value);
    if (typeof key === "string") {
      return key;
    }
  } catch {
    // Reported below, like JSON of another type.
  }
  throw new Error("the key is not a JSON string; put it in double quotes, or clear the box");
}

function asText(bytes: Uint8Array): string | null {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return null;
  }
}
