"""A vault for fsspec, as `veilram:///path`. An open file is held in memory."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from fsspec import AbstractFileSystem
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

    def commit(self) -> None:
        content = self._final if self.closed else self.getvalue()
        self.discard()
        if content is not None:
            self._store(content)

    def discard(self) -> None:
        self._final = None
        super().close()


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

    def exists(self, path: str, **kwargs: Any) -> bool:
        # The inherited one would take a vault that is unreachable or tampered with for empty.
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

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
