"""Files and blocks on storage that is not trusted."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn

from . import _native
from ._backups import Backups
from ._convert import TIMEOUT, Data, Path, absolute, absolute_location, as_bytes, text_as_bytes
from ._errors import InvalidInputError

_LARGEST_OFFSET = (1 << 63) - 1


class Stat(NamedTuple):
    """What is known of a file or a folder. `version` differs once a file has been changed."""

    is_dir: bool
    size: int
    mtime: float
    is_symlink: bool
    version: bytes


class Usage(NamedTuple):
    """What a folder holds."""

    files: int
    folders: int
    size: int


class Member(NamedTuple):
    """Somebody who opens a vault with a key of their own."""

    name: str
    public_key: str
    allowed_by: str


def _password(given: str | Data | None) -> bytes | bytearray:
    # Its owner can wipe a bytearray, but not a copy of it.
    if isinstance(given, bytearray):
        return given
    password = os.environb.get(b"VEILRAM_PASSWORD") if given is None else text_as_bytes(given)
    if password is None:
        raise InvalidInputError("give password=, or set VEILRAM_PASSWORD")
    return password


def _block_id(block: int | bytes) -> bytes:
    if not isinstance(block, bytes) and 0 <= operator.index(block) < 1 << 256:
        return operator.index(block).to_bytes(32, "little")
    if not isinstance(block, bytes) or len(block) != 32:
        raise InvalidInputError("a block's id is 32 bytes, or a number from 0 to 2**256 - 1")
    return block


class Vault(Backups):
    """The storage sees how many accesses are made and when, but not which data they touch.

    Threads may share it. Every change is atomic, and durable when its call returns.

    Reads and writes of files are padded, so that the storage learns only a class of sizes.
    `pad=False` declines that, for the vault or for one call.
    """

    def __init__(
        self,
        native: _native.Vault,
        location: Path,
        ram: int | None,
        state_dir: Path | None,
        timeout: float,
        pad: bool,
    ) -> None:
        """Use `create` or `open`."""
        self._native = native
        # With the password, these open it again in another process.
        self._open_options: dict[str, Any] = {
            "location": absolute_location(location),
            "ram": ram,
            "state_dir": None if state_dir is None else absolute(state_dir),
            "timeout": timeout,
            "pad": pad,
        }

    @classmethod
    def create(
        cls,
        location: Path,
        password: str | Data | None = None,
        *,
        capacity: int | None = None,
        block_size: int | None = None,
        layout: Literal["partitions", "levels"] | None = None,
        cache: int | None = None,
        ram: int | None = None,
        state_dir: Path | None = None,
        timeout: float = TIMEOUT,
        pad: bool = True,
    ) -> Vault:
        """Makes a vault in a place that is new or empty. Sizes are in bytes.

        Without a `capacity` it grows by itself, and the storage learns roughly how much it holds.
        """
        shape = layout, capacity, block_size, cache
        native = _native.Vault(
            location, _password(password), shape, None, ram, (state_dir, timeout, pad)
        )
        return cls(native, location, ram, state_dir, timeout, pad)

    @classmethod
    def open(
        cls,
        location: Path,
        password: str | Data | None = None,
        *,
        identity: Path | None = None,
        ram: int | None = None,
        state_dir: Path | None = None,
        timeout: float = TIMEOUT,
        pad: bool = True,
    ) -> Vault:
        """`location` is a folder, an `s3://` or `sftp://` URL, a server's address, or `@FILE`.

        `identity` is a member's key file, in place of the password.
        """
        if identity is not None and password is not None:
            raise InvalidInputError("give either password= or identity=")
        secret = _password(password) if identity is None else b""
        native = _native.Vault(location, secret, None, identity, ram, (state_dir, timeout, pad))
        vault = cls(native, location, ram, state_dir, timeout, pad)
        if identity is not None:
            vault._open_options["identity"] = absolute(identity)
        return vault

    def at_snapshot(self, name: str = "latest", path: Path = "/") -> Vault:
        """A vault whose files are those of a snapshot, and cannot be changed.

        `name` is an id, or else `latest`, a date or a time for the last one that has `path`.
        """
        snapshot = object.__new__(type(self))
        snapshot._native = _native.at_snapshot(self._native, name, path)
        snapshot._open_options = self._open_options | {"snapshot": name}
        return snapshot

    def allow(self, public_key: str, name: str) -> None:
        """Lets the owner of a key from `veilram keygen` do all that the password can."""
        _native.allow(self._native, public_key, name)

    def members(self) -> list[Member]:
        """The members, in the order in which they were allowed."""
        return [Member(*row) for row in _native.members(self._native)]

    def revoke(
        self,
        name: str,
        *,
        keep_allowed: bool = False,
        new_password: str | Data | None = None,
        recovery_file: Path | None = None,
    ) -> None:
        """Shuts a member out, by rewriting the vault under a new master key."""
        password = None if new_password is None else _password(new_password)
        _native.rekey(self._native, name, keep_allowed, password, recovery_file)

    def rekey(self, new_password: str | Data, *, recovery_file: Path | None = None) -> None:
        """Ends the old password and the old recovery file, by rewriting the vault."""
        _native.rekey(self._native, None, False, _password(new_password), recovery_file)

    def close(self) -> None:
        """Finishes the background work that is due."""
        self._native.close()

    def __enter__(self) -> Vault:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Vault cannot be pickled; open it again in the other process")

    def read_bytes(self, path: Path, *, pad: bool | None = None) -> bytes:
        """The content of a file."""
        return self._native.read_bytes(path, pad)

    def read_range(
        self, path: Path, start: int, end: int | None = None, *, pad: bool | None = None
    ) -> tuple[bytes, Stat]:
        """A file from `start` to `end`, as far as it goes, and the version that was read.

        Without an `end`, it is padded like a read of the whole file.
        """
        if min(start, end or 0) < 0:
            raise InvalidInputError("the start and the end of a range cannot be negative")
        last = _LARGEST_OFFSET if end is None else min(end, _LARGEST_OFFSET)
        content, about = self._native.read_range(path, min(start, last), last, pad)
        return content, Stat(*about)

    def write_bytes(
        self, path: Path, content: Data, *, replace: bool = True, pad: bool | None = None
    ) -> None:
        """Creates or replaces a file, and makes any folders above it."""
        self._native.write_bytes(path, as_bytes(content), replace, pad)

    def append_bytes(self, path: Path, content: Data, *, pad: bool | None = None) -> None:
        """Adds to the end of a file, or creates it. Appends from any machines never overlap."""
        self._native.append_bytes(path, as_bytes(content), pad)

    def put_files(
        self, folder: Path, files: Mapping[str, Path], *, pad: bool | None = None
    ) -> None:
        """Copies local files into a folder, padded as one whole. Its other entries stay.

        `files` gives the local path for each path below `folder`.
        """
        located = {below: absolute(local) for below, local in files.items()}
        self._native.put_files(folder, located, pad)

    def get_folder(self, folder: Path, local: Path, *, pad: bool | None = None) -> None:
        """Copies a folder's content into `local`, padded as one whole. Its other entries stay."""
        self._native.get_folder(folder, absolute(local), pad)

    def listdir(self, path: Path = "/") -> list[str]:
        """The names in a folder, sorted."""
        return list(self.entries(path))

    def entries(self, path: Path = "/") -> dict[str, Stat]:
        """`listdir`, with what is known of each."""
        return {name: Stat(*about) for name, about in self._native.entries(path)}

    def stat(self, path: Path) -> Stat:
        """What is known of a file or a folder."""
        return Stat(*self._native.stat(path))

    def find(self, path: Path = "/", name: str = "*") -> dict[str, Stat]:
        """All below `path` whose own name matches, by its path from there."""
        return {below: Stat(*about) for below, about in self._native.find(path, name)}

    def disk_usage(self, path: Path = "/") -> Usage:
        """Counts what lies below `path`."""
        return Usage(*self._native.disk_usage(path))

    def makedirs(self, path: Path) -> None:
        """Makes a folder and those above it, as far as they are missing."""
        self._native.mkdir(path)

    def remove(self, path: Path, *, recursive: bool = False) -> None:
        """Removes a file or an empty folder, or with `recursive` any folder."""
        self._native.remove(path, recursive)

    def rename(self, source: Path, target: Path) -> None:
        """It replaces a file at `target`, but not a folder."""
        self._native.rename(source, target)

    def read(self, block: int | bytes) -> bytes | None:
        """A block, or `None` if it is absent."""
        return self.read_many([block])[0]

    def write(self, block: int | bytes, value: Data) -> None:
        """Writes a block of up to the block size."""
        self.test_and_set(block, value)

    def test_and_set(self, block: int | bytes, value: Data) -> bytes | None:
        """Writes a block, and returns what it held, in one atomic step."""
        return self._native.batch([(_block_id(block), True, as_bytes(value))])[0]

    def delete(self, block: int | bytes) -> None:
        """Deletes a block, if it is there."""
        self._native.batch([(_block_id(block), True, None)])

    def read_many(self, blocks: Iterable[int | bytes]) -> list[bytes | None]:
        """Much faster than one at a time."""
        return self._native.batch([(_block_id(block), False, None) for block in blocks])

    def write_many(self, blocks: Mapping[int, Data] | Mapping[bytes, Data]) -> None:
        """Much faster than one at a time. A failure may leave a first part done."""
        self._native.batch([(_block_id(at), True, as_bytes(to)) for at, to in blocks.items()])
