"""A tensor program, as the user holds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from pysuper.draw import Drawable
from pysuper.draw.diagram import Diagram
from pysuper.draw.program import cases_diagram, program_diagram
from pysuper.errors import Error
from pysuper.formats import graph_json
from pysuper.ir import bounds, reference
from pysuper.ir._core import KernelGraph
from pysuper.ir.dims import Dim, Size
from pysuper.ir.records import Buffer, Composite, Node, Operation
from pysuper.ir.specs import Spec, is_float, row_major
from pysuper.ir.symbolic import SymbolicGraph, empty_like
from pysuper.support.files import as_path, write_files
from pysuper.support.host_memory import needing_memory
from pysuper.support.json_text import MOST_GRAPH_BYTES

Adder = Callable[[KernelGraph, int, Node], int]  # adds a node to a copy of its graph, given its old id
MARKS = ("detach", "surrogate", "opaque")  # see frontend/marks.py


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Drawable):
    """What `trace` and `load` return."""

    kn: KernelGraph
    name: str = "program"
    returns_tuple: bool = False
    operations: tuple[Operation, ...] = ()
    composites: tuple[Composite, ...] = ()

    @property
    def inputs(self) -> dict[str, Spec]:
        """The arguments by name, in order."""
        dims = self.dims
        return {each.name: _spec_of(each, dims) for each in self.input_buffers}

    @property
    def input_buffers(self) -> tuple[Buffer, ...]:
        return self.kn.input_buffers

    @property
    def output_buffers(self) -> tuple[Buffer, ...]:
        return self.kn.output_buffers

    @property
    def outputs(self) -> list[Spec]:
        dims = self.dims
        return [_spec_of(each, dims) for each in self.output_buffers]

    @property
    def output_strides(self) -> tuple[tuple[int, ...], ...]:
        """Of each output, unless all are row-major."""
        outputs = self.outputs
        is_plain = all(each.strides == row_major(each.shape) for each in outputs)
        return () if is_plain else tuple(each.strides for each in outputs)

    @property
    def scalars(self) -> tuple[int, ...]:
        """The arguments that are passed by value."""
        return tuple(number for number, each in enumerate(self.input_buffers) if each.by_value)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The run-time sizes, with their ranges."""
        if isinstance(self.kn, SymbolicGraph):
            return self.kn.dims
        return tuple(each.dim for each in self.input_buffers if each.dim)

    def frozen(self) -> Graph:
        """The graph as it is now. Only one that is being written by hand can change."""
        return self

    def evaluate(self, *arrays: Any) -> np.ndarray | tuple[np.ndarray, ...]:
        """The program's value on the CPU, in float64. Any float dtype may stand for a float input."""
        self.check_count(len(arrays))
        values = [each.on_host(array) for each, array in zip(self.input_buffers, arrays, strict=True)]
        for (name, wanted), value in zip(self.inputs.items(), values, strict=True):
            given = Spec(value.shape, value.dtype.name, ())
            fits = given.dtype == wanted.dtype or (is_float(given.dtype) and is_float(wanted.dtype))
            if given.shape != wanted.shape or not fits:
                raise Error(f"{self.name}: argument {name} must be {wanted}, not {given}")
        with needing_memory(f"evaluating {self.name}", sum(each.nbytes for each in self.outputs)):
            results = reference.evaluate(self.kn, values)
        return tuple(results) if self.returns_tuple else results[0]

    def diagram(self) -> Diagram:
        return program_diagram(self.without_marks())

    def to_json(self) -> str:
        """The text of the graph's file. Equal traces give equal text."""
        body = graph_json.Body(self.kn, self.operations, self.composites)
        return graph_json.dumps(self.name, self.returns_tuple, [body])

    @classmethod
    def from_json(cls, contents: str | bytes) -> Graph:
        name, returns_tuple, bodies = graph_json.loads(contents)
        cases = [Graph(kn, name, returns_tuple, *labels).pruned() for kn, *labels in bodies]  # type: ignore[arg-type]
        return DynamicGraph.of(cases) if cases[0].dims else cases[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a graph travel to a worker."""
        return Graph.from_json, (self.to_json().encode(),)

    def save(self, path: str | PathLike[str]) -> None:
        if len(contents := self.to_json().encode()) > MOST_GRAPH_BYTES:
            raise Error(
                f"{self.name} is over the limit of {MOST_GRAPH_BYTES // 2**30} GiB for a graph file; "
                "pass its largest constants as arguments"
            )
        write_files({as_path(path): contents})

    def with_each_case(self, change: Callable[[Graph], Graph]) -> Graph:
        """`change(self)`. A graph with Dims may hold several graphs, and changes each."""
        return change(self.frozen())

    def pruned(self, inputs: list[Spec] | None = None, add: Adder | None = None) -> Graph:
        """A copy without the nodes that no output needs. `inputs` gives the inputs another layout."""
        return self.copied_into(empty_like(self.kn), inputs, add)

    def without_marks(self) -> Graph:
        """The same values, without the nodes that only say where gradients go. Itself, if it has none."""
        if not any(self.kn.node(id).op in MARKS for id in range(len(self.kn))):
            return self
        return self.pruned(
            add=lambda kn, _, node: node.args[0] if node.op in MARKS else kn.add(node)
        ).pruned()

    def copied_into(
        self, copy: KernelGraph, inputs: list[Spec] | None = None, add: Adder | None = None
    ) -> Graph:
        layouts = dict(zip(self.kn.inputs, inputs or [], strict=False))
        ids = dict[int, int]()
        for id, node in reference.live_nodes(self.kn).items():
            if id in layouts:
                node = replace(node, strides=layouts[id].strides, alignment=layouts[id].alignment)
            node = replace(node, args=tuple(ids[arg] for arg in node.args))
            ids[id] = add(copy, id, node) if add else copy.add(node)
        for id, layout in zip(self.kn.outputs, self.kn.output_buffers, strict=True):
            if layout.sizes and isinstance(self.kn, SymbolicGraph):  # the copy may have other bounds
                shape = copy.node(ids[id]).shape
                strides = row_major(shape) if layout.is_dense else layout.strides
                sizes = layout.sizes if isinstance(copy, SymbolicGraph) else ()
                layout = replace(layout, shape=shape, strides=strides, sizes=sizes)
            copy.mark_output(ids[id], layout)
        operations = [
            replace(each, nodes=tuple(ids[id] for id in each.nodes if id in ids)) for each in self.operations
        ]
        composites = [
            replace(
                each,
                inputs=tuple(ids[id] for id in each.inputs),
                outputs=tuple(ids[id] for id in each.outputs),
            )
            for each in self.composites
            if ids.keys() >= {*each.inputs, *each.outputs}
        ]
        kept = tuple(each for each in operations if each.nodes)
        return replace(self.frozen(), kn=copy, operations=kept, composites=tuple(composites))

    def check_count(self, arguments: int) -> None:
        if arguments != len(self.kn.inputs):
            raise Error(
                f"{self.name} takes {len(self.kn.inputs)} arrays ({', '.join(self.inputs)}), not {arguments}"
            )

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {each}" for name, each in self.inputs.items())
        return f"<Graph {self.name}({inputs}) -> {', '.join(map(str, self.outputs))}>"


@dataclass(frozen=True, eq=False, repr=False)
class DynamicGraph(Graph):
    """A program with Dims. Where it branches on them, it has a case for each range that takes one path.

    A case is a `Graph` over a `SymbolicGraph`. The fields that it inherits are those of the last case, which
    has the largest sizes.
    """

    cases: tuple[Graph, ...] = ()

    @staticmethod
    def of(cases: Sequence[Graph]) -> DynamicGraph:
        cases = sorted(cases, key=lambda case: [dim.high for dim in case.dims])
        last = cases[-1]
        graph = DynamicGraph(
            last.kn, last.name, last.returns_tuple, last.operations, last.composites, tuple(cases)
        )
        for case in cases:
            if _form_of_results(case) != _form_of_results(last):
                found = [
                    f"{', '.join(map(str, x.outputs))} for {bounds.described(x.dims)}" for x in (case, last)
                ]
                raise Error(
                    f"{graph.name} returns {found[0]}, but {found[1]}; one result cannot have both, "
                    "so narrow the Dim's range"
                )
        if clash := graph.inputs.keys() & {dim.name for dim in graph.dims}:
            raise Error(f"{min(clash)} names both a Dim and an argument; rename one")
        return graph

    @property
    def dims(self) -> tuple[Dim, ...]:
        return bounds.hull([case.dims for case in self.cases])

    @property
    def output_buffers(self) -> tuple[Buffer, ...]:
        dims, buffers = self.dims, []
        for number, last in enumerate(self.kn.output_buffers):
            own = [(case.dims, case.output_buffers[number]) for case in self.cases]
            extents = [[(ranges, each) for each in x.sizes or map(Size, x.shape)] for ranges, x in own]
            sizes = tuple(bounds.piecewise(pieces, dims) for pieces in zip(*extents, strict=True))
            shape = tuple(map(max, zip(*(each.shape for _, each in own), strict=True)))
            if any(each.terms for each in sizes):
                strides = _own_strides(last)
                last = replace(
                    last, shape=shape, strides=strides or row_major(shape), sizes=sizes, is_dense=not strides
                )
            buffers.append(last)
        return tuple(buffers)

    def at(self, sizes: Mapping[str, int]) -> Graph:
        """The program of fixed shapes that it is at these sizes."""
        for dim in self.dims:
            if not dim.low <= sizes.get(dim.name, -1) <= dim.high:
                raise Error(f"{self.name} takes {dim}, not {dim.name} = {sizes.get(dim.name)}")
        (case,) = self.within([Dim(dim.name, sizes[dim.name], sizes[dim.name]) for dim in self.dims]).cases
        return with_fixed_shapes(case)

    def within(self, dims: Sequence[Dim]) -> DynamicGraph:
        """The program for narrower ranges of its Dims."""
        overlaps = [(case, bounds.intersection(case.dims, tuple(dims))) for case in self.cases]
        return DynamicGraph.of([case.copied_into(SymbolicGraph(each)) for case, each in overlaps if each])

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """The value of each Dim, for arguments of these shapes. It is read from its first extent."""
        sizes: dict[str, int] = {}
        for (name, wanted), shape in zip(self.inputs.items(), shapes, strict=True):
            if len(shape) != len(wanted.shape):
                raise Error(f"{self.name}: argument {name} must be {wanted}, not of shape {tuple(shape)}")
            for size, extent in zip(wanted.sizes, shape, strict=False):
                sizes = {dim.name: extent for dim in wanted.dims if size == Size.of(dim.name)} | sizes
        return sizes

    def evaluate(self, *arrays: Any) -> np.ndarray | tuple[np.ndarray, ...]:
        self.check_count(len(arrays))
        values = [each.on_host(array) for each, array in zip(self.input_buffers, arrays, strict=True)]
        return self.at(self.sizes_of([each.shape for each in values])).evaluate(*values)

    def diagram(self) -> Diagram:
        return cases_diagram([case.without_marks() for case in self.cases])

    def to_json(self) -> str:
        bodies = [graph_json.Body(case.kn, case.operations, case.composites) for case in self.cases]
        return graph_json.dumps(self.name, self.returns_tuple, bodies)

    def with_each_case(self, change: Callable[[Graph], Graph]) -> Graph:
        return DynamicGraph.of([change(case) for case in self.cases])

    def pruned(self, inputs: list[Spec] | None = None, add: Adder | None = None) -> Graph:
        return self.with_each_case(lambda case: case.pruned(inputs, add))

    def without_marks(self) -> Graph:
        cases = tuple(case.without_marks() for case in self.cases)
        return self if cases == self.cases else DynamicGraph.of(cases)


def with_fixed_shapes(case: Graph) -> Graph:
    """A case whose Dims have one value each, as a plain graph."""
    return case.copied_into(KernelGraph(), add=lambda kn, _, node: kn.add(replace(node, sizes=())))


def _spec_of(buffer: Buffer, dims: Sequence[Dim]) -> Spec:
    found = Spec(buffer.shape, buffer.dtype, buffer.strides, buffer.alignment)
    if not buffer.sizes:
        return found
    own = tuple(dim for dim in dims if any(dim.name in each.names for each in buffer.sizes))
    return replace(found, sizes=buffer.sizes, dims=own, keeps_strides=not buffer.is_dense)


def _form_of_results(case: Graph) -> object:
    """What a call's results have in common at all sizes. One that is written in place is its argument."""
    kn = case.kn
    written = [
        kn.inputs.index(kn.memory_of(id)) if kn.node(id).kind == "update" else None for id in kn.outputs
    ]
    return case.returns_tuple, written, [(x.dtype, len(x.shape), _own_strides(x)) for x in kn.output_buffers]


def _own_strides(output: Buffer) -> tuple[int, ...]:
    """Empty, if it is row-major at every size."""
    is_plain = output.is_dense if output.sizes else output.strides == row_major(output.shape)
    return () if is_plain else output.strides
