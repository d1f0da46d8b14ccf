// XOR sharing among three. Any two shares are uniformly random, whatever the secret.

export type Bytes = Uint8Array<ArrayBuffer>;
export type Three<T> = readonly [T, T, T];

/** The most that one call of `getRandomValues` fills. */
const RANDOM_CHUNK_BYTES = 65536;

export function mapThree<T, U>(items: Three<T>, map: (item: T, index: 0 | 1 | 2) => U): Three<U> {
  return [map(items[0], 0), map(items[1], 1), map(items[2], 2)];
}

export function randomBytes(length: number): Bytes {
  const bytes = new Uint8Array(length);
  for (let start = 0; start < length; start += RANDOM_CHUNK_BYTES) {
    crypto.getRandomValues(bytes.subarray(start, start + RANDOM_CHUNK_BYTES));
  }
  return bytes;
}

export function split(secret: Bytes): Three<Bytes> {
  const first = randomBytes(secret.length);
  const second = randomBytes(secret.length);
  return [first, second, combine([secret, first, second])];
}

/** The shares must have the same length. */
export function combine([first, second, third]: Three<Bytes>): Bytes {
  return first.map((byte, index) => byte ^ (second[index] ?? 0) ^ (third[index] ?? 0));
}

export function concat(pieces: readonly Bytes[]): Bytes {
  const whole = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let start = 0;
  for (const piece of pieces) {
    whole.set(piece, start);
    start += piece.length;
  }
  return whole;
}
