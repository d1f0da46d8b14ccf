/** Limits the requests in flight. A request takes its turn at all three servers at once. */
export class Queue {
  /** When a request last succeeded, by `performance.now()`. */
  lastSuccessMs = 0;
  #free: number;
  readonly #waiting: (() => void)[] = [];

  constructor(width: number) {
    this.#free = width;
  }

  async run<T>(request: () => Promise<T>): Promise<T> {
    if (this.#free > 0) {
      this.#free -= 1;
    } else {
      await new Promise<void>((resolve) => this.#waiting.push(resolve));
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
}
