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
