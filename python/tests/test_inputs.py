"""Lists and tables as users bring them give their values, or an error."""

import collections
import subprocess
import sys

import numpy
import pandas
import pytest

from veilram import InvalidInputError, mpc

FIELDS = {"age": 8, "pay": 64}
PEOPLE = pandas.DataFrame({"pay": numpy.array([2**63 + 1, 5], dtype="uint64"), "age": [30, 40]})
RECORDS = [{"age": 30, "pay": 2**63 + 1}, {"age": 40, "pay": 5}]
Person = collections.namedtuple("Person", ["pay", "age"])


def revealed(make):
    return mpc.run_local(lambda party, _: party.reveal(make(party)))[0]


def written(party):
    array = party.array(2, FIELDS)
    array.write_many(pandas.DataFrame({"at": [1, 0]}), PEOPLE)
    return array


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda party: party.input_list(0, pandas.DataFrame([10, 20, 30])), [10, 20, 30]),
        (lambda party: party.input_list(0, pandas.Series([10, 20], index=[1, 0])), [10, 20]),
        (lambda party: party.input_list(0, PEOPLE, FIELDS), RECORDS),
        (lambda party: party.input_list(0, pandas.DataFrame([[40, 5]]), FIELDS), RECORDS[1:]),
        (lambda party: party.array(2, FIELDS, PEOPLE, owner=0), RECORDS),
        (lambda party: party.socs_array(0, PEOPLE, FIELDS)[1], RECORDS[1]),
        (written, RECORDS[::-1]),
        (lambda party: party.input(0, pandas.Series({"pay": 5, "age": 40}), FIELDS), RECORDS[1]),
        (lambda party: party.input(0, Person(5, 40), FIELDS), RECORDS[1]),
        (
            lambda party: party.array((2, 2), init=pandas.DataFrame([[5, 6], [7, 8]]), owner=0),
            [[5, 6], [7, 8]],
        ),
    ],
)
def test_a_table_gives_its_values_and_never_its_labels(make, expected):
    assert revealed(make) == expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda party: party.input_list(0, pandas.DataFrame([[1, 2]])), "2 columns"),
        (lambda party: party.input_list(0, {0: 10, 1: 20}), "not a dict"),
        (lambda party: party.input_list(0, {10, 20}), "not a set"),
        (lambda party: party.input_list(0, PEOPLE, {"age": 8, "wage": 64}), "fields"),
        (lambda party: party.input_list(0, PEOPLE[["age", "pay", "age"]], FIELDS), "one name"),
        (lambda party: party.array((1, 2), init=[{0: 10, 1: 20}], owner=0), "not a dict"),
        (lambda party: party.array(2, init={0: 10, 1: 20}), "not a dict"),
        (lambda party: party.socs_array(0, RECORDS[0], FIELDS), "not a dict"),
        (lambda party: party.array(2).write_many([0, 1], {0: 10, 1: 20}), "not a dict"),
        (lambda party: party.where(1, [1, 2], {0: 10, 1: 20}), "not a dict"),
        (lambda party: party.publish(0, [{1: "one"}]), "strings for keys"),
        (lambda party: party.publish(0, PEOPLE), "DataFrame cannot be published"),
    ],
)
def test_what_would_be_misread_is_refused(make, cause):
    with pytest.raises(InvalidInputError, match=cause):
        revealed(make)


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_a_missing_number_is_refused(dtype):
    with pytest.raises(TypeError, match="integer"):
        revealed(lambda party: party.input_list(0, pandas.Series([1, None], dtype=dtype)))


def test_a_list_that_does_not_fit_in_memory_is_refused():
    program = """if True:
        import resource, veilram
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        veilram.mpc.run_local(lambda party, _: party.input_list(0, [0] * 2**14, bits=2**14))
    """
    outcome = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert outcome.returncode == 1 and "MB of memory" in outcome.stderr


def test_signs_in_a_dict_are_refused():
    with pytest.raises(InvalidInputError, match="not a dict"):
        revealed(lambda party: party.array(1, FIELDS, signed={"age": False, "pay": True}))


def test_rows_of_an_array_behave_as_lists():
    def count(party, _):
        cube = party.array((2, 3, 2), 8)
        with pytest.raises(IndexError):
            cube[2]
        return len([cell for plane in cube for row in plane for cell in row])

    assert mpc.run_local(count)[0] == 12
