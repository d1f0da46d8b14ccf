"""What this machine can do at best: its disk, its loopback and its AES."""

import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable

from report import figure, header, row

MIB = 1 << 20


def disk() -> tuple[float, float]:
    """The MB a second of a long write, and the median ms to overwrite and sync 4 KiB."""
    os.sync()
    with tempfile.TemporaryFile(dir="/var/tmp", buffering=0) as file:
        piece, start = os.urandom(MIB), time.perf_counter()
        written = sum(file.write(piece) for _ in range(2048))
        os.fsync(file.fileno())
        rate, waits = written / 1e6 / (time.perf_counter() - start), []
        for at in range(2000):
            start = time.perf_counter()
            os.pwrite(file.fileno(), piece[:4096], 4096 * at)
            os.fdatasync(file.fileno())
            waits.append(time.perf_counter() - start)
    return rate, 1e3 * statistics.median(waits)


def between_processes(work: Callable[[socket.socket, bool], None]) -> float:
    """The seconds that both ends of a connection take."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    start, child = time.perf_counter(), os.fork()
    with ends[0], ends[1]:
        end = ends[child == 0]
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        work(end, child == 0)
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return time.perf_counter() - start


def loopback(trips: int = 50_000, size: int = 4096 * MIB) -> tuple[float, float]:
    """The microseconds of a one-way trip, and the MB a second of a stream."""

    def echo(end: socket.socket, begins: bool) -> None:
        for trip in range(trips):
            end.send(b"x") if trip % 2 == begins else end.recv(1)

    def stream(end: socket.socket, sends: bool) -> None:
        buffer, left = bytearray(MIB // 8), size
        while left > 0:
            left -= end.send(memoryview(buffer)[:left]) if sends else end.recv_into(buffer)

    return 1e6 * between_processes(echo) / trips, size / 1e6 / between_processes(stream)


def cipher(name: str) -> float:
    """The MB a second on one core."""
    line = f"openssl speed -mr -seconds 1 -bytes 16384 -evp {name}"
    printed = subprocess.check_output(line.split(), text=True, stderr=subprocess.DEVNULL)
    return float(printed.rsplit(":", 1)[1]) / 1e6


def main() -> None:
    (write, sync), (trip, stream) = disk(), loopback()
    header("Limit", "Measured")
    row("Disk: a long write; a sync of 4 KiB", f"{figure(write)} MB/s; {figure(sync)} ms")
    row("Loopback, from Python: a stream; a trip", f"{figure(stream)} MB/s; {figure(trip)} µs")
    rates = (f"{figure(cipher(f'aes-128-{mode}'))} MB/s" for mode in ("ecb", "gcm"))
    row("OpenSSL's AES-128 on one core: plain; GCM", "; ".join(rates))


if __name__ == "__main__":
    main()
