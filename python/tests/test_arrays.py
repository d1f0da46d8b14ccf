"""Arrays against lists."""

import random
import shutil
from pathlib import Path

import numpy
import pytest
from conftest import ROOT

from veilram import InvalidInputError, NotFoundError, TamperedError, mpc

SCHEMES = [(2, "scan"), (2, "sqrt"), (2, "circuit"), (3, "scan"), (3, "giga"), (3, "dpf")]


@pytest.mark.parametrize(("parties", "scheme"), SCHEMES)
@pytest.mark.parametrize("shape", [(70,), (3, 5), (2, 4, 3)])
def test_random_accesses_agree_with_numpy(parties, scheme, shape):
    def program(party, _):
        generator = random.Random(len(shape))
        model = numpy.arange(numpy.prod(shape)).reshape(shape) - 9
        init = model if party.me == 1 else None
        array = party.array(shape, 20, init, scheme, signed=True, owner=1)

        def index():
            plain = tuple(generator.randrange(-1, length + 1) for length in shape)
            parts = [party.input(0, at, 8, signed=True) for at in plain]
            if 0 <= plain[0] < shape[0] and generator.random() < 0.3:
                parts[0] = plain[0]
            is_inside = all(0 <= at < length for at, length in zip(plain, shape, strict=True))
            return tuple(parts), plain if is_inside else None

        def expected(plain):
            return model[plain] if plain else 0

        for turn in range(8):
            steps = [index() for _ in range(4)]
            values = [generator.randrange(-999, 999) for _ in steps]
            indexes = [secret for secret, _ in steps]
            assert party.reveal(array[indexes]) == [expected(plain) for _, plain in steps]
            array[indexes[0]] = values[0]
            old = array.update(indexes[1], lambda _, new=values[1]: new)
            array.write_many(indexes[2:], values[2:], when=[party.constant(turn % 2), True])
            for at, ((_, plain), value) in enumerate(zip(steps, values, strict=True)):
                assert at != 1 or party.reveal(old) == expected(plain)
                if plain and (at != 2 or turn % 2):
                    model[plain] = value
        assert party.reveal(array[1]) == model[1].tolist()
        return party.reveal(array), model.tolist(), array.scheme

    for found, model, chosen in mpc.run_local(program, [None] * parties):
        assert (found, chosen) == (model, scheme)


def test_records_come_from_numpy_and_from_secrets():
    rows = numpy.array([(1, -2), (3, -4)], dtype=[("a", "u1"), ("b", "i4")])

    def program(party, mine):
        widths = {"b": 70, "a": 3}
        private = party.array(2, widths, mine, signed={"b"}, owner=0)
        mixed = party.array(2, widths, [private[1], {"a": 7, "b": -1}], signed={"b"})
        one = party.input(1, 1, bits=1)
        mixed[one] = party.where(one, private[0], mixed[one])
        grid = party.array((2, 2), init=9)
        grid[one][0] += mixed[0].a
        return party.reveal({"mixed": mixed, "grid": grid}, to=1)

    mixed = [{"b": -4, "a": 3}, {"b": -2, "a": 1}]
    assert mpc.run_local(program, [rows, None]) == [
        None,
        {"mixed": mixed, "grid": [[9, 9], [12, 9]]},
    ]


@pytest.mark.parametrize("parties", [2, 3])
def test_socs_arrays_run_unchanged_through_several_set_ups(parties):
    def program(party, mine):
        array = party.socs_array(0, mine, bits=12, signed=True, accesses=3)
        picks = mine if party.me == 1 else [None] * 3
        array[picks[0]] = array[picks[1]] + 100
        found = array.access(picks, [5, 6, 7], [False, False, party.me == 1])
        return party.reveal([found, array.read_many(picks)])

    inputs = [[10, -20, 30, 40], [3, 1, 1], None][:parties]
    assert mpc.run_local(program, inputs)[0] == [[80, -20, -20], [80, 7, 7]]


def save(party, first):
    party.array(300, 64, [first * at for at in range(300)], "scan", signed=True).save("saved")


def load(party, _):
    return party.reveal(party.load("saved")[party.constant(299)])


@pytest.mark.parametrize("parties", [2, 3])
def test_shares_outlive_a_run_and_a_crash_while_saving(parties):
    nothing = [None] * parties
    with pytest.raises(NotFoundError):
        mpc.run_local(load, nothing)
    mpc.run_local(save, [0] * parties)
    own = Path("saved/party-1.shares")
    old = own.read_bytes()
    assert old.count(0) < 60 and own.stat().st_mode & 0o777 == 0o600
    mpc.run_local(save, [-2] * parties)
    new = own.read_bytes()

    own.write_bytes(old)
    with pytest.raises(TamperedError, match="another party lacks"):
        mpc.run_local(load, nothing)
    # Party 1 died before its renaming, and party 0 in the middle of a later saving.
    own.with_suffix(".new").write_bytes(new)
    Path("saved/party-0.new").write_bytes(b"half")
    assert mpc.run_local(load, nothing) == [-598] * parties
    assert own.read_bytes() == new
    own.write_bytes(new[:-40] + b"?" + new[-39:] + b"!")
    with pytest.raises(TamperedError):
        mpc.run_local(load, nothing)


@pytest.mark.parametrize(
    ("sample", "parties", "content"),
    [
        ("records", 3, [[{"a": 1, "b": -2}], [{"a": 3, "b": -4}]]),
        ("names", 3, [{"größe": 1, 'a "b"\n': 2**64 - 1}]),
        ("wide", 2, [[[-(2**129), 2**129 - 1]], [[0, -1]]]),
        # Party 1 died before its renaming, so it holds an older saving beside this one.
        ("interrupted", 2, [0, 128, 255]),
    ],
)
def test_shares_that_the_first_release_saved_open(sample, parties, content):
    shutil.copytree(ROOT / "python/tests/samples/shares-1" / sample, "saved")
    found = mpc.run_local(lambda party, _: party.reveal(party.load("saved")), [None] * parties)
    assert found == [content] * parties


def test_shares_of_three_parties_are_refused_by_two():
    shutil.copytree(ROOT / "python/tests/samples/shares-1/records", "saved")
    with pytest.raises(InvalidInputError, match="of 3"):
        mpc.run_local(load)


def test_the_estimate_is_near_the_cost():
    def program(party, _):
        array, index = party.array(500, 64, 1, "scan", accesses=20), party.random(9)
        for _ in range(10):
            array[index] = array[index]
        return party.stats["bytes"]

    expected = mpc.estimate(500, 64, accesses=20, scheme="scan")["bytes"]
    assert 0.8 < sum(mpc.run_local(program)) / expected < 1.25
