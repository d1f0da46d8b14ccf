"""A vault behind `vault serve`, with a relay outside the product that counts its traffic."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOST = "127.0.0.1"


def send_at(moment: float, sink: socket.socket, data: bytes) -> None:
    time.sleep(max(0, moment - time.monotonic()))
    sink.sendall(data)


class Relay:
    """Passes connections on to a port, counts their bytes, and holds each reply back."""

    def __init__(self, target: int, round_trip: float) -> None:
        self.listener = socket.create_server((HOST, 0))
        self.target = target
        self.round_trip = round_trip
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
        delay = self.round_trip if direction == "down" else 0
        with contextlib.suppress(OSError), ThreadPoolExecutor(1) as line:
            while data := source.recv(1 << 20):
                with self.lock:
                    self.counts[direction] += len(data)
                if delay:
                    line.submit(send_at, time.monotonic() + delay, sink, data)
                else:
                    sink.sendall(data)
            line.shutdown()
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


def copy_library(library: Path, copy: Path) -> None:
    """Python's standard library is the real tree."""
    shutil.copytree(library, copy, symlinks=True, ignore=shutil.ignore_patterns("site-packages"))


@contextlib.contextmanager
def served(binary: Path, folder: Path, round_trip: float = 0) -> Iterator[Relay]:
    """Serves `store` in the folder, and writes the relay's address to `relayed` there."""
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
            relay = Relay(int(place.rpartition(":")[2]), round_trip)
            relayed = f"{HOST}:{relay.listener.getsockname()[1]}"
            (folder / "relayed").write_text(address.replace(place, relayed))
            yield relay
        finally:
            server.terminate()
