"""A file of a vault that is open for reading."""

from __future__ import annotations

import io
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from .._errors import FileChangedError
from .._vault import Stat

# Takes the start and the end of a range, where `None` is the end of the file.
Fetch: TypeAlias = Callable[[int, int | None], tuple[bytes, Stat]]

FIRST_PIECE = 256 << 10


class Reader(io.BufferedIOBase):
    """Fetches pieces as they are read, all from one version of the file.

    The storage sees the size of each piece, so no piece may be as long as "what is left". While
    the file is read in order, each piece is as long as all before it, and the last one starts
    earlier so that it has its full length. A read of the whole file is a single piece.
    """

    mode = "rb"

    def __init__(self, path: str, fetch: Fetch) -> None:
        self.path = path
        self._fetch = fetch
        self._stat = fetch(0, 0)[1]
        # Until the caller has learnt something of the file, a newer version serves as well.
        self._is_pinned = False
        self._position = 0
        self._piece = b""
        self._piece_start = 0
        self._fetched_in_order = 0

    @property
    def size(self) -> int:
        self._is_pinned = True
        return self._stat.size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._check_open()
        position = operator.index(offset)
        if whence == io.SEEK_CUR:
            position += self._position
        elif whence == io.SEEK_END:
            position = max(0, position + self.size)
        elif whence != io.SEEK_SET:
            raise ValueError(f"whence is 0, 1 or 2, and not {whence}")
        if position < 0:
            raise ValueError("a position in a file cannot be negative")
        self._position = position
        return position

    def _fetch_piece(self, wanted: int) -> None:
        """Fetches at least `wanted` bytes from the position on."""
        if self._position != self._piece_start + len(self._piece):
            self._fetched_in_order = 0
        length = max(FIRST_PIECE, self._fetched_in_order)
        while length < wanted:
            length *= 2
        start = min(self._position, max(0, self._stat.size - length))
        # A range without an end is padded like the whole file, which may have grown meanwhile.
        end = None if length >= self._stat.size else start + length
        self._piece = b""
        piece, stat = self._fetch(start, end)
        if self._is_pinned and stat.version != self._stat.version:
            raise FileChangedError(f"{self.path} was changed while it was read; open it again")
        self._stat, self._is_pinned = stat, True
        self._piece, self._piece_start = piece, start
        self._fetched_in_order += length

    def _offset_in_piece(self, wanted: int) -> int | None:
        """Where the position is in the piece, which this fetches if needed. `None` at the end."""
        self._check_open()
        while not 0 <= self._position - self._piece_start < len(self._piece):
            if self._is_pinned and self._position >= self._stat.size:
                return None
            self._fetch_piece(min(wanted, self._stat.size - self._position))
        return self._position - self._piece_start

    def _take(self, most: int, wanted: int, separator: bytes | None = None) -> bytes:
        """Reads from one piece, up to and including `separator`."""
        offset = self._offset_in_piece(wanted)
        if offset is None:
            return b""
        end = min(offset + most, len(self._piece))
        if separator is not None:
            end = self._piece.find(separator, offset, end) + 1 or end
        self._position += end - offset
        return self._piece[offset:end]

    def _read(self, size: int | None, separator: bytes | None) -> bytes:
        self._check_open()
        left = _or_all(size)
        parts, first_position = [], self._position
        try:
            while left and (part := self._take(left, 1 if separator else left, separator)):
                parts.append(part)
                left -= len(part)
                if separator and part.endswith(separator):
                    break
        except BaseException:
            # Otherwise a second try would skip what this one had read.
            self._position = first_position
            raise
        return b"".join(parts)

    def read(self, size: int | None = -1, /) -> bytes:
        return self._read(size, None)

    def readline(self, size: int | None = -1, /) -> bytes:
        return self._read(size, b"\n")

    def read1(self, size: int = -1, /) -> bytes:
        return self._take(_or_all(size), max(size, 1)) if size else b""

    def peek(self, size: int = 0, /) -> bytes:
        part = self.read1(io.DEFAULT_BUFFER_SIZE)
        self._position -= len(part)
        return part

    def close(self) -> None:
        self._piece = b""
        super().close()

    def __reduce__(self) -> Any:
        raise TypeError("an open file cannot be pickled; pickle the result of fsspec.open instead")


def _or_all(size: int | None) -> int:
    return 1 << 64 if size is None or size < 0 else operator.index(size)
