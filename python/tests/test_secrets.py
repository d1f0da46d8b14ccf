"""Secret integers against Python's own."""

import operator
import random

import numpy
import pytest

from veilram import InvalidInputError, mpc

ARITHMETIC = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor"]
]
COMPARING = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def wrapped(number, bits, signed):
    half = signed << (bits - 1)
    return (number + half) % (1 << bits) - half


def draw(generator):
    bits, signed = generator.choice([1, 3, 8, 33, 64, 130]), generator.random() < 0.5
    edges = [0, 1, -1, 1 << (bits - 1), generator.getrandbits(bits), generator.getrandbits(bits)]
    return wrapped(generator.choice(edges), bits, signed), bits, signed


@pytest.mark.parametrize("parties", [2, 3])
def test_operators_agree_with_python(parties):
    def program(party, _):
        generator, results = random.Random(parties), []
        for turn in range(45):
            (x, *x_kind), (y, *y_kind), by = (
                draw(generator),
                draw(generator),
                generator.randrange(9),
            )
            a, b = party.input(0, x, *x_kind), party.input(1, y, *y_kind)
            for apply in ARITHMETIC + COMPARING:
                if y or apply not in (operator.floordiv, operator.mod):
                    results.append((apply(*[(a, b), (a, y), (x, b)][turn % 3]), apply(x, y)))
            amount = party.input(1, by, bits=4)
            ours = [-a, abs(a), ~a, a**3, a << by, a >> by, a << amount, a >> amount]
            inverse = 1 - x if x_kind == [1, False] else ~x
            theirs = [-x, abs(x), inverse, x**3, x << by, x >> by, x << by, x >> by]
            results += zip(ours, theirs, strict=True)
            results.append((party.where(a, b, a), y if x else x))
        for found, expected in results:
            assert party.reveal(found) == expected
        return len(results)

    assert min(mpc.run_local(program, [None] * parties)) > 900


def test_chains_of_operators_stay_exact():
    """Each result is an operand of later steps, so a bound that is too tight cuts a number."""
    steps = [
        *ARITHMETIC,
        lambda a, b: a >> (b & 3),
        lambda a, b: a << (b % 3),
        lambda a, b: abs(a) - 7,
        lambda a, b: ~(a + 0) // -3,
        lambda a, b: (a < b) - (a == b),
    ]

    def program(party, _):
        generator, results = random.Random(5), []
        for _ in range(120):
            numbers = [wrapped(generator.choice([0, 7, 8, 15, 5]), 4, s) for s in (True, False)]
            pool = [(party.input(0, x, 4, not at), x) for at, x in enumerate(numbers)]
            pool.append((plain := generator.choice([-5, -1, 1, 2, 8]), plain))
            for step in generator.choices(steps, k=6):
                (a, x), (b, y) = generator.choice(pool[:2] + pool[3:]), generator.choice(pool)
                if y or step not in (operator.floordiv, operator.mod):
                    pool.append((step(a, b), step(x, y)))
            results += pool[3:]
        assert party.reveal([found for found, _ in results]) == [plain for _, plain in results]

    mpc.run_local(program)


def test_a_sum_gains_the_logarithm_of_its_count_and_only_resize_and_arrays_cut():
    def program(party, _):
        total, cell = sum(party.input_list(0, [200] * 1000, bits=8)), party.array(1, bits=8)
        cell[0] = total
        zero, minus = party.input(1, 0, bits=8), party.input(1, -7, bits=8, signed=True)
        return total.bits, party.reveal([total, total.resize(8), cell[0], *divmod(minus, zero)])

    assert mpc.run_local(program)[0] == (18, [200_000, 64, 64, 0, -7])


def test_widths_and_conditions():
    def program(party, _):
        byte, small = party.constant(200, 8), party.constant(-3, 4, signed=True)
        values = party.input_list(0, numpy.array([1, 5, 9]), bits=8)
        counted = sum(value > numpy.int64(2) for value in values)
        return party.reveal(
            [byte + 100, byte + 1000, byte + small, counted, ~(byte > 1), numpy.int8(2) * small]
        )

    assert mpc.run_local(program)[0] == [300, 1200, 197, 2, 0, -6]


