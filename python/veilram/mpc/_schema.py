"""What the columns of a frame hold, and their cells as users bring them."""

from __future__ import annotations

import dataclasses
import decimal
import math
import numbers
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

from .._errors import InvalidInputError
from ._inputs import listed
from ._secret import is_bool

#: A number is its digits, and how many of them are behind the point.
Cell: TypeAlias = tuple[int, int] | bool | str | None
Described: TypeAlias = tuple[str, int, int, list[str]]

#: Beyond this, a float no longer tells neighbouring whole numbers apart.
_EXACT_FLOATS = 2**53
_MOST_DIGITS = 38


def _is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, numbers.Real | decimal.Decimal) and bool(value != value)


def _to_number(value: Any) -> Cell:
    if isinstance(value, numbers.Integral):
        value = int(value)
    elif isinstance(value, numbers.Real) and abs(float(value)) >= _EXACT_FLOATS:
        raise ValueError(f"the float {value} is too large to be exact; give an int or a Decimal")
    try:
        # A float stands for the shortest decimal that gives it.
        sign, digits, exponent = decimal.Decimal(str(value)).as_tuple()
    except decimal.InvalidOperation:
        raise ValueError(f"{value!r} is not a number") from None
    if (
        not isinstance(exponent, int)
        or max(len(digits) + max(exponent, 0), -exponent) > _MOST_DIGITS
    ):
        raise ValueError(f"{value} is not a number of at most {_MOST_DIGITS} digits")
    units = int("".join(map(str, digits))) * 10 ** max(exponent, 0)
    return -units if sign else units, max(-exponent, 0)


def to_cell(value: Any) -> Cell:
    """Turns a plain value into the cell of its own type."""
    if _is_missing(value):
        return None
    if isinstance(value, str):
        return value
    return bool(value) if is_bool(value) else _to_number(value)


def _numbers(places: int) -> Callable[[Any], Cell]:
    scale = 10**places

    def convert(value: Any) -> Cell:
        if type(value) is int and abs(value) < _EXACT_FLOATS:
            return value, 0
        is_plain = type(value) is float and math.fabs(value) * scale < _EXACT_FLOATS >> 4
        if is_plain and (units := round(value * scale)) / scale == value:
            return units, places
        if isinstance(value, str):
            return _to_number(value) if value.strip() else None
        return to_cell(value)

    return convert


def _to_text(value: Any) -> Cell:
    """A whole number is its digits, also as a float, as pandas has it beside a missing value."""
    cell = value if type(value) is str else to_cell(value)
    if isinstance(cell, tuple) and cell[0] % 10 ** cell[1] == 0:
        return str(cell[0] // 10 ** cell[1])
    return cell


@dataclasses.dataclass(frozen=True)
class Integer:
    """Whole numbers with a sign. Fewer bits are faster."""

    bits: int = 64

    def _describe(self) -> tuple[Described, Callable[[Any], Cell]]:
        return ("integer", self.bits, 0, []), _numbers(0)


@dataclasses.dataclass(frozen=True)
class Decimal:
    """Exact numbers with so many decimal places, as whole numbers of `bits` with a sign."""

    places: int
    bits: int = 64

    def _describe(self) -> tuple[Described, Callable[[Any], Cell]]:
        if not 0 <= self.places <= 30:
            raise InvalidInputError("a number has 0 to 30 decimal places")
        return ("decimal", self.bits, self.places, []), _numbers(self.places)


@dataclasses.dataclass(frozen=True)
class Boolean:
    """True or false."""

    def _describe(self) -> tuple[Described, Callable[[Any], Cell]]:
        return ("boolean", 0, 0, []), to_cell


@dataclasses.dataclass(frozen=True)
class Category:
    """One of a public list of names, which also gives their order. It is far cheaper than text."""

    names: Iterable[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(listed(self.names)))
        if not all(isinstance(name, str) for name in self.names):
            raise InvalidInputError("the names of a category are strings; for codes, use Integer")

    def _describe(self) -> tuple[Described, Callable[[Any], Cell]]:
        return ("category", 0, 0, list(self.names)), _to_text


@dataclasses.dataclass(frozen=True)
class Text:
    """Any text. It is trimmed, brought to Unicode NFC, and with `fold_case` put in lower case.

    `length` is its most bytes, which counts only where the column is revealed or sorted by.
    """

    length: int = 64
    fold_case: bool = False

    def _describe(self) -> tuple[Described, Callable[[Any], Cell]]:
        return ("text", self.length, int(self.fold_case), []), _to_text


Kind: TypeAlias = Integer | Decimal | Boolean | Category | Text


def described(schema: Mapping[str, Kind]) -> list[tuple[str, Described]]:
    if not isinstance(schema, Mapping) or not all(isinstance(k, Kind) for k in schema.values()):
        raise InvalidInputError('a schema is a dict such as {"pay": mpc.Decimal(2)}')
    return [(name, kind._describe()[0]) for name, kind in schema.items()]


def _column(table: Any, name: str) -> Collection[Any]:
    if isinstance(table, list):
        if not all(isinstance(row, Mapping) for row in table):
            raise InvalidInputError("a table is a DataFrame, a list of dicts, or a dict of lists")
        labels = [name] if not table or any(name in row for row in table) else list(table[0])
    else:
        labels = list(table if isinstance(table, Mapping) else table.columns)
    if labels.count(name) != 1:
        raise InvalidInputError(f"the table needs one column {name!r}, and has {labels}")
    if isinstance(table, list):
        return [row.get(name) for row in table]
    # Turning a narrow float into Python's would add digits that it never had.
    is_narrow = str(getattr(table[name], "dtype", "")).lower() in ("float16", "float32")
    if is_narrow:
        return list(getattr(table[name], "array", table[name]))
    values: list[Any] = (
        table[name].tolist() if hasattr(table[name], "tolist") else listed(table[name])
    )
    return values


def cells_of(table: Any, schema: Mapping[str, Kind]) -> list[list[Cell]]:
    """Returns the cells of each column of the schema. Other columns are left out."""
    table = table if isinstance(table, Mapping) or hasattr(table, "columns") else listed(table)
    columns = []
    for name, kind in schema.items():
        values, cells = _column(table, name), list[Cell]()
        try:
            cells.extend(map(kind._describe()[1], values))
        except ValueError as why:
            raise InvalidInputError(f"column {name!r}, row {len(cells)} (from 0): {why}") from None
        columns.append(cells)
    return columns
