// Made from main.ts by `npm run build:page`. Do not edit it.

// ../src/error.ts
var VeilramError = class extends Error {
  name = "VeilramError";
  code;
  constructor(code, message) {
    super(message);
    this.code = code;
  }
};

// bytes.ts
function asText(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return null;
  }
}
function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}
function legible(bytes) {
  return asText(bytes) ?? hex(bytes);
}

// elements.ts
function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) {
    throw new Error(`index.html has no ${type.name} with the id ${id}`);
  }
  return element;
}
var elements = {
  controls: find("controls", HTMLFieldSetElement),
  readOnly: find("read-only", HTMLElement),
  sizes: find("sizes", HTMLElement),
  count: find("count", HTMLButtonElement),
  key: find("key", HTMLInputElement),
  keyIsJson: find("key-is-json", HTMLInputElement),
  lookUp: find("look-up", HTMLButtonElement),
  found: find("found", HTMLElement),
  stored: find("stored", HTMLPreElement),
  value: find("value", HTMLTextAreaElement),
  fields: find("fields", HTMLElement),
  asText: find("as-text", HTMLInputElement),
  writing: find("writing", HTMLFieldSetElement),
  amount: find("amount", HTMLInputElement),
  add: find("add", HTMLButtonElement),
  entries: find("entries", HTMLTextAreaElement),
  saveAll: find("save-all", HTMLButtonElement),
  cancel: find("cancel", HTMLButtonElement),
  save: find("save", HTMLButtonElement),
  delete: find("delete", HTMLButtonElement),
  status: find("status", HTMLElement),
  doubt: find("doubt", HTMLElement),
  check: find("check", HTMLButtonElement),
  history: find("history", HTMLElement),
  changes: find("changes", HTMLFieldSetElement),
  sent: find("sent", HTMLElement),
  shares: find("shares", HTMLElement)
};

