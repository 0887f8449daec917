"""`launch` itself: arguments, sampling, threads, interruption, and PTX that it must refuse."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
from sim.compilers import fault_of, handwritten

import pysuper
from pysuper import sim

MARK_BLOCK = handwritten("mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, out; st.global.b32 [%d0], 1;")
FOR_EVER = handwritten("again: bra again;")


def test_only_the_chosen_blocks_of_a_huge_grid_run():
    out = np.zeros(8, np.int32)
    counters = sim.launch(MARK_BLOCK, "k", (2**20, 1000), 32, [out], blocks=[5, (2, 999)])
    assert out.nonzero()[0].tolist() == [2, 5] and len(counters.blocks) == 2


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_lowest_faulty_block_is_reported_on_any_number_of_threads(threads):
    with pytest.raises(sim.Fault, match=r"block \(300, 0, 0\)"):
        sim.launch(MARK_BLOCK, "k", 1000, 32, [np.zeros(300, np.int32)], threads=threads)


def test_an_array_keeps_its_host_alignment_and_spans_its_elements():
    base = np.zeros(64, np.uint64)
    view = base[1:9:2]
    ptx = handwritten("st.global.u64 [out+48], out;")
    sim.launch(ptx, "k", 1, 1, [view])
    assert base[7] % 256 == view.ctypes.data % 16
    assert fault_of(ptx, "k", 1, 1, [view[:3]]) == "out_of_bounds"


def test_a_loop_without_end_is_stopped():
    with pytest.raises(sim.Fault, match="raise instruction_limit"):
        sim.launch(FOR_EVER, "k", 4, 64, [None], instruction_limit=10_000)


def test_a_signal_interrupts_a_launch():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            sim.launch(FOR_EVER, "k", 4, 64, [None], instruction_limit=2**60)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"entry": "other"}, "no entry named 'other'; it has k"),
        ({"args": []}, "takes 1 arguments, not 0"),
        ({"args": [3]}, "np.int32"),
        ({"args": [np.int32(3)]}, "has 4 bytes"),
        ({"args": [np.frombuffer(bytes(8), np.int32)]}, "read-only"),
        ({"grid": 0}, "grid needs an integer from 1"),
        ({"grid": 2**30}, "choose some with blocks="),
        ({"block": (64, 32)}, "at most 1024 threads"),
        ({"shared_bytes": 2**20}, "shared memory"),
        ({"cluster": 2}, "does not divide"),
        ({"blocks": [(1, 0)]}, "outside the grid"),
        ({"ptx": handwritten("frobnicate.b32 %r0;")}, "line 6.*does not know this instruction"),
        ({"ptx": handwritten("add.oddly.u32 %r0, 1, 2;")}, "modifier .oddly"),
        ({"ptx": handwritten("add.u32 %r0, 1;")}, "too few operands"),
        ({"ptx": handwritten("add.u64 %r0, 1, 2;")}, "%r0 is too narrow"),
        ({"ptx": handwritten("bra nowhere;")}, "no label nowhere"),
        ({"ptx": handwritten("trap;")}, "traps"),
        ({"ptx": handwritten("{" * 100_000)}, "nested too deeply"),
        ({"ptx": MARK_BLOCK[:-20]}, "ends"),
    ],
)
def test_a_bad_launch_names_its_problem(changes, problem):
    arguments = {"ptx": MARK_BLOCK, "entry": "k", "grid": 1, "block": 1, "args": [np.zeros(1, np.int32)]}
    with pytest.raises(pysuper.Error, match=problem):
        sim.launch(**arguments | changes)


def test_the_example_in_the_manual(capsys):
    page = (Path(__file__).parents[2] / "docs" / "executor.md").read_text()
    example, printed = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    exec(example, {})
    assert capsys.readouterr().out == printed
