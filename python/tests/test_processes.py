"""Forks, pickles and changes of the working folder."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from conftest import command

import veilram
from veilram import Library, Table, Vault

PASSWORD = "correct-horse"
SMALL = 16 << 20


def run(program):
    """In a process of its own, since a fork copies all of pytest."""
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", "import os, sys, fsspec, veilram\n" + program],
        check=True,
        timeout=300,
        env=os.environ | {"VEILRAM_PASSWORD": PASSWORD},
    )


def test_a_child_that_outlives_its_killed_parent_holds_no_lock():
    wait, release = os.pipe()
    program = f"""
import os, veilram
vault = veilram.Vault.create("vault", "{PASSWORD}", capacity={SMALL})
vault.write_bytes("/a", b"1")
if os.fork() == 0:
    os.read({wait}, 1)
    os._exit(0)
vault.write_bytes("/b", b"2")
os.kill(os.getpid(), 9)
"""
    try:
        assert subprocess.run([sys.executable, "-c", program], pass_fds=[wait]).returncode == -9
        with Vault.open("vault", PASSWORD, timeout=1) as vault:
            assert vault.listdir() == ["a", "b"]
    finally:
        os.close(release)
        os.close(wait)


def test_children_use_the_vault_while_a_thread_of_the_parent_does():
    run(f"""
import threading
from veilram.filesystem import VaultFileSystem
vault = veilram.Vault.create("vault", capacity={SMALL})
fs, is_done, written = VaultFileSystem(vault), threading.Event(), []
def write():
    while not is_done.is_set():
        vault.write(1, str(len(written)).encode())
        written.append(None)
thread = threading.Thread(target=write)
thread.start()
try:
    for number in range(3):
        if (child := os.fork()) == 0:
            fs.pipe_file("/children", b"%d" % number, mode="append")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
finally:
    is_done.set()
    thread.join()
assert vault.read_bytes("/children") == b"012"
assert vault.read(1) == str(len(written) - 1).encode()
""")


def test_a_child_is_refused_and_leaves_its_parent_working(table_servers, gateway):
    run(f"""
from veilram.filesystem import VaultFileSystem
vault = veilram.Vault.create("vault", capacity={SMALL})
table = veilram.Table.connect("demo/client.toml")
library = veilram.Library.connect("@address", "reader.key")
file = VaultFileSystem(vault).open("/log", "ab")
file.write(b"once")
table["key"] = "value"
for ending in "close", "collect", "exit":
    if (child := os.fork()) == 0:
        for use in vault.listdir, lambda: table["key"], library.files, file.close:
            try:
                use()
                os._exit(1)
            except veilram.InvalidInputError as error:
                assert "fork" in str(error)
        if ending == "close":
            vault.close(), table.close(), library.close()
        elif ending == "collect":
            del vault, table, library, file, use
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (vault.listdir(), table["key"], len(library.files())) == ([], b"value", 1)
file.close()
assert vault.read_bytes("/log") == b"once"
""")


def test_objects_outlast_a_change_of_the_working_folder(table_servers, gateway, serve):
    top = Path.cwd()
    vault = Vault.create("vault", PASSWORD, capacity=SMALL, state_dir="state")
    table = Table.connect("demo/client.toml")
    library = Library.connect("@address", "reader.key")
    # The reader then has to find the new address in its file.
    gateway.terminate()
    gateway.wait()
    serve("library serve gateway --listen 127.0.0.1:0 --address-file address")
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    with vault, table, library:
        vault.write_bytes("/a", bytes(1 << 20))
        table["key"] = "value"
        assert (table["key"], library.files()) == (b"value", {"letter.txt": 12})
    assert os.listdir() == []
    with Vault.open(top / "vault", PASSWORD, state_dir=top / "state") as vault:
        assert vault.read_bytes("/a") == bytes(1 << 20)


def test_nothing_that_leaves_the_process_follows_from_the_password():
    def forms(secret, *arguments, **options):
        fs = fsspec.get_filesystem_class("veilram")(*arguments, **options)
        objects = fs, fs.get_mapper("/m"), fsspec.core.OpenFile(fs, "/a")
        found = [*map(pickle.dumps, objects), fs.to_json(), fs.__dask_tokenize__(), hash(fs)]
        assert secret not in str([found, fs, vars(fs)])
        assert copy.deepcopy(fs).ls("/") == []
        return found

    Vault.create("vault", PASSWORD, capacity=SMALL).close()
    first = forms(PASSWORD, "vault", PASSWORD)
    os.rename("vault", "old")
    with Vault.create("vault", bytearray(b"another\r\n"), capacity=SMALL) as vault:
        assert forms("another", vault=vault) == first
        with pytest.raises(TypeError, match="open it again"):
            pickle.dumps(vault)
    assert forms("another", vault="vault", password="another") == first


def test_a_pickled_file_system_works_in_a_worker_that_has_the_password(monkeypatch):
    Vault.create("vault", PASSWORD, capacity=SMALL).close()
    fs = fsspec.filesystem("veilram", vault="vault", password=PASSWORD)
    fs.pipe_file("/a", b"content")

    def read_in_worker():
        with multiprocessing.get_context("spawn").Pool(1, os.chdir, ["/"]) as pool:
            return pool.apply_async(fs.cat_file, ["/a"]).get(timeout=300)

    with pytest.raises(veilram.InvalidInputError, match="VEILRAM_PASSWORD"):
        read_in_worker()
    monkeypatch.setenv("VEILRAM_PASSWORD", PASSWORD)
    assert read_in_worker() == fsspec.AbstractFileSystem.from_json(fs.to_json()).cat("/a")


def test_a_servers_token_is_never_pickled(serve, monkeypatch):
    monkeypatch.setenv("VEILRAM_PASSWORD", PASSWORD)
    command("vault init vault --capacity 16MiB")
    serve("vault serve vault --listen 127.0.0.1:0 --address-file address")
    address = Path("address").read_text().strip()
    token = address.rpartition("/")[2]
    fs = fsspec.filesystem("veilram", vault=address)
    assert token not in str(vars(fs))
    for export in fs.to_json, lambda: pickle.dumps(fs):
        with pytest.raises(ValueError, match="@FILE"):
            export()
    pickled = pickle.dumps(fsspec.filesystem("veilram", vault="@address"))
    os.chdir("/")
    assert token.encode() not in pickled and pickle.loads(pickled).ls("/") == []
