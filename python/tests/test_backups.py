import os
from datetime import datetime, timezone
from pathlib import Path

import pytest
from conftest import command

import veilram


@pytest.fixture
def vault():
    Path("home/notes").mkdir(parents=True)
    Path("home/notes/a.txt").write_text("first")
    Path("home/b.tmp").write_text("scratch")
    with veilram.Vault.create("home/vault", "secret") as vault:
        yield vault


def test_a_snapshot_is_read_restored_and_forgotten(vault):
    then = datetime(2026, 1, 2, tzinfo=timezone.utc)
    first = vault.backup("home", exclude="*.tmp", time=then, host="desk")
    assert (first.files, first.size) == (1, 5)
    assert vault.snapshots() == [(first.snapshot, then, "desk", "/home", False, 1, 5)]
    assert not vault.diff("home", exclude=["*.tmp"], content=True)

    Path("home/notes/a.txt").write_text("second")
    expected = (["b.tmp"], ["notes/a.txt"], [])
    assert vault.diff("home") == vault.backup("home", dry_run=True).differences == expected
    vault.backup("home", host="desk")
    assert list(vault.find("home", "*.t*")) == ["b.tmp", "notes/a.txt"]
    assert vault.disk_usage("home") == (2, 1, 13)
    with vault.at_snapshot("2026-06-01") as old:
        assert old.read_bytes("home/notes/a.txt") == b"first"
        with pytest.raises(veilram.InvalidInputError, match="snapshot"):
            old.write_bytes("home/new", b"")

    vault.restore("home", "out")
    with pytest.raises(veilram.IncompleteError, match="newer"):
        vault.restore("home", "out", snapshot=first.snapshot)
    vault.restore("home", "out", snapshot=first.snapshot, force=True)
    assert Path("out/notes/a.txt").read_text() == "first"
    assert [gone.id for gone in vault.forget(keep_last=1)] == [first.snapshot]


def test_what_cannot_be_read_is_raised_after_the_snapshot_is_made(vault):
    folder = os.open("home", os.O_RDONLY)
    for _ in range(17):
        os.mkdir("n" * 255, dir_fd=folder)
        folder, above = os.open("n" * 255, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    with pytest.raises(veilram.IncompleteError, match="too long"):
        vault.backup("home")
    assert len(vault.backup("home", keep_going=True).skipped) == 1
    assert len(vault.snapshots()) == 2


def test_a_member_opens_the_vault_until_it_is_revoked(vault):
    key = command("keygen ann.key")
    vault.allow(key, "ann")
    assert vault.members() == [("ann", key.strip(), "the password")]
    with veilram.Vault.open("home/vault", identity="ann.key") as ann:
        ann.write_bytes("letter", b"hello")
    vault.revoke("ann", recovery_file="recovery")
    with pytest.raises(veilram.UnauthorizedError):
        veilram.Vault.open("home/vault", identity="ann.key")
    with pytest.raises(veilram.InvalidInputError, match="recovery_file="):
        vault.rekey("another")
    vault.rekey("another", recovery_file="recovery")
    with pytest.raises(veilram.UnauthorizedError):
        veilram.Vault.open("home/vault", "secret")
    with veilram.Vault.open("home/vault", "another") as again:
        assert again.read_bytes("letter") == b"hello"
