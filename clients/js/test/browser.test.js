// The package as an application's page would use it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { launch, Visitor } from "./support/browser.js";
import { mockCertificates, startMock } from "./support/mock.js";
import { chromiumProgram, opensslProgram, veilramProgram } from "./support/outside.js";
import { Service } from "./support/service.js";

const chromium = chromiumProgram();
const veilram = veilramProgram();

describe("in a browser", { skip: !chromium || !opensslProgram() }, () => {
  const site = createServer((_, response) => response.end());
  let browser, origin;
  before(async () => {
    await once(site.listen(0, "127.0.0.1"), "listening");
    origin = `http://127.0.0.1:${site.address().port}`;
    browser = await launch(chromium, mockCertificates().web);
  });
  after(async () => {
    site.close().closeAllConnections();
    await browser?.close();
  });

  /** Gives a tab the package as `globalThis.veilram`, bundled as an application would. */
  async function tabWithPackage(t) {
    const resolveDir = fileURLToPath(new URL(".", import.meta.url));
    const contents = `import * as all from "veilram"; globalThis.veilram = all`;
    const bundle = await build({ stdin: { contents, resolveDir }, bundle: true, write: false });
    const { tab } = await Visitor.open(t, browser, origin);
    await tab.evaluate(bundle.outputFiles[0].text);
    return tab;
  }

  test("the real servers answer the origin that they allow", { skip: !veilram }, async (t) => {
    const service = new Service(veilram);
    t.after(() => service.stop());
    const allowing = { origin, certificate: mockCertificates().web };
    await service.start({ capacity: 16, valueSize: 8, allowing });
    const tab = await tabWithPackage(t);
    const use = async (config) => {
      const table = await globalThis.veilram.Table.connect(config);
      const results = [await table.add("n", 2)];
      for await (const [key] of table.export()) {
        results.push(key);
      }
      return results;
    };
    assert.deepEqual(await tab.evaluate(use, service.config), [2, "n"]);
    await assert.rejects(tab.evaluate(use, service.config.replace('token = "', 'token = "x')), /401/);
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