// fields.ts
var MEMBER = /("(?:[^"\\]|\\.)*"):("(?:[^"\\]|\\.)*")/g;
function written(members) {
  return `{${members.join(",")}}`;
}
function split(text) {
  try {
    const fields = Array.from(text.matchAll(MEMBER), ([member, name = "", value = ""]) => ({
      member,
      name: JSON.parse(name),
      value: JSON.parse(value)
    }));
    return written(fields.map(({ member }) => member)) === text ? fields : [];
  } catch {
    return [];
  }
}
function showFields() {
  const fields = split(elements.value.value);
  const members = fields.map(({ member }) => member);
  const labels = fields.map(({ name, value }, index) => {
    const label = document.createElement("label");
    label.appendChild(document.createElement("span")).textContent = name;
    const box = label.appendChild(document.createElement("textarea"));
    box.value = value;
    box.rows = Math.min(value.split("\n").length, 6);
    box.oninput = () => {
      members[index] = `${JSON.stringify(name)}:${JSON.stringify(box.value)}`;
      elements.value.value = written(members);
    };
    return label;
  });
  elements.fields.replaceChildren(...labels);
  elements.fields.hidden = labels.length === 0 || elements.asText.checked;
  elements.value.hidden = !elements.fields.hidden;
}

// form.ts
var storedText = "";
function hasUnsavedText() {
  return elements.value.value !== "" && elements.value.value !== storedText;
}
function offerText(text) {
  if (!hasUnsavedText()) {
    elements.value.value = text;
    noteSaved();
    showFields();
  }
}
function noteSaved() {
  storedText = elements.value.value;
}
function readValue() {
  if (/\p{Surrogate}/u.test(elements.value.value)) {
    throw new Error("the value has half of a character; type it again");
  }
  return new TextEncoder().encode(elements.value.value);
}
function readAmount() {
  const text = elements.amount.value.trim().replace("\u2212", "-");
  if (!/^[+-]?\d+$/.test(text)) {
    throw new Error("the amount is no whole number; type one such as 5 or -1");
  }
  return BigInt(text);
}
function readEntries() {
  const lines = elements.entries.value.split("\n");
  return lines.flatMap((line, index) => {
    const at = line.indexOf(line.includes("	") ? "	" : ",");
    if (at < 0 && line.trim() !== "") {
      throw new Error(`line ${index + 1} has no tab or comma after its key; nothing was saved`);
    }
    return line.trim() === "" ? [] : [[line.slice(0, at), line.slice(at + 1)]];
  });
}
function readKey() {
  const key = elements.keyIsJson.checked ? parseKey(elements.key.value) : elements.key.value;
  if (elements.key.value.trim() === "") {
    throw new Error("there is no key; type one in the first box");
  }
  return key;
}
function parseKey(text) {
  try {
    const key = JSON.parse(text);
    if (typeof key === "string") {
      return key;
    }
  } catch {
  }
  throw new Error("the key is not a JSON string; put it in double quotes, or clear the box");
}

// ../src/queue.ts
var Queue = class {
  /** When a request last succeeded, by `performance.now()`. */
  lastSuccessMs = 0;
  #free;
  #waiting = [];
  constructor(width) {
    this.#free = width;
  }
  async run(request) {
    if (this.#free > 0) {
      this.#free -= 1;
    } else {
      await new Promise((resolve) => this.#waiting.push(resolve));
    }
    try {
      const result = await request();
      this.lastSuccessMs = performance.now();
      return result;
    } finally {
      const next = this.#waiting.shift();
      if (next) {
        next();
      } else {
        this.#free += 1;
      }
    }
  }
};

// ../src/transport.ts
function headersOf({ token }, { since }) {
  return {
    authorization: `Bearer ${token}`,
    ...since !== void 0 && { "veilram-since": String(since) }
  };
}
var MAX_BODY_BYTES = 1 << 20;

// ../src/fetch-transport.ts
var REQUESTS_IN_FLIGHT = 5;
var queues = /* @__PURE__ */ new Map();
var FetchTransport = class {
  queue;
  advice = "check that all three servers run, with a --tls-cert that this browser trusts and with --allow-origin for this page";
  constructor(servers) {
    if (!("subtle" in crypto)) {
      const message = "this page has no Web Crypto; serve it over HTTPS or from localhost";
      throw new VeilramError("other", message);
    }
    const name = servers.map(({ address }) => address).sort().join();
    this.queue = queues.get(name) ?? new Queue(REQUESTS_IN_FLIGHT);
    queues.set(name, this.queue);
  }
  async send(server, message, signal) {
    const { path, body, method = "GET" } = message;
    const response = await fetch(this.url(server, path), {
      // A POST is never cached, and "no-store" would cost it a CORS preflight every time.
      ...body ? { method: "POST", body } : { method, cache: "no-store" },
      headers: headersOf(server, message),
      credentials: "omit",
      // A redirect could hand one server another's share.
      redirect: "error",
      referrerPolicy: "same-origin",
      signal
    });
    return { status: response.status, body: new Uint8Array(await response.arrayBuffer()) };
  }
  url({ address }, path) {
    return `https://${address}${path}`;
  }
  closeIdle() {
  }
  close() {
  }
};

// ../src/fields.ts
function field(object, name) {
  const isObject = typeof object === "object" && object !== null;
  return isObject ? object[name] : void 0;
}
function parseJson(bytes) {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return void 0;
  }
}

// ../src/replies.ts
var RETRYABLE = [429, 503, 504];
var MALFORMED = [400, 405, 411, 413];
var MAX_QUOTED_CHARACTERS = 300;
var TooLate = class extends VeilramError {
};
function accept(server, { status, body }) {
  if (status === 200) {
    return body;
  }
  const answer = `status ${status}${quoteError(body)}`;
  if (RETRYABLE.includes(status)) {
    throw new Error(answer);
  }
  const cause = `the server at ${server.address} refused the request with ${answer}`;
  if (status === 401 || status === 403) {
    throw new VeilramError("not-authorised", `${cause}; ask its operator for a new token`);
  }
  if (status === 404) {
    throw new VeilramError("bad-input", `${cause}; if it runs an older Veilram, ask it to upgrade`);
  }
  if (status === 410) {
    throw new VeilramError("unreachable", cause);
  }
  if (status === 409) {
    throw new TooLate("unreachable", cause);
  }
  if (MALFORMED.includes(status)) {
    const next = "check that client.toml names one table's servers, and this package's version";
    throw new VeilramError("bad-input", `${cause}; ${next}`);
  }
  throw new VeilramError("other", `${cause}; ask its operator to look at its log`);
}
function brokeProtocol(server, how) {
  const cause = `the server at ${server.address} broke the protocol: ${how}`;
  return new VeilramError("tampered", `${cause}; check the address, and tell its operator`);
}
function quoteError(body) {
  const message = field(parseJson(body), "error");
  if (typeof message !== "string") {
    return "";
  }
  return ` (${message.slice(0, MAX_QUOTED_CHARACTERS).replace(/\p{C}/gu, " ")})`;
}

// ../src/shares.ts
var RANDOM_CHUNK_BYTES = 65536;
function mapThree(items, map) {
  return [map(items[0], 0), map(items[1], 1), map(items[2], 2)];
}
function randomBytes(length) {
  const bytes = new Uint8Array(length);
  for (let start = 0; start < length; start += RANDOM_CHUNK_BYTES) {
    crypto.getRandomValues(bytes.subarray(start, start + RANDOM_CHUNK_BYTES));
  }
  return bytes;
}
function split2(secret2) {
  const first = randomBytes(secret2.length);
  const second = randomBytes(secret2.length);
  return [first, second, combine([secret2, first, second])];
}
function combine([first, second, third]) {
  return first.map((byte, index) => byte ^ (second[index] ?? 0) ^ (third[index] ?? 0));
}
function concat(pieces) {
  const whole = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let start = 0;
  for (const piece of pieces) {
    whole.set(piece, start);
    start += piece.length;
  }
  return whole;
}

// ../src/exchange.ts
var FIRST_PAUSE_MS = 50;
var LONGEST_PAUSE_MS = 2e3;
var Exchange = class {
  servers;
  #transport;
  #timeoutMs;
  #running = /* @__PURE__ */ new Set();
  #closed = false;
  constructor(servers, transport, timeoutMs) {
    this.servers = servers;
    this.#transport = transport;
    this.#timeoutMs = timeoutMs;
  }
  run(draw) {
    const { queue } = this.#transport;
    const calledMs = performance.now();
    return queue.run(
      () => this.#retry(draw, Math.max(calledMs, queue.lastSuccessMs) + this.#timeoutMs)
    );
  }
  close() {
    this.#closed = true;
    for (const attempt of this.#running) {
      attempt.abort();
    }
    this.#transport.close();
  }
  async #retry(draw, deadlineMs) {
    const troubles2 = /* @__PURE__ */ new Map();
    let pauseMs = FIRST_PAUSE_MS;
    while (!this.#closed && performance.now() < deadlineMs) {
      const jitteredMs = pauseMs * (0.5 + Math.random() / 2);
      const silenceMs = performance.now() + this.#timeoutMs / 2;
      const endMs = Math.min(deadlineMs, silenceMs);
      const bodies = await this.#attempt(draw(), endMs, jitteredMs, troubles2);
      if (bodies) {
        return bodies;
      }
      if (performance.now() >= silenceMs) {
        this.#transport.closeIdle();
      }
      pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
    }
    throw this.#closed ? new VeilramError("other", "the table was closed; connect again") : this.#unreachable(troubles2);
  }
  /**
   * Gives the three bodies, or nothing once it is time to try again. The pause after one server's
   * failure is spent listening to the others, whose answers may be final or name a better cause.
   */
  async #attempt(messages, deadlineMs, pauseMs, troubles2) {
    const attempt = new AbortController();
    const { signal } = attempt;
    const abortIn = (ms) => setTimeout(attempt.abort.bind(attempt), Math.ceil(ms) + 1);
    const timers = [abortIn(deadlineMs - performance.now())];
    const over = new Promise((resolve) => {
      signal.addEventListener("abort", () => {
        resolve(void 0);
      });
    });
    const ask2 = async (server, index) => {
      troubles2.set(server, troubles2.get(server) ?? "no answer");
      try {
        const body = accept(server, await this.#transport.send(server, messages[index], signal));
        troubles2.delete(server);
        return body;
      } catch (error) {
        if (error instanceof VeilramError) {
          throw error;
        }
        if (!signal.aborted) {
          troubles2.set(server, describe(error));
          timers.push(abortIn(pauseMs));
        }
        return over;
      }
    };
    this.#running.add(attempt);
    try {
      const all = Promise.all(mapThree(this.servers, ask2));
      const [first, second, third] = await Promise.race([all, over]) ?? [];
      return first && second && third && [first, second, third];
    } catch (error) {
      attempt.abort();
      throw error;
    } finally {
      timers.forEach(clearTimeout);
      this.#running.delete(attempt);
    }
  }
  #unreachable(troubles2) {
    const causes = this.servers.filter((server) => troubles2.size === 0 || troubles2.has(server)).map((server) => `${server.address}: ${troubles2.get(server) ?? "no answer"}`);
    const cause = `the table did not answer within ${this.#timeoutMs} ms [${causes.join(", ")}]`;
    return new VeilramError("unreachable", `${cause}; ${this.#transport.advice}`);
  }
};
function describe(error) {
  const first = error instanceof AggregateError ? error.errors[0] : error;
  return first instanceof Error ? first.message.trim() : String(first);
}

