"""The report admits a bad result."""

import numpy as np
import pytest
from small_programs import best, with_workspace

import pysuper
from pysuper import spec
from pysuper.devices import DEVICES
from pysuper.driver.limits import Limits
from pysuper.driver.options import Options
from pysuper.driver.run import start_search

H100 = DEVICES["h100"]


def limit_of(function, *examples, allow_tf32=False):
    plan = start_search(pysuper.trace(function, *examples), Options(H100, allow_tf32=allow_tf32)).best()
    limit = Limits(H100, allow_tf32).of_plan(plan)
    assert limit.microseconds <= plan.microseconds
    return limit


def report_of(function, *examples, **options):
    return pysuper.superoptimize(
        function, *examples, target="h100", measure=False, cache=False, **options
    ).report


def tflops(limit):
    assert limit.bound_by == "arithmetic"
    return limit.flops / (limit.microseconds - H100.launch_microseconds) / 1e6


def test_the_workspace_is_shown_and_kept(tmp_path):
    result = best(with_workspace)
    assert result.report.workspace_bytes == result.executable.workspace.nbytes > 0
    assert "of workspace" in " ".join(str(result.report).split())
    result.save(tmp_path / "result")
    assert pysuper.load(tmp_path / "result").report == result.report


@pytest.mark.parametrize(
    "expert", [lambda x, w: np.einsum("tk,tnk->tn", x, w), lambda x, w: (x[:, None] * w).sum(-1)]
)
def test_a_gathered_product_counts_at_the_rate_of_the_tensor_cores(expert):
    def mixture(x, router, w):
        return expert(x, w[np.argmax(x @ router, -1)])

    limit = limit_of(
        mixture, *(spec(each, "bfloat16") for each in [(16384, 2048), (2048, 8), (8, 2048, 2048)])
    )
    assert limit.flops == pytest.approx(2 * 16384 * 2048 * (2048 + 8), rel=0.01)
    assert tflops(limit) == pytest.approx(H100.tensor_tflops)


@pytest.mark.parametrize(
    ("dtype", "wide", "allow_tf32", "rate"),
    [
        ("float16", "float32", False, 1),
        ("int8", "int32", False, 2),
        ("float32", "float32", True, 1 / 2),
        ("float32", "float32", False, 1 / 6),
    ],
)
def test_the_rate_is_the_best_that_the_operands_allow(dtype, wide, allow_tf32, rate):
    x = spec((8192, 8192), dtype)
    limit = limit_of(lambda x, w: x.astype(wide) @ w.astype(wide), x, x, allow_tf32=allow_tf32)
    assert tflops(limit) == pytest.approx(rate * H100.tensor_tflops)


def test_work_that_a_mask_or_a_better_order_saves_is_not_counted():
    x, thin = spec((4096, 4096), "float16"), spec((4096, 16), "float16")
    assert limit_of(lambda a, b: np.tril(a) @ b, x, x).flops < 0.6 * 2 * 4096**3
    assert limit_of(lambda a, b, c: a @ b @ c, x, x, thin).flops == 2 * 2 * 4096 * 4096 * 16


def test_a_product_that_is_computed_again_is_issued_work_and_gets_a_line():
    shapes = (1024, 512), (512, 512), (512, 4096)
    examples = [spec(each, "float16") for each in shapes]
    report = report_of(lambda x, a, b: np.tanh(x @ a) @ b, *examples, max_workspace=0, fix={0: {"n": 64}})
    assert report.limit.flops == 2 * 1024 * 512 * (512 + 4096) < report.issued_flops / 3
    (line,) = report.advice
    assert line.startswith("program_0 takes") and "repeat a product" in line and "raise max_workspace" in line
    assert line[:60] in str(report)


def test_a_float32_product_is_told_of_tf32():
    x = spec((1024, 1024), "float32")
    assert "allow_tf32=True" in report_of(np.matmul, x, x).advice[0]


def test_launches_near_their_limits_do_not_hide_a_large_value_between_them():
    x = spec((4096,), "float32")
    report = report_of(lambda x: pysuper.stored(np.tanh(x[:, None] * x)).sum(1), x)
    (line,) = report.advice
    assert line.startswith("the plan takes") and "float32[4096, 4096]" in line


def test_a_good_result_gets_no_advice():
    assert not report_of(np.exp, spec((1 << 22,), "float32")).advice
