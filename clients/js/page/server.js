// A web server for the three files of the built page, on loopback.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

const FILES = [
  ["/", "index.html", "text/html"],
  ["/main.js", "main.js", "text/javascript"],
  ["/style.css", "style.css", "text/css"],
];

export async function servePage(port) {
  const read = (name) => readFileSync(new URL(`dist/${name}`, import.meta.url));
  const files = new Map(FILES.map(([path, name, type]) => [path, { type, body: read(name) }]));
  const server = createServer((request, response) => {
    const file = files.get(request.url.split("?")[0]);
    response.writeHead(file ? 200 : 404, {
      "content-type": `${file?.type ?? "text/plain"}; charset=utf-8`,
      // The rest of the policy is in index.html, where this directive would be ignored.
      "content-security-policy": "frame-ancestors 'none'",
      "x-content-type-options": "nosniff",
      "cache-control": "no-store",
    });
    response.end(file?.body ?? "not found\n");
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return { origin: `http://127.0.0.1:${server.address().port}`, close };
}
