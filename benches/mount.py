"""Time ordinary programs on a mount. It needs fio, and root in order to drop the page cache."""

import argparse
import fcntl
import io
import json
import os
import random
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from report import against_peer, header, row
from served import served


class Bench:
    """A vault in a scratch folder, mounted afresh for each measurement."""

    def __init__(self, binary: Path, folder: Path, vault: str) -> None:
        self.command = [str(binary.resolve()), "vault"]
        self.vault = vault
        self.top = folder / "mount"
        self.top.mkdir()
        self.env = os.environ | {
            "VEILRAM_PASSWORD": "benchmark",
            "VEILRAM_STATE_DIR": str(folder / "state"),
        }
        subprocess.run([*self.command, "init", self.vault], env=self.env, check=True)

    @contextmanager
    def cold(self) -> Iterator[None]:
        """A new mount, with nothing of it or of its storage in the page cache."""
        line = [*self.command, "mount", self.vault, str(self.top)]
        with subprocess.Popen(line, env=self.env, stderr=subprocess.PIPE, text=True) as mount:
            said = mount.stderr.readline() if mount.stderr else ""
            if not said.startswith("ready"):
                raise SystemExit(said)
            try:
                os.sync()
                Path("/proc/sys/vm/drop_caches").write_text("3")
                yield
            finally:
                mount.terminate()
        if mount.returncode:
            raise SystemExit(f"the mount ended with {mount.returncode}")

    def fio(self, size: str, *options: str) -> tuple[float, float]:
        """The MiB and the operations a second of one job on one file."""
        line = ["fio", "--name=job", f"--filename={self.top}/file", f"--size={size}"]
        with self.cold():
            printed = subprocess.check_output([*line, "--output-format=json", *options])
        sides = [json.loads(printed)["jobs"][0][side] for side in ("read", "write")]
        return sum(side["bw"] for side in sides) / 1024, sum(side["iops"] for side in sides)

    def appends_a_second(self, count: int) -> float:
        """Writes to one file that stays open, with the time that its `close` takes."""
        with self.cold():
            start = time.perf_counter()
            with open(self.top / "log", "ab", buffering=0) as log:
                for _ in range(count):
                    log.write(bytes(128))
            return count / (time.perf_counter() - start)

    def locks_a_second(self, count: int) -> float:
        """Locks that nobody else wants."""
        with self.cold(), open(self.top / "lock", "wb") as file:
            start = time.perf_counter()
            for _ in range(count):
                fcntl.flock(file, fcntl.LOCK_EX)
                fcntl.flock(file, fcntl.LOCK_UN)
            return count / (time.perf_counter() - start)

    def seconds(self, *line: str) -> float:
        """How long a program takes in the top folder."""
        with self.cold():
            start = time.perf_counter()
            subprocess.run(line, cwd=self.top, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - start


def pack(path: Path, files: int, folders: int) -> None:
    """An archive of files with the sizes of source code: 5 kB in the median, 12 kB on average."""
    sizes = random.Random(1)
    with tarfile.open(path, "w") as archive:
        for number in range(files):
            member = tarfile.TarInfo(f"{path.stem}/{number * folders // files}/module_{number}.c")
            member.size = int(sizes.lognormvariate(8.5, 1.3))
            archive.addfile(member, io.BytesIO(sizes.randbytes(member.size)))


def rsync_seconds_a_file(binary: Path, folder: Path, files: int) -> float:
    """Small files, to a mount whose server is 50 ms away."""
    folder.mkdir()
    pack(folder / "small.tar", files, 2)
    subprocess.run(["tar", "xf", "small.tar"], cwd=folder, check=True)
    with served(binary.resolve(), folder, round_trip=0.05):
        bench = Bench(binary, folder, f"@{folder / 'relayed'}")
        return bench.seconds("rsync", "-a", str(folder / "small"), ".") / files


def main() -> None:
    """Print each figure as it is measured."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--size", default="256m")
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.dir) as name:
        folder = Path(name)
        bench = Bench(args.veilram, folder, str(folder / "vault"))
        write = ["--rw=write", "--bs=1m", "--end_fsync=1", "--fallocate=none"]
        header("Work", "Veilram", "UtahFS with ORAM", "CryFS, which hides no pattern")
        row("Write, MiB/s", bench.fio(args.size, *write)[0], 0.5, 125)
        read = bench.fio(args.size, "--rw=read", "--bs=1m")[0]
        row("Read, MiB/s", read, 1.4, 160)
        for jobs, peers in (1, ("11", "9,300")), (8, ("", "")):
            reads = ["--rw=randread", "--bs=4k", "--runtime=10", "--direct=1"]
            rate = bench.fio(args.size, *reads, f"--numjobs={jobs}", "--group_reporting")[1]
            row(f"Random reads of 4 KiB a second, {jobs} at a time", rate, *peers)
        row("Appends of 128 bytes a second", bench.appends_a_second(100_000), "", "")
        row("`flock` and its release, pairs a second", bench.locks_a_second(1000), "", "")
        pack(folder / "source.tar", 2000, 100)
        pack(folder / "flat.tar", 1000, 1)
        unpacking = bench.seconds("tar", "xf", str(folder / "source.tar"))
        row("Unpacking 2,000 files of 12 kB, seconds", unpacking, "", 1.8)
        bench.seconds("tar", "xf", str(folder / "flat.tar"))
        row("`ls -l` of 1,000 files, seconds", bench.seconds("ls", "-l", "flat/0"), "", "")
        distant = rsync_seconds_a_file(args.veilram, folder / "distant", 40)
        row("`rsync` of 40 such files at a round trip of 50 ms, seconds a file", distant, "", "")
        against_peer("Reading from a mount", "UtahFS", read / 1.4)


if __name__ == "__main__":
    main()
