"""Each kind of defect is caught, and what only looks like one is not."""

import numpy as np
import pytest
from sim.compilers import edited, fault_of, handwritten, nvrtc_file, small_integers

from pysuper import sim

COUNT = 1313
X = small_integers(0, COUNT, np.float32, 1000)
EXPECTED = {
    "ring": np.pad(X, (0, -COUNT % 64)).reshape(-1, 64).sum(0),
    "rotate": X[((np.arange(64) ^ 1) + COUNT) % 64],
    "hand_over": np.concatenate([np.zeros(32), X[:-1].reshape(-1, 32).sum(0)]),
    "last_block": X[:256].reshape(4, 64).sum(0),
}


def run(ptx, entry):
    out = np.zeros(64, np.float32)
    return fault_of(ptx, entry, 4 if entry == "last_block" else 1, 64, [X, out, np.int32(COUNT)]), out


def damaged(entry, old, new, occurrence):
    head, name, rest = nvrtc_file("synchronized.cu").partition(f".entry {entry}(")
    return head + name + edited(rest, old, new, occurrence)


@pytest.mark.parametrize("entry", EXPECTED)
def test_the_undamaged_kernels_are_right(entry):
    fault, out = run(nvrtc_file("synchronized.cu"), entry)
    assert fault is None
    np.testing.assert_array_equal(out, EXPECTED[entry])


@pytest.mark.parametrize(
    ("entry", "old", "new", "occurrence", "kind"),
    [
        ("ring", "cp.async.wait_group 1", "cp.async.wait_group 2", 0, "async_hazard"),
        ("ring", "cp.async.wait_group", "//", 0, "async_hazard"),
        ("ring", "cp.async.commit_group", "//", 1, "async_hazard"),
        ("ring", "bar.sync", "//", 0, "race"),
        ("rotate", "bar.sync", "//", 0, "race"),
        ("rotate", "bar.sync", "//", 1, "race"),
        ("rotate", "bar.sync \t0", "bar.warp.sync -1", 0, "race"),
        ("rotate", "bar.warp.sync", "//", 0, "race"),
        ("hand_over", "bar.arrive 1, 64;", "", 0, "deadlock"),
        ("hand_over", "bar.sync 1, 64", "bar.arrive 1, 64", 0, "race"),
        ("hand_over", "bar.sync 2, 64", "bar.sync 2, 96", 0, "deadlock"),
        ("last_block", "membar.gl", "//", 0, "race"),
        ("last_block", "membar.gl", "//", 1, "race"),
        ("last_block", "membar.gl", "membar.cta", 0, "race"),
        ("last_block", "bar.sync", "//", 0, "race"),
    ],
)
def test_damage_is_caught(entry, old, new, occurrence, kind):
    assert run(damaged(entry, old, new, occurrence), entry)[0] == kind


PROLOGUE = """.shared .align 16 .b8 slots[256]; .local .align 4 .b8 scratch[8];
    mov.u32 %r0, %tid.x; mul.wide.u32 %d0, %r0, 4; add.u64 %d0, %d0, out; setp.eq.u32 %p0, %r0, 0;"""
STORE = "st.global.b32 [%d0], %r1;"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("st.shared.b32 [slots], %r0;", "race"),
        ("st.shared.b32 [slots], 7; st.global.b32 [out], 7;", None),
        ("st.global.b32 [out], %r0;", "race"),
        ("st.volatile.global.b32 [out], %r0; red.global.add.u32 [out], 1;", None),
        ("red.global.add.u32 [out], 1; ld.global.b32 %r1, [out];", "race"),
        ("ld.global.b32 %r1, [out]; @%p0 st.global.b32 [out], 1;", "race"),
        ("add.u32 %r1, %r0, slots; st.shared.b8 [%r1], %r0; ld.shared.b8 %r2, [%r1];", None),
        ("st.global.b32 [%d0+4], 1;", "out_of_bounds"),
        ("@%p0 ld.global.b8 %r1, [out+-1];", "out_of_bounds"),
        ("ld.shared.b32 %r1, [slots+256];", "out_of_bounds"),
        ("ld.local.b32 %r1, [scratch+8];", "out_of_bounds"),
        ("ld.b32 %r1, [0];", "out_of_bounds"),
        ("@%p0 cp.async.cg.shared.global [slots], [out+4096], 16, 0;", None),
        ("ld.global.v2.b32 {%r1, %r2}, [out+4];", "misaligned"),
        ("st.shared.b16 [slots+1], 0;", "misaligned"),
        (STORE, "uninitialized"),
        ("ld.shared.b32 %r1, [slots]; mul.lo.u32 %r1, %r1, 0;" + STORE, "uninitialized"),
        ("ld.local.b32 %r1, [scratch];" + STORE, "uninitialized"),
        ("ld.shared.b32 %r1, [slots]; selp.b32 %r1, 5, %r1, 1;" + STORE, None),
        ("mov.b32 %r1, {7, %h0}; and.b32 %r1, %r1, 65535;" + STORE, None),
        ("mov.b32 %r1, {7, %h0}; dp2a.lo.u32.u32 %r1, %r0, %r1, 0;" + STORE, None),
        ("mov.b32 %r1, {7, %h0}; dp2a.hi.u32.u32 %r1, %r0, %r1, 0;" + STORE, "uninitialized"),
        ("ld.global.b32 %r1, [%d5];", "uninitialized"),
        ("@%p5 exit;", "uninitialized"),
        ("again: ld.volatile.global.b32 %r1, [out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra again;", "deadlock"),
        ("@%p0 mbarrier.init.shared.b64 [slots], 2; bar.sync 0; @%p0 mbarrier.arrive.shared.b64 _, [slots];"
         "again: mbarrier.try_wait.parity.shared.b64 %p1, [slots], 0; @!%p1 bra again;", "deadlock"),
        ("mbarrier.arrive.shared.b64 _, [slots];", "uninitialized"),
    ],
)  # fmt: skip
def test_a_small_defect_has_its_kind(body, kind):
    assert fault_of(handwritten(PROLOGUE + body), "k", 1, 64, [np.zeros(64, np.int32)]) == kind


def test_a_read_is_remembered_through_many_later_ones():
    body = """@%p0 st.shared.b32 [slots], 1; bar.sync 0; setp.lt.u32 %p1, %r0, 32; mov.u32 %r2, 0;
        again: ld.shared.b32 %r1, [slots]; @%p1 exit; bar.warp.sync -1;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 50; @%p2 bra again; st.shared.b32 [slots], 2;"""
    assert fault_of(handwritten(PROLOGUE + body), "k", 1, 64, [None]) == "race"


def test_a_fault_names_the_block_thread_address_and_line():
    ptx = handwritten(
        "mov.u32 %r0, %ctaid.y; mul.wide.u32 %d0, %r0, 16; add.u64 %d0, %d0, out;\nst.b32 [%d0], 1;"
    )
    with pytest.raises(
        sim.Fault, match=r"block \(0, 2, 0\), thread \(0, 0, 0\), PTX line 7.*byte 32 of"
    ) as caught:
        sim.launch(ptx, "k", (1, 5), 1, [np.zeros(8, np.int32)])
    assert caught.value.line == 7 and str(caught.value).endswith("st.b32 [%d0], 1;")
