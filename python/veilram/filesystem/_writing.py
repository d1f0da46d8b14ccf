"""A file of a vault that is open for writing. It is held in memory, and stored whole or never."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from .._errors import InvalidInputError


class Writer(io.BytesIO):
    """Reaches the vault when it is closed, or when its transaction ends."""

    def __init__(self, path: str, store: Callable[[bytes], None], autocommit: bool) -> None:
        super().__init__()
        self.path = path
        # Whether a text or compressed file over this one may hold back some of the content.
        self.is_wrapped = False
        self._store = store
        self._autocommit = autocommit
        self._process = os.getpid()
        self._unrelated_exception = sys.exc_info()[1]
        # An abandoned file is never stored, but what wraps it can still be flushed.
        self._is_abandoned = False
        self._was_collected = False
        self._content: bytes | None = None

    def close(self) -> None:
        """pandas and `fsspec.open` also close a file that they failed to finish, and do not say so.

        The only sign is the exception that is being handled. It is raised again, so that a caller
        who meant to swallow it does not take the file for stored.
        """
        exception = sys.exc_info()[1]
        if self.closed or self._is_abandoned:
            super().close()
        elif exception is not None and exception is not self._unrelated_exception:
            self.discard()
            self._refuse_silent_loss(exception)
            raise exception
        else:
            self._content = self.getvalue()
            super().close()
            if self._autocommit:
                self.commit()

    def _refuse_silent_loss(self, exception: BaseException) -> None:
        """These exceptions end a program or a generator without a word, as if all had worked."""
        is_clean_exit = isinstance(exception, SystemExit) and not exception.code
        if self._process == os.getpid() and (is_clean_exit or isinstance(exception, GeneratorExit)):
            cause = type(exception).__name__
            raise InvalidInputError(f"{self.path} is not stored: {cause} came before it was closed")

    def end_block(self, failure: BaseException | None) -> None:
        """A `with` block knows whether it has failed, so `close` need not look for a sign."""
        self._unrelated_exception = sys.exc_info()[1]
        if failure is not None and not self.closed:
            self._is_abandoned = True
            self._refuse_silent_loss(failure)

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self.end_block(failure)
        self.close()

    def _dealloc_warn(self, wrapper: object) -> None:
        """The wrappers of `io` call this when they are collected, and then close the file."""
        if self.closed or self._is_abandoned:
            return
        self._is_abandoned = self._was_collected = True
        if self._process == os.getpid():
            warnings.warn(f"{self.path} was never closed, and is not stored", stacklevel=1)

    def __del__(self) -> None:
        self._dealloc_warn(self)

    def commit(self) -> None:
        if self._was_collected or (self.is_wrapped and not self.closed):
            raise InvalidInputError(f"{self.path} was not closed before its transaction ended")
        content = self._content if self.closed else self.getvalue()
        self.discard()
        if content is None:
            return
        if self._process != os.getpid():
            raise InvalidInputError(f"{self.path} was opened before a fork, and is the parent's")
        self._store(content)

    def discard(self) -> None:
        self._content = None
        super().close()

    def __reduce__(self) -> Any:
        raise TypeError("an open file cannot be pickled; pickle the result of fsspec.open instead")


class Appender(Writer):
    """Holds only what is added. Its position counts on from the file's size when it was opened."""

    def __init__(
        self, path: str, store: Callable[[bytes], None], autocommit: bool, size: int
    ) -> None:
        super().__init__(path, store, autocommit)
        self._size_at_open = size

    def readable(self) -> bool:
        return False

    def read(self, size: int | None = -1, /) -> bytes:
        raise io.UnsupportedOperation(f"{self.path} is open for appending only")

    def tell(self) -> int:
        return self._size_at_open + super().tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if offset != (self.tell() if whence == io.SEEK_SET else 0):
            raise io.UnsupportedOperation(f"{self.path} is open for appending only")
        return self.tell()

    def truncate(self, size: int | None = None, /) -> int:
        return self.seek(self.tell() if size is None else size)


class WrappedWriter:
    """A text or compressed file over a `Writer`, which it stores or discards with itself."""

    def __init__(self, file: Any, writer: Writer) -> None:
        self._file, self._writer = file, writer
        writer.is_wrapped = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __iter__(self) -> Any:
        return iter(self._file)

    def close(self) -> None:
        try:
            self._file.close()
        except BaseException:
            self._writer.discard()
            raise
        self._writer.close()

    def __enter__(self) -> WrappedWriter:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self._writer.end_block(failure)
        self.close()
