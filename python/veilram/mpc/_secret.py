"""Secret integers, with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, SupportsIndex, TypeAlias

from .. import _native
from .._errors import InvalidInputError
from .._native import Bits
from . import _bounds
from ._bounds import Bounds, check_growth, checked_bits, width_for


def is_bool(value: Any) -> bool:
    """Whether it is a bool of Python's or of NumPy's."""
    return isinstance(value, bool) or (getattr(value, "dtype", None) == "bool" and not value.shape)


def plain(value: Any) -> int:
    """Turns an int, a bool, or one of NumPy's, into an int."""
    if type(value) is int:
        return value
    return int(value) if is_bool(value) else operator.index(value)


def plain_index(index: Any, length: int) -> int:
    if not -length <= plain(index) < length:
        raise IndexError(f"an index is out of range for a length of {length}")
    return plain(index) % length


def to_integer(secret: Secret, shown: bytes) -> int:
    """Returns the number that a reveal of this secret has given."""
    number = int.from_bytes(shown, "little")
    return number - (secret.signed and number >> (secret.bits - 1) << secret.bits)


def lift(party: _native.Party, value: Number) -> Secret:
    """A plain number becomes a secret that is just wide enough."""
    if isinstance(value, Secret):
        if value._party is not party:
            raise InvalidInputError("this secret belongs to another party or another run")
        return value
    number = plain(value)
    bits = checked_bits(width_for((number, number)))
    raw = party.constant(number.to_bytes(bits // 8 + 1, "little", signed=True), bits)
    return Secret(party, raw, number < 0, (number, number))


def _number_width(bounds: Bounds) -> int:
    """A number gets at least two bits, since one bit makes a condition, whose `~` is `not`."""
    bits = max(width_for(bounds), 2)
    check_growth(bits)
    return bits


def _logic(circuit: Callable[[Bits, Bits], Bits], a: Secret, b: Secret, bounds: Bounds) -> Secret:
    """Applies a circuit that works bit by bit. Two conditions give a condition."""
    bits = 1 if a._is_condition() and b._is_condition() else _number_width(bounds)
    return a._result(circuit(a._sized(bits), b._sized(bits)), bounds)


def select(condition: Secret, a: Secret, b: Secret) -> Secret:
    return _logic(condition._truth().select, a, b, _bounds.union(a._bounds, b._bounds))


def _either(a: Bits, b: Bits) -> Bits:
    return a.xor(b).xor(a.both(b))


def _and(a: Secret, b: Secret) -> Secret:
    return _logic(Bits.both, a, b, _bounds.of_and(a._bounds, b._bounds))


def _or(a: Secret, b: Secret) -> Secret:
    return _logic(_either, a, b, _bounds.of_bitwise(a._bounds, b._bounds))


def _xor(a: Secret, b: Secret) -> Secret:
    return _logic(Bits.xor, a, b, _bounds.of_bitwise(a._bounds, b._bounds))


def _add(a: Secret, b: Secret) -> Secret:
    bounds = a._bounds[0] + b._bounds[0], a._bounds[1] + b._bounds[1]
    bits = _number_width(bounds)
    return a._result(a._sized(bits).add(b._sized(bits)), bounds)


def _subtract(a: Secret, b: Secret) -> Secret:
    bounds = a._bounds[0] - b._bounds[1], a._bounds[1] - b._bounds[0]
    bits = _number_width(bounds)
    return a._result(a._sized(bits).subtract(b._sized(bits)), bounds)


def _multiply(a: Secret, b: Secret) -> Secret:
    bounds = _bounds.of_product(a._bounds, b._bounds)
    bits = _number_width(bounds)
    # Only an operand that may be negative has to be extended to the product's width.
    left, right = (x._sized(bits if x._bounds[0] < 0 else width_for(x._bounds)) for x in (a, b))
    return a._result(left.multiply(right, bits), bounds)


def _divide(a: Secret, b: Secret) -> tuple[Secret, Secret]:
    """Rounds down, as Python does. Dividing by a secret zero gives 0, and leaves the dividend."""
    if b._bounds == (0, 0):
        raise ZeroDivisionError("a secret is divided by zero")
    x, y = abs(a), abs(b)
    bits = _number_width(_bounds.union(x._bounds, y._bounds))
    both = x._sized(bits).divide(y._sized(bits))
    quotient, rest = (Secret(a._party, both.cut(at, bits, False), False) for at in (0, bits))
    if min(a._bounds[0], b._bounds[0]) < 0:
        differ, rest = a._is_negative() ^ b._is_negative(), select(a._is_negative(), -rest, rest)
        rounds = differ & (rest != 0)
        quotient = select(differ, select(rounds, ~quotient, -quotient), quotient)
        rest = select(rounds, rest + b, rest)
    if b._bounds[0] <= 0 <= b._bounds[1]:
        quotient = select(b, quotient, lift(a._party, 0))
    return (
        quotient._within(_bounds.of_quotient(a._bounds, b._bounds)),
        rest._within(_bounds.of_remainder(a._bounds, b._bounds)),
    )


def _moved_left(value: Secret, places: int) -> Secret:
    check_growth(places)
    bounds = value._bounds[0] << places, value._bounds[1] << places
    moved = value._party.constant(b"", places).join([value._raw])
    return value._result(moved.cut(0, _number_width(bounds), value.signed), bounds)


def _moved_right(value: Secret, places: int) -> Secret:
    places = min(places, value.bits)
    bounds = value._bounds[0] >> places, value._bounds[1] >> places
    return value._result(value._raw.cut(places, _number_width(bounds), value.signed), bounds)


def _shift(move: Callable[[Secret, int], Secret], value: Secret, by: Secret) -> Secret:
    least, most = by._bounds
    if least < 0:
        raise InvalidInputError(
            "a shift cannot be negative; if this one never is, use .resize(bits, signed=False)"
        )
    if least == most:
        return move(value, most)
    bounds = _bounds.union(move(value, least)._bounds, move(value, most)._bounds)
    for at in range(most.bit_length()):
        value = select(by._bit(at), move(value, 1 << at), value)
    return value._within(bounds)


def _comparable(a: Secret, b: Secret) -> tuple[Bits, Bits, bool]:
    """Returns both numbers at a width that holds either, and whether that is signed."""
    bounds = _bounds.union(a._bounds, b._bounds)
    return a._sized(width_for(bounds)), b._sized(width_for(bounds)), bounds[0] < 0


def _both_ways(method: Callable[[Secret, Secret], Secret]) -> tuple[_Operator, _Operator]:
    def forward(self: Secret, other: Number) -> Secret:
        return method(self, lift(self._party, other))

    def backward(self: Secret, other: Number) -> Secret:
        return method(lift(self._party, other), self)

    return forward, backward


class Secret:
    """An integer that no party knows. Its operators are exact, as those of Python's `int` are.

    A result is as wide as the public bounds of its operands demand, and only `resize` and storing
    in an array cut it. One unsigned bit, as a comparison gives, is a condition, whose `~` is `not`.
    """

    __slots__ = ("_bounds", "_party", "_raw", "_signed")
    # So that NumPy's numbers and pandas' columns leave the operation to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000
    #: The subclass that a result belongs to if an operand was a vector.
    _vector_class: ClassVar[type[Secret]]

    def __init__(self, party: _native.Party, raw: Bits, signed: bool, bounds: Bounds | None = None):
        """Use `party.input` or `party.constant`."""
        self._party, self._raw, self._signed = party, raw, signed
        self._bounds = bounds or _bounds.of_width(raw.width, signed)
        if raw.length is not None:
            self.__class__ = self._vector_class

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
        bits, signed = checked_bits(bits), self.signed if signed is None else bool(signed)
        whole = _bounds.of_width(bits, signed)
        fits = _bounds.union(whole, self._bounds) == whole
        return Secret(self._party, self._sized(bits), signed, self._bounds if fits else whole)

    def _sized(self, bits: int) -> Bits:
        return self._raw if bits == self._raw.width else self._raw.cut(0, bits, self._signed)

    def _result(self, raw: Bits, bounds: Bounds) -> Secret:
        return Secret(self._party, raw, bounds[0] < 0, bounds)

    def _within(self, bounds: Bounds) -> Secret:
        """The same number, which the caller knows to lie within `bounds`."""
        return self._result(self._sized(_number_width(bounds)), bounds)

    def _condition(self, raw: Bits) -> Secret:
        return Secret(self._party, raw, False, (0, 1))

    def _is_condition(self) -> bool:
        return self._raw.width == 1 and not self._signed

    def _truth(self) -> Bits:
        return self._raw if self.bits == 1 else self._raw.is_zero().invert()

    def _bit(self, at: int) -> Secret:
        return self._condition(self._raw.cut(at, 1, False))

    def _is_negative(self) -> Secret:
        return self._bit(self.bits - self.signed)

    __add__, __radd__ = _both_ways(_add)
    __sub__, __rsub__ = _both_ways(_subtract)
    __mul__, __rmul__ = _both_ways(_multiply)
    __and__, __rand__ = _both_ways(_and)
    __xor__, __rxor__ = _both_ways(_xor)
    __or__, __ror__ = _both_ways(_or)
    __floordiv__, __rfloordiv__ = _both_ways(lambda a, b: _divide(a, b)[0])
    __mod__, __rmod__ = _both_ways(lambda a, b: _divide(a, b)[1])
    __lshift__, __rlshift__ = _both_ways(lambda a, b: _shift(_moved_left, a, b))
    __rshift__, __rrshift__ = _both_ways(lambda a, b: _shift(_moved_right, a, b))

    def __divmod__(self, other: Number) -> tuple[Secret, Secret]:
        return _divide(self, lift(self._party, other))

    def __rdivmod__(self, other: Number) -> tuple[Secret, Secret]:
        return _divide(lift(self._party, other), self)

    def __pow__(self, exponent: SupportsIndex) -> Secret:
        if plain(exponent) < 0:
            raise InvalidInputError("an exponent cannot be negative")
        check_growth((max(map(abs, self._bounds)).bit_length() - 1) * plain(exponent))
        power = lift(self._party, 1)
        for digit in f"{plain(exponent):b}":
            power = power * power * self if digit == "1" else power * power
        return power

    def __neg__(self) -> Secret:
        return 0 - self

    def __pos__(self) -> Secret:
        return self

    def __abs__(self) -> Secret:
        low, high = self._bounds
        magnitude = select(self._is_negative(), -self, self) if low < 0 else self
        return magnitude._within((max(low, -high, 0), max(-low, high)))

    def __invert__(self) -> Secret:
        if self._is_condition():
            return self._condition(self._raw.invert())
        bounds = ~self._bounds[1], ~self._bounds[0]
        return self._result(self._sized(_number_width(bounds)).invert(), bounds)

    def __lt__(self, other: Number) -> Secret:
        left, right, signed = _comparable(self, lift(self._party, other))
        less = left.less(right)
        if signed:
            less = less.xor(left.xor(right).cut(left.width - 1, 1, False))
        return self._condition(less)

    def __gt__(self, other: Number) -> Secret:
        # The operator would give a vector on its right the first turn, and so come back here.
        return Secret.__lt__(lift(self._party, other), self)

    def __le__(self, other: Number) -> Secret:
        return ~(self > other)

    def __ge__(self, other: Number) -> Secret:
        return ~(self < other)

    def __eq__(self, other: Number) -> Secret:  # type: ignore[override]
        left, right, _ = _comparable(self, lift(self._party, other))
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
