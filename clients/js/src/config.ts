// Reads and checks client.toml.

import { parse, TomlError } from "smol-toml";
import { VeilramError } from "./error.js";
import { field } from "./fields.js";
import { mapThree, type Three } from "./shares.js";

/** The fields of client.toml. */
export interface Config {
  readonly server: readonly {
    readonly address: string;
    readonly public_key: string;
    readonly token: string;
  }[];
}

export interface Server {
  /** `HOST:PORT`, as the user wrote it. */
  readonly address: string;
  /** Without the brackets of an IPv6 address. */
  readonly host: string;
  readonly port: number;
  /** The Ed25519 key in lower-case hex. */
  readonly publicKey: string;
  readonly token: string;
}

const ADDRESS = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i;
const PUBLIC_KEY = /^veilram1([\da-fA-F]{64})$/;
const TOKEN = /^[!-~]+$/;

export function readConfig(config: unknown): Three<Server> {
  const fields = typeof config === "string" ? parseToml(config) : config;
  if ((field(fields, "version") ?? 1) !== 1) {
    throw new VeilramError("bad-input", "client.toml has a version that needs a newer Veilram");
  }
  const entries = field(fields, "server");
  const count = Array.isArray(entries) ? entries.length : 0;
  if (count !== 3) {
    throw invalid(`it needs 3 [[server]] entries and has ${count}`);
  }
  const servers = mapThree(entries as Three<unknown>, readServer);
  // A server that is listed twice would be sent two of the three shares.
  const places = new Set(servers.map(({ host, port }) => `${host.toLowerCase()} ${port}`));
  const keys = new Set(servers.map(({ publicKey }) => publicKey));
  if (places.size < 3 || keys.size < 3) {
    throw invalid("two servers have the same address or public_key");
  }
  return servers;
}

function parseToml(text: string): unknown {
  if (/^[^\n=#]*\.toml$/i.test(text)) {
    throw new VeilramError("bad-input", "the configuration is a file's name; pass the file's text");
  }
  try {
    // The file is joined from three, each of which may start with a byte-order mark.
    return parse(text.replace(/^\uFEFF/gm, ""));
  } catch (error) {
    // The parser's own message quotes the lines nearby, tokens included.
    throw invalid(`${error instanceof TomlError ? `line ${error.line}` : "it"} is not TOML`);
  }
}

function readServer(entry: unknown, index: number): Server {
  const read = (name: string, pattern: RegExp, form: string) => {
    const text = field(entry, name);
    const match = typeof text === "string" ? pattern.exec(text) : null;
    if (!match) {
      throw invalid(`entry ${index + 1} needs ${name}, ${form}`);
    }
    return match;
  };
  const [address, ipv6, name = "", digits] = read("address", ADDRESS, "as HOST:PORT");
  const [, publicKey = ""] = read("public_key", PUBLIC_KEY, "as veilram1 and 64 hex digits");
  const [token] = read("token", TOKEN, "in ASCII without spaces");
  const port = Number(digits);
  if (port < 1 || port > 65535) {
    throw invalid(`entry ${index + 1} needs a port from 1 to 65535`);
  }
  return { address, host: ipv6 ?? name, port, publicKey: publicKey.toLowerCase(), token };
}

function invalid(cause: string): VeilramError {
  const next = "join the three parts that the operators got from `veilram table allow`";
  return new VeilramError("bad-input", `client.toml is not valid: ${cause}; ${next}`);
}
