import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { decodeAnswer, encodeOperation } from "../dist/records.js";
import { combine, split } from "../dist/shares.js";

const vectors = JSON.parse(readFileSync(new URL("vectors.json", import.meta.url), "utf8"));
const bytes = (text) => (text === null ? null : new Uint8Array(Buffer.from(text, "hex")));
const sizes = ({ key_size, value_size }) => ({ keySize: key_size, valueSize: value_size });
const hex = (array) => Buffer.from(array).toString("hex");

test("operations are encoded as in the vectors", async () => {
  assert.ok(vectors.operations.length > 0);
  for (const { operation: kind, key, value, expected, amount, ...rest } of vectors.operations) {
    const operation = { kind, value: bytes(value), expected: bytes(expected), amount: BigInt(amount ?? 0) };
    assert.equal(hex(await encodeOperation(sizes(rest), key, operation)), rest.encoded);
  }
});

test("answers are decoded as in the vectors", () => {
  assert.ok(vectors.answers.length > 0);
  for (const { parts, value, sum, existed, full, read_only: readOnly, failed, ...rest } of vectors.answers) {
    const expected = { value: bytes(value), sum: BigInt(sum), existed, full, readOnly, failed, overflowed: false, crowded: false };
    assert.deepEqual(decodeAnswer(sizes(rest), combine(parts.map(bytes))), expected);
  }
});

test("every share is random to its end, however long the secret", () => {
  const secret = new Uint8Array(200_000).fill(7);
  const shares = split(secret);
  assert.deepEqual(combine(shares), secret);
  for (const share of shares) {
    for (let start = 0; start < secret.length; start += 1000) {
      assert.ok(new Set(share.subarray(start, start + 1000)).size > 200);
    }
  }
});
