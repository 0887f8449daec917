"""Arrays to check and time kernels on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Buffer
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.specs import TO_BITS, Spec, is_float, numpy_dtype, to_host
from pysuper.ir.traverse import nodes_of, reachable
from pysuper.runtime import memory, sparse
from pysuper.runtime.arguments import check_values
from pysuper.verify.roles import roles_of

TYPICAL_INTEGER = 100
POOL = 262_139  # distinct values in a drawn array; a prime, so that no tile sees them repeat in step


def values_of(examples: Sequence[Any], count: int) -> list[np.ndarray | None]:
    """Each of `count` inputs' example in host memory, where it has values worth testing on."""
    arrays = [None if isinstance(each, Spec) else to_host(each) for each in examples]
    return [each if each is not None and _varies(each) else None for each in arrays] or [None] * count


def typical(
    graph: Graph, examples: Sequence[Any], ref_input: Sequence[Any] | None
) -> list[np.ndarray | None]:
    """The values by which work that follows the data is costed. Zeros or ones alone only give a shape."""
    if ref_input is not None:
        return [each.on_host(array) for each, array in zip(graph.input_buffers, ref_input, strict=True)]
    arrays = [None if isinstance(each, Spec) else to_host(each) for each in examples]
    return [None if each is None or _is_placeholder(each) else each for each in arrays]


def _is_placeholder(array: np.ndarray) -> bool:
    return (
        array.size > 1
        and array.flat[0] in (0, 1)
        and not _varies(array)
        and bool((array == array.flat[0]).all())
    )


def _varies(array: np.ndarray) -> bool:
    """An array of zeros or ones, passed only for its shape, would hide wrong indices."""
    spread = array.flat[:: max(1, array.size // 1021)]
    return array.size <= 1 or bool(np.any(spread != spread[0]))


def filled(graph: Graph, values: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """An array for each input: its values where they are given, and random ones elsewhere."""
    if any(node.op in TO_BITS for node in nodes_of(graph.kn)):
        values = [each if each is None else _with_quiet_nan(each) for each in values]
    inputs = zip(graph.input_buffers, roles_of(graph.kn), values, strict=True)
    factors = recurrent_factors(graph.kn)
    return [
        draw(buffer, seed, positive=buffer.by_value, limit=role.limit, is_recurrent=seed in factors)
        if given is None
        else memory.placed(buffer, given)
        for seed, (buffer, role, given) in enumerate(inputs)
    ]


def recurrent_factors(kn: KernelGraph) -> set[int]:
    """The numbers of the inputs that the products in the steps of scans take, such as weights and keys."""
    nodes, found = nodes_of(kn), set[int]()
    for operand in (
        arg for id in step_nodes(nodes) if nodes[id].kind == "contract" for arg in nodes[id].args
    ):
        sources = reachable(nodes, [operand], lambda id: nodes[id].kind not in ("view", "map", "slice"))
        found.update(sources if all(nodes[id].kind != "state" for id in sources) else ())
    return {number for number, id in enumerate(kn.inputs) if id in found}


def _with_quiet_nan(array: np.ndarray) -> np.ndarray:
    """A kernel keeps the bits of a signalling NaN, and the float64 that it is held against does not."""
    with np.errstate(invalid="ignore"):
        return (
            np.where(array != array, np.array(np.nan, array.dtype), array)
            if is_float(array.dtype.name)
            else array
        )


def ragged(graph: Graph, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """With each run-time size a little under its bound, so that it cuts a tile, and zeros past it."""
    buffers = graph.input_buffers
    sizes = {dim.name: min(max(dim.low, dim.high - 3, 1), dim.high) for each in buffers if (dim := each.dim)}
    return [
        np.array(sizes[buffer.dim.name], np.int32) if buffer.dim else memory.zero_padded(buffer, array, sizes)
        for buffer, array in zip(buffers, inputs, strict=True)
    ]


def to_measure_on(graph: Graph, ref_input: Sequence[Any] | None) -> list[np.ndarray]:
    if ref_input is None:
        return filled(graph, [None] * len(graph.inputs))
    return filled(
        graph, [each.on_host(array) for each, array in zip(graph.input_buffers, ref_input, strict=True)]
    )


def check_ref_input(graph: Graph, ref_input: Sequence[Any] | None) -> None:
    if ref_input is None:
        return
    name = f"ref_input of {graph.name}"
    if isinstance(graph, DynamicGraph) and len(ref_input) == len(graph.inputs):
        sizes = graph.sizes_of([getattr(each, "shape", ()) for each in ref_input])
        if 0 in sizes.values():
            raise Error(f"{name} is repeated to each bucket's sizes, so it cannot be empty")
        graph = graph.at(sizes)
    check_values(name, graph.input_buffers, ref_input)


def draw(
    buffer: Buffer, seed: int, *, positive: bool = False, limit: int | None = None, is_recurrent: bool = False
) -> np.ndarray:
    """`limit` is that of an index: its values then cover the range below it.

    A matrix that `is_recurrent` is too small to make a state grow, and its rounding errors with it.
    """
    rng, dtype = np.random.default_rng(seed), numpy_dtype(buffer.dtype)
    count = min(POOL, memory.extent(buffer)[1] // dtype.itemsize)
    pool: np.ndarray
    if buffer.dim:
        pool = np.array([buffer.dim.high])
    elif dtype.kind == "b":
        pool = rng.integers(0, 2, count)
    elif not is_float(buffer.dtype):
        pool = rng.integers(0, min(limit or TYPICAL_INTEGER, np.iinfo(dtype).max + 1), count)
    elif positive:
        pool = rng.uniform(0.5, 1.5, count)
    else:
        depth = max(*buffer.shape[-2:], 1) if len(buffer.shape) > 1 else 1
        pool = rng.standard_normal(count) * depth**-0.25  # so that a product of two matrices is near 1
        pool *= depth**-0.25 if is_recurrent else 1
    return sparse.repeating(buffer, pool.astype(dtype))
