// What a server's reply means, following "Errors" in docs/table-api.md.

import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import { field, parseJson } from "./fields.js";
import type { Bytes } from "./shares.js";
import type { Reply } from "./transport.js";

const RETRYABLE = [429, 503, 504];
const MALFORMED = [400, 405, 411, 413];
const MAX_QUOTED_CHARACTERS = 300;

/** The servers can no longer tell whether an earlier attempt of the request took effect. */
export class TooLate extends VeilramError {}

/** Gives the body of a success. Throws a plain `Error` if the request should be tried again. */
export function accept(server: Server, { status, body }: Reply): Bytes {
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

export function brokeProtocol(server: Server, how: string): VeilramError {
  const cause = `the server at ${server.address} broke the protocol: ${how}`;
  return new VeilramError("tampered", `${cause}; check the address, and tell its operator`);
}

function quoteError(body: Bytes): string {
  const message = field(parseJson(body), "error");
  if (typeof message !== "string") {
    return "";
  }
  return ` (${message.slice(0, MAX_QUOTED_CHARACTERS).replace(/\p{C}/gu, " ")})`;
}
