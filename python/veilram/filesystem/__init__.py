"""A vault for fsspec, as `veilram:///path`."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import isfilelike, stringify_path, tokenize

from .. import _native
from .._convert import Data, Path, as_bytes
from .._errors import (
    AlreadyExistsError,
    FileChangedError,
    InvalidInputError,
    IsAFolderError,
    IsALinkError,
    NotAFolderError,
)
from .._vault import Stat, Vault
from ._connection import Connection
from ._patterns import as_list, as_pattern, expand, is_folder, plan_copy, plan_move, plan_removal
from ._reading import Reader
from ._writing import Appender, WrappedWriter, Writer

__all__ = ["VaultFileSystem"]

_OPEN_OPTIONS = ("identity", "ram", "state_dir", "timeout")
# How often a range that depends on the file's size is tried, if the file keeps being replaced.
_RANGE_ATTEMPTS = 8


def _described(name: str, about: Stat) -> dict[str, Any]:
    kind = "directory" if about.is_dir else "link" if about.is_symlink else "file"
    return {
        "name": name,
        "size": about.size,
        "type": kind,
        "islink": about.is_symlink,
        "mtime": about.mtime,
        "version": about.version.hex(),
    }


class _WithoutSecrets(type(AbstractFileSystem)):  # type: ignore[misc]
    """fsspec keeps a file system's arguments and a fast hash of them, and hands out both."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        fs = super().__call__(*args, **kwargs)
        fs.storage_args = ()
        fs.storage_options = fs._connection.public_options()
        fs._fs_token_ = tokenize(cls, sorted(fs.storage_options.items()))
        return fs


def _unpickle(cls: type[VaultFileSystem], options: dict[str, Any]) -> VaultFileSystem:
    """The vault is opened at its first use, since a pool's worker dies of an error in here."""
    location = options.pop("vault")
    return cls(Connection({"location": location, **options}, None, None))


