"""Secret indexes from Python among three parties, beside MPyC's secure list."""

import random
import subprocess
import sys
import time
from collections import Counter
from typing import Any

from report import against_peer, figure, header, row

from veilram import mpc

ENTRIES, MANY = 1024, 100_000
generator = random.Random(1)
VALUES = [generator.getrandbits(63) for _ in range(MANY)]
INDEXES = [generator.randrange(MANY) for _ in range(MANY)]


def check(holds: bool) -> None:
    if not holds:
        sys.exit("a wrong answer")


def single_reads(party: mpc.Party, _: Any) -> float:
    array = party.array(ENTRIES, 64, VALUES[:ENTRIES], owner=0)
    plain = [index % ENTRIES for index in INDEXES[:2000]]
    indexes, start = party.input_list(1, plain, bits=10), time.perf_counter()
    for index, at in zip(indexes, plain, strict=True):
        check(party.reveal(array[index]) == VALUES[at])
    return (time.perf_counter() - start) / len(plain)


async def mpyc_reads(runtime: Any) -> None:
    await runtime.start()
    number = runtime.SecInt(64)
    values = runtime.input([number(value) for value in VALUES[:ENTRIES]], senders=0)
    plain = [index % ENTRIES for index in INDEXES[:30]]
    indexes = runtime.input([number(index) for index in plain], senders=1)
    await runtime.gather(values + indexes)
    array, start = runtime.seclist(values), time.perf_counter()
    for index, at in zip(indexes, plain, strict=True):
        check(await runtime.output(array[index]) == VALUES[at])
    print((time.perf_counter() - start) / len(plain))
    await runtime.shutdown()


def mpyc_party() -> None:
    import asyncio

    from mpyc.runtime import mpc as runtime

    # MPyC itself would listen on every interface.
    loop = asyncio.get_event_loop()
    listen: Any = loop.create_server
    loop.create_server = lambda *given, **more: listen(*given, host="127.0.0.1", **more)  # type: ignore[method-assign]
    runtime.run(mpyc_reads(runtime))


def mpyc_seconds() -> float:
    line = [sys.executable, __file__, "--no-log", *(f"-P127.0.0.1:{11365 + at}" for at in range(3))]
    parties = [subprocess.Popen([*line, f"-I{me}"], stdout=subprocess.PIPE) for me in range(3)]
    return [float(party.communicate()[0]) for party in parties][0]


def histogram(party: mpc.Party, _: Any) -> None:
    counts = party.array(MANY, bits=32)
    counts.add_many(party.input_vector(0, INDEXES, bits=17), 1)
    expected = Counter(INDEXES)
    check(party.reveal(counts) == [expected[at] for at in range(MANY)])


def batched_read(party: mpc.Party, _: Any) -> None:
    array = party.array(MANY, 64, VALUES, owner=0)
    found = party.reveal(array.read_many(party.input_vector(1, INDEXES, bits=17)))
    check(found.tolist() == [VALUES[at] for at in INDEXES])


def main() -> None:
    ours, theirs = mpc.run_local(single_reads, [None] * 3)[0], mpyc_seconds()
    header("Work", "Veilram", "MPyC 0.11, with gmpy2")
    row("A read of 1,024 entries of 64 bits", *(f"{figure(1e3 * s)} ms" for s in (ours, theirs)))
    for work, program in [
        ("One batched read of 100,000 indexes", batched_read),
        ("Counting 100,000 values into 100,000 bins, by `add_many`", histogram),
    ]:
        start = time.perf_counter()
        mpc.run_local(program, [None] * 3)
        row(work, f"{figure(time.perf_counter() - start)} s", "")
    against_peer("A secret index in Python", "MPyC", theirs / ours)


if __name__ == "__main__":
    mpyc_party() if "--no-log" in sys.argv else main()
