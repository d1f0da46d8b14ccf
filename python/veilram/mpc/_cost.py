"""What a computation has cost, or will."""

from __future__ import annotations

import math
from typing import TypedDict

from .. import _native
from .._errors import InvalidInputError
from ._array import Shape, checked_shape
from ._entry import Entry, Widths


class Stats(TypedDict):
    """The time, the bytes sent, the one-way trips one after another, and the AND gates."""

    seconds: float
    bytes: int
    rounds: int
    and_gates: int


class Estimate(Stats):
    """Also the memory that would be chosen, and the room that each party needs."""

    scheme: str
    memory_bytes: int


def check_parties(parties: int) -> None:
    if parties not in (2, 3):
        raise InvalidInputError(f"there are two or three parties, not {parties}")


def estimate(
    shape: Shape,
    bits: Widths = 32,
    *,
    accesses: int,
    parties: int = 2,
    scheme: str = "auto",
    rtt: float = 0.0,
    bandwidth: int | None = None,
) -> Estimate:
    """The cost to all parties of filling an array and of so many accesses, half of them writes.

    `rtt` is in seconds, and `bandwidth` in bits a second.
    """
    check_parties(parties)
    sizes = math.prod(checked_shape(shape)), Entry(bits, False).width
    chosen, figures = _native.estimate(sizes, accesses, scheme, parties, rtt, bandwidth)
    sent, rounds, gates, memory = map(int, figures[1:])
    return Estimate(
        seconds=figures[0],
        bytes=sent,
        rounds=rounds,
        and_gates=gates,
        scheme=chosen,
        memory_bytes=memory,
    )
