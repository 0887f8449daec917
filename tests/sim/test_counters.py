"""Each count, on kernels small enough to count by hand."""

import numpy as np
import pytest
from sim.compilers import handwritten

from pysuper import sim


def count(body, stride=0, blocks=1, threads=32):
    """%r1 and %d0 are the thread's addresses in shared and global memory, `stride` bytes from the next's."""
    prologue = f""".shared .align 128 .b8 slots[8192]; mov.u32 %r0, %tid.x;
        mad.lo.u32 %r1, %r0, {stride}, slots; mad.wide.u32 %d0, %r0, {stride}, out;"""
    return sim.launch(handwritten(prologue + body), "k", blocks, threads, [np.zeros(8192, np.uint8)])


@pytest.mark.parametrize(
    ("access", "stride", "wavefronts", "ideal"),
    [
        ("ld.shared.b32 %r2, [%r1];", 4, 1, 1),
        ("ld.shared.b32 %r2, [%r1];", 0, 1, 1),
        ("st.shared.b8 [%r1], 0;", 1, 1, 1),
        ("st.shared.b32 [%r1], 0;", 8, 2, 1),
        ("ld.shared.b32 %r2, [%r1];", 128, 32, 1),
        ("ld.shared.b64 %d1, [%r1];", 8, 2, 2),
        ("ld.shared.v2.b64 {%d1, %d2}, [%r1];", 64, 16, 4),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];", 144, 2, 2),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];", 128, 16, 2),
        ("cp.async.cg.shared.global [%r1], [%d0], 16, 0;", 16, 4, 4),
    ],
)
def test_wavefronts(access, stride, wavefronts, ideal):
    counters = count(access, stride)
    assert (counters.shared_wavefronts, counters.ideal_shared_wavefronts) == (wavefronts, ideal)


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (4, 4), (8, 8), (64, 32)])
def test_sectors_add_up_over_blocks_but_the_footprint_does_not(stride, sectors):
    counters = count("ld.global.b32 %r2, [%d0]; st.global.b32 [%d0+4096], 1;", stride, blocks=3)
    assert [block.global_sectors for block in counters.blocks] == [2 * sectors] * 3
    assert (counters.global_sectors, counters.footprint_bytes) == (6 * sectors, 64 * sectors)
    assert counters.global_load_bytes == counters.global_store_bytes == 3 * 128


def test_instructions_count_once_a_warp_even_if_predicated_off():
    assert count("setp.ne.u32 %p0, %r0, %r0; @%p0 trap;", threads=33).warp_instructions == 2 * 7


LOAD = "ld.global.b32 %r{}, [%d0];"
USE = "add.u32 %r9, %r{}, 1;"
COPY = "cp.async.ca.shared.global [%r1+{}], [%d0], 4; cp.async.commit_group;"


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        (LOAD.format(2), 0),
        (LOAD.format(2) + LOAD.format(3) + USE.format(2) + USE.format(3), 1),
        (LOAD.format(2) + USE.format(2) + LOAD.format(3) + USE.format(3), 2),
        (LOAD.format(2) + "mov.b32 {%h0, %h1}, %r2;" + LOAD.format(3) + USE.format(3), 1),
        (COPY.format(0) + COPY.format(128) + "cp.async.wait_group 1; cp.async.wait_group 0;", 1),
        (COPY.format(0) + "cp.async.wait_all;" + COPY.format(128) + "cp.async.wait_all;", 2),
    ],
)
def test_round_trips(body, trips):
    assert count(body, 4).round_trips == trips
