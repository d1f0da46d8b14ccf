"""The manual's examples in Python and JavaScript. `crates/cli/tests/manual.rs` runs the rest."""

import re
import subprocess
from pathlib import Path

from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "clients/js/README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_every_python_example_runs(table_servers, gateway):
    programs = {page: "".join(examples(page, "python")) for page in PAGES}
    assert sum("assert" in program for program in programs.values()) == 2
    for page, program in programs.items():
        exec(compile(program, page, "exec"), {})


def test_every_javascript_example_prints_what_it_says(table_servers):
    Path("node_modules").mkdir()
    Path("node_modules/veilram").symlink_to(ROOT / "clients/js")
    [program] = [program for page in PAGES for program in examples(page, "js")]
    Path("example.mjs").write_text(program)
    printed = subprocess.run(["node", "example.mjs"], check=True, capture_output=True, text=True)
    assert printed.stdout.splitlines() == re.findall(r"console\.log.*// (.*)", program)
