"""Parties as processes, failures, and Ctrl-C."""

import random
import runpy
import signal
import subprocess
import sys
import time

import pytest
from conftest import ROOT, command, write_peers

from veilram import VeilramError, mpc

PARTY = """
import sys
from veilram import mpc
def program(party, me):
    if sys.argv[2] == "fail" and me == 1:
        raise KeyError("a secret")
    return party.reveal(party.input(0, 20) + party.input(1, 22))
me = int(sys.argv[1])
print(mpc.run(program, me, peers="peers.toml", identity=f"{me}.key", timeout=600))
"""


def python(*arguments):
    line = [sys.executable, "-u", "-c", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("parties", [2, 3])
def test_processes_compute_together_and_an_exception_ends_all(parties):
    write_peers(parties)

    def run(how):
        return [
            one.communicate(timeout=60) for one in [python(PARTY, me, how) for me in range(parties)]
        ]

    assert run("well") == [("42\n", "")] * parties
    for me, (_, said) in enumerate(run("fail")):
        assert ("a secret" in said) == (me == 1)
        assert me == 1 or "party 1 has called the run off" in said


def test_a_local_run_raises_the_cause_and_programs_must_match():
    with pytest.raises(ZeroDivisionError):
        mpc.run_local(lambda party, mine: party.reveal(party.input(2, 1 // mine)), [1, 1, 0])
    with pytest.raises(VeilramError):
        mpc.run_local(lambda party, mine: mine and party.reveal(party.random()), [0, 1])


@pytest.mark.parametrize(
    "call",
    [
        "mpc.run_local(lambda p, _: p.array(10**4, 64, scheme='scan')[[p.random()] * 10**6])",
        "mpc.run(print, peers='peers.toml', identity='0.key', timeout=600)",
        "Table.connect('demo/client.toml', timeout=600)",
    ],
)
def test_ctrl_c_ends_a_long_call_while_other_threads_run(call):
    write_peers(2)
    command("table init demo --capacity 9 --value-size 9 --local --base-port 20990")
    child = python(
        "import signal, threading; from veilram import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"threading.Timer(1, print, ['alive']).start(); {call}"
    )
    try:
        assert child.stdout.readline() == "alive\n"
        time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    finally:
        child.kill()


@pytest.mark.parametrize("parties", [2, 3])
def test_the_examples_agree_with_the_plain_algorithms(parties):
    generator = random.Random(parties)

    def rows(count, *bounds):
        return [tuple(generator.randrange(bound) for bound in bounds) for _ in range(count)]

    values, edges = [value for (value,) in rows(50, 4)], rows(20, 9, 9, 30)
    items = rows(5, 9, 4, 99)
    for name, inputs, plain in [
        ("histogram", [values, 2], (values, 2)),
        ("dijkstra", [(9, edges), 4], (9, edges, 4)),
        ("knapsack", [items, (7, 4)], (items, (7, 4))),
    ]:
        example = runpy.run_path(ROOT / f"examples/{name}.py", run_name="__main__")
        found = mpc.run_local(example[name], [*inputs, None][:parties])[1]
        assert found == example["plain"](*plain)
