"""Count the traffic of a real tree through `vault serve`, with a relay outside the product."""

import argparse
import os
import random
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from report import header, row
from served import Relay, copy_library, files_in, served

SMALL_GETS = 50


def measure(binary: Path, folder: Path, relay: Relay) -> None:
    """Each command is a fresh process, with default settings."""

    def run(*line: str, machine: str = "first") -> tuple[float, int]:
        env = {"VEILRAM_PASSWORD": "benchmark", "VEILRAM_STATE_DIR": str(folder / machine)}
        start = time.perf_counter()
        command = [str(binary), "vault", line[0], "@relayed", *line[1:]]
        subprocess.run(command, cwd=folder, env=os.environ | env, check=True, capture_output=True)
        return time.perf_counter() - start, relay.take()

    files = files_in(folder / "tree")
    size = sum(files.values())
    small = random.Random(1).sample(sorted(p for p in files if files[p] < 16_000), SMALL_GETS + 1)

    def show(name: str, seconds: float | str, moved: float) -> None:
        row(name, seconds, moved / 1e6, moved / size)

    header(f"{len(files):,} files, {size / 1e6:.0f} MB", "Seconds", "MB", "Times the tree")
    show("The first `put`", *run("put", "tree", "--create"))
    show("Stored", "", sum(files_in(folder / "store").values()))
    show("A full `get`", *run("get", "tree", "copy"))
    subprocess.run(["diff", "-r", "--no-dereference", "tree", "copy"], cwd=folder, check=True)
    gets = [run("get", f"tree/{path}", "small", "--force") for path in small[1:]]
    seconds, moved = (sum(column) / SMALL_GETS for column in zip(*gets, strict=True))
    show(f"A `get` of a file below 16 kB, mean of {SMALL_GETS}", seconds, moved)
    first = run("get", f"tree/{small[0]}", "small", "--force", machine="second")
    show("Then the first such `get` of a new machine", *first)


def main() -> None:
    """Serve an empty folder, and put Python's standard library there."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--tree", type=Path, default=Path(sysconfig.get_path("stdlib")))
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()
    binary = args.veilram.resolve()

    with tempfile.TemporaryDirectory(dir=args.dir) as name:
        folder = Path(name)
        copy_library(args.tree, folder / "tree")
        with served(binary, folder) as relay:
            measure(binary, folder, relay)


if __name__ == "__main__":
    main()
