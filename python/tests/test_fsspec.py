"""fsspec's own suite, on a vault."""

import fsspec
import pytest
from fsspec.tests import abstract

from veilram import Vault


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture(scope="class")
    @staticmethod
    def fs(tmp_path_factory):
        folder = tmp_path_factory.mktemp("fsspec")
        with Vault.create(folder / "vault", "password", state_dir=folder / "state") as vault:
            yield fsspec.filesystem("veilram", vault=vault)

    @pytest.fixture
    def fs_path(self):
        return "/"


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestWrites(Fixtures):
    def test_text_is_appended_and_a_range_is_read(self, fs):
        for mode, text in ("w", "one "), ("a", "twö"):
            with fs.open("veilram:///text", mode, encoding="utf-8") as file:
                file.write(text)
        assert fs.cat_file("text", -4).decode() == "twö"

    def test_a_failed_write_or_transaction_keeps_the_old_content(self, fs):
        fs.pipe_file("kept", b"old")
        with pytest.raises(ZeroDivisionError), fs.transaction:
            fs.pipe_file("kept", b"new")
            raise ZeroDivisionError
        with pytest.raises(ZeroDivisionError), fs.open("kept", "wb") as file:
            file.write(b"half")
            raise ZeroDivisionError
        assert fs.cat_file("kept") == b"old"
        with fs.transaction:
            fs.pipe_file("kept", b"new")
        assert fs.cat_file("kept") == b"new"

    def test_text_and_compressed_files_are_stored_or_discarded_like_others(self, fs):
        for options in {"mode": "w"}, {"mode": "w", "compression": "gzip"}:
            with fs.open("wrapped", **options) as file:
                file.write("old")
            with pytest.raises(ZeroDivisionError), fs.open("wrapped", **options) as file:
                file.write("half")
                raise ZeroDivisionError
            with fs.open("wrapped", **options | {"mode": "r"}) as file:
                assert file.read() == "old"
        with pytest.raises(ValueError, match="folder"), fs.open("d", "wb", compression="gzip"):
            fs.mkdir("d")

    def test_moving_onto_itself_loses_nothing(self, fs):
        fs.pipe_file("/from/a", b"kept")
        for source, target in (
            ("/from/a", "/from/"),
            ("from/a", "veilram:///from/a"),
            ("from", "/from"),
        ):
            fs.mv(source, target, recursive=True)
        with pytest.raises(ValueError):
            fs.mv("/from", "/from/below", recursive=True)
        fs.mv("/from/*", "/to/new/")
        assert fs.find("/from") == [] and fs.cat_file("/to/new/a") == b"kept"
