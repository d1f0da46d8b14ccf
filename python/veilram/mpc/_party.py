"""One party of a running computation."""

from __future__ import annotations

import dataclasses
import json
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _native
from .._convert import Path
from .._errors import InvalidInputError, TamperedError
from .._native import Bits
from . import _schema, _shares, _vector
from ._array import Array, Shape, _Row, checked_shape
from ._bounds import checked_bits
from ._collections import Dictionary, Heap
from ._cost import Stats
from ._entry import Entry, Record, Signs, Widths, as_fields, nested
from ._frame import Frame, Groups, Series
from ._inputs import as_json, check_keys, flattened, listed
from ._secret import Number, Secret, lift, select, to_integer
from ._socs import SocsArray
from ._vector import Vector

_MAX_LIST = 1 << 26
#: A secret bit takes 16 bytes in each party.
_MAX_LIST_BITS = 1 << 31


def _mapped(change: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies `change` to the numbers in equally built records, dicts, lists and tuples."""
    parts = [as_fields(value) for value in (first, *others)]
    if isinstance(parts[0], Mapping):
        if any(not isinstance(part, Mapping) or part.keys() != parts[0].keys() for part in parts):
            raise InvalidInputError("both values must have the same fields")
        fields = {key: _mapped(change, *(part[key] for part in parts)) for key in parts[0]}
        # Choosing keeps a record one, and revealing makes a dict of it.
        return Record(fields) if others and Record in map(type, (first, *others)) else fields
    if isinstance(first, list | tuple):
        columns = zip(first, *map(listed, others), strict=True)
        items = [_mapped(change, *column) for column in columns]
        return items if isinstance(first, list) else tuple(items)
    return change(first, *others)


def _spread(init: Any, shape: tuple[int, ...], entry: Entry) -> tuple[list[Any], int]:
    """Returns the entries of `init`, and how often they repeat to fill the array."""
    is_one = not hasattr(init, "__len__") or (entry.is_record and isinstance(init, Mapping))
    return ([init], math.prod(shape)) if is_one else (flattened(init, shape, entry.is_record), 1)


@dataclasses.dataclass
class _Shown:
    """A part of a larger value that was revealed by itself."""

    value: Any


class Party:
    """What a program gets. All parties have to make the same calls, in the same order."""

    def __init__(self, native: _native.Party, is_rehearsal: bool = False) -> None:
        """Use `mpc.run` or `mpc.run_local`."""
        self._native, self._start = native, time.perf_counter()
        self._is_rehearsal = is_rehearsal

    @property
    def me(self) -> int:
        """This party's number, from 0."""
        return self._native.me

    @property
    def parties(self) -> int:
        """Two or three."""
        return self._native.parties

    @property
    def stats(self) -> Stats:
        """This party's cost so far. Gates that still wait are not in it."""
        sent, rounds, gates = self._native.cost()
        seconds = time.perf_counter() - self._start
        return Stats(seconds=seconds, bytes=sent, rounds=rounds, and_gates=gates)

    def _is(self, party: int) -> bool:
        if party not in range(self.parties):
            raise InvalidInputError(f"there is no party {party!r} among {self.parties}")
        return party == self.me

    def constant(self, value: int, bits: int = 32, signed: bool = False) -> Secret:
        """A number that all know, as a secret."""
        raw = self._native.constant(Entry(bits, signed).to_bytes(value), bits)
        return Secret(self._native, raw, signed)

    def random(self, bits: int = 32) -> Secret:
        """A uniform number that nobody knows."""
        return Secret(self._native, self._native.random(checked_bits(bits)), False)

    def publish(self, owner: int, value: Any) -> Any:
        """Tells everyone a value of `owner` in the clear, such as a size. It passes as JSON."""
        own = ""
        if self._is(owner):
            own = json.dumps(value, default=as_json)
            check_keys(value)
        told = self._native.publish(owner, own.encode())
        try:
            return json.loads(told)
        except (ValueError, RecursionError):
            raise TamperedError(f"party {owner} published something that is not JSON") from None

    def input(self, owner: int, value: Any, bits: Widths = 32, signed: Signs = False) -> Any:
        """A number of `owner`, or with a dict of widths a record. The others' is ignored."""
        entry = Entry(bits, signed)
        own = entry.to_bytes(value) if self._is(owner) else b""
        entry.note(self._native)
        return entry.from_bits(self._native, self._native.input(owner, own, 1, entry.width)[0])

    def input_list(
        self, owner: int, values: Iterable[Any] | None, bits: Widths = 32, signed: Signs = False
    ) -> list[Any]:
        """`input` for a list, a NumPy array or a DataFrame, whose length becomes public."""
        entry, own = Entry(bits, signed), []
        if self._is(owner):
            if values is None:
                raise InvalidInputError(f"party {owner} has to give a list")
            own = [entry.to_bytes(value) for value in listed(values, entry.is_record)]
        entry.note(self._native)
        count = self.publish(owner, len(own))
        if not isinstance(count, int) or not 0 <= count <= min(
            _MAX_LIST, _MAX_LIST_BITS // entry.width
        ):
            raise InvalidInputError("a list has at most 2**26 entries, and 2**31 bits")
        raws = self._native.input(owner, b"".join(own), count, entry.width)
        return [entry.from_bits(self._native, raw) for raw in raws]

    def input_vector(self, owner: int, values: Any, bits: int = 32, signed: bool = False) -> Vector:
        """A list, a NumPy array or a Series of `owner` as a vector. Its length becomes public."""
        entry = Entry(checked_bits(bits), bool(signed))
        own = _vector.to_words(values, entry) if self._is(owner) else b""
        entry.note(self._native)
        return Vector(self._native, self._native.input_vector(owner, own, bits), bool(signed))

    def vector(self, values: Iterable[Number]) -> Vector:
        """A vector of secrets, and of numbers that all know."""
        return _vector.of_numbers(self._native, values)

    def frame(self, owner: int, table: Any, schema: Mapping[str, _schema.Kind]) -> Frame:
        """A DataFrame, a list of dicts or a dict of lists of `owner`. The others' is ignored.

        `schema` names the columns to take, and their kinds. It and the number of rows are public.
        """
        kinds = _schema.described(schema)
        cells = _schema.cells_of(table, schema) if self._is(owner) else []
        return Frame(_native.Frame(self._native, owner, kinds, cells))

    def reveal(self, value: Any, to: int | None = None) -> Any:
        """Shows a secret, a vector, a frame, a record or an array, also in lists and dicts.

        With `to`, only that party sees it, and the others get `None`. Nothing is shown unless all
        parties have taken the same steps.
        """
        if to is not None:
            self._is(to)
        if isinstance(value, Vector):
            return _vector.reveal(self._native, value, to)
        if isinstance(value, Frame):
            return value._reveal(to)
        if not isinstance(value, Secret):
            return self._reveal_all(value, to)
        self._native.note(bytes([value.signed]))
        shown = self._native.reveal([lift(self._native, value)._raw], to)
        return None if shown is None else to_integer(value, shown)

    def _reveal_all(self, value: Any, to: int | None) -> Any:
        hidden: list[Secret] = []

        def gather(item: Any) -> Any:
            if isinstance(item, Vector | Frame):
                return _Shown(self.reveal(item, to))
            if isinstance(item, Series | Groups):
                raise TypeError(
                    'only a frame can be revealed, such as frame[["name"]] or that of agg'
                )
            if isinstance(item, Array) and (entries := item._as_vector()) is not None:
                numbers = _vector.reveal_list(self._native, entries, to)
                return _Shown(numbers and nested(numbers, item.shape))
            if isinstance(item, Array):
                return _mapped(gather, nested(list(item._entries()), item.shape))
            if isinstance(item, _Row):
                return [_mapped(gather, item[at]) for at in range(len(item))]
            if isinstance(item, SocsArray):
                raise TypeError("a SOCS array cannot be revealed as a whole; read its entries")
            if isinstance(item, Iterable) and not isinstance(item, str | bytes):
                return _mapped(gather, listed(item))
            if isinstance(item, Secret):
                hidden.append(lift(self._native, item))
            return item

        form = _mapped(gather, value)
        self._native.note(bytes(secret.signed for secret in hidden))
        shown, end = self._native.reveal([secret._raw for secret in hidden], to), 0

        def opened(item: Any) -> Any:
            nonlocal end
            if isinstance(item, _Shown):
                return item.value
            if not isinstance(item, Secret) or shown is None:
                return item
            start, end = end, end + (item.bits + 7) // 8
            return to_integer(item, shown[start:end])

        return None if shown is None else _mapped(opened, form)

    def where(self, condition: Number, a: Any, b: Any) -> Any:
        """`a` if the condition is not zero, and else `b`. Also on records, lists and tuples."""
        native = self._native
        truth = Secret(native, lift(native, condition)._truth(), False)
        return _mapped(lambda x, y: select(truth, lift(native, x), lift(native, y)), a, b)

    def array(
        self,
        shape: Shape,
        bits: Widths = 32,
        init: Any = None,
        scheme: str = "auto",
        *,
        signed: Signs = False,
        owner: int | None = None,
        accesses: int | None = None,
    ) -> Array:
        """An array of numbers, or with a dict of widths, of records.

        It starts as zeros, or as `init`: one number for all entries, nested lists or a NumPy array.
        With `owner`, that is this party's private input, and the others' is ignored. Without, it
        holds secrets and numbers that all know. `accesses` helps `auto` to choose.
        """
        lengths, entry = checked_shape(shape), Entry(bits, signed)
        content: tuple[int, bytes] | list[Bits] | None = None
        start = f"party {owner}'s" if owner is not None else "zeros" if init is None else "common"
        self._native.agree(
            f"an array of {lengths} {start} (a private init needs owner=), {entry.fields}"
        )
        if owner is not None:
            content = owner, self._private(owner, init, lengths, entry)
        elif init is not None:
            content = self._common(init, lengths, entry)
        return self._array(lengths, entry, content, scheme, accesses)

    def _array(
        self,
        shape: tuple[int, ...],
        entry: Entry,
        content: tuple[int, bytes] | list[Bits] | None,
        scheme: str,
        accesses: int | None,
    ) -> Array:
        sizes = math.prod(shape), entry.width
        memory = _native.Memory(self._native, sizes, content, scheme, accesses)
        return Array(self, memory, shape, entry)

    def _private(self, owner: int, init: Any, shape: tuple[int, ...], entry: Entry) -> bytes:
        if not self._is(owner):
            return b""
        values, repeats = _spread(init, shape, entry)
        return b"".join(map(entry.to_bytes, values)) * repeats

    def _common(
        self, init: Any, shape: tuple[int, ...], entry: Entry
    ) -> tuple[int, bytes] | list[Bits]:
        values, repeats = _spread(init, shape, entry)
        parts = [entry.parts(value) for value in values]
        known = [[0 if isinstance(part, Secret) else part for part in row] for row in parts]
        plain = b"".join(entry.to_bytes(row if entry.is_record else row[0]) for row in known)
        self._native.note(plain)
        try:
            self._native.confirm()
        except InvalidInputError as error:
            raise InvalidInputError(f"{error}. If init is private, give owner=") from None
        if any(isinstance(part, Secret) for row in parts for part in row):
            return [entry.to_bits(self._native, value) for value in values] * repeats
        return 0, plain * repeats

    def load(self, folder: Path, scheme: str = "auto", *, accesses: int | None = None) -> Array:
        """The array that the same parties saved with `array.save`."""
        return self._array(*_shares.load(self._native, folder), scheme, accesses)

    def socs_array(
        self,
        owner: int,
        init: Any,
        bits: Widths = 32,
        *,
        signed: Signs = False,
        accesses: int = 1 << 16,
    ) -> SocsArray:
        """The list of `owner`, party 0 or 1, at indexes that the other of those two chooses.

        Its length becomes public. It is set up again after every `accesses`.
        """
        if owner not in (0, 1):
            raise InvalidInputError("the owner is party 0 or 1")
        entry = Entry(bits, signed)
        values = listed(init, entry.is_record) if self._is(owner) else []
        shape = checked_shape(self.publish(owner, len(values)))
        content = b"".join(map(entry.to_bytes, values))
        entry.note(self._native)
        return SocsArray(self, shape[0], entry, owner, content, accesses)

    def heap(
        self,
        capacity: int,
        key_bits: int = 32,
        bits: Widths = 32,
        *,
        signed: Signs = False,
        signed_keys: bool = False,
    ) -> Heap:
        """An empty heap for so many items, whose values are numbers or records."""
        return Heap(
            self._native, checked_shape(capacity)[0], key_bits, signed_keys, Entry(bits, signed)
        )

    def dict(
        self,
        capacity: int,
        key_bits: int = 64,
        bits: Widths = 32,
        *,
        signed: Signs = False,
        signed_keys: bool = False,
    ) -> Dictionary:
        """An empty dictionary for so many entries, whose values are numbers or records."""
        entry = Entry(bits, signed)
        return Dictionary(self._native, checked_shape(capacity)[0], key_bits, signed_keys, entry)
