"""One graph of fixed shapes that serves every size in some ranges: a bucket.

Each array has its largest shape, and each Dim is one more input. Past its real extents an input is zero, and
any other array holds whatever follows from that. So only a node that reads across positions needs care:

    x.mean(0)    becomes    np.where(np.arange(128)[:, None] < tokens, x, 0).sum(0) / tokens

The search sees an ordinary mask on data, and bounds its loops by it. A view whose index depends on a size
becomes a gather.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pysuper.frontend import primitives, sinking
from pysuper.frontend.primitives import apply, broadcast, cast, iota, positions, scalar, view
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import Traced, add_node, numpy
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import bounds
from pysuper.ir._core import Index, KernelGraph, identity
from pysuper.ir.dims import Operators, Size
from pysuper.ir.records import EXPONENTIALS, Composite, Node
from pysuper.ir.sized_index import AnyIndex, as_size, axes_in, axis_name
from pysuper.ir.specs import is_float
from pysuper.ir.symbolic import Extents, SymbolicGraph
from pysuper.ir.traverse import between, nodes_of


@dataclass(frozen=True, eq=False, repr=False)
class Bucket(Graph):
    """What `padded` returns."""

    case: Graph = field(kw_only=True)  # that it was made from
    ids: Mapping[int, int] = field(kw_only=True)  # its node for each of the case's that it still has

    def to_json(self) -> str:
        """Padding adds nothing that the case does not say."""
        return self.case.to_json()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_json, (self.to_json(),)


def _from_json(text: str) -> Bucket:
    graph = Graph.from_json(text)
    assert isinstance(graph, DynamicGraph)
    return padded(graph.cases[0])


def padded(case: Graph) -> Bucket:
    """For the ranges of one case of a `DynamicGraph`."""
    with _Padding(case) as padding:
        padding.label = case.name
        padding.build()
        ids = {id: each.id for id, each in padding.arrays.items()}
    kept: dict[int, int] = {}

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        kept[id] = kn.add(padding.with_sizes(id, node))
        return kept[id]

    operations = tuple(replace(each, nodes=tuple(ids[id] for id in each.nodes)) for each in case.operations)
    composites = tuple(filter(None, (_composite(padding.kn, each, ids) for each in case.composites)))
    graph = Graph(padding.kn, case.name, case.returns_tuple, operations, composites).pruned(add=add)
    final = {id: kept[new] for id, new in ids.items() if new in kept}
    return Bucket(
        graph.kn, graph.name, graph.returns_tuple, graph.operations, graph.composites, case=case, ids=final
    )


def _composite(kn: KernelGraph, composite: Composite, ids: Mapping[int, int]) -> Composite | None:
    """It takes the sizes that its masks read too. Outside code gets them all, when it is linked."""
    nodes = nodes_of(kn)
    inputs, outputs = (tuple(ids[id] for id in each) for each in (composite.inputs, composite.outputs))
    sizes = [id for id in between(nodes, inputs, outputs) if nodes[id].dim and not composite.external]
    return (
        replace(composite, inputs=(*inputs, *sizes), outputs=outputs)
        if {*inputs}.isdisjoint(outputs)
        else None
    )


def _varying(extents: Sequence[Size]) -> list[int]:
    return [dim for dim, each in enumerate(extents) if each.terms]


def _at_least_one(divisor: Any) -> Any:
    return divisor if isinstance(divisor, int) else numpy.maximum(divisor, 1)


_ON_ARRAYS: Operators = {
    **bounds.ON_ARRAYS,
    "//": lambda a, b: a // _at_least_one(b),
    "%": lambda a, b: a % _at_least_one(b),
}


class _Padding(Recording):
    def __init__(self, case: Graph) -> None:
        super().__init__()
        assert isinstance(case.kn, SymbolicGraph)
        self.source, self.nodes, self.extents = case.kn, nodes_of(case.kn), case.kn.extents
        # No mask or gather crosses these.
        self.edges = {id for each in case.composites for id in (*each.inputs, *each.outputs)}
        self._external = {id for x in case.composites if x.external for id in (*x.inputs, *x.outputs)}
        self._dense = set[int]()  # what outside code sees is row-major at every size
        self.arrays: dict[int, Traced] = {}
        self.sizes: dict[str, Traced] = {}
        self._times_made = Counter[int]()
        self._claims: defaultdict[int, list[Extents]] = defaultdict(list)

    def add(self, node: Node) -> tuple[int, Node]:
        id, node = super().add(node)
        self._times_made[id] += 1
        return id, node

    def build(self) -> None:
        for id in self.source.inputs:
            self.arrays[id] = add_node(replace(self.nodes[id], sizes=self.extents[id]))
        for dim in self.source.dims:
            self.sizes[dim.name] = add_node(Node("input", "int32", name=dim.name, by_value=True, dim=dim))
        for id in range(len(self.nodes)):
            if id not in self.arrays:
                self.arrays[id] = self._make(id)
                self._claims[self.arrays[id].id].append(self.extents[id])
        self._dense = {self.arrays[id].id for id in self._external}
        for id, layout in zip(self.source.outputs, self.source.output_buffers, strict=True):
            self.kn.mark_output(self.arrays[id].id, layout)

    def with_sizes(self, id: int, node: Node) -> Node:
        """Only so much of it is stored. At the bounds, nodes of other real shapes can become one."""
        claims = self._claims[id]
        is_known = len(set(claims)) == 1 and len(claims) >= self._times_made[id]
        return replace(node, sizes=claims[0], is_dense=id in self._dense) if is_known and node.args else node

    def _like(self, node: Node, args: Sequence[Traced]) -> Traced:
        return add_node(replace(node, args=tuple(each.id for each in args), sizes=()))

    def _make(self, id: int) -> Traced:
        node = self.nodes[id]
        args = [self.arrays[arg] for arg in node.args]
        match node.kind:
            case "size":
                return cast(self._number(node.size), "int64")
            case "map" if node.op == "cast" and self.nodes[node.args[0]].kind == "size":
                args = [self._number(self.nodes[node.args[0]].size)]
            case "reduce":
                args = [self._masked(node.args[0], node.dims, identity(node.op, node.dtype))]
            case "sort" | "argsort":
                dtype = self.nodes[node.args[0]].dtype
                args = [
                    self._masked(
                        node.args[0], node.dims, math.nan if is_float(dtype) else identity("min", dtype)
                    )
                ]
            case "scatter":
                args[2] = self._masked(node.args[2], [0], -1)
            case "contract":
                args = self._factors(node)
            case "view" if node.has_sized_index:
                return self._gathered_view(id)
            case "view":
                args = [self._masked(node.args[0], self.source.may_pad(id), 0, is_zero_outside=True)]
            case "gather":
                return self._gather(node, args)
            case "scan" | "last" if _varying(
                self.extents[node.args[0]]
            ):  # a step past the end changes nothing
                is_real = primitives.step_slice(self._inside(node.args[0], [0]))
                args[3::2] = [
                    apply("select", is_real, *pair) for pair in zip(args[3::2], args[2::2], strict=True)
                ]
            case "update":
                node, args = self._update(id, args)
        return self._like(node, args)

    # Sizes as data

    def _number(self, size: Size, shape: Sequence[int] = ()) -> Traced:
        """A size, or an index over the axes of `shape`. It is an int32 if that holds it."""
        type = "int32" if bounds.reach(size, self._with_axes(shape)) < 2**31 else "int64"
        values = {name: cast(each, type) for name, each in self.sizes.items() if name in size.names}
        values |= {axis_name(dim): cast(positions(shape, dim), type) for dim in axes_in(size)}
        return size.at(values, _ON_ARRAYS) if size.terms else scalar(size.constant, type)

    def _with_axes(self, shape: Sequence[int]) -> list[Any]:
        axes = [bounds.Range(axis_name(dim), 0, max(extent - 1, 0)) for dim, extent in enumerate(shape)]
        return [*self.source.dims, *axes]

    def _inside(self, id: int, dims: Sequence[int]) -> Traced:
        tests = []
        for dim in dims:
            size = self._number(self.extents[id][dim])
            tests.append(cast(positions(self.nodes[id].shape, dim), size.type) < size)
        return functools.reduce(operator.and_, tests)

    # Gathers

    def _gathered_view(self, id: int) -> Traced:
        node, may_pad, places = self.nodes[id], self.source.may_pad(id), []
        for dim, index in enumerate(node.index):
            place = self._positions(index, node.shape)
            may_be_negative = (
                bounds.span(as_size(index), self._with_axes(node.shape))[0] < 0
            )  # a gather wraps
            places.append(
                self._guarded(place, node.args[0], dim) if dim in may_pad or may_be_negative else place
            )
        return self._picked(node.args[0], [broadcast(each, node.shape) for each in places])

    def _positions(self, index: AnyIndex, shape: Sequence[int]) -> Traced:
        if isinstance(index, Index) and (span := index.range(shape))[0] >= 0:
            return view(iota(span[1] + 1), shape, [index])
        return self._number(as_size(index), shape)

    def _gather(self, node: Node, args: list[Traced]) -> Traced:
        """A negative index counts from the real end."""
        table, (_, *places) = node.args[0], args
        for dim in _varying(self.extents[table]):
            if not self._is_position_in(node.args[1 + dim], self.extents[table][dim]):
                index, extent = cast(places[dim], "int64"), self._number(self.extents[table][dim])
                places[dim] = self._guarded(numpy.where(index < 0, index + extent, index), table, dim)
        return self._picked(table, places)

    def _is_position_in(self, id: int, extent: Size) -> bool:
        """Whether an index counts from zero and stops short of an extent, as `np.arange(len(x))` does."""
        node = self.nodes[id]
        counted = node.args[0] if node.kind == "view" and not node.has_sized_index else id
        if self.nodes[counted].kind != "iota" or (counted != id and self.source.may_pad(id)):
            return False
        return bounds.span(self.extents[counted][0] - extent, self.source.dims)[1] <= 0

    def _guarded(self, place: Traced, table: int, dim: int) -> Traced:
        """It reads zero wherever it lies outside the table's real extent."""
        extent = self._number(self.extents[table][dim])
        place = cast(place, "int64") if extent.type == "int64" else place
        return numpy.where((place >= 0) & (place < extent), place, self.nodes[table].shape[dim])

    def _picked(self, table: int, places: Sequence[Traced]) -> Traced:
        return (primitives.gather if self.edges else sinking.gather)(self.arrays[table], places)

    # Masks

    def _factors(self, node: Node) -> list[Traced]:
        """One is masked for the search to see, and the other so that no NaN meets that zero."""
        summed = [
            [dim for dim, label in enumerate(own) if label not in node.labels[2]] for own in node.labels[:2]
        ]
        larger = max(
            (0, 1), key=lambda side: (self._is_given(node.args[side]), self.arrays[node.args[side]].size)
        )
        shares_all = {node.labels[larger][dim] for dim in summed[larger]} <= set(node.labels[1 - larger])
        return [
            self._masked(node.args[side], summed[side], 0, is_zero_outside=side == larger and shares_all)
            for side in (0, 1)
        ]

    def _is_given(self, id: int) -> bool:
        node = self.nodes[id]
        return node.kind == "input" or (self._only_moves(id) and self._is_given(node.args[0]))

    def _only_moves(self, id: int) -> bool:
        """Whether each of a node's run-time extents is one of its operand's, with the same elements."""
        node = self.nodes[id]
        if node.kind == "map" and node.op == "cast":
            return is_float(node.dtype) and is_float(self.nodes[node.args[0]].dtype)
        if node.kind != "view" or node.has_sized_index or self.source.may_pad(id):
            return False
        source, own = self.extents[node.args[0]], self.extents[id]
        return all(
            Index.axis(dim) in node.index and source[node.index.index(Index.axis(dim))] == own[dim]
            for dim in _varying(own)
        )

    def _masked(self, id: int, dims: Sequence[int], fill: float, is_zero_outside: bool = False) -> Traced:
        """The node, with `fill` past its real extents along `dims`.

        A softmax's three masks all move up to its scores, where they are one. With `is_zero_outside`, an
        input is trusted to be zero there.
        """
        node, array, extents = self.nodes[id], self.arrays[id], self.extents[id]
        dims = [dim for dim in dims if extents[dim].terms]
        if not dims or (is_zero_outside and self._is_given(id)):
            return array
        inner = None if id in self.edges else self._fill_of_first_operand(id, dims, fill)
        if inner is None:
            result = apply("select", self._inside(id, dims), array, scalar(fill, array.type))
        else:
            moved = [node.index.index(Index.axis(dim)) for dim in dims] if node.kind == "view" else dims
            result = self._like(
                node, [self._masked(node.args[0], moved, inner), *(self.arrays[arg] for arg in node.args[1:])]
            )
        if fill:  # what is not stored reads as zero
            extents = tuple(
                Size(node.shape[dim]) if dim in dims else each for dim, each in enumerate(extents)
            )
        self._claims[result.id].append(extents)
        return result

    def _fill_of_first_operand(self, id: int, dims: Sequence[int], fill: float) -> float | None:
        """What makes a node `fill`, if a mask is better placed there."""
        node = self.nodes[id]
        if self._only_moves(id):
            return fill
        if node.kind != "map":
            return None
        if node.op in EXPONENTIALS:
            return -math.inf if fill == 0 else None
        first, last = self.nodes[node.args[0]], self.nodes[node.args[-1]]
        if last.kind != "view" or any(set(axes_in(as_size(each))) & set(dims) for each in last.index):
            return None
        if any(bounds.span(self.extents[id][dim], self.source.dims)[0] == 0 for dim in dims):
            return None  # the operand may then be the maximum or the sum of nothing, which would give NaN
        is_shift = node.op == "sub" and fill == -math.inf and self.nodes[last.args[0]].kind == "reduce"
        is_weight = node.op == "div" and first.op in EXPONENTIALS and fill == 0
        return fill if is_shift or is_weight else None

    # Updates

    def _update(self, id: int, args: list[Traced]) -> tuple[Node, list[Traced]]:
        """Values past their real extents get no place, unless they replace an array of that very shape."""
        node, (table, values, *given) = self.nodes[id], args
        places, index = dict(zip(node.dims, given, strict=True)), list(node.index)
        for dim, each in enumerate(node.index):
            if not isinstance(each, Index):
                offset, index[dim] = self._number(each, values.shape), Index()
                places[dim] = places[dim] + offset if dim in places else offset
        extents = self.extents[node.args[1]]
        if _varying(extents) and (
            extents != self.extents[id] or places or node.index != _identity(values.shape)
        ):
            first, inside = min(places, default=0), self._inside(node.args[1], _varying(extents))
            outside = -1 - max(index[first].range(values.shape)[1], node.shape[first] - 1)
            place = places.get(first, scalar(0, "int64"))
            places[first] = numpy.where(
                inside, place if place.type == "int32" else cast(place, "int64"), outside
            )
        dims = tuple(sorted(places))
        node = replace(node, index=tuple(index), dims=dims)
        return node, [table, values, *(broadcast(places[dim], values.shape) for dim in dims)]


def _identity(shape: Sequence[int]) -> tuple[Index, ...]:
    return tuple(Index.axis(dim).simplify(shape) for dim in range(len(shape)))