def test_arithmetic_on_conditions_has_room():
    def program(party, _):
        yes, record = party.constant(1) > 0, party.input(0, (1, 2), {"a": 4, "b": 4})
        three, other = party.where(yes, 3, 0), {"a": 1, "b": 3}
        values = yes * 2**100, three**2, three // 2 * 10, (three >> 1) * 8, -yes, yes << 9
        return party.reveal(value for value in (*values, record == record, record == other))

    assert mpc.run_local(program)[0] == [2**100, 9, 10, 8, -1, 512, 1, 0]


@pytest.mark.parametrize(
    ("misuse", "error", "cause"),
    [
        (lambda party: bool(party.random(1)), TypeError, "party.where"),
        (lambda party: [1, 2][party.random(1)], TypeError, "party.array"),
        (lambda party: party.random() + 0.5, TypeError, "float"),
        (lambda party: party.input(0, float("nan")), TypeError, "float"),
        (lambda party: party.random() == 1.0, TypeError, "float"),
        (lambda party: party.random() << party.random(), InvalidInputError, "resize"),
        (lambda party: party.random() ** 100_000, InvalidInputError, "resize"),
        (lambda party: 1 << party.random(3) - 1, InvalidInputError, "negative"),
        (lambda party: party.array(2) == party.array(2), TypeError, "entries"),
        (lambda party: party.array((2, 2))[0] != [0, 0], TypeError, "entries"),
        (lambda party: party.socs_array(0, [1]) == [1], TypeError, "entries"),
        (lambda party: party.reveal(party.socs_array(0, [1])), TypeError, "entries"),
        (lambda party: bool(party.input(0, [1], {"a": 1})), TypeError, "party.where"),
        (lambda party: party.array(2)[[True, False]], InvalidInputError, "mask"),
        (lambda party: party.random() // 0, ZeroDivisionError, "zero"),
        (lambda party: party.input(0, 256, bits=8), InvalidInputError, "8 unsigned bits"),
        (lambda party: party.input(0, -1, bits=8), InvalidInputError, "8 unsigned bits"),
        (lambda party: party.input(0, 128, 8, signed=True), InvalidInputError, "8 signed bits"),
        (lambda party: party.input(2, 0), InvalidInputError, "no party 2"),
        (lambda party: party.input(0, 0, bits=0), InvalidInputError, "not 0"),
        (lambda party: party.constant(2 + party.me), InvalidInputError, "different plain"),
        (lambda party: party.array(2, init=[None, 1][party.me]), InvalidInputError, "owner="),
        (
            lambda party: party.array(2).update(0, lambda old: old + party.input(1, 999, 8)),
            InvalidInputError,
            "8 unsigned bits",
        ),
        (lambda party: party.array(0), InvalidInputError, "shape"),
        (lambda party: party.array(4)[4], IndexError, "out of range"),
        (lambda party: party.array(4, scheme="giga"), InvalidInputError, "three parties"),
        (lambda party: party.array(4 + party.me), InvalidInputError, "same program"),
        (lambda party: party.array(2, init=[1, party.me]), InvalidInputError, "owner="),
        (lambda party: party.array(3, init=[1], owner=1), InvalidInputError, "shape"),
        (lambda party: party.array(1 << 31, 1 << 19), InvalidInputError, "memory"),
    ],
)
def test_misuse_names_its_cause(misuse, error, cause):
    with pytest.raises(error, match=cause):
        mpc.run_local(lambda party, _: misuse(party))


def test_a_secret_ends_with_its_run():
    old = mpc.run_local(lambda party, _: party.random())[0]
    with pytest.raises(InvalidInputError, match="over"):
        old * old
    with pytest.raises(InvalidInputError, match="another run"):
        mpc.run_local(lambda party, _: party.reveal(old))
