"""Many secret integers at once, with a secret's operators element by element."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits
from . import _bounds
from ._entry import Entry
from ._inputs import listed
from ._secret import Secret, lift, plain, plain_index

_WORD = 8


class Vector(Secret):
    """Secret integers of one width, whose count is public.

    The operators are those of a secret. The other operand is an equally long vector, or one number.
    """

    __slots__ = ()

    def __len__(self) -> int:
        return self._raw.length or 0

    def __repr__(self) -> str:
        return f"Vector(length={len(self)}, bits={self.bits}, signed={self.signed})"

    def _like(self, raw: Bits) -> Any:
        return Secret(self._party, raw, self._signed, self._bounds)

    def _check_is_no_mask(self) -> None:
        if self._is_condition():
            raise InvalidInputError(
                "a vector of conditions is no vector of indexes; use party.where or when=, "
                "or .resize(2) for the indexes 0 and 1"
            )

    def __iter__(self) -> Iterator[Secret]:
        return map(self._like, self._raw.numbers())

    def __getitem__(self, index: Any) -> Any:
        """A plain index, a slice, or a vector of secret indexes, of which a bad one reads zero."""
        if isinstance(index, Vector):
            index._check_is_no_mask()
            # With its sign above the range, a negative index is just a large one.
            bits = max(index.bits, len(self).bit_length() + 1) if index.signed else index.bits
            found = self._raw.take(index._sized(bits))
            return Secret(self._party, found, self._signed, _bounds.union(self._bounds, (0, 0)))
        if not isinstance(index, slice):
            at = plain_index(index, len(self))
            return self._like(self._raw.rows(at, at + 1).numbers()[0])
        rows = range(len(self))[index]
        if abs(rows.step) != 1:
            raise InvalidInputError("a slice of a vector has a step of 1 or -1")
        first = min(rows[0], rows[-1]) if rows else 0
        part = self._raw.rows(first, first + len(rows))
        return self._like(part if rows.step == 1 else part.reverse())

    def _in_order(self, raw: Bits) -> Bits:
        """Maps these numbers to unsigned ones in the same order, and back."""
        if not self.signed:
            return raw
        top = raw.cut(self.bits - 1, 1, False).invert()
        return raw.cut(0, self.bits - 1, False).join([top])

    def sum(self) -> Secret:
        """The exact sum."""
        total = Secret(self._party, self._in_order(self._raw).sum(), False)
        total = total - (len(self) << (self.bits - 1)) if self.signed else total
        return total._within((self._bounds[0] * len(self), self._bounds[1] * len(self)))

    def _extreme(self, is_greatest: bool) -> tuple[Secret, Secret]:
        value, place = self._in_order(self._raw).extreme(is_greatest)
        return self._like(self._in_order(value)), self._result(place, (0, len(self) - 1))

    def min(self) -> Secret:
        """The least number."""
        return self._extreme(False)[0]

    def max(self) -> Secret:
        """The greatest number."""
        return self._extreme(True)[0]

    def argmin(self) -> Secret:
        """The first position of the least number."""
        return self._extreme(False)[1]._within((0, len(self) - 1))

    def argmax(self) -> Secret:
        """The first position of the greatest number."""
        return self._extreme(True)[1]._within((0, len(self) - 1))

    def sort(self) -> Vector:
        """A new vector with the numbers from the least."""
        ordered: Vector = self._like(self._in_order(self._in_order(self._raw).sort()))
        return ordered

    def shuffle(self) -> Vector:
        """A new vector with the numbers in an order that nobody knows."""
        shuffled: Vector = self._like(self._raw.shuffle())
        return shuffled


Secret._vector_class = Vector


def to_words(values: Any, entry: Entry) -> bytes:
    """Packs a list or a NumPy array of numbers, each into whole words."""
    _, bits, signed = entry.fields[0]
    numpy = sys.modules.get("numpy")
    dtype = getattr(values, "dtype", None)
    if numpy and isinstance(dtype, numpy.dtype) and dtype.kind in "biu" and values.ndim == 1:
        array = numpy.asanyarray(values)
        if bits <= 64 and not numpy.ma.is_masked(array):
            for extreme in (array.min(), array.max()) if len(array) else ():
                entry.to_bytes(extreme)
            return bytes(array.astype("<u8").data)
    numbers, size = [plain(value) for value in listed(values)], -(-bits // 64) * _WORD
    for extreme in (min(numbers), max(numbers)) if numbers else ():
        entry.to_bytes(extreme)
    return b"".join(number.to_bytes(size, "little", signed=signed) for number in numbers)


def of_numbers(party: _native.Party, values: Any) -> Vector:
    """Makes a vector of secrets and of numbers that all know."""
    if isinstance(values, Vector):
        return values
    secrets = [lift(party, value) for value in listed(values)]
    lows, highs = zip(*[secret._bounds for secret in secrets] or [(0, 0)], strict=True)
    bounds = min(lows), max(highs)
    are_conditions = all(secret._is_condition() for secret in secrets)
    bits = max(_bounds.width_for(bounds), 1 if are_conditions else 2)
    raw = party.vector([secret._sized(bits) for secret in secrets], bits)
    return Vector(party, raw, bounds[0] < 0, bounds)


def _open(party: _native.Party, vector: Vector, to: int | None) -> bytes | None:
    party.note(bytes([vector.signed]))
    return party.reveal_vector(lift(party, vector)._raw, to)


def reveal_list(party: _native.Party, vector: Vector, to: int | None) -> list[int] | None:
    shown, size = _open(party, vector, to), -(-vector.bits // 64) * _WORD
    if shown is None:
        return None
    numbers = [int.from_bytes(shown[at : at + size], "little") for at in range(0, len(shown), size)]
    sign = 1 << (vector.bits - 1)
    return [(number ^ sign) - sign for number in numbers] if vector.signed else numbers


def reveal(party: _native.Party, vector: Vector, to: int | None) -> Any:
    """Returns a NumPy array if NumPy is there, and else a list."""
    numpy = importlib.import_module("numpy") if importlib.util.find_spec("numpy") else None
    if not numpy or vector.bits > 64:
        numbers = reveal_list(party, vector, to)
        return numpy.array(numbers, dtype=object) if numpy and numbers is not None else numbers
    shown, unused = _open(party, vector, to), 64 - vector.bits
    if shown is None:
        return None
    words = numpy.frombuffer(shown, "<u8")
    if vector.signed:
        return (words << numpy.uint64(unused)).view("i8") >> unused
    return words.astype("i8" if unused else "u8")
