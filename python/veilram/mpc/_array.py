"""Arrays with secret indexes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from .. import _native
from .._convert import Path
from .._errors import InvalidInputError
from .._native import Bits
from . import _shares
from ._entry import Entry
from ._inputs import listed
from ._secret import Number, Secret, is_bool, lift, plain

if TYPE_CHECKING:
    from ._party import Party

Index: TypeAlias = Number | tuple[Number, ...]
Shape: TypeAlias = int | tuple[int, ...]


def checked_shape(shape: Shape) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if not lengths or min(lengths) < 1 or math.prod(lengths) > 1 << 31:
        raise InvalidInputError(f"an array has 1 to 2**31 entries, so not the shape {shape}")
    return lengths


def plain_index(index: Any, length: int) -> int:
    if not -length <= plain(index) < length:
        raise IndexError(f"an index is out of range for a length of {length}")
    return plain(index) % length


def listed_indexes(indexes: Iterable[Any]) -> list[Any]:
    """Refuses bools, which NumPy would take for a mask, and a list for zeros and ones."""
    all_given = listed(indexes)
    if any(type(index) is not Secret and is_bool(index) for index in all_given):
        raise InvalidInputError(
            "a list of bools is no list of indexes, and masks are not supported"
        )
    return all_given


class NoComparison:
    """Refuses `==` and `!=`, which would otherwise compare the objects and not their entries."""

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("arrays and their rows cannot be compared; compare their entries")

    __hash__ = object.__hash__


def _times(value: Secret, factor: int) -> Secret:
    """Multiplies by a public factor, with an addition only for each bit of it that is set."""
    first, *rest = (value << at for at in range(factor.bit_length()) if factor >> at & 1)
    return sum(rest, first)


class Array(NoComparison):
    """Secret numbers or records, as `array[i]`, `array[i, j]` or `array[i][j]`.

    Nobody learns a secret index. One that is out of range, or negative, reads zero and writes
    nothing. A plain index behaves as in a list. Values wrap to fit.
    """

    def __init__(self, party: Party, memory: _native.Memory, shape: tuple[int, ...], entry: Entry):
        """Use `party.array` or `party.load`."""
        self._party, self._memory, self._shape, self._entry = party._native, memory, shape, entry

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return self._shape

    @property
    def scheme(self) -> str:
        """The memory that was chosen."""
        return self._memory.scheme

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, scheme={self.scheme!r})"

    def _place(self, index: Index) -> Bits:
        """Returns the flat index. Its top bit is set if any part is out of range."""
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) != len(self._shape):
            raise IndexError(f"an array of shape {self._shape} takes {len(self._shape)} indexes")
        party, bits = self._party, math.prod(self._shape).bit_length()
        known, terms, outside = 0, [], []
        for at, (part, length) in enumerate(zip(parts, self._shape, strict=True)):
            stride = math.prod(self._shape[at + 1 :])
            if not isinstance(part, Secret):
                known += plain_index(part, length) * stride
                continue
            # With its sign above the range, a negative index is just a large one.
            secret = lift(party, part)
            secret = secret.resize(max(secret.bits, bits + 1), False) if secret.signed else secret
            if len(parts) == 1:
                return secret._raw
            terms.append(_times(secret.resize(min(secret.bits, length.bit_length())), stride))
            if length <= secret._bounds[1]:
                outside.append(secret >= length)
        if known or not terms:
            terms.append(lift(party, known))
        for other in outside[1:]:
            outside[0] |= other
        return sum(terms[1:], terms[0])._sized(bits).join([flag._raw for flag in outside[:1]])

    def __getitem__(self, index: Index | list[Any]) -> Any:
        if isinstance(index, list):
            return self.read_many(index)
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) < len(self._shape):
            for part, length in zip(parts, self._shape, strict=False):
                if not isinstance(part, Secret):
                    plain_index(part, length)
            return _Row(self, parts)
        return self._entry.from_bits(self._party, self._memory.read(self._place(index)))

    def __setitem__(self, index: Index | list[Any], value: Any) -> None:
        if isinstance(index, list):
            self.write_many(index, value)
        else:
            self._memory.write(self._place(index), self._entry.to_bits(self._party, value))

    def update(self, index: Index, change: Callable[[Any], Any]) -> Any:
        """Replaces an entry by a function of it, in one access where `+=` takes two.

        Returns the old entry. `change` must not use this array.
        """
        party, entry = self._party, self._entry

        def changed(raw: Bits) -> Bits:
            return entry.to_bits(party, change(entry.from_bits(party, raw)))

        return entry.from_bits(party, self._memory.update(self._place(index), changed))

    def read_many(self, indexes: Iterable[Index]) -> list[Any]:
        """Also `array[[i, j, k]]`. In a large array of three parties this is much faster."""
        found = self._memory.read_many([self._place(index) for index in listed_indexes(indexes)])
        return [self._entry.from_bits(self._party, raw) for raw in found]

    def write_many(
        self, indexes: Iterable[Index], values: Iterable[Any], when: Iterable[Number] | None = None
    ) -> None:
        """Writes as if in order, and with `when` only where its condition holds."""
        party, places = self._party, [self._place(index) for index in listed_indexes(indexes)]
        flags = [1] * len(places) if when is None else listed(when)
        writes = [lift(party, flag)._truth() for flag in flags]
        entry = self._entry
        entries = [entry.to_bits(party, value) for value in listed(values, entry.is_record)]
        if not len(places) == len(writes) == len(entries):
            raise InvalidInputError("there must be one value and one condition for each index")
        self._memory.batch(list(zip(places, writes, entries, strict=True)))

    def _chunks(self) -> Iterator[list[Bits]]:
        count, step = math.prod(self._shape), max(_shares.CHUNK_BITS // self._entry.width, 1)
        for first in range(0, count, step):
            yield self._memory.contents(first, min(first + step, count))

    def _entries(self) -> Iterator[Any]:
        return (self._entry.from_bits(self._party, raw) for raws in self._chunks() for raw in raws)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def save(self, folder: Path) -> None:
        """Writes this party's shares into `folder`, for `party.load`. All parties call it."""
        _shares.save(self._party, folder, self._shape, self._entry, self._chunks())


class _Row(NoComparison):
    """An array with its first indexes given."""

    def __init__(self, array: Array, parts: tuple[Number, ...]) -> None:
        self._array, self._parts = array, parts

    def _whole(self, index: Index) -> tuple[Number, ...]:
        return self._parts + (index if isinstance(index, tuple) else (index,))

    def __len__(self) -> int:
        return self._array.shape[len(self._parts)]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index: Index) -> Any:
        return self._array[self._whole(index)]

    def __setitem__(self, index: Index, value: Any) -> None:
        self._array[self._whole(index)] = value