// ../src/records.ts
var HASH_BYTES = 16;
var SUM_BYTES = 8;
var TRAILER_BYTES = 4;
var KEY_DOMAIN = "veilram table key 1\0";
var LENGTH_MASK = 16777215;
var PRESENT = 128;
var KINDS = { get: 0, set: 64, swap: 32, add: 16 };
function lengths({ keySize, valueSize }) {
  const value = Math.ceil((valueSize + TRAILER_BYTES) / 8) * 8;
  const row = HASH_BYTES + Math.ceil(keySize / 8) * 8 + value;
  return { value, row, operation: row + value, answer: SUM_BYTES + value };
}
function checkText(text, what) {
  if (typeof text !== "string") {
    const wanted = what === "key" ? "a string" : "a string or a Uint8Array";
    throw new VeilramError("bad-input", `a ${what} is of the wrong type; pass ${wanted}`);
  }
  if (/\p{Surrogate}/u.test(text)) {
    const message = `a ${what} has a lone surrogate; check that it was not cut inside a character`;
    throw new VeilramError("bad-input", message);
  }
}
function keyBytes(key) {
  return new TextEncoder().encode(key.normalize("NFC"));
}
async function hashOf(key) {
  const digest = await crypto.subtle.digest("SHA-256", keyBytes(KEY_DOMAIN + key));
  return new Uint8Array(digest, 0, HASH_BYTES).map((byte, at) => at === 15 ? byte & 127 : byte);
}
function writeValue(to, value, flags) {
  const trailer = (value?.length ?? 0) | (flags | (value ? PRESENT : 0)) << 24;
  to.set(value ?? []);
  new DataView(to.buffer, to.byteOffset).setInt32(to.length - TRAILER_BYTES, trailer, true);
}
async function encodeOperation(sizes, key, operation) {
  const { value: valueBytes, row, operation: length } = lengths(sizes);
  const encoded = new Uint8Array(length);
  const value = "value" in operation ? operation.value : null;
  encoded.set(await hashOf(key));
  if (sizes.keySize > 0 && (value || operation.kind === "add")) {
    encoded.set(keyBytes(key), HASH_BYTES);
  }
  writeValue(encoded.subarray(row - valueBytes, row), value, KINDS[operation.kind]);
  if (operation.kind === "add") {
    new DataView(encoded.buffer).setBigInt64(row, operation.amount, true);
  } else if (operation.kind === "swap" && (operation.expected?.length ?? 0) > sizes.valueSize) {
    encoded.set([255, 255, 255, PRESENT], length - TRAILER_BYTES);
  } else if (operation.kind === "swap") {
    writeValue(encoded.subarray(row), operation.expected, 0);
  }
  return encoded;
}
function readValue2({ valueSize }, bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const trailer = view.getUint32(bytes.length - TRAILER_BYTES, true);
  const flags = trailer >>> 24;
  return [flags & PRESENT ? bytes.slice(0, Math.min(trailer & LENGTH_MASK, valueSize)) : null, flags];
}
function decodeAnswer(sizes, answer) {
  const [value, flags] = readValue2(sizes, answer.subarray(SUM_BYTES));
  const has = (flag) => (flags & flag) !== 0;
  return {
    value,
    sum: new DataView(answer.buffer, answer.byteOffset).getBigInt64(0, true),
    existed: has(64),
    full: has(32),
    readOnly: has(16),
    failed: has(8),
    overflowed: has(4),
    crowded: has(2)
  };
}
async function decodeRow(sizes, row) {
  const start = row.length - lengths(sizes).value;
  const [value] = readValue2(sizes, row.subarray(start));
  if (!value) {
    return null;
  }
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const text = decoder.decode(row.subarray(HASH_BYTES, start)).replace(/\0+$/, "");
  const isKept = text !== "" && (await hashOf(text)).every((byte, at) => byte === row[at]);
  return [isKept ? text : row.slice(0, HASH_BYTES), value];
}
function toBytes(value) {
  if (value instanceof Uint8Array) {
    return Uint8Array.from(value);
  }
  checkText(value, "value");
  return new TextEncoder().encode(value);
}

