// The readers' page. The gateway embeds this file as it is, so its types stand in comments.
//
// The whole listing is fetched once, so browsing and searching send nothing. Names are only ever set as text.

/** @typedef {{name: string, size: number, modified: number | null, folded: string}} Listed */

const NAME_BYTES = 4096;
const TRAILER_BYTES = 2048;
const ENTRIES_AT_ONCE = 200;
const INVITATION = "#invitation=";

/**
 * A document that is opened has this page's origin. So it gets one of these types, none of which can run a
 * script, and markup is shown as its text. Any other file can only be saved.
 * @type {[RegExp, string][]}
 */
const TYPES = [
  [/\.pdf$/i, "application/pdf"],
  [/\.jpe?g$/i, "image/jpeg"],
  [/\.png$/i, "image/png"],
  [/\.gif$/i, "image/gif"],
  [/\.webp$/i, "image/webp"],
  [/\.mp3$/i, "audio/mpeg"],
  [/\.mp4$/i, "video/mp4"],
  [/\.(txt|md|csv|tsv|log|json|xml|svg|x?html?)$/i, "text/plain; charset=utf-8"],
];

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) {
    throw new Error(`the page has no ${id}`);
  }
  return found;
}

const shelves = element("shelves", HTMLElement);
const search = element("search", HTMLInputElement);
const heading = element("heading", HTMLElement);
const entries = element("entries", HTMLElement);
const more = element("more", HTMLButtonElement);
const status = element("status", HTMLElement);
const open = element("open", HTMLAnchorElement);
const save = element("save", HTMLAnchorElement);
const close = element("close", HTMLButtonElement);

/** @type {Listed[]} */
let files = [];
/** @type {(() => HTMLElement)[]} Each makes an entry that is not shown yet. */
let unshown = [];
/** @type {{stop: AbortController, button: HTMLElement} | undefined} */
let chosen;

/**
 * @param {string} text
 * @param {"busy" | "done" | "failed"} state
 */
function say(text, state) {
  status.textContent = text;
  status.dataset.state = state;
}

/** @param {unknown} error */
function sayFailure(error) {
  const text = error instanceof Error ? error.message : String(error);
  say(text.charAt(0).toUpperCase() + text.slice(1), "failed");
}

/** @param {{error: string, code: string}} refusal */
function refused({ error, code }) {
  if (code === "unauthorized") {
    files = [];
    entries.replaceChildren();
    shelves.hidden = true;
  }
  return new Error(error);
}

/**
 * @param {string} route
 * @param {RequestInit} [request]
 */
async function ask(route, request) {
  const headers = { "Veilram-Page": "1" };
  const response = await fetch(route, { method: "POST", headers, ...request }).catch(() => {
    throw new Error("The library does not answer. Try again later.");
  });
  if (!response.ok) {
    throw refused(await response.json());
  }
  return response;
}

/**
 * Returns a text without its case and accents, for searching.
 * @param {string} text
 */
function fold(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
}

/** @param {number} bytes */
function sizeText(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  const number = (bytes / 1000 ** power).toLocaleString(undefined, { maximumSignificantDigits: 3 });
  return `${number} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {(Node | string)[]} content
 */
function make(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

/**
 * @param {string} folder Its path, with a slash at the end unless it is the top.
 * @param {(Node | string)[]} content
 */
function folderLink(folder, ...content) {
  return Object.assign(make("a", ...content), { href: `#/${encodeURIComponent(folder)}` });
}

/**
 * @param {Listed} file
 * @param {string} shown
 */
function fileButton(file, shown) {
  const date = new Date((file.modified ?? NaN) * 1000);
  const facts = sizeText(file.size) + (isNaN(date.getTime()) ? "" : `, ${date.toLocaleDateString()}`);
  const button = make("button", make("bdi", shown), make("small", facts));
  button.addEventListener("click", () => choose(file, button));
  return button;
}

function currentFolder() {
  try {
    return location.hash.startsWith("#/") ? decodeURIComponent(location.hash.slice(2)) : "";
  } catch {
    return "";
  }
}

/** @param {string} folder */
function entriesOf(folder) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  const own = [];
  for (const file of files.filter(({ name }) => name.startsWith(folder))) {
    const [first = "", ...below] = file.name.slice(folder.length).split("/");
    if (below.length > 0) {
      counts.set(first, (counts.get(first) ?? 0) + 1);
    } else {
      own.push(() => fileButton(file, first));
    }
  }
  const folders = [...counts].map(([name, count]) => () => {
    const facts = `folder, ${count.toLocaleString()} ${count === 1 ? "file" : "files"}`;
    return folderLink(`${folder}${name}/`, make("bdi", name), make("small", facts));
  });
  return [...folders, ...own];
}

