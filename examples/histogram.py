"""Party 0 has values. Party 1 learns how often one of them occurs, and party 0 not which."""

from collections.abc import Sequence
from typing import Any

from veilram import mpc

BINS = 1000


def histogram(party: mpc.Party, mine: Any) -> Any:
    counts = party.array(BINS, bits=32)
    for value in party.input_list(0, mine, bits=10):
        counts[value] += 1
    return party.reveal(counts[party.input(1, mine, bits=10)], to=1)


def plain(values: Sequence[int], wanted: int) -> int:
    return values.count(wanted)


if __name__ == "__main__":
    values = [3, 7, 3, 999, 3]
    found = mpc.run_local(histogram, [values, 3])[1]
    assert found == plain(values, 3)
    print(f"3 occurs {found} times")
