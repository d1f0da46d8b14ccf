"""The vault, the table and the library."""

import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from conftest import COMMAND, command

import veilram
from veilram import Library, Table, Vault


def test_files_and_blocks_are_shared_with_the_command():
    content = random.Random(1).randbytes(9_000_000)
    with Vault.create("vault", "pässword") as vault:
        vault.write_bytes("/a/naïve 🦀", content)
        vault.rename("/a", "/b")
        vault.makedirs("/b/empty")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda block: vault.write(block, bytes([block])), range(20)))
        vault.write_many({b"x" * 32: bytearray(b"y")})
        vault.delete(3)
        assert vault.test_and_set(2, b"new") == b"\2"
        assert vault.read_many([2, 3, 4, b"x" * 32]) == [b"new", None, b"\4", b"y"]
    Path("password").write_text("pässword\n")
    command("vault get vault b copy --password-file password")
    assert Path("copy/naïve 🦀").read_bytes() == content
    with Vault.open(Path("vault"), Path("password").read_bytes()) as vault:
        assert vault.listdir("/b") == ["empty", "naïve 🦀"]
        assert vault.stat("/b/naïve 🦀").size == len(content)
        assert vault.read_bytes("/b/naïve 🦀") == content
        vault.remove("/b", recursive=True)
        assert vault.listdir() == []


def test_exceptions_match_the_exit_codes():
    def code(call, *arguments, **options):
        with pytest.raises(veilram.VeilramError) as raised:
            call(*arguments, **options)
        return raised.value.exit_code

    with Vault.create("vault", "right", capacity=1 << 20) as vault:
        shutil.copytree("vault", "old")
        assert code(vault.read_bytes, "/absent") == 3
        assert code(vault.read, b"short") == code(vault.write, 1, bytes(5000)) == 2
        assert code(vault.write_bytes, "/large", bytes(2 << 20)) == 7
        with pytest.raises(TypeError):
            vault.write_bytes("/number", 5)
        if (child := os.fork()) == 0:
            os._exit(code(vault.listdir))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        vault.write(1, b"later")
    assert code(vault.listdir) == code(Vault.create, "vault", "right") == 2
    assert code(Vault.open, "vault") == 2
    assert code(Vault.open, "vault", "wrong") == 4
    assert code(Vault.open, "old", "right") == 5
    assert subprocess.run([*COMMAND, "library", "readers", "absent"]).returncode == 3


def test_a_table_is_like_a_dict(table_servers):
    with Table.connect("demo/client.toml", timeout=3) as table:
        table["a"], table["é"] = b"\0\xff", "text"
        del table["a"]
        assert (table["é"], "a" in table, table.get("a", b"")) == (b"text", False, b"")
        with pytest.raises(KeyError):
            table["a"]
        with pytest.raises(veilram.FullError):
            for number in range(21):
                table[str(number)] = b""
        table_servers.kill()
        table_servers.wait()
        with pytest.raises(veilram.UnreachableError):
            table.get("é")


def test_a_table_has_atomic_operations_a_count_and_an_export(table_servers):
    with Table.connect("demo/client.toml") as table:
        assert table and len(table) == 0
        assert [table.put_if_absent("a", value) for value in ("1", "2")] == [True, False]
        assert [table.compare_and_swap("a", old, b"\xff") for old in ("2", "1")] == [False, True]
        assert [table.add("n"), table.add("n", -3)] == [1, -2]
        for key, amount in ("a", 1), ("n", -(2**63)), ("n", 2**63):
            with pytest.raises(veilram.InvalidInputError, match="nothing changed"):
                table.add(key, amount)
        assert (len(table), table.export()) == (2, {"a": b"\xff", "n": b"-2"})
        assert table.compare_and_swap("a", b"\xff", None) and "a" not in table


def test_a_reader_lists_and_reads_until_it_is_revoked(gateway):
    with Library.connect("@address", identity="reader.key") as library:
        assert library.files() == {"letter.txt": 12}
        with pytest.raises(FileNotFoundError, match="other.txt"):
            library.read_bytes("other.txt")
        assert library.read_bytes("letter.txt") == b"Dear reader\n"
        command(f"library revoke gateway {command('library readers gateway')}")
        with pytest.raises(veilram.UnauthorizedError):
            library.read_bytes("letter.txt")
    gateway.terminate()
    assert gateway.wait() == 0


def test_files_are_padded_unless_that_is_declined():
    def cost(call, *arguments, **options):
        """What the storage sees: every access adds to a log."""

        def logged():
            # Another instance's turn makes this one tidy its log.
            other.read(0)
            return sum(log.stat().st_size for log in Path("vault").glob("log/*"))

        before = logged()
        call(*arguments, **options)
        return logged() - before

    small, large = bytes(17 * 4096), bytes(31 * 4096)
    other = Vault.create("vault", "password")
    with Vault.open("vault", "password") as vault:
        assert cost(vault.write_bytes, "/s", small) == cost(vault.write_bytes, "/l", large)
        padded, unpadded = cost(vault.read_bytes, "/s"), cost(vault.read_bytes, "/s", pad=False)
        assert unpadded < padded == cost(vault.read_bytes, "/l")
        assert cost(fsspec.filesystem("veilram", vault=vault).cat, "/s") == padded
        assert cost(fsspec.filesystem("veilram", vault=vault, pad=False).cat, "/s") == unpadded
    with other, Vault.open("vault", "password", pad=False) as vault:
        assert cost(vault.read_bytes, "/s") == unpadded
        assert cost(vault.read_bytes, "/s", pad=True) == padded
