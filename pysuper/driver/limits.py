"""The least time that the hardware allows a plan and each of its launches, and the work that they do.

A product is any sum of products, however it is spelled and wherever its operands come from. Its useful flops
are the fewest of three counts: as the program writes it, as the algebra has reordered it, and as the kernel
issues it, since a mask lets tiles be skipped. Where a grid is sized for any data, only the positions that are
expected to have some count. Issued flops also have the padding of tiles and whatever blocks compute again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pysuper.devices import Device
from pysuper.driver.bounded_search import buffers_of
from pysuper.frontend.facts import Facts
from pysuper.ir._core import BlockProgram, Index, KernelGraph
from pysuper.ir.plan import Launch, Plan, Stage
from pysuper.ir.records import Buffer, Node, Value
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of
from pysuper.report import Limit
from pysuper.runtime import memory

FLOPS_PER_WARP_INSTRUCTION = 64


@dataclass(frozen=True)
class Work:
    """Of one launch. Its times are at the GPU's published peaks."""

    bytes: float  # of each buffer that it touches, once
    useful_flops: float
    issued_flops: float
    scalar_flops: float  # those issued outside the tensor cores
    repeats: float  # how many blocks compute each element of its products, on average
    moving: float  # microseconds
    computing: float  # at the best rate that the operands allow
    computing_in_tf32: float  # the same, if float32 operands might be rounded
    overhead: float

    @property
    def microseconds(self) -> float:
        return self.overhead + max(self.moving, self.computing)


@dataclass(frozen=True)
class _Product:
    flops: float
    units: frozenset[str]  # of the tensor cores, that take its operands


class Limits:
    def __init__(self, device: Device, allow_tf32: bool) -> None:
        self._device, self._allow_tf32 = device, allow_tf32
        self._known: dict[Stage, list[Work]] = {}

    def of_plan(self, plan: Plan) -> Limit:
        """One launch that reads each input and writes each output once, or does the products."""
        works, device = self.works(plan), self._device
        nbytes = sum(_bytes(slot.buffer) for slot in plan.slots if slot.role != "workspace")
        footprints = [x.counts.get("footprint_bytes", 0) for step in plan.steps for x in step.stage.launches]
        nbytes = min(nbytes, int(sum(footprints)) or nbytes)  # a gather or a mask may leave much unread
        moving, computing = nbytes / device.memory_gbps / 1e3, sum(each.computing for each in works)
        return Limit(
            device.launch_microseconds + max(moving, computing),
            "memory" if moving >= computing else "arithmetic",
            nbytes,
            sum(each.useful_flops for each in works),
        )

    def works(self, plan: Plan) -> list[Work]:
        return [work for step in plan.steps for work in self.of_stage(step.stage)]

    def of_stage(self, stage: Stage) -> list[Work]:
        """For each launch."""
        if stage not in self._known:
            written = _products(stage.graph)
            planned = sum(_flops(each)[0] for launch in stage.launches for each in launch.programs)
            share = min(1, sum(each.flops for each in written) / (planned or 1)) if written else 1
            self._known[stage] = [
                self._work(stage, launch, written, share * sum(map(_expected_flops, launch.programs)))
                for launch in stage.launches
            ]
        return self._known[stage]

    def _work(self, stage: Stage, launch: Launch, written: Sequence[_Product], flops: float) -> Work:
        device, counts = self._device, launch.counts
        distinct, repeated, scalar = map(math.fsum, zip(*map(_flops, launch.programs), strict=True))
        if any(each.dtype == "float32" and each.over for x in launch.programs for each in x.values):
            scalar = min(scalar, FLOPS_PER_WARP_INSTRUCTION * counts.get("float_instructions", math.inf))
        issued = counts.get("tensor_flops", 0) + scalar
        useful = min(flops, issued)
        read = {value.buffer for program in launch.programs for value in program.values}
        stored = {store.buffer for program in launch.programs for store in program.stores}
        nbytes: float = sum(
            _bytes(stage.buffers[each]) * ((each in read) + (each in stored)) for each in buffers_of(launch)
        )
        nbytes = min(nbytes, counts.get("footprint_bytes") or nbytes)
        used = frozenset(value.unit for program in launch.programs for value in program.values)
        return Work(
            bytes=nbytes,
            useful_flops=useful,
            issued_flops=issued,
            scalar_flops=scalar,
            repeats=repeated / distinct if distinct else 1,
            moving=nbytes / device.memory_gbps / 1e3,
            computing=useful * self._microseconds_per_flop(written, used, self._allow_tf32),
            computing_in_tf32=useful * self._microseconds_per_flop(written, used, True),
            overhead=device.launch_microseconds,
        )

    def _microseconds_per_flop(self, products: Sequence[_Product], used: frozenset[str], tf32: bool) -> float:
        """The algebra may find narrower operands than those written, so the units `used` count too."""
        products = [each for each in products if each.flops] or [_Product(1, frozenset())]
        total = 0.0
        for each in products:
            units = each.units | used | ({"tf32"} if tf32 and "3xtf32" in each.units else set())
            total += each.flops / self._tflops(units) / 1e6
        return total / sum(each.flops for each in products)

    def _tflops(self, units: frozenset[str]) -> float:
        device = self._device
        rates = [row.rate for row in device.architecture.mmas.values() if row.unit in units]
        return max([device.float32_tflops, *(device.tensor_tflops * each for each in rates)])


