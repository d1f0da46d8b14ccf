"""One line on standard error that shows how far a long run has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Collection
from typing import TypeAlias

from .. import _native
from ._cost import Stats

#: Whether to show it, or an estimate to measure against. `None` shows it on a terminal.
Progress: TypeAlias = bool | Stats | None

_QUIET_SECONDS = 2.0
_WIDTH = 30


class ProgressLine:
    """A run has no known end, so the bar needs an estimate of the bytes that all parties send."""

    def __init__(self, progress: Progress) -> None:
        on_terminal = progress is None and sys.stderr is not None and sys.stderr.isatty()
        self._is_shown = bool(progress) or on_terminal
        self._expected = progress["bytes"] if isinstance(progress, dict) else 0
        self._start, self._quiet = time.monotonic(), _QUIET_SECONDS if on_terminal else 0.0
        self._sent: dict[int, int] = {}
        self._length = 0

    def update(self, parties: Collection[_native.Party]) -> None:
        seconds = time.monotonic() - self._start
        if not self._is_shown or seconds < self._quiet or not parties:
            return
        for party in parties:
            self._sent[party.me] = party.sent() or self._sent.get(party.me, 0)
        sent = sum(self._sent.values())
        line = f"computing for {seconds:.0f} s, {sent / 1e6:,.1f} MB sent"
        if self._expected:
            # The parties elsewhere are taken to send as much as those here.
            everyone = sent * next(iter(parties)).parties / len(parties)
            done = min(everyone / self._expected, 0.99)
            line = f"[{'#' * int(done * _WIDTH):-<{_WIDTH}}] {done:3.0%} {line}"
        print(f"\r{line:<{self._length}}", end="", file=sys.stderr, flush=True)
        self._length = len(line)

    def clear(self) -> None:
        if self._length:
            print(f"\r{' ' * self._length}\r", end="", file=sys.stderr, flush=True)
