"""What the examples show of a program's data, for the cost of work that follows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pysuper.frontend.primitives import apply, scalar
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import Traced
from pysuper.ir import reference
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.traverse import reachable

Examples = Sequence[np.ndarray | None]  # for each input

DIGITS = 3  # binary ones, to which a figure is rounded, so that similar examples share a result in the cache


class Lengths(NamedTuple):
    """How many positions a loop walks: on average, and in the block that has the most."""

    mean: int
    most: int | None = None  # if it is not known, the cost model takes them to vary as random counts do

    @classmethod
    def of(cls, lengths: np.ndarray) -> Lengths:
        return cls.rounded(lengths.mean(), lengths.max())

    @classmethod
    def rounded(cls, mean: float, most: float) -> Lengths:
        return cls(_rounded(mean), _rounded(most))

    def attached_to(self, limit: Traced) -> Traced:
        """The same integers. The search costs a loop that they limit by these figures."""
        for figure in (self.most, self.mean):
            if figure is not None:
                limit = apply("expect", limit, scalar(min(figure, np.iinfo(limit.type).max), limit.type))
        return limit

    def __str__(self) -> str:
        return (
            f"{self.mean:,}" if self.most is None else f"{self.mean:,} on average and {self.most:,} at most"
        )


def _rounded(figure: float) -> int:
    unit = 1 << max(int(figure).bit_length() - DIGITS, 0)
    return math.ceil(figure) if unit == 1 else round(figure / unit) * unit


class Copier:
    """Copies a node, after whatever it needs."""

    def __init__(self, nodes: Sequence[Node], kn: KernelGraph) -> None:
        self.nodes, self.kn, self.ids = nodes, kn, dict[int, int]()

    def __call__(self, wanted: int) -> Traced:
        for id in reachable(self.nodes, [wanted], self.ids.__contains__):
            if id not in self.ids:
                node = self.nodes[id]
                self.ids[id] = self.kn.add(replace(node, args=tuple(self.ids[arg] for arg in node.args)))
        return Traced(self.kn, self.ids[wanted], self.nodes[wanted].shape, self.nodes[wanted].dtype)


class Data:
    """A graph's nodes, and the values of those inputs that have any. A run-time size is its largest."""

    def __init__(self, nodes: Sequence[Node], examples: Examples) -> None:
        inputs = [id for id, node in enumerate(nodes) if node.kind == "input"]
        self.nodes, self.values = nodes, dict(zip(inputs, examples or [None] * len(inputs), strict=True))
        self.values |= {id: np.array(dim.high, np.int32) for id in inputs if (dim := nodes[id].dim)}

    def cone(self, ids: Iterable[int]) -> list[int]:
        return reachable(self.nodes, ids, lambda _: False)

    def missing(self, ids: Iterable[int]) -> list[int]:
        """The inputs that these nodes need, and that have no values."""
        return [id for id in self.cone(ids) if id in self.values and self.values[id] is None]

    def evaluate(self, build: Callable[[Copier], Sequence[Traced]], stand_in: int = 0) -> list[np.ndarray]:
        """Arrays that are built from copies of the nodes. A missing input is `stand_in` all over."""
        with Recording() as recording:
            recording.label = "examples"
            copy = Copier(self.nodes, recording.kn)
            for array in build(copy):
                recording.kn.mark_output(array.id)
        arrays = {}
        for id in self.values.keys() & copy.ids.keys():
            node, given = self.nodes[id], self.values[id]
            filling = np.array(stand_in).astype(node.dtype) if given is None else given
            arrays[copy.ids[id]] = np.broadcast_to(filling, node.shape)
        return reference.evaluate(recording.kn, [arrays[id] for id in recording.kn.inputs])
