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
  readOnly: find("read-only", HTMLElement),
  sizes: find("sizes", HTMLElement),
  count: find("count", HTMLButtonElement),
  key: find("key", HTMLInputElement),
  keyIsJson: find("key-is-json", HTMLInputElement),
  lookUp: find("look-up", HTMLButtonElement),
  found: find("found", HTMLElement),
  stored: find("stored", HTMLPreElement),
  value: find("value", HTMLTextAreaElement),
  fields: find("fields", HTMLElement),
  asText: find("as-text", HTMLInputElement),
  writing: find("writing", HTMLFieldSetElement),
  amount: find("amount", HTMLInputElement),
  add: find("add", HTMLButtonElement),
  entries: find("entries", HTMLTextAreaElement),
  saveAll: find("save-all", HTMLButtonElement),
  cancel: find("cancel", HTMLButtonElement),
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
