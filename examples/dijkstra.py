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


class Nearest:
    """A tournament tree, which is a heap whose entries stay in place."""

    def __init__(self, party: mpc.Party, places: int) -> None:
        self.party, self.depth = party, max(places - 1, 1).bit_length()
        empty = {"distance": FAR, "place": 0}
        self.tree = party.array(2 << self.depth, {"distance": 32, "place": 16}, init=empty)

    def set(self, place: mpc.Secret, distance: Any, when: Any) -> None:
        # An index out of range writes nothing.
        node = self.party.where(when, place + (1 << self.depth), FAR)
        best = mpc.Record({"distance": distance, "place": place})
        for _ in range(self.depth):
            self.tree[node] = best
            rival = self.tree[node ^ 1]
            best, node = self.party.where(rival.distance < best.distance, rival, best), node >> 1
        self.tree[node] = best


def dijkstra(party: mpc.Party, mine: Any) -> Any:
    own_rows, own_starts = as_rows(*mine) if party.me == 0 else ([], [])
    count, places = party.publish(0, (len(own_rows), len(own_starts)))
    rows = party.array(count, EDGE, init=own_rows, owner=0)
    starts = party.array(places, init=own_starts, owner=0)
    distances, nearest = party.array(places, init=FAR), Nearest(party, places)

    source = party.input(1, mine, bits=16)
    distances[source] = 0
    nearest.set(source, party.constant(0), when=True)
    row, here, is_between = party.constant(0), party.constant(FAR), party.constant(1, bits=1)
    for _ in range(count):
        top = nearest.tree[1]
        row, here = party.where(is_between, (starts[top.place], top.distance), (row + 1, here))
        # Sums are exact, so without this the row would be taken to grow with every step.
        row = row.resize(32)
        nearest.set(top.place, party.constant(FAR), when=is_between)
        edge = rows[row]
        further, known = here + edge.length, distances[edge.to]
        distances[edge.to] = party.where(further < known, further, known)
        nearest.set(edge.to, further.resize(32), when=further < known)
        is_between = edge.is_last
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