// ../src/layout.ts
async function fetchLayout(exchange) {
  const { servers } = exchange;
  const bodies = await exchange.run(() => mapThree(servers, () => ({ path: "/v2/table" })));
  const layouts = mapThree(servers, (server, index) => readLayout(server, bodies[index]));
  const { keySize, valueSize } = layouts[0];
  const capacity = Math.min(...layouts.map((layout) => layout.capacity));
  if (layouts.some((other) => other.valueSize !== valueSize || other.keySize !== keySize)) {
    const cause = "the three servers disagree on the value size or the key size";
    throw new VeilramError("bad-input", `${cause}; check that client.toml is for one table`);
  }
  const maxOperations = Math.min(...layouts.map((layout) => layout.maxOperations));
  const position = Math.min(...layouts.map((layout) => layout.position));
  const readOnly = layouts.some((layout) => layout.readOnly);
  return { capacity, keySize, valueSize, readOnly, maxOperations, position };
}
function readLayout(server, body) {
  const description = parseJson(body);
  const count2 = (name, least) => {
    const number = field(description, name);
    if (typeof number !== "number" || !Number.isInteger(number) || number < least) {
      throw brokeProtocol(server, `it gives no valid ${name}`);
    }
    return number;
  };
  const valueSize = count2("value_size", 0);
  const keySize = count2("key_size", 0);
  const fitting = Math.floor(MAX_BODY_BYTES / lengths({ keySize, valueSize }).operation);
  if (fitting === 0) {
    throw brokeProtocol(server, "its value_size does not fit in a request");
  }
  const position = count2("position", 0);
  const maxOperations = Math.min(count2("max_operations", 1), fitting);
  const readOnly = field(description, "read_only") === true;
  return { capacity: count2("capacity", 0), keySize, valueSize, readOnly, maxOperations, position };
}

