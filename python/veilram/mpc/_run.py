"""Running a program, as all parties or as one."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .. import _native
from .._convert import TIMEOUT, Path
from .._errors import UnreachableError
from ._cost import Stats, check_parties
from ._inputs import listed
from ._party import Party
from ._progress import Progress, ProgressLine

T = TypeVar("T")

#: How long the parties get to stop after Ctrl-C, in seconds.
_GRACE = 2.0


def _play(
    program: Callable[[Party, Any], T],
    parties: list[_native.ConnectedParty],
    inputs: Sequence[Any],
    progress: Progress,
    is_rehearsal: bool = False,
) -> list[T]:
    """Each party has a thread, so that this one is free to take signals."""
    stop, results = _native.Stop(), dict[int, T]()
    errors: list[BaseException] = []
    line, started = ProgressLine(progress), list[_native.Party]()

    def play(at: int) -> None:
        native = None
        try:
            native = parties[at].start(stop)
            started.append(native)
            results[at] = program(Party(native, is_rehearsal), inputs[at])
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
                line.update(started[:])
                thread.join(0.1)
    except BaseException:
        stop.set()
        for thread in threads:
            thread.join(_GRACE / len(threads))
        raise
    finally:
        line.clear()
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
    progress: Progress = None,
) -> list[T]:
    """Calls `program(party, input)` for two or three inputs in this process, which hides nothing.

    Returns each party's result. `rtt`, in seconds, and `bandwidth`, in bits a second, simulate a
    link.
    """
    inputs = listed(inputs)
    check_parties(len(inputs))
    return _play(
        program, _native.connect_local(len(inputs), timeout, rtt, bandwidth), inputs, progress
    )


def estimate_program(
    program: Callable[[Party, Any], Any],
    inputs: Sequence[Any] = (None, None),
    *,
    rtt: float = 0.0,
    bandwidth: int | None = None,
) -> Stats:
    """The cost to all parties of a run over such a link, for made-up inputs of the real sizes.

    The program runs once in this process, without waiting for the link, and saves no array.
    """
    inputs = listed(inputs)
    check_parties(len(inputs))
    parties = _native.connect_local(len(inputs), TIMEOUT, 0.0, None)
    for party in parties:
        party.plan_for(rtt, bandwidth)

    def measured(party: Party, mine: Any) -> Stats:
        program(party, mine)
        party._native.confirm()
        return party.stats

    start = time.perf_counter()
    each = _play(measured, parties, inputs, None, is_rehearsal=True)
    seconds, rounds = time.perf_counter() - start, max(one["rounds"] for one in each)
    sending = 8 * max(one["bytes"] for one in each) / bandwidth if bandwidth else 0.0
    return Stats(
        seconds=max(seconds, sending) + rounds * rtt / 2,
        bytes=sum(one["bytes"] for one in each),
        rounds=rounds,
        and_gates=each[0]["and_gates"],
    )


def run(
    program: Callable[[Party, Any], T],
    input: Any = None,
    *,
    peers: Path,
    identity: Path,
    listen: str | None = None,
    timeout: float = TIMEOUT,
    progress: Progress = None,
) -> T:
    """Calls `program(party, input)` as the party in `peers` whose key is in `identity`.

    The others may be missing or silent for `timeout` seconds. If the program raises, they are told
    that the run is off, and not why. A long run shows its progress on a terminal. `progress` turns
    that on or off, and with the result of `estimate_program` it becomes a bar.
    """
    return _play(
        program, _native.connect_remote(peers, identity, timeout, listen), [input], progress
    )[0]
