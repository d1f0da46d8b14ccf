import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import process from "node:process";
import { describe, test } from "node:test";
import tls from "node:tls";
import { promisify } from "node:util";
import { Table } from "veilram";
import { identity, webCertificate } from "./support/certificates.js";
import { mockCertificates, startMock, toToml } from "./support/mock.js";
import { opensslProgram } from "./support/outside.js";

/** Puts `server` on the port of one of the mock's. */
async function replace(t, mocked, server) {
  mocked.stop();
  t.after(() => server.close());
  await once(server.listen(mocked.port, "127.0.0.1"), "listening");
}

/** A TLS server that only listens. `heard` is all that it got, once a connection has ended. */
function listener({ key, cert }, options) {
  let text = "";
  const server = tls.createServer({ key, cert, ...options }, (socket) => {
    socket.on("data", (bytes) => (text += bytes)).on("error", () => {});
  });
  const heard = new Promise((resolve) => {
    server.on("connection", (socket) => socket.on("close", () => resolve(text)));
  });
  return { server, heard };
}

/** Runs a program that uses the package, and must end by itself sooner than idle sockets do. */
async function runAlone(program, config) {
  const source = `import { Table } from "veilram"; const config = process.argv[1]; ${program}`;
  const words = ["--input-type=module", "--eval", source, toToml(config)];
  const options = { cwd: new URL(".", import.meta.url), timeout: 15_000 };
  return (await promisify(execFile)(process.execPath, words, options)).stdout;
}

describe("connections in Node", { skip: !opensslProgram() }, () => {
  const wrongKey = { code: "not-authorised", message: /does not have the public_key/ };

  for (const [name, certificate] of [
    ["another Ed25519 key", identity],
    ["a key of another kind", webCertificate],
    ["the key of another of the three", () => mockCertificates().identities[0]],
  ]) {
    test(`a server with ${name} is sent nothing`, async (t) => {
      const mock = await startMock(t);
      const { server, heard } = listener(certificate());
      await replace(t, mock.servers[1], server);
      await assert.rejects(Table.connect(mock.config), wrongKey);
      assert.equal(await heard, "");
    });
  }

  test("a server with the right key is sent its own token", async (t) => {
    const mock = await startMock(t);
    const { server, heard } = listener(mockCertificates().identities[1]);
    await replace(t, mock.servers[1], server);
    await assert.rejects(Table.connect(mock.config, { timeoutMs: 1500 }), { code: "unreachable" });
    const text = await heard;
    const sent = mock.config.server.map(({ token }) => text.includes(token));
    assert.deepEqual(sent, [false, true, false]);
  });

  test("a server without TLS 1.3 is sent nothing", async (t) => {
    const mock = await startMock(t);
    const { server, heard } = listener(mockCertificates().identities[1], { maxVersion: "TLSv1.2" });
    await replace(t, mock.servers[1], server);
    await assert.rejects(Table.connect(mock.config, { timeoutMs: 1000 }), /protocol version/);
    assert.equal(await heard, "");
  });

  test("the key is checked again on a later connection", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    const { server, heard } = listener(identity());
    await replace(t, mock.servers[0], server);
    await assert.rejects(table.get("a"), wrongKey);
    assert.equal(await heard, "");
  });

  test("one connection to each server carries request after request", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    for (let count = 0; count < 20; count++) {
      await table.put("a", "1");
    }
    assert.deepEqual(mock.servers.map(({ sockets }) => sockets.length), [1, 1, 1]);
  });

  test("idle connections let the process end", async (t) => {
    const { config } = await startMock(t);
    const program = `console.log(await (await Table.connect(config)).get("a"))`;
    assert.equal(await runAlone(program, config), "null\n");
  });

  test("a handshake that never ends times out and lets the process end", async (t) => {
    const mock = await startMock(t);
    await replace(t, mock.servers[0], net.createServer((socket) => socket.resume()));
    const program = `Table.connect(config, { timeoutMs: 300 }).catch((e) => console.log(e.code))`;
    assert.equal(await runAlone(program, mock.config), "unreachable\n");
  });
});
