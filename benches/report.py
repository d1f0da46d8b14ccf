"""What the benchmarks share: running `veilram bench`, and printing Markdown."""

import json
import os
import subprocess
from collections.abc import Iterable
from typing import Any

VEILRAM = "target/release/veilram"
Report = dict[str, Any]


def bench(scheme: str, **options: object) -> Report:
    """It fails if an answer is wrong."""
    os.sync()
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    report: Report = json.loads(
        subprocess.check_output([VEILRAM, "bench", scheme, "--json", *flags])
    )
    return report


def figure(value: float) -> str:
    """To three digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def latencies(report: Report) -> str:
    """The median, the 99th percentile and the slowest."""
    return ", ".join(figure(report["latency_ms"][rank]) for rank in ("p50", "p99", "max")) + " ms"


def row(*cells: str | float) -> None:
    print("|", " | ".join(c if isinstance(c, str) else figure(c) for c in cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def against_peer(work: str, peer: str, times: float) -> None:
    """A hidden line, from which the chart of the peers is drawn."""
    print(f"\n<!-- peer | {work} | {peer} | {times:.3g} -->")


def label(x: float, y: float, content: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>'


def svg(width: int, height: int, parts: Iterable[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">'
    )
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"]
    )
