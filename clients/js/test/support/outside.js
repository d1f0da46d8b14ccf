// Finds what the tests need from outside the package. What is missing is reported in the words
// that CI looks for, and is `undefined`.

import { existsSync, writeSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

const checkout = fileURLToPath(new URL("../../../..", import.meta.url));

function find(paths, needed) {
  const found = paths.find((path) => existsSync(path));
  if (!found) {
    writeSync(process.stdout.fd, `\nSKIPPED: a test needs ${needed}\n`);
  }
  return found;
}

export function outsideVectors(name) {
  return find([join(checkout, "../shared/vectors", name)], `../shared/vectors/${name}`);
}

export function opensslProgram() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return find(folders.map((folder) => join(folder, "openssl")), "the program openssl");
}

export function chromiumProgram() {
  return find([process.env.CHROMIUM ?? "/usr/bin/chromium"], "Chromium, or its path in CHROMIUM");
}

export function firefoxProgram() {
  const paths = process.env.FIREFOX ? [process.env.FIREFOX] : ["/usr/bin/firefox-esr", "/usr/bin/firefox"];
  return find(paths, "Firefox, or its path in FIREFOX");
}

export function veilramProgram() {
  const path = resolve(process.env.VEILRAM_BIN ?? join(checkout, "target/debug/veilram"));
  return find([path], "the program veilram, from `cargo build` or at VEILRAM_BIN");
}