def _bytes(buffer: Buffer) -> int:
    return min(memory.extent(buffer)[1], math.prod(buffer.shape) * memory.itemsize(buffer))


def _products(graph: KernelGraph) -> list[_Product]:
    nodes, facts, found = nodes_of(graph), Facts(graph), []
    for node in nodes:
        if node.kind == "contract":
            shapes = (nodes[each].shape for each in node.args)
            extents = dict(zip(node.labels[0] + node.labels[1], sum(shapes, ()), strict=True))
            found.append(_Product(2 * math.prod(extents.values()), _units(node, facts)))
        elif node.kind == "reduce" and node.op == "add" and (terms := _multiplied(nodes, node.args[0])):
            found.append(_Product(2 * math.prod(nodes[node.args[0]].shape), _units(terms, facts)))
    return found


def _multiplied(nodes: Sequence[Node | Value], id: int) -> Any:
    """The multiplication that a summand is, through casts, masks, views and constant factors; or None."""
    node = nodes[id]
    if node.kind != "view" and (node.kind != "map" or node.op not in ("mul", "cast", "select")):
        return None
    operands = node.args[1:] if node.op == "select" else node.args
    varying = [each for each in operands if nodes[each].kind not in ("scalar", "constant")]
    if len(varying) == 1:
        return _multiplied(nodes, varying[0])
    return node if node.op == "mul" and varying else None


def _units(product: Node, facts: Facts) -> frozenset[str]:
    if not is_float(product.dtype):
        return frozenset(["int8"] if max(map(facts.largest, product.args)) <= 128 else [])
    exact = facts.formats(product.args[0]) & facts.formats(product.args[1])
    return exact | {"3xtf32" if product.dtype == "float32" else product.dtype}


def _expected_flops(program: BlockProgram) -> float:
    """Under `position < expect(count, usual)`, so many positions along that axis of the grid have data."""
    values, shares = program.values, dict[int, float]()
    for test in (each for each in values if each.kind == "map" and each.op == "lt"):
        position, count = (values[arg] for arg in test.args)
        if position.kind == "position" and count.op == "expect":
            for axis in (each for each in program.grid if position.index[0] == Index.axis(each)):
                shares[axis] = min(values[count.args[1]].scalar / program.axes[axis].extent, 1)
    return _flops(program)[0] * math.prod(shares.values())


def _flops(program: BlockProgram) -> tuple[float, float, float]:
    """Of its products: once each; once for each block that needs them; and so, padded, if scalar."""
    axes, values = program.axes, program.values
    splits = {loop.split_axis for loop in program.loops}
    distinct = repeated = scalar = 0.0
    for value, own in zip(values, program.value_axes, strict=True):
        is_sum = value.kind == "reduce" and value.op == "add"
        if value.kind != "product" and not (is_sum and _multiplied(values, value.args[0])):
            continue
        spanned = {*own, *value.over} - splits
        repeats = math.prod(axes[each].tiles for each in {*program.grid} - spanned - splits)
        flops = 2 * math.prod(axes[each].extent for each in spanned)
        distinct, repeated = distinct + flops, repeated + flops * repeats
        if value.unit == "scalar":
            scalar += 2 * repeats * math.prod(axes[each].tiles * axes[each].tile for each in spanned)
    return distinct, repeated, scalar
