// Carries out requests on shares. Each server sees random bytes, and how many operations they hold.

import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import { Exchange } from "./exchange.js";
import { fetchLayout, type Layout } from "./layout.js";
import { type Answer, decodeAnswer, lengths } from "./records.js";
import { brokeProtocol, TooLate } from "./replies.js";
import { type Bytes, combine, concat, mapThree, randomBytes, split, type Three } from "./shares.js";
import { MAX_BODY_BYTES, type Message, type OpenTransport } from "./transport.js";

export interface Options {
  /** How long to keep trying one request. The default is 30,000. */
  readonly timeoutMs?: number;
  /** Gets the three shares of each attempt before they leave. Together they are the request. */
  readonly onShares?: (shares: readonly Share[]) => void;
  /** Closes the table, also while it is connecting. */
  readonly signal?: AbortSignal;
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
    servers: Three<Server>,
    { timeoutMs = DEFAULT_TIMEOUT_MS, onShares, signal }: Options,
    openTransport: OpenTransport,
  ): Promise<Session> {
    if (!Number.isFinite(timeoutMs) || timeoutMs < 1 || timeoutMs > MAX_TIMEOUT_MS) {
      const message = `timeoutMs is out of range; pass a number from 1 to ${MAX_TIMEOUT_MS}`;
      throw new VeilramError("bad-input", message);
    }
    const exchange = new Exchange(servers, openTransport(servers), timeoutMs);
    signal?.addEventListener("abort", exchange.close.bind(exchange));
    try {
      signal?.throwIfAborted();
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
    const size = lengths(this.layout).answer;
    const answers = this.#join(await this.#send(concat(operations)), size * operations.length);
    return (index) => decodeAnswer(this.layout, answers.subarray(index * size, (index + 1) * size));
  }

  async count(): Promise<number> {
    const parts = await this.#ask(() => ({ path: "/v2/count", body: randomBytes(2 * NONCE_BYTES) }));
    return toNumber(this.#join(parts, 8));
  }

  /** Gives the rows of one state, of which some hold no entry. */
  async *rows(): AsyncGenerator<Bytes> {
    let path = "";
    const counts = await this.#ask(() => {
      const body = randomBytes(2 * NONCE_BYTES);
      const digits = Array.from(body.subarray(NONCE_BYTES), (byte) => (256 + byte).toString(16));
      path = `/v2/exports/${digits.map((three) => three.slice(1)).join("")}`;
      return { path: "/v2/exports", body };
    });
    // The XOR of three equal numbers is that number.
    const total = toNumber(this.#join(counts, 8));
    const size = lengths(this.layout).row;
    for (let done = 0; done < total; ) {
      const count = Math.min(total - done, Math.floor(MAX_BODY_BYTES / size));
      const page = this.#join(await this.#ask(() => ({ path: `${path}/${done}` })), count * size);
      for (let start = 0; start < page.length; start += size) {
        yield page.subarray(start, start + size);
      }
      done += count;
    }
    // The servers drop it by themselves in the end, so a failure here does not matter.
    await this.#ask(() => ({ path, method: "DELETE" })).catch(() => undefined);
  }

  /** Sends all three servers the same message. */
  #ask(draw: () => Message): Promise<Three<Bytes>> {
    return this.#exchange.run(() => {
      const message = draw();
      return [message, message, message];
    });
  }

  #join(parts: Three<Bytes>, length: number): Bytes {
    const misfit = this.#exchange.servers.find((_, index) => parts[index]?.length !== length);
    if (misfit) {
      throw brokeProtocol(misfit, "its answer has the wrong length");
    }
    return combine(parts);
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
          path: "/v2/requests",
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

function toNumber(bytes: Bytes): number {
  return Number(new DataView(bytes.buffer).getBigUint64(0, true));
}
