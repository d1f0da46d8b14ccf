"""Nightly backups through `vault serve`, beside restic with a repository on the same disk."""

import argparse
import os
import random
import shutil
import subprocess
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from report import header, mebibytes, row
from served import Relay, copy_library, files_in, served

FILES_IN_A_FOLDER = 100
LARGEST_MADE_FILE = 2000


@dataclass
class Run:
    seconds: float
    peak_memory: int


def run(folder: Path, *command: str) -> Run:
    """Each command is a fresh process, with default settings."""
    env = {
        "VEILRAM_PASSWORD": "benchmark",
        "VEILRAM_STATE_DIR": str(folder / "state"),
        "RESTIC_PASSWORD": "benchmark",
        "RESTIC_REPOSITORY": str(folder / "restic"),
        "RESTIC_CACHE_DIR": str(folder / "restic-cache"),
    }
    # A child's peak starts at its parent's, so a small program has to measure it.
    timed = ["time", "--format=%M", f"--output={folder / 'peak'}", *command]
    os.sync()
    start = time.perf_counter()
    subprocess.run(timed, cwd=folder, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
    return Run(time.perf_counter() - start, int((folder / "peak").read_text()) << 10)


def make_files(tree: Path, count: int) -> None:
    rng = random.Random(count)
    for number in range(count):
        folder = tree / str(number // FILES_IN_A_FOLDER**2) / str(number // FILES_IN_A_FOLDER)
        if number % FILES_IN_A_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"file-{number}").write_bytes(rng.randbytes(rng.randrange(LARGEST_MADE_FILE)))


def change_one_percent(tree: Path, files: dict[Path, int]) -> int:
    """Rewrites files all over the tree, and returns their size."""
    rng, changed, goal = random.Random(1), 0, sum(files.values()) // 100
    for path in rng.sample(sorted(files), len(files)):
        if changed + files[path] <= goal:
            (tree / path).write_bytes(rng.randbytes(files[path]))
            changed += files[path]
    return changed


def measure(binary: Path, folder: Path, relay: Relay) -> None:
    files = files_in(folder / "tree")
    title = f"{len(files):,} files, {sum(files.values()) / 1e6:,.0f} MB"
    header(title, "Seconds", "MB moved", "Memory", "restic: seconds", "MB added", "Memory")

    def both(name: str, ours: list[str], theirs: list[str]) -> None:
        own = run(folder, str(binary), "vault", ours[0], "@relayed", *ours[1:])
        before = sum(files_in(folder / "restic").values())
        peer = run(folder, "restic", "--quiet", *theirs)
        added = sum(files_in(folder / "restic").values()) - before
        cells = (own.seconds, relay.take() / 1e6, mebibytes(own.peak_memory))
        row(name, *cells, peer.seconds, added / 1e6 if added else "", mebibytes(peer.peak_memory))

    run(folder, "restic", "--quiet", "init")
    night = ["backup", "tree"]
    both("The first backup", [*night, "--create"], night)
    both("A quiet night", night, night)
    changed = change_one_percent(folder / "tree", files)
    both(f"A night with {changed / 1e6:.2f} MB changed", night, night)
    both("A restore", ["get", "tree", "copy"], ["restore", "latest", "--target", "restored"])
    subprocess.run(["diff", "-r", "--no-dereference", "tree", "copy"], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="*", help="made trees; 0 is a real one")
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()
    binary = args.veilram.resolve()
    if not (shutil.which("restic") and shutil.which("time")):
        parser.error("this needs restic and GNU time")

    for count in args.files:
        with tempfile.TemporaryDirectory(dir=args.dir) as name:
            folder = Path(name)
            if count:
                make_files(folder / "tree", count)
            else:
                copy_library(Path(sysconfig.get_path("stdlib")), folder / "tree")
            with served(binary, folder) as relay:
                measure(binary, folder, relay)


if __name__ == "__main__":
    main()
