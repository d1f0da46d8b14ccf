"""Party 0 has items, and party 1 a van with limits of weight and volume.

Both learn the greatest value that fits. The number of items and the bounds below are public.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from veilram import mpc

WEIGHTS, VOLUMES = 8, 6


def knapsack(party: mpc.Party, mine: Any) -> Any:
    best = party.array((WEIGHTS, VOLUMES), bits=24)
    for item in party.input_list(0, mine, {"weight": 8, "volume": 8, "value": 16}):
        for weight, volume in itertools.product(range(WEIGHTS)[::-1], range(VOLUMES)[::-1]):
            fits = (item.weight <= weight) & (item.volume <= volume)
            without = best[weight, volume]
            taken = best[weight - item.weight, volume - item.volume] + item.value
            best[weight, volume] = party.where(fits & (taken > without), taken, without)
    van = party.input(1, mine, {"weight": 8, "volume": 8})
    return party.reveal(best[van.weight, van.volume])


def plain(items: Sequence[tuple[int, int, int]], van: tuple[int, int]) -> int:
    """By trying every subset."""
    loads = [(0, 0, 0)]
    for weight, volume, value in items:
        loads += [(w + weight, v + volume, total + value) for w, v, total in loads]
    return max(total for weight, volume, total in loads if weight <= van[0] and volume <= van[1])


if __name__ == "__main__":
    goods, limits = [(3, 2, 50), (4, 1, 40), (2, 3, 45), (1, 1, 10)], (7, 5)
    value = mpc.run_local(knapsack, [goods, limits])[0]
    assert value == plain(goods, limits)
    print(f"the best load is worth {value}")
