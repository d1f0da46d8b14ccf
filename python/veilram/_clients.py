"""The table's client, and the library's reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NoReturn

from . import _native
from ._convert import TIMEOUT, Data, Path, text_as_bytes
from ._errors import InvalidInputError, MissingKeyError


class Table:
    """Keys and values on three servers, none of which learns them. Threads may share it."""

    # Without this, a loop would ask for the keys 0, 1, 2 and so on.
    __iter__ = None

    def __init__(self, native: _native.Table) -> None:
        """Use `connect`."""
        self._native = native

    @classmethod
    def connect(cls, config: Path, *, timeout: float = TIMEOUT) -> Table:
        """`config` is a `client.toml`. A request is tried again for `timeout` seconds."""
        return cls(_native.Table(config, timeout))

    def close(self) -> None:
        """Drops the connections."""
        self._native.close()

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Table cannot be pickled; connect again in the other process")

    def get_many(self, keys: Iterable[str]) -> list[bytes | None]:
        """Each key's value or `None`. The servers learn how many."""
        if isinstance(keys, str):
            raise TypeError("get_many takes a list of keys")
        return self._native.get_many(list(keys))

    def put_many(self, entries: Mapping[str, str | Data]) -> None:
        """Stores values, in requests that look like those of `get_many`. It is not atomic."""
        self._native.put_many([(key, text_as_bytes(value)) for key, value in entries.items()])

    def delete_many(self, keys: Iterable[str]) -> list[bool]:
        """Removes keys in the same way, and says of each whether it was there."""
        if isinstance(keys, str):
            raise TypeError("delete_many takes a list of keys")
        return self._native.delete_many(list(keys))

    def put_if_absent(self, key: str, value: str | Data) -> bool:
        """Stores a value if the key is absent, atomically, and says whether it did."""
        return self._native.compare_and_swap(key, None, text_as_bytes(value))

    def compare_and_swap(
        self, key: str, expected: str | Data | None, value: str | Data | None
    ) -> bool:
        """Stores a value if the key has the expected one, atomically, and says whether it did.

        `None` stands for an absent key, so this can also delete.
        """
        old, new = (None if it is None else text_as_bytes(it) for it in (expected, value))
        return self._native.compare_and_swap(key, old, new)

    def add(self, key: str, amount: int = 1) -> int:
        """Adds to a decimal integer, or to 0 if the key is absent, atomically. It returns the sum.

        If the value is no number, or the sum does not fit, it raises `InvalidInputError`.
        """
        if not -(2**63) <= amount < 2**63:
            raise InvalidInputError("an amount is a signed integer of 64 bits; nothing changed")
        return self._native.add(key, amount)

    def export(self) -> dict[str | bytes, bytes]:
        """All entries of one state. A key whose text was not kept comes as its hash, in bytes."""
        return dict(self._native.export())

    def __len__(self) -> int:
        """It is exact if the token may export, and else rounded up, as of the last snapshot."""
        return self._native.count()

    def __bool__(self) -> bool:
        """A rounded count must not decide an `if`."""
        return True

    def get(self, key: str, default: bytes | None = None) -> bytes | None:
        """A key's value, or `default`."""
        value = self.get_many([key])[0]
        return default if value is None else value

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> bytes:
        value = self.get(key)
        if value is None:
            raise MissingKeyError(key)
        return value

    def __setitem__(self, key: str, value: str | Data) -> None:
        self.put_many({key: value})

    def __delitem__(self, key: str) -> None:
        if not self.delete_many([key])[0]:
            raise MissingKeyError(key)


class Library:
    """One reader of a library. The gateway sees what it reads, and the storage does not."""

    def __init__(self, native: _native.Library) -> None:
        """Use `connect`."""
        self._native = native

    @classmethod
    def connect(
        cls, address: str, identity: Path, *, policy: Path | None = None, timeout: float = TIMEOUT
    ) -> Library:
        """`address` may be `@FILE`. `identity` is a file from `veilram keygen`.

        With a `policy`, the gateway has to be attested, and its quote has to pass that.
        """
        return cls(_native.Library(address, identity, policy, timeout))

    def close(self) -> None:
        """Drops the connection."""
        self._native.close()

    def __enter__(self) -> Library:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Library cannot be pickled; connect again in the other process")

    def files(self) -> dict[str, int]:
        """The size of every file, by its name."""
        return dict(self._native.files())

    def read_bytes(self, name: str) -> bytes:
        """The content of a file."""
        return self._native.read_bytes(name)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Uploads a file, and replaces one of that name. The reader needs the right to write."""
        self._native.write_bytes(name, content)

    def remove(self, name: str) -> None:
        """Removes a file. The reader needs the right to write."""
        self._native.remove(name)
