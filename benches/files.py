"""Time the vault's commands on real files, and compare each with its `--estimate`."""

import argparse
import filecmp
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from report import header, row

MIB = 1 << 20


class Bench:
    """Runs the command, each time as a fresh process, in one scratch folder."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary.resolve()
        self.folder = folder
        self.env = os.environ | {
            "VEILRAM_PASSWORD": "benchmark",
            "VEILRAM_STATE_DIR": str(folder / "state"),
        }

    def run(self, line: str) -> tuple[float, int]:
        """The seconds that a vault command took, and the bytes that it reports."""
        start = time.perf_counter()
        printed = subprocess.run(
            [str(self.binary), "vault", *line.split(), "--json"],
            cwd=self.folder,
            env=self.env,
            check=True,
            stdout=subprocess.PIPE,
        ).stdout
        return time.perf_counter() - start, json.loads(printed)["bytes"]

    def copy(self, line: str, size: int) -> None:
        """Print the rate of a copy, what it moved, and how far off the estimate was."""
        _, estimate = self.run(f"{line} --estimate")
        os.sync()
        seconds, moved = self.run(line)
        row(
            f"`{line}`", seconds, size / MIB / seconds, moved / size, f"{estimate / moved - 1:+.2%}"
        )

    def small_gets(self, line: str, count: int) -> None:
        """Print the median of many gets."""
        times = [self.run(line)[0] for _ in range(count)]
        row(f"`{line}`, median of {count}", statistics.median(times), "", "", "")

    def compare(self, original: str, copy: str) -> None:
        """Stop unless the two files are equal."""
        if not filecmp.cmp(self.folder / original, self.folder / copy, shallow=False):
            raise SystemExit(f"{copy} differs from {original}")


def main() -> None:
    """Put and get one large file and a tree of small ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.dir) as name:
        folder = Path(name)
        with open(folder / "large", "wb") as large:
            for _ in range(args.mebibytes):
                large.write(os.urandom(MIB))
        tree = [f"tree/{number % 50}/{number}" for number in range(args.files)]
        for path in tree:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(os.urandom(2000))

        bench = Bench(args.veilram, folder)
        header("Command", "Seconds", "MiB/s", "Moved, times the data", "`--estimate` is off by")
        bench.copy("put --create plain large", args.mebibytes * MIB)
        for flags in ["", " --force --no-scan"]:
            bench.copy(f"get plain large large.copy{flags}", args.mebibytes * MIB)
            bench.compare("large", "large.copy")
        bench.copy("put plain tree", args.files * 2000)
        bench.copy("get plain tree copy", args.files * 2000)
        for path in tree:
            bench.compare(path, path.replace("tree", "copy"))
        bench.small_gets(f"get plain {tree[0]} small --force", 25)


if __name__ == "__main__":
    main()
