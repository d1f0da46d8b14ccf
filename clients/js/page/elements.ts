// The elements of index.html that the script uses.

function find<T extends HTMLElement>(id: string, type: new () => T): T {
  const element = document.getElementById(id);
  if (!(element instanceof type)) {
    throw new Error(`index.html has no ${type.name} with the id ${id}`);
  }
  return element;
}

export const elements = {
  controls: find("controls", HTMLFieldSetElement),
  setup: find("setup", HTMLElement),
  config: find("config", HTMLTextAreaElement),
  configFile: find("config-file", HTMLInputElement),
  connect: find("connect", HTMLButtonElement),
  editor: find("editor", HTMLElement),
  sizes: find("sizes", HTMLElement),
  disconnect: find("disconnect", HTMLButtonElement),
  key: find("key", HTMLInputElement),
  keyIsJson: find("key-is-json", HTMLInputElement),
  lookUp: find("look-up", HTMLButtonElement),
  found: find("found", HTMLElement),
  stored: find("stored", HTMLPreElement),
  value: find("value", HTMLTextAreaElement),
  save: find("save", HTMLButtonElement),
  delete: find("delete", HTMLButtonElement),
  status: find("status", HTMLElement),
  doubt: find("doubt", HTMLElement),
  check: find("check", HTMLButtonElement),
  history: find("history", HTMLElement),
  changes: find("changes", HTMLFieldSetElement),
  sent: find("sent", HTMLElement),
  shares: find("shares", HTMLElement),
};
