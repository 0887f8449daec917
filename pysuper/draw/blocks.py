"""Draws a block program: tiles come from device memory, pass through its loops, and go back.

Values keep the numbers that they have in the listing and in the CUDA.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from pysuper.draw import formula
from pysuper.draw.diagram import TIMES, Box, Group, Panel, Style
from pysuper.draw.formula import Term
from pysuper.ir._core import BlockProgram, Index
from pysuper.ir.records import Loop, Statement, Store, Value

TO = "\N{RIGHTWARDS ARROW}"
BETWEEN = "  \N{MIDDLE DOT}  "


def block_panel(
    name: str,
    program: BlockProgram,
    shared: Collection[int] | None = None,
    buffers: Sequence[str] | None = None,
) -> Panel:
    """`shared` holds the values that pass through shared memory. Until there is code, every load does."""
    return _Painter(name, program, shared, buffers or [each.name for each in program.buffers]).panel


class _Painter:
    def __init__(
        self, name: str, program: BlockProgram, shared: Collection[int] | None, buffers: Sequence[str]
    ) -> None:
        self._axes, self._loops = program.axes, program.loops
        self._grid = [axis for axis in program.grid if self._axes[axis].tiles > 1]
        self._values, self._stores, self._value_axes = program.values, program.stores, program.value_axes
        self._names, self._buffers = [axis.name for axis in self._axes], buffers
        self._dtypes = [each.dtype for each in program.buffers]
        self._looped = {axis for loop in self._loops for axis in loop.axes}
        self._nexts = {carry.state: carry.next for loop in self._loops for carry in loop.carries}
        loads = {id: value for id, value in enumerate(self._values) if value.kind == "load"}
        self._shared = loads.keys() if shared is None else shared
        self._load_counts = Counter(value.buffer for value in loads.values())
        self._users: dict[int, set[int]] = defaultdict(set)  # a store, a rescaling or a state is -1
        for id, value in enumerate(self._values):
            for arg in value.args:
                self._users[arg].add(id)
        for id in [
            *(each.rescale for each in self._values),
            *self._nexts.values(),
            *(id for each in self._stores for id in each.operands),
        ]:
            self._users[id].add(-1)

        threads = math.prod(program.block_dim.values())
        counts = TIMES.join(str(self._axes[axis].tiles) for axis in self._grid) or "1"
        grid = f"grid {counts}" + f": {self._tiling(self._grid)}" * bool(self._grid)
        self.panel = Panel(f"Threadblock graph of {name}", [f"{grid}{BETWEEN}{threads} threads a block"])
        self._groups: dict[int, Group | None] = {}
        self._terms: dict[int, Term] = {}
        self._place(program.body, None)
        for id in sorted(self._groups):
            self._add_value(id, self._values[id])
        for number, store in enumerate(self._stores):
            self._add_store(number, store)

    def _place(self, body: Sequence[Statement], group: Group | None) -> None:
        for statement in body:
            if statement.kind == "loop":
                self._place(statement.body, self._loop_group(self._loops[statement.id], group))
            elif statement.kind == "value":
                self._groups[statement.id] = group

    def _loop_group(self, loop: Loop, parent: Group | None) -> Group:
        iterations = math.prod(self._axes[axis].tiles for axis in loop.axes)
        words = ("from", loop.first), ("to", loop.last), ("and through", loop.kept)
        bounds = [f"{word} {self._indices(indices)}" for word, indices in words if indices]
        for each in loop.limits:
            what = "but for gaps" if each.is_bitmap else "to a limit" if each.last else "from a limit"
            bounds.append(f"{what} set by v{each.value}")
        details = [f"{'up to ' * bool(bounds)}{iterations} iteration{'s' * (iterations != 1)}", *bounds]
        if loop.carries:
            details.append(f"a scan{' in reverse' * self._axes[loop.axes[0]].reversed}")
        if loop.steps > 1:
            details.append(f"{loop.steps} steps to a tile")
        if loop.split_axis >= 0:
            splits = self._axes[loop.split_axis].extent
            details.append(f"shared among the {splits} blocks along {self._names[loop.split_axis]}")
        return Group(f"for {self._tiling(loop.axes)}", [", ".join(details)], parent)

    def _add_value(self, id: int, value: Value) -> None:
        if value.kind == "load":
            self._add_load(id, value)
            return
        term, group = self._term(value), self._groups[id]
        if value.kind in ("constant", "running", "previous") or self._fits_in_user(id, term):
            self._terms[id] = term
            return
        details = [self._tile(self._value_axes[id])]
        if value.over:
            details[0] += f"{BETWEEN}over {', '.join(self._names[axis] for axis in value.over)}"
        if value.unit != "scalar":
            details.append(f"{value.unit} tensor cores")
        if (factor := self._terms.get(value.rescale, Term(""))).text:
            details.append(f"rescaled by {factor.text}")
        if id in self._nexts:
            details.append(f"then v{self._nexts[id]}")
        accumulates = value.kind != "last" and not self._looped.isdisjoint(value.over)
        sign = (
            "="
            if not accumulates
            else "+="
            if value.kind == "product" or value.op == "add"
            else "\N{LEFTWARDS ARROW}"
        )
        style = "accumulator" if accumulates or id in self._nexts else self._home(id)
        self.panel.add(
            id, Box(style, f"v{id} {sign} {term.text}", details, group), term.sources, factor.sources
        )
        self._terms[id] = Term(f"v{id}", (id,))

    def _term(self, value: Value) -> Term:
        operands = [self._terms[arg] for arg in value.args]
        match value.kind:
            case "constant":
                return formula.number(value.scalar)
            case "position":
                return Term(self._indices(value.index), binding=formula.SUM)
            case "test":
                return Term(self._inequality(value.index[0]), binding=formula.COMPARISON)
            case "map":
                return formula.mapped(value.op, value.dtype, operands)
            case "reduce":
                return formula.reduced(value.op, operands[0])
            case "sort" | "argsort":
                return formula.call(value.kind, [operands[0], Term(f"rank {self._indices(value.index)}")])
            case "window":
                return formula.call("window", [operands[0], Term(f"at {self._indices(value.index)}")])
            case "running":
                return operands[0]
        return formula.call("dot" if value.kind == "product" else value.kind, operands)

    def _fits_in_user(self, id: int, term: Term) -> bool:
        user, *others = self._users[id] or [-1]
        if (
            self._values[id].over
            or id in self._nexts
            or id in self._shared
            or not term.is_short
            or user < 0
            or others
        ):
            return False
        is_beside = self._groups.get(user) is self._groups[id] or not term.sources
        return is_beside and self._values[user].kind in ("map", "reduce")

    def _add_load(self, id: int, load: Value) -> None:
        gathers = [self._terms[arg] for arg in load.args]
        places = self._places(load.index, load.gathered, gathers)
        buffer = self._buffers[load.buffer]
        maps = [*self._map("imap", load.index, self._grid), *self._map("fmap", load.index, self._looped)]
        self.panel.add(("load", id), Box("device", f"{buffer}[{', '.join(places)}]", maps, self._groups[id]))
        name = buffer if self._load_counts[load.buffer] == 1 else f"v{id}"
        ordered = [*(axis for index in load.index for axis in index.axes), *self._value_axes[id]]
        details = [f"{self._tile(dict.fromkeys(ordered))}  {self._dtypes[load.buffer]}"]
        box = Box(self._home(id), f"{name} tile", details, self._groups[id])
        self.panel.add(id, box, [("load", id), *formula.call("", gathers).sources])
        self._terms[id] = Term(name, (id,))

    def _add_store(self, number: int, store: Store) -> None:
        term, *scatters = (self._terms[id] for id in store.operands)
        places = self._places(store.index, store.scattered, scatters)
        title = f"{self._buffers[store.buffer]}[{', '.join(places)}]"
        maps = [*self._map("omap", store.index, self._grid), *self._map("fmap", store.index, self._looped)]
        if store.combine:
            maps.append(f"atomic {store.combine}")
        box = Box("output", title if term.sources else f"{title} = {term.text}", maps)
        self.panel.add(("store", number), box, formula.call("", [term, *scatters]).sources)

    def _places(self, index: Sequence[Index], data_dims: Sequence[int], data: Sequence[Term]) -> list[str]:
        places = [self._indices([each]) for each in index]
        for dim, term in zip(data_dims, data, strict=True):
            places[dim] = term.text + f" + {places[dim]}" * (places[dim] != "0")
        return places

    def _home(self, id: int) -> Style:
        return "shared" if id in self._shared else "registers"

    def _map(self, name: str, index: Sequence[Index], axes: Collection[int]) -> list[str]:
        """The dimension that each of these axes cuts."""
        cuts = [
            f"{self._names[axis]}{TO}{dim}"
            for dim, each in enumerate(index)
            for axis in each.axes
            if axis in axes and self._axes[axis].tiles > 1
        ]
        return [f"{name} {', '.join(cuts)}"] if cuts else []

    def _inequality(self, index: Index) -> str:
        """`m - n >= 0` reads better as `n <= m`."""
        negative = [axis for axis in index.axes if index.coefficient(axis) < 0]
        left = sum(
            (Index.axis(axis) * -index.coefficient(axis) for axis in negative), Index(max(-index.constant, 0))
        )
        return f"{left.format(self._names)} \N{LESS-THAN OR EQUAL TO} {(index + left).format(self._names)}"

    def _indices(self, indices: Sequence[Index]) -> str:
        texts = [(each.format(self._names), len(each.terms) + bool(each.constant)) for each in indices]
        return ", ".join(text[1:-1] if terms == 1 and text[0] == "(" else text for text, terms in texts)

    def _tiling(self, axes: Iterable[int]) -> str:
        return ", ".join(
            f"{axis.name} < {axis.extent}" + f" by {axis.tile}" * (axis.tile not in (1, axis.extent))
            for axis in map(self._axes.__getitem__, axes)
        )

    def _tile(self, axes: Iterable[int]) -> str:
        tiled = [self._axes[axis] for axis in axes if self._axes[axis].tile > 1]
        return TIMES.join(f"{axis.name}:{axis.tile}" for axis in tiled) or "scalar"
