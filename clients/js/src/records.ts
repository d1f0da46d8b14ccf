// Operations and answers as bytes, following "Requests" in docs/table-api.md.

import { VeilramError } from "./error.js";
import type { Bytes } from "./shares.js";

/** A value, or `null` for its absence. */
export type Content = Uint8Array | null;

export type Operation =
  | { readonly kind: "get" }
  | { readonly kind: "set"; readonly value: Content }
  | { readonly kind: "swap"; readonly value: Content; readonly expected: Content }
  | { readonly kind: "add"; readonly amount: bigint };

export interface Sizes {
  readonly keySize: number;
  readonly valueSize: number;
}

export interface Answer {
  /** What the key held before a plain operation, or after the others. */
  readonly value: Bytes | null;
  readonly sum: bigint;
  /** Whether the attempt that took effect found the key. */
  readonly existed: boolean;
  readonly full: boolean;
  readonly readOnly: boolean;
  readonly failed: boolean;
  readonly overflowed: boolean;
  /** Whether the add was not tried, because concurrent ones had overflowed. */
  readonly crowded: boolean;
}

const HASH_BYTES = 16;
const SUM_BYTES = 8;
const TRAILER_BYTES = 4;
const KEY_DOMAIN = "veilram table key 1\0";
const LENGTH_MASK = 0xffffff;
const PRESENT = 0x80;
const KINDS = { get: 0x00, set: 0x40, swap: 0x20, add: 0x10 };

/** Gives the bytes of each part, and of each whole. */
export function lengths({ keySize, valueSize }: Sizes) {
  const value = Math.ceil((valueSize + TRAILER_BYTES) / 8) * 8;
  const row = HASH_BYTES + Math.ceil(keySize / 8) * 8 + value;
  return { value, row, operation: row + value, answer: SUM_BYTES + value };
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

export function keyBytes(key: string): Bytes {
  return new TextEncoder().encode(key.normalize("NFC"));
}

async function hashOf(key: string): Promise<Bytes> {
  const digest = await crypto.subtle.digest("SHA-256", keyBytes(KEY_DOMAIN + key));
  return new Uint8Array(digest, 0, HASH_BYTES).map((byte, at) => (at === 15 ? byte & 0x7f : byte));
}

function writeValue(to: Bytes, value: Content, flags: number): void {
  const trailer = (value?.length ?? 0) | ((flags | (value ? PRESENT : 0)) << 24);
  to.set(value ?? []);
  new DataView(to.buffer, to.byteOffset).setInt32(to.length - TRAILER_BYTES, trailer, true);
}

/** The key and the value have to fit. */
export async function encodeOperation(sizes: Sizes, key: string, operation: Operation) {
  const { value: valueBytes, row, operation: length } = lengths(sizes);
  const encoded = new Uint8Array(length);
  const value = "value" in operation ? operation.value : null;
  encoded.set(await hashOf(key));
  if (sizes.keySize > 0 && (value || operation.kind === "add")) {
    encoded.set(keyBytes(key), HASH_BYTES);
  }
  writeValue(encoded.subarray(row - valueBytes, row), value, KINDS[operation.kind]);
  if (operation.kind === "add") {
    new DataView(encoded.buffer).setBigInt64(row, operation.amount, true);
  } else if (operation.kind === "swap" && (operation.expected?.length ?? 0) > sizes.valueSize) {
    // No value is as long as this one, so the condition fails, and looks like any other.
    encoded.set([0xff, 0xff, 0xff, PRESENT], length - TRAILER_BYTES);
  } else if (operation.kind === "swap") {
    writeValue(encoded.subarray(row), operation.expected, 0);
  }
  return encoded;
}

function readValue({ valueSize }: Sizes, bytes: Bytes): [Bytes | null, number] {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const trailer = view.getUint32(bytes.length - TRAILER_BYTES, true);
  const flags = trailer >>> 24;
  return [flags & PRESENT ? bytes.slice(0, Math.min(trailer & LENGTH_MASK, valueSize)) : null, flags];
}

export function decodeAnswer(sizes: Sizes, answer: Bytes): Answer {
  const [value, flags] = readValue(sizes, answer.subarray(SUM_BYTES));
  const has = (flag: number) => (flags & flag) !== 0;
  return {
    value,
    sum: new DataView(answer.buffer, answer.byteOffset).getBigInt64(0, true),
    existed: has(0x40),
    full: has(0x20),
    readOnly: has(0x10),
    failed: has(0x08),
    overflowed: has(0x04),
    crowded: has(0x02),
  };
}

/** Reads a row of an export, if it holds an entry. The text counts only if it has the row's hash. */
export async function decodeRow(sizes: Sizes, row: Bytes): Promise<[string | Bytes, Bytes] | null> {
  const start = row.length - lengths(sizes).value;
  const [value] = readValue(sizes, row.subarray(start));
  if (!value) {
    return null;
  }
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const text = decoder.decode(row.subarray(HASH_BYTES, start)).replace(/\0+$/, "");
  const isKept = text !== "" && (await hashOf(text)).every((byte, at) => byte === row[at]);
  return [isKept ? text : row.slice(0, HASH_BYTES), value];
}

/** Copies the value, since the caller may reuse its buffer while earlier entries are sent. */
export function toBytes(value: unknown): Uint8Array {
  if (value instanceof Uint8Array) {
    return Uint8Array.from(value);
  }
  checkText(value, "value");
  return new TextEncoder().encode(value);
}