class VaultFileSystem(AbstractFileSystem, metaclass=_WithoutSecrets):  # type: ignore[misc]
    """`vault` is an open `Vault`, or a location for `Vault.open` with its other arguments."""

    protocol = "veilram"
    root_marker = "/"
    # A cached instance would keep the vault open, and its password with it.
    cachable = False

    def __init__(
        self,
        vault: Vault | Path | Connection,
        password: str | Data | None = None,
        *,
        pad: bool | None = None,
        **options: Any,
    ) -> None:
        own = {key: options.pop(key) for key in _OPEN_OPTIONS if key in options}
        super().__init__(**options)
        self._pad = pad
        if isinstance(vault, Connection):
            self._connection = vault
            return
        if not isinstance(vault, Vault):
            vault = Vault.open(vault, password, pad=pad is None or pad, **own)
        padding = {} if pad is None else {"pad": pad}
        self._connection = Connection(vault._open_options | padding, password, vault)

    @property
    def _vault(self) -> Vault:
        return self._connection.vault()

    def __reduce__(self) -> Any:
        self._connection.check_portable()
        return _unpickle, (type(self), dict(self.storage_options))

    def __copy__(self) -> VaultFileSystem:
        return type(self)(self._connection, pad=self._pad)

    def __deepcopy__(self, copies: Any) -> VaultFileSystem:
        return self.__copy__()

    def to_dict(self, **kwargs: Any) -> Any:
        self._connection.check_portable()
        return super().to_dict(**kwargs)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return "/" + stringify_path(path).removeprefix("veilram://").strip("/")

    @contextmanager
    def _expecting_file(self, path: str) -> Iterator[None]:
        """If `path` is refused for being a folder or a link, raises what `os` would."""
        try:
            yield
        except InvalidInputError as error:
            kind = self._kind(path)
            if kind == "directory":
                raise IsAFolderError(f"{path} is a folder") from None
            if kind == "link" and not isinstance(error, AlreadyExistsError):
                raise IsALinkError(f"{path} is a symbolic link, which is not followed") from None
            raise

    # Names

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return _described(path, self._vault.stat(path))

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        found = [self.info(path)]
        if found[0]["type"] == "directory":
            folder = found[0]["name"]
            entries = self._vault.entries(folder).items()
            found = [_described(posixpath.join(folder, name), about) for name, about in entries]
        return found if detail else [entry["name"] for entry in found]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], timezone.utc)

    # The inherited forms of these would take a vault that is unreachable or altered for empty.
    def _kind(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._kind(path) is not None

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def walk(
        self, path: str, maxdepth: int | None = None, topdown: bool = True, **kwargs: Any
    ) -> Any:
        def unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        if kwargs.get("on_error", "omit") == "omit":
            kwargs["on_error"] = unless_absent
        return super().walk(path, maxdepth, topdown, **kwargs)

    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        return expand(self, path, recursive, maxdepth, assume_literal)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            raise AlreadyExistsError(f"{path} exists")
        try:
            self._vault.makedirs(self._strip_protocol(path))
        except NotAFolderError:
            if self.exists(path):
                raise AlreadyExistsError(f"{path} exists, and is not a folder") from None
            raise

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """A folder goes in one step, so the storage does not see its files one after another."""
        is_whole = recursive and maxdepth is None
        for one in plan_removal(self, path, recursive and not is_whole, maxdepth):
            for top in self.ls(one, detail=False) if one == "/" and is_whole else [one]:
                self._vault.remove(top, recursive=is_whole)

    def rm_file(self, path: str) -> None:
        self._vault.remove(self._strip_protocol(path))

    def rmdir(self, path: str) -> None:
        if self.info(path)["type"] != "directory":
            raise NotAFolderError(f"{path} is not a folder")
        self.rm_file(path)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """The inherited one copies and removes, which loses a file that is its own target."""
        moves = plan_move(self, path1, path2, maxdepth)
        for source, target in moves:
            kinds = self.info(source)["type"], self._kind(target)
            if kinds[1] is not None and "directory" in kinds:
                raise AlreadyExistsError(f"cannot move {source} to {target}, which exists")
        for source, target in moves:
            self.makedirs(self._parent(target), exist_ok=True)
            self._vault.rename(source, target)

    # Content

    def _read_range(self, path: str, start: int, end: int | None) -> tuple[bytes, Stat]:
        with self._expecting_file(path):
            return self._vault.read_range(path, start, end, pad=self._pad)

    def _store(self, path: str, mode: str, content: bytes) -> None:
        if mode == "xb":
            self._vault.write_bytes(path, content, replace=False, pad=self._pad)
            return
        store = self._vault.append_bytes if mode == "ab" else self._vault.write_bytes
        with self._expecting_file(path):
            store(path, content, pad=self._pad)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        path = self._strip_protocol(path)
        if kwargs.get("compression") is not None:
            with self.open(path, "rb", **kwargs) as file:
                return bytes(file.read()[start:end])
        if not start and end is None:
            with self._expecting_file(path):
                return self._vault.read_bytes(path, pad=self._pad)
        if end is not None and min(start or 0, end) >= 0:
            return self._read_range(path, start or 0, end)[0]
        known = self._read_range(path, 0, 0)[1]
        for _ in range(_RANGE_ATTEMPTS):
            first, last, _ = slice(start, end).indices(known.size)
            content, found = self._read_range(path, first, last)
            if found.size == known.size:
                return content
            known = found
        raise FileChangedError(f"{path} kept changing while it was read; try again")

    def pipe_file(self, path: str, value: Data, mode: str = "overwrite", **kwargs: Any) -> None:
        file_mode = {"overwrite": "wb", "create": "xb", "append": "ab"}.get(mode)
        if file_mode is None:
            raise InvalidInputError(f'mode is "overwrite", "create" or "append", and not {mode!r}')
        with self.open(path, file_mode, **kwargs) as file:
            file.write(as_bytes(value))

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if "r" in mode or ("b" in mode and compression is None):
            return super().open(path, mode, compression=compression, **kwargs)
        text = {key: kwargs.pop(key) for key in ("encoding", "errors", "newline") if key in kwargs}
        writer = super().open(path, mode.replace("t", "").replace("b", "") + "b", **kwargs)
        try:
            file = compr[get_compression(path, compression)](writer, mode="w")
            return WrappedWriter(file if "b" in mode else io.TextIOWrapper(file, **text), writer)
        except BaseException:
            writer.discard()
            raise

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> Any:
        path = self._strip_protocol(path)
        if mode == "rb":
            return Reader(path, lambda start, end: self._read_range(path, start, end))
        if mode not in ("wb", "xb", "ab", "w+b", "wb+"):
            raise InvalidInputError(f"a file in a vault cannot be opened as {mode!r}")
        # This only refuses early. Storing the file refuses atomically.
        if mode == "xb" and self.exists(path):
            raise AlreadyExistsError(f"{path} exists")

        def store(content: bytes) -> None:
            self._store(path, mode, content)

        if mode != "ab":
            return Writer(path, store, autocommit)
        try:
            size = self._read_range(path, 0, 0)[1].size
        except FileNotFoundError:
            size = 0
        return Appender(path, store, autocommit, size)

    # Copies

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        sources, targets = plan_copy(self, path1, self, path2, recursive, maxdepth)
        super().copy(sources, targets, recursive, on_error=on_error, **kwargs)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        local = LocalFileSystem()
        is_one = not any(isinstance(path, list | tuple | set) for path in (rpath, lpath))
        if is_one and recursive and maxdepth is None and self._names_folder(rpath):
            folder, target = self._strip_protocol(rpath), local._strip_protocol(lpath)
            if not as_list(rpath)[0].endswith("/") and is_folder(local, as_list(lpath)[0]):
                target = os.path.join(target, posixpath.basename(folder))
            callback.set_size(1)
            self._vault.get_folder(folder, target, pad=self._pad)
            callback.relative_update(1)
            return
        sources, targets = plan_copy(self, rpath, local, lpath, recursive, maxdepth)
        super().get(sources, targets, callback=callback, **kwargs)

    def _names_folder(self, path: Any) -> bool:
        return as_pattern(self, self._strip_protocol(path)) is None and self.isdir(path)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        sources, targets = plan_copy(LocalFileSystem(), lpath, self, rpath, recursive, maxdepth)
        if len(sources) < 2 or self._intrans or kwargs.get("mode", "overwrite") != "overwrite":
            super().put(sources, targets, callback=callback, **kwargs)
            return
        targets = [posixpath.normpath(target) for target in self._strip_protocol(targets)]
        folder = posixpath.commonpath(targets)
        files = {
            posixpath.relpath(target, folder): LocalFileSystem._strip_protocol(source)
            for source, target in zip(sources, targets, strict=True)
        }
        if not os.path.isdir(files.pop(".", "/")):
            raise NotAFolderError(f"{folder} would be both a file and a folder")
        callback.set_size(len(sources))
        self._vault.put_files(folder, files, pad=self._pad)
        callback.relative_update(len(sources))

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        try:
            content = self.cat_file(path1)
        except IsAFolderError:
            self.makedirs(path2, exist_ok=True)
        else:
            self.pipe_file(path2, content)

    def get_file(
        self,
        rpath: str,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        """The inherited one empties the local file first, and then reads in many pieces."""
        outfile = lpath if outfile is None and isfilelike(lpath) else outfile
        try:
            content = self.cat_file(rpath, **kwargs)
        except IsAFolderError:
            if outfile is not None:
                raise
            os.makedirs(lpath, exist_ok=True)
            return
        callback.set_size(len(content))
        if outfile is not None:
            outfile.write(content)
        elif os.path.isdir(local := LocalFileSystem._strip_protocol(lpath)):
            raise IsAFolderError(f"{local} is a folder")
        else:
            is_link_to_file = os.path.islink(local) and os.path.isfile(local)
            _native.write_local_file(os.path.realpath(local) if is_link_to_file else local, content)
        callback.relative_update(len(content))

    def put_file(
        self,
        lpath: Path,
        rpath: str,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        if os.path.isdir(lpath):
            self.makedirs(rpath, exist_ok=mode != "create")
            return
        with open(lpath, "rb") as file:
            content = file.read()
        callback.set_size(len(content))
        self.pipe_file(rpath, content, mode, **kwargs)
        callback.relative_update(len(content))
