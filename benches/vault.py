"""The vault on a folder, in turn with PyORAM's Path ORAM, and with `served` behind a server."""

import random
import sys
import tempfile
import time
from pathlib import Path

import pyoram
from pyoram.oblivious_storage.tree.path_oram import PathORAM
from report import against_peer, bench, figure, header, latencies, mebibytes, row

BLOCK = 4096


def content(entry: int, version: int, size: int) -> bytes:
    """The value of an entry after so many writes."""
    word = entry.to_bytes(4, "little") + version.to_bytes(4, "little")
    return (word * (size // len(word) + 1))[:size]


def measure_pyoram(entries: int, size: int, accesses: int, folder: Path) -> dict[str, float]:
    """Fill a Path ORAM in a file, with its defaults, and make random reads and writes."""
    pyoram.config.SHOW_PROGRESS_BAR = False
    storage = folder / "path-oram.bin"
    start = time.perf_counter()
    with PathORAM.setup(
        str(storage),
        size,
        entries,
        storage_type="file",
        initialize=lambda entry: content(entry, 0, size),
    ) as oram:
        init_seconds = time.perf_counter() - start
        versions = [0] * entries
        wrong_answers = 0
        moved_before = oram.bytes_sent + oram.bytes_received
        start = time.perf_counter()
        for access in range(accesses):
            entry = random.randrange(entries)
            if access % 2:
                versions[entry] += 1
                oram.write_block(entry, content(entry, versions[entry], size))
            else:
                wrong_answers += oram.read_block(entry) != content(entry, versions[entry], size)
        seconds = time.perf_counter() - start
        moved = oram.bytes_sent + oram.bytes_received - moved_before
    if wrong_answers:
        sys.exit("PyORAM gave wrong answers")
    return {
        "per_second": accesses / seconds,
        "bytes_per_access": moved / accesses,
        "init_seconds": init_seconds,
        "peak_stored_bytes": storage.stat().st_size,
    }


def local() -> None:
    """Every Path ORAM access costs the same, so fewer of those do."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        peer = measure_pyoram(65536, BLOCK, 20000, Path(folder))
    header(
        *("Entries", "Accesses a second", "Blocks moved an access", "Most on disk, times the data"),
        *("Set-up", "A batch: median, 99%, slowest", "Peak memory"),
    )

    def show(name: str, entries: int, found: dict[str, float], *more: str) -> float:
        moved, stored = (
            found["bytes_per_access"] / BLOCK,
            found["peak_stored_bytes"] / BLOCK / entries,
        )
        row(name, found["per_second"], moved, stored, f"{figure(found['init_seconds'])} s", *more)
        return found["per_second"]

    rates = [show("65,536, PyORAM 0.2.1", 65536, peer, "", "")]
    for entries, accesses, options in [
        (65536, 262144, {"ram": "16MiB"}),
        (65536, 262144, {"ram": "16MiB", "layout": "levels"}),
        (655360, 1310720, {"ram": "64MiB", "cache": "256MiB"}),
    ]:
        load = {"entry_size": BLOCK, "accesses": accesses, "batch": 64}
        found = bench("vault", entries=entries, **load, **options)
        more = latencies(found), mebibytes(found["peak_rss_bytes"])
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        rates.append(show(f"{entries:,}, `{flags}`", entries, found, *more))
    against_peer("Vault, 2^16 blocks", "PyORAM", rates[1] / rates[0])


def served() -> None:
    header(
        *("Entries", "Round trip", "Clients, batch", "Accesses", "A second"),
        *("A batch: median, 99%, slowest", "Round trips a batch", "Blocks moved an access"),
    )
    for entries, rtt, clients, batch, accesses, ram in [
        (65536, 0, 1, 64, 131072, "16MiB"),
        (65536, 50, 1, 1, 100, "256MiB"),
        (65536, 50, 32, 1, 10000, "256MiB"),
        (1024, 50, 32, 1, 5000, "256MiB"),
    ]:
        load = {"clients": clients, "batch": batch, "accesses": accesses}
        found = bench("vault", entries=entries, entry_size=BLOCK, ram=ram, rtt=f"{rtt}ms", **load)
        row(
            *(f"{entries:,}", f"{rtt} ms", f"{clients}, {batch}", f"{accesses:,}"),
            *(found["per_second"], latencies(found), found["rounds_per_access"] * batch),
            found["bytes_per_access"] / BLOCK if accesses > entries else "",
        )


if __name__ == "__main__":
    served() if sys.argv[1:] == ["served"] else local()
