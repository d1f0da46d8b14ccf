// A table on three processes of the real command.

import { execFile, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { promisify } from "node:util";

const PORTS = 6;
const PATIENCE_MS = 120_000;

export class Service {
  #program;
  #servers = [];

  constructor(program) {
    this.#program = program;
  }

  async start({ capacity, valueSize, allowing }) {
    this.folder = await mkdtemp(join(tmpdir(), "veilram-js-"));
    const table = join(this.folder, "table");
    const sizes = ["--capacity", capacity, "--value-size", valueSize];
    await this.run("init", table, ...sizes, "--local", "--base-port", await freePorts());
    this.configFile = join(table, "client.toml");
    this.config = await readFile(this.configFile, "utf8");

    const options = allowing ? ["--allow-origin", allowing.origin] : [];
    if (allowing) {
      options.push("--tls-cert", await this.write("cert.pem", allowing.certificate.cert));
      options.push("--tls-key", await this.write("key.pem", allowing.certificate.key));
    }
    await Promise.all([0, 1, 2].map((n) => this.#serve(join(table, `server-${n}`), options)));
  }

  /** Runs `veilram table ...`, and gives what it prints. */
  async run(...words) {
    const options = { env: this.#environment(), timeout: PATIENCE_MS };
    const command = ["table", ...words.map(String)];
    return (await promisify(execFile)(this.#program, command, options)).stdout;
  }

  /** Starts `table page`, and gives its link. */
  async page(configFile = this.configFile) {
    const settings = { env: this.#environment(), stdio: ["ignore", "pipe", "ignore"] };
    const child = spawn(this.#program, ["table", "page", configFile], settings);
    this.#servers.push({ child, closed: once(child, "close") });
    return String((await once(child.stdout, "data"))[0]).trim();
  }

  /** Sends one of the three servers a signal. */
  signal(number, name) {
    this.#servers[number].child.kill(name);
  }

  load(file, ...options) {
    return this.run("load", this.configFile, file, ...options);
  }

  async write(name, content) {
    const path = join(this.folder, name);
    await writeFile(path, content, { mode: 0o600 });
    return path;
  }

  async stop() {
    this.#servers.forEach(({ child }) => child.kill("SIGKILL"));
    await Promise.allSettled(this.#servers.map(({ closed }) => closed));
    if (this.folder) {
      await rm(this.folder, { recursive: true, force: true });
    }
  }

  #environment() {
    return { ...process.env, VEILRAM_STATE_DIR: join(this.folder, "state") };
  }

  #serve(folder, options) {
    const settings = { env: this.#environment(), stdio: ["ignore", "ignore", "pipe"] };
    const child = spawn(this.#program, ["table", "serve", folder, ...options], settings);
    const closed = once(child, "close");
    this.#servers.push({ child, closed });
    return new Promise((resolve, reject) => {
      let log = "";
      const fail = () => reject(new Error(`${folder} did not get ready:\n${log}`));
      setTimeout(fail, PATIENCE_MS).unref();
      closed.then(fail, reject);
      child.stderr.setEncoding("utf8").on("data", (text) => {
        log += text;
        if (/^ready/m.test(log)) {
          resolve();
        }
      });
    });
  }
}

/** Finds the first of six free ports in a row, below those that the kernel hands out. */
async function freePorts() {
  for (let tries = 0; tries < 100; tries++) {
    const base = randomInt(20_000, 32_000);
    const free = await Promise.all(Array.from({ length: PORTS }, (_, n) => isFree(base + n)));
    if (free.every(Boolean)) {
      return base;
    }
  }
  throw new Error("found no six free ports in a row");
}

function isFree(port) {
  return new Promise((resolve) => {
    const server = createServer().on("error", () => resolve(false));
    server.listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
  });
}
