// `npm run page [-- PORT]`

import process from "node:process";
import { servePage } from "./server.js";

const port = process.argv[2] ?? "7480";
try {
  const { origin } = await servePage(Number(port));
  console.error(`ready at ${origin}; the three servers need --allow-origin ${origin}`);
} catch (error) {
  console.error(`error: ${error.message}; try another port with \`npm run page -- PORT\``);
  process.exitCode = 1;
}
