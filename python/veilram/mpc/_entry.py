"""An array's entries, numbers or records, as unsigned bits and back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits
from ._bounds import checked_bits
from ._inputs import by_label
from ._secret import Secret, lift, plain

Widths: TypeAlias = int | Mapping[str, int]
Signs: TypeAlias = bool | Collection[str]


class Record:
    """Named secrets, as `record.name` or `record["name"]`. Iterating gives them in order."""

    __slots__ = ("_fields",)

    def __init__(self, fields: Mapping[str, Secret]) -> None:
        self._fields = dict(fields)

    def __getitem__(self, name: str) -> Secret:
        return self._fields[name]

    def __getattr__(self, name: str) -> Secret:
        if name.startswith("__") or name == "_fields" or name not in self._fields:
            raise AttributeError(f"the record has no field {name!r}")
        return self._fields[name]

    def __iter__(self) -> Iterator[Secret]:
        return iter(self._fields.values())

    def __eq__(self, other: Any) -> Secret:  # type: ignore[override]
        theirs = as_fields(other)
        if not isinstance(theirs, Mapping) or theirs.keys() != self._fields.keys():
            raise InvalidInputError("both records must have the same fields")
        equal: list[Secret] = [self[name] == theirs[name] for name in theirs]
        return functools.reduce(operator.and_, equal)

    def __ne__(self, other: Any) -> Secret:  # type: ignore[override]
        return ~self.__eq__(other)

    def __bool__(self) -> NoReturn:
        raise TypeError("a record of secrets cannot steer `if`; use party.where(condition, a, b)")

    def __repr__(self) -> str:
        return f"Record({self._fields})"


def as_fields(value: Any) -> Any:
    """Turns a record, also one of NumPy's, into a dict. Anything else is returned as it is."""
    if isinstance(value, Record):
        return value._fields
    names = getattr(getattr(value, "dtype", None), "names", None)
    return {name: value[name] for name in names} if names else value


class Entry:
    """The fields of an entry, lowest first. A plain number is one field without a name."""

    def __init__(self, bits: Widths, signed: Signs) -> None:
        self.is_record = isinstance(bits, Mapping)
        widths = dict(bits) if isinstance(bits, Mapping) else {"": bits}
        if isinstance(signed, Mapping):
            raise InvalidInputError("signed= is a bool, or a list of the signed fields, not a dict")
        names = set(signed) if isinstance(signed, Collection) else set(widths if signed else ())
        if not names <= widths.keys():
            raise InvalidInputError(f"signed= is a bool, or some of the fields {list(widths)}")
        self.fields = [(name, checked_bits(bits), name in names) for name, bits in widths.items()]
        self.width = checked_bits(sum(bits for _, bits, _ in self.fields))
        self.size = (self.width + 7) // 8

    def note(self, party: _native.Party) -> None:
        """Makes the fields' names, widths and signs a part of what all parties must have alike."""
        party.note(repr(self.fields).encode())

    def parts(self, value: Any) -> Sequence[Any]:
        if not self.is_record:
            return [value]
        value, names = as_fields(value), [name for name, _, _ in self.fields]
        value = by_label(value, names)
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping) and value.keys() == set(names):
            return [value[name] for name in names]
        if isinstance(value, tuple | list) and len(value) == len(names):
            return value
        raise InvalidInputError(f"an entry is a dict or a tuple with the fields {names}")

    def to_bytes(self, value: Any) -> bytes:
        """Packs a plain entry into bytes. It is refused if it does not fit."""
        packed, offset = 0, 0
        for (name, bits, signed), part in zip(self.fields, self.parts(value), strict=True):
            number = plain(part)
            if (number + (signed << (bits - 1))) >> bits:
                kind, field = "signed" if signed else "unsigned", f" of {name!r}" if name else ""
                raise InvalidInputError(f"a value{field} does not fit in {bits} {kind} bits")
            packed |= (number & ((1 << bits) - 1)) << offset
            offset += bits
        return packed.to_bytes(self.size, "little")

    def to_bits(self, party: _native.Party, value: Any) -> Bits:
        """Packs a plain or secret entry into bits. A value that does not fit wraps."""
        pairs = zip(self.fields, self.parts(value), strict=True)
        first, *rest = (lift(party, part)._sized(bits) for (_, bits, _), part in pairs)
        return first.join(rest) if rest else first

    def from_bits(self, party: _native.Party, raw: Bits) -> Any:
        if not self.is_record:
            return Secret(party, raw, self.fields[0][2])
        fields, offset = {}, 0
        for name, bits, signed in self.fields:
            fields[name] = Secret(party, raw.cut(offset, bits, False), signed)
            offset += bits
        return Record(fields)


def nested(entries: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """Turns entries in row order into lists within lists."""
    for length in reversed(shape[1:]):
        entries = [entries[at : at + length] for at in range(0, len(entries), length)]
    return entries
