"""A product with a gathered operand is a grouped product: its rows are ordered until a tile shares a matrix.

    y[p] = x[p] @ w[key[p]]    becomes    y[row[tile, r]] = x[row[tile, r]] @ w[group[tile]]

What follows from a product row by row stays in the tiles, up to and through the next product with that key.
Whatever else reads such a value finds it in memory, where each row was written to its own place.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pysuper.frontend.examples import Examples
from pysuper.frontend.primitives import cast, scalar, view
from pysuper.frontend.traced import Traced, add_node, numpy
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.bounds import ON_ARRAYS
from pysuper.ir.records import Node
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.specs import numpy_dtype
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.grouping.finding import (
    Key,
    Steps,
    real_rows,
    steps_of_view,
)
from pysuper.rewrites.grouping.runs import Edges
from pysuper.rewrites.grouping.separating import SeparatedRows
from pysuper.rewrites.grouping.tile_space import HALVES, TileSpace
from pysuper.rewrites.grouping.tiles import Tiles, Tiling, sorted_tiles, tiles_of_runs
from pysuper.rewrites.grouping.worth import Products, find_products
from pysuper.rewrites.rewriter import Rewriter, Rewritten, applied

MOST_INLINED = 32  # nodes in a row


@dataclass(frozen=True)
class Grouped(Rewritten):
    keys: Mapping[Key, Sequence[Edges] | None]  # with their edges, if they come in runs
    tiles: Mapping[Key, Sequence[int]]  # the rewritten graph's nodes for the fields of `Tiles`
    tilings: Mapping[Key, Tiling]
    has_dense_products: bool  # that could be, or are, computed in the tiles too


def grouped(
    graph: Graph, examples: Examples = (), *, takes_dense: bool = False, always: bool = False
) -> Grouped | None:
    """None if no product is worth trying, or with `always`, if there is none.

    With `takes_dense`, an ordinary product that joins a grouped one row by row is computed in its tiles.
    """
    found = find_products(nodes_of(graph.kn), examples, always)
    if not found.products:
        return None

    def with_tilings(number: int) -> Grouped | None:
        tilings = {key: each[min(number, len(each) - 1)] for key, each in found.tilings.items()}
        rule = GroupedProducts(graph.kn, found, tilings, takes_dense)
        if not (change := applied(graph, rule)):
            return None
        return Grouped(
            **vars(replace(change, spared_flops=2 * found.terms)),
            keys=found.edges,
            tiles=rule.tile_nodes,
            tilings=tilings,
            has_dense_products=rule.meets_dense,
        )

    def variants() -> Iterator[Grouped]:
        return filter(None, map(with_tilings, range(1, max(map(len, found.tilings.values())))))

    first = with_tilings(0)
    return first and replace(first, variants=variants)


class GroupedProducts(Rewriter):
    name = "group the rows of a gathered product"
    is_essential = True

    def __init__(
        self, source: KernelGraph, found: Products, tilings: Mapping[Key, Tiling], takes_dense: bool
    ) -> None:
        super().__init__(source)
        self._source, self._old = source, nodes_of(source)
        self._in_scans = step_nodes(self._old)  # nothing in a step can be written to memory
        self._users = defaultdict[int, list[int]](list)
        for id, node in enumerate(self._old):
            for arg in dict.fromkeys(node.args):
                self._users[arg].append(id)
        self.products, self.edges, self.tilings = found.products, found.edges, tilings
        self.assumed += [
            f"{key.rows:,} rows choose {len(each.sizes):,} of {key.choice.groups:,} matrices and "
            f"fill {tilings[key].usual:,} tiles of {tilings[key].height}, {each.source}"
            for key, each in found.segments.items()
        ]
        self._keys: dict[int, Key] = {}  # of the products, and of what follows from them row by row
        self._steps: dict[int, Steps] = {}
        self._ready: list[int] = []  # the last sum or sort that each node needs
        for id, node in enumerate(self._old):
            is_anchor = node.kind not in ("map", "view", "gather") and node.args
            self._ready.append(id if is_anchor else max(map(self._ready.__getitem__, node.args), default=-1))
        for id in range(min(self.products, default=len(self._old)), len(self._old)):
            if id not in self._in_scans:
                self._follow(id)
        dense = self._dense_products()
        self.meets_dense, self._dense = bool(dense), dense if takes_dense else set()
        self._copies: dict[int, int] = {}
        self.tile_nodes: dict[Key, list[int]] = {}
        self._spaces: dict[Key, TileSpace] = {}

    may_apply = SeparatedRows.may_apply

    def replacement(self, id: int, node: Node) -> Traced | None:
        """Every node that is in tiles is also written to memory. Where nothing reads that, it is pruned."""
        old, found = self.original, None
        if old in self._keys:
            self.has_changed = True
            found = self._from_memory(old)
        elif node.kind == "gather" and (table := self._in_memory(node.args[0])).id != node.args[0]:
            found = cast(add_node(replace(node, args=(table.id, *node.args[1:]))), node.dtype)
        self._copies[old] = id if found is None else found.id
        return found

    # Which nodes are computed in tiles

    def _follow(self, id: int) -> None:
        node = self._old[id]
        rows = {(self._keys[arg], self._steps[arg]) for arg in node.args if arg in self._keys}
        if product := self.products.get(id):
            key, steps = product.key, tuple(product.steps.get(label, 0) for label in node.labels[2])
        elif len(rows) == 1 and node.kind in ("map", "view") and node.op != "stored":
            if all(self._ready[arg] < self._ready[id] for arg in node.args if arg in self._keys):
                return  # it waits for a later sum, whose launch would part a product from its stores
            key, steps = rows.pop()
            if node.kind == "view":
                steps = steps_of_view(node, self._old[node.args[0]], steps, key.rows) or ()
        else:
            return
        # Past a run-time size no row is written, so it must be one that reads as zero.
        if steps and key.real_rows in (None, real_rows(node, steps)):
            self._keys[id], self._steps[id] = key, steps

    def _dense_products(self) -> set[int]:
        """Those whose only use is in the maps of a grouped product, and not as its operand."""
        found, seen = set[int](), set[int]()
        waiting = [arg for id in self._keys if id not in self.products for arg in self._old[id].args]
        while waiting:
            if (id := waiting.pop()) in self._keys or id in seen or len(self._users[id]) > 1:
                continue
            seen.add(id)
            if self._old[id].kind in ("map", "view"):
                waiting += self._old[id].args
            elif self._old[id].kind == "contract" and id not in self._source.outputs:
                found.add(id)
        return found

    def _inlined(self, key: Key) -> set[int]:
        """What is better computed at the rows than stored and gathered."""
        given = {each.choice.node for each in self.edges}
        given |= {each.node for edges in self.edges.values() for each in edges or ()}
        depths = dict[int, int]()  # of the maps of what is in memory anyway
        widened = set[int]()  # narrower values with scales, which the tensor cores may take as they are
        for id, node in enumerate(self._old):
            if id in self._keys or node.op == "stored":
                continue
            if not node.args or node.kind == "gather" or id in given or id in self._dense:
                depths[id] = 0
            elif node.kind in ("map", "view"):
                if (depth := 1 + max(depths.get(arg, MOST_INLINED) for arg in node.args)) < MOST_INLINED:
                    depths[id] = depth
                whole = [arg for arg in node.args if not self._repeats(arg)]
                if len(whole) == 1 and (whole[0] in widened or _bytes(self._old[whole[0]]) < _bytes(node)):
                    widened.add(id)
        matrices = (each.matrix for each in self.products.values() if each.key == key)
        between = {id for each in matrices for id in each if self._old[id].kind != "contract"}
        return (depths.keys() | widened | between) - given

    def _repeats(self, id: int) -> bool:
        node = self._old[id]
        is_broadcast = node.kind == "view" and math.prod(node.shape) > math.prod(
            self._old[node.args[0]].shape
        )
        return is_broadcast or node.kind == "scalar"

    # The rewritten graph

    def _from_memory(self, old: int) -> Traced:
        node, key, outputs = self._old[old], self._keys[old], self._source.outputs
        if key not in self._spaces:
            steps = {id: each for id, each in self._steps.items() if self._keys[id] == key}
            tiles, inlined = self._tiles(key), self._inlined(key)
            self.tile_nodes[key] = [each.id for each in tiles]
            self._spaces[key] = TileSpace(
                self._old, self._table_of, key, tiles, self.products, steps, inlined
            )
        widens = node.dtype in HALVES and not self._is_only_multiplied(old)
        memory = Node(
            "empty", "float32" if widens else node.dtype, node.shape, name=node.name, sizes=node.sizes
        )
        is_output = outputs.count(old) == 1 and not widens
        if is_output:
            layout = self._source.output_buffers[outputs.index(old)]
            memory = replace(memory, strides=layout.strides, sizes=layout.sizes, is_dense=layout.is_dense)
        table = self._spaces[key].written(old, memory)
        copy = Node("map", node.dtype, args=(table.id,), op="cast", sizes=node.sizes)
        return add_node(copy if widens or is_output or old not in outputs else replace(copy, op="stored"))

    def _is_only_multiplied(self, id: int) -> bool:
        """Only the operands of the tensor cores, and results, may be stored in 16 bits."""

        def multiplies(user: int) -> bool:
            node = self._old[user]
            if node.kind in ("view", "gather"):
                return self._is_only_multiplied(user) and user not in self._source.outputs
            own = (set(node.labels[side]) - set(node.labels[1 - side]) for side in (0, 1))
            return user in self.products or (node.kind == "contract" and all(own))

        return all(map(multiplies, self._users[id]))

    def _table_of(self, old: int) -> Traced:
        return self._in_memory(self._copies[old])

    def _in_memory(self, id: int) -> Traced:
        """Without the cast that only restores a written array's dtype, which a gather would have to store."""
        node = self.node(id)
        if node.op != "cast" or node.dtype not in HALVES:
            return self.array(id)
        source = self.node(node.args[0])
        return self.array(node.args[0] if (source.kind, source.dtype) == ("update", "float32") else id)

    def _tiles(self, key: Key) -> Tiles:
        choice, edges, tiling = key.choice, self.edges[key], self.tilings[key]
        keys = view(self._table_of(choice.node), [key.rows], choice.index)
        real = None
        if key.real_rows is not None:
            sizes = {dim.name: self._table_of(id) for id in self._source.inputs if (dim := self._old[id].dim)}
            real = key.real_rows.at(sizes, ON_ARRAYS)
        if edges is None:
            return sorted_tiles(keys, choice.groups, real, tiling)
        starts = [
            numpy.minimum(cast(self._table_of(x.node), "int64").ravel(), key.rows) + x.shift for x in edges
        ]
        if any(each.shift for each in edges):  # a probe past its table reads zero
            starts.append(scalar(1, "int64", [1]))
        return tiles_of_runs(keys, choice.groups, starts, real, tiling)


def _bytes(node: Node) -> int:
    return numpy_dtype(node.dtype).itemsize
