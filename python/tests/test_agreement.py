"""Parties that take different steps get an error, and never a result or a saved share."""

import os

import pytest

from veilram import InvalidInputError, mpc


def add_or_subtract(party, odd):
    a, b = party.input(0, 5000), party.input(1, 300)
    return (a - b if odd else a + b).resize(32, signed=False)


def swapped_operands(party, odd):
    a, b = party.input(0, 5000), party.input(1, 300)
    return a < b if odd else b < a


def another_array(party, odd):
    arrays = party.array(4), party.array(4)
    arrays[odd][0] = 5
    return arrays[0][0]


def another_update(party, odd):
    array, values = party.array(4), party.input_list(0, [1, 2])
    array.update(0, lambda _: values[odd])
    return array[0]


def another_socs_value(party, odd):
    array, values = party.socs_array(0, [1, 2]), party.input_list(0, [3, 4])
    array[0] = values[odd]
    return array[0]


MISTAKES = [
    add_or_subtract,
    swapped_operands,
    another_array,
    another_update,
    another_socs_value,
    lambda party, odd: party.input(0, 1000) >> 1 + odd,
    lambda party, odd: party.input(0, 1000) < 900 + odd,
    lambda party, odd: party.input_list(0, [10, 20])[odd],
    lambda party, odd: party.input(0, 100, bits=8, signed=bool(odd)),
    lambda party, odd: party.input(0, 200, bits=8).resize(8, signed=odd),
    lambda party, odd: party.input(0, (1, 2), dict.fromkeys("ba" if odd else "ab", 8)).a,
    lambda party, odd: party.random() * 3 if odd else party.random(),
]


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("odd_ones", [[0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
def test_nothing_is_revealed(mistake, odd_ones):
    shown = []
    with pytest.raises(InvalidInputError, match="different steps"):
        mpc.run_local(lambda party, odd: shown.append(party.reveal(mistake(party, odd))), odd_ones)
    assert shown == []


@pytest.mark.parametrize("parties", [2, 3])
def test_a_party_that_names_another_audience_is_shown_nothing(parties):
    shown = []

    def program(party, _):
        shown.append(party.reveal(party.input(0, 7), to=party.me))

    with pytest.raises(InvalidInputError, match="different steps"):
        mpc.run_local(program, [None] * parties)
    assert shown == []


@pytest.mark.parametrize("parties", [2, 3])
def test_saved_shares_stay_as_they_were(parties, tmp_path):
    def spoil(party, _):
        array = party.load(tmp_path)
        array[0] += 4 + party.me
        array.save(tmp_path)

    mpc.run_local(lambda party, _: party.array(1, init=100).save(tmp_path), [None] * parties)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InvalidInputError, match="different steps"):
        mpc.run_local(spoil, [None] * parties)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_use_its_parents_masks():
    def program(party, _):
        secret, status = party.input(0, 6), None
        if party.me == 0:
            child = os.fork()
            if child == 0:
                try:
                    party.input(1, None)
                except InvalidInputError as error:
                    os._exit(7 if "forked" in str(error) else 1)
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status, party.reveal(secret * 7)

    assert mpc.run_local(program, [None] * 3)[0] == (7, 42)
