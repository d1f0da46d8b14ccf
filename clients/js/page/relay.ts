// The table as the page reaches it: through `veilram table page`, which has the tokens and pins the keys.

import type { Server } from "../src/config.js";
import { FetchTransport } from "../src/fetch-transport.js";
import type { Answer, Content } from "../src/records.js";
import { type Options, Session } from "../src/session.js";
import { mapThree, type Three } from "../src/shares.js";
import { BaseTable } from "../src/table.js";

const TIMEOUT_MS = 15_000;

function secret(): string {
  return location.hash.slice(1);
}

async function ask<T>(path: string): Promise<T> {
  const headers = { authorization: `Bearer ${secret()}` };
  const response = await fetch(path, { headers }).catch(() => {
    throw new Error("`veilram table page` has ended; start it again, and open its new link");
  });
  if (!response.ok) {
    throw new Error("open the whole link that `veilram table page` has printed");
  }
  return (await response.json()) as T;
}

/** Names the servers that give no answer. One that only waits for another is not among them. */
export function troubles(): Promise<string> {
  return ask<(string | null)[]>("/health").then(
    (all) => all.filter(Boolean).join("; "),
    (error: unknown) => (error as Error).message,
  );
}

class RelayTransport extends FetchTransport {
  override readonly advice = "try again, or ask the operators to look at their logs";

  protected override url({ port }: Server, path: string): string {
    return `/${port}${path}`;
  }
}

export class Table extends BaseTable {
  static async connect(options: Options): Promise<Table> {
    // The relay knows each server by its number, which stands in for the port.
    const servers = mapThree(await ask<Three<string>>("/servers"), (address, port) => ({
      address,
      port,
      host: "",
      publicKey: "",
      token: secret(),
    }));
    const open = (all: Three<Server>) => new RelayTransport(all);
    return new Table(await Session.open(servers, { timeoutMs: TIMEOUT_MS, ...options }, open));
  }

  /** Like `compareAndSwap`, and also gives the value that the key has now. */
  exchange(key: string, expected: Content, value: Content): Promise<Answer> {
    return this.swap(key, expected, value);
  }
}
