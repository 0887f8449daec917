"""The rows of one key, in the order of their tiles. There a gathered product is a batched matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from pysuper.frontend.primitives import apply, axes, broadcast, cast, gather, iota, scalar, view
from pysuper.frontend.recording import current_recording
from pysuper.frontend.searching import count
from pysuper.frontend.traced import Traced, add_node, numpy
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.rewrites.grouping.finding import ROW, GatheredProduct, Indexing, Key, Steps, digit, indexing_of
from pysuper.rewrites.grouping.reading import Place, RowReader, before, columns_of, mapped, with_columns
from pysuper.rewrites.grouping.tiles import Tiles

HALVES = ("bfloat16", "float16")
MOST_FUSED_COLUMNS = 128  # between two products, which one block may then compute together


class TileSpace(RowReader):
    def __init__(
        self,
        nodes: Sequence[Node],
        table_of: Callable[[int], Traced],
        key: Key,
        tiles: Tiles,
        products: Mapping[int, GatheredProduct],
        steps: Mapping[int, Steps],
        inlined: Collection[int],
    ) -> None:
        """`steps` has the products and what follows from them row by row. Of other maps, gathers and
        contractions, only the `inlined` are computed here."""
        super().__init__(nodes, table_of, tiles.row, key.rows)
        self.key, self.tiles, self.products, self.steps, self.inlined = key, tiles, products, steps, inlined
        self._matrices = RowReader(nodes, table_of, tiles.group, key.choice.groups)
        self._operands: dict[tuple[int, Place], Traced] = {}

    def place_of(self, id: int) -> Place:
        pairs = zip(self.steps[id], self.nodes[id].shape, strict=True)
        return tuple(digit(step, extent, self.rows) if step else None for step, extent in pairs)

    def written(self, id: int, memory: Node) -> Traced:
        """An `empty` of the node's shape, with each row in its own place."""
        place, tiles = self.place_of(id), self.tiles
        first, *others = (cast(self.position(each), "int32") for each in place if each is not None)
        first = numpy.where(tiles.is_used, numpy.where(tiles.is_row, first, -1), -1)
        dims = tuple(dim for dim, each in enumerate(place) if each is not None)
        index = [Index() if dim in dims else each for dim, each in enumerate(with_columns(place))]
        return self._update(memory, self.read(id, place), index, dims, [first, *others])

    def _update(
        self,
        memory: Node,
        values: Traced,
        index: Sequence[Index],
        dims: tuple[int, ...],
        places: list[Traced],
    ) -> Traced:
        """A block whose places are all outside the table does nothing."""
        shape = (*self.tiles.is_row.shape, *values.shape[2:])
        operands = [cast(values, memory.dtype), *(before(each, shape[2:]) for each in places)]
        args = (add_node(memory).id, *(broadcast(each, shape).id for each in operands))
        return add_node(Node("update", args=args, index=tuple(index), dims=dims))

    def _computed(self, id: int, place: Place) -> Traced | None:
        node = self.nodes[id]
        is_own = id in self.steps and place == self.place_of(id)
        if not is_own and id not in self.inlined and node.kind not in ("view", "iota"):
            return None
        if node.kind == "contract":
            return self._product(id, place)
        if node.kind != "gather":
            return super()._computed(id, place)
        if (matrices := self._chosen_matrices(node, place)) is not None:
            return self._zero_out_of_range(matrices)
        columns, indices = columns_of(node, place), []
        for arg, (choice, stride, offset) in zip(node.args[1:], self._indexings(node, place), strict=True):
            if choice != self.key.choice or 0 in offset.axes:
                indices.append(self.read(arg, place))
            elif stride == 1:
                indices.append(before(self.tiles.group, columns))
            else:
                start = before(cast(self.tiles.group * stride, "int64"), columns)
                indices.append(start + view(iota(stride), (1, 1, *columns), [offset]))
        result = gather(self.table_of(node.args[0]), indices)
        return broadcast(result, (*result.shape[:2], *columns_of(node, place)))

    def _indexings(self, node: Node, place: Place) -> list[Indexing]:
        index, shape = with_columns(place), (self.rows, 1, *columns_of(node, place))
        pairs = zip(node.args[1:], self.nodes[node.args[0]].shape, strict=True)
        return [indexing_of(self.nodes, arg, index, shape, extent) for arg, extent in pairs]

    def _chosen_matrices(self, node: Node, place: Place) -> Traced | None:
        """Of a gather by the key from a computed table, such as unpacked weights: only those are computed.

        For a key that is out of range they are anything.
        """
        indexings = self._indexings(node, place)
        choices = [each.choice for each in indexings]
        others = [each for each in choices if each != self.key.choice]
        if self.nodes[node.args[0]].kind not in ("map", "view") or len(others) != len(choices) - 1:
            return None
        if any(each.stride > 1 for each in indexings):
            return None
        if any(self.nodes[each.node].kind != "iota" or 0 in each.index[0].axes for each in others):
            return None
        matrices = self._matrices.read(node.args[0], tuple(None if x in others else ROW for x in choices))
        shape = (*matrices.shape[:2], *columns_of(node, place))
        return view(matrices, shape, [*axes(2), *(each.index[0] for each in others)])

    def _zero_out_of_range(self, x: Traced) -> Traced:
        is_inside = before(self.tiles.group < self.key.choice.groups, x.shape[2:])
        return apply("select", is_inside, x, scalar(0, x.type))

    def _product(self, id: int, place: Place) -> Traced:
        node, gathered = self.nodes[id], self.products.get(id)
        by_label, leading = dict(zip(node.labels[2], place, strict=True)), max(map(max, node.labels)) + 1
        operands, labels, is_bare = [], [], False
        for side, (arg, own) in enumerate(zip(node.args, node.labels, strict=False)):
            where = tuple(map(by_label.get, own))
            bare = self._bare_matrices(arg, where) if gathered and gathered.side == side else None
            operand, is_bare = (
                self._operand(arg, where) if bare is None else bare,
                is_bare or bare is not None,
            )
            varying = [dim for dim in (0, 1) if operand.shape[dim] > 1]
            operands.append(operand[tuple(slice(None) if dim in varying else 0 for dim in (0, 1))].id)
            labels.append((*(leading + dim for dim in varying), *(x for x in own if by_label.get(x) is None)))
        present = [dim for dim in (0, 1) if any(leading + dim in each for each in labels)]
        kept = (*(leading + dim for dim in present), *(x for x in node.labels[2] if by_label[x] is None))
        product = add_node(
            replace(node, args=tuple(operands), labels=(*labels, kept), sizes=(), is_dense=False)
        )
        product = product[tuple(slice(None) if dim in present else None for dim in (0, 1))]
        return self._zero_out_of_range(product) if is_bare else product

    def _bare_matrices(self, id: int, place: Place) -> Traced | None:
        """An operand that is only computed matrices. Zeroing their product costs less than zeroing them."""
        node, source = self.nodes[id], id
        while self.nodes[source].kind == "view" or self._casts_floats(self.nodes[source]):
            source = self.nodes[source].args[0]
        if self.nodes[source].kind != "gather" or self.nodes[self.nodes[source].args[0]].kind == "input":
            return None

        def read(id: int, place: Place) -> Traced:
            found = self._bare_matrices(id, place)
            return self.read(id, place) if found is None else found

        if node.kind == "view":
            return self.through_view(node, place, read)
        return (
            mapped(node, [read(node.args[0], place)])
            if node.kind == "map"
            else self._chosen_matrices(node, place)
        )

    def _casts_floats(self, node: Node) -> bool:
        return node.op == "cast" and is_float(node.dtype) and is_float(self.nodes[node.args[0]].dtype)

    def _operand(self, id: int, place: Place) -> Traced:
        """An earlier product's result is stored as it lies in its tiles, but only in the used ones."""
        node = self.nodes[id]
        if node.kind == "view" and (found := self.through_view(node, place, self._operand)) is not None:
            return found
        values = self.read(id, place)
        if (
            id not in self.steps
            or place != self.place_of(id)
            or math.prod(values.shape[2:]) <= MOST_FUSED_COLUMNS
        ):
            return values
        if (id, place) not in self._operands:
            exact = current_recording().facts.formats(values.id) if node.dtype == "float32" else ()
            dtype = next((each for each in HALVES if each in exact), node.dtype)
            memory = Node("empty", dtype, (*self.tiles.is_row.shape, *values.shape[2:]), name=node.name)
            tile = numpy.where(self.tiles.is_used, count(memory.shape[0])[:, None], -1)
            table = self._update(memory, values, [Index(), *axes(values.ndim)[1:]], (0,), [tile])
            self._operands[id, place] = cast(table, node.dtype)
        return self._operands[id, place]
