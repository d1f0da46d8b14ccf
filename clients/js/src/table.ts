// The table as its users see it. node.ts and browser.ts add the way to connect.

import { VeilramError } from "./error.js";
import { type Answer, checkText, encodeOperation, type Operation } from "./records.js";
import type { Session } from "./session.js";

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
    return decodeText((await this.#perform("get", key, "")).value);
  }

  /** Gives the value, or `null` if the key is absent. */
  async getBytes(key: string): Promise<Uint8Array | null> {
    return (await this.#perform("get", key, "")).value;
  }

  /** Like `get` for each key, in few requests. The servers see how many keys there are. */
  async getMany(keys: Iterable<string>): Promise<(string | null)[]> {
    const all = listKeys(keys);
    const { maxOperations } = this.#session.layout;
    const values = [];
    for (let start = 0; start < all.length; start += maxOperations) {
      const batch = all.slice(start, start + maxOperations);
      const gets = batch.map((key) => encodeOperation(this.valueSize, "get", key, ""));
      const answer = await this.#session.request(await Promise.all(gets));
      values.push(batch.map((_, index) => decodeText(answer(index).value)));
    }
    return values.flat();
  }

  /** Stores the value, text as UTF-8. After an `unreachable` error it may be stored or not. */
  async put(key: string, value: string | Uint8Array): Promise<void> {
    const { full } = await this.#perform("put", key, value);
    if (full) {
      const next = "delete a key, or ask the operators to run `veilram table grow`";
      throw new VeilramError("full", `the table is full; ${next}`);
    }
  }

  /** Deletes the key, and tells whether it was there. */
  async delete(key: string): Promise<boolean> {
    return (await this.#perform("delete", key, "")).existed;
  }

  /** Drops the connections. Requests that are under way fail, as do later ones. */
  close(): void {
    this.#session.close();
  }

  async #perform(operation: Operation, key: string, value: string | Uint8Array): Promise<Answer> {
    const encoded = await encodeOperation(this.valueSize, operation, key, value);
    const answer = (await this.#session.request([encoded]))(0);
    if (answer.readOnly && operation !== "get") {
      const cause = "a token is read-only, so nothing changed";
      throw new VeilramError("not-authorised", `${cause}; ask the operators for write access`);
    }
    return answer;
  }
}

/** Checks every key before the first is sent. */
function listKeys(keys: unknown): string[] {
  if (typeof keys !== "object" || keys === null || !(Symbol.iterator in keys)) {
    throw new VeilramError("bad-input", "getMany takes a list of keys; use get for one key");
  }
  return Array.from(keys as Iterable<unknown>, (key) => {
    checkText(key, "key");
    return key;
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
