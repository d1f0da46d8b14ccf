"""Packs the command with its manual, man pages, completions and licences."""

import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMPLETIONS = {"bash": "veilram.bash", "zsh": "_veilram", "fish": "veilram.fish"}


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(command: Path, folder: Path) -> None:
    version = subprocess.check_output([command, "--version"], text=True).split()[1]
    name = f"veilram-{version}-{platform.machine()}-{platform.system().lower()}"
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch, name)
        shutil.copytree(ROOT / "docs", top / "docs")
        for file in command, *ROOT.glob("LICENSE-*"), ROOT / "README.md", ROOT / "CHANGELOG.md":
            shutil.copy(file, top)
        subprocess.run(["strip", top / "veilram"], check=True)
        subprocess.run([command, "man", top / "man"], check=True, stderr=subprocess.DEVNULL)
        (top / "completions").mkdir()
        for shell, script in COMPLETIONS.items():
            content = subprocess.check_output([command, "completions", shell])
            (top / "completions" / script).write_bytes(content)
        with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as archive:
            archive.add(top, name, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
