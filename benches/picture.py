"""The README's picture: the first of `veilram audit vault --html`."""

import re
import subprocess
import tempfile
from pathlib import Path

from report import VEILRAM


def main() -> None:
    with tempfile.NamedTemporaryFile("r") as page:
        line = [VEILRAM, "audit", "vault", "--html", page.name]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        Path("docs/leak.svg").write_text(re.findall("<svg.*?</svg>", page.read())[0] + "\n")


if __name__ == "__main__":
    main()
