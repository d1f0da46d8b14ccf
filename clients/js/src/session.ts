// Carries out requests on shares. Each server sees random bytes, and how many operations they hold.

import { type Config, readConfig } from "./config.js";
import { VeilramError } from "./error.js";
import { Exchange } from "./exchange.js";
import { fetchLayout, type Layout } from "./layout.js";
import { type Answer, decodeAnswer, recordBytes } from "./records.js";
import { brokeProtocol, TooLate } from "./replies.js";
import { type Bytes, combine, concat, mapThree, randomBytes, split, type Three } from "./shares.js";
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
/** A request is sent again under a fresh position only so soon after it was first sent. */
const RENEWAL_MS = 5_000;
/** The table's position is asked for again after this, long before the servers could forget it. */
const POSITION_AGE_MS = 15_000;

export class Session {
  readonly layout: Layout;
  readonly #exchange: Exchange;
  readonly #onShares: Options["onShares"];
  #position: Promise<number>;
  #positionAskedMs = performance.now();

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
    this.#position = Promise.resolve(layout.position);
  }

  /** Takes at most `maxOperations` operations, and gives the answer to each by its index. */
  async request(operations: readonly Bytes[]): Promise<(index: number) => Answer> {
    const { servers } = this.#exchange;
    const bodies = await this.#send(concat(operations));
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

  async #send(secret: Bytes): Promise<Three<Bytes>> {
    const { servers } = this.#exchange;
    // The id outlives the attempts, so that a write takes effect once.
    const id = randomBytes(NONCE_BYTES);
    let attempts = 0;
    const run = (since: number) =>
      this.#exchange.run(() => {
        attempts += 1;
        const attempt = randomBytes(NONCE_BYTES);
        const parts = split(secret);
        this.#onShares?.(
          mapThree(servers, ({ address }, index) => ({ address, bytes: parts[index].slice() })),
        );
        return mapThree(parts, (part) => ({
          path: "/v1/requests",
          body: concat([id, attempt, part]),
          since,
        }));
      });
    // This is the wall clock, which also runs while the machine sleeps.
    const startedAt = Date.now();
    try {
      return await run(await this.#recentPosition(POSITION_AGE_MS));
    } catch (error) {
      // If there was no earlier attempt, then only the position was out of date. A browser may make
      // one of its own accord, but the servers recognise that by its id if it was a moment ago.
      if (error instanceof TooLate && attempts === 1 && Date.now() - startedAt < RENEWAL_MS) {
        return run(await this.#recentPosition(0));
      }
      throw error;
    }
  }

  /** Requests that wait together share one question. */
  #recentPosition(ageMs: number): Promise<number> {
    if (performance.now() - this.#positionAskedMs >= ageMs) {
      this.#positionAskedMs = performance.now();
      this.#position = fetchLayout(this.#exchange).then(({ position }) => position);
      this.#position.catch(() => (this.#positionAskedMs = -Infinity));
    }
    return this.#position;
  }
}
