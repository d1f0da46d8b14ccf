// The manual's recipe for the page, and all that can be done on it, in each browser.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { parse as parseToml } from "smol-toml";
import { Table } from "veilram";
import { bundle } from "../page/build.js";
import { assertShownAsText, BROWSERS, HTML, Visitor } from "./support/browser.js";
import { xor } from "./support/mock.js";
import { veilramProgram } from "./support/outside.js";
import { Service } from "./support/service.js";

const veilram = veilramProgram();
const PHONE = { width: 360, height: 560 };

test("the committed script is what its source gives; `npm run build:page` renews it", async () => {
  assert.ok(readFileSync(new URL("../page/bundle.js", import.meta.url), "utf8") === (await bundle()));
});

test("the relay wants its secret, its own host and its own origin", { skip: !veilram }, async (t) => {
  const service = new Service(veilram);
  t.after(() => service.stop());
  await service.start({ capacity: 16, valueSize: 8 });
  const { origin, hash, port } = new URL(await service.page());
  const status = async (path, headers) => {
    const [response] = await once(get(origin + path, { headers, agent: false }), "response");
    return response.resume().statusCode;
  };
  const authorization = `Bearer ${hash.slice(1)}`;
  assert.equal(await status("/0/v2/table", { authorization, origin }), 200);
  assert.equal(await status("/0/v2/table", { authorization: `${authorization}0` }), 401);
  assert.equal(await status("/servers", {}), 401);
  assert.equal(await status("/0/v2/table", { authorization, origin: "http://other.example" }), 403);
  assert.equal(await status("/", { host: `other.example:${port}` }), 403);
  assert.equal(await status("/0/v2/exports", { authorization }), 404);
});

for (const [name, [findProgram, launch]] of Object.entries(BROWSERS)) {
  const program = findProgram();

  describe(`the page in ${name}`, { skip: !veilram || !program }, () => {
    const service = new Service(veilram);
    let browser, link, table;
    before(async () => {
      await service.start({ capacity: 100, valueSize: 128 });
      [link, table] = [await service.page(), await Table.connect(service.config)];
      browser = await launch(program);
    });
    after(async () => {
      table?.close();
      await Promise.all([browser?.close(), service.stop()]);
    });

    async function visit(t, viewport = PHONE, address = link) {
      const visitor = await Visitor.open(t, browser, address, viewport);
      assert.match(await visitor.status(), /^Connected/);
      return visitor;
    }

    for (const viewport of [PHONE, { width: 1280, height: 800 }]) {
      test(`each operation works at a width of ${viewport.width}, with its message in sight`, async (t) => {
        const visitor = await visit(t, viewport);
        const { tab } = visitor;
        assert.equal(await visitor.save("html", HTML), "Saved.");
        const shares = (await visitor.shares()).map((share) => Buffer.from(share, "hex"));
        assert.ok(xor(shares).includes(HTML) && !shares.some((share) => share.includes(HTML)));
        await assertShownAsText(visitor, "html");
        assert.match(await visitor.press("#add"), /^Failed: the value is no decimal integer/);
        assert.equal(await visitor.delete("html"), "Deleted.");
        assert.equal(await visitor.delete("html"), "There was no such key.");
        await tab.fill("#amount", "-7");
        assert.equal(await visitor.press("#add"), "Added. The value is now -7.");
        await tab.fill("#entries", "a,1,2\n\nb,c\t3");
        assert.equal(await visitor.press("#save-all"), "Saved 2 keys.");
        const { y, height } = await tab.locator("#status").boundingBox();
        assert.ok(y >= 0 && y + height <= viewport.height);
        assert.ok(await tab.evaluate("document.documentElement.scrollWidth <= innerWidth"));
        assert.match(await visitor.press("#count"), /^The table has 3 keys/);
        assert.deepEqual(await table.getMany(["html", "a", "b,c"]), ["-7", "1,2", "3"]);
        await table.deleteMany(["html", "a", "b,c"]);
      });
    }

    test("a loaded row has a box for each field, and the second editor is told", async (t) => {
      await service.load(await service.write("rows.csv", 'name,2020,note\nada,1,"a\r\nb"\n'));
      const [first, second] = [await visit(t), await visit(t)];
      for (const [visitor, text] of [[first, "first"], [second, "second"]]) {
        await visitor.lookUp("ada");
        assert.deepEqual(await visitor.tab.locator("#fields span").allTextContents(), ["name", "2020", "note"]);
        await visitor.tab.fill("#fields label:nth-child(2) textarea", text);
      }
      const row = (text) => `{"name":"ada","2020":"${text}","note":"a\\r\\nb"}`;
      assert.match(await first.press("#save"), /^Saved/);
      assert.match(await second.press("#save"), /someone else has changed "ada"/);
      assert.deepEqual([await table.get("ada"), await second.tab.textContent("#stored")], [row("first"), row("first")]);
      assert.match(await second.press("#save"), /^Saved/);
      assert.match(await first.press(".change button"), /cannot be undone/);
      assert.equal(await table.get("ada"), row("second"));
    });

    test("nothing is replaced unseen, typed text stays, and a change can be undone", async (t) => {
      const visitor = await visit(t);
      await table.put("two\r\nlines", Uint8Array.of(255, 0));
      assert.match(await visitor.save("two\r\nlines", "typed"), /has a value already/);
      assert.equal(await visitor.lookUp("two\r\nlines"), "ff 00");
      assert.equal(await visitor.tab.inputValue("#value"), "typed");
      for (const button of ["#save", "#delete"]) {
        await visitor.press(button);
        assert.equal(await visitor.tab.textContent(".change:first-child pre"), "ff 00");
        assert.equal(await visitor.press(".change:first-child button"), "Undone.");
        assert.deepEqual(await table.getBytes("two\r\nlines"), Uint8Array.of(255, 0));
      }
      assert.match(await visitor.save(" ", "typed"), /there is no key; type one/);
    });

    test("a silent server is named, and the wait can be cancelled", async (t) => {
      const visitor = await visit(t);
      const addresses = parseToml(service.config).server.map(({ address }) => address);
      await visitor.tab.fill("#key", "late");
      service.signal(1, "SIGSTOP");
      t.after(() => service.signal(1, "SIGCONT"));
      await visitor.tab.press("#add", "Enter");
      const waiting = await visitor.tab.textContent("#status:has-text('Still waiting')");
      assert.deepEqual(addresses.map((address) => waiting.includes(address)), [false, true, false]);
      assert.match(await visitor.press("#cancel"), /^The write may have happened.*cancelled/);
      service.signal(1, "SIGCONT");
      assert.match(await visitor.press("#check"), /^(Found|There is no such key)/);
    });

    test("a read-only token shows at once, and so does a link without its secret", async (t) => {
      const config = await service.run("allow", join(service.folder, "table"), "reader", "--read-only");
      const { tab } = await visit(t, PHONE, await service.page(await service.write("reader.toml", config)));
      assert.deepEqual([await tab.isVisible("#read-only"), await tab.isDisabled("#save")], [true, true]);
      const stranger = await Visitor.open(t, browser, new URL(link).origin);
      assert.match(await stranger.status(), /open the whole link/);
    });
  });
}
