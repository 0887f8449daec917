"""The interpreter, one block at a time, against NumPy."""

import numpy as np
import pytest
from verify.proposals import programs_of, stage_of

import pysuper
from pysuper.verify import run_block, written_by

rng = np.random.default_rng(0)
CASES = {
    "a ragged product": (
        lambda x, w: np.tanh(x @ w),
        [rng.standard_normal(shape, np.float32) for shape in [(70, 19), (19, 130)]],
    ),
    "reversed and padded": (
        lambda x: np.pad(x, 2).T * 3,
        [rng.standard_normal((90, 80), np.float32)[::-1, ::2]],
    ),
    "a gather of integers": (
        lambda table, rows: table[rows] >> 1,
        [rng.integers(-128, 128, (50, 33), np.int8), rng.integers(-50, 50, 400)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_blocks_write_the_function_once_between_them(name):
    function, arrays = CASES[name]
    (program,) = programs_of(stage_of(function, *arrays))
    wanted = function(*arrays)
    got, writes = np.zeros(wanted.shape, wanted.dtype), np.zeros(wanted.shape, int)
    for block in range(program.blocks):
        run_block(program, block, [*arrays, got])
        np.add.at(writes, written_by(program, block)[len(arrays)], 1)
    assert (writes == 1).all()
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_block_past_the_grid_is_an_error():
    function, arrays = CASES["a ragged product"]
    (program,) = programs_of(stage_of(function, *arrays))
    with pytest.raises(pysuper.Error, match="no block"):
        written_by(program, program.blocks)
