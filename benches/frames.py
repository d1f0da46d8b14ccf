"""Sorts and joins from Python, from the inputs to the reveal, beside SPU's sort."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy
import pandas
from report import against_peer, figure, header, mebibytes, row

from veilram import mpc

REGIONS = [f"region {number}" for number in range(60)]
Job = tuple[Callable[[mpc.Party, Any], Any], list[Any], Callable[[Any], bool]]


def numbers(count: int) -> Any:
    return numpy.random.default_rng(1).integers(0, 2**32, count)


def sort(count: int) -> Job:
    given = numbers(count)

    def program(party: mpc.Party, mine: Any) -> Any:
        return party.reveal(party.input_vector(0, mine, bits=32).sort())

    return program, [given, None], lambda found: bool((found == numpy.sort(given)).all())


def join(count: int) -> Job:
    """Four in five of the keys match."""
    draw, keys = numpy.random.default_rng(1), [f"{at}@example.org" for at in range(2 * count)]
    staff = pandas.DataFrame({"email": keys[:count], "region": draw.choice(REGIONS, count)})
    cents = draw.integers(0, 10**6, count)
    pay = pandas.DataFrame({"email": keys[count // 5 :][:count], "pay": cents / 100})

    def program(party: mpc.Party, mine: Any) -> Any:
        left = party.frame(0, mine, {"email": mpc.Text(), "region": mpc.Category(REGIONS)})
        right = party.frame(1, mine, {"email": mpc.Text(), "pay": mpc.Decimal(2)})
        groups = left.merge(right, on="email").groupby("region")
        return party.reveal(groups.agg(n=("pay", "count"), total=("pay", "sum")))

    def is_right(found: Any) -> bool:
        groups = staff.merge(pay.assign(pay=cents)).groupby("region")["pay"].agg(["count", "sum"])
        ours = sorted((one["region"], one["n"], one["total"] * 100) for one in found)
        return ours == list(groups.itertuples(name=None))

    return program, [staff, pay], is_right


def measure(job: str, count: int, parties: int, rtt: float) -> dict[str, float]:
    program, inputs, is_right = {"sort": sort, "join": join}[job](count)
    start = time.perf_counter()
    results = mpc.run_local(
        lambda party, mine: (program(party, mine), party.stats), [*inputs, None][:parties], rtt=rtt
    )
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if not is_right(results[0][0]):
        sys.exit("a wrong answer")
    return {
        "seconds": seconds,
        "bytes": sum(stats["bytes"] for _, stats in results),
        "rounds": max(stats["rounds"] for _, stats in results),
        "memory": 1024 * peak,
    }


def spu_seconds(count: int) -> float:
    """ABY3 in a ring of 64 bits. Its three parties are threads that pass messages in memory."""
    import jax.numpy
    from spu import libspu
    from spu.utils import simulation

    given = (numbers(count) - 2**31).astype("i4")
    start = time.perf_counter()
    parties = simulation.Simulator.simple(3, libspu.ProtocolKind.ABY3, libspu.FieldType.FM64)
    found = simulation.sim_jax(parties, jax.numpy.sort)(given)
    seconds = time.perf_counter() - start
    if not (found == numpy.sort(given)).all():
        sys.exit("a wrong answer of SPU")
    return seconds


def apart(*arguments: Any) -> Any:
    """Each job has a process of its own, so that its memory can be measured."""
    printed = subprocess.check_output([sys.executable, __file__, json.dumps(arguments)], text=True)
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    header("Work", "Parties", "Round trip", "Seconds", "Rounds", "Sent by all", "Memory of all")
    seconds = {}
    for job, count, parties, rtt in [
        ("sort", 2**17, 3, 0),
        ("sort", 2**22, 3, 0),
        ("sort", 2**17, 2, 0),
        ("join", 3000, 3, 0),
        ("join", 3000, 3, 0.03),
        ("join", 3000, 2, 0),
        ("join", 10**6, 3, 0),
    ]:
        found = apart(job, count, parties, rtt)
        seconds[job, count, parties] = found["seconds"]
        work = f"Sorting {count:,} numbers" if job == "sort" else f"A join of {count:,} rows a side"
        sizes = mebibytes(found["bytes"]), mebibytes(found["memory"])
        row(work, parties, f"{figure(1e3 * rtt)} ms", found["seconds"], found["rounds"], *sizes)
    theirs = apart(2**17)
    row(f"SPU 0.9.5, sorting {2**17:,} numbers", 3, "0 ms", theirs, "", "", "")
    against_peer("Sorting among three", "SPU", theirs / seconds["sort", 2**17, 3])


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        given = json.loads(sys.argv[1])
        print(json.dumps(measure(*given) if len(given) > 1 else spu_seconds(*given)))
