"""What a GPU's outputs are held against: the function in float64, whole or, if that is slow, in patches."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pysuper.driver.closeness import disagreement, rounding_noise, tolerance_of
from pysuper.ir import reference
from pysuper.ir._core import KernelGraph
from pysuper.ir.recurrence import times_computed
from pysuper.ir.traverse import nodes_of
from pysuper.runtime import memory
from pysuper.verify import sampling
from pysuper.verify._eval import Pipeline, Probe

ELEMENTS_PER_CALL = 4000  # as slow as evaluating a node once, however small
FLOPS_PER_ELEMENT = 100  # that BLAS does in the time that NumPy takes to map one element
NANOSECONDS_PER_ELEMENT = 5
PATIENCE = 5e9  # nanoseconds
PLACES = (0, 0.37, 1)  # of the patches, along each dimension
PATCH = (8, 32)


def reference_work(graph: KernelGraph) -> float:
    """The cost of evaluating the graph in float64, in elements mapped."""
    nodes = nodes_of(graph)
    times = times_computed(nodes)
    elements = sum(
        math.prod(node.shape) * times.get(id, 1)
        for id, node in enumerate(nodes)
        if node.kind not in ("view", "scalar")
    )
    elements += ELEMENTS_PER_CALL * sum(times.values())
    return elements + product_flops(graph) / FLOPS_PER_ELEMENT


class Expectation:
    def __init__(self, graph: KernelGraph, inputs: Sequence[np.ndarray], *, allow_tf32: bool) -> None:
        self._graph, self._inputs = graph, inputs
        dtypes = {graph.node(id).dtype for id in range(len(graph))}
        self._tolerance = tolerance_of([*dtypes, *["float16"] * allow_tf32])  # TF32 also keeps ten bits

        buffers = zip(graph.input_buffers, inputs, strict=True)
        self._sizes = {each.dim.name: int(value) for each, value in buffers if each.dim}
        shapes = [each.at(self._sizes).shape for each in graph.output_buffers]
        if any(graph.node(id).kind == "update" for id in graph.outputs):  # which only the reference follows
            self._whole, self._patch_work = True, math.inf
            return
        pipeline = Pipeline.lower(graph, "tf32" if allow_tf32 else "scalar")
        self._patches = [sampling.window(shapes, [at] * sampling.rank_of(shapes), *PATCH) for at in PLACES]
        self._probes = [Probe(pipeline, patch, "plain") for patch in self._patches]
        self._patch_work = sum(probe.work for probe in self._probes)
        self._whole = NANOSECONDS_PER_ELEMENT * reference_work(graph) <= max(PATIENCE, self._patch_work)

    @property
    def coverage(self) -> str:
        return "every output matches" if self._whole else f"{len(PLACES)} patches of each output match"

    def mismatch(self, outputs: Sequence[np.ndarray]) -> str | None:
        got = outputs if self._whole else self._in_patches(outputs)
        found = disagreement(got, self._expected, self._tolerance, self._evaluate, self._inputs, self._slack)
        return found and f"in output {found[0]}, {found[1]}"

    @functools.cached_property
    def _expected(self) -> Sequence[np.ndarray]:
        return self._evaluate(self._inputs)

    @functools.cached_property
    def _slack(self) -> list[float]:
        if self._patch_work > PATIENCE:
            return []
        return rounding_noise(self._probed(self._inputs, "none"), self._probed(self._inputs, "all"))

    def _evaluate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not self._whole:
            return self._probed(inputs, "none")
        outputs = zip(self._graph.output_buffers, reference.evaluate(self._graph, inputs), strict=True)
        return [memory.real_part(*each, self._sizes) for each in outputs]

    def _probed(self, inputs: Sequence[np.ndarray], rounding: Literal["none", "all"]) -> list[np.ndarray]:
        runs = [probe.run([sampling.Source(each) for each in inputs], 0, rounding) for probe in self._probes]
        return [
            sampling.plain_values(b"".join(words), self._graph.node(id).dtype)
            for id, *words in zip(self._graph.outputs, *runs, strict=True)
        ]

    def _in_patches(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.concatenate([np.ravel(output[np.ix_(*(runs[0] for runs in region))]) for region in regions])
            for output, *regions in zip(outputs, *self._patches, strict=True)
        ]


def product_flops(graph: KernelGraph) -> float:
    flops, nodes = 0.0, nodes_of(graph)
    times = times_computed(nodes)
    for id, node in enumerate(nodes):
        if node.kind == "contract":
            extents = {
                label: extent
                for labels, operand in zip(node.labels, node.args, strict=False)
                for label, extent in zip(labels, graph.node(operand).shape, strict=True)
            }
            flops += 2 * math.prod(extents.values()) * times.get(id, 1)
    return flops
