"""Files and blocks on storage that is not trusted."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from . import _native
from ._convert import TIMEOUT, Data, Path, as_bytes, text_as_bytes
from ._errors import InvalidInputError


class Stat(NamedTuple):
    """What is known of a file or a folder."""

    is_dir: bool
    size: int
    mtime: float


def _password(given: str | Data | None) -> bytes:
    password = os.environb.get(b"VEILRAM_PASSWORD") if given is None else text_as_bytes(given)
    if password is None:
        raise InvalidInputError("give password=, or set VEILRAM_PASSWORD")
    # As in the command, so that a password read from a file is the same for both.
    return password[:-2] if password.endswith(b"\r\n") else password.removesuffix(b"\n")


def _block_id(block: int | bytes) -> bytes:
    if not isinstance(block, bytes) and 0 <= operator.index(block) < 1 << 256:
        return operator.index(block).to_bytes(32, "little")
    if not isinstance(block, bytes) or len(block) != 32:
        raise InvalidInputError("a block's id is 32 bytes, or a number from 0 to 2**256 - 1")
    return block


class Vault:
    """The storage sees how many accesses are made and when, but not which data they touch.

    Threads may share it. Every change is atomic, and durable when its call returns.
    """

    def __init__(self, native: _native.Vault) -> None:
        """Use `create` or `open`."""
        self._native = native

    @classmethod
    def create(
        cls,
        location: Path,
        password: str | Data | None = None,
        *,
        capacity: int | None = None,
        block_size: int | None = None,
        ram: int | None = None,
        state_dir: Path | None = None,
        timeout: float = TIMEOUT,
    ) -> Vault:
        """Makes a vault in a place that is new or empty. Sizes are in bytes."""
        sizes = ram, capacity, block_size
        return cls(_native.Vault(location, _password(password), True, sizes, state_dir, timeout))

    @classmethod
    def open(
        cls,
        location: Path,
        password: str | Data | None = None,
        *,
        ram: int | None = None,
        state_dir: Path | None = None,
        timeout: float = TIMEOUT,
    ) -> Vault:
        """`location` is a folder, `s3://bucket/prefix`, a server's address, or `@FILE`."""
        sizes = ram, None, None
        return cls(_native.Vault(location, _password(password), False, sizes, state_dir, timeout))

    def close(self) -> None:
        """Finishes the background work that is due."""
        self._native.close()

    def __enter__(self) -> Vault:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read_bytes(self, path: Path) -> bytes:
        """The content of a file."""
        return self._native.read_bytes(path)

    def write_bytes(self, path: Path, content: Data, *, replace: bool = True) -> None:
        """Creates or replaces a file, and makes any folders above it."""
        self._native.write_bytes(path, as_bytes(content), replace)

    def listdir(self, path: Path = "/") -> list[str]:
        """The names in a folder, sorted."""
        return list(self.entries(path))

    def entries(self, path: Path = "/") -> dict[str, Stat]:
        """`listdir`, with what is known of each."""
        return {name: Stat(*about) for name, about in self._native.entries(path)}

    def stat(self, path: Path) -> Stat:
        """What is known of a file or a folder."""
        return Stat(*self._native.stat(path))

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
