// What differs between Node and browsers.

import type { Server } from "./config.js";
import type { Queue } from "./queue.js";
import type { Bytes, Three } from "./shares.js";

export interface Message {
  readonly path: string;
  /** The default is POST with a body, and else GET. */
  readonly method?: "DELETE";
  readonly body?: Bytes;
  /** The table's position before the request's first attempt, so that a late retry is refused. */
  readonly since?: number;
}

export interface Reply {
  readonly status: number;
  readonly body: Bytes;
}

export interface Transport {
  readonly queue: Queue;
  /** What to try when a server cannot be reached. */
  readonly advice: string;
  /** Rejects with a `VeilramError` if trying again cannot help, and else with any other error. */
  send(server: Server, message: Message, signal: AbortSignal): Promise<Reply>;
  /** Closes the connections that are not in use, which may have been dropped on the way. */
  closeIdle(): void;
  close(): void;
}

export function headersOf({ token }: Server, { since }: Message): Record<string, string> {
  return {
    authorization: `Bearer ${token}`,
    ...(since !== undefined && { "veilram-since": String(since) }),
  };
}

export type OpenTransport = (servers: Three<Server>) => Transport;

/** The limit on a request's body after its id and attempt. No answer is longer. */
export const MAX_BODY_BYTES = 1 << 20;
