"""Loops that data bounds."""

from dataclasses import replace

import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper import ops, spec, verify
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.driver.cache import key_of
from pysuper.driver.options import Options

KEYS = 4096
SHORT = np.array([1, 130, 257], np.int32)


def attend(q, k, v, seen):
    return ops.softmax(np.where(seen, q @ k.mT, -np.inf)) @ v


def prefix(q, k, v, table, lengths):
    return attend(q, k, v, np.arange(KEYS) < lengths[:, None, None])


def window(q, k, v, table, lengths):
    key, last = np.arange(KEYS), lengths[:, None, None] - 1
    return attend(q, k, v, ~(key > last) & (key > last - 100))


def pages(q, k, v, table, lengths):
    return prefix(q, *(each[table].reshape(3, KEYS, 32) for each in (k, v)), table, lengths)


def examples_for(function):
    cache = spec((3 * KEYS // 16, 16, 32) if function is pages else (3, KEYS, 32), "float16")
    return [spec((3, 4, 32), "float16"), cache, cache, spec((3, KEYS // 16), "int32"), SHORT]


@pytest.mark.parametrize("function", [prefix, window, pages])
def test_tiles_past_a_length_are_not_read(function):
    examples = examples_for(function)
    best, arrays = optimized(function, *examples), drawn(examples[:4], integers=700)
    short = assert_agrees(best, function, *arrays, SHORT)
    assert short[0].footprint_bytes < 0.15 * sum(each.nbytes for each in arrays)
    assert_agrees(best, function, *arrays, np.array([KEYS, 0, 2**31 - 1], np.int32))


def test_the_cost_follows_the_examples_or_ref_input():
    *arrays, _ = examples_for(prefix)
    unknown, full = spec(3, "int32"), np.full(3, KEYS, np.int32)
    times = [pysuper.estimate(prefix, *arrays, lengths) for lengths in (SHORT, full, unknown)]
    assert times[0] < times[1] == times[2]
    for keywords, lengths, assumed in [
        ({}, unknown, "leaves all, for want of examples"),
        ({"ref_input": [*drawn(arrays), SHORT]}, full, "192 on average and 320 at most, as in the examples"),
    ]:
        report = pysuper.superoptimize(prefix, *arrays, lengths, target="a100", **keywords).report
        assert any(assumed in each for each in report.verification)


def test_only_similar_lengths_share_a_result_in_the_cache():
    graph, options = pysuper.trace(prefix, *examples_for(prefix)), Options(DEVICES["a100"], cache=True)
    keys = [key_of(graph, options, [*examples_for(prefix)[:4], x]) for x in (SHORT, SHORT + 9, SHORT * 9)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("function", [prefix, window, pages])
def test_a_limit_that_is_too_tight_by_one_is_rejected(function):
    stage = Search(pysuper.trace(function, *examples_for(function)).kn, DEVICES["a100"]).best().steps[0].stage
    (program,), (loop,) = stage.launches[0].programs, stage.launches[0].programs[0].loops
    assert len(loop.limits) == 1 + (function is window)
    for limit in loop.limits:
        tighter = replace(limit, offset=limit.offset + (-1 if limit.last else 1))
        launch = replace(
            stage.launches[0], programs=(program.replace(loops=[replace(loop, limits=(tighter,))]),)
        )
        with pytest.raises(verify.Rejected, match="skips what lies beyond"):
            verify.check_stage(replace(stage, launches=(launch, *stage.launches[1:])))
