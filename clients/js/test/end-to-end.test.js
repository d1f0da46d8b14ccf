// Node and the page against three processes of the real command.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { after, before, describe, test } from "node:test";
import { parse as parseCsv } from "csv-parse/sync";
import { parse as parseToml } from "smol-toml";
import { Table } from "veilram";
import { BROWSERS, Visitor } from "./support/browser.js";
import { chromiumProgram, outsideVectors, veilramProgram } from "./support/outside.js";
import { Service } from "./support/service.js";

const veilram = veilramProgram();
const chromium = chromiumProgram();
const noBrowser = !chromium;

/** Files to load, with the rows that must come back. */
function samples() {
  const all = [];
  const countries = outsideVectors("country-codes.csv");
  if (countries) {
    const rows = parseCsv(readFileSync(countries), { columns: true });
    const keyColumn = "ISO3166-1-Alpha-3";
    all.push({ file: countries, rows, keyColumn, options: ["--key-column", keyColumn] });
  }
  const spectrum = outsideVectors("csv-spectrum");
  for (const name of spectrum ? readdirSync(join(spectrum, "csvs")) : []) {
    const rows = JSON.parse(readFileSync(join(spectrum, "json", `${basename(name, ".csv")}.json`)));
    const [keyColumn] = Object.keys(rows[0]);
    all.push({ file: join(spectrum, "csvs", name), rows, keyColumn, options: [] });
  }
  return all;
}

describe("the real servers", { skip: !veilram }, () => {
  const service = new Service(veilram);
  let link, browser, table;
  before(async () => {
    // The longest row of the country codes takes nearly 3,000 bytes.
    await service.start({ capacity: 300, valueSize: 3000 });
    table = await Table.connect(service.config);
    link = await service.page();
    browser = chromium && (await BROWSERS.Chromium[1](chromium));
  });
  after(async () => {
    table?.close();
    await Promise.all([browser?.close(), service.stop()]);
  });

  async function visit(t) {
    const visitor = await Visitor.open(t, browser, link);
    assert.match(await visitor.status(), /^Connected/);
    return visitor;
  }

  for (const { file, rows, keyColumn, options } of samples()) {
    test(`every row of ${basename(file)} comes back`, async (t) => {
      assert.ok(rows.length > 0);
      // Samples have rows in common, so this shows that the earlier ones are gone.
      await table.put("stale", "from before the load");
      await service.load(file, "--replace", ...options);
      assert.equal(await table.get("stale"), null);

      await t.test("through Node", async () => {
        const values = await table.getMany(rows.map((row) => row[keyColumn]));
        assert.deepEqual(values.map((value) => JSON.parse(value)), rows);
      });
      await t.test("through the page", { skip: noBrowser }, async (t) => {
        const visitor = await visit(t);
        // Drawing a row's fields takes long, so a long file gives every twelfth.
        for (const row of rows.filter((_, at) => rows.length < 20 || at % 12 === 0)) {
          assert.deepEqual(JSON.parse(await visitor.lookUp(row[keyColumn])), row);
        }
      });
    });
  }

  test("Node and the command see each other's writes", async () => {
    assert.deepEqual([table.capacity, table.valueSize], [300, 3000]);
    await table.put("cafe\u0301", "from Node");
    const printed = await service.run("get", service.configFile, "caf\u00e9", "absent", "--json");
    assert.deepEqual(JSON.parse(printed).values, ["from Node", null]);
    await service.run("put", service.configFile, "caf\u00e9", "from the command");
    assert.equal(await table.get("cafe\u0301"), "from the command");
    assert.equal(await table.delete("café"), true);
    assert.equal(await table.delete("café"), false);
    assert.equal(await table.get("café"), null);
  });

  test("concurrent values of every byte, from empty to full length, come back", async () => {
    const values = [0, 1, 255, 256, 2999, 3000].map((length) =>
      Uint8Array.from({ length }, (_, index) => index + length),
    );
    await Promise.all(values.map((value, index) => table.put(`bytes ${index}`, value)));
    const found = await Promise.all(values.map((_, index) => table.getBytes(`bytes ${index}`)));
    assert.deepEqual(found, values);
  });

  test("a wrong token or key is refused", async () => {
    const [first, second, third] = parseToml(service.config).server;
    for (const [change, message] of [
      [{ token: second.token }, /status 401/],
      [{ public_key: `veilram1${"ab".repeat(32)}` }, /does not have the public_key/],
    ]) {
      const config = { server: [{ ...first, ...change }, second, third] };
      await assert.rejects(Table.connect(config), { code: "not-authorised", message });
    }
  });

  test("conditions and adds are atomic, and an export has what they left", async () => {
    await service.load(await service.write("none.csv", "id,value\n"), "--replace");
    const wins = await Promise.all([1, 2, 3, 4].map((who) => table.putIfAbsent("token", `${who}`)));
    assert.equal(wins.filter(Boolean).length, 1);
    assert.equal(await table.compareAndSwap("token", "x".repeat(4000), "no"), false);
    assert.equal(await table.compareAndSwap("token", `${wins.indexOf(true) + 1}`, null), true);
    const sums = await Promise.all(Array.from({ length: 20 }, () => table.add("n", 1)));
    assert.deepEqual(sums.sort((a, b) => a - b), Array.from({ length: 20 }, (_, at) => at + 1));
    assert.equal(await table.add("n", 2n ** 62n), 2n ** 62n + 20n);
    await assert.rejects(table.add("n", 2n ** 62n), { code: "bad-input", message: /overflow/ });
    await assert.rejects(table.add("n", 0.5), { code: "bad-input" });
    await table.put("cafe\u0301", Uint8Array.of(255));
    await assert.rejects(table.add("café", 1), { code: "bad-input", message: /no decimal/ });
    await assert.rejects(table.put("k".repeat(65), ""), { message: /--key-size 64/ });
    const entries = new Map();
    for await (const [key, value] of table.export()) {
      entries.set(key, value);
    }
    const n = new TextEncoder().encode(`${2n ** 62n + 20n}`);
    assert.deepEqual(entries, new Map([["n", n], ["caf\u00e9", Uint8Array.of(255)]]));
    assert.equal(await table.count(), 2);
  });
});

test("a full table refuses a new key until one is deleted", { skip: !veilram }, async (t) => {
  const service = new Service(veilram);
  t.after(() => service.stop());
  await service.start({ capacity: 16, valueSize: 8 });
  const table = await Table.connect(service.config);
  for (let index = 0; index < 16; index++) {
    await table.put(`key ${index}`, "old");
  }
  await assert.rejects(table.put("extra", "new"), { code: "full" });
  await table.put("key 0", "new");
  assert.deepEqual(await table.getMany(["key 0", "key 1", "extra"]), ["new", "old", null]);
  assert.equal(await table.delete("key 1"), true);
  await table.put("extra", "new");
  assert.equal(await table.get("extra"), "new");
});
