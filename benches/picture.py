"""The README's picture: the first of `veilram audit vault --html`."""

import re
import subprocess
import tempfile
from pathlib import Path

from report import VEILRAM


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "audit.html")
        line = [VEILRAM, "audit", "vault", "--html", str(page)]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        Path("docs/leak.svg").write_text(re.findall("<svg.*?</svg>", page.read_text())[0] + "\n")


if __name__ == "__main__":
    main()
