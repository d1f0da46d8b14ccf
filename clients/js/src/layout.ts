// Asks the servers for the table's sizes and position.

import type { Server } from "./config.js";
import { VeilramError } from "./error.js";
import type { Exchange } from "./exchange.js";
import { field, parseJson } from "./fields.js";
import { lengths, type Sizes } from "./records.js";
import { brokeProtocol } from "./replies.js";
import { type Bytes, mapThree } from "./shares.js";
import { MAX_BODY_BYTES } from "./transport.js";

export interface Layout extends Sizes {
  readonly capacity: number;
  readonly readOnly: boolean;
  readonly maxOperations: number;
  /** The table has made at least so many operations. */
  readonly position: number;
}

export async function fetchLayout(exchange: Exchange): Promise<Layout> {
  const { servers } = exchange;
  const bodies = await exchange.run(() => mapThree(servers, () => ({ path: "/v2/table" })));
  const layouts = mapThree(servers, (server, index) => readLayout(server, bodies[index]));
  const { keySize, valueSize } = layouts[0];
  // The capacities differ for a moment while the table grows.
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

function readLayout(server: Server, body: Bytes): Layout {
  const description = parseJson(body);
  const count = (name: string, least: number) => {
    const number = field(description, name);
    if (typeof number !== "number" || !Number.isInteger(number) || number < least) {
      throw brokeProtocol(server, `it gives no valid ${name}`);
    }
    return number;
  };
  const valueSize = count("value_size", 0);
  const keySize = count("key_size", 0);
  const fitting = Math.floor(MAX_BODY_BYTES / lengths({ keySize, valueSize }).operation);
  if (fitting === 0) {
    throw brokeProtocol(server, "its value_size does not fit in a request");
  }
  const position = count("position", 0);
  const maxOperations = Math.min(count("max_operations", 1), fitting);
  const readOnly = field(description, "read_only") === true;
  return { capacity: count("capacity", 0), keySize, valueSize, readOnly, maxOperations, position };
}
