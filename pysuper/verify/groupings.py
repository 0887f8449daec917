"""Checks a grouped product's permutation apart from its algebra.

The permutation is integers alone, and `tile_proofs.py` proves its parts. For each trial's keys, all of
the rewritten graph's tables are then computed at their full size, and each row of each array that it writes
must be the place of exactly one slot of a tile. Each slot's row must also have its tile's key.

The algebra then takes those tables as given: in finite fields, a slot must hold what the program as written
has in the row that the slot writes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pysuper.ir import reference
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import SORTS, Node
from pysuper.ir.specs import is_float, numpy_dtype
from pysuper.ir.traverse import excerpt, nodes_of, reachable
from pysuper.rewrites.grouping.finding import Key
from pysuper.rewrites.grouping.products import Grouped
from pysuper.rewrites.grouping.tiles import THRESHOLDS
from pysuper.verify import fields, sampling
from pysuper.verify._eval import Pipeline
from pysuper.verify.miniatures import scatter_like
from pysuper.verify.roles import roles_of
from pysuper.verify.sampling import Pair, Source
from pysuper.verify.tile_proofs import longest_proved, size_counterexample, tiles_counterexample

TRIALS = ("indices out of range", "empty groups beside long ones", "one group with everything")
SLOTS = 4  # of each trial, if the work allows
Values = dict[int, np.ndarray]  # of nodes of the rewritten graph


def shown_of(change: Grouped) -> list[str]:
    proved = {key: longest_proved(key.rows, each.height) for key, each in change.tilings.items()}
    short = [rows for key, rows in proved.items() if rows < key.rows]
    sizes = f"every size up to {min(short):,}" if short else "every size"
    return [
        f"a grouped product's tiles have each row once: proved for a group of {sizes} and for all keys of a "
        "miniature, and tested at full size, with a sample of the rows in finite fields, on "
        + ", ".join(TRIALS)
    ]


def find_grouping_fault(change: Grouped) -> str | None:
    for key, edges in change.keys.items():
        if (size := size_counterexample(key.rows, change.tilings[key].height)) is not None:
            return f"the tiles of a group of {size} rows do not have each of them once"
        thresholds = None if edges else scatter_like(key.rows, key.choice.groups + 1, THRESHOLDS)
        if (wrong := tiles_counterexample(thresholds)) is not None:
            return f"a miniature with the {'ends' if edges else 'keys'} {wrong.tolist()} misplaces a row"
    check = _Check(change)
    for number, trial in enumerate(TRIALS):
        given = check.drawn(number)
        faults = itertools.chain(
            (check.find_stray_row(key, given) for key in change.tiles),
            (check.find_fault(update, given, number) for update in check.written),
        )
        if fault := next(filter(None, faults), None):
            return f"with {trial}, {fault}"
    return None


def _keys(trial: int, rng: np.random.Generator, count: int, groups: int) -> np.ndarray:
    if trial == 0:
        return rng.integers(-groups - 1 - groups // 4, groups + 1 + groups // 4, count)
    if trial == 1:
        return rng.permutation(groups)[(groups ** rng.random(count)).astype(int) - 1]
    return np.full(count, groups - 1)


def _edges(trial: int, rng: np.random.Generator, count: int, rows: int) -> np.ndarray:
    if trial == 0:  # and out of order
        return rng.integers(-1 - rows // 4, rows + 1 + rows // 4, count)
    if trial == 1:
        return np.sort(rng.choice(rng.integers(0, rows + 1, count // 2 + 1), count))
    return np.where(np.arange(count) < count // 2, 0, rows)


class _Check:
    def __init__(self, change: Grouped) -> None:
        self.change, self.old, self.new = change, nodes_of(change.before), nodes_of(change.after.kn)
        live = reference.live_nodes(change.after.kn)
        self.origins: dict[int, int] = {}  # for a node of the rewritten graph, the first that it stands for
        for old, id in change.ids.items():
            source = self.new[id].args[0] if self.new[id].op in ("cast", "stored") else id
            self.origins.setdefault(source if self._fills(source) and source not in self.origins else id, old)
            self.origins.setdefault(id, old)
        self.written = [id for id in live if self._fills(id) and id in self.origins]

    def _fills(self, id: int) -> bool:
        return self.new[id].kind == "update" and self.new[self.new[id].args[0]].kind == "empty"

    def drawn(self, trial: int) -> Values:
        rng, found = np.random.default_rng(trial), dict[int, np.ndarray]()
        for key, edges in self.change.keys.items():
            for old in [key.choice.node] if edges is None else [each.node for each in edges]:
                node = self.old[old]
                draw, most = (_keys, key.choice.groups) if edges is None else (_edges, key.rows)
                values = draw(trial, rng, math.prod(node.shape), most)
                found[self.change.ids[old]] = values.astype(node.dtype).reshape(node.shape)
        for id in self.change.after.kn.inputs:
            if dim := self.new[id].dim:
                sizes = (dim.high, (dim.low + dim.high + 1) // 2, max(dim.high - 1, dim.low))
                found[id] = np.array(sizes[trial], np.int32)
        return found

    def find_stray_row(self, key: Key, given: Values) -> str | None:
        groups = key.choice.groups
        wanted = [self.change.ids[key.choice.node], *self.change.tiles[key]]
        keys, group, row, is_used, is_row = self._values(self.new, wanted, given)
        is_live = is_used & is_row & (row >= 0) & (row < key.rows)
        rows = row[is_live].astype(np.int64)
        own = keys[tuple(reference.positions_of(each, [rows]) for each in key.choice.index)]
        own = np.where((own >= -groups) & (own < groups), own.astype(np.int64) % groups, groups)
        stray = rows[own != np.broadcast_to(group, row.shape)[is_live]]
        return f"row {stray[0]} is in a tile of another key" if len(stray) else None

    @staticmethod
    def _values(nodes: Sequence[Node], wanted: Sequence[int], given: Values) -> list[np.ndarray]:
        """Whatever else they depend on, such as a number that is added to a key, is 1."""
        graph, leaves = excerpt(nodes, wanted, lambda id: id in given or nodes[id].kind == "contract")
        ones = (np.broadcast_to(numpy_dtype(nodes[id].dtype).type(1), nodes[id].shape) for id in leaves)
        return reference.evaluate(graph, [given.get(id, each) for id, each in zip(leaves, ones, strict=True)])

    def find_fault(self, id: int, given: Values, seed: int) -> str | None:
        update, node = self.new[id], self.old[self.origins[id]]
        cone = reachable(self.new, update.args[1:], lambda each: each in given or self._is_cut(each))
        updates = [id, *(each for each in cone if self._fills(each) and each not in self.origins)]
        if not all(map(self._moves_whole_rows, updates)):
            return f"an update of {node.name} does not move whole rows"
        tables = [each for each in cone if each not in given and self._is_table(each)]
        known, places = self._evaluate(
            tables, [each for x in updates for each in self.new[x].args[2:]], given
        )
        rows = np.stack([places[each] for each in update.args[2:]], -1)
        extents = [node.shape[dim] for dim in update.dims]
        sizes = {dim.name: int(value) for each, value in given.items() if (dim := self.new[each].dim)}
        real = [node.sizes[dim].at(sizes) if node.sizes else node.shape[dim] for dim in update.dims]
        is_written = ((rows >= 0) & (rows < real)).all(-1)
        writes = np.zeros(extents, int)
        np.add.at(writes, tuple(rows[is_written].T), 1)
        if len(wrong := np.argwhere(writes[tuple(map(slice, real))] != 1)):
            return f"row {wrong[0].tolist()} of {node.name} is written {writes[tuple(wrong[0])]} times"
        for each in updates[1:]:
            tile = places[self.new[each].args[2]]
            is_own = tile == np.arange(len(tile))[:, None]
            if not (is_own | (tile < 0)).all() or not is_own[is_written].all():
                return f"a tile of {self.new[self.new[each].args[0]].name} is not stored in its own place"
        slots = np.argwhere(is_written)
        chosen = slots[np.linspace(len(slots) - 1, 0, min(SLOTS, len(slots))).astype(int)].tolist()
        return self._compare(id, [(slot, rows[tuple(slot)].tolist()) for slot in chosen], given | known, seed)

    def _is_cut(self, id: int) -> bool:
        """Both graphs have it, and it is worth a new input."""
        node = self.new[id]
        is_costly = node.kind not in ("map", "view", "gather", "reduce") or (
            node.kind == "reduce" and is_float(node.dtype)
        )
        return id in self.origins and bool(node.args) and is_costly

    def _is_table(self, id: int) -> bool:
        return id not in self.origins and (self.new[id].op == "stored" or self.new[id].kind in SORTS)

    def _moves_whole_rows(self, id: int) -> bool:
        update = self.new[id]
        shape = self.new[update.args[1]].shape
        is_tiled = id not in self.origins
        along = iter(range(1 if is_tiled else 2, len(shape)))
        index = [
            Index() if dim in update.dims else Index.axis(next(along)) for dim in range(len(update.shape))
        ]
        columns = [extent for dim, extent in enumerate(update.shape) if dim not in update.dims]
        return (
            [each.simplify(shape) for each in index] == list(update.index)
            and tuple(columns) == shape[1 if is_tiled else 2 :]
            and all(max(self._varying(each), default=0) < 2 for each in update.args[2:])
        )

    def _varying(self, id: int) -> Iterator[int]:
        node = self.new[id]
        if node.kind == "view":
            return (axis for index in node.index for axis in index.axes)
        return (dim for dim, extent in enumerate(node.shape) if extent > 1)

    def _evaluate(self, tables: Sequence[int], places: Sequence[int], given: Values) -> tuple[Values, Values]:
        """The tables, and the places of each slot."""
        slots = [
            Node(
                "view",
                self.new[id].dtype,
                shape[:2],
                (id,),
                index=(Index.axis(0), Index.axis(1), *[Index()] * (len(shape) - 2)),
            )
            for id in places
            for shape in [self.new[id].shape]
        ]
        wanted = [*tables, *range(len(self.new), len(self.new) + len(slots))]
        values = self._values([*self.new, *slots], wanted, given)
        return dict(zip(tables, values, strict=False)), dict(zip(places, values[len(tables) :], strict=True))

    def _compare(
        self, id: int, slots: Sequence[tuple[list[int], list[int]]], known: Values, seed: int
    ) -> str | None:
        update, old, both = self.new[id], self.origins[id], KernelGraph()
        inputs: dict[int, int] = {}  # of `both`, for nodes of the rewritten graph

        def input_for(id: int) -> int:
            if id not in inputs:
                inputs[id] = both.add(Node("input", self.new[id].dtype, self.new[id].shape))
            return inputs[id]

        def is_input(id: int) -> bool:
            return id in known or self._is_cut(id) or self.new[id].kind == "input"

        cone = reachable(self.new, update.args[1:2], is_input)
        after = _copied(self.new, update.args[1], both, {x: input_for(x) for x in cone if is_input(x)})
        stand_ins = {
            self.origins[each]: both.add(
                Node("map", self.old[self.origins[each]].dtype, args=(own,), op="cast")
            )
            for each, own in inputs.items()
            if each in self.origins
        }
        for each in reachable(self.old, [old], stand_ins.__contains__):
            if each not in stand_ins and (self.old[each].kind == "input" or self.change.ids[each] in known):
                stand_ins[each] = input_for(self.change.ids[each])
        before = _copied(self.old, old, both, stand_ins)

        columns = both.node(after).shape[2:]
        along = [Index.axis(dim) for dim in range(len(columns))]
        roles = roles_of(both)
        drawn = zip(inputs, fields.mixed_sources(roles)[0], strict=True)
        sources = [Source(known[each]) if each in known else source for each, source in drawn]
        work = fields.WORK / len(TRIALS)
        for slot, row in slots:
            rest, place = iter(along), dict(zip(update.dims, row, strict=True))
            index = [Index(place[dim]) if dim in place else next(rest) for dim in range(len(update.shape))]
            pipelines = [
                _pipeline(both, Node("view", shape=columns, args=(source,), index=tuple(where)))
                for source, where in [(before, index), (after, [*map(Index, slot), *along])]
            ]
            pair = Pair(*pipelines, [columns])  # type: ignore[call-arg, arg-type]
            sample = sampling.window(
                [columns], np.random.default_rng([seed, *slot]).random(len(columns)).tolist(), 2, 4
            )
            if fields.find_mismatch(pair, sample, "mixed", sources, seed):
                return f"row {row} of {self.old[old].name} differs"
            if (work := work - pair.work(sample, "mixed")) < 0:
                break
        return None


def _copied(nodes: Sequence[Node], wanted: int, copy: KernelGraph, stand_ins: Mapping[int, int]) -> int:
    """An operand that is stored in its tiles has been shown to hold its values."""
    ids = dict(stand_ins)
    for id in reachable(nodes, [wanted], stand_ins.__contains__):
        node = nodes[id]
        if id not in ids and node.kind == "update":
            ids[id] = ids[node.args[1]]
        elif id not in ids and node.kind != "empty":
            ids[id] = copy.add(
                replace(node, args=tuple(map(ids.__getitem__, node.args)), sizes=(), is_dense=False)
            )
    return ids[wanted]


def _pipeline(graph: KernelGraph, output: Node) -> Pipeline:
    copy = KernelGraph()
    for node in nodes_of(graph):
        copy.add(node)
    copy.mark_output(copy.add(output))
    return Pipeline.lower(copy, "scalar")
