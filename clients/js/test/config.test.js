import assert from "node:assert/strict";
import { test } from "node:test";
import { Table, VeilramError } from "veilram";
import { readConfig } from "../dist/config.js";
import { toToml } from "./support/mock.js";

const server = ["localhost:7403", "127.0.0.1:7404", "[::1]:7405"].map((address, index) => ({
  address,
  public_key: `veilram1${`A${index}`.repeat(32)}`,
  token: `secret-${index}`,
}));
const text = toToml({ server });
const changed = (fields) => ({ server: [server[0], server[1], { ...server[2], ...fields }] });

test("fields are read", () => {
  assert.deepEqual(readConfig({ server })[2], {
    address: "[::1]:7405",
    host: "::1",
    port: 7405,
    publicKey: "a2".repeat(32),
    token: "secret-2",
  });
});

test("text gives the same as fields, also as Windows saves it", () => {
  const joined = server.map((entry) => `\uFEFF${toToml({ server: [entry] })}`).join("");
  for (const variant of [text, `\uFEFF# mine\n${text}`.replaceAll("\n", "\r\n"), joined]) {
    assert.deepEqual(readConfig(variant), readConfig({ server }));
  }
});

for (const [name, config, message] of [
  ["nothing", undefined, /needs 3 .* has 0/],
  ["a file's name", "tables/client.toml", /pass the file's text/],
  ["broken TOML", text.replace('"secret-0"', '"secret-0'), /line 4 is not TOML/],
  ["two servers", { server: server.slice(1) }, /needs 3 .* has 2/],
  ["no port", changed({ address: "localhost" }), /entry 3 needs address/],
  ["a URL", changed({ address: "https://localhost:1" }), /entry 3 needs address/],
  ["a huge port", changed({ address: "localhost:65536" }), /needs a port/],
  ["a short key", changed({ public_key: "veilram1ab" }), /needs public_key/],
  ["no token", changed({ token: undefined }), /needs token/],
  ["a line end in a token", changed({ token: "secret\n" }), /needs token/],
  ["an address twice", changed({ address: "LOCALHOST:7403" }), /the same address/],
  ["a key twice", changed({ public_key: server[0].public_key }), /the same address or public_key/],
]) {
  test(`a configuration with ${name} is refused without showing a token`, () => {
    assert.throws(
      () => readConfig(config),
      (error) => {
        assert.ok(error instanceof VeilramError);
        assert.equal(error.code, "bad-input");
        assert.match(error.message, message);
        return !error.message.includes("secret");
      },
    );
  });
}

test("a timeout that no timer can keep is refused", async () => {
  for (const timeoutMs of [0, -1, NaN, Infinity, 2 ** 31, "30s"]) {
    await assert.rejects(Table.connect(text, { timeoutMs }), /timeoutMs is out of range/);
  }
});

test("a later version is refused", () => {
  assert.deepEqual(readConfig(`version = 1\n${text}`), readConfig(text));
  assert.throws(() => readConfig(`version = 2\n${text}`), /newer Veilram/);
});
