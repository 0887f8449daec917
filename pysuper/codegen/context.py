"""The state of lowering one block program: its open scopes, and what has been computed in each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pysuper.codegen.analysis.program import TOP, AnalyzedProgram
from pysuper.codegen.layout.banks import BANK_BYTES
from pysuper.codegen.layout.expr import Expr, at_positions, variable
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Allocation, Block
from pysuper.codegen.registers import Packing, Point, RegisterSlice, Span, Tile
from pysuper.codegen.spelling import Names
from pysuper.ir._core import Index

PARTIAL = -1  # an extra axis, which counts the partial results that warps leave in shared memory
Origins = Mapping[int, Expr]  # the number of the current tile of each axis


@dataclass
class SoftwarePipeline:
    """Software pipelining: what a loop starts to load before the iteration that needs it.

    `copies` go to a pipeline buffer in shared memory, its `slot`, several iterations ahead. `fetches` are too
    narrow for cp.async: they are prefetched to registers, one iteration ahead, and written out in `landing`.
    """

    slots: int
    slot: Expr  # the one that this iteration reads
    copies: list[Callable[[Block, Origins, Expr], None]] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    fetches: list[Callable[[Block, Origins], None]] = field(default_factory=list)
    registers: Block = field(default_factory=Block)  # declares those of the fetches
    landing: Block = field(default_factory=Block)
    needs_data: bool = False  # an address depends on a loaded value


@dataclass
class Interior:
    """The iterations that no mask or edge touches. Peeling gives them a copy of the body without tests."""

    iteration: Expr
    is_edge: str  # a constant in each copy
    margins: list[Expr] = field(default_factory=list)  # of the iteration: none is negative in the interior

    def assume(self, margins: Sequence[Expr]) -> bool:
        """Narrows the interior to where these hold, if they depend on the iteration and are known early."""
        is_useful = bool(margins) and not any(each.independent_of(self.iteration) for each in margins)
        if is_useful:
            self.margins += margins
        return is_useful


@dataclass
class Delay:
    """The places in and around a loop that a product needs, to run one step behind its operands."""

    previous: Callable[[Block], Origins]  # declares the tiles of the iteration before this one
    follows: str = ""  # for wgmma, a constant in each copy of the body: 0 in the first iteration's
    issue: Block | None = None  # where that iteration's work can start, early in this one
    step: Expr = field(default_factory=Expr)  # for mma.sync, `issue` is in each of so many `steps`
    steps: int = 1
    end: Block = field(default_factory=Block)  # of each iteration
    after: Block = field(default_factory=Block)  # the loop


class Frame:
    """An open scope: the top, a loop's body, a step of a scan, or one through a product's registers."""

    def __init__(
        self, scope: int, window: Mapping[int, Span] | None = None, pipeline: SoftwarePipeline | None = None
    ) -> None:
        self.scope, self.window, self.pipeline = scope, window or {}, pipeline
        self.code = Block()
        self.head = self.code.add(Block())  # before everything else
        self.early = self.head  # before everything since the last loop
        self.ending = Block()  # after everything else
        self.interior: Interior | None = None
        self.delay: Delay | None = None
        self.limits: dict[int, str] = {}  # the variables of its loop's, where all the block has one value
        self.step: Mapping[int, Expr] = {}  # where a step of a scan lies in its tile of steps
        self.all_steps = self  # the frame of that tile
        self.after_steps: list[Callable[[], None]] = []  # what is left to write in that frame
        self.is_ahead = False  # it computes addresses for a later iteration, and may not use shared memory
        self.hoisted_words = 0  # of the loads that were moved above a loop
        self.tiles: dict[tuple[int, Layout, Packing | None], Tile] = {}


class Context:
    def __init__(self, program: AnalyzedProgram, names: Names, buffers: Mapping[int, str]) -> None:
        self.program, self.names, self.buffers = program, names, buffers
        self.counters = {id: names.fresh(axis.name) for id, axis in enumerate(program.axes)}
        self.counters[PARTIAL] = names.fresh("part")
        patches = (*program.patches.values(), *program.output_patches)
        added = sorted({axis for patch in patches for axis in (*patch.windows, *patch.run)})
        self.counters.update({axis: names.fresh("i") for axis in added})
        self.origins: dict[int, Expr] = dict.fromkeys(range(len(program.axes)), Expr())
        self.origins |= {id: variable(axis.name, axis.extent) for id, axis in program.sizes.axes.items()}
        self.rank = Expr()  # among the blocks of a cluster that divide each loop
        self.frames = [Frame(TOP)]
        self.reserved: list[Allocation] = []
        self.named: dict[str, int] = {}  # the value of the listing that each name was made for
        self._invariants: dict[str, str] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def code(self) -> Block:
        return self.frame.code

    @property
    def step(self) -> Mapping[int, Expr]:
        return next((frame.step for frame in self.frames if frame.step), {})

    def reserve(self, allocation: Allocation) -> None:
        """Gives a tile a place of its own. Whoever uses it puts the barriers between its accesses."""
        allocation.reserved_alignment, allocation.has_own_barriers = BANK_BYTES, True
        self.reserved.append(allocation)

    def frame_of(self, id: int) -> Frame:
        """The open scope to which a value belongs."""
        scopes = self.program.around(self.program.scope[id])
        return next(frame for frame in reversed(self.frames) if frame.scope in scopes and not frame.window)

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[Frame]:
        """Opens a frame, or goes back out to an open one. Code written there precedes the inner frames."""
        before = self.frames
        self.frames = before[: before.index(frame) + 1] if frame in before else [*before, frame]
        yield frame
        self.frames = before

    @contextmanager
    def ahead(self, loop: Frame, block: Block, origins: Origins) -> Iterator[Frame]:
        """Computes values into `block` as another iteration of a loop will."""
        before, frame = (self.frames, self.origins), Frame(loop.scope)
        self.frames = [*(each for each in self.frames if each is not loop), frame]
        self.origins, frame.is_ahead = dict(origins), True
        block.add(frame.code)
        yield frame
        self.frames, self.origins = before

    def invariant(self, wish: str, text: str) -> str:
        """An integer that depends only on the thread. In a loop, it is computed beforehand and kept."""
        if self.frame.scope == TOP:
            return text
        if text not in self._invariants:
            self._invariants[text] = self.names.fresh(wish)
            self.frames[0].code.define("const int", self._invariants[text], f"ps::keep({text})")
        return self._invariants[text]

    @property
    def interior(self) -> Interior | None:
        """That of the loop whose body is being written."""
        return next(frame for frame in reversed(self.frames) if not frame.window).interior

    def least_over_tile(self, index: Index) -> Expr:
        """A lower bound on an index over the current tile, the same in every thread."""
        inside = {axis: variable(f"@{axis}", self.program.axes[axis].tile) for axis in index.axes}
        everywhere = at_positions(index, self.positions_of(inside))
        return everywhere.least(frozenset().union(*(each.variables for each in inside.values())))

    def region(self, layout: Layout) -> RegisterSlice:
        window = {axis: span for axis, span in self.frame.window.items() if axis in layout.axes}
        return RegisterSlice(layout, self.program.threads, self.counters, window)

    def name(self, id: int, suffix: str = "") -> str:
        value = self.program.values[id]
        stem = self.buffers[value.buffer] if value.kind == "load" else f"v{self.program.labels[id]}"
        name = self.names.fresh(f"{stem}_{suffix}")
        self.named[name] = self.program.labels[id]
        return name

    def positions(self, layout: Layout, point: Point, origins: Origins | None = None) -> dict[int, Expr]:
        """Where a register's element lies on each axis."""
        return self.positions_of(layout.coordinates(point, self.program.threads), origins)

    def positions_of(
        self, coordinates: Mapping[int, Expr], origins: Origins | None = None
    ) -> dict[int, Expr]:
        axes, origins, coordinates = self.program.axes, origins or self.origins, {**self.step, **coordinates}
        starts = {
            axis: origin * axes[axis].tile + coordinates.get(axis, 0) for axis, origin in origins.items()
        }
        return {**coordinates, **starts}
