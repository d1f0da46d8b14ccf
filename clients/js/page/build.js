// Bundles the page's script into bundle.js, which is committed so that the command builds without Node.
// It is not minified, so that its users can read what they run.

import { writeFileSync } from "node:fs";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

export async function bundle() {
  const { outputFiles } = await build({
    absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
    entryPoints: ["main.ts"],
    banner: { js: "// Made from main.ts by `npm run build:page`. Do not edit it." },
    bundle: true,
    format: "esm",
    target: "es2022",
    write: false,
  });
  return outputFiles[0].text;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(new URL("bundle.js", import.meta.url), await bundle());
}
