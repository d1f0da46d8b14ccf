// The page in a browser, and the steps that a user takes on it.

import assert from "node:assert/strict";
import { chromium, firefox } from "playwright-core";
import { chromiumProgram, firefoxProgram } from "./outside.js";

/** Starts a browser that trusts one certificate beyond its own. */
export function launch(executablePath, { fingerprint }) {
  const args = ["--disable-quic", `--ignore-certificate-errors-spki-list=${fingerprint}`];
  return chromium.launch({ executablePath, args });
}

/**
 * The browsers as users have them, with every check on. Playwright is held at 1.64, since later
 * versions send a command that Firefox ESR 153 lacks.
 */
export const BROWSERS = {
  Chromium: [chromiumProgram, (executablePath) => chromium.launch({ executablePath })],
  Firefox: [firefoxProgram, (executablePath) => firefox.launch({ channel: "moz-firefox", executablePath })],
};

export class Visitor {
  /** Opens the page in a tab that ends with the test, which fails if the page broke its policy. */
  static async open(test, browser, origin, viewport) {
    const tab = await browser.newPage({ viewport });
    const problems = [];
    tab.on("pageerror", (error) => problems.push(error.message));
    tab.on("console", (message) => {
      if (/Content.Security.Policy|Trusted/i.test(message.text())) {
        problems.push(message.text());
      }
    });
    test.after(async () => {
      await tab.context().close();
      assert.deepEqual(problems, []);
    });
    await tab.goto(origin);
    return new Visitor(tab);
  }

  constructor(tab) {
    this.tab = tab;
  }

  /** Gives the value on show, or `null` if there is none. */
  async lookUp(key) {
    await this.#enter(key);
    assert.match(await this.press("#look-up"), /^(Found|There is no such key)/);
    return (await this.tab.isVisible("#stored")) ? this.tab.textContent("#stored") : null;
  }

  async save(key, value) {
    await this.#enter(key);
    await this.tab.setChecked("#as-text", true);
    await this.tab.fill("#value", value);
    return this.press("#save");
  }

  async delete(key) {
    await this.#enter(key);
    return this.press("#delete");
  }

  /** The shares on show, in hex. */
  async shares() {
    const texts = await this.tab.locator(".share pre").allTextContents();
    return texts.map((text) => text.replaceAll(" ", ""));
  }

  status() {
    return this.tab.textContent("#status:is([data-state=done], [data-state=failed])");
  }

  async #enter(key) {
    const needsJson = /[\r\n]/.test(key);
    await this.tab.setChecked("#key-is-json", needsJson);
    await this.tab.fill("#key", needsJson ? JSON.stringify(key) : key);
  }

  async press(button) {
    // Firefox drops the keys of a window that is not in front.
    await this.tab.bringToFront();
    // Unlike a click, a key does not wait for animation frames, which adds up over many rows.
    await this.tab.press(button, "Enter");
    return this.status();
  }
}

export const HTML = `<img src=x onerror="document.title='ran'"><b>&lt;</b>`;

export async function assertShownAsText(visitor, key) {
  assert.equal(await visitor.lookUp(key), HTML);
  assert.equal(await visitor.tab.locator("img, b").count(), 0);
  assert.equal(await visitor.tab.title(), "Veilram table");
}
