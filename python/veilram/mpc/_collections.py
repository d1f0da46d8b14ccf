"""A dictionary and a heap. One that outgrows its capacity raises `FullError` at a later step."""

from __future__ import annotations

from typing import Any, NoReturn

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits
from ._bounds import checked_bits, of_width, union
from ._entry import Entry
from ._secret import Number, Secret, lift


class _Collection:
    def __init__(self, party: _native.Party, key_bits: int, signed_keys: bool, entry: Entry):
        self._party, self._entry = party, entry
        self._key_bits, self._signed_keys = checked_bits(key_bits), bool(signed_keys)
        entry.note(party)
        party.note(bytes([self._signed_keys]))

    def _key(self, key: Number) -> Bits:
        """Returns an unsigned key in the same order. Cutting it could make two keys one."""
        secret, whole = lift(self._party, key), of_width(self._key_bits, self._signed_keys)
        if union(secret._bounds, whole) != whole:
            raise InvalidInputError(
                f"this key may not fit in {self._key_bits} {'' if self._signed_keys else 'un'}"
                "signed bits; give more key_bits or signed_keys=True, or use key.resize(bits)"
            )
        return (secret - whole[0] if self._signed_keys else secret)._sized(self._key_bits)

    def _when(self, when: Number) -> Bits:
        return lift(self._party, when)._truth()

    def __len__(self) -> NoReturn:
        raise TypeError("the number of entries is secret")

    def __iter__(self) -> NoReturn:
        raise TypeError("the entries are secret, and cannot be listed")


class Dictionary(_Collection):
    """Secret numbers or records at secret keys. A key that has no entry reads zero."""

    def __init__(
        self, party: _native.Party, capacity: int, key_bits: int, signed_keys: bool, entry: Entry
    ) -> None:
        """Use `party.dict`."""
        super().__init__(party, key_bits, signed_keys, entry)
        self._native = _native.Dictionary(party, capacity, key_bits, entry.width)

    def __getitem__(self, key: Number) -> Any:
        return self._entry.from_bits(self._party, self._native.get(self._key(key))[1])

    def get(self, key: Number, default: Any = None) -> Any:
        """The value, or where there is none `default` or zero. The default wraps to fit."""
        found, value = self._native.get(self._key(key))
        if default is not None:
            value = found.select(value, self._entry.to_bits(self._party, default))
        return self._entry.from_bits(self._party, value)

    def contains(self, key: Number) -> Secret:
        """Whether the key has an entry, as a condition."""
        return Secret(self._party, self._native.get(self._key(key))[0], False)

    def __contains__(self, key: Number) -> NoReturn:
        raise TypeError("`in` cannot give a secret; use .contains(key)")

    def set(self, key: Number, value: Any, when: Number = True) -> None:
        """Stores a value, if `when` holds. It wraps to fit."""
        self._native.set(self._key(key), self._entry.to_bits(self._party, value), self._when(when))

    __setitem__ = set

    def pop(self, key: Number, when: Number = True) -> Any:
        """Returns the value or zero, and removes the entry if `when` holds."""
        _, value = self._native.set(self._key(key), None, self._when(when))
        return self._entry.from_bits(self._party, value)

    def __delitem__(self, key: Number) -> None:
        self.pop(key)


class Heap(_Collection):
    """Items with a key and a value. The least key comes first, and equal ones in no fixed order."""

    def __init__(
        self, party: _native.Party, capacity: int, key_bits: int, signed_keys: bool, entry: Entry
    ) -> None:
        """Use `party.heap`."""
        super().__init__(party, key_bits, signed_keys, entry)
        self._native = _native.Heap(party, capacity, key_bits, entry.width)

    def push(self, key: Number, value: Any, when: Number = True) -> None:
        """Adds an item, if `when` holds. The value wraps to fit."""
        self._native.push(self._key(key), self._entry.to_bits(self._party, value), self._when(when))

    def pop(self, when: Number = True) -> tuple[Secret, Any]:
        """Removes the first item if `when` holds. Returns its key and its value, or else zeros."""
        party, bits, wanted = self._party, self._key_bits, self._when(when)
        exists = wanted.both(self.count()._truth()) if self._signed_keys else wanted
        key, value = self._native.pop(wanted)
        if self._signed_keys:
            key = key.cut(0, bits - 1, False).join([key.cut(bits - 1, 1, False).xor(exists)])
        return Secret(party, key, self._signed_keys), self._entry.from_bits(party, value)

    def count(self) -> Secret:
        """The number of items."""
        return Secret(self._party, self._native.count(), False)
