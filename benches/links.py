"""Three parties' memories over slow links: the point functions' rates, and a map of the fastest."""

import functools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from report import Report, against_peer, bench, figure, header, label, row, svg

from veilram import mpc

COLOURS = {"scan": "#cfe3f5", "dpf": "#fbdcb4", "giga": "#cdebc9"}
POWERS = range(8, 27, 3)
ROUND_TRIPS = [0, 2, 10, 30, 100]
CELL_WIDTH, CELL_HEIGHT, MARGIN = 130, 26, 90
#: A scan of more entries sends so much for each write that it is never the fastest.
LARGEST_SCAN = 1 << 17
#: Three filled GigaDORAMs of 2^26 entries do not fit here, and are no faster than this one.
LARGEST_GIGA = 1 << 23
DUORAM_A_SECOND = 2000 / (77 + 212)


def dependent(scheme: str, entries: int, accesses: int, **link: str) -> Report:
    sizes = {"entries": entries, "entry_size": 8, "accesses": accesses, "parties": 3}
    return bench(scheme, dependent=True, **sizes, **link)


def rates() -> None:
    header("2^20 entries of 8 bytes", "Accesses a second", "Trips", "kB an access", "Set-up, s")
    slow = {"rtt": "30ms", "bandwidth": "100Mbit"}
    for scheme, accesses, link in [("dpf", 3000, slow), ("giga", 60, slow), ("dpf", 6000, {})]:
        report = dependent(scheme, 1 << 20, accesses, **link)
        where = "30 ms, 100 Mbit/s" if link else "loopback"
        figures = report["rounds_per_access"], report["bytes_per_access"] / 1e3
        row(f"`{scheme}`, {where}", report["per_second"], *figures, report["init_seconds"])
    read, limit = report["per_second"] * 6 * 2**23, memory_rate()
    print(
        f"\nOn loopback the three parties together read {figure(read / 1e9)} GB of shares a second."
        f" Two threads of NumPy that only XOR up as many bytes read {figure(limit / 1e9)} GB."
    )
    against_peer("Point functions", "Duoram", report["per_second"] / DUORAM_A_SECOND)


def memory_rate() -> float:
    halves = [numpy.ones(3 << 20, "u8") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        start = time.perf_counter()
        list(pool.map(lambda half: [numpy.bitwise_xor.reduce(half) for _ in range(200)], halves))
        return 200 * 6 * 2**23 / (time.perf_counter() - start)


@functools.cache
def milliseconds_an_access(scheme: str, entries: int, rtt: int) -> float:
    accesses = max(6, 200 // rtt) if rtt else 10_000
    accesses = accesses if scheme == "giga" else min(accesses, max(6, (1 << 28) // entries))
    return float(1000 / dependent(scheme, entries, accesses, rtt=f"{rtt}ms")["per_second"])


def cell(entries: int, rtt: int) -> tuple[str, float, float]:
    """What `auto` picks for long use, its time for an access, and that over the least."""
    picked = mpc.estimate(entries, 64, accesses=2 * entries, parties=3, rtt=rtt / 1e3)["scheme"]
    schemes = [scheme for scheme in COLOURS if scheme != "scan" or entries <= LARGEST_SCAN]
    sizes = {
        scheme: min(entries, LARGEST_GIGA) if scheme == "giga" else entries for scheme in schemes
    }
    times = {scheme: milliseconds_an_access(scheme, size, rtt) for scheme, size in sizes.items()}
    print(entries, rtt, picked, times, file=sys.stderr, flush=True)
    return picked, times[picked], times[picked] / min(times.values())


def chart() -> None:
    bottom, worst = 30 + CELL_HEIGHT * len(POWERS), 1.0
    parts = [label(45, 20, "Entries")]
    for at, milliseconds in enumerate(ROUND_TRIPS):
        x = MARGIN + at * CELL_WIDTH
        parts.append(label(x + CELL_WIDTH / 2, bottom + 18, f"{milliseconds} ms round trip"))
        for place, power in enumerate(POWERS, start=1):
            scheme, taken, ratio = cell(1 << power, milliseconds)
            y, extent = bottom - place * CELL_HEIGHT, f'width="{CELL_WIDTH}" height="{CELL_HEIGHT}"'
            parts.append(f'<rect x="{x}" y="{y}" {extent} fill="{COLOURS[scheme]}" stroke="#fff"/>')
            parts.append(label(x + CELL_WIDTH / 2, y + 18, f"{scheme} {figure(taken)} ms"))
            parts += [] if at else [label(45, y + 18, f"{1 << power:,}")]
            worst = max(worst, ratio)
    Path("docs/links.svg").write_text(svg(MARGIN + 5 * CELL_WIDTH + 10, bottom + 30, parts))
    print("\n![What auto picks, and its time for an access, by size and round trip](links.svg)")
    print(f"\nIn its worst cell, `auto` takes {worst:.2f} times as long as the fastest scheme.")


if __name__ == "__main__":
    rates() if sys.argv[1:] == ["rates"] else chart()
