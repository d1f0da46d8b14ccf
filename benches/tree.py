"""Count the traffic of a real tree through `vault serve`, with a relay outside the product."""

import argparse
import contextlib
import os
import random
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

from report import header, row

HOST = "127.0.0.1"
SMALL_GETS = 50


class Relay:
    """Passes connections on to a port, and counts the bytes in each direction."""

    def __init__(self, target: int) -> None:
        self.listener = socket.create_server((HOST, 0))
        self.target = target
        self.counts = {"up": 0, "down": 0}
        self.lock = threading.Lock()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection((HOST, self.target))
            for ends in [(client, server, "up"), (server, client, "down")]:
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                with self.lock:
                    self.counts[direction] += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def take(self) -> int:
        """The bytes in both directions since the last call."""
        with self.lock:
            total, self.counts = sum(self.counts.values()), {"up": 0, "down": 0}
        return total


def files_in(folder: Path) -> dict[Path, int]:
    """The size of each plain file, by its path below the folder."""
    plain = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder): path.stat().st_size for path in plain}


def measure(binary: Path, folder: Path, relay: Relay) -> None:
    """Each command is a fresh process, with default settings."""

    def run(*line: str, machine: str = "first") -> tuple[float, int]:
        env = {"VEILRAM_PASSWORD": "benchmark", "VEILRAM_STATE_DIR": str(folder / machine)}
        start = time.perf_counter()
        command = [str(binary), "vault", line[0], "@relayed", *line[1:]]
        subprocess.run(command, cwd=folder, env=os.environ | env, check=True, capture_output=True)
        return time.perf_counter() - start, relay.take()

    files = files_in(folder / "tree")
    size = sum(files.values())
    small = random.Random(1).sample(sorted(p for p in files if files[p] < 16_000), SMALL_GETS + 1)

    def show(name: str, seconds: float | str, moved: float) -> None:
        row(name, seconds, moved / 1e6, moved / size)

    header(f"{len(files):,} files, {size / 1e6:.0f} MB", "Seconds", "MB", "Times the tree")
    show("The first `put`", *run("put", "tree", "--create"))
    show("Stored", "", sum(files_in(folder / "store").values()))
    show("A full `get`", *run("get", "tree", "copy"))
    subprocess.run(["diff", "-r", "--no-dereference", "tree", "copy"], cwd=folder, check=True)
    gets = [run("get", f"tree/{path}", "small", "--force") for path in small[1:]]
    seconds, moved = (sum(column) / SMALL_GETS for column in zip(*gets, strict=True))
    show(f"A `get` of a file below 16 kB, mean of {SMALL_GETS}", seconds, moved)
    first = run("get", f"tree/{small[0]}", "small", "--force", machine="second")
    show("Then the first such `get` of a new machine", *first)


def main() -> None:
    """Serve an empty folder, and put Python's standard library there."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--tree", type=Path, default=Path(sysconfig.get_path("stdlib")))
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()
    binary = args.veilram.resolve()

    with tempfile.TemporaryDirectory(dir=args.dir) as name:
        folder = Path(name)
        without_packages = shutil.ignore_patterns("site-packages")
        shutil.copytree(args.tree, folder / "tree", symlinks=True, ignore=without_packages)
        serve = [str(binary), "vault", "serve", "store", "--address-file", "address"]
        env = os.environ | {"VEILRAM_STATE_DIR": str(folder / "server")}
        with subprocess.Popen(
            [*serve, "--listen", f"{HOST}:0"], cwd=folder, env=env, stderr=subprocess.PIPE
        ) as server:
            try:
                assert server.stderr is not None
                server.stderr.readline()
                address = (folder / "address").read_text()
                place = address.split("/")[2]
                relay = Relay(int(place.rpartition(":")[2]))
                relayed = f"{HOST}:{relay.listener.getsockname()[1]}"
                (folder / "relayed").write_text(address.replace(place, relayed))
                measure(binary, folder, relay)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
