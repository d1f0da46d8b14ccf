// The library's page for readers, served by a real gateway, in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, before, describe, test } from "node:test";
import { chromium } from "playwright-core";
import { webCertificate } from "./support/certificates.js";
import { chromiumProgram, opensslProgram, veilramProgram } from "./support/outside.js";

const [program, executablePath] = [veilramProgram(), chromiumProgram()];
const HTML = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`;
const HTML_NAME = `<img src=x onerror="document.title='ran'">.txt`;
const CHINESE = "档案/年度报告.txt";
const PDF = `%PDF-1.1
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]>> endobj
trailer <</Root 1 0 R>>
%%EOF
`;
const DOCUMENTS = {
  "reports/2024/Résumé.pdf": PDF,
  [CHINESE]: "你好，读者",
  [HTML_NAME]: "plain",
  "page.html": HTML,
  "drawing.svg": `<svg xmlns="http://www.w3.org/2000/svg"><script>document.title='ran'</script></svg>`,
  "large.bin": "0123456789".repeat(3000),
};

describe("the readers' page", { skip: !(program && executablePath && opensslProgram()) }, () => {
  const folder = mkdtempSync(join(tmpdir(), "veilram-"));
  const veilram = (...args) => execFileSync(program, ["library", ...args], { cwd: folder, encoding: "utf8", stdio: "pipe" }).trim();
  let certificate, gateway, origin;

  async function serve(web) {
    const args = ["library", "serve", "gateway", "--listen", "127.0.0.1:0", "--address-file", "address"];
    args.push("--web", web, "--tls-cert", "cert.pem", "--tls-key", "key.pem");
    gateway = spawn(program, args, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
    const [line] = await once(gateway.stderr, "data");
    origin = /the page is at (\S+);/.exec(line.toString())[1];
  }

  async function stop() {
    gateway.kill();
    assert.deepEqual(await once(gateway, "exit"), [0, null]);
  }

  /** Starts a browser of a phone's size, with the profile of this name. */
  async function visit(context, profile, url) {
    const args = ["--disable-quic", `--ignore-certificate-errors-spki-list=${certificate.fingerprint}`];
    const options = { executablePath, args, viewport: { width: 360, height: 640 } };
    const browser = await chromium.launchPersistentContext(join(folder, profile), options);
    context.after(() => browser.close());
    const tab = await browser.newPage();
    await tab.goto(url);
    await tab.waitForSelector("#status:not([data-state=busy])[data-state]", { state: "attached" });
    return { browser, tab };
  }

  /** Searches and chooses the first hit, by keyboard alone. */
  async function choose(tab, words) {
    await tab.fill("#search", words);
    await tab.keyboard.press("Tab");
    await tab.keyboard.press("Enter");
    return tab.textContent("#status:not([data-state=busy])");
  }

  async function open(tab, words) {
    assert.match(await choose(tab, words), /is ready/);
    const [opened] = await Promise.all([tab.context().waitForEvent("page"), tab.keyboard.press("Enter")]);
    await opened.waitForLoadState();
    return opened;
  }

  before(async () => {
    for (const [name, content] of Object.entries(DOCUMENTS)) {
      mkdirSync(dirname(join(folder, "docs", name)), { recursive: true });
      writeFileSync(join(folder, "docs", name), content);
    }
    certificate = webCertificate();
    writeFileSync(join(folder, "cert.pem"), certificate.cert);
    writeFileSync(join(folder, "key.pem"), certificate.key);
    veilram("publish", "gateway", "docs", "--block-size", "4KiB", "--layout", "partitions");
    await serve("127.0.0.1:0");
  });

  after(async () => {
    await stop();
    rmSync(folder, { recursive: true });
  });

  test("a reader is invited once, comes back, and is shut out", async (context) => {
    const link = veilram("invite", "gateway", "ada");
    let { browser, tab } = await visit(context, "ada", link);
    assert.equal(tab.url(), `${origin}/`);
    await tab.getByRole("link", { name: "reports" }).press("Enter");
    await tab.getByRole("link", { name: "2024" }).press("Enter");
    await tab.getByRole("button", { name: "Résumé.pdf" }).waitFor();

    const viewer = await open(tab, "RESUME pdf");
    assert.equal(await viewer.evaluate("document.contentType"), "application/pdf");
    // The browser's own viewer starts only if the policy that the document inherits allows it.
    while (!viewer.frames().some((frame) => frame.url().startsWith("chrome-extension:"))) {
      await viewer.waitForEvent("framenavigated");
    }
    assert.equal(await (await open(tab, "报告")).textContent("body"), DOCUMENTS[CHINESE]);
    const [saved] = await Promise.all([tab.waitForEvent("download"), tab.click("#save")]);
    assert.equal(readFileSync(await saved.path(), "utf8"), DOCUMENTS[CHINESE]);
    assert.equal(await tab.getAttribute("#save", "download"), "年度报告.txt");
    assert.ok(await tab.evaluate("document.documentElement.scrollWidth <= 360"));

    const stranger = await visit(context, "stranger", link);
    assert.match(await stranger.tab.textContent("#status"), /used already/);
    assert.ok(await stranger.tab.isHidden("#shelves"));

    // On the next day both the browser and the gateway have been restarted.
    const [cookie] = await browser.cookies();
    assert.ok(cookie.httpOnly && cookie.expires > Date.now() / 1000 + 300 * 86400);
    await browser.close();
    await stop();
    await serve(new URL(origin).host);
    ({ tab } = await visit(context, "ada", origin));
    assert.match(await choose(tab, "large"), /is ready/);
    veilram("revoke", "gateway", "ada");
    assert.match(await choose(tab, "pdf"), /no access/);
    assert.ok(await tab.isHidden("#shelves"));
  });

  test("markup stays text, and all fetches of a class look alike", async (context) => {
    const { tab } = await visit(context, "bob", veilram("invite", "gateway", "bob"));
    const sent = [];
    tab.on("request", (request) => request.url().endsWith("/fetch") && sent.push(request.postDataBuffer().length));
    assert.equal(await tab.locator("#entries bdi").nth(2).textContent(), HTML_NAME);
    assert.equal(await choose(tab, "onerror"), `${HTML_NAME} is ready.`);
    for (const name of ["page.html", "drawing.svg"]) {
      const opened = await open(tab, name);
      assert.equal(await opened.textContent("body"), DOCUMENTS[name]);
      assert.notEqual(await opened.title(), "ran");
    }
    await choose(tab, "large");
    assert.ok(await tab.isHidden("#open"));
    assert.equal(await tab.locator("img").count(), 0);
    assert.equal(await tab.title(), "Library");
    const timings = `performance.getEntriesByName("${origin}/fetch")`;
    while ((await tab.evaluate(`${timings}.length`)) < 4) {
      await tab.waitForTimeout(50);
    }
    const received = await tab.evaluate(`${timings}.map((timing) => timing.encodedBodySize)`);
    assert.deepEqual([sent, received], [Array(4).fill(sent[0]), Array(4).fill(received[0])]);
    assert.ok(received[0] > DOCUMENTS["large.bin"].length);
  });

  test("an invitation can be limited, run out or be withdrawn", async (context) => {
    const { tab } = await visit(context, "eve", veilram("invite", "gateway", "eve", "--folder", "档案"));
    assert.deepEqual(await tab.locator("#entries bdi").allTextContents(), ["档案"]);
    const links = [veilram("invite", "gateway", "late", "--valid-for", "0s"), veilram("invite", "gateway", "gone")];
    veilram("revoke", "gateway", "gone");
    await tab.waitForTimeout(1100);
    for (const link of links) {
      await tab.goto("about:blank");
      await tab.goto(link);
      assert.match(await tab.textContent("#status[data-state=failed]"), /used already, or has run out/);
    }
  });
});
