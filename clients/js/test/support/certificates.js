// Self-signed certificates for 127.0.0.1.

import { execFileSync } from "node:child_process";
import { createHash, X509Certificate } from "node:crypto";

function certificate(...keyOptions) {
  const names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"];
  const options = ["req", "-x509", "-nodes", "-days", "2", "-keyout", "-", ...names, ...keyOptions];
  const pem = execFileSync("openssl", options, { encoding: "utf8", stdio: "pipe" });
  const [key, cert] = pem.split(/(?=-----BEGIN CERTIFICATE)/);
  const spki = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
  return { key, cert, spki };
}

/** What a server shows to clients that pin its key. */
export function identity() {
  const { key, cert, spki } = certificate("-newkey", "ed25519");
  return { key, cert, publicKey: `veilram1${spki.subarray(-32).toString("hex")}` };
}

/** What a server shows to browsers, which take no Ed25519. */
export function webCertificate() {
  const { key, cert, spki } = certificate("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256");
  return { key, cert, fingerprint: createHash("sha256").update(spki).digest("base64") };
}
