// Sends a message to each of the three servers, again and again until all three answer together.

import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import { accept } from "./replies.js";
import { type Bytes, mapThree, type Three } from "./shares.js";
import type { Message, Transport } from "./transport.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;

/** Makes the messages of one attempt. */
export type Draw = () => Three<Message>;

export class Exchange {
  readonly servers: Three<Server>;
  readonly #transport: Transport;
  readonly #timeoutMs: number;
  readonly #running = new Set<AbortController>();
  #closed = false;

  constructor(servers: Three<Server>, transport: Transport, timeoutMs: number) {
    this.servers = servers;
    this.#transport = transport;
    this.#timeoutMs = timeoutMs;
  }

  run(draw: Draw): Promise<Three<Bytes>> {
    const { queue } = this.#transport;
    const calledMs = performance.now();
    // Time spent in the queue counts only while the queue is stuck.
    return queue.run(() =>
      this.#retry(draw, Math.max(calledMs, queue.lastSuccessMs) + this.#timeoutMs),
    );
  }

  close(): void {
    this.#closed = true;
    for (const attempt of this.#running) {
      attempt.abort();
    }
    this.#transport.close();
  }

  async #retry(draw: Draw, deadlineMs: number): Promise<Three<Bytes>> {
    const troubles = new Map<Server, string>();
    let pauseMs = FIRST_PAUSE_MS;
    while (!this.#closed && performance.now() < deadlineMs) {
      // The jitter keeps clients from coming back all at once.
      const jitteredMs = pauseMs * (0.5 + Math.random() / 2);
      // A connection may have been dropped without a word, so silence gets a second attempt.
      const silenceMs = performance.now() + this.#timeoutMs / 2;
      const endMs = Math.min(deadlineMs, silenceMs);
      const bodies = await this.#attempt(draw(), endMs, jitteredMs, troubles);
      if (bodies) {
        return bodies;
      }
      if (performance.now() >= silenceMs) {
        this.#transport.closeIdle();
      }
      pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
    }
    throw this.#closed
      ? new VeilramError("other", "the table was closed; connect again")
      : this.#unreachable(troubles);
  }

  /**
   * Gives the three bodies, or nothing once it is time to try again. The pause after one server's
   * failure is spent listening to the others, whose answers may be final or name a better cause.
   */
  async #attempt(
    messages: Three<Message>,
    deadlineMs: number,
    pauseMs: number,
    troubles: Map<Server, string>,
  ): Promise<Three<Bytes> | undefined> {
    const attempt = new AbortController();
    const { signal } = attempt;
    // A timer can fire a millisecond early, which would leave time for a hopeless attempt.
    const abortIn = (ms: number) => setTimeout(attempt.abort.bind(attempt), Math.ceil(ms) + 1);
    const timers = [abortIn(deadlineMs - performance.now())];
    const over = new Promise<undefined>((resolve) => {
      signal.addEventListener("abort", () => {
        resolve(undefined);
      });
    });
    const ask = async (server: Server, index: 0 | 1 | 2) => {
      troubles.set(server, troubles.get(server) ?? "no answer");
      try {
        const body = accept(server, await this.#transport.send(server, messages[index], signal));
        troubles.delete(server);
        return body;
      } catch (error) {
        if (error instanceof VeilramError) {
          throw error;
        }
        if (!signal.aborted) {
          troubles.set(server, describe(error));
          timers.push(abortIn(pauseMs));
        }
        return over;
      }
    };

    this.#running.add(attempt);
    try {
      const all = Promise.all(mapThree(this.servers, ask));
      const [first, second, third] = (await Promise.race([all, over])) ?? [];
      return first && second && third && [first, second, third];
    } catch (error) {
      attempt.abort();
      throw error;
    } finally {
      timers.forEach(clearTimeout);
      this.#running.delete(attempt);
    }
  }

  #unreachable(troubles: Map<Server, string>): VeilramError {
    const causes = this.servers
      .filter((server) => troubles.size === 0 || troubles.has(server))
      .map((server) => `${server.address}: ${troubles.get(server) ?? "no answer"}`);
    const cause = `the table did not answer within ${this.#timeoutMs} ms [${causes.join(", ")}]`;
    return new VeilramError("unreachable", `${cause}; ${this.#transport.advice}`);
  }
}

function describe(error: unknown): string {
  // Node reports a name with several addresses as an `AggregateError` without a message.
  const first: unknown = error instanceof AggregateError ? error.errors[0] : error;
  return first instanceof Error ? first.message.trim() : String(first);
}
