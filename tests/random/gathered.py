"""Random programs with gathered products. They are too small for a grouping to pay, so it is forced."""

import math
from unittest import mock

from pysuper.driver import forms
from pysuper.rewrites.grouping import worth
from tests.random.oracle import check
from tests.random.programs import Builder, Program
from tests.random.steps import STEPS, WEIGHTS


def gathered_product(p):
    x, groups, columns = p.operand("fffi", rank=2), p.between(2, 6), p.between(2, 5)
    shape = x.shape[: p.between(1, x.ndim - 1)]
    if p.chance(0.3):
        ends = p.input((groups - 1,), "int32", (0, shape[0] + 1))
        side = p.choice(["left", "right"])
        ids = f"np.searchsorted(np.sort({ends}), np.arange({shape[0]}, like={x}), {side!r})"
        shape = shape[:1]
    else:
        ids = p.input(shape, p.choice(["int32", "int64", "int8"]), (-groups, groups))
    rows, own = "abcde"[: x.ndim - 1], "abcde"[: len(shape)]
    result = "".join(p.sample([*rows, "n"], x.ndim)).replace("b", "" if p.chance(0.2) else "b")
    w = p.shaped((groups, columns, x.shape[-1]), x)
    return f"np.einsum('{rows}k,{own}nk->{result}', {x}, {w}[{ids}])"


def program_with_gathered_products(random):
    """Gathered products among the statements of any other random program."""
    builder = Builder(random)
    for step in random.choices([*STEPS, gathered_product], [*WEIGHTS, sum(WEIGHTS) / 2], k=8):
        builder.attempt(step)
    names = [each.name for each in builder.statements]
    return Program(tuple(builder.inputs), tuple(builder.statements), ()).returning(*names[-3:])


def check_grouped(program, target="a100"):
    with (
        mock.patch.multiple(worth, LEAST_TERMS=0, LEAST_MEASURED_SHARING=0, LEAST_ASSUMED_SHARING=0),
        mock.patch.multiple(forms, WORTHWHILE=math.inf, REWRITES=(), MOST_VARIED_SCHEDULES=0),
    ):
        return check(program, target) if program.outputs else 0
