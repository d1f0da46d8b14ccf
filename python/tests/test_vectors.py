"""Vectors, bulk accesses, the dictionary and the heap, against plain Python."""

import collections
import heapq
import operator
import random

import numpy
import pytest

from veilram import FullError, InvalidInputError, mpc

both = pytest.mark.parametrize("parties", [2, 3])


def run(program, parties, *inputs):
    return mpc.run_local(program, [*inputs, None, None, None][:parties])[0]


def drawn(seed, count, bits, signed):
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    draw = random.Random(seed)
    return [
        draw.choice([low, high, 0, *(draw.randint(low, high) for _ in "ab")]) for _ in range(count)
    ]


@pytest.mark.parametrize("operation", [operator.lt, operator.add, operator.floordiv])
def test_independent_operations_share_their_rounds(operation):
    def program(party, count):
        a, b = (party.input_list(owner, range(1 + owner, count + 1 + owner)) for owner in (0, 1))
        results = party.reveal([operation(x * 7, y) for x, y in zip(a, b, strict=True)])
        assert results == [operation((at + 1) * 7, at + 2) for at in range(count)]
        return party.stats["rounds"]

    one, many = (max(mpc.run_local(program, [count] * 3)) for count in (1, 100))
    assert many <= one + 3


def test_the_messages_do_not_depend_on_a_plain_number_or_on_what_was_dropped():
    def program(party, constant):
        x = party.input(0, 5)
        kept = [x * party.constant(constant), x + 1][: party.me]
        party.reveal(x < party.constant(constant))
        return len(kept), party.stats["bytes"]

    assert mpc.run_local(program, [1 << 31] * 3) == mpc.run_local(program, [(1 << 32) - 1] * 3)


@both
@pytest.mark.parametrize(
    ("count", "bits", "signed"),
    [
        (0, 5, True),
        (1, 1, False),
        (65, 70, True),
        (300, 32, False),
        (300, 17, True),
        (70, 64, False),
    ],
)
def test_vectors_compute_as_python_does(parties, count, bits, signed):
    xs, ys = (drawn(seed, count, bits, signed) for seed in (count, bits))
    functions = [operator.add, operator.sub, operator.mul, operator.lt, operator.eq, operator.xor]
    functions += [
        lambda x, y: 3 - abs(x) * 5,
        lambda x, y: x >> 3,
        lambda x, y: x // (abs(y) % 9 + 1),
    ]

    for compare in operator.gt, operator.le, operator.ge, operator.lt, operator.ne:
        functions.append(lambda x, y, compare=compare: compare(x, 1) * 2 + compare(0, y))

    def program(party, mine):
        x, y = (party.input_vector(owner, mine, bits, signed) for owner in (0, 1))
        results = [function(x, y) for function in functions]
        results += [party.where(x < y, x, party.constant(1)), x.sort(), x[::-1], x[2:9]]
        extremes = [x.min(), x.max(), x.argmin(), x.argmax(), x[-1]] if count else []
        return party.reveal([results, x.shuffle(), (x * y).sum(), extremes, list(x)])

    results, shuffled, total, extremes, listed = run(program, parties, xs, ys)
    expected = [list(map(function, xs, ys)) for function in functions]
    expected += [
        [x if x < y else 1 for x, y in zip(xs, ys, strict=True)],
        sorted(xs),
        xs[::-1],
        xs[2:9],
    ]
    assert [result.tolist() for result in results] == expected
    assert sorted(shuffled.tolist()) == sorted(xs) and (count < 60 or shuffled.tolist() != xs)
    assert (total, listed) == (sum(map(operator.mul, xs, ys)), xs)
    if count:
        assert extremes == [min(xs), max(xs), xs.index(min(xs)), xs.index(max(xs)), xs[-1]]


@pytest.mark.parametrize(("parties", "count"), [(2, 3000), (3, 700_001)])
def test_long_vectors_are_sorted_and_multiplied(parties, count):
    numbers = numpy.random.default_rng(20).integers(-(2**20), 2**20, count)

    def program(party, mine):
        x = party.input_vector(0, mine, 22, signed=True)
        return party.reveal([x.sort(), x * x, x.sum(), x[x]], to=1)

    first, (ordered, squares, total, taken) = mpc.run_local(program, [numbers] * parties)[:2]
    assert first is None and total == numbers.sum()
    assert (ordered == numpy.sort(numbers)).all() and (squares == numbers**2).all()
    assert (
        taken == numpy.where((numbers >= 0) & (numbers < count), numbers[numbers % count], 0)
    ).all()


@both
@pytest.mark.parametrize("count", [3, 2000])
@pytest.mark.parametrize("scheme", ["scan", "auto"])
def test_bulk_accesses_act_as_single_ones_in_order(parties, count, scheme):
    indexes, values = drawn(1, count, 8, True), drawn(2, count, 9, True)

    def program(party, mine):
        at, given = (party.input_vector(owner, mine, 8 + owner, True) for owner in (0, 1))
        sums = party.array(100, 20, init=range(100), scheme=scheme, signed=True)
        sums.add_many(at, given)
        sums.add_many([5, at[0], 5], 1)
        latest = party.array((10, 10), {"value": 9, "mark": 1}, signed=["value"])
        latest.write_many((at >> 3, at & 7), {"value": given, "mark": 1}, when=given & 1)
        found = latest.read_many((at >> 3, at & 7))
        return party.reveal([sums, sums.read_many(at), sums.read_many(list(at)), found.value])

    sums, latest = dict(enumerate(range(100))), {}
    for index, value in [*zip(indexes, values, strict=True), (5, 1), (indexes[0], 1), (5, 1)]:
        if index in sums:
            sums[index] += value
    latest = {
        at: value for at, value in zip(indexes, values, strict=True) if value & 1 and 0 <= at < 80
    }
    all_sums, by_vector, by_list, found = run(program, parties, indexes, values)
    assert all_sums == list(sums.values())
    assert by_vector.tolist() == by_list == [sums.get(index, 0) for index in indexes]
    assert found.tolist() == [latest.get(index, 0) for index in indexes]


