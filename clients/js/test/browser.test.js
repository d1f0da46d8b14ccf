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
    await visitor.press("#disconnect");
    assert.match(await visitor.paste("[[server]]"), /^Failed: client.toml is not valid/);
    assert.match(await visitor.paste(text.replace('token = "', 'token = "x')), /status 401/);
  });

  test("typed text outlasts a look-up, Enter and another token", async (t) => {
    const { mock, visitor } = await visit(t);
    const typed = () => visitor.tab.inputValue("#value");
    await (await Table.connect(mock.config)).put("alice", "stored");
    await visitor.lookUp("alice");
    assert.equal(await typed(), "stored");
    await visitor.tab.fill("#value", "typed");
    assert.equal(await visitor.lookUp("alice"), "stored");
    await visitor.tab.fill("#key", "nobody");
    assert.match(await visitor.press("#key"), /^There is no such key/);
    await visitor.press("#disconnect");
    await visitor.paste(toToml(mock.config));
    assert.deepEqual([await visitor.tab.inputValue("#key"), await typed()], ["nobody", "typed"]);
  });

  test("whatever is replaced, emptied or deleted is shown, and can be put back", async (t) => {
    const { mock, visitor } = await visit(t);
    const table = await Table.connect(mock.config);
    const olds = [[Buffer.from(`${HTML.slice(0, 30)}\r\n`), `${HTML.slice(0, 30)}\r\n`], [Buffer.of(255, 0), "ff 00"]];
    const changes = [() => visitor.save("a", "new"), () => visitor.save("a", ""), () => visitor.delete("a")];
    for (const [old, shown] of olds) {
      await table.put("a", old);
      for (const change of changes) {
        await change();
        assert.equal(await visitor.tab.textContent(".change:first-child pre"), shown);
        assert.equal(await visitor.press(".change:first-child button"), "Undone.");
        assert.deepEqual(Buffer.from(await table.getBytes("a")), old);
      }
    }
    await visitor.save("new", "1");
    await visitor.press(".change:first-child button");
    assert.equal(await table.get("new"), null);
  });

  test("a look-up takes as many requests as a write, and an empty key takes none", async (t) => {
    const { mock, visitor } = await visit(t);
    const requests = () => mock.servers[0].bodies.splice(0).length;
    for (const action of ["lookUp", "save", "delete"]) {
      await visitor[action]("a", "1");
      assert.equal(requests(), 2);
    }
    assert.match(await visitor.save(" ", "1"), /there is no key; type one/);
    assert.equal(requests(), 0);
  });

  test("a write whose answer is lost may have happened, and the page offers to look", async (t) => {
    const { mock, visitor } = await visit(t);
    await visitor.save("a", "old");
    const answerTruly = async (response, answer) => response.end(await answer());
    mock.servers[2].faults.push(answerTruly, async (response, answer) => {
      await answer();
      mock.position += 1;
      response.writeHead(504).end();
    });
    assert.match(await visitor.save("a", "new"), /^The write may have happened/);
    assert.equal(await visitor.tab.textContent(".change:first-child pre"), "old");
    assert.match(await visitor.press("#check"), /^It happened/);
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