// ../src/session.ts
var DEFAULT_TIMEOUT_MS = 3e4;
var MAX_TIMEOUT_MS = 2e9;
var NONCE_BYTES = 16;
var RENEWAL_MS = 5e3;
var POSITION_AGE_MS = 15e3;
var Session = class _Session {
  layout;
  #exchange;
  #onShares;
  #position;
  #positionAskedMs = performance.now();
  static async open(servers, { timeoutMs = DEFAULT_TIMEOUT_MS, onShares, signal }, openTransport) {
    if (!Number.isFinite(timeoutMs) || timeoutMs < 1 || timeoutMs > MAX_TIMEOUT_MS) {
      const message = `timeoutMs is out of range; pass a number from 1 to ${MAX_TIMEOUT_MS}`;
      throw new VeilramError("bad-input", message);
    }
    const exchange = new Exchange(servers, openTransport(servers), timeoutMs);
    signal?.addEventListener("abort", exchange.close.bind(exchange));
    try {
      signal?.throwIfAborted();
      return new _Session(exchange, await fetchLayout(exchange), onShares);
    } catch (error) {
      exchange.close();
      throw error;
    }
  }
  constructor(exchange, layout, onShares) {
    this.#exchange = exchange;
    this.layout = layout;
    this.#onShares = onShares;
    this.#position = Promise.resolve(layout.position);
  }
  /** Takes at most `maxOperations` operations, and gives the answer to each by its index. */
  async request(operations) {
    const size = lengths(this.layout).answer;
    const answers = this.#join(await this.#send(concat(operations)), size * operations.length);
    return (index) => decodeAnswer(this.layout, answers.subarray(index * size, (index + 1) * size));
  }
  async count() {
    const parts = await this.#ask(() => ({ path: "/v2/count", body: randomBytes(2 * NONCE_BYTES) }));
    return toNumber(this.#join(parts, 8));
  }
  /** Gives the rows of one state, of which some hold no entry. */
  async *rows() {
    let path = "";
    const counts = await this.#ask(() => {
      const body = randomBytes(2 * NONCE_BYTES);
      const digits = Array.from(body.subarray(NONCE_BYTES), (byte) => (256 + byte).toString(16));
      path = `/v2/exports/${digits.map((three) => three.slice(1)).join("")}`;
      return { path: "/v2/exports", body };
    });
    const total = toNumber(this.#join(counts, 8));
    const size = lengths(this.layout).row;
    for (let done = 0; done < total; ) {
      const count2 = Math.min(total - done, Math.floor(MAX_BODY_BYTES / size));
      const page = this.#join(await this.#ask(() => ({ path: `${path}/${done}` })), count2 * size);
      for (let start = 0; start < page.length; start += size) {
        yield page.subarray(start, start + size);
      }
      done += count2;
    }
    await this.#ask(() => ({ path, method: "DELETE" })).catch(() => void 0);
  }
  /** Sends all three servers the same message. */
  #ask(draw) {
    return this.#exchange.run(() => {
      const message = draw();
      return [message, message, message];
    });
  }
  #join(parts, length) {
    const misfit = this.#exchange.servers.find((_, index) => parts[index]?.length !== length);
    if (misfit) {
      throw brokeProtocol(misfit, "its answer has the wrong length");
    }
    return combine(parts);
  }
  close() {
    this.#exchange.close();
  }
  async #send(secret2) {
    const { servers } = this.#exchange;
    const id = randomBytes(NONCE_BYTES);
    let attempts = 0;
    const run = (since) => this.#exchange.run(() => {
      attempts += 1;
      const attempt = randomBytes(NONCE_BYTES);
      const parts = split2(secret2);
      this.#onShares?.(
        mapThree(servers, ({ address }, index) => ({ address, bytes: parts[index].slice() }))
      );
      return mapThree(parts, (part) => ({
        path: "/v2/requests",
        body: concat([id, attempt, part]),
        since
      }));
    });
    const startedAt = Date.now();
    try {
      return await run(await this.#recentPosition(POSITION_AGE_MS));
    } catch (error) {
      if (error instanceof TooLate && attempts === 1 && Date.now() - startedAt < RENEWAL_MS) {
        return run(await this.#recentPosition(0));
      }
      throw error;
    }
  }
  /** Requests that wait together share one question. */
  #recentPosition(ageMs) {
    if (performance.now() - this.#positionAskedMs >= ageMs) {
      this.#positionAskedMs = performance.now();
      this.#position = fetchLayout(this.#exchange).then(({ position }) => position);
      this.#position.catch(() => this.#positionAskedMs = -Infinity);
    }
    return this.#position;
  }
};
function toNumber(bytes) {
  return Number(new DataView(bytes.buffer).getBigUint64(0, true));
}

