"""Chooses the layout in which each reduction works and each store writes.

Maps have no layout of their own: they are computed in whichever layout their user asks for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import gcd, inf, log2, prod

from pysuper.codegen.analysis.access import VECTOR_BYTES
from pysuper.codegen.analysis.bit_fields import packed_along
from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.layouts import LANES, Digit, Layout, LayoutBuilder, coalesced
from pysuper.codegen.layout.rows import in_rows
from pysuper.codegen.mma import mma_sync, tcgen05, wgmma
from pysuper.codegen.spelling import operand_type, size_of
from pysuper.ir.architecture import MmaInstruction
from pysuper.ir.records import BLOCK_SCALED
from pysuper.ir.specs import E5M2, FLOAT8

MOST_SUMS = 64  # of one thread in a register-tiled product


@dataclass(frozen=True)
class Work:
    """How the threads share a reduction."""

    result: Layout
    over: Layout  # of the reduced axes
    steps: Mapping[int, int] = field(default_factory=dict)  # if given, so many registers are taken at a time
    mma: mma_sync.Mma | None = None

    @property
    def terms(self) -> Layout:
        return self.result | self.over


class Arrangement:
    def __init__(self, program: AnalyzedProgram) -> None:
        self.program = program
        self.work: dict[int, Work] = {}
        self._natural: dict[int, Layout | None] = {}
        self._row_sides: list[set[int]] = []
        reductions = sorted(id for id in program.scope if program.values[id].kind in ("reduce", "product"))
        for id in reductions:
            value = program.values[id]
            if instruction := program.architecture.mmas.get((value.instruction, value.unit)):
                arranged = self._on_tensor_cores(id, instruction)
                self.work[id] = Work(arranged.result, arranged.depth.layout, arranged.steps, arranged)
        states = {id: self._accumulators_of(id) for id in program.nexts}
        self._natural = dict(states)
        for id in reductions:
            self.work[id] = self.work.get(id) or self._on_scalar_units(id)
        for id, after in program.nexts.items():
            axes = program.value_axes[id]
            states[id] = states[id] or self._natural_among([after], axes) or self.coalesced(axes)
            self._natural = dict(states)
        for id in sorted(program.scope):
            self.natural(id)

    def natural(self, id: int) -> Layout | None:
        """The layout in which a value needs no exchange between threads, if only one is like that."""
        if id not in self._natural:
            value, axes = self.program.values[id], self.program.value_axes[id]
            if value.kind in ("reduce", "product"):
                self._natural[id] = None if self.ends_in_shared(id) else self.work[id].result
            elif value.kind == "window":
                self._natural[id] = None if self.program.is_window_of_state(id) else self.in_rows(axes)
            else:
                self._natural[id] = self._natural_among(value.args if value.kind != "load" else (), axes)
        return self._natural[id]

    def _accumulators_of(self, state: int) -> Layout | None:
        """The layout of a product on the tensor cores of which a state's next value is a map."""
        program = self.program
        products = [id for id in program.sources([program.nexts[state]]) if id in self.work]
        return self._natural_among(products, program.value_axes[state])

    def _natural_among(self, ids: Sequence[int], axes: tuple[int, ...]) -> Layout | None:
        found = (self.natural(id) for id in ids if self.program.value_axes[id] == axes)
        return max(filter(None, found), key=lambda layout: layout.threads, default=None)

    def ends_in_shared(self, id: int) -> bool:
        """Whether a reduction leaves its result as one partial result for each of several warps."""
        return bool(self.work[id].over.warp_digits) and not self.program.is_followed(id)

    def coalesced(self, axes: tuple[int, ...]) -> Layout:
        """The layout that suits global memory. It depends only on the axes, so its users share loads."""
        program = self.program
        accesses = [
            each for each in (*program.outputs, *program.loads.values()) if set(each.tiles) <= set(axes)
        ]
        accesses.sort(key=lambda each: -prod(each.tiles.values()))
        order = list(dict.fromkeys([*(axis for each in accesses for axis in each.tiles), *reversed(axes)]))
        largest = [each for each in accesses if each.tiles.keys() == accesses[0].tiles.keys()]
        widths = {
            id(program.loads[each]): patch.access.width
            for each, patch in program.patches.items()
            if patch.windows and not program.is_stepped(patch.access)
        }
        run = max(
            (widths.get(id(each), each.width) for each in largest if each.fastest in order[:1]), default=1
        )
        run = min([run, *(VECTOR_BYTES // each.itemsize for each in largest)])
        tiles = {axis: program.axes[axis].tile for axis in order}
        reduced = [axis for value in program.values for axis in value.over]
        return coalesced(tiles, run, program.threads, reduced)

    def in_rows(self, axes: tuple[int, ...]) -> Layout:
        """The layout that suits windows."""
        program = self.program
        tiles = {axis: program.axes[axis].tile for axis in self.fastest_first(axes)}
        return in_rows(tiles, program.threads, self._taps)

    def fastest_first(self, axes: Sequence[int]) -> list[int]:
        """By their strides in the outputs. A halo's axis has that of the axis along which it is read."""
        strides = {axis: each.stride(axis) for each in self.program.outputs for axis in each.tiles}
        for window in (each for each in reversed(self.program.values) if each.kind == "window"):
            for axis, index in zip(window.over, window.index, strict=True):
                strides[axis] = min(strides.get(each, inf) for each in (axis, *index.axes))
        return sorted(axes, key=lambda axis: (strides.get(axis, inf), -axis))

    @cached_property
    def _taps(self) -> set[int]:
        reductions = (each for each in self.program.values if each.kind in ("reduce", "product"))
        return {axis for each in reductions for axis in each.over}

    def _by_stride(self, axes: Sequence[int]) -> list[int]:
        """Fastest first, in the largest load that has each."""
        loads = sorted(self.program.loads.values(), key=lambda each: -each.bytes)
        return sorted(axes, key=lambda a: (next((x.stride(a) for x in loads if a in x.tiles), 1), -a))

    def _sides(self, id: int) -> mma_sync.Sides:
        value, kept = self.program.values[id], self.program.value_axes[id]
        first, second = (self.program.value_axes[arg] for arg in value.args)
        if value.unit == "scalar" and (set(first) <= set(second) or set(second) <= set(first)):
            first, second = self._pair_of_loads(id) or (first, second)
        rows = [axis for axis in kept if axis in first and axis not in second]
        columns = [axis for axis in kept if axis in second and axis not in first]
        batch = [axis for axis in kept if axis not in rows + columns]
        return mma_sync.Sides(*map(self._by_stride, (rows, columns, self.program.tiled(value.over), batch)))

    def _pair_of_loads(self, id: int) -> list[tuple[int, ...]] | None:
        """Of a sum over k of a function of `a[m, k]` and `b[n, k]`: the axes of those."""
        program, over = self.program, set(self.program.values[id].over)
        found = (program.value_axes[each] for each in program.loads_under(program.values[id].args))
        sides = list(dict.fromkeys(axes for axes in found if over & set(axes) and set(axes) - over))
        return sides if len(sides) == 2 else None

    def _on_tensor_cores(self, id: int, instruction: MmaInstruction) -> mma_sync.Mma:
        mma = self._arranged(id, instruction)
        dtypes = tuple(self._format_of(each.id, mma.packing.dtype) for each in (mma.a, mma.b))
        return replace(mma, dtypes=dtypes)

    def _format_of(self, operand: int, dtype: str) -> str:
        """The FP8 units take a load of either format as it is, whether or not its edges are masked."""
        while self.program.values[operand].op == "select":
            operand = self.program.values[operand].args[1]
        stored = self.program.loads[operand].buffer.dtype if operand in self.program.loads else dtype
        return stored if {stored, dtype} == {FLOAT8, E5M2} else dtype

    def _arranged(self, id: int, instruction: MmaInstruction) -> mma_sync.Mma:
        program, value = self.program, self.program.values[id]
        sides, is_scaled = self._sides(id), value.unit in BLOCK_SCALED
        if is_scaled:  # a byte is laid out whole
            scales = program.block_scales[program.operand_load(value.args[0])]
            sides = sides._replace(depth=[scales.byte_axis, scales.block_axis])
        paired = () if is_scaled else self._paired_axes(id, sides)
        if instruction.warps > 1:
            arranged = wgmma.arrange(program, id, sides, instruction, paired)
            return tcgen05.arrange(program, arranged) if instruction.kind == "tcgen05" else arranged
        # A window is transposed so that a register's elements are neighbours, which its taps cannot be.
        loads = [each for each in program.loads_under(value.args) if program.values[each].copy.transposed]
        taps = {a for each in loads for index in program.patches[each].windows.values() for a in index.axes}
        sides = sides._replace(depth=sorted(sides.depth, key=taps.__contains__))
        choices = [
            (sides, value.args),
            (sides._replace(rows=sides.columns, columns=sides.rows), value.args[::-1]),
        ]
        for chosen, args in sorted(
            choices, key=lambda choice: self._merit(id, choice[0], choice[1][0]), reverse=True
        ):
            operands = {arg: program.value_axes[arg] for arg in args}
            if found := mma_sync.arrange(
                program.axes,
                chosen,
                operands,
                operand_type(value.unit),
                paired,
                None if is_scaled else packed_along(program, args[0]),
            ):
                self._row_sides.append(set(chosen.rows))
                return found
        raise Unsupported(
            "schedule", f"no layout suits mma.sync on value {program.labels[id]}", "instruction"
        )

    def _merit(self, id: int, sides: mma_sync.Sides, first: int) -> tuple[bool, ...]:
        """Accumulators feed the next product, and meet each other, without leaving their registers."""
        is_carried = id in self.program.sources(self.program.nexts.values())  # so every product comes later
        later = [
            value for value in self.program.values[0 if is_carried else id + 1 :] if value.unit != "scalar"
        ]
        return (
            self._follows_product(first),
            any(set(sides.columns) & set(value.over) for value in later),
            packed_along(self.program, first) in sides.depth,
            set(sides.rows) in self._row_sides,
            any(each.fastest in sides.columns for each in self.program.outputs),
        )

    def _follows_product(self, id: int) -> bool:
        axes = self.program.value_axes
        sources = self.program.sources([id])
        nexts = self.program.sources(
            [self.program.nexts[each] for each in sources if each in self.program.nexts]
        )
        products = [
            *(x for x in sources if x in self.work),
            *(x for x in nexts if self.program.values[x].unit != "scalar"),
        ]
        return any(axes[each] == axes[id] for each in products)

    def _paired_axes(self, id: int, sides: mma_sync.Sides) -> Sequence[int]:
        """Those along which a thread's parts of an operand are best neighbours."""
        value = self.program.values[id]
        size = size_of(operand_type(value.unit))
        if any(self._follows_product(arg) for arg in value.args):
            return sides.depth if size == 4 else ()  # as an accumulator holds them
        loads = [self.program.loads[each] for each in self.program.loads_under(value.args)]
        largest = max(loads, key=lambda each: each.bytes // each.itemsize, default=None)
        if largest is None or largest.fastest is None:
            return ()
        if largest.fastest in sides.depth or (size == 4 and largest.itemsize == 2):
            return sides.depth if size == 2 * largest.itemsize else ()  # two words from one
        return [largest.fastest] if largest.itemsize == 1 else ()  # `ldmatrix` cannot transpose bytes

    def _on_scalar_units(self, id: int) -> Work:
        program, value = self.program, self.program.values[id]
        domain, steps = program.domain(id), {}
        layout = self._natural_among(value.args, domain)
        if value.instruction == "tiled_fma":
            sides = self._sides(id)
            layout = self._register_tiled(id, sides)
            steps = {axis: gcd(layout[axis].run, 4) if axis == sides.depth[0] else 1 for axis in sides.depth}
        if not layout and (beside := self._beside_product(id)):
            layout, steps = beside
        layout = layout or self.coalesced(domain)
        return Work(layout.only(program.value_axes[id]), layout.only(value.over), steps)

    def _beside_product(self, id: int) -> tuple[Layout, dict[int, int]] | None:
        """The fragments of a product that reads the same load, unless several warps hold the same ones."""
        program = self.program
        loads = set(program.loads_under(program.values[id].args))
        for other, work in self.work.items():
            if not work.mma or work.over.axes != program.tiled(program.values[id].over):
                continue
            for operand, layout in (work.mma.a, work.mma.b):
                fits = layout.axes == program.domain(id) and layout.threads == program.threads
                if fits and loads & set(program.loads_under([operand])) and not program.is_followed(other):
                    return layout, dict(work.steps)
        return None

    def _register_tiled(self, id: int, sides: mma_sync.Sides) -> Layout:
        """Each thread holds a block of the result, so a word of shared memory serves many products."""
        program = self.program
        groups = [sides.columns, sides.rows, sides.batch, sides.depth]
        counts = self._thread_counts(id, [program.elements(group) for group in groups])
        builder = LayoutBuilder(
            {axis: program.axes[axis].tile for axis in program.domain(id)}, program.threads
        )
        loads = program.loads_under(program.values[id].args)
        for group, count in zip(groups, counts, strict=True):
            if any(self._is_read_along(each, group) for each in loads):
                builder.give(
                    group[0], Digit(gcd(4, builder.left[group[0]], program.elements(group) // count))
                )
        for number, most in [(0, 8), *((number, LANES) for number in (1, 0, 2, 3))]:
            for axis in groups[number]:
                taken = builder.lanes(axis, gcd(most, counts[number]))
                most, counts[number] = most // taken, counts[number] // taken
        for number, group in enumerate(groups):
            for axis in group:
                counts[number] //= builder.warps(axis, counts[number])
        return builder.finish()

    def _is_read_along(self, load: int, group: Sequence[int]) -> bool:
        """Whether a load can be read in vectors along a group's first axis. A run is transposed for that."""
        access, patch = self.program.loads[load], self.program.patches[load]
        if patch.run:
            return bool(group) and group[0] in access.tiles and access.fastest not in group
        return access.fastest in group[:1]

    def _thread_counts(self, id: int, sizes: Sequence[int]) -> list[int]:
        """How many threads divide the columns, rows, batch and depth of a product, for the least work."""
        threads, loop = self.program.threads, self.program.walks.get(id)
        iterations = 1 if loop is None else self.program.iterations(loop)

        def cost(counts: Sequence[int]) -> tuple[float, ...]:
            columns, rows, batch, depth = (size // count for size, count in zip(sizes, counts, strict=True))
            sums = columns * rows * batch
            each_iteration = depth * (sums / 2 + (columns + rows) * batch)
            return max(sums, MOST_SUMS), iterations * each_iteration + 3 * sums * log2(counts[3])

        options = [[n for n in range(1, threads + 1) if gcd(size, threads) % n == 0] for size in sizes]
        return list(min((each for each in product(*options) if threads % prod(each) == 0), key=cost))
