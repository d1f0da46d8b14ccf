"""A vault for fsspec, as `veilram:///path`. An open file is held in memory."""

from __future__ import annotations

import io
import posixpath
import warnings
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import stringify_path

from ._convert import Data, Path
from ._errors import AlreadyExistsError, InvalidInputError
from ._vault import Stat, Vault

__all__ = ["VaultFileSystem"]


class _Draft(io.BytesIO):
    """Reaches the vault whole when it is closed, or when its transaction ends."""

    def __init__(self, before: bytes, store: Callable[[bytes], None], autocommit: bool) -> None:
        super().__init__(before)
        self.seek(0, io.SEEK_END)
        self._store, self._autocommit = store, autocommit
        self._final: bytes | None = None

    def close(self) -> None:
        if not self.closed:
            self._final = self.getvalue()
            super().close()
            if self._autocommit:
                self.commit()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.discard() if kind else self.close()

    def __del__(self) -> None:
        # A write that fails here could tell nobody.
        if not self.closed:
            warnings.warn("a file of a vault was never closed, and is not stored", stacklevel=1)

    def commit(self) -> None:
        content = self._final if self.closed else self.getvalue()
        self.discard()
        if content is not None:
            self._store(content)

    def abandon(self) -> None:
        """Like `discard`, but what wraps it can still be flushed."""
        self._store = lambda _: None

    def discard(self) -> None:
        self._final = None
        super().close()


class _Wrapped:
    """A text or compressed file over a draft, which it stores or discards with itself."""

    def __init__(self, file: Any, draft: _Draft) -> None:
        self._file, self._draft = file, draft

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __iter__(self) -> Any:
        return iter(self._file)

    def close(self) -> None:
        self._file.close()
        self._draft.close()

    def __enter__(self) -> _Wrapped:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            self._draft.abandon()
        self.close()


def _described(name: str, about: Stat) -> dict[str, Any]:
    kind = "directory" if about.is_dir else "file"
    return {"name": name, "size": about.size, "type": kind, "mtime": about.mtime}


class VaultFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`vault` is an open `Vault`, or a location for `Vault.open` with its other arguments."""

    protocol = "veilram"
    root_marker = "/"
    # A cached instance would keep the vault open, and its password with it.
    cachable = False

    def __init__(self, vault: Vault | Path, password: str | Data | None = None, **options: Any):
        own = {key: options.pop(key) for key in ("ram", "state_dir", "timeout") if key in options}
        super().__init__(**options)
        self._vault = vault if isinstance(vault, Vault) else Vault.open(vault, password, **own)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return "/" + stringify_path(path).removeprefix("veilram://").strip("/")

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

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            raise AlreadyExistsError(f"{path} exists")
        self._vault.makedirs(self._strip_protocol(path))

    # The inherited forms of these would take a vault that is unreachable or altered for empty.
    def _kind(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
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
            if not isinstance(error, FileNotFoundError):
                raise error

        if kwargs.get("on_error", "omit") == "omit":
            kwargs["on_error"] = unless_absent
        return super().walk(path, maxdepth, topdown, **kwargs)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, **kwargs: Any) -> None:
        """The inherited one copies and removes, which loses a file that is its own target."""
        sources = self.expand_path(path1)
        if isinstance(path2, list):
            pairs = list(zip(path1, path2, strict=True))
        elif len(sources) > 1 or stringify_path(path2).endswith("/") or self.isdir(path2):
            folder = self._strip_protocol(path2)
            is_same = sources == [folder]
            pairs = [
                (one, posixpath.join(folder, posixpath.basename(one)))
                for one in sources
                if not is_same
            ]
        else:
            pairs = [(sources[0], path2)]
        for pair in pairs:
            source, target = (posixpath.normpath(self._strip_protocol(one)) for one in pair)
            if source != target:
                if not target.startswith(source + "/"):
                    self.makedirs(self._parent(target), exist_ok=True)
                self._vault.rename(source, target)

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
        draft = super().open(path, mode.replace("t", "").replace("b", "") + "b", **kwargs)
        file = compr[get_compression(path, compression)](draft, mode="w")
        return _Wrapped(file if "b" in mode else io.TextIOWrapper(file, **text), draft)

    def rm_file(self, path: str) -> None:
        self._vault.remove(self._strip_protocol(path))

    def rmdir(self, path: str) -> None:
        if self.info(path)["type"] != "directory":
            raise NotADirectoryError(path)
        self.rm_file(path)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        if self.info(path1)["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        else:
            self.pipe_file(path2, self.cat_file(path1))

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> Any:
        path = self._strip_protocol(path)
        if mode == "rb":
            reader: Any = io.BufferedReader(io.BytesIO(content := self._vault.read_bytes(path)))
            reader.size = len(content)
            return reader
        if mode not in ("wb", "xb", "ab", "w+b", "wb+"):
            raise InvalidInputError(f"a file in a vault cannot be opened as {mode!r}")
        if mode == "xb" and self.exists(path):
            raise AlreadyExistsError(f"{path} exists")
        before = self._vault.read_bytes(path) if mode == "ab" and self.exists(path) else b""

        def store(content: bytes) -> None:
            self._vault.write_bytes(path, content, replace=mode != "xb")

        return _Draft(before, store, autocommit)
