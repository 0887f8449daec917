"""Issues a batch of `tcgen05.mma`s, hands them what the threads supply, and reads their results.

A sum over a loop *stays* in tensor memory until the loop ends, and is rescaled there. If TMA loads both of
its operands, the consumers have no part in that loop, so their epilogue overlaps the next tile's products.
Any other result is read as soon as it is complete.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pysuper.codegen.analysis.program import TOP
from pysuper.codegen.context import Frame
from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.loop_ir.nodes import Allocation, Assign, Block, Call
from pysuper.codegen.lower.tcgen05_scales import Scales, write_scales
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_operands import SharedOperand, in_place, written
from pysuper.codegen.memory.tensor_memory import Accumulator, Handover
from pysuper.codegen.mma.block_scaled import scaled_types
from pysuper.codegen.mma.mma_sync import Operand
from pysuper.codegen.mma.tcgen05 import Tcgen05
from pysuper.codegen.registers import Point, Tile
from pysuper.codegen.spelling import c_type, literal
from pysuper.ir.records import Loop

STEP_COLUMNS = 8  # of a first operand in tensor memory

Take = Callable[[Point], str]  # the statements that take `sum`, the result at a point


class Product(NamedTuple):
    id: int
    mma: Tcgen05
    sums: Tile
    first: Tile | None = None  # the first operand, if it is in registers
    take: Take | None = None  # unless its results are only assigned to `sums`


def stays(values: Values, id: int) -> bool:
    is_tcgen05 = isinstance(values.arrangement.work[id].mma, Tcgen05)
    return is_tcgen05 and id in values.program.walks and not values.program.is_followed(id)


def open_accumulator(values: Values, id: int) -> None:
    context, mma = values.context, _mma_of(values, id)
    repeats = context.frame.scope != TOP or values.program.schedule.kind == "persistent"
    handover = values.tensor_memory.handover(context.name(id, "sums"), from_threads=False, may_double=repeats)
    handover.take(mma.matrices * mma.column_side.size)
    accumulator = Accumulator(handover, context.code.add(handover.call("claim")))
    if stays(values, id):
        accumulator.adds = context.name(id, "adds")
        context.code.define("bool", accumulator.adds, "false")
    values.tensor_memory.accumulators[id] = accumulator


def read_accumulator(values: Values, block: Block, id: int, sums: Tile, take: Take | None = None) -> None:
    accumulator, mma = values.tensor_memory.accumulators[id], _mma_of(values, id)
    handover, body = accumulator.handover, block
    block.items += [handover.call("publish", accumulator.claim.issuer), handover.call("wait")]
    if accumulator.adds and _may_be_empty(values, id):
        sums.assign(block, lambda *_: literal(0, sums.dtype))
        body = block.when([accumulator.adds])
    body, address, point = _visit_sums(body, handover, mma)
    statements = take(point) if take else f"{sums.cell(point)} = sum;"
    arguments = [address, f"[&](int at, {c_type(sums.dtype)} sum) {{ {statements} }}"]
    function = f"ps::read_sums<{mma.column_side.size}, {c_type(sums.dtype)}{', false' if take else ''}>"
    guarded = [handover.barriers]  # so that no pass takes it for arithmetic, and moves it above the wait
    body.add(Call(function, arguments, changes=[sums.name], reads=guarded, lines="hanging"))
    block.items += [handover.call("release"), handover.call("advance")]


def issue(values: Values, products: Sequence[Product]) -> Block:
    """Returns what must come before the results are used."""
    context = values.context
    with context.inside(next(each for each in reversed(context.frames) if not each.window)):
        return _Batch(values).emit(products)


def _mma_of(values: Values, id: int) -> Tcgen05:
    mma = values.arrangement.work[id].mma
    assert isinstance(mma, Tcgen05)
    return mma


def _may_be_empty(values: Values, id: int) -> bool:
    loop = values.program.loops[values.program.walks[id]]
    return loop != Loop(loop.axes) or values.program.schedule.parts > 1


def _visit_sums(block: Block, handover: Handover, mma: Tcgen05) -> tuple[Block, str, Point]:
    """The body of a loop over a warp's bands, the band's address, and the register of its result `at`."""
    body, band = block.unrolled("band", mma.row_side.count)
    address = handover.address(mma.band_offset(band, mma.column_side.size))
    return body, address, mma.sum_at(band, variable("at", mma.column_side.size // 2))


class _Supply(NamedTuple):
    """What the threads supply to a batch in one scope."""

    handover: Handover
    copied: list[Allocation]  # tiles that cp.async filled, which have no slot of the handover's
    copies: Block  # that the issuer makes once it has the slot


class _Batch:
    def __init__(self, values: Values) -> None:
        self.values, self.context, self.program = values, values.context, values.program
        self.home, self.issuer = values.context.frame, values.tensor_memory.next_issuer()
        self._supplies: dict[Frame, _Supply] = {}
        self._fragments: dict[Operand, int] = {}  # the first column of each in its handover
        self._scales: dict[int, Scales] = {}

    def emit(self, products: Sequence[Product]) -> Block:
        values, code, instructions, wait = self.values, self.home.code, Block(), Block()
        factors = {each.id: self._factor(each) for each in products}
        for product in products:
            if not stays(values, product.id):
                open_accumulator(values, product.id)
            values.tensor_memory.accumulators[product.id].claim.issuer = self.issuer
            if factor := factors[product.id]:
                self._rescale(product, factor)
            self._multiply(instructions, product)
        for frame, supply in self._supplies.items():
            self._publish(frame, supply)
        code.add(instructions)
        for frame, (handover, copied, _) in self._supplies.items():
            ending = code if frame is self.home else frame.ending
            ending.items += [handover.call("release", self.issuer), handover.call("advance")]
            if copied:  # the next copies must wait
                (wait if frame is self.home else ending).add(handover.call("claim"))
        if (pipeline := values.tma.held_in(self.home)) and pipeline.readers <= factors.keys():
            pipeline.release(code)
        for id, _, sums, _, take in products:
            if adds := values.tensor_memory.accumulators[id].adds:
                is_shared = factors[id] or _may_be_empty(values, id)
                code.add(Assign(adds, "true", issuer=0 if is_shared else self.issuer))
            else:
                read_accumulator(values, wait, id, sums, take)
        return wait

    def _supply(self, frame: Frame) -> _Supply:
        if frame not in self._supplies:
            name, repeats = self.context.names.fresh("operands"), frame is self.home and frame.scope != TOP
            handover = self.values.tensor_memory.handover(name, from_threads=True, may_double=repeats)
            frame.code.add(handover.call("claim"))
            self._supplies[frame] = _Supply(handover, [], Block())
        return self._supplies[frame]

    def _publish(self, frame: Frame, supply: _Supply) -> None:
        handover = supply.handover
        if handover.tiles:
            frame.code.call("ps::fence_for_wgmmas")
        publish = frame.code.add(handover.call("publish"))
        publish.reads = supply.copied
        for statement in supply.copies.statements():
            statement.issuer = self.issuer
        frame.code.items += [handover.call("wait", self.issuer), supply.copies]

    def _factor(self, product: Product) -> Tile | None:
        rescale = self.program.values[product.id].rescale
        is_ours = rescale >= 0 and stays(self.values, product.id)
        return self.values.tile(rescale, product.sums.layout) if is_ours else None

    def _rescale(self, product: Product, factor: Tile) -> None:
        """With one slot for the operands, to claim it is to wait for the last iteration's product."""
        self._supply(self.home).handover.may_double = False
        accumulator = self.values.tensor_memory.accumulators[product.id]
        body, address, point = _visit_sums(
            self.home.code.when([accumulator.adds]), accumulator.handover, product.mma
        )
        arguments = [address, f"[&](int at) {{ return {factor.element(point)}; }}"]
        body.add(Call(f"ps::rescale_sums<{product.mma.column_side.size}>", arguments, lines="hanging"))

    def _multiply(self, block: Block, product: Product) -> None:
        program, mma, value = self.program, product.mma, self.program.values[product.id]
        accumulator, columns = self.values.tensor_memory.accumulators[product.id], mma.column_side.size
        body, step = block.unrolled("step", mma.depth_side.count)
        body, matrix = body.unrolled("matrix", mma.matrices)
        corner = {
            mma.row: matrix * mma.matrix_rows,
            **dict.fromkeys(mma.column_side.groups, Expr()),
            **mma.depth_side.start(step, mma.depth_side.inside),
        }
        first = None if mma.first_load is None else self._in_place(mma.first_load, mma)
        second = self._written(mma) if mma.second_load is None else self._in_place(mma.second_load, mma)
        arguments = [
            accumulator.handover.address(matrix * columns),
            first.descriptor(corner) if first else self._first_in_tensor_memory(product, matrix, step),
            second.descriptor(corner),
        ]
        if first and mma.first_load in program.block_scales:
            rows, across = self._scales_of(first, mma, mma.row), self._scales_of(second, mma, mma.column)
            block_number = corner[rows.block_axis]
            arguments += [
                rows.address(block_number, matrix),
                across.address(block_number, Expr()),
                str(block_number % 4),
            ]
            form = (
                f"tcgen05_scaled_mma<{scaled_types(program, value.unit, mma)}, {program.cluster}, {columns}>"
            )
        else:
            transposed = f"{int(bool(first and first.is_transposed))}, {int(second.is_transposed)}"
            shape = f"{program.cluster}, {mma.matrix_rows}, {columns}"
            form = f"tcgen05_mma<{', '.join(map(c_type, mma.dtypes))}, {shape}, {transposed}>"
        arguments.append(" || ".join(filter(None, [accumulator.adds, f"{step} > 0"])))
        body.add(Call(f"ps::{form}", arguments, issuer=self.issuer, lines="each"))

    def _in_place(self, load: int, mma: Tcgen05) -> SharedOperand:
        operand = in_place(self.values, load, mma)
        if pipeline := self.values.tma.holding(operand.tile.allocation):
            pipeline.issuers.add(self.issuer)
        else:
            supply = self._supply(self.context.frame_of(load))
            supply.copied.append(operand.tile.allocation)
            supply.handover.may_double = False
        return operand

    def _written(self, mma: Tcgen05) -> SharedOperand:
        handover = self._supply(self.context.frame_of(mma.b.id)).handover
        operand = written(self.values, mma, handover.slot)
        handover.tiles.append(operand.tile.allocation)
        return operand

    def _first_in_tensor_memory(self, product: Product, matrix: Expr, step: Expr) -> str:
        mma, frame = product.mma, self.context.frame_of(product.mma.a.id)
        handover, columns = self._supply(frame).handover, mma.depth_side.count * STEP_COLUMNS
        if mma.a not in self._fragments:
            assert product.first
            start = self._fragments[mma.a] = handover.take(mma.matrices * columns)
            body, band = frame.code.unrolled("band", mma.row_side.count)
            body, own = body.unrolled("step", mma.depth_side.count)
            address = handover.address(mma.band_offset(band, columns) + own * STEP_COLUMNS + start)
            body.add(
                Call("ps::write_fragment", [address, mma.words(product.first, band, own)], lines="hanging")
            )
        return handover.address(matrix * columns + step * STEP_COLUMNS + self._fragments[mma.a])

    def _scales_of(self, operand: SharedOperand, mma: Tcgen05, axis: int) -> Scales:
        load = mma.first_load if axis == mma.row else mma.second_load
        assert load is not None
        if load not in self._scales:
            with self.context.inside(self.context.frame_of(load)) as frame:
                supply = self._supply(frame)
                self._scales[load] = write_scales(
                    self.values, load, operand, axis, supply.handover, supply.copies
                )
        return self._scales[load]
