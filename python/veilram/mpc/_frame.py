"""Tables of secret rows, with the methods that pandas has for them."""

from __future__ import annotations

import decimal
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from .. import _native
from .._errors import InvalidInputError
from ._inputs import listed
from ._schema import to_cell
from ._secret import Secret

Names: TypeAlias = str | Sequence[str]

MIN_COUNT = 5
_UNIQUE = {
    None: (False, False),
    "one_to_one": (True, True),
    "1:1": (True, True),
    "one_to_many": (True, False),
    "1:m": (True, False),
    "many_to_one": (False, True),
    "m:1": (False, True),
}


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else listed(names)


def _operator(sign: str, is_reflected: bool = False) -> Callable[[Series, Any], Series]:
    def combine(self: Series, other: Any) -> Series:
        own, theirs = self._native, self._beside(other)
        return Series(theirs.combine(sign, own) if is_reflected else own.combine(sign, theirs))

    return combine


class Series:
    """One column of a frame. It takes `+ - *`, comparisons, and `& | ^ ~` on their results.

    The other operand is a column with the same rows, or a plain value that all parties know.
    """

    __array_ufunc__ = None

    def __init__(self, native: _native.Series) -> None:
        """Use `frame["name"]`."""
        self._native = native

    def _beside(self, other: Any) -> _native.Series:
        if isinstance(other, Series):
            return other._native
        if isinstance(other, Secret):
            raise InvalidInputError("a column is combined with a column or with a plain value")
        try:
            cell = to_cell(other)
        except ValueError as why:
            raise InvalidInputError(str(why)) from None
        return self._native.constant(cell)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = __rxor__ = _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["<", "<=", ">", ">="])
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> Series:
        return 0 - self

    def __invert__(self) -> Series:
        return self ^ True

    def isna(self) -> Series:
        """Whether each value is missing."""
        return Series(self._native.is_missing())

    def notna(self) -> Series:
        """Whether each value is present."""
        return ~self.isna()

    def isin(self, values: Sequence[Any]) -> Series:
        """Whether each value is one of these plain ones."""
        found = self.isna() & False
        for value in listed(values):
            found |= Series(self._native.combine("==", self._beside(value)))
        return found

    def __bool__(self) -> NoReturn:
        raise TypeError("a column cannot steer `if`, `and` or `or`; use & | ~ and frame.filter")


class Frame:
    """A table whose cells are secret, and so is how many of its rows are left.

    No method changes it. `party.reveal` turns it into a list of dicts.
    """

    def __init__(self, native: _native.Frame) -> None:
        """Use `party.frame`."""
        self._native = native

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [name for name, _ in self._native.columns]

    def __repr__(self) -> str:
        return f"Frame(columns={self.columns}, at most {self._native.most_rows} rows)"

    def __len__(self) -> NoReturn:
        raise TypeError('the number of rows is secret; use frame.agg(n=(column, "size"))')

    def __iter__(self) -> NoReturn:
        raise TypeError("the rows are secret; use party.reveal(frame)")

    def __getitem__(self, key: Names | Series) -> Any:
        """A column by its name, a frame of several, or the rows where a condition holds."""
        if isinstance(key, Series):
            return self.filter(key)
        if isinstance(key, str):
            return Series(self._native.column(key))
        return Frame(self._native.select(listed(key)))

    def _series(self, value: Any) -> _native.Series:
        given = value(self) if callable(value) else value
        if not isinstance(given, Series):
            raise InvalidInputError('a column of the frame is needed here, such as frame["a"] > 1')
        return given._native

    def filter(self, condition: Series | Callable[[Frame], Series]) -> Frame:
        """The rows where the condition holds."""
        return Frame(self._native.filter(self._series(condition)))

    def assign(self, **columns: Series | Callable[[Frame], Series]) -> Frame:
        """The frame with these columns added or replaced."""
        frame = self
        for name, value in columns.items():
            frame = Frame(frame._native.assign(name, frame._series(value)))
        return frame

    def rename(self, *, columns: Mapping[str, str]) -> Frame:
        """The frame with other names for these columns."""
        return Frame(self._native.rename(list(columns.items())))

    def merge(
        self, right: Frame, how: str = "inner", on: Names | None = None, validate: str | None = None
    ) -> Frame:
        """Joins the rows whose cells in the columns `on` are equal. A missing key matches nothing.

        `how` is "inner" or "left". It raises if both frames have a key that comes twice, or with
        `validate` one that "one_to_many", "many_to_one" or "one_to_one" calls one.
        """
        if how not in ("inner", "left"):
            raise InvalidInputError('how= is "inner" or "left"; for "right", swap the frames')
        if validate not in _UNIQUE:
            raise InvalidInputError('validate= is "one_to_one", "one_to_many" or "many_to_one"')
        keys = [name for name in self.columns if name in right.columns] if on is None else on
        return Frame(
            self._native.merge(right._native, _names(keys), how == "left", _UNIQUE[validate])
        )

    def sort_values(self, by: Names, *, ascending: bool | Sequence[bool] = True) -> Frame:
        """The rows in the order of these columns, with missing values last."""
        names = _names(by)
        flags = listed(ascending) if isinstance(ascending, Sequence) else [ascending] * len(names)
        if len(flags) != len(names):
            raise InvalidInputError("ascending= is a bool, or one for each column")
        return Frame(self._native.sort(list(zip(names, map(bool, flags), strict=True))))

    def head(self, n: int = 5) -> Frame:
        """The first rows. After a merge or a grouping, sort first."""
        if operator.index(n) < 0:
            raise InvalidInputError("head takes no negative number")
        return Frame(self._native.head(n))

    def groupby(self, by: Names) -> Groups:
        """The groups of rows that are equal in these columns, for `agg`."""
        return Groups(self._native, _names(by))

    def agg(
        self, *, min_count: int = MIN_COUNT, per: Names = (), **figures: tuple[str, str]
    ) -> Frame:
        """What `groupby` and `agg` do, with all rows as one group."""
        return self.groupby([]).agg(min_count=min_count, per=per, **figures)

    def _reveal(self, to: int | None) -> list[dict[str, Any]] | None:
        rows, columns = self._native.reveal(to), self._native.columns
        if rows is None:
            return None
        return [
            {
                name: decimal.Decimal(cell) if is_decimal and cell is not None else cell
                for (name, is_decimal), cell in zip(columns, row, strict=True)
            }
            for row in rows
        ]


class Groups:
    """The result of `groupby`."""

    def __init__(self, frame: _native.Frame, by: list[str]) -> None:
        self._frame, self._by = frame, by

    def agg(
        self, *, min_count: int = MIN_COUNT, per: Names = (), **figures: tuple[str, str]
    ) -> Frame:
        """A row for each group, with its keys, and a column for each `name=(column, statistic)`.

        The statistics are size, count, sum, mean, var, min, max and median. A group of fewer than
        `min_count` rows is left out, and a figure about fewer values is missing. Rows that are
        equal in the columns `per`, such as those of one person, count as one for that.
        """
        asked = []
        for name, pair in figures.items():
            pair = (pair.column, pair.aggfunc) if hasattr(pair, "aggfunc") else pair  # type: ignore[attr-defined]
            if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(p, str) for p in pair):
                raise InvalidInputError(f'a figure is written as {name}=("column", "sum")')
            asked.append((name, *pair))
        if operator.index(min_count) < 0:
            raise InvalidInputError("min_count cannot be negative")
        return Frame(self._frame.group(self._by, asked, min_count, _names(per)))
