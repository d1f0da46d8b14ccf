// The table as its users see it. node.ts and browser.ts add the way to connect.

import { VeilramError } from "./error.js";
import {
  type Answer,
  checkText,
  decodeRow,
  encodeOperation,
  keyBytes,
  type Operation,
  toBytes,
} from "./records.js";
import type { Session } from "./session.js";

type Value = string | Uint8Array;
type Entry = readonly [key: string, value: Value];
type Step = readonly [key: string, operation: Operation];

export abstract class BaseTable {
  /** The number of keys that the table can hold. */
  readonly capacity: number;
  /** The most bytes that a value can have. */
  readonly valueSize: number;
  /** The most bytes that a stored key can have, or 0 if only hashes of keys are kept. */
  readonly keySize: number;
  /** Whether one of the tokens may not write. */
  readonly readOnly: boolean;
  readonly #session: Session;

  protected constructor(session: Session) {
    this.capacity = session.layout.capacity;
    this.valueSize = session.layout.valueSize;
    this.keySize = session.layout.keySize;
    this.readOnly = session.layout.readOnly;
    this.#session = session;
  }

  /** Gives the value as text, or `null` if the key is absent. */
  async get(key: string): Promise<string | null> {
    return decodeText(await this.getBytes(key));
  }

  /** Gives the value, or `null` if the key is absent. */
  async getBytes(key: string): Promise<Uint8Array | null> {
    const [answer] = await this.#perform(forEach([key], { kind: "get" }));
    return answer?.value ?? null;
  }

  /** Like `get` for each key, in few requests. The servers see how many keys there are. */
  async getMany(keys: Iterable<string>): Promise<(string | null)[]> {
    const answers = await this.#perform(forEach(list(keys, "getMany", "keys"), { kind: "get" }));
    return answers.map(({ value }) => decodeText(value));
  }

  /** Stores the value, text as UTF-8. After an `unreachable` error it may be stored or not. */
  put(key: string, value: Value): Promise<void> {
    return this.putMany([[key, value]]);
  }

  /** Like `put` for each entry, in requests that look like those of `getMany`. It is not atomic. */
  async putMany(entries: Iterable<Entry>): Promise<void> {
    const all = list(entries, "putMany", "[key, value] pairs").map((entry) => this.#checked(entry));
    const refused = (await this.#write(all)).filter(({ full }) => full).length;
    if (refused > 0) {
      throw full(all.length > 1 ? `, so ${refused} of the new keys were not stored` : "");
    }
  }

  /** Stores the value if the key is absent, atomically, and tells whether it did. */
  putIfAbsent(key: string, value: Value): Promise<boolean> {
    return this.compareAndSwap(key, null, value);
  }

  /**
   * Stores the value if the key has the expected one, atomically, and tells whether it did. `null`
   * stands for an absent key, so this can also delete.
   */
  async compareAndSwap(key: string, expected: Value | null, value: Value | null): Promise<boolean> {
    return !(await this.swap(key, expected, value)).failed;
  }

  /**
   * Adds to a decimal integer, or to 0 if the key is absent, atomically. The sum is a `bigint` if
   * the amount is, or if a number cannot hold it.
   */
  async add(key: string, amount: number | bigint): Promise<number | bigint> {
    const isExact = typeof amount === "bigint" || Number.isSafeInteger(amount);
    if (!isExact || BigInt.asIntN(64, BigInt(amount)) !== BigInt(amount)) {
      throw new VeilramError("bad-input", "the amount is no integer of 64 bits; pass one");
    }
    this.#checkKey(key);
    const answer = await this.#writeOne([key, { kind: "add", amount: BigInt(amount) }]);
    if (answer.crowded) {
      const cause = "concurrent adds to this key overflowed, so this one was not tried";
      throw new VeilramError("bad-input", `${cause}; nothing changed`);
    }
    if (answer.failed) {
      const cause = answer.overflowed ? "the sum would overflow" : "the value is no decimal integer";
      throw new VeilramError("bad-input", `${cause}; nothing changed`);
    }
    const sum = Number(answer.sum);
    return typeof amount === "number" && Number.isSafeInteger(sum) ? sum : answer.sum;
  }

  /**
   * Gives the number of entries. Unless the tokens may export, that is as of the last snapshot, and
   * is rounded up to a twentieth of the capacity.
   */
  count(): Promise<number> {
    return this.#session.count();
  }

  /** Gives all entries of one state. A key whose text was not kept comes as its hash, in bytes. */
  async *export(): AsyncGenerator<[key: string | Uint8Array, value: Uint8Array]> {
    for await (const row of this.#session.rows()) {
      const entry = await decodeRow(this, row);
      if (entry) {
        yield entry;
      }
    }
  }

  /** Deletes the key, and tells whether it was there. */
  async delete(key: string): Promise<boolean> {
    return (await this.deleteMany([key])).includes(true);
  }

  /** Like `delete` for each key, in requests that look like those of `getMany`. It is not atomic. */
  async deleteMany(keys: Iterable<string>): Promise<boolean[]> {
    const all = forEach(list(keys, "deleteMany", "keys"), { kind: "set", value: null });
    const answers = await this.#write(all);
    return answers.map(({ existed }) => existed);
  }

  /** Drops the connections. Requests that are under way fail, as do later ones. */
  close(): void {
    this.#session.close();
  }

  protected swap(key: string, expected: Value | null, value: Value | null): Promise<Answer> {
    checkText(key, "key");
    const old = expected === null ? null : toBytes(expected);
    const checked = value === null ? null : this.#checkEntry(key, value);
    return this.#writeOne([key, { kind: "swap", expected: old, value: checked }]);
  }

  #checked(entry: unknown): Step {
    if (!Array.isArray(entry) || entry.length !== 2) {
      throw new VeilramError("bad-input", "an entry is not a pair; pass [key, value]");
    }
    const [key, value] = entry as [string, unknown];
    return [key, { kind: "set", value: this.#checkEntry(key, value) }];
  }

  #checkKey(key: unknown): void {
    checkText(key, "key");
    // An empty key is nearly always a variable that was not set.
    if (/^\p{White_Space}*$/u.test(key)) {
      throw new VeilramError("bad-input", "the key is empty; give a key");
    }
    const { length } = keyBytes(key);
    if (this.keySize > 0 && length > this.keySize) {
      const cause = `the key has ${length} bytes, and the table has --key-size ${this.keySize}`;
      throw new VeilramError("bad-input", `${cause}; shorten it`);
    }
  }

  #checkEntry(key: unknown, value: unknown): Uint8Array {
    this.#checkKey(key);
    const bytes = toBytes(value);
    if (bytes.length > this.valueSize) {
      const cause = `the value has ${bytes.length} bytes, and this table allows ${this.valueSize}`;
      throw new VeilramError("bad-input", `${cause}; shorten it or spread it over several keys`);
    }
    return bytes;
  }

  async #writeOne(step: Step): Promise<Answer> {
    const [answer] = await this.#write([step]);
    if (!answer || answer.full) {
      throw full("");
    }
    return answer;
  }

