// Shows things. Whatever comes from outside goes through `textContent`, and so is never markup.

import type { Share, Table } from "veilram";
import { elements } from "./elements.js";

export function showEditor({ capacity, valueSize }: Table): void {
  const [keys, bytes] = [capacity.toLocaleString("en"), valueSize.toLocaleString("en")];
  elements.sizes.textContent = `Up to ${keys} keys, with ${bytes} bytes each`;
  // The tokens need not stay on the screen.
  elements.config.value = "";
  elements.setup.hidden = true;
  elements.editor.hidden = false;
}

export function showStored(text: string | null): void {
  elements.found.hidden = text === null;
  elements.stored.textContent = text;
}

export function showStatus(state: "busy" | "done" | "failed", message: string): void {
  elements.controls.disabled = state === "busy";
  elements.status.dataset.state = state;
  elements.status.textContent = message;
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

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}
