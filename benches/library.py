"""The library's reads, updates and restarts against its size."""

import json
import math
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from report import VEILRAM, Report, bench, header, latencies, mebibytes, row

BLOCK = 256 << 10
# The blocks of each collection, and the reads to measure at full rate.
SIZES = {
    "256 MiB": (1024, 6400),
    "1 GiB": (4096, 10_000),
    "4 GiB": (16_384, 40_000),
    "10 GiB": (40_960, 15_000),
}
RESOURCES = {"ram": "90MB", "cache": "512MiB"}
UPDATES = 20


def reads() -> None:
    header(
        *("Collection", "Layout", "Reads a second", "Blocks moved a read", "Stored"),
        *("Peak memory", "Set-up", "Median, 99%, slowest"),
    )
    for name, (entries, accesses) in SIZES.items():
        run = bench(
            "library", entries=entries, accesses=accesses, entry_size=BLOCK, clients=16, **RESOURCES
        )
        row(
            name,
            run["layout"],
            run["per_second"],
            run["bytes_per_access"] / BLOCK,
            f"{run['peak_stored_bytes'] / entries / BLOCK:.2f}×",
            mebibytes(run["peak_rss_bytes"]),
            f"{run['init_seconds']:.0f} s",
            latencies(run),
        )


def veilram(folder: Path, line: str) -> Report:
    command = [os.path.abspath(VEILRAM), *line.split(), "--json"]
    report: Report = json.loads(subprocess.check_output(command, cwd=folder))
    return report


def serve(folder: Path) -> subprocess.Popen[bytes]:
    """It returns once the gateway is ready."""
    line = "library serve gateway --listen 127.0.0.1:0 --address-file address"
    flags = [f"--{name}={value}" for name, value in RESOURCES.items()]
    command = [os.path.abspath(VEILRAM), *line.split(), *flags]
    gateway = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE)
    assert gateway.stderr and any(line.startswith(b"ready") for line in gateway.stderr)
    return gateway


def bytes_moved(gateway: subprocess.Popen[bytes]) -> int:
    """All that it has read and written, its cache included, once it has come to rest."""
    last, moved = -math.inf, 0
    while moved - last > BLOCK:
        time.sleep(0.5)
        counts = Path(f"/proc/{gateway.pid}/io").read_text().split()
        last, moved = moved, int(counts[1]) + int(counts[3])
    return moved


def updates(folder: Path) -> None:
    (folder / "documents").mkdir()
    files = [folder / "documents" / str(number) for number in range(4096)]
    for file in files:
        file.write_bytes(os.urandom(4 * BLOCK))
    veilram(folder, f"library publish gateway documents --block-size {BLOCK}")
    key = veilram(folder, "keygen reader.key")["public_key"]
    veilram(folder, f"library allow gateway {key}")
    gateway, moved, seconds = serve(folder), [], []
    try:
        for file in random.sample(files, UPDATES):
            file.write_bytes(os.urandom(4 * BLOCK))
            before, start = bytes_moved(gateway), time.monotonic()
            report = veilram(folder, "library publish gateway documents")
            seconds.append(time.monotonic() - start)
            own = report["read_bytes"] + report["written_bytes"]
            moved.append(own + bytes_moved(gateway) - before)
        gateway.kill()
        gateway.wait()
        start = time.monotonic()
        gateway = serve(folder)
        veilram(folder, f"library get @address {file.name} copy --identity reader.key")
        restart = time.monotonic() - start
        assert (folder / "copy").read_bytes() == file.read_bytes()
    finally:
        gateway.kill()
    header("In 4 GiB", "Mean", "Most")
    row("Replacing a file of 1 MiB moves", *map(mebibytes, (sum(moved) / UPDATES, max(moved))))
    row("and takes", f"{sum(seconds) / UPDATES:.2f} s", f"{max(seconds):.2f} s")
    row("From a start after `kill -9` to the first file", f"{restart:.2f} s", "")


if __name__ == "__main__":
    reads()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        updates(Path(scratch))
