// Operations and answers as bytes, following "Requests" in docs/table-api.md.

import { VeilramError } from "./error.js";
import type { Bytes } from "./shares.js";

export type Operation = "get" | "put" | "delete";

export interface Answer {
  /** What the key held before the operation. */
  readonly value: Bytes | null;
  /** Whether the attempt that took effect found the key. */
  readonly existed: boolean;
  readonly full: boolean;
  readonly readOnly: boolean;
}

export const KEY_BYTES = 16;

const KEY_DOMAIN = "veilram table key 1\0";
const TRAILER_BYTES = 4;
const LENGTH_MASK = 0xffffff;
const OPERATION_FLAGS = { get: 0x00, put: 0xc0, delete: 0x40 };
const ANSWER_FLAGS = { found: 0x80, existed: 0x40, full: 0x20, readOnly: 0x10 };

export function recordBytes(valueSize: number): number {
  return Math.ceil((valueSize + TRAILER_BYTES) / 8) * 8;
}

/** Refuses what UTF-8 cannot hold, which an encoder would silently turn into U+FFFD. */
export function checkText(text: unknown, what: "key" | "value"): asserts text is string {
  if (typeof text !== "string") {
    const wanted = what === "key" ? "a string" : "a string or a Uint8Array";
    throw new VeilramError("bad-input", `a ${what} is of the wrong type; pass ${wanted}`);
  }
  if (/\p{Surrogate}/u.test(text)) {
    const message = `a ${what} has a lone surrogate; check that it was not cut inside a character`;
    throw new VeilramError("bad-input", message);
  }
}

export async function encodeOperation(
  valueSize: number,
  operation: Operation,
  key: string,
  value: string | Uint8Array,
): Promise<Bytes> {
  checkText(key, "key");
  const content = valueBytes(value, valueSize);
  const encoded = new Uint8Array(KEY_BYTES + recordBytes(valueSize));
  // Copied before the first `await`, after which the caller may reuse its buffer.
  encoded.set(content, KEY_BYTES);
  const view = new DataView(encoded.buffer);
  view.setUint32(encoded.length - TRAILER_BYTES, content.length, true);
  view.setUint8(encoded.length - 1, OPERATION_FLAGS[operation]);

  const text = new TextEncoder().encode(KEY_DOMAIN + key.normalize("NFC"));
  encoded.set(new Uint8Array(await crypto.subtle.digest("SHA-256", text), 0, KEY_BYTES));
  view.setUint8(KEY_BYTES - 1, view.getUint8(KEY_BYTES - 1) & 0x7f);
  return encoded;
}

export function decodeAnswer(valueSize: number, record: Bytes): Answer {
  const view = new DataView(record.buffer, record.byteOffset, record.length);
  const length = view.getUint32(record.length - TRAILER_BYTES, true) & LENGTH_MASK;
  const has = (flag: number) => (view.getUint8(record.length - 1) & flag) !== 0;
  return {
    value: has(ANSWER_FLAGS.found) ? record.slice(0, Math.min(length, valueSize)) : null,
    existed: has(ANSWER_FLAGS.existed),
    full: has(ANSWER_FLAGS.full),
    readOnly: has(ANSWER_FLAGS.readOnly),
  };
}

export function valueBytes(value: unknown, valueSize: number): Uint8Array {
  let bytes: Uint8Array;
  if (value instanceof Uint8Array) {
    bytes = value;
  } else {
    checkText(value, "value");
    bytes = new TextEncoder().encode(value);
  }
  if (bytes.length > valueSize) {
    const cause = `the value has ${bytes.length} bytes, and this table allows ${valueSize}`;
    throw new VeilramError("bad-input", `${cause}; shorten it or spread it over several keys`);
  }
  return bytes;
}
