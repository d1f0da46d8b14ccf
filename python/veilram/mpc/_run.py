"""Running a program, as all parties or as one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .. import _native
from .._convert import TIMEOUT, Path
from .._errors import UnreachableError
from ._cost import check_parties
from ._inputs import listed
from ._party import Party

T = TypeVar("T")

#: How long the parties get to stop after Ctrl-C, in seconds.
_GRACE = 2.0


def _play(
    program: Callable[[Party, Any], T], parties: list[_native.ConnectedParty], inputs: Sequence[Any]
) -> list[T]:
    """Each party has a thread, so that this one is free to take signals."""
    stop, results = _native.Stop(), dict[int, T]()
    errors: list[BaseException] = []

    def play(at: int) -> None:
        native = None
        try:
            native = parties[at].start(stop)
            results[at] = program(Party(native), inputs[at])
            native.finish()
        except BaseException as error:
            # The error is kept before the others are told, so that the cause comes first.
            errors.append(error)
            if native:
                native.call_off()
        finally:
            if native:
                native.leave()

    threads = [threading.Thread(target=play, args=[at], daemon=True) for at in range(len(parties))]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)
    except BaseException:
        stop.set()
        for thread in threads:
            thread.join(_GRACE / len(threads))
        raise
    if errors:
        # Prefer the cause to the errors of those who merely lost that party.
        raise min(errors, key=lambda e: isinstance(e, UnreachableError) or "(reported by" in str(e))
    return [results[at] for at in range(len(parties))]


def run_local(
    program: Callable[[Party, Any], T],
    inputs: Sequence[Any] = (None, None),
    *,
    timeout: float = TIMEOUT,
    rtt: float = 0.0,
    bandwidth: int | None = None,
) -> list[T]:
    """Calls `program(party, input)` for two or three inputs in this process, which hides nothing.

    Returns each party's result. `rtt`, in seconds, and `bandwidth`, in bits a second, simulate a
    link.
    """
    inputs = listed(inputs)
    check_parties(len(inputs))
    return _play(program, _native.connect_local(len(inputs), timeout, rtt, bandwidth), inputs)


def run(
    program: Callable[[Party, Any], T],
    input: Any = None,
    *,
    peers: Path,
    identity: Path,
    listen: str | None = None,
    timeout: float = TIMEOUT,
) -> T:
    """Calls `program(party, input)` as the party in `peers` whose key is in `identity`.

    The others may be missing or silent for `timeout` seconds. If the program raises, they are told
    that the run is off, and not why.
    """
    return _play(program, _native.connect_remote(peers, identity, timeout, listen), [input])[0]
