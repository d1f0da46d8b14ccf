// Bundles the page into page/dist. It is not minified, so that its users can read what they run.

import { fileURLToPath } from "node:url";
import { build } from "esbuild";

await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: ["index.html", "main.ts", "style.css"],
  loader: { ".html": "copy" },
  outdir: "dist",
  bundle: true,
  format: "esm",
  platform: "browser",
  logLevel: "warning",
});
