import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { describe, test } from "node:test";
import { Table } from "veilram";
import { startMock, staySilent, toToml } from "./support/mock.js";
import { opensslProgram } from "./support/outside.js";

describe("a table", { skip: !opensslProgram() }, () => {
  test("stores, finds and deletes", async (t) => {
    const table = await Table.connect(toToml((await startMock(t)).config));
    assert.deepEqual([table.capacity, table.valueSize], [100, 64]);
    assert.equal(await table.get("café"), null);
    for (const value of ["", "\uFEFFmarked", "\0", "é".repeat(32)]) {
      await table.put("caf\u00e9", value);
      assert.equal(await table.get("cafe\u0301"), value);
    }
    assert.equal(await table.delete("café"), true);
    assert.equal(await table.delete("café"), false);
    assert.equal(await table.getBytes("café"), null);
  });

  test("keeps bytes as they were at the call, and does not pass them off as text", async (t) => {
    const table = await Table.connect((await startMock(t)).config);
    const value = Buffer.from([0xff, 0, 0xfe, 0]);
    const put = table.put("raw", value);
    value.fill(1);
    await put;
    assert.deepEqual(await table.getBytes("raw"), Uint8Array.of(0xff, 0, 0xfe, 0));
    await assert.rejects(table.get("raw"), { code: "bad-input", message: /getBytes/ });
  });

  test("cuts many keys into requests", async (t) => {
    const mock = await startMock(t, { valueSize: 4 });
    const table = await Table.connect(mock.config);
    const keys = Array.from({ length: 19 }, (_, index) => `k${index % 10}`);
    await Promise.all(keys.slice(1, 10).map((key) => table.put(key, key)));
    mock.servers[0].bodies = [];
    assert.deepEqual(await table.getMany([]), []);
    assert.deepEqual(await table.getMany(keys), keys.map((key) => (key === "k0" ? null : key)));
    assert.deepEqual(mock.servers[0].bodies.map((body) => (body.length - 32) / 32), [8, 8, 3]);
  });

  test("keeps a body within 1 MiB", async (t) => {
    const mock = await startMock(t, { valueSize: 200_004 });
    const table = await Table.connect(mock.config);
    assert.deepEqual(await table.getMany(["a", "b", "c"]), [null, null, null]);
    assert.deepEqual(mock.servers[0].bodies.map((body) => (body.length - 32) / 400_032), [2, 1]);
  });

  test("refuses bad input before sending anything", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    for (const [call, message] of [
      [() => table.get("\ud83d"), /key has a lone surrogate/],
      [() => table.delete("a\udd11"), /key has a lone surrogate/],
      [() => table.getMany([...Array(20).fill("a"), "\ud83d"]), /key has a lone surrogate/],
      [() => table.getMany("alice"), /list of keys/],
      [() => table.get(7), /pass a string/],
      [() => table.put("a"), /a string or a Uint8Array/],
      [() => table.put("a", "\ud83d"), /value has a lone surrogate/],
      [() => table.put("a", "é".repeat(33)), /66 bytes, and this table allows 64/],
      [() => table.put("a", new Uint8Array(65)), /65 bytes/],
    ]) {
      await assert.rejects(call, { name: "VeilramError", code: "bad-input", message });
    }
    assert.deepEqual(mock.servers.flatMap((server) => server.bodies), []);
  });

  test("reports that it is full", async (t) => {
    const table = await Table.connect((await startMock(t, { capacity: 1 })).config);
    await table.put("a", "1");
    await assert.rejects(table.put("b", "2"), { code: "full", message: /table grow/ });
  });

  test("reads with a read-only token, and reports that writes changed nothing", async (t) => {
    const table = await Table.connect((await startMock(t, { readOnly: true })).config);
    assert.equal(await table.get("a"), null);
    await assert.rejects(table.put("a", "1"), { code: "not-authorised", message: /read-only/ });
    await assert.rejects(table.delete("a"), { code: "not-authorised", message: /read-only/ });
  });

  test("shows the shares that it sends, which have one length for all operations", async (t) => {
    const mock = await startMock(t);
    const shown = [];
    const table = await Table.connect(mock.config, { onShares: (shares) => shown.push(shares) });
    await table.put("a", "1");
    await table.get("a");
    await table.delete("a");
    mock.servers.forEach(({ entry: { address }, bodies }, index) => {
      const sent = bodies.map((body) => ({ address, bytes: new Uint8Array(body.subarray(32)) }));
      assert.deepEqual(shown.map((shares) => shares[index]), sent);
      assert.deepEqual(bodies.map((body) => body.length), [192, 192, 192]);
    });
  });

  test("refuses servers that describe no table, or different ones", async (t) => {
    const mock = await startMock(t);
    const describeAs = (text) => mock.servers[1].faults.push((response) => response.end(text));
    describeAs("<html>");
    await assert.rejects(Table.connect(mock.config), { code: "tampered" });
    describeAs(JSON.stringify({ capacity: 100, key_size: 0, value_size: 64, max_operations: 0, position: 0 }));
    await assert.rejects(Table.connect(mock.config), { message: /no valid max_operations/ });
    describeAs(JSON.stringify({ capacity: 100, key_size: 0, value_size: 63, max_operations: 8, position: 0 }));
    await assert.rejects(Table.connect(mock.config), { code: "bad-input", message: /disagree/ });
  });

  test("refuses an answer of the wrong length", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    for (const [length, message] of [[79, /wrong length/], [2 << 20, /longer than 1 MiB/]]) {
      mock.servers[2].faults.push(async (response, answer) => {
        await answer();
        response.end(Buffer.alloc(length));
      });
      await assert.rejects(table.get("a"), { code: "tampered", message });
    }
  });

  test("fails running and later requests once closed", { timeout: 10_000 }, async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    mock.servers[0].faults.push(() => table.close());
    mock.servers[1].faults.push(staySilent);
    await assert.rejects(table.get("a"), { code: "other", message: /closed/ });
    await assert.rejects(table.get("a"), { code: "other", message: /closed/ });
    assert.equal(mock.servers[0].bodies.length, 1);
  });
});

describe("writing many keys", { skip: !opensslProgram() }, () => {
  test("writes take the requests that as many reads do", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    const keys = Array.from({ length: 11 }, (_, index) => `key ${index}`);
    const sizes = () => mock.servers[0].bodies.splice(0).map(({ length }) => length);
    await table.putMany(new Map(keys.map((key) => [key, `${key}!`])));
    const ofPuts = sizes();
    assert.deepEqual(await table.getMany(keys), keys.map((key) => `${key}!`));
    assert.deepEqual(sizes(), ofPuts);
    const existed = await table.deleteMany(keys.with(0, "absent"));
    assert.deepEqual([existed, sizes()], [keys.map((_, index) => index > 0), ofPuts]);
  });

  test("nothing is sent if any entry is bad", async (t) => {
    const mock = await startMock(t);
    const table = await Table.connect(mock.config);
    const good = Array(20).fill(["a", "1"]);
    for (const bad of [["", "1"], [" ", "1"], ["a", "x".repeat(65)], "ab", ["a"]]) {
      await assert.rejects(table.putMany([...good, bad]), { code: "bad-input" });
    }
    await assert.rejects(table.put("", "1"), /the key is empty/);
    assert.deepEqual(mock.servers[0].bodies, []);
  });
});
