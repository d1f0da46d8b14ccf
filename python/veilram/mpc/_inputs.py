"""Lists and tables as users bring them: from Python, NumPy and pandas.

Iterating over a dict or a table gives its labels, and over a set an order that differs from one
process to the next. So nothing that users pass is iterated over without coming through here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from .._errors import InvalidInputError


def listed(values: Any, of_records: bool = False) -> list[Any]:
    """The items of a list, or the rows of a table, which has one column unless they are records."""
    if isinstance(values, Mapping | Set | str) or not isinstance(values, Iterable):
        raise InvalidInputError(f"a list is needed here, and not a {type(values).__name__}")
    if not hasattr(values, "columns"):
        return list(values)
    if of_records:
        labels = list(values.columns)
        if len(set(labels)) < len(labels):
            raise InvalidInputError("the table has two columns of one name")
        rows = _rows_of(values)
        return [dict(zip(labels, row, strict=True)) for row in rows] if _named(labels) else rows
    if len(values.columns) != 1:
        raise InvalidInputError(
            f"the table has {len(values.columns)} columns; "
            "pick one, or give bits= as a dict with a width for each"
        )
    return [value for (value,) in _rows_of(values)]


def _named(labels: Iterable[Any]) -> bool:
    """A table that was read without a header has numbers for labels."""
    return any(isinstance(label, str) for label in labels)


def _rows_of(table: Any) -> list[tuple[Any, ...]]:
    if not hasattr(table, "itertuples"):
        raise InvalidInputError(
            f"a {type(table).__name__} has to be turned into a pandas DataFrame"
        )
    return list(table.itertuples(index=False, name=None))


def by_label(row: Any, names: Collection[str]) -> Any:
    """A row of pandas or a named tuple as a dict, if its labels have a say. Anything else stays."""
    if hasattr(row, "to_dict") and hasattr(row, "index") and _named(row.index):
        return row.to_dict() if row.index.is_unique else None
    if hasattr(row, "_asdict") and not set(row._fields).isdisjoint(names):
        return row._asdict()
    return row


def flattened(content: Any, shape: tuple[int, ...], of_records: bool) -> list[Any]:
    """Returns the entries of nested lists, a NumPy array or a table, in row order."""
    if hasattr(content, "columns") and len(shape) == 2 and not of_records:
        content = _rows_of(content)
    elif hasattr(content, "tolist") and not getattr(getattr(content, "dtype", None), "names", None):
        content = content.tolist()
    rows = [content]
    for length in shape:
        lists = [listed(row, of_records) if isinstance(row, Collection) else [] for row in rows]
        if any(len(items) != length for items in lists):
            raise InvalidInputError(f"init does not have the shape {shape}")
        rows = [item for items in lists for item in items]
    return rows


def check_keys(value: Any) -> None:
    """Refuses a key that is no string, since JSON would silently turn it into one."""
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise InvalidInputError("a published dict has strings for keys; publish its items instead")
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            check_keys(item)


def as_json(value: Any) -> Any:
    """Gives JSON the numbers and arrays of NumPy."""
    if not hasattr(value, "tolist"):
        raise InvalidInputError(
            f"a {type(value).__name__} cannot be published, since it is no JSON"
        )
    return value.tolist()
