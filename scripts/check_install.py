"""Installs from `make dist` and from the last commit, outside the checkout, and runs each."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
URL = ROOT.as_uri()

PYTHON = """
import fsspec
from veilram import mpc
with fsspec.open("veilram:///letter", vault="vault") as file:
    assert file.read() == b"Dear reader"
assert mpc.run_local(lambda party, mine: party.reveal(party.input(1, mine) + 1), [0, 6]) == [7, 7]
"""
RUST = """
use std::time::Duration;
fn main() -> veilram::Result<()> {
    let vault = veilram::Vault::open("../vault", "password", &Default::default())?;
    let timeout = Duration::from_secs(30);
    let mut library = veilram::Library::connect("@../address", "../reader.key", timeout)?;
    assert_eq!(library.list()?, [("letter".to_owned(), 11)]);
    assert_eq!(library.read_bytes("letter")?, vault.read_bytes("/letter")?);
    veilram::Table::connect("../demo/client.toml", timeout)?.put("from", b"Rust")
}
"""
NODE = """
import assert from "node:assert";
import { readFileSync } from "node:fs";
import { Table } from "veilram";
const table = await Table.connect(readFileSync("../demo/client.toml", "utf8"));
assert.equal(await table.get("from"), "Rust");
table.close();
"""


def run(folder: Path, *line: str | Path) -> str:
    folder.mkdir(exist_ok=True)
    return subprocess.run(line, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main_job(folder: Path, veilram: Path) -> None:
    (folder / "documents").mkdir()
    (folder / "documents/letter").write_text("Dear reader")
    run(folder, veilram, "vault", "put", "--create", "vault", "documents/letter")
    if run(folder, veilram, "vault", "get", "vault", "letter", "-") != "Dear reader":
        sys.exit(f"{veilram} read something else than it stored")


def with_pip(folder: Path, requirement: str) -> None:
    run(folder, sys.executable, "-m", "venv", "venv")
    run(folder, "venv/bin/pip", "install", "--quiet", "fsspec", requirement)
    main_job(folder, folder / "venv/bin/veilram")
    run(folder, "venv/bin/python", "-c", PYTHON)


def rust_project(folder: Path) -> None:
    run(folder, "cargo", "init", "--quiet", "--name", "user", "--vcs", "none")
    run(folder, "cargo", "add", "--quiet", "--git", URL, "veilram")
    (folder / "src/main.rs").write_text(RUST)
    run(folder, "cargo", "run", "--quiet")


def node_project(folder: Path) -> None:
    client = ROOT / "clients/js"
    folder.mkdir()
    (folder / "package.json").write_text(json.dumps({"type": "module"}))
    run(client, "npm", "ci", "--silent")
    packed = run(client, "npm", "pack", "--silent", "--pack-destination", folder).strip()
    run(folder, "npm", "install", "--silent", f"./{packed}")
    (folder / "main.js").write_text(NODE)
    run(folder, "node", "main.js")


def with_cargo(folder: Path) -> None:
    run(
        folder,
        "cargo",
        "install",
        "--quiet",
        "--locked",
        "--root",
        ".",
        "--git",
        URL,
        "veilram-cli",
    )
    veilram = folder / "bin/veilram"
    main_job(folder, veilram)
    print("ok: cargo install --git", flush=True)

    run(folder, veilram, "table", "init", "demo", "--capacity=9", "--value-size=9", "--local")
    run(folder, veilram, "library", "publish", "gateway", "documents")
    key = run(folder, veilram, "keygen", "reader.key")
    run(folder, veilram, "library", "allow", "gateway", key)
    lines = "table serve demo", "library serve gateway --listen 127.0.0.1:0 --address-file address"
    servers = [subprocess.Popen([veilram, *line.split()], cwd=folder) for line in lines]
    try:
        rust_project(folder / "rust")
        print("ok: a Rust project", flush=True)
        node_project(folder / "node")
        print("ok: a Node project", flush=True)
    finally:
        for server in servers:
            server.terminate()
            server.wait()


def from_dist(scratch: Path) -> None:
    """Rust is off the path meanwhile."""
    path = os.environ["PATH"]
    folders = [folder for folder in path.split(os.pathsep) if not Path(folder, "cargo").exists()]
    os.environ["PATH"] = os.pathsep.join(folders)
    [wheel], [archive] = (ROOT.glob(f"dist/veilram-*.{kind}") for kind in ("whl", "tar.gz"))
    with_pip(scratch / "wheel", str(wheel))
    print(f"ok: {wheel.name}", flush=True)
    run(scratch / "archive", "tar", "--extract", "--strip-components=1", "--file", archive)
    main_job(scratch / "archive", scratch / "archive/veilram")
    print(f"ok: {archive.name}", flush=True)
    os.environ["PATH"] = path


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ.update(VEILRAM_PASSWORD="password", VEILRAM_STATE_DIR=str(scratch / "state"))
        os.environ.pop("PYTHONPATH", None)
        # The builds share their dependencies.
        os.environ.setdefault("CARGO_TARGET_DIR", str(ROOT / "target"))
        from_dist(scratch)
        with_pip(scratch / "git", f"git+{URL}")
        print("ok: pip install git+URL", flush=True)
        with_cargo(scratch / "cargo")


if __name__ == "__main__":
    main()
