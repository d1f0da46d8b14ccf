// A loaded row as one box for each field. The value's own box always holds the whole text.

import { elements } from "./elements.js";

const MEMBER = /("(?:[^"\\]|\\.)*"):("(?:[^"\\]|\\.)*")/g;

function written(members: readonly string[]): string {
  return `{${members.join(",")}}`;
}

/** Splits an object of strings, as `load` writes it. Any other text has no fields. */
function split(text: string): { member: string; name: string; value: string }[] {
  try {
    const fields = Array.from(text.matchAll(MEMBER), ([member, name = "", value = ""]) => ({
      member,
      name: JSON.parse(name) as string,
      value: JSON.parse(value) as string,
    }));
    return written(fields.map(({ member }) => member)) === text ? fields : [];
  } catch {
    return [];
  }
}

/** A field that is not edited keeps its very bytes. */
export function showFields(): void {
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