def test_a_large_histogram_takes_few_rounds():
    values = drawn(3, 20_000, 10, False)

    def program(party, mine):
        counts = party.array(1024)
        counts.add_many(party.input_vector(0, mine, 10), 1)
        return party.reveal(counts), party.stats["rounds"]

    counts, rounds = run(program, 3, values)
    assert counts == numpy.bincount(values).tolist() and rounds < 5000


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda party, x: x + x[1:], "one vector has 3 numbers, and the other 2"),
        (lambda party, x: party.array(9)[x], "read_many"),
        (lambda party, x: x[x > 1], "conditions"),
        (lambda party, x: party.array(9).write_many(x > 1, 0), "conditions"),
        (lambda party, x: x[:0].min(), "empty"),
        (lambda party, x: party.input_vector(0, numpy.array([-1, 2])), "does not fit"),
        (lambda party, x: party.input_vector(0, [256], 8), "does not fit"),
        (lambda party, x: party.reveal(x.sort() if party.me else x.shuffle()), "steps"),
        (lambda party, x: party.reveal((x + party.me % 2 + 2).sort()), "steps"),
        (lambda party, x: party.dict(5, key_bits=8)[x[0]], "may not fit"),
    ],
)
@both
def test_misuse_is_named(parties, misuse, cause):
    with pytest.raises(InvalidInputError, match=cause):
        run(lambda party, _: misuse(party, party.input_vector(0, [1, 2, 3])), parties)


@pytest.mark.parametrize(("parties", "capacity"), [(2, 12), (3, 12), (3, 300)])
def test_a_dictionary_acts_as_pythons(parties, capacity):
    draw = random.Random(capacity)
    steps = [
        (draw.randrange(-6, 6) << 40, draw.randrange(99), draw.randrange(4)) for _ in range(80)
    ]

    def program(party, mine):
        seen, answers = party.dict(capacity, signed_keys=True), []
        fields = {"key": 50, "value": 7, "action": 2}
        for key, value, action in party.input_list(0, mine, fields, ["key"]):
            answers += [seen.get(key, 1000), seen.contains(key), seen.pop(key, when=action == 0)]
            seen.set(key, value, when=action > 1)
        return party.reveal(answers)

    model, expected = {}, []
    for key, value, action in steps:
        expected += [model.get(key, 1000), key in model, model.get(key, 0)]
        model = {k: v for k, v in model.items() if action or k != key} | (
            {key: value} if action > 1 else {}
        )
    assert run(program, parties, steps) == expected


@pytest.mark.parametrize(("parties", "capacity"), [(2, 1), (2, 30), (3, 14), (3, 3000)])
def test_a_heap_acts_as_pythons(parties, capacity):
    draw, model, steps, expected = random.Random(capacity), [], [], []
    for key in draw.sample(range(-99, 99), 90):
        pushes = len(model) < capacity and draw.random() < (0.9 if len(steps) < 45 else 0.1)
        pops = draw.random() < (0.2 if len(steps) < 45 else 0.9)
        steps.append((key, pushes, pops))
        if pushes:
            heapq.heappush(model, (key, key + 99))
        expected.append([heapq.heappop(model) if pops and model else (0, 0), len(model)])

    def program(party, mine):
        heap, answers = party.heap(capacity, 8, 8, signed_keys=True), []
        for key, pushes, pops in party.input_list(0, mine, {"k": 8, "a": 1, "b": 1}, ["k"]):
            heap.push(key, key + 99, when=pushes)
            answers.append([heap.pop(when=pops), heap.count()])
        return party.reveal(answers)

    assert run(program, parties, steps) == expected


@both
@pytest.mark.parametrize("kind", ["dict", "heap"])
def test_an_overflow_ends_the_run_before_a_reveal(parties, kind):
    shown = collections.Counter()

    def program(party, _):
        made = getattr(party, kind)(3)
        for key in range(4):
            (made.set if kind == "dict" else made.push)(key, 1)
            shown[party.reveal(party.constant(key))] += 1

    with pytest.raises(FullError, match="capacity of 3"):
        run(program, parties)
    assert sorted(shown) == [0, 1, 2]


def test_an_estimate_is_that_of_the_link_and_saves_nothing(tmp_path, capsys):
    def program(party, mine):
        counts = party.array(64)
        counts.add_many(party.input_vector(0, mine, 6), 1)
        counts.save(tmp_path / "counts")
        return party.stats

    inputs = [[5] * 150, None, None]
    expected = mpc.estimate_program(program, inputs, rtt=0.004)
    assert not (tmp_path / "counts").exists()
    real = mpc.run_local(program, inputs, rtt=0.004, progress=expected)
    assert sum(each["bytes"] for each in real) == pytest.approx(expected["bytes"], rel=0.1)
    assert max(each["rounds"] for each in real) == pytest.approx(expected["rounds"], rel=0.2)
    assert expected["seconds"] > expected["rounds"] * 0.002
    assert "% computing for" in capsys.readouterr().err
