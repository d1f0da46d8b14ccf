"""Count what a bucket would bill for a copy, with a proxy between the command and SeaweedFS."""

import argparse
import filecmp
import http.client
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from report import header, row

MIB = 1 << 20
HOST = "127.0.0.1"
PORTS = [
    f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
]
KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}


class Proxy(ThreadingHTTPServer):
    """Passes every request on, and counts it as AWS classes it."""

    request_queue_size = 256

    def __init__(self, target: int) -> None:
        super().__init__((HOST, 0), Relay)
        self.target = target
        self.counts: Counter[str] = Counter()
        self.lock = threading.Lock()


class Relay(BaseHTTPRequestHandler):
    """One connection of the proxy."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def setup(self) -> None:
        super().setup()
        self.upstream = http.client.HTTPConnection(HOST, self.server.target)

    def relay(self) -> None:
        """A listing is billed like a write, and a deletion is free."""
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        reply = self.upstream.getresponse()
        answer = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if reply.chunked:
            self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)
        kind = "put" if self.command == "PUT" or "list-type" in self.path else self.command.lower()
        with self.server.lock:
            self.server.counts.update({kind: 1, "up": len(body), "down": len(answer)})

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def start_seaweed(weed: Path, folder: Path) -> tuple[subprocess.Popen[bytes], int]:
    """The process, once it listens, and its S3 port."""
    sockets = [socket.create_server((HOST, 0)) for _ in PORTS]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    line = [
        str(weed.resolve()),
        "server",
        f"-dir={folder}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-s3",
    ]
    line += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    line += ["-master.volumeSizeLimitMB=1024", "-volume.max=64"]
    line += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
    line += [f"-{flag}={port}" for flag, port in zip(PORTS, ports, strict=True)]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(line, env=os.environ | KEYS, stdout=quiet, stderr=quiet)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, ports[0])) == 0:
                return process, ports[0]
        time.sleep(0.2)
    raise SystemExit("SeaweedFS did not start")


def measure(binary: Path, folder: Path, proxy: Proxy, mebibytes: int) -> None:
    """Print a line for each copy, scaled to one GiB of data."""
    env = (
        os.environ
        | KEYS
        | {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{proxy.server_port}",
            "VEILRAM_PASSWORD": "benchmark",
            "VEILRAM_STATE_DIR": str(folder / "state"),
        }
    )

    def run(line: str) -> Counter[str]:
        proxy.counts.clear()
        command = [str(binary.resolve()), "vault", *line.split(), "--json"]
        subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        return proxy.counts.copy()

    (folder / "data").write_bytes(os.urandom(mebibytes * MIB))
    header("Blocks", "Command", "GET", "PUT and LIST", "GiB down", "GiB up")
    for block_size in ["64KiB", "4KiB"]:
        vault = f"s3://bench/{block_size}"
        run(f"init {vault} --block-size {block_size}")
        counts = {"put": run(f"put {vault} data")}
        for flag in ["", " --no-scan"]:
            counts[f"get{flag}"] = run(f"get {vault} data copy --force{flag}")
            if not filecmp.cmp(folder / "data", folder / "copy", shallow=False):
                raise SystemExit("the copy differs")
        for name, count in counts.items():
            per_gib = {kind: number * 1024 / mebibytes for kind, number in count.items()}
            gets, sizes = per_gib["get"] + per_gib.get("head", 0), (per_gib["down"], per_gib["up"])
            row(block_size, f"`{name}`", gets, per_gib["put"], *(n / 2**30 for n in sizes))


def main() -> None:
    """Start SeaweedFS and the proxy, and measure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veilram", type=Path, default=Path("target/release/veilram"))
    parser.add_argument("--weed", type=Path, default=Path(".tools/bin/weed"))
    parser.add_argument("--mebibytes", type=int, default=128)
    parser.add_argument("--dir", default="/var/tmp")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.dir) as name:
        seaweed, port = start_seaweed(args.weed, Path(name))
        try:
            proxy = Proxy(port)
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            measure(args.veilram, Path(name), proxy, args.mebibytes)
        finally:
            seaweed.kill()
            seaweed.wait()


if __name__ == "__main__":
    main()
