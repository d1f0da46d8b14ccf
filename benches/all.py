"""Run the benchmarks that docs/performance.md names, and rewrite its tables and charts.

Each table stands between a comment with its command, and `<!-- end -->`. Arguments restrict the run
to the commands that contain one of them.
"""

import math
import re
import subprocess
import sys
from pathlib import Path

from report import figure, label, svg

PAGE = Path("docs/performance.md")
SECTION = re.compile(r"<!-- run: ([^\n]*) -->\n.*?<!-- end -->", re.DOTALL)


def rerun(command: str) -> None:
    print(f"running {command}", file=sys.stderr, flush=True)
    line = command.split()
    printed = subprocess.check_output(
        [sys.executable, *line] if ".py" in line[0] else line, text=True
    )
    fresh = f"<!-- run: {command} -->\n\n{printed.strip()}\n\n<!-- end -->"
    PAGE.write_text(
        SECTION.sub(lambda old: fresh if old[1] == command else old[0], PAGE.read_text())
    )


def peers_chart() -> str:
    """Bars on a logarithmic scale."""
    rows = re.findall(r"<!-- peer \| (.*) \| (.*) \| (.*) -->", PAGE.read_text())
    left, decade, bottom = 400, 110, 36 + 26 * len(rows)
    parts = [label(left, 18, "Times as fast as the peer, or as few bytes, on two cores")]
    for power in range(4):
        x = left + power * decade
        parts.append(f'<path d="M{x} 30V{bottom}" stroke="#ccc"/>')
        parts.append(label(x, bottom + 16, f"{10**power:,}"))
    for at, (work, peer, times) in enumerate(rows):
        y, length = 36 + 26 * at, decade * math.log10(float(times))
        extent = f'width="{abs(length):.0f}" height="18"'
        parts.append(f'<rect x="{left + min(length, 0):.0f}" y="{y}" {extent} fill="#2b6cb0"/>')
        parts.append(label(left - 8, y + 13, f"{work}, against {peer}", "end"))
        parts.append(label(left + max(length, 0) + 6, y + 13, figure(float(times)), "start"))
    return svg(left + 3 * decade + 40, bottom + 26, parts)


def main() -> None:
    for command in SECTION.findall(PAGE.read_text()):
        if any(part in command for part in sys.argv[1:] or [""]):
            rerun(command)
    subprocess.run([sys.executable, "benches/picture.py"], check=True)
    PAGE.with_name("peers.svg").write_text(peers_chart())


if __name__ == "__main__":
    main()