// ../src/table.ts
var BaseTable = class {
  /** The number of keys that the table can hold. */
  capacity;
  /** The most bytes that a value can have. */
  valueSize;
  /** The most bytes that a stored key can have, or 0 if only hashes of keys are kept. */
  keySize;
  /** Whether one of the tokens may not write. */
  readOnly;
  #session;
  constructor(session) {
    this.capacity = session.layout.capacity;
    this.valueSize = session.layout.valueSize;
    this.keySize = session.layout.keySize;
    this.readOnly = session.layout.readOnly;
    this.#session = session;
  }
  /** Gives the value as text, or `null` if the key is absent. */
  async get(key) {
    return decodeText(await this.getBytes(key));
  }
  /** Gives the value, or `null` if the key is absent. */
  async getBytes(key) {
    const [answer] = await this.#perform(forEach([key], { kind: "get" }));
    return answer?.value ?? null;
  }
  /** Like `get` for each key, in few requests. The servers see how many keys there are. */
  async getMany(keys) {
    const answers = await this.#perform(forEach(list(keys, "getMany", "keys"), { kind: "get" }));
    return answers.map(({ value }) => decodeText(value));
  }
  /** Stores the value, text as UTF-8. After an `unreachable` error it may be stored or not. */
  put(key, value) {
    return this.putMany([[key, value]]);
  }
  /** Like `put` for each entry, in requests that look like those of `getMany`. It is not atomic. */
  async putMany(entries) {
    const all = list(entries, "putMany", "[key, value] pairs").map((entry) => this.#checked(entry));
    const refused = (await this.#write(all)).filter(({ full: full2 }) => full2).length;
    if (refused > 0) {
      throw full(all.length > 1 ? `, so ${refused} of the new keys were not stored` : "");
    }
  }
  /** Stores the value if the key is absent, atomically, and tells whether it did. */
  putIfAbsent(key, value) {
    return this.compareAndSwap(key, null, value);
  }
  /**
   * Stores the value if the key has the expected one, atomically, and tells whether it did. `null`
   * stands for an absent key, so this can also delete.
   */
  async compareAndSwap(key, expected, value) {
    return !(await this.swap(key, expected, value)).failed;
  }
  /**
   * Adds to a decimal integer, or to 0 if the key is absent, atomically. The sum is a `bigint` if
   * the amount is, or if a number cannot hold it.
   */
  async add(key, amount) {
    const isExact = typeof amount === "bigint" || Number.isSafeInteger(amount);
    if (!isExact || BigInt.asIntN(64, BigInt(amount)) !== BigInt(amount)) {
      throw new VeilramError("bad-input", "the amount is no integer of 64 bits; pass one");
    }
    this.#checkKey(key);
    const answer = await this.#writeOne([key, { kind: "add", amount: BigInt(amount) }]);
    if (answer.crowded) {
      const cause = "concurrent adds to this key overflowed, so this one was not tried";
      throw new VeilramError("bad-input", `${cause}; nothing changed`);
    }
    if (answer.failed) {
      const cause = answer.overflowed ? "the sum would overflow" : "the value is no decimal integer";
      throw new VeilramError("bad-input", `${cause}; nothing changed`);
    }
    const sum = Number(answer.sum);
    return typeof amount === "number" && Number.isSafeInteger(sum) ? sum : answer.sum;
  }
  /**
   * Gives the number of entries. Unless the tokens may export, that is as of the last snapshot, and
   * is rounded up to a twentieth of the capacity.
   */
  count() {
    return this.#session.count();
  }
  /** Gives all entries of one state. A key whose text was not kept comes as its hash, in bytes. */
  async *export() {
    for await (const row of this.#session.rows()) {
      const entry = await decodeRow(this, row);
      if (entry) {
        yield entry;
      }
    }
  }
  /** Deletes the key, and tells whether it was there. */
  async delete(key) {
    return (await this.deleteMany([key])).includes(true);
  }
  /** Like `delete` for each key, in requests that look like those of `getMany`. It is not atomic. */
  async deleteMany(keys) {
    const all = forEach(list(keys, "deleteMany", "keys"), { kind: "set", value: null });
    const answers = await this.#write(all);
    return answers.map(({ existed }) => existed);
  }
  /** Drops the connections. Requests that are under way fail, as do later ones. */
  close() {
    this.#session.close();
  }
  swap(key, expected, value) {
    checkText(key, "key");
    const old = expected === null ? null : toBytes(expected);
    const checked = value === null ? null : this.#checkEntry(key, value);
    return this.#writeOne([key, { kind: "swap", expected: old, value: checked }]);
  }
  #checked(entry) {
    if (!Array.isArray(entry) || entry.length !== 2) {
      throw new VeilramError("bad-input", "an entry is not a pair; pass [key, value]");
    }
    const [key, value] = entry;
    return [key, { kind: "set", value: this.#checkEntry(key, value) }];
  }
  #checkKey(key) {
    checkText(key, "key");
    if (/^\p{White_Space}*$/u.test(key)) {
      throw new VeilramError("bad-input", "the key is empty; give a key");
    }
    const { length } = keyBytes(key);
    if (this.keySize > 0 && length > this.keySize) {
      const cause = `the key has ${length} bytes, and the table has --key-size ${this.keySize}`;
      throw new VeilramError("bad-input", `${cause}; shorten it`);
    }
  }
  #checkEntry(key, value) {
    this.#checkKey(key);
    const bytes = toBytes(value);
    if (bytes.length > this.valueSize) {
      const cause = `the value has ${bytes.length} bytes, and this table allows ${this.valueSize}`;
      throw new VeilramError("bad-input", `${cause}; shorten it or spread it over several keys`);
    }
    return bytes;
  }
  async #writeOne(step) {
    const [answer] = await this.#write([step]);
    if (!answer || answer.full) {
      throw full("");
    }
    return answer;
  }
  async #write(steps) {
    const answers = await this.#perform(steps).catch((error) => {
      throw error instanceof VeilramError && error.code === "unreachable" ? new VeilramError(error.code, `${error.message}. The write may or may not have taken effect`) : error;
    });
    if (answers.some(({ readOnly }) => readOnly)) {
      const cause = "a token is read-only, so nothing changed";
      throw new VeilramError("not-authorised", `${cause}; ask the operators for write access`);
    }
    return answers;
  }
  async #perform(steps) {
    const { maxOperations } = this.#session.layout;
    const answers = [];
    for (let start = 0; start < steps.length; start += maxOperations) {
      const batch = steps.slice(start, start + maxOperations);
      const encoded = batch.map((step) => encodeOperation(this, ...step));
      const answer = await this.#session.request(await Promise.all(encoded));
      answers.push(batch.map((_, index) => answer(index)));
    }
    return answers.flat();
  }
};
function list(items, method, what) {
  if (typeof items !== "object" || items === null || !(Symbol.iterator in items)) {
    const single = method.replace("Many", "");
    throw new VeilramError("bad-input", `${method} takes a list of ${what}; use ${single} for one key`);
  }
  return Array.from(items);
}
function forEach(keys, operation) {
  return keys.map((key) => {
    checkText(key, "key");
    return [key, operation];
  });
}
function full(which) {
  const next = "delete a key, or ask the operators to run `veilram table grow`";
  return new VeilramError("full", `the table is full${which}; ${next}`);
}
function decodeText(value) {
  try {
    return value && new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value);
  } catch {
    throw new VeilramError("bad-input", "a value is not UTF-8 text; read it with getBytes");
  }
}

