"""What the file system must never lose, mix or show."""

import errno
import gc
import gzip
import io
import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pandas
import pytest
from conftest import command
from fsspec.implementations.memory import MemoryFileSystem

import veilram
from veilram import Vault

KIB = 1 << 10


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safety")
    with Vault.create(folder / "vault", "password", state_dir=folder / "state") as vault:
        yield vault


@pytest.fixture
def fs(vault):
    for name in vault.listdir():
        vault.remove(name, recursive=True)
    return fsspec.filesystem("veilram", vault=vault)


@pytest.fixture
def fetched(monkeypatch):
    """The lengths of all fetches of content."""
    lengths = []
    read_range, read_bytes = Vault.read_range, Vault.read_bytes

    def record(found, content):
        lengths.extend([len(content)] if content else [])
        return found

    monkeypatch.setattr(Vault, "read_range", lambda *a, **k: record(r := read_range(*a, **k), r[0]))
    monkeypatch.setattr(Vault, "read_bytes", lambda *a, **k: record(r := read_bytes(*a, **k), r))
    return lengths


def fill(fs, *paths):
    fs.pipe({path: path.encode() for path in paths})


def tree(fs, top="/"):
    """Each file's name, and the name under which it was filled."""
    return {path: fs.cat_file(path).decode() for path in fs.find(top)}


class Unprintable:
    def __str__(self):
        raise ZeroDivisionError


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zip", "t.csv.bz2", "t.csv.tar"])
def test_a_table_that_pandas_fails_to_finish_leaves_the_old_one(fs, vault, name):
    url, options = f"veilram:///{name}", {"storage_options": {"vault": vault}}
    pandas.DataFrame({"n": [1, 2]}).to_csv(url, **options)
    for mode in "w", "a" if name == "t.csv" else "w":
        with pytest.raises(ZeroDivisionError):
            rows = pandas.DataFrame({"n": [*range(5000), Unprintable()]})
            rows.to_csv(url, mode=mode, chunksize=100, **options)
    gc.collect()
    assert list(pandas.read_csv(url, **options)["n"]) == [1, 2]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("mode", ["wb", "wt", "at"])
def test_a_write_that_fails_or_is_dropped_leaves_the_old_file(fs, vault, mode, compression):
    half = b"half" if "b" in mode else "half"
    fs.pipe_file("/a", b"old")
    for open_file in (
        lambda: fsspec.open("veilram:///a", mode, compression, vault=vault),
        lambda: fs.open("/a", mode, compression=compression),
    ):
        with pytest.raises(KeyboardInterrupt), open_file() as file:
            file.write(half)
            raise KeyboardInterrupt
        del file
        with pytest.warns(UserWarning, match="never closed"):
            open_file().__enter__().write(half)
            gc.collect()
    assert fs.cat("/a") == b"old"


def test_a_file_is_stored_or_its_closing_raises(fs, vault):
    early, finished = fs.open("/early", "w"), fs.open("/finished", "w")
    try:
        raise LookupError
    except LookupError:
        with fsspec.open("veilram:///report", "w", vault=vault) as file, finished:
            file.write("stored")
        with pytest.raises(LookupError):
            early.close()
    assert tree(fs) == {"/report": "stored", "/finished": ""}
    with pytest.raises(ValueError, match="not closed"), fs.transaction:
        unflushed = fs.open("/report", "w")
        unflushed.write("new")
    assert fs.cat("/report") == b"stored"


def test_no_append_is_lost(fs):
    def append(line, path="/log", **options):
        with fs.open(path, "a", **options) as file:
            file.write(f"{line}\n")

    with fs.transaction:
        append(0)
        append(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(2, 12)))
    assert sorted(map(int, fs.cat("/log").split())) == list(range(12))
    for line in "ab":
        append(line, "/marked", encoding="utf-16")
        append(line, "/packed", compression="gzip")
    assert fs.cat("/marked") == "a\nb\n".encode("utf-16")
    assert gzip.decompress(fs.cat("/packed")) == b"a\nb\n"


def test_only_one_creation_succeeds(fs):
    Path("local").write_bytes(b"late")
    for number, create in enumerate(
        [
            lambda path: fs.pipe_file(path, b"late", mode="create"),
            lambda path: fs.put_file("local", path, mode="create"),
            lambda path: fs.open(path, "x").close(),
        ]
    ):
        # The transaction holds the write back until another writer has come between.
        with pytest.raises(FileExistsError) as raised, fs.transaction:
            create(f"/{number}")
            fs._vault.write_bytes(f"/{number}", b"first")
        assert fs.cat(f"/{number}") == b"first" and "--" not in str(raised.value)


