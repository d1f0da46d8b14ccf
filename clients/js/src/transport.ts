// What differs between Node and browsers.

import type { Server } from "./config.js";
import type { Queue } from "./queue.js";
import type { Bytes, Three } from "./shares.js";

export interface Message {
  readonly path: string;
  /** Makes it a POST. */
  readonly body?: Bytes;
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
  close(): void;
}

export type OpenTransport = (servers: Three<Server>) => Transport;

/** The limit on a request's body after its id and attempt. No answer is longer. */
export const MAX_BODY_BYTES = 1 << 20;
