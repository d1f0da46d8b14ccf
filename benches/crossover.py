"""Chart the fastest two-party memory at each size, like Figure 8 of the square-root ORAM paper."""

import sys
from pathlib import Path

from report import bench, label, svg

COLOURS = {"scan": "#cfe3f5", "sqrt": "#fbdcb4", "circuit": "#cdebc9"}
ENTRY_SIZES = [4, 32, 256]
Options = dict[str, object]
LINKS = {
    "Loopback": (Options(), range(2, 19, 2)),
    "2 ms round trip, 1 Gbit/s": (Options(rtt="2ms", bandwidth="1Gbit"), range(2, 17, 2)),
}
CELL_WIDTH, CELL_HEIGHT, MARGIN = 110, 26, 70


def milliseconds(scheme: str, options: Options) -> float:
    """The time of an access without the set-up, over whole periods and about 0.2 s or more."""
    first = bench(scheme, accesses=1, **options)
    period = first.get("period", 1)
    periods = max(1, round(0.2 / first["seconds"] / period))
    return float(1000 / bench(scheme, accesses=periods * period, **options)["per_second"])


def column(link: Options, size: int, powers: range) -> list[tuple[str, float]]:
    """The winner at each number of entries. Scanning is dropped once it is far behind."""
    schemes, winners = list(COLOURS), []
    for power in powers:
        options = link | {"entries": 1 << power, "entry_size": size, "empty": True}
        times = {scheme: milliseconds(scheme, options) for scheme in schemes}
        print(options, times, file=sys.stderr, flush=True)
        winners.append(min(times.items(), key=lambda item: item[1]))
        if times.get("scan", 0) > 3 * times["sqrt"]:
            schemes.remove("scan")
    return winners


def panel(left: int, bottom: int, title: str, powers: range, link: Options) -> list[str]:
    """One link's grid, with entries upwards and their size to the right."""
    parts = [label(left + 1.5 * CELL_WIDTH, 20, title)]
    for row, power in enumerate(powers):
        parts.append(label(left - 30, bottom - row * CELL_HEIGHT - 8, f"{1 << power:,}"))
    for at, size in enumerate(ENTRY_SIZES):
        x = left + at * CELL_WIDTH
        parts.append(label(x + CELL_WIDTH / 2, bottom + 18, f"{size} bytes"))
        for row, (scheme, time) in enumerate(column(link, size, powers), start=1):
            y, extent = bottom - row * CELL_HEIGHT, f'width="{CELL_WIDTH}" height="{CELL_HEIGHT}"'
            parts.append(f'<rect x="{x}" y="{y}" {extent} fill="{COLOURS[scheme]}" stroke="#fff"/>')
            parts.append(label(x + CELL_WIDTH / 2, y + 18, f"{scheme} {float(f'{time:.2g}'):g} ms"))
    return parts


def main() -> None:
    step = len(ENTRY_SIZES) * CELL_WIDTH + MARGIN
    bottom = 30 + CELL_HEIGHT * max(len(powers) for _, powers in LINKS.values())
    parts = [label(40, 20, "Entries")]
    for at, (title, (link, powers)) in enumerate(LINKS.items()):
        parts += panel(MARGIN + at * step, bottom, title, powers, link)
    Path("docs/crossover.svg").write_text(svg(2 * step + 10, bottom + 30, parts))
    print("![The fastest scheme by the number and the size of the entries](crossover.svg)")


if __name__ == "__main__":
    main()
