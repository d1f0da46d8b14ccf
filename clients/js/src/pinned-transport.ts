// Node's transport: HTTP on kept connections, each of which has proved its server's Ed25519 key.

import http from "node:http";
import type { Duplex } from "node:stream";
import tls from "node:tls";
import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import { Queue } from "./queue.js";
import { brokeProtocol } from "./replies.js";
import { type Bytes, concat } from "./shares.js";
import { headersOf, MAX_BODY_BYTES, type Message, type Reply, type Transport } from "./transport.js";

const REQUESTS_IN_FLIGHT = 64;
const IDLE_MS = 20_000;
/** The DER of a SubjectPublicKeyInfo, up to the 32 bytes of an Ed25519 key. */
const ED25519_PREFIX = "302a300506032b6570032100";

interface PinnedOptions extends http.RequestOptions {
  readonly server: Server;
  /** Ends a handshake, which a request's own `signal` does not reach. */
  readonly handshakeSignal: AbortSignal;
}

export class PinnedTransport implements Transport {
  readonly queue = new Queue(REQUESTS_IN_FLIGHT);
  readonly advice = "check the addresses in client.toml, and that all three servers run";
  // An agent unrefs its idle sockets, so they let the process end.
  readonly #agent = new PinningAgent({ keepAlive: true, timeout: IDLE_MS });

  async send(server: Server, message: Message, signal: AbortSignal): Promise<Reply> {
    const { path, body } = message;
    const options: PinnedOptions = {
      agent: this.#agent,
      host: server.host,
      port: server.port,
      method: message.method ?? (body ? "POST" : "GET"),
      path,
      headers: {
        ...headersOf(server, message),
        ...(body && { "content-length": body.length }),
      },
      signal,
      server,
      handshakeSignal: signal,
    };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      http.request(options, resolve).on("error", reject).end(body);
    });
    return { status: response.statusCode ?? 0, body: await readBody(server, response) };
  }

  closeIdle(): void {
    for (const socket of Object.values(this.#agent.freeSockets).flat()) {
      socket?.destroy();
    }
  }

  close(): void {
    this.#agent.destroy();
  }
}

/** Hands a socket to HTTP only once its key is checked, so that no token can leave before. */
class PinningAgent extends http.Agent {
  override createConnection(
    { server, handshakeSignal }: PinnedOptions,
    done: (error: Error | null, socket: Duplex) => void,
  ): undefined {
    const socket = tls.connect({
      host: server.host,
      port: server.port,
      servername: "veilram.invalid",
      minVersion: "TLSv1.3",
      // The pin replaces the chain. TLS still checks that the server holds the certificate's key.
      rejectUnauthorized: false,
    });
    const abort = () => socket.destroy(new Error("the handshake was abandoned"));
    const finish = (error: Error | null) => {
      handshakeSignal.removeEventListener("abort", abort);
      socket.off("error", finish);
      done(error, socket);
    };
    handshakeSignal.addEventListener("abort", abort);
    socket.setNoDelay().on("error", finish);
    socket.once("secureConnect", () => {
      if (hasKey(socket, server.publicKey)) {
        finish(null);
      } else {
        const cause = `the server at ${server.address} does not have the public_key in client.toml`;
        const next = "nothing was sent to it; check the address and the key with its operator";
        socket.destroy(new VeilramError("not-authorised", `${cause}, so ${next}`));
      }
    });
  }
}

function hasKey(socket: tls.TLSSocket, publicKey: string): boolean {
  const shown = socket.getPeerX509Certificate()?.publicKey.export({ type: "spki", format: "der" });
  return shown?.toString("hex") === ED25519_PREFIX + publicKey;
}

async function readBody(server: Server, response: AsyncIterable<Bytes>): Promise<Bytes> {
  const chunks = [];
  let length = 0;
  for await (const chunk of response) {
    length += chunk.length;
    if (length > MAX_BODY_BYTES) {
      throw brokeProtocol(server, "its answer is longer than 1 MiB");
    }
    chunks.push(chunk);
  }
  return concat(chunks);
}
