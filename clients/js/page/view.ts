// Shows things. Whatever comes from outside goes through `textContent`, and so is never markup.

import type { Share } from "../src/session.js";
import { hex, legible } from "./bytes.js";
import { elements } from "./elements.js";
import type { Table } from "./relay.js";

export function showTable({ capacity, valueSize, readOnly }: Table): void {
  const [keys, bytes] = [capacity.toLocaleString("en"), valueSize.toLocaleString("en")];
  elements.sizes.textContent = `Up to ${keys} keys, with ${bytes} bytes each`;
  elements.readOnly.hidden = !readOnly;
  elements.writing.disabled = readOnly;
}

export function showStored(value: Uint8Array | null): void {
  elements.found.hidden = value === null;
  elements.stored.textContent = value && legible(value);
}

export function showStatus(state: "busy" | "done" | "failed", message: string): void {
  elements.controls.disabled = elements.changes.disabled = state === "busy";
  elements.cancel.hidden = state !== "busy";
  elements.doubt.hidden = true;
  elements.status.dataset.state = state;
  elements.status.textContent = message;
}

/** Adds a change to the list, with the value that it has replaced. */
export function showChange(sentence: string, old: Uint8Array | null, undo: () => unknown): void {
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

export function showShares(shares: readonly Share[]): void {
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