  async #write(steps: readonly Step[]): Promise<Answer[]> {
    const answers = await this.#perform(steps).catch((error: unknown) => {
      throw error instanceof VeilramError && error.code === "unreachable"
        ? new VeilramError(error.code, `${error.message}. The write may or may not have taken effect`)
        : error;
    });
    if (answers.some(({ readOnly }) => readOnly)) {
      const cause = "a token is read-only, so nothing changed";
      throw new VeilramError("not-authorised", `${cause}; ask the operators for write access`);
    }
    return answers;
  }

  async #perform(steps: readonly Step[]): Promise<Answer[]> {
    const { maxOperations } = this.#session.layout;
    const answers = [];
    for (let start = 0; start < steps.length; start += maxOperations) {
      const batch = steps.slice(start, start + maxOperations);
      const encoded = batch.map((step) => encodeOperation(this, ...step));
      const answer = await this.#session.request(await Promise.all(encoded));
      answers.push(batch.map((_, index) => answer(index)));
    }
    return answers.flat();
  }
}

/** A string is iterable too, and would be taken for its characters. */
function list(items: unknown, method: string, what: string): unknown[] {
  if (typeof items !== "object" || items === null || !(Symbol.iterator in items)) {
    const single = method.replace("Many", "");
    throw new VeilramError("bad-input", `${method} takes a list of ${what}; use ${single} for one key`);
  }
  return Array.from(items as Iterable<unknown>);
}

/** Checks every key before the first is sent. */
function forEach(keys: readonly unknown[], operation: Operation): Step[] {
  return keys.map((key) => {
    checkText(key, "key");
    return [key, operation];
  });
}

function full(which: string): VeilramError {
  const next = "delete a key, or ask the operators to run `veilram table grow`";
  return new VeilramError("full", `the table is full${which}; ${next}`);
}

function decodeText(value: Uint8Array | null): string | null {
  try {
    // `ignoreBOM` keeps a leading U+FEFF, which is part of the value.
    return value && new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value);
  } catch {
    throw new VeilramError("bad-input", "a value is not UTF-8 text; read it with getBytes");
  }
}