@pytest.mark.parametrize("name", ["a[1].csv", "a[12].csv", "*", "a?.csv"])
def test_a_name_stands_for_itself_and_not_for_what_it_matches(fs, name):
    path = f"/d/{name}"
    fill(fs, path, "/d/a1.csv")
    assert fs.cat(path) == fs.open(path).read() == path.encode()
    fs.get(path, "got")
    fs.get("/d", "local", recursive=True)
    assert Path("got").read_text() == Path("local", name).read_text() == path
    fs.put(f"local/{name}", "/put")
    fs.cp(path, "/copied")
    fs.mv(path, "/moved")
    fs.cp("/moved", path)
    fs.rm(path)
    assert tree(fs) == {"/put": path, "/copied": path, "/moved": path, "/d/a1.csv": "/d/a1.csv"}


def test_brackets_in_a_missing_name_or_in_a_folder_match_nothing(fs):
    fill(fs, "/a1.csv", "/d1/x", "/d[12]/x")
    for destroy in fs.rm, lambda path: fs.mv(path, "/moved"):
        with pytest.raises(FileNotFoundError):
            destroy("/a[1].csv")
        with pytest.raises(FileNotFoundError):
            destroy("/a[2021].csv")
    fs.rm("/d[12]/*")
    assert list(tree(fs)) == ["/a1.csv", "/d1/x"]


@pytest.mark.parametrize(
    ("pattern", "target"),
    [("*.csv", "to/"), ("a*", "to"), ("*/*.csv", "to/"), ("**/x.csv", "to/"), ("**", "to/")],
)
def test_a_pattern_moves_files_to_where_fsspec_copies_them(fs, tmp_path, pattern, target):
    memory, top = MemoryFileSystem(), f"/{tmp_path.name}"
    paths = [f"{top}/d/{name}" for name in ("a.csv", "x.csv", "1/x.csv", "2/x.csv", "c.txt")]
    fill(fs, *paths)
    fill(memory, *paths)
    memory.copy(f"{top}/d/{pattern}", f"{top}/{target}")
    fs.mv(f"{top}/d/{pattern}", f"{top}/{target}")
    assert tree(fs, f"{top}/to") == tree(memory, f"{top}/to") != {}
    assert sorted(tree(fs).values()) == sorted(paths)


def test_moves_that_would_spoil_each_other_are_refused_before_the_first(fs):
    fill(fs, "/a/x", "/b/x")
    before = tree(fs)
    for sources, targets in (
        (["/a/x", "/b/x"], "/to/"),
        (["/a/x", "/b/x"], ["/b/x", "/c"]),
        ("/a", "/b/x"),
    ):
        with pytest.raises(ValueError):
            fs.mv(sources, targets)
    assert tree(fs) == before


def test_an_open_file_reads_like_its_bytes(fs):
    generator = random.Random(1)
    content = generator.randbytes(700 * KIB)
    fs.pipe_file("/a", content)
    model, file = io.BytesIO(content), fs.open("/a")
    for _ in range(60):
        method, *arguments = generator.choice(
            [
                ("seek", generator.randrange(800 * KIB)),
                ("seek", -generator.randrange(800 * KIB), os.SEEK_END),
                ("read", generator.choice([-1, 0, 7, 300 * KIB])),
                ("readline", generator.choice([-1, 5])),
                ("tell",),
            ]
        )
        assert getattr(file, method)(*arguments) == getattr(model, method)(*arguments)
    for start, end in (5, 9), (-9, -5), (None, -5), (-5, None), (9, 5), (0, 0), (1 << 70, None):
        assert fs.cat_file("/a", start, end) == content[start:end]
    with fs.open("/z", "wb") as packed, zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("inner", "text")
    assert zipfile.ZipFile(fs.open("/z")).read("inner") == b"text"


