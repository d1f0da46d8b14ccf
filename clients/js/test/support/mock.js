// Three servers in one process that follow docs/table-api.md, know only the plain operations, and
// misbehave on demand.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";
import { createSecureContext } from "node:tls";
import { identity, webCertificate } from "./certificates.js";

let certificates;

export function mockCertificates() {
  certificates ??= { identities: [identity(), identity(), identity()], web: webCertificate() };
  return certificates;
}

export function xor(parts) {
  return Buffer.from(parts[0]).map((byte, index) => byte ^ parts[1][index] ^ parts[2][index]);
}

export function toToml({ server }) {
  const line = ([name, value]) => `${name} = "${value}"\n`;
  const section = (entry) => `[[server]]\n${Object.entries(entry).map(line).join("")}`;
  return server.map(section).join("\n");
}

/** Starts a mock that ends with the test. */
export async function startMock(test, settings) {
  const mock = new Mock(settings);
  test.after(() => mock.servers.forEach((server) => server.stop()));
  await Promise.all(mock.servers.map((server) => server.listen()));
  return mock;
}

class Mock {
  #content = new Map();
  #outcomes = new Map();
  #attempts = new Map();
  /** The operations so far. Requests from before this position are refused as too old. */
  position = 0;

  constructor({ capacity = 100, valueSize = 64, maxOperations = 8, readOnly = false } = {}) {
    Object.assign(this, { capacity, valueSize, maxOperations, readOnly });
    this.servers = mockCertificates().identities.map((own) => new MockServer(this, own));
  }

  get config() {
    return { server: this.servers.map((server) => server.entry) };
  }

  /** Waits for all three parts of an attempt, and gives one share of the answer. */
  meet(body) {
    const nonces = body.toString("hex", 0, 32);
    const arrived = this.#attempts.get(nonces) ?? [];
    this.#attempts.set(nonces, arrived);
    return new Promise((resolve) => {
      arrived.push({ part: body.subarray(32), resolve });
      if (arrived.length === 3) {
        const answer = this.#run(nonces.slice(0, 32), xor(arrived.map(({ part }) => part)));
        const masks = [randomBytes(answer.length), randomBytes(answer.length)];
        const shares = [...masks, xor([answer, ...masks])];
        shares.forEach((share, index) => arrived[index].resolve(share));
      }
    });
  }

  #run(id, operations) {
    const valueBytes = (this.valueSize + 4 + 7) & ~7;
    const size = 16 + 2 * valueBytes;
    const records = [];
    for (let start = 0; start < operations.length; start += size) {
      const key = operations.toString("hex", start, start + 16);
      const record = operations.subarray(start + 16, start + 16 + valueBytes);
      const old = this.#content.get(key);
      const name = `${id} ${start}`;
      this.#outcomes.set(name, this.#outcomes.get(name) ?? this.#apply(key, record));
      const answer = old ? Buffer.from(old) : randomBytes(record.length);
      answer[answer.length - 1] = (old ? 0x80 : 0) | this.#outcomes.get(name);
      records.push(Buffer.alloc(8), answer);
    }
    return Buffer.concat(records);
  }

  #apply(key, record) {
    const existed = this.#content.has(key) ? 0x40 : 0;
    if (this.readOnly) {
      return existed | 0x10;
    }
    if (record.at(-1) === 0xc0) {
      if (!existed && this.#content.size === this.capacity) {
        return 0x20;
      }
      this.#content.set(key, record);
    } else if (record.at(-1) === 0x40) {
      this.#content.delete(key);
    }
    return existed;
  }
}

class MockServer {
  /** The bodies of the POSTs so far. */
  bodies = [];
  /** Each stands in for one answer: it is given the response, and a way to get the true body. */
  faults = [];
  sockets = [];
  mostInFlight = 0;
  #inFlight = 0;
  #mock;
  #https;

  constructor(mock, { key, cert, publicKey }) {
    this.#mock = mock;
    this.entry = { address: "", public_key: publicKey, token: randomBytes(16).toString("hex") };
    const pinned = createSecureContext({ key, cert });
    const SNICallback = (name, done) => done(null, name === "veilram.invalid" ? pinned : undefined);
    // Node adds the certificate for a name to the usual one, and this order picks between them.
    const sigalgs = "ed25519:ecdsa_secp256r1_sha256";
    const options = { ...mockCertificates().web, SNICallback, sigalgs, minVersion: "TLSv1.3" };
    this.#https = createServer(options, (request, response) => {
      this.#serve(request, response).catch(() => response.destroy());
    });
    this.#https.keepAliveTimeout = 60_000;
    this.#https.on("connection", (socket) => this.sockets.push(socket));
  }

  async listen() {
    await once(this.#https.listen(this.port ?? 0, "127.0.0.1"), "listening");
    this.port = this.#https.address().port;
    this.entry.address = `127.0.0.1:${this.port}`;
  }

  stop() {
    this.#https.close();
    this.sockets.forEach((socket) => socket.destroy());
  }

  async #serve(request, response) {
    response.setHeader("access-control-allow-origin", request.headers.origin ?? "null");
    if (request.method === "OPTIONS") {
      const allowed = { "access-control-allow-headers": "authorization, veilram-since" };
      return response.writeHead(204, { ...allowed, "access-control-max-age": 600 }).end();
    }
    this.mostInFlight = Math.max(this.mostInFlight, ++this.#inFlight);
    // On a busy machine, "close" may come after the client's next request.
    let isOpen = true;
    const leave = () => {
      this.#inFlight -= Number(isOpen);
      isOpen = false;
    };
    response.once("prefinish", leave).once("close", leave);
    const body = await buffer(request);
    if (request.headers.authorization !== `Bearer ${this.entry.token}`) {
      return refuse(401, "unknown token")(response);
    }
    let answer = () => this.#describe();
    if (request.method === "POST") {
      if (!request.headers["content-length"]) {
        return refuse(411, "no length")(response);
      }
      // A browser sends a body again by itself if a kept connection breaks.
      const repeated = this.bodies.some((earlier) => earlier.equals(body));
      this.bodies.push(body);
      if (!(Number(request.headers["veilram-since"]) >= this.#mock.position)) {
        return refuse(409, "the request is too old")(response);
      }
      if (repeated) {
        return refuse(504, "the other parts did not arrive")(response);
      }
      answer = () => this.#mock.meet(body);
    }
    const fault = this.faults.shift();
    return fault ? fault(response, answer) : response.end(await answer());
  }

  #describe() {
    const { capacity, valueSize, maxOperations, readOnly, position } = this.#mock;
    const sizes = { capacity, key_size: 0, value_size: valueSize, max_operations: maxOperations };
    return JSON.stringify({ ...sizes, read_only: readOnly, position });
  }
}

export function refuse(status, error = "on purpose") {
  return (response) => response.writeHead(status).end(JSON.stringify({ error }));
}

export function staySilent() {}

/** The request takes effect, but its client does not hear so. */
export async function loseAnswer(response, answer) {
  await answer();
  response.destroy();
}
