// The package in Node.

import { type Config, readConfig } from "./config.js";
import { PinnedTransport } from "./pinned-transport.js";
import { type Options, Session } from "./session.js";
import { BaseTable } from "./table.js";

export type { Config } from "./config.js";
export { type ErrorCode, VeilramError } from "./error.js";
export type { Options, Share } from "./session.js";

/** A key-value table on three servers, none of which learns a key, a value or an operation. */
export class Table extends BaseTable {
  /** Connects with client.toml's text or fields. Each server must prove its `public_key`. */
  static async connect(config: Config | string, options: Options = {}): Promise<Table> {
    return new Table(await Session.open(readConfig(config), options, () => new PinnedTransport()));
  }
}
