// The table as its users see it. node.ts and browser.ts add the way to connect.

import { VeilramError } from "./error.js";
import { type Answer, checkText, encodeOperation, type Operation, valueBytes } from "./records.js";
import type { Session } from "./session.js";

type Value = string | Uint8Array;
type Entry = readonly [key: string, value: Value];

export abstract class BaseTable {
  /** The number of keys that the table can hold. */
  readonly capacity: number;
  /** The most bytes that a value can have. */
  readonly valueSize: number;
  readonly #session: Session;

  protected constructor(session: Session) {
    this.capacity = session.layout.capacity;
    this.valueSize = session.layout.valueSize;
    this.#session = session;
  }

  /** Gives the value as text, or `null` if the key is absent. */
  async get(key: string): Promise<string | null> {
    return decodeText(await this.getBytes(key));
  }

  /** Gives the value, or `null` if the key is absent. */
  async getBytes(key: string): Promise<Uint8Array | null> {
    const [answer] = await this.#perform("get", withoutValues([key]));
    return answer?.value ?? null;
  }

  /** Like `get` for each key, in few requests. The servers see how many keys there are. */
  async getMany(keys: Iterable<string>): Promise<(string | null)[]> {
    const answers = await this.#perform("get", withoutValues(list(keys, "getMany", "keys")));
    return answers.map(({ value }) => decodeText(value));
  }

  /** Stores the value, text as UTF-8. After an `unreachable` error it may be stored or not. */
  put(key: string, value: Value): Promise<void> {
    return this.putMany([[key, value]]);
  }

  /** Like `put` for each entry, in requests that look like those of `getMany`. It is not atomic. */
  async putMany(entries: Iterable<Entry>): Promise<void> {
    const all = list(entries, "putMany", "[key, value] pairs").map((entry) => this.#checked(entry));
    const refused = (await this.#write("put", all)).filter(({ full }) => full).length;
    if (refused > 0) {
      const which = all.length > 1 ? `, so ${refused} of the new keys were not stored` : "";
      const next = "delete a key, or ask the operators to run `veilram table grow`";
      throw new VeilramError("full", `the table is full${which}; ${next}`);
    }
  }

  /** Deletes the key, and tells whether it was there. */
  async delete(key: string): Promise<boolean> {
    return (await this.deleteMany([key])).includes(true);
  }

  /** Like `delete` for each key, in requests that look like those of `getMany`. It is not atomic. */
  async deleteMany(keys: Iterable<string>): Promise<boolean[]> {
    const answers = await this.#write("delete", withoutValues(list(keys, "deleteMany", "keys")));
    return answers.map(({ existed }) => existed);
  }

  /** Drops the connections. Requests that are under way fail, as do later ones. */
  close(): void {
    this.#session.close();
  }

  /** Copies the value, since the caller may reuse its buffer while earlier entries are sent. */
  #checked(entry: unknown): Entry {
    if (!Array.isArray(entry) || entry.length !== 2) {
      throw new VeilramError("bad-input", "an entry is not a pair; pass [key, value]");
    }
    const [key, value] = entry as [unknown, unknown];
    checkText(key, "key");
    // An empty key is nearly always a variable that was not set.
    if (/^\p{White_Space}*$/u.test(key)) {
      throw new VeilramError("bad-input", "the key is empty; give a key");
    }
    return [key, Uint8Array.from(valueBytes(value, this.valueSize))];
  }

  async #write(operation: Operation, entries: readonly Entry[]): Promise<Answer[]> {
    const answers = await this.#perform(operation, entries).catch((error: unknown) => {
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

  async #perform(operation: Operation, entries: readonly Entry[]): Promise<Answer[]> {
    const { maxOperations } = this.#session.layout;
    const answers = [];
    for (let start = 0; start < entries.length; start += maxOperations) {
      const batch = entries.slice(start, start + maxOperations);
      const encoded = batch.map((entry) => encodeOperation(this.valueSize, operation, ...entry));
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
function withoutValues(keys: readonly unknown[]): Entry[] {
  return keys.map((key) => {
    checkText(key, "key");
    return [key, ""];
  });
}

function decodeText(value: Uint8Array | null): string | null {
  try {
    // `ignoreBOM` keeps a leading U+FEFF, which is part of the value.
    return value && new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value);
  } catch {
    throw new VeilramError("bad-input", "a value is not UTF-8 text; read it with getBytes");
  }
}
