// The boxes that the user types in. Nothing here erases text that exists nowhere else.

import { elements } from "./elements.js";
import { showFields } from "./fields.js";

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
    showFields();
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

export function readAmount(): bigint {
  const text = elements.amount.value.trim().replace("−", "-");
  if (!/^[+-]?\d+$/.test(text)) {
    throw new Error("the amount is no whole number; type one such as 5 or -1");
  }
  return BigInt(text);
}

/** Each line is a key, a tab or else a comma, and the value. */
export function readEntries(): [string, string][] {
  const lines = elements.entries.value.split("\n");
  return lines.flatMap((line, index): [string, string][] => {
    const at = line.indexOf(line.includes("\t") ? "\t" : ",");
    if (at < 0 && line.trim() !== "") {
      throw new Error(`line ${index + 1} has no tab or comma after its key; nothing was saved`);
    }
    return line.trim() === "" ? [] : [[line.slice(0, at), line.slice(at + 1)]];
  });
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
