// The boxes that the user types in. Nothing here erases text that exists nowhere else.

import { elements } from "./elements.js";

/** The text that was last looked up or saved. */
let storedText = "";

export function hasUnsavedText(): boolean {
  return elements.value.value !== "" && elements.value.value !== storedText;
}

/** Puts a stored value in the box, unless that would erase what was typed. */
export function offerText(text: string): void {
  if (!hasUnsavedText()) {
    elements.value.value = text;
    noteSaved();
  }
}

export function noteSaved(): void {
  storedText = elements.value.value;
}

export function readValue(): Uint8Array {
  if (/\p{Surrogate}/u.test(elements.value.value)) {
    throw new Error("the value has half of a character; type it again");
  }
  return new TextEncoder().encode(elements.value.value);
}

export function readKey(): string {
  const key = elements.keyIsJson.checked ? parseKey(elements.key.value) : elements.key.value;
  // As a JSON string, an empty key is meant, so one that a table holds can still be read and deleted.
  if (elements.key.value.trim() === "") {
    throw new Error("there is no key; type one in the first box");
  }
  return key;
}

function parseKey(text: string): string {
  try {
    const key: unknown = JSON.parse(text);
    if (typeof key === "string") {
      return key;
    }
  } catch {
    // This is reported below, like JSON of another type.
  }
  throw new Error("the key is not a JSON string; put it in double quotes, or clear the box");
}
