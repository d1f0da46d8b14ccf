import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { Table } from "veilram";
import { servePage } from "../page/server.js";
import { assertShownAsText, HTML, launch, Visitor } from "./support/browser.js";
import { loseAnswer, mockCertificates, startMock, toToml } from "./support/mock.js";
import { chromiumProgram, opensslProgram } from "./support/outside.js";

const chromium = chromiumProgram();

describe("in a browser, against the mock", { skip: !chromium || !opensslProgram() }, () => {
  let browser, site;
  before(async () => {
    site = await servePage(0);
    browser = await launch(chromium, mockCertificates().web);
  });
  after(async () => {
    site?.close();
    await browser?.close();
  });

  async function visit(t) {
    const mock = await startMock(t);
    const visitor = await Visitor.open(t, browser, site.origin);
    assert.match(await visitor.paste(toToml(mock.config)), /^Connected/);
    return { mock, visitor };
  }

  /** Gives a tab the package as `globalThis.veilram`, bundled as an application would. */
  async function tabWithPackage(t) {
    const resolveDir = fileURLToPath(new URL(".", import.meta.url));
    const contents = `import * as all from "veilram"; globalThis.veilram = all`;
    const bundle = await build({ stdin: { contents, resolveDir }, bundle: true, write: false });
    const { tab } = await Visitor.open(t, browser, site.origin);
    await tab.evaluate(bundle.outputFiles[0].text);
    return tab;
  }

  test("the page saves, looks up and deletes, and shows the shares that it sent", async (t) => {
    const { mock, visitor } = await visit(t);
    assert.equal(await visitor.lookUp("alice"), null);
    assert.equal(await visitor.save("alice", "one\ntwo"), "Saved.");
    assert.equal(await visitor.lookUp("alice"), "one\ntwo");
    const sent = mock.servers.map(({ bodies }) => bodies.at(-1).toString("hex", 32));
    assert.deepEqual(await visitor.shares(), sent);
    mock.servers[0].faults.push(loseAnswer);
    assert.equal(await visitor.delete("alice"), "Deleted.");
    assert.equal(await visitor.delete("alice"), "There was no such key.");
  });

  test("the page shows HTML as text, bytes as hex, and line ends as they are", async (t) => {
    const { mock, visitor } = await visit(t);
    const table = await Table.connect(mock.config);
    await table.put("bytes", Uint8Array.of(0xff, 0));
    await table.put("two\r\nlines", "a\r\nb");
    assert.equal(await visitor.lookUp("bytes"), "ff 00");
    assert.equal(await visitor.lookUp("two\r\nlines"), "a\r\nb");
    assert.match(await visitor.status(), /line ends/);
    await table.put("html", HTML);
    await assertShownAsText(visitor, "html");
  });

  test("the page takes a file, and says what is wrong", async (t) => {
    const text = toToml((await startMock(t)).config);
    const visitor = await Visitor.open(t, browser, site.origin);
    const buffer = Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`);
    assert.match(await visitor.pick({ name: "client.toml", mimeType: "", buffer }), /^Connected/);
    assert.match(await visitor.save("a", "x".repeat(200)), /^Failed: the value has 200 bytes/);
    await Promise.all([visitor.tab.waitForEvent("load"), visitor.tab.click("#disconnect")]);
    assert.match(await visitor.paste("[[server]]"), /^Failed: client.toml is not valid/);
    assert.match(await visitor.paste(text.replace('token = "', 'token = "x')), /status 401/);
  });

  test("two tables together keep fewer than six requests in flight", async (t) => {
    const mock = await startMock(t);
    const slow = async (response, answer) => response.end(await sleep(100).then(answer));
    mock.servers[0].faults = Array(50).fill(slow);
    const tab = await tabWithPackage(t);
    const values = await tab.evaluate(async (config) => {
      const { Table } = globalThis.veilram;
      const tables = [await Table.connect(config), await Table.connect(config)];
      return Promise.all(Array.from({ length: 40 }, (_, index) => tables[index % 2].get("a")));
    }, mock.config);
    assert.deepEqual(values, Array(40).fill(null));
    const most = Math.max(...mock.servers.map(({ mostInFlight }) => mostInFlight));
    assert.ok(most > 1 && most < 6, `${most} in flight`);
  });

  test("a server that cannot be reached is named, with what a browser needs", async (t) => {
    const mock = await startMock(t);
    mock.servers[1].stop();
    const tab = await tabWithPackage(t);
    const connect = (config) => globalThis.veilram.Table.connect(config, { timeoutMs: 500 });
    const message = new RegExp(`${mock.servers[1].entry.address}.*--tls-cert.*--allow-origin`);
    await assert.rejects(tab.evaluate(connect, mock.config), message);
  });
});
