"""A block program, with the facts about it that lowering looks up."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.analysis.footprint import Patch, as_run, patch_of
from pysuper.codegen.analysis.rewrite import prepare
from pysuper.codegen.analysis.sizes import SizeParameters
from pysuper.codegen.analysis.tma import TmaBox, panels_of
from pysuper.codegen.layout.layouts import LANES
from pysuper.ir._core import BlockProgram, Index
from pysuper.ir.architecture import Architecture
from pysuper.ir.dims import Dim
from pysuper.ir.plan import Stage
from pysuper.ir.records import BLOCK_SCALED, Statement, Store, Value

TOP = -1  # the scope outside every loop


class StoreUse(NamedTuple):
    number: int


User = int | StoreUse  # of a value: another value, or a store


class BlockScales(NamedTuple):
    """Of a load of block-scaled elements."""

    load: int
    byte_axis: int  # within a block
    block_axis: int
    unit: str


class AnalyzedProgram:
    """Axes whose tile is 1 are left out of `value_axes`: no layout has to place them.

    Nor does any place the axis of a scan. Its tile in `axes` is the steps that a tile in shared memory
    holds. Patches cover those, while `loads` and `outputs` are one step's.
    """

    def __init__(
        self,
        original: BlockProgram,
        architecture: Architecture,
        exact_stores: bool,
        stage: Stage | None = None,
        sizes: Mapping[Dim, str] | None = None,
    ) -> None:
        """`sizes` has the kernel's parameter for each run-time size."""
        graph, self.labels, self.precisions = prepare(original, exact_stores)
        self.sizes = SizeParameters(graph, stage.buffers if stage else (), sizes or {})
        self.grid, self.loops = graph.grid, graph.loops
        self.steps = {
            loop.axes[0]: loop.steps for loop in self.loops if loop.carries
        }  # by the axis of a scan
        self.nexts = {carry.state: carry.next for loop in self.loops for carry in loop.carries}
        axes = (replace(axis, tile=self.steps.get(id, axis.tile)) for id, axis in enumerate(graph.axes))
        self.axes = (*axes, *self.sizes.axes.values())
        self.values, self.stores, self.body = graph.values, graph.stores, graph.body
        self._original, self.prepared = original, graph
        self.threads = LANES * graph.warps
        self.architecture = architecture
        self.blocks, self.work_items, self.stages = graph.blocks, graph.work_items, graph.stages
        self.cluster, self.schedule, self.columns = graph.cluster, graph.schedule, graph.columns
        self.value_axes = [self.tiled(axes) for axes in graph.value_axes]

        self.parent: dict[int, int] = {}  # of each loop
        self.scope: dict[int, int] = {}  # where each value that is used exists; for a loop's result, after it
        self.walks: dict[int, int] = {}  # the loop in which each reduction accumulates, if it has one
        self._find_scopes(self.body, TOP)

        self.users: dict[int, set[User]] = {id: set() for id in self.scope}
        for id in self.scope:
            for operand in operands(self.values[id]):
                self.users[operand].add(id)
        for state, after in self.nexts.items():
            self.users[after].add(state)
        for number, store in enumerate(self.stores):
            for operand in store.operands:
                self.users[operand].add(StoreUse(number))

        self.loads = {id: self._load(graph, id) for id in self.scope if self.values[id].kind == "load"}
        self.tables = {
            id: self.loads.pop(id) for id in self.scope if self.values[id].copy.method == "shuffle"
        }
        self.values = tuple(  # a lookup moves no memory, so it is laid out and fused as a map of its index
            replace(each, kind="map", op="lookup") if id in self.tables else each
            for id, each in enumerate(self.values)
        )
        self.outputs = [self._output(graph, each) for each in self.stores]
        self.patches = {
            id: patch_of(self._of_all_steps(graph, x), len(self.axes)) for id, x in self.loads.items()
        }
        self.output_patches = [
            patch_of(self._of_all_steps(graph, each), len(self.axes), may_widen=False)
            for each in self.outputs
        ]
        in_place = self._read_in_place()
        self.patches |= {id: Patch(self.loads[id]) for id in in_place}
        self.block_scales = self._find_block_scales()
        for id, scales in self.block_scales.items():
            if id in in_place or self.values[id].copy.method == "tma":
                self.patches[id] = as_run(
                    self.loads[id], len(self.axes), (scales.byte_axis, scales.block_axis)
                )
        self.boxes = {
            id: self._load_box(id, in_place.get(id, ()))
            for id in self.loads
            if self.values[id].copy.method == "tma" and self.values[id].copy.within < 0
        }
        # Of the loads whose tiles are laid out for TMA or for wgmma, or lie within such a tile.
        self.panels = {id: panels_of(self.patches[id].access, last) for id, last in in_place.items()}
        self.panels |= {id: box.panels for id, box in self.boxes.items()}
        self.hosts = {
            id: next(x for x in self.boxes if self.labels[x] == self.values[id].copy.within)
            for id in self.loads
            if self.values[id].copy.within >= 0
        }
        for id, host in self.hosts.items():
            self.panels[id] = replace(panels_of(self.loads[id]), longest_row=self.panels[host].width)

    def _read_in_place(self) -> dict[int, Collection[int]]:
        """The loads that wgmma reads where they land, each with the axes that must be its slowest."""
        found: dict[int, Collection[int]] = {}
        for value in map(self.values.__getitem__, self.scope):
            for load in (self.operand_load(value.args[each]) for each in value.from_shared):
                found[load] = value.over if self.loads[load].fastest in value.over else ()
        return found

    def _find_block_scales(self) -> dict[int, BlockScales]:
        found = {}
        for value in map(self.values.__getitem__, self.scope):
            if value.unit in BLOCK_SCALED and (value.instruction, value.unit) in self.architecture.mmas:
                for arg in value.args:
                    elements = self.operand_load(arg)
                    (scales,) = set(self.loads_under([arg])) - {elements}
                    byte_axis, block_axis = (
                        axis for axis in self.loads[elements].tiles if axis in value.over
                    )
                    found[elements] = BlockScales(scales, byte_axis, block_axis, value.unit)
        return found

    def operand_load(self, id: int) -> int:
        """The load that an operand is. If it is block-scaled, that of its elements."""
        return max(self.loads_under([id]), key=lambda each: len(self.value_axes[each]))

    def box(self, access: Access) -> TmaBox:
        return TmaBox.of(Patch(access), self.architecture.copies["tma"].box)

    def _load_box(self, id: int, last: Collection[int]) -> TmaBox:
        """The blocks of a pair halve a product's second operand along the slowest axis of its columns."""
        patch, halved = self.patches[id] if id in self.block_scales else Patch(self.loads[id]), None
        for value in map(self.values.__getitem__, self.scope if self.values[id].copy.multicast else ()):
            if value.instruction == "tcgen05" and id in self.loads_under(value.args):
                halved = [axis for axis in self.loads[id].tiles if axis not in value.over][-1]
        return TmaBox.of(patch, self.architecture.copies["tma"].box, last, halved)

    @property
    def suffix(self) -> str:
        """That its instructions need on the target's name."""
        copies, mmas = self.architecture.copies, self.architecture.mmas
        values = [self.values[id] for id in self.scope]
        methods = {each.copy.method for each in values} | {each.copy.method for each in self.stores}
        suffixes = [copies[each].suffix for each in methods & copies.keys()]
        suffixes += [mmas[each].suffix for each in {(x.instruction, x.unit) for x in values} & mmas.keys()]
        return max(suffixes, default="")

    def _find_scopes(self, body: Sequence[Statement], scope: int) -> None:
        for statement in body:
            if statement.kind == "loop":
                self.parent[statement.id] = scope
                self._find_scopes(statement.body, statement.id)
            elif statement.kind == "value":
                walks = scope != TOP and self.loops[scope].axes[0] in self.values[statement.id].over
                self.scope[statement.id] = self.parent[scope] if walks else scope
                if walks and self.values[statement.id].kind != "last":
                    self.walks[statement.id] = scope

    def _load(self, graph: BlockProgram, id: int) -> Access:
        value = self.values[id]
        index_axes = {axis for arg in value.args for axis in self.value_axes[arg]}
        return self.sizes.applied(Access.of(graph, value.buffer, value.index, value.gathered, index_axes))

    def _output(self, graph: BlockProgram, store: Store) -> Access:
        index_axes = {axis for arg in store.args for axis in self.value_axes[arg]}
        return self.sizes.applied(
            Access.of(graph, store.buffer, store.index, store.scattered, {*store.over, *index_axes})
        )

    def _of_all_steps(self, graph: BlockProgram, access: Access) -> Access:
        if not self.is_stepped(access):
            return access
        return self.sizes.applied(Access.of(graph, access.number, access.index, axes=self.axes))

    def is_stepped(self, access: Access) -> bool:
        """Whether it is in a scan whose tiles in shared memory hold several steps."""
        return any(self.steps.get(axis, 1) > 1 for axis in access.axes)

    def is_window_of_state(self, id: int) -> bool:
        value = self.values[id]
        return value.kind == "window" and self.values[value.args[0]].kind in ("state", "last")

    @property
    def shares_states(self) -> bool:
        """Whether the blocks of a cluster read each other's."""
        return self.cluster > 1 and any(map(self.is_window_of_state, self.scope))

    def edges(self, number: int) -> list[Index]:
        """A point of a store lies past a run-time size wherever one of these is negative."""
        own = [self.sizes.index(each.size) - 1 - each.position for each in self.stores[number].edges]
        return own or self.sizes.edges(self.outputs[number])

    def overwrites(self, number: int) -> bool:
        """Whether a store goes to a buffer that the program loads."""
        return any(each.number == self.outputs[number].number for each in self.loads.values())

    def listing(self, names: Mapping[int, str]) -> str:
        """The program as it was given, with these names for its buffers."""
        buffers = [replace(each, name=names.get(n, "")) for n, each in enumerate(self._original.buffers)]
        return str(self._original.replace(buffers=buffers))

    def tiled(self, axes: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({axis for axis in axes if self.axes[axis].tile > 1 and axis not in self.steps}))

    def elements(self, axes: Iterable[int]) -> int:
        return prod(self.axes[axis].tile for axis in axes)

    def domain(self, id: int) -> tuple[int, ...]:
        """The axes of a reduction's terms."""
        return self.tiled([*self.value_axes[id], *self.values[id].over])

    def iterations(self, loop: int) -> int:
        """The most that a block can make."""
        walked = self.loops[loop]
        splits = self.axes[walked.split_axis].extent if walked.split_axis >= 0 else 1
        if self.parent[loop] == TOP and not self.schedule.whole:
            splits *= self.schedule.parts
        return -(-prod(self.axes[axis].tiles for axis in walked.axes) // splits)

    def around(self, scope: int) -> list[int]:
        """The scope, then those that enclose it."""
        return [TOP] if scope == TOP else [scope, *self.around(self.parent[scope])]

    def is_followed(self, id: int) -> bool:
        """Whether a reduction's value is used while its loop runs."""
        kinds = (self.values[user].kind for user in self.users[id] if isinstance(user, int))
        return any(kind in ("running", "previous") for kind in kinds)

    def sources(self, ids: Collection[int]) -> list[int]:
        """The values that these are maps of."""
        seen, pending = set(ids), list(ids)
        while pending:
            value = self.values[pending.pop()]
            if value.kind == "map":
                pending.extend(set(value.args) - seen)
                seen.update(value.args)
        return sorted(id for id in seen if self.values[id].kind != "map")

    def loads_under(self, ids: Collection[int]) -> list[int]:
        return [id for id in self.sources(ids) if id in self.loads]


def operands(value: Value) -> tuple[int, ...]:
    return value.args if value.rescale < 0 else (*value.args, value.rescale)
