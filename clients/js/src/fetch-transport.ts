// A browser's transport. `fetch` cannot pin a key, so the browser checks the servers' certificates.

import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import { Queue } from "./queue.js";
import type { Three } from "./shares.js";
import { headersOf, type Message, type Reply, type Transport } from "./transport.js";

/**
 * A browser opens six connections to a server, and a server holds a part until the other two have
 * theirs. If parts queued for connections, each server could fill up with different requests.
 */
const REQUESTS_IN_FLIGHT = 5;

/** Tables on the same servers share the browser's connections, and so share a queue. */
const queues = new Map<string, Queue>();

export class FetchTransport implements Transport {
  readonly queue: Queue;
  readonly advice: string =
    "check that all three servers run, with a --tls-cert that this browser trusts " +
    "and with --allow-origin for this page";

  constructor(servers: Three<Server>) {
    if (!("subtle" in crypto)) {
      const message = "this page has no Web Crypto; serve it over HTTPS or from localhost";
      throw new VeilramError("other", message);
    }
    const name = servers.map(({ address }) => address).sort().join();
    this.queue = queues.get(name) ?? new Queue(REQUESTS_IN_FLIGHT);
    queues.set(name, this.queue);
  }

  async send(server: Server, message: Message, signal: AbortSignal): Promise<Reply> {
    const { path, body, method = "GET" } = message;
    const response = await fetch(this.url(server, path), {
      // A POST is never cached, and "no-store" would cost it a CORS preflight every time.
      ...(body ? { method: "POST", body } : { method, cache: "no-store" }),
      headers: headersOf(server, message),
      credentials: "omit",
      // A redirect could hand one server another's share.
      redirect: "error",
      referrerPolicy: "same-origin",
      signal,
    });
    return { status: response.status, body: new Uint8Array(await response.arrayBuffer()) };
  }

  protected url({ address }: Server, path: string): string {
    return `https://${address}${path}`;
  }

  closeIdle(): void {
    // The connections are the browser's.
  }

  close(): void {
    // The connections are the browser's.
  }
}
