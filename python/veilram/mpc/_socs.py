"""Arrays whose indexes one party knows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits
from ._array import NoComparison, listed_indexes
from ._entry import Entry
from ._inputs import listed
from ._secret import plain, plain_index

if TYPE_CHECKING:
    from ._party import Party


class SocsArray(NoComparison):
    """The owner's entries, at plain indexes that only the chooser knows. Entries stay secret.

    Among three parties this is SOCS-ORAM, with party 2 as its helper. Two have no helper, so they
    use an ordinary array, which is slower. The others' indexes are ignored, and may be `None`.
    """

    def __init__(
        self, party: Party, length: int, entry: Entry, owner: int, content: bytes, accesses: int
    ) -> None:
        """Use `party.socs_array`."""
        self._party, self._length, self._entry, self._chooser = party, length, entry, 1 - owner
        native, shape = party._native, (length, entry.width)
        self._array = (
            _native.Socs(native, shape, owner, content, accesses)
            if party.parties == 3
            else _native.Memory(native, shape, (owner, content), "auto", accesses)
        )

    def __len__(self) -> int:
        return self._length

    # The others cannot tell where a loop over indexes would end.
    __iter__ = None

    def __getitem__(self, index: int | None) -> Any:
        return self.access([index], [None], [False])[0]

    def __setitem__(self, index: int | None, value: Any) -> None:
        self.access([index], [value], [True])

    def read_many(self, indexes: Iterable[int] | None) -> list[Any]:
        """Reads in one round trip. The number of the chooser's indexes becomes public."""
        own = listed_indexes(indexes) if self._is_choosing() and indexes is not None else []
        count = self._party.publish(self._chooser, len(own))
        return self.access(own, [None] * count, [False] * count)

    def _is_choosing(self) -> bool:
        return self._party.me == self._chooser

    def access(
        self,
        indexes: Iterable[int | None] | None,
        values: Iterable[Any],
        writes: Iterable[bool] | None,
    ) -> list[Any]:
        """Returns the entries as they were found. Only the chooser knows which accesses write.

        All parties give `values`: for each access, what a write would store, or `None` for zero.
        """
        native, entry = self._party._native, self._entry
        zero = native.constant(b"", entry.width)
        given = listed(values, entry.is_record)
        raws = [zero if value is None else entry.to_bits(native, value) for value in given]
        picks = []
        if self._is_choosing():
            chosen = listed_indexes(() if indexes is None else indexes)
            places = [plain_index(at, self._length) for at in chosen]
            flags = [plain(flag) != 0 for flag in listed(() if writes is None else writes)]
            if not len(places) == len(flags) == len(raws):
                raise InvalidInputError("there must be one index and one flag for each value")
            picks = list(zip(places, flags, strict=True))
        return [entry.from_bits(native, raw) for raw in self._exchange(picks, raws)]

    def _exchange(self, picks: list[tuple[int, bool]], values: list[Bits]) -> list[Bits]:
        native = self._party._native
        if isinstance(self._array, _native.Socs):
            return self._array.access(picks, values) if values else []
        bits = self._length.bit_length()
        own = b"".join((2 * at + flag).to_bytes(bits // 8 + 1, "little") for at, flag in picks)
        steps = zip(native.input(self._chooser, own, len(values), bits + 1), values, strict=True)
        return self._array.batch([(pick.cut(1, bits, False), pick, value) for pick, value in steps])