@pytest.mark.parametrize("size", [1100 * KIB, 2000 * KIB])
def test_the_pieces_of_a_read_show_no_more_than_a_class_of_sizes(fs, fetched, size):
    def pieces(read):
        fetched.clear()
        read()
        return list(fetched)

    fs.pipe_file("/a", (b"x" * 1023 + b"\n") * (size // KIB))
    assert pieces(lambda: fs.cat("/a")) == pieces(fs.open("/a").read) == [size]
    assert pieces(lambda: fs.get("/a", "local")) == [size]
    assert pieces(lambda: fs.cat_file("/a", 10, 110)) == [100]
    assert pieces(lambda: fs.head("/a")) == [256 * KIB]
    series = [256 * KIB, 256 * KIB, 512 * KIB, 1024 * KIB]
    assert pieces(lambda: list(fs.open("/a", "r"))) == series
    assert pieces(lambda: pandas.read_csv(fs.open("/a"))) == series


def test_a_file_that_is_replaced_is_never_read_mixed(fs):
    fs.pipe_file("/a", b"1" * 600 * KIB)
    begun, untouched = fs.open("/a"), fs.open("/a")
    assert begun.read(2) == b"11"
    fs.pipe_file("/a", b"2" * 600 * KIB)
    with pytest.raises(veilram.FileChangedError):
        begun.read()
    fs.pipe_file("/a", b"3" * 700 * KIB)
    assert untouched.read() == b"3" * 700 * KIB


def test_folders_and_links_raise_what_the_local_disk_does(monkeypatch):
    monkeypatch.setenv("VEILRAM_PASSWORD", "password")
    Path("tree/folder").mkdir(parents=True)
    Path("tree/folder/file").write_text("text")
    Path("tree/link").symlink_to("link")
    command("vault put --create vault tree")
    fs, local = fsspec.filesystem("veilram", vault="vault"), fsspec.filesystem("file")
    for method, path, *arguments in [
        ("cat_file", "tree/folder"),
        ("open", "tree/folder"),
        ("open", "tree/link"),
        ("open", "tree/absent"),
        ("pipe_file", "tree/folder", b""),
        ("pipe_file", "tree/folder/file/below", b""),
        ("makedirs", "tree/folder/file", True),
        ("rmdir", "tree/folder"),
        ("rmdir", "tree/folder/file"),
    ]:
        raised = []
        for one in fs, local:
            with pytest.raises(OSError) as error:
                getattr(one, method)(path, *arguments)
            raised.append(errno.errorcode[error.value.errno])
            assert " -" not in str(error.value)
        assert raised[0] == raised[1], (method, path)
    assert fs.info("tree/link")["islink"] and not fs.isfile("tree/link")
    assert not fs.exists("tree/folder/file/below")
    assert fs.get_mapper("tree").get("folder") is None


def test_a_clean_exit_does_not_drop_a_file_in_silence(fs, vault):
    for opened in fs.open("/a", "w"), fsspec.open("veilram:///a", "wb", vault=vault):
        with pytest.raises(ValueError, match="not stored"), opened:
            raise SystemExit(0)
    assert not fs.exists("/a")


def test_copies_that_would_overwrite_each_other_are_refused(fs):
    fill(fs, "/a/x", "/b/x")
    for copy in fs.cp, fs.get:
        with pytest.raises(FileExistsError, match="both"):
            copy(["/a/x", "/b/x"], "to/")
    assert not fs.exists("to") and not Path("to").exists()


def test_a_get_replaces_no_key_and_keeps_a_private_file_private(fs):
    fill(fs, "/d/key", "/d/private")
    Path("local").mkdir()
    command("keygen local/key")
    key = Path("local/key").read_bytes()
    Path("local/private").touch(0o600)
    for source, target in ("/d/key", "local/key"), ("/d/", "local"):
        with pytest.raises(ValueError, match="key file"):
            fs.get(source, target, recursive=True)
    assert sorted(os.listdir("local")) == ["key", "private"]
    assert Path("local/key").read_bytes() == key and Path("local/private").read_text() == ""
    fs.get("/d/private", "local/private")
    assert Path("local/private").stat().st_mode & 0o777 == 0o600


def test_a_folder_is_copied_and_removed_as_one_whole(fs, monkeypatch):
    fill(fs, "/d/stays", "/d/sub/b")
    Path("local/sub/empty").mkdir(parents=True)
    Path("local/sub/b").write_text("new")
    Path("local/link").symlink_to("sub/b")
    Path("back/sub").mkdir(parents=True)
    Path("back/sub/b").write_text("old")
    Path("back/other").touch()
    with monkeypatch.context() as patch:
        for one_by_one in "read_bytes", "read_range", "write_bytes", "entries", "makedirs":
            patch.delattr(Vault, one_by_one)
        fs.put("local/", "/d", recursive=True)
        fs.get("/d/", "back", recursive=True)
        fs.rm("/d", recursive=True)
    files = [path for path in Path("back").rglob("*") if path.is_file()]
    assert {str(path.relative_to("back")): path.read_text() for path in files} == {
        "stays": "/d/stays",
        "sub/b": "new",
        "link": "new",
        "other": "",
    }
    assert Path("back/sub/empty").is_dir() and fs.ls("/") == []
