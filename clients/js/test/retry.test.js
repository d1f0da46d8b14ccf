import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Table } from "veilram";
import { loseAnswer, refuse, startMock, staySilent } from "./support/mock.js";
import { opensslProgram } from "./support/outside.js";

/** Well below the client's default timeout, so that a test fails if the client waits for that. */
const PROMPTLY = { timeout: 15_000 };

describe("retrying", { skip: !opensslProgram() }, () => {
  for (const operation of ["get", "put", "delete"]) {
    test(`a ${operation} keeps its id, with a new attempt and new shares`, async (t) => {
      const mock = await startMock(t);
      const table = await Table.connect(mock.config);
      mock.servers[1].faults.push(refuse(429), refuse(503), refuse(504));
      await table[operation]("a", "1");
      const { bodies } = mock.servers[1];
      const distinct = (from, to) => new Set(bodies.map((b) => b.toString("hex", from, to))).size;
      assert.deepEqual([distinct(0, 16), distinct(16, 32), distinct(32)], [1, 4, 4]);
      await table.get("a");
      assert.equal(distinct(0, 16), 2);
    });
  }

  test("a delete whose answer was lost still reports the key", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    await table.put("a", "1");
    mock.servers[0].faults.push(loseAnswer);
    assert.equal(await table.delete("a"), true);
    assert.equal(mock.servers[0].bodies.length, 3);
  });

  test("a stale position is renewed, but a retry that is too old is not sent again", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    mock.position = 1 << 21;
    await table.put("a", "1");
    mock.servers[0].faults.push(async (response, answer) => {
      await loseAnswer(response, answer);
      mock.position = 1 << 22;
    });
    await assert.rejects(table.put("a", "2"), { code: "unreachable", message: /may or may not/ });
    assert.equal(await table.get("a"), "2");
  });

  test("a request that a browser repeats after a long sleep is not sent again", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    const tomorrow = Date.now() + 86_400_000;
    mock.servers[0].faults.push(async (response, answer) => {
      await answer();
      t.mock.method(Date, "now", () => tomorrow);
      refuse(409)(response);
    });
    await assert.rejects(table.put("a", "1"), { code: "unreachable" });
    assert.equal(mock.servers[0].bodies.length, 1);
  });

  test("a connection that was dropped without a word costs no error", PROMPTLY, async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config, { timeoutMs: 3000 });
    mock.servers[1].faults.push(staySilent);
    assert.equal(await table.get("a"), null);
  });

  test("a request outlasts a server's restart", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    mock.servers[2].stop();
    await Promise.all([table.put("a", "1"), sleep(300).then(() => mock.servers[2].listen())]);
    assert.equal(await table.get("a"), "1");
  });

  for (const [status, code] of [[401, "not-authorised"], [400, "bad-input"], [500, "other"]]) {
    test(`status ${status} from one server ends the wait for the others`, PROMPTLY, async (t) => {
      const mock = await startMock(t);
      const table = await Table.connect(mock.config);
      mock.servers[2].faults.push(refuse(status, "no\u001bway"));
      const message = new RegExp(`${mock.servers[2].entry.address} .* ${status} \\(no way\\)`);
      await assert.rejects(table.get("a"), { code, message });
      assert.equal(mock.servers[2].bodies.length, 1);
    });
  }

  test("pauses grow, and the timeout gives the last cause", PROMPTLY, async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config, { timeoutMs: 1500 });
    mock.servers[0].faults = Array(100).fill(refuse(503, "starting"));
    const startMs = performance.now();
    await assert.rejects(table.get("a"), { code: "unreachable", message: /503 \(starting\)/ });
    assert.ok(performance.now() - startMs >= 1500);
    const attempts = mock.servers[0].bodies.length;
    assert.ok(attempts >= 2 && attempts <= 7, `${attempts} attempts`);
  });

  test("the timeout names only the silent server", PROMPTLY, async (t) => {
    const mock = await startMock(t);
    mock.servers[1].faults = Array(10).fill(staySilent);
    const message = new RegExp(`\\[${mock.servers[1].entry.address}: no answer\\]`);
    await assert.rejects(Table.connect(mock.config, { timeoutMs: 1500 }), { message });
  });

  test("a long queue does not time out while it moves", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config, { timeoutMs: 3000 });
    // All the handshakes at once could take longer than the timeout.
    for (let count = 8; count <= 64; count += 8) {
      await Promise.all(Array.from({ length: count }, () => table.get("a")));
    }
    const slow = async (response, answer) => response.end(await sleep(400).then(answer));
    const keys = Array(64 * 8).fill("a");
    mock.servers[0].faults = keys.map(() => slow);
    assert.deepEqual(await Promise.all(keys.map((key) => table.get(key))), keys.map(() => null));
  });

  test("a long queue that is stuck times out as one", PROMPTLY, async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config, { timeoutMs: 1500 });
    mock.servers.forEach((server) => server.stop());
    const gets = Array.from({ length: 64 * 20 }, () => table.get("a"));
    await Promise.all(gets.map((get) => assert.rejects(get, { code: "unreachable" })));
  });
});
