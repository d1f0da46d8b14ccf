"""What is public about a secret: the least and the greatest number that it can be."""

from __future__ import annotations

import functools
import operator
from typing import TypeAlias

from .._errors import InvalidInputError

Bounds: TypeAlias = tuple[int, int]

MAX_BITS = 1 << 19


def checked_bits(bits: int) -> int:
    if not 1 <= operator.index(bits) <= MAX_BITS:
        raise InvalidInputError(f"a secret has 1 to {MAX_BITS} bits, not {bits}")
    return operator.index(bits)


def check_growth(bits: int) -> None:
    if bits > MAX_BITS:
        raise InvalidInputError(
            f"this result could need more than {MAX_BITS} bits; "
            "use .resize(bits) on operands that you know to be smaller, or that should wrap"
        )


@functools.lru_cache(maxsize=256)
def of_width(bits: int, signed: bool) -> Bounds:
    return (-1 << (bits - 1), (1 << (bits - 1)) - 1) if signed else (0, (1 << bits) - 1)


def width_for(bounds: Bounds) -> int:
    """Returns the fewest bits for the bounds, in two's complement if the lower is negative."""
    low, high = bounds
    if low >= 0:
        return high.bit_length() or 1
    return max(~low, high).bit_length() + 1


def union(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def of_product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def of_bitwise(a: Bounds, b: Bounds) -> Bounds:
    """Bounds the result of `|` or `^`, which can set any bit that either operand has."""
    both = union(a, b)
    return of_width(width_for(both), both[0] < 0)


def of_and(a: Bounds, b: Bounds) -> Bounds:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else of_bitwise(a, b)


def of_quotient(a: Bounds, b: Bounds) -> Bounds:
    """A quotient is greatest and least where the divisor is at an end, or next to zero."""
    divisors = [y for y in (*b, -1, 1) if y and b[0] <= y <= b[1]]
    corners = [x // y for x in a for y in divisors] + [0] * (b[0] <= 0 <= b[1])
    return min(corners), max(corners)


def of_remainder(a: Bounds, b: Bounds) -> Bounds:
    """A remainder has the divisor's sign, but dividing by zero leaves the dividend."""
    usual = min(b[0] + 1, 0), max(b[1] - 1, 0)
    return union(usual, a) if b[0] <= 0 <= b[1] else usual
