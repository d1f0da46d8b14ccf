// Looks into data whose shape is not known yet.

export function field(object: unknown, name: string): unknown {
  const isObject = typeof object === "object" && object !== null;
  return isObject ? (object as Record<string, unknown>)[name] : undefined;
}

/** Gives `undefined` if the bytes are not JSON. */
export function parseJson(bytes: Uint8Array): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return undefined;
  }
}
