/** The kinds of failure, which the `veilram` command reports as exit codes 2, 4, 5, 6, 7 and 1. */
export type ErrorCode =
  | "bad-input"
  | "not-authorised"
  | "tampered"
  | "unreachable"
  | "full"
  | "other";

/** A failure, whose message names the cause and the next step, and never a key, value or token. */
export class VeilramError extends Error {
  override readonly name = "VeilramError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}