// relay.ts
var TIMEOUT_MS = 15e3;
function secret() {
  return location.hash.slice(1);
}
async function ask(path) {
  const headers = { authorization: `Bearer ${secret()}` };
  const response = await fetch(path, { headers }).catch(() => {
    throw new Error("`veilram table page` has ended; start it again, and open its new link");
  });
  if (!response.ok) {
    throw new Error("open the whole link that `veilram table page` has printed");
  }
  return await response.json();
}
function troubles() {
  return ask("/health").then(
    (all) => all.filter(Boolean).join("; "),
    (error) => error.message
  );
}
var RelayTransport = class extends FetchTransport {
  advice = "try again, or ask the operators to look at their logs";
  url({ port }, path) {
    return `/${port}${path}`;
  }
};
var Table = class _Table extends BaseTable {
  static async connect(options) {
    const servers = mapThree(await ask("/servers"), (address, port) => ({
      address,
      port,
      host: "",
      publicKey: "",
      token: secret()
    }));
    const open = (all) => new RelayTransport(all);
    return new _Table(await Session.open(servers, { timeoutMs: TIMEOUT_MS, ...options }, open));
  }
  /** Like `compareAndSwap`, and also gives the value that the key has now. */
  exchange(key, expected, value) {
    return this.swap(key, expected, value);
  }
};

// view.ts
function showTable({ capacity, valueSize, readOnly }) {
  const [keys, bytes] = [capacity.toLocaleString("en"), valueSize.toLocaleString("en")];
  elements.sizes.textContent = `Up to ${keys} keys, with ${bytes} bytes each`;
  elements.readOnly.hidden = !readOnly;
  elements.writing.disabled = readOnly;
}
function showStored(value) {
  elements.found.hidden = value === null;
  elements.stored.textContent = value && legible(value);
}
function showStatus(state, message) {
  elements.controls.disabled = elements.changes.disabled = state === "busy";
  elements.cancel.hidden = state !== "busy";
  elements.doubt.hidden = true;
  elements.status.dataset.state = state;
  elements.status.textContent = message;
}
function showChange(sentence, old, undo) {
  const card = document.createElement("div");
  card.className = "change";
  card.appendChild(document.createElement("p")).textContent = sentence;
  if (old) {
    card.appendChild(document.createElement("pre")).textContent = legible(old);
  }
  const button = card.appendChild(document.createElement("button"));
  button.textContent = "Undo";
  button.onclick = undo;
  elements.changes.prepend(card);
  elements.history.hidden = false;
}
function showShares(shares) {
  const cards = shares.map(({ address, bytes }) => {
    const card = document.createElement("div");
    card.className = "share";
    card.appendChild(document.createElement("h3")).textContent = `To ${address}`;
    card.appendChild(document.createElement("pre")).textContent = hex(bytes);
    return card;
  });
  elements.shares.replaceChildren(...cards);
  elements.sent.hidden = false;
}

