// The package in browsers.

import { type Config, readConfig } from "./config.js";
import { FetchTransport } from "./fetch-transport.js";
import { type Options, Session } from "./session.js";
import { BaseTable } from "./table.js";

export type { Config } from "./config.js";
export { type ErrorCode, VeilramError } from "./error.js";
export type { Options, Share } from "./session.js";

/** A key-value table on three servers, none of which learns a key, a value or an operation. */
export class Table extends BaseTable {
  /** Connects with client.toml's text or fields. The browser checks the servers' certificates. */
  static async connect(config: Config | string, options: Options = {}): Promise<Table> {
    const servers = readConfig(config);
    return new Table(await Session.open(servers, options, (all) => new FetchTransport(all)));
  }
}
