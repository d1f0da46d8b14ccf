"""The library's sustained rate against its size, and its latency at half that rate."""

import math
from pathlib import Path

from report import Report, bench, figure, header, label, latencies, mebibytes, row, svg

# Blocks of 256 KiB, and the rounds to measure at full rate.
SIZES = {"256 MiB": (1024, 40), "1 GiB": (4096, 20), "2.5 GiB": (10240, 8)}
# About the reads in a round.
ROUND = 160
COLOURS = "#2b6cb0", "#c05621"


def measure(entries: int, rounds: int) -> tuple[Report, Report]:
    shape = {"entries": entries, "entry_size": "256KiB", "ram": "90MB", "clients": 16}
    full = bench("library", accesses=rounds * ROUND, **shape)
    rate = math.ceil(full["per_second"] / 2)
    return full, bench("library", accesses=6 * ROUND, rate=rate, **shape)


def panel(left: int, title: str, series: dict[str, list[float]]) -> list[str]:
    """A group of bars for each size."""
    top, parts = max(map(max, series.values())), [label(left + 165, 20, title)]
    parts += [label(left + 55 + 110 * at, 208, size) for at, size in enumerate(SIZES)]
    for number, (name, values) in enumerate(series.items()):
        parts.append(f'<g fill="{COLOURS[number]}">{label(left + 110 * (number + 1), 228, name)}')
        for at, value in enumerate(values):
            x, height = left + 55 + 110 * at + 40 * number - 20 * len(series), 140 * value / top
            parts.append(f'<rect x="{x}" y="{190 - height:.0f}" width="38" height="{height:.0f}"/>')
            parts.append(label(x + 19, 185 - height, figure(value)))
        parts.append("</g>")
    return parts


def main() -> None:
    header(
        *("Collection", "Reads a second", "Blocks moved a read", "Peak memory", "Set-up"),
        "At half the rate: median, 99%, slowest",
    )
    runs = []
    for name, size in SIZES.items():
        runs.append(measure(*size))
        full, half = runs[-1]
        moved, memory = full["bytes_per_access"] / 2**18, mebibytes(full["peak_rss_bytes"])
        row(
            name,
            full["per_second"],
            moved,
            memory,
            f"{full['init_seconds']:.0f} s",
            latencies(half),
        )
    ranks = {"median": "p50", "99th percentile": "p99"}
    waits = {name: [half["latency_ms"][rank] for _, half in runs] for name, rank in ranks.items()}
    parts = panel(10, "Sustained reads a second", {"": [full["per_second"] for full, _ in runs]})
    parts += panel(370, "Milliseconds for a read, at half that rate", waits)
    Path("docs/library.svg").write_text(svg(710, 240, parts))


if __name__ == "__main__":
    main()