// main.ts
var REFUSALS = ["bad-input", "not-authorised", "full"];
var PATIENCE_MS = 1e3;
var Doubt = class extends Error {
  check;
  constructor(cause, check) {
    super(cause);
    this.check = check;
  }
};
var seen = /* @__PURE__ */ new Map();
var connection = new AbortController();
var connected;
elements.lookUp.onclick = () => act((table) => lookUp(table, readKey()));
elements.save.onclick = () => act(save);
elements.delete.onclick = () => act(remove);
elements.add.onclick = () => act(add);
elements.saveAll.onclick = () => act(saveAll);
elements.count.onclick = () => act(count);
elements.cancel.onclick = () => {
  connection.abort();
};
elements.asText.onchange = showFields;
elements.key.onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing) {
    elements.lookUp.click();
  }
};
elements.key.oninput = () => {
  showStored(null);
};
addEventListener("beforeunload", (event) => {
  if (hasUnsavedText() || elements.entries.value !== "") {
    event.preventDefault();
  }
});
void act(() => Promise.resolve("Connected to all three servers."));
function lastSeen(key) {
  return seen.get(key.normalize()) ?? null;
}
function see(key, value) {
  seen.set(key.normalize(), value);
  showStored(value);
}
async function lookUp(table, key) {
  showStored(null);
  const value = await table.getBytes(key);
  const text = value && asText(value);
  const kept = hasUnsavedText() ? " The text that you typed is still in its box." : "";
  offerText(text ?? "");
  see(key, value);
  if (value === null) {
    return `There is no such key.${kept}`;
  }
  if (text === null) {
    return `Found. The value is not text, so it is shown in hex.${kept}`;
  }
  return `Found.${kept || (text.includes("\r") ? " Saving will change its line ends to LF." : "")}`;
}
async function save(table) {
  const [key, value] = [readKey(), readValue()];
  const old = lastSeen(key);
  await replace(table, key, old, value, "Your text is still in its box; save again to replace that");
  noteSaved();
  return old === null || isSame(old, value) ? "Saved." : "Saved. The old value is below, to undo.";
}
async function remove(table) {
  const key = readKey();
  if (key.trim() === "" && !confirm("A blank key cannot be stored again. Delete it for good?")) {
    return "Nothing was deleted.";
  }
  const old = lastSeen(key);
  await replace(table, key, old, null, "Press Delete again to delete that");
  return old === null ? "There was no such key." : "Deleted.";
}
async function add(table) {
  const key = readKey();
  const sum = String(await write(table.add(key, readAmount()), (again) => lookUp(again, key)));
  offerText(sum);
  see(key, new TextEncoder().encode(sum));
  return `Added. The value is now ${sum}.`;
}
async function saveAll(table) {
  const entries = readEntries();
  await write(table.putMany(entries), async (again) => {
    const found = await again.getMany(entries.map(([key]) => key));
    const saved = entries.filter(([, value], index) => found[index] === value);
    return `${saved.length} of the ${entries.length} keys have your value.`;
  });
  for (const [key, value] of entries) {
    seen.set(key.normalize(), new TextEncoder().encode(value));
  }
  showStored(null);
  elements.entries.value = "";
  return `Saved ${entries.length} ${entries.length === 1 ? "key" : "keys"}.`;
}
async function count(table) {
  const note = "Unless your token may export, that is rounded up, and is as of the last snapshot.";
  return `The table has ${(await table.count()).toLocaleString("en")} keys. ${note}`;
}
async function replace(table, key, old, value, advice) {
  const name = JSON.stringify(key);
  const list2 = (isCertain) => {
    const verb = old === null ? "added" : value === null ? "deleted" : "changed";
    const sentence = `You ${isCertain ? "" : "may have "}${verb} ${name}.`;
    const held = old === null ? "" : old.length === 0 ? " It was empty." : " It held:";
    const undo = (again) => replace(again, key, value, old, "So this cannot be undone");
    if (!isSame(old, value)) {
      showChange(sentence + held, old, () => act((again) => undo(again).then(() => "Undone.")));
    }
  };
  const check = async (again) => {
    see(key, await again.getBytes(key));
    return isSame(lastSeen(key), value) ? `It happened: ${name} is as you wanted it.` : `${name} is not as you wanted it. You can try again.`;
  };
  const wasSeen = seen.has(key.normalize());
  const answer = await write(table.exchange(key, old, value), check).catch((error) => {
    if (error instanceof Doubt) {
      list2(false);
    }
    throw error;
  });
  see(key, answer.failed ? answer.value : value);
  if (answer.failed) {
    const cause = wasSeen ? `someone else has changed ${name}` : `${name} has a value already`;
    const now = answer.value ? "Its value is shown above" : "It has no value now";
    throw new Error(`${cause}, so nothing was written. ${now}. ${advice}`);
  }
  list2(true);
}
async function write(request, check) {
  try {
    return await request;
  } catch (error) {
    const isCertain = !(error instanceof VeilramError) || REFUSALS.includes(error.code);
    throw isCertain ? error : new Doubt(error.message, check);
  }
}
function isSame(a, b) {
  return (a && hex(a)) === (b && hex(b));
}
async function act(action) {
  const focused = document.activeElement;
  let trouble = "";
  let isOver = false;
  showStatus("busy", "Asking the three servers\u2026");
  const watch = setInterval(() => {
    void troubles().then((found) => {
      trouble = found;
      if (found && !isOver) {
        showStatus("busy", `Still waiting: ${found}.`);
      }
    });
  }, PATIENCE_MS);
  try {
    connected ??= await Table.connect({ onShares: showShares, signal: connection.signal });
    showTable(connected);
    showStatus("done", await action(connected));
  } catch (error) {
    const isSilence = error instanceof Doubt || error.code === "unreachable";
    const cause = connection.signal.aborted ? "you have cancelled it" : isSilence && trouble || error.message;
    if (error instanceof Doubt) {
      showStatus("failed", `The write may have happened, but that is not certain: ${cause}.`);
      elements.doubt.hidden = false;
      elements.check.onclick = () => act(error.check);
    } else {
      showStatus("failed", `Failed: ${cause}.`);
    }
  }
  isOver = true;
  clearInterval(watch);
  if (connection.signal.aborted) {
    [connection, connected] = [new AbortController(), void 0];
  }
  const isShown = focused instanceof HTMLElement && focused.offsetParent;
  (isShown ? focused : elements.key).focus({ preventScroll: true });
}