function show() {
  const words = fold(search.value).split(/\s+/).filter(Boolean);
  const parts = words.length > 0 ? [] : currentFolder().split("/").slice(0, -1);
  const names = ["All files", ...parts];
  const above = parts.map((_, depth) => {
    return folderLink(parts.slice(0, depth).map((part) => `${part}/`).join(""), names[depth] ?? "");
  });
  element("path", HTMLElement).replaceChildren(...above);
  if (words.length > 0) {
    const found = files.filter(({ folded }) => words.every((word) => folded.includes(word)));
    unshown = found.map((file) => () => fileButton(file, file.name));
    heading.textContent = `${found.length.toLocaleString()} found`;
  } else {
    unshown = entriesOf(currentFolder());
    heading.textContent = unshown.length > 0 ? (names.at(-1) ?? "") : "There are no files here.";
  }
  entries.replaceChildren();
  showMore();
}

/** Returns the first entry that it has added. */
function showMore() {
  const added = unshown.splice(0, ENTRIES_AT_ONCE).map((entry) => entry());
  entries.append(...added.map((entry) => make("li", entry)));
  more.hidden = unshown.length === 0;
  return added[0];
}

/**
 * Fetches a file. The request has one size, and the padding is read like the rest, so that the network sees
 * only the file's size class.
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {(bytes: number) => void} progress
 */
async function download(name, signal, progress) {
  const body = new Uint8Array(NAME_BYTES);
  new TextEncoder().encodeInto(name, body);
  const response = await ask("fetch", { body, signal });
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      received += chunk.length;
      progress(received);
      controller.enqueue(chunk);
    },
  });
  const whole = await new Response(response.body?.pipeThrough(counter)).blob().catch(() => new Blob());
  const trailer = await new Response(whole.slice(-TRAILER_BYTES)).json().catch(() => null);
  // A fetch that breaks off could end in bytes of a file that look like a trailer, but those lack the mark.
  if (trailer?.mark !== response.headers.get("Veilram-Mark")) {
    throw new Error("The download broke off. Try again.");
  }
  if (trailer.error) {
    throw refused(trailer);
  }
  return whole.slice(trailer.offset, trailer.offset + trailer.size);
}

/** Ends a fetch that is under way, and lets go of the file. */
function dismiss() {
  chosen?.stop.abort();
  for (const link of [open, save]) {
    // A tab that was just opened may still be loading the file.
    setTimeout(URL.revokeObjectURL, 60_000, link.href);
    link.removeAttribute("href");
    link.hidden = true;
  }
  close.hidden = true;
  say("", "done");
}

/**
 * @param {Listed} file
 * @param {HTMLElement} button
 */
async function choose(file, button) {
  dismiss();
  const stop = new AbortController();
  chosen = { stop, button };
  const name = file.name.slice(file.name.lastIndexOf("/") + 1);
  close.hidden = false;
  close.textContent = "Cancel";
  say(`Fetching ${name}`, "busy");
  try {
    const content = await download(file.name, stop.signal, (bytes) => {
      close.textContent = `Cancel (${sizeText(bytes)} so far)`;
    });
    stop.signal.throwIfAborted();
    const type = TYPES.find(([ending]) => ending.test(name))?.[1];
    if (type) {
      open.href = URL.createObjectURL(new Blob([content], { type }));
      open.hidden = false;
    }
    save.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    save.download = name;
    save.hidden = false;
    say(`${name} is ready.`, "done");
    (type ? open : save).focus();
  } catch (error) {
    if (stop.signal.aborted) {
      return;
    }
    sayFailure(error);
  }
  close.textContent = "Close";
}

async function enter() {
  say("Loading", "busy");
  /** @type {unknown} */
  let refusal;
  if (location.hash.startsWith(INVITATION)) {
    const body = location.hash.slice(INVITATION.length);
    // The link works once, so it must not stay in the history or become a bookmark.
    history.replaceState(null, "", location.pathname);
    await ask("join", { body }).catch((error) => (refusal = error));
  }
  try {
    /** @type {[string, number, number | null][]} */
    const rows = await (await ask("files")).json();
    files = rows.map(([name, size, modified]) => ({ name, size, modified, folded: fold(name) }));
    shelves.hidden = false;
    show();
    say("", "done");
  } catch (error) {
    refusal ??= error;
  }
  if (refusal) {
    sayFailure(refusal);
  }
}

function leave() {
  dismiss();
  chosen?.button.focus();
}

search.addEventListener("input", show);
more.addEventListener("click", () => showMore()?.focus());
close.addEventListener("click", leave);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !close.hidden) {
    leave();
  }
});
addEventListener("hashchange", async () => {
  if (location.hash.startsWith(INVITATION)) {
    await enter();
  } else {
    search.value = "";
    show();
    heading.focus();
  }
});
await enter();
