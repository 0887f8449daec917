"""Fits a device's four constants to measured times, and gives the error on rows that were not used.

    python benchmarks/fit_cost_model.py gemm.csv attention.csv --device A100-SXM4-80GB --target a100

Each file is a CSV table with the columns `device`, `dtype` (bf16 or fp16) and `microseconds`, and either

    m, n, k                                                       for x[m, k] @ w[n, k].T, or
    batch, heads, kv_heads, q_len, kv_len, head_dim, causal       for attention.

The fit minimises the mean of |log(modelled / measured)|. Each of its steps searches every row again.
"""

import argparse
import csv
import dataclasses
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pysuper
from pysuper.devices import DEVICES, Device

Row = Mapping[str, str]

BOUNDS = {
    "launch_microseconds": (0.1, 50),
    "round_trip_microseconds": (0.05, 5),
    "memory_share": (0.1, 1),
    "tensor_share": (0.1, 1),
}
DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
ATTENTION = ("batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "causal")
# A library's short attention calls are mostly the write to its cache, and are far from what the GPU allows.
LEAST_KEYS = 1024
LEAST_ATTENTION_MICROSECONDS = 40
NUDGE = 0.1  # of a constant's logarithm, for a slope. The search's choices make smaller steps noisy.
LONGEST_STEP = 0.5
REWEIGHTINGS = 30
SMALL_ERROR = 0.01


class Timing(NamedTuple):
    graph: pysuper.Graph
    microseconds: float


def _product(row: Row) -> pysuper.Graph:
    m, n, k = (int(row[key]) for key in "mnk")
    x, w = (pysuper.spec((rows, k), DTYPES[row["dtype"]]) for rows in (m, n))
    return pysuper.trace(lambda x, w: x @ w.T, x, w)


def _attention(row: Row) -> pysuper.Graph:
    batch, heads, groups, queries, keys, depth, causal = (int(row[key]) for key in ATTENTION)

    def attention(q: Any, k: Any, v: Any) -> Any:
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(depth)
        if causal:
            is_seen = np.arange(queries, like=q)[:, None] + (keys - queries) >= np.arange(keys, like=q)
            scores = np.where(is_seen, scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    q = pysuper.spec((batch, groups, heads // groups, queries, depth), DTYPES[row["dtype"]])
    cache = pysuper.spec((batch, groups, 1, keys, depth), DTYPES[row["dtype"]])
    return pysuper.trace(attention, q, cache, cache)


def _is_telling(row: Row) -> bool:
    if "kv_len" not in row:
        return True
    return int(row["kv_len"]) >= LEAST_KEYS and float(row["microseconds"]) > LEAST_ATTENTION_MICROSECONDS


def read_timings(path: Path, device: str, source: str | None, count: int, seed: int) -> list[Timing]:
    """A random sample of a device's rows, in which no two are of one program."""
    with path.open(newline="") as file:
        table = csv.DictReader(file)
        columns = set(table.fieldnames or ())
        shape, trace = (ATTENTION, _attention) if "kv_len" in columns else (tuple("mnk"), _product)
        if missing := {"device", "dtype", "microseconds", *shape} - columns:
            raise pysuper.Error(f"{path} lacks the columns {', '.join(sorted(missing))}")
        rows = {
            tuple(row[key] for key in shape): row
            for row in table
            if row["device"] == device and source in (None, row.get("source")) and _is_telling(row)
        }
    if len(rows) < count:
        raise pysuper.Error(f"{path} has {len(rows)} usable rows for {device}, and {count} are needed")
    sample = random.Random(seed).sample(list(rows.values()), count)
    return [Timing(trace(row), float(row["microseconds"])) for row in sample]


def log_errors(device: Device, timings: Sequence[Timing]) -> np.ndarray:
    return np.log([pysuper.estimate(graph, target=device) / microseconds for graph, microseconds in timings])


def _scaled(device: Device, steps: np.ndarray) -> Device:
    """Each constant times the exponential of its step, within its bounds."""
    changes = {
        name: round(float(np.clip(getattr(device, name) * math.exp(step), *bounds)), 3)
        for (name, bounds), step in zip(BOUNDS.items(), steps, strict=True)
    }
    return dataclasses.replace(device, **changes)


def _least_absolute(slopes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The step that minimises |errors + slopes @ step|, by iteratively reweighted least squares."""
    step = np.zeros(slopes.shape[1])
    for _ in range(REWEIGHTINGS):
        weights = np.maximum(np.abs(errors + slopes @ step), SMALL_ERROR) ** -0.5
        step = np.linalg.lstsq(slopes * weights[:, None], -errors * weights, rcond=1e-3)[0]
    return np.clip(step, -LONGEST_STEP, LONGEST_STEP)


def fit(device: Device, timings: Sequence[Timing], steps: int) -> Device:
    """Gauss-Newton on the constants' logarithms, from the device's own, until a step gains nothing."""
    errors = log_errors(device, timings)
    for _ in range(steps):
        nudged = [log_errors(_scaled(device, -NUDGE * unit), timings) for unit in np.eye(len(BOUNDS))]
        trial = _scaled(device, _least_absolute((errors - nudged).T / NUDGE, errors))
        trial_errors = log_errors(trial, timings)
        if np.abs(trial_errors).mean() >= np.abs(errors).mean():
            break
        device, errors = trial, trial_errors
    return device


def _summary(device: Device, timings: Sequence[Timing]) -> str:
    median, tail = np.percentile(np.abs(np.expm1(log_errors(device, timings))), [50, 90])
    return f"{median:.0%} / {tail:.0%}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("timings", nargs="+", type=Path)
    parser.add_argument("--device", required=True, help="as the column `device` spells it")
    parser.add_argument("--target", required=True, choices=DEVICES, help="with its published figures")
    parser.add_argument("--source", help="take only the rows with this in the column `source`")
    parser.add_argument("--rows", type=int, default=60, help="of each file to fit, and as many to hold out")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    rows, shipped = options.rows, DEVICES[options.target]

    try:
        tables = [
            read_timings(each, options.device, options.source, 2 * rows, options.seed)
            for each in options.timings
        ]
    except (OSError, pysuper.Error) as error:
        parser.error(str(error))
    fitted = fit(shipped, [each for table in tables for each in table[:rows]], options.steps)

    print("The errors are the median and the 90th percentile, on the rows that were held out.\n")
    heads = [options.target, *BOUNDS, *(each.name for each in options.timings)]
    print(f"| {' | '.join(heads)} |\n{'| --- ' * len(heads)}|")
    for title, device in [("shipped", shipped), ("fitted", fitted)]:
        cells = [str(getattr(device, name)) for name in BOUNDS]
        cells += [_summary(device, table[rows:]) for table in tables]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
