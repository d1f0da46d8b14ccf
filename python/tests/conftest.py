import os
import socket
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

import veilram

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "veilram"]

# The package's entry point does this once it is installed.
fsspec.register_implementation("veilram", "veilram.filesystem.VaultFileSystem", clobber=True)


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VEILRAM_STATE_DIR", str(tmp_path / ".state"))
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(veilram.__path__[0]))
    monkeypatch.delenv("VEILRAM_PASSWORD", raising=False)


def command(line):
    return subprocess.run(
        COMMAND + line.split(), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def free_ports(count):
    """The first of so many in a row."""
    for first in range(21000 + os.getpid() % 500 * 8, 32000, 8):
        sockets = [socket.socket() for _ in range(count)]
        try:
            for port, one in enumerate(sockets, first):
                one.bind(("127.0.0.1", port))
            return first
        except OSError:
            continue
        finally:
            for one in sockets:
                one.close()
    raise AssertionError("no ports are free")


@pytest.fixture
def serve():
    running = []

    def start(line):
        running.append(subprocess.Popen(COMMAND + line.split(), stderr=subprocess.PIPE, text=True))
        assert any(said.startswith("ready") for said in running[-1].stderr)
        return running[-1]

    yield start
    for process in running:
        process.kill()
        process.communicate()


@pytest.fixture
def table_servers(serve):
    command(f"table init demo --capacity 20 --value-size 256 --local --base-port {free_ports(6)}")
    return serve("table serve demo")


@pytest.fixture
def gateway(serve):
    Path("documents").mkdir()
    Path("documents/letter.txt").write_text("Dear reader\n")
    command("library publish gateway documents")
    command(f"library allow gateway {command('keygen reader.key')}")
    return serve("library serve gateway --listen 127.0.0.1:0 --address-file address")


def write_peers(parties):
    first, entry = free_ports(parties), '[[party]]\naddress = "127.0.0.1:{}"\npublic_key = "{}"\n'
    keys = [command(f"keygen {me}.key").strip() for me in range(parties)]
    Path("peers.toml").write_text("".join(entry.format(*pair) for pair in enumerate(keys, first)))
