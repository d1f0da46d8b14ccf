// Carries out requests on shares. Each server sees random bytes, and how many operations they hold.

import { type Config, readConfig } from "./config.js";
import { VeilramError } from "./error.js";
import { Exchange } from "./exchange.js";
import { fetchLayout, type Layout } from "./layout.js";
import { type Answer, decodeAnswer, recordBytes } from "./records.js";
import { brokeProtocol } from "./replies.js";
import { type Bytes, combine, concat, mapThree, randomBytes, split } from "./shares.js";
import type { OpenTransport } from "./transport.js";

export interface Options {
  /** How long to keep trying one request. The default is 30,000. */
  readonly timeoutMs?: number;
  /** Gets the three shares of each attempt before they leave. Together they are the request. */
  readonly onShares?: (shares: readonly Share[]) => void;
}

/** One server's part of the operations in a request. */
export interface Share {
  readonly address: string;
  readonly bytes: Uint8Array;
}

const DEFAULT_TIMEOUT_MS = 30_000;
/** A timer that is set for 2^31 ms or more fires at once. */
const MAX_TIMEOUT_MS = 2_000_000_000;
const NONCE_BYTES = 16;

export class Session {
  readonly layout: Layout;
  readonly #exchange: Exchange;
  readonly #onShares: Options["onShares"];

  static async open(
    config: Config | string,
    { timeoutMs = DEFAULT_TIMEOUT_MS, onShares }: Options,
    openTransport: OpenTransport,
  ): Promise<Session> {
    if (!Number.isFinite(timeoutMs) || timeoutMs < 1 || timeoutMs > MAX_TIMEOUT_MS) {
      const message = `timeoutMs is out of range; pass a number from 1 to ${MAX_TIMEOUT_MS}`;
      throw new VeilramError("bad-input", message);
    }
    const servers = readConfig(config);
    const exchange = new Exchange(servers, openTransport(servers), timeoutMs);
    try {
      return new Session(exchange, await fetchLayout(exchange), onShares);
    } catch (error) {
      exchange.close();
      throw error;
    }
  }

  private constructor(exchange: Exchange, layout: Layout, onShares: Options["onShares"]) {
    this.#exchange = exchange;
    this.layout = layout;
    this.#onShares = onShares;
  }

  /** Takes at most `maxOperations` operations, and gives the answer to each by its index. */
  async request(operations: readonly Bytes[]): Promise<(index: number) => Answer> {
    const { servers } = this.#exchange;
    const secret = concat(operations);
    // The id outlives the attempts, so that a write takes effect once.
    const id = randomBytes(NONCE_BYTES);
    const bodies = await this.#exchange.run(() => {
      const attempt = randomBytes(NONCE_BYTES);
      const parts = split(secret);
      this.#onShares?.(
        mapThree(servers, ({ address }, index) => ({ address, bytes: parts[index].slice() })),
      );
      return mapThree(parts, (part) => ({
        path: "/v1/requests",
        body: concat([id, attempt, part]),
      }));
    });

    const { valueSize } = this.layout;
    const size = recordBytes(valueSize);
    const misfit = servers.find((_, index) => bodies[index]?.length !== size * operations.length);
    if (misfit) {
      throw brokeProtocol(misfit, "its answer has the wrong length");
    }
    const records = combine(bodies);
    return (index) => decodeAnswer(valueSize, records.subarray(index * size, (index + 1) * size));
  }

  close(): void {
    this.#exchange.close();
  }
}
