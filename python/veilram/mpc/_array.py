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
from ._secret import Number, Secret, is_bool, lift, plain_index
from ._vector import Vector, of_numbers

if TYPE_CHECKING:
    from ._party import Party

Index: TypeAlias = Number | tuple[Number, ...]
Shape: TypeAlias = int | tuple[int, ...]


def checked_shape(shape: Shape) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if not lengths or min(lengths) < 1 or math.prod(lengths) > 1 << 31:
        raise InvalidInputError(f"an array has 1 to 2**31 entries, so not the shape {shape}")
    return lengths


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
        self._is_rehearsal = party._is_rehearsal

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

    def _places(self, indexes: Any) -> Bits | None:
        """Returns the flat indexes if they were given as a vector, or as one for each dimension."""
        parts = indexes if isinstance(indexes, tuple) else (indexes,)
        if isinstance(indexes, Vector):
            indexes._check_is_no_mask()
        return self._place(parts) if any(isinstance(part, Vector) for part in parts) else None

    def _beside(self, values: Any) -> Any:
        """A list becomes a vector. One number or record stands for its copies."""
        is_list = hasattr(values, "__len__") and not self._entry.is_record
        return of_numbers(self._party, values) if is_list else values

    def read_many(self, indexes: Iterable[Index]) -> Any:
        """Also `array[[i, j, k]]`. A list gives a list, and a vector a vector.

        Many reads are far faster this way than one by one.
        """
        if places := self._places(indexes):
            return self._entry.from_bits(self._party, self._memory.read_vector(places))
        found = self._memory.read_many([self._place(index) for index in listed_indexes(indexes)])
        return [self._entry.from_bits(self._party, raw) for raw in found]

    def add_many(self, indexes: Iterable[Index], values: Any) -> None:
        """Adds one number, or one for each index, to the entries. With 1 that is a histogram."""
        party = self._party
        if self._entry.is_record:
            raise InvalidInputError("add_many is for an array of numbers, not of records")
        places = self._places(indexes)
        if not places:
            raws = [self._place(index) for index in listed_indexes(indexes)]
            places = party.vector(raws, max((raw.width for raw in raws), default=1))
        self._memory.add_vector(places, self._entry.to_bits(party, self._beside(values)))

    def write_many(self, indexes: Iterable[Index], values: Any, when: Any = None) -> None:
        """Writes as if in order, and with `when` only where its condition holds."""
        if vector := self._places(indexes):
            if self._entry.is_record and isinstance(values, list):
                raise InvalidInputError("beside a vector of indexes, give a dict of vectors")
            raw, when = (
                self._entry.to_bits(self._party, self._beside(values)),
                1 if when is None else when,
            )
            flag = of_numbers(self._party, when) if hasattr(when, "__len__") else when
            self._memory.write_vector(vector, raw, lift(self._party, flag)._truth())
            return
        party, places = self._party, [self._place(index) for index in listed_indexes(indexes)]
        flags = [1] * len(places) if when is None else listed(when)
        writes = [lift(party, flag)._truth() for flag in flags]
        entry = self._entry
        entries = [entry.to_bits(party, value) for value in listed(values, entry.is_record)]
        if not len(places) == len(writes) == len(entries):
            raise InvalidInputError("there must be one value and one condition for each index")
        self._memory.batch(list(zip(places, writes, entries, strict=True)))

    def _as_vector(self) -> Vector | None:
        """Returns all entries, if they are numbers and that takes no access."""
        raw = None if self._entry.is_record else self._memory.as_vector()
        return Vector(self._party, raw, self._entry.fields[0][2]) if raw else None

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
        if self._is_rehearsal:
            _shares.rehearse_saving(self._party, self._entry, self._chunks())
        else:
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
