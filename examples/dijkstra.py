"""Party 0 has a road map. Party 1 learns the distances from a place that party 0 does not learn.

The numbers of places and of edges are public. Each step either takes the nearest place from a
heap or follows one edge, and nobody learns which.
"""

from collections.abc import Sequence
from typing import Any

from veilram import mpc

Edge = tuple[int, int, int]
FAR = 2**32 - 1
EDGE = {"to": 16, "length": 24, "is_last": 1}


def as_rows(places: int, edges: Sequence[Edge]) -> tuple[list[Edge], list[int]]:
    """Each place's edges side by side, and where they start. A loop ends every place's rows."""
    rows: list[Edge] = []
    starts = []
    for place in range(places):
        starts.append(len(rows))
        rows += [(to, length, False) for source, to, length in edges if source == place]
        rows.append((place, 0, True))
    return rows, starts


def dijkstra(party: mpc.Party, mine: Any) -> Any:
    own_rows, own_starts = as_rows(*mine) if party.me == 0 else ([], [])
    count, places = party.publish(0, (len(own_rows), len(own_starts)))
    rows = party.array(count, EDGE, init=own_rows, owner=0)
    starts = party.array(places, init=own_starts, owner=0)
    distances, nearest = party.array(places, init=FAR), party.heap(count, key_bits=32, bits=16)

    source = party.input(1, mine, bits=16)
    distances[source] = 0
    nearest.push(0, source)
    row, here, is_between = party.constant(0), party.constant(FAR), party.constant(1, bits=1)
    # A place is pushed whenever it gets nearer. Passing over an outdated item takes a step too.
    for _ in range(2 * count - places):
        distance, place = nearest.pop(when=is_between)
        is_outdated = is_between & (distance != distances[place])
        row, here = party.where(is_between, (starts[place], distance), (row + 1, here))
        # Sums are exact, so without this the row would be taken to grow with every step.
        row = row.resize(32)
        edge = rows[row]
        further, known = here + edge.length, distances[edge.to]
        is_nearer = (further < known) & ~is_outdated
        distances[edge.to] = party.where(is_nearer, further, known)
        nearest.push(further.resize(32), edge.to, when=is_nearer)
        is_between = edge.is_last | is_outdated
    found = party.reveal(distances, to=1)
    return found and [None if distance == FAR else distance for distance in found]


def plain(places: int, edges: Sequence[Edge], source: int) -> list[int | None]:
    """By Bellman and Ford."""
    known = {source: 0}
    for start, to, length in list(edges) * places:
        if start in known and known[start] + length < known.get(to, FAR):
            known[to] = known[start] + length
    return [known.get(place) for place in range(places)]


if __name__ == "__main__":
    roads = [(0, 1, 7), (0, 2, 9), (1, 2, 1), (2, 3, 4), (1, 3, 9), (4, 0, 2)]
    distances = mpc.run_local(dijkstra, [(5, roads), 0])[1]
    assert distances == plain(5, roads, 0)
    print(distances)
