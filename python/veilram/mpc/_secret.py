"""Secret integers, with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn, SupportsIndex, TypeAlias

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits

MAX_BITS = 1 << 19
#: The width of arithmetic on conditions and plain numbers alone, such as a count.
COUNT_BITS = 64


def checked_bits(bits: int) -> int:
    if not 1 <= operator.index(bits) <= MAX_BITS:
        raise InvalidInputError(f"a secret has 1 to {MAX_BITS} bits, not {bits}")
    return operator.index(bits)


def plain(value: Any) -> int:
    """An int, a bool or one of NumPy's."""
    return int(value) if getattr(value, "dtype", None) == "bool" else operator.index(value)


def lift(party: _native.Party, value: Number) -> Secret:
    """A plain number becomes a secret that is just wide enough."""
    if isinstance(value, Secret):
        if value._party is not party:
            raise InvalidInputError("this secret belongs to another party or another run")
        return value
    number = plain(value)
    bits = (~number).bit_length() + 1 if number < 0 else max(number.bit_length(), 1)
    raw = party.constant(number.to_bytes(bits // 8 + 1, "little", signed=True), bits)
    return Secret(party, raw, number < 0, is_loose=True)


def aligned(a: Secret, b: Secret) -> tuple[Bits, Bits, bool]:
    """Both at a width that holds either, and whether that is signed."""
    signed = a.signed or b.signed
    bits = max(a.bits + (signed and not a.signed), b.bits + (signed and not b.signed))
    return a._sized(bits), b._sized(bits), signed


def select(condition: Secret, a: Secret, b: Secret) -> Secret:
    then, otherwise, signed = aligned(a, b)
    return a._like(condition._truth().select(then, otherwise), signed, b)


def _both_ways(method: Callable[[Secret, Secret], Secret]) -> tuple[_Operator, _Operator]:
    def forward(self: Secret, other: Number) -> Secret:
        return method(self, lift(self._party, other))

    def backward(self: Secret, other: Number) -> Secret:
        return method(lift(self._party, other), self)

    return forward, backward


def _widened(value: Secret) -> Secret:
    """Room for arithmetic, if nobody chose the width."""
    return value.resize(max(COUNT_BITS, value.bits + 1), True) if value._is_loose else value


def _arithmetic(circuit: Callable[[Bits, Bits], Bits]) -> tuple[_Operator, _Operator]:
    def method(a: Secret, b: Secret) -> Secret:
        left, right, signed = aligned(
            *map(_widened, (a, b)) if a._is_loose and b._is_loose else (a, b)
        )
        return Secret(a._party, circuit(left, right), signed)

    return _both_ways(method)


def _bitwise(circuit: Callable[[Bits, Bits], Bits]) -> tuple[_Operator, _Operator]:
    def method(a: Secret, b: Secret) -> Secret:
        left, right, signed = aligned(a, b)
        return a._like(circuit(left, right), signed, b)

    return _both_ways(method)


def _divided(a: Secret, b: Secret) -> tuple[Secret, Secret]:
    """Rounds down, as Python does."""
    if a._is_loose and b._is_loose:
        a, b = _widened(a), _widened(b)
    left, right, signed = aligned(a, b)
    party, bits = a._party, left.width
    x, y = Secret(party, left, signed), Secret(party, right, signed)
    both = abs(x)._raw.divide(abs(y)._raw)
    quotient, rest = (Secret(party, both.cut(at, bits, False), signed) for at in (0, bits))
    if not signed:
        return quotient, rest
    differ, rest = x._is_negative() ^ y._is_negative(), select(x._is_negative(), -rest, rest)
    rounds = differ & (rest != 0)
    return select(differ, select(rounds, ~quotient, -quotient), quotient), select(
        rounds, rest + y, rest
    )


class Secret:
    """An integer that no party knows, of a public width. It wraps on overflow.

    A result is as wide as it must be to hold either operand. A comparison gives a condition of one
    bit, for `party.where`, `&`, `|` and `~`.
    """

    __slots__ = ("_is_loose", "_party", "_raw", "_signed")
    # So that NumPy's numbers leave the operation to this class.
    __array_ufunc__ = None

    def __init__(self, party: _native.Party, raw: Bits, signed: bool, is_loose: bool = False):
        """Use `party.input` or `party.constant`."""
        self._party, self._raw, self._signed = party, raw, signed
        # Made of conditions and plain numbers, so nobody chose its width.
        self._is_loose = is_loose

    @property
    def bits(self) -> int:
        """The width."""
        return self._raw.width

    @property
    def signed(self) -> bool:
        """Whether it is in two's complement."""
        return self._signed

    def resize(self, bits: int, signed: bool | None = None) -> Secret:
        """The same number at another width. It wraps if it does not fit."""
        raw = self._sized(checked_bits(bits))
        return Secret(self._party, raw, self.signed if signed is None else signed)

    def _sized(self, bits: int) -> Bits:
        return self._raw if bits == self._raw.width else self._raw.cut(0, bits, self._signed)

    def _like(self, raw: Bits, signed: bool, other: Secret) -> Secret:
        return Secret(self._party, raw, signed, self._is_loose and other._is_loose)

    def _condition(self, raw: Bits) -> Secret:
        return Secret(self._party, raw, False, is_loose=True)

    def _truth(self) -> Bits:
        return self._raw if self.bits == 1 else self._raw.is_zero().invert()

    def _is_negative(self) -> Secret:
        return self._condition(self._raw.cut(self.bits - self.signed, 1, False))

    __add__, __radd__ = _arithmetic(Bits.add)
    __sub__, __rsub__ = _arithmetic(Bits.subtract)
    __mul__, __rmul__ = _arithmetic(Bits.multiply)
    __and__, __rand__ = _bitwise(Bits.both)
    __xor__, __rxor__ = _bitwise(Bits.xor)
    __or__, __ror__ = _bitwise(lambda a, b: a.xor(b).xor(a.both(b)))

    def __divmod__(self, other: Number) -> tuple[Secret, Secret]:
        if not isinstance(other, Secret) and plain(other) == 0:
            raise ZeroDivisionError("a secret is divided by zero")
        return _divided(self, lift(self._party, other))

    def __rdivmod__(self, other: Number) -> tuple[Secret, Secret]:
        return _divided(lift(self._party, other), self)

    def __floordiv__(self, other: Number) -> Secret:
        return divmod(self, other)[0]

    def __rfloordiv__(self, other: Number) -> Secret:
        return self.__rdivmod__(other)[0]

    def __mod__(self, other: Number) -> Secret:
        return divmod(self, other)[1]

    def __rmod__(self, other: Number) -> Secret:
        return self.__rdivmod__(other)[1]

    def __pow__(self, exponent: SupportsIndex) -> Secret:
        if plain(exponent) < 0:
            raise InvalidInputError("an exponent cannot be negative")
        base = _widened(self)
        power = lift(self._party, 1).resize(base.bits, base.signed)
        for digit in f"{plain(exponent):b}":
            power = power * power * base if digit == "1" else power * power
        return power

    def __neg__(self) -> Secret:
        if self._is_loose:
            return 0 - self
        return Secret(self._party, self._raw.xor(self._raw).subtract(self._raw), self.signed)

    def __pos__(self) -> Secret:
        return self

    def __abs__(self) -> Secret:
        return select(self._is_negative(), -self, self) if self.signed else self

    def __invert__(self) -> Secret:
        return self._like(self._raw.invert(), self.signed, self)

    def _shifted(self, by: Number, step: Callable[[Secret, int], Bits]) -> Secret:
        def moved(value: Secret, places: int) -> Secret:
            return Secret(self._party, step(value, min(places, value.bits)), value.signed)

        if not isinstance(by, Secret):
            if plain(by) < 0:
                raise InvalidInputError("a shift cannot be negative")
            return moved(_widened(self), plain(by))
        value, amount = _widened(self), lift(self._party, by)._raw
        for at in range(amount.width):
            value = select(self._condition(amount.cut(at, 1, False)), moved(value, 1 << at), value)
        return value

    def __lshift__(self, by: Number) -> Secret:
        def step(value: Secret, places: int) -> Bits:
            zeros = self._party.constant(b"", places)
            return zeros.join([value._raw]).cut(0, value.bits, False)

        return self._shifted(by, step)

    def __rshift__(self, by: Number) -> Secret:
        return self._shifted(by, lambda value, at: value._raw.cut(at, value.bits, value.signed))

    def __rlshift__(self, other: SupportsIndex) -> Secret:
        return lift(self._party, other) << self

    def __rrshift__(self, other: SupportsIndex) -> Secret:
        return lift(self._party, other) >> self

    def __lt__(self, other: Number) -> Secret:
        left, right, signed = aligned(self, lift(self._party, other))
        less = left.less(right)
        return self._condition(less.xor(left.xor(right).cut(left.width - signed, 1, False)))

    def __gt__(self, other: Number) -> Secret:
        return lift(self._party, other) < self

    def __le__(self, other: Number) -> Secret:
        return ~(self > other)

    def __ge__(self, other: Number) -> Secret:
        return ~(self < other)

    def __eq__(self, other: Number) -> Secret:  # type: ignore[override]
        left, right, _ = aligned(self, lift(self._party, other))
        return self._condition(left.xor(right).is_zero())

    def __ne__(self, other: Number) -> Secret:  # type: ignore[override]
        return ~(self == other)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a secret cannot steer `if`, `and`, `or`, `min` or `max`; "
            "use party.where(condition, a, b), and & | ~ on conditions"
        )

    def __index__(self) -> NoReturn:
        raise TypeError("a secret is no plain number; index a party.array, or use party.reveal")

    def __repr__(self) -> str:
        return f"Secret(bits={self.bits}, signed={self.signed})"


Number: TypeAlias = Secret | SupportsIndex
_Operator: TypeAlias = Callable[[Secret, Number], Secret]
