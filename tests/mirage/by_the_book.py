"""Runs a hand-written graph in NumPy as its manual describes it: block by block and trip by trip."""

import itertools

import numpy as np
from scipy.special import erf

PLAIN = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "matmul": np.matmul, "exp": np.exp, "sqrt": np.sqrt, "square": np.square,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "clamp": lambda x, min_val, max_val: np.clip(x, min_val, max_val),
    "mul_scalar": lambda x, scalar: x * scalar,
    "reduction": lambda x, dim: x.sum(dim, keepdims=True),
    "concat": lambda a, b, dim: np.concatenate([a, b], dim),
    "rms_norm": lambda x, normalized_shape: x
    / np.sqrt(np.mean(x * x, tuple(range(-len(normalized_shape), 0)), keepdims=True)),
}  # fmt: skip


def run(graph, arrays):
    values = dict(zip(graph.get_input_dtensors(), (each.astype(np.float64) for each in arrays), strict=True))
    for op in graph.operators:
        operands = [values[each] for each in op.inputs]
        if op.method == "customized":
            outputs = [np.full(each.shape, np.nan) for each in op.outputs]
            for block in itertools.product(*map(range, op.bgraph.grid_dim.values())):
                _run_block(op.bgraph, block, values, outputs)
            values.update(zip(op.outputs, outputs, strict=True))
        elif op.method in PLAIN:
            values[op.outputs[0]] = PLAIN[op.method](*operands, **op.options)
    return [values[each.inputs[0]] for each in graph.having("mark_output")]


def _chunk(array, dims, counts, place):
    for dim, count, at in zip(dims, counts, place, strict=True):
        if dim >= 0 and count > 1:
            array = np.split(array, count, dim)[at]
    return array


def _run_block(graph, block, tensors, outputs):
    trips, counts, tiles = graph.forloop_range, (*graph.grid_dim.values(), graph.forloop_range), {}
    for trip in range(trips):
        for op in graph.operators:
            if op.method == "new_input":
                dims = (*op.input_map, op.forloop_dim)
                tiles[op.outputs[0]] = _chunk(tensors[op.dtensor], dims, counts, (*block, trip))
            elif op.inputs and not op.inputs[0].after_accum:
                _step(op, tiles, trip == 0)
    stores = iter(outputs)
    for op in graph.operators:
        if op.method == "new_output":
            whole = next(stores)
            for trip in range(trips):
                _chunk(whole, (*op.output_map, op.forloop_dim), counts, (*block, trip))[...] = tiles[
                    op.inputs[0]
                ]
        elif op.options.get("acc"):
            tiles[op.outputs[0]] = _finished(op, tiles[op.outputs[0]], graph)
        elif op.inputs and op.inputs[0].after_accum:
            _step(op, tiles, True)


def _step(op, tiles, is_first):
    x, *others = (tiles[each] for each in op.inputs)
    result = op.outputs[0]
    if op.method == "reduction_max":
        peak = x.max(op.dim, keepdims=True)
        before = peak if is_first else tiles[result]
        tiles[result] = np.maximum(before, peak)
        tiles[op.outputs[1]] = before - tiles[result]
    elif op.method == "forloop_accum_max":
        tiles[result] = x if is_first else np.maximum(tiles[result], x)
    elif op.method.startswith("forloop_accum"):
        total = 0 if is_first else tiles[result] * (others[0] if others else 1)
        tiles[result] = total + (x * x if op.acc == "rms" else x)
    else:
        tiles[result] = PLAIN[op.method](x, *others, **op.options)


def _finished(op, total, graph):
    if op.acc == "sum_todimx":
        return total.reshape(*total.shape[:-1], -1, graph.reduction_dimx).sum(-2)
    count, total = total.shape[-1] * graph.forloop_range, total.sum(-1, keepdims=True)
    return total if op.acc == "sum" else total / count if op.acc == "mean" else np.sqrt(total / count)
