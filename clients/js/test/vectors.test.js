import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { decodeAnswer, encodeOperation } from "../dist/records.js";
import { combine, split } from "../dist/shares.js";

const vectors = JSON.parse(readFileSync(new URL("vectors.json", import.meta.url), "utf8"));
const bytes = (text) => new Uint8Array(Buffer.from(text, "hex"));
const hex = (array) => Buffer.from(array).toString("hex");

test("operations are encoded as in the vectors", async () => {
  assert.ok(vectors.operations.length > 0);
  for (const { value_size, operation, key, value, encoded } of vectors.operations) {
    assert.equal(hex(await encodeOperation(value_size, operation, key, bytes(value))), encoded);
  }
});

test("answers are decoded as in the vectors", () => {
  assert.ok(vectors.answers.length > 0);
  for (const { value_size, parts, value, existed, full, read_only } of vectors.answers) {
    assert.deepEqual(decodeAnswer(value_size, combine(parts.map(bytes))), {
      value: value === null ? null : bytes(value),
      existed,
      full,
      readOnly: read_only,
    });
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
