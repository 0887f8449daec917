"""Makes one CUDA kernel of a launch."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

from pysuper.codegen._methods import why_illegal, with_methods
from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.context import Context
from pysuper.codegen.emit.parameters import Parameters
from pysuper.codegen.emit.printer import source_lines
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.expr import INT_MAX
from pysuper.codegen.layout.layouts import LANES
from pysuper.codegen.loop_ir import warp_specialize
from pysuper.codegen.loop_ir.early_loads import hand_over
from pysuper.codegen.loop_ir.nodes import Block, Comment, Declare, Define, If, statements_of
from pysuper.codegen.loop_ir.passes import run_passes
from pysuper.codegen.loop_ir.program import EarlyStart, LoopProgram
from pysuper.codegen.lower.statements import lower
from pysuper.codegen.memory.tma_pipeline import TmaPipelines
from pysuper.devices import Device
from pysuper.ir._core import BlockProgram
from pysuper.ir.kernel import Kernel
from pysuper.ir.plan import Launch, Overlap, Stage

# The registers that the compiler is taken to need, from the search's estimate.
REGISTER_FACTOR = 1.5
SPARE_REGISTERS = 16
REGISTER_UNIT = 8  # in which a thread's are allocated
MOST_RESIDENT_BLOCKS = 16  # that it is asked for, since the kernel may be run on a later GPU
LONGEST_CHAIN = 8  # of tests of the block's number
MOST_UNROLLED = 2048  # elements of a tile, in one thread


class _Branch(NamedTuple):
    end: int  # of its run of blocks
    items: list[Any]


class _Lowered(NamedTuple):
    code: LoopProgram
    shared_values: tuple[int, ...]


def generate(
    launch: Launch,
    entry: str,
    device: Device,
    *,
    names: Sequence[str] | None = None,
    exact: bool = True,
    stage: Stage | None = None,
    follows: bool = False,
    overlap: Overlap | None = None,
) -> Kernel:
    """Emits what the block programs record, or raises Unsupported. Those that record no methods get the ones
    that the search would choose.

    `names` holds what the source should call each of the stage's buffers. `exact` is
    `needs_exact_intermediates` of the whole program. A launch that `follows` another of the program may start
    before that one has ended, on the GPUs that can. `overlap` says what it may read until then, and whether
    the next may start as early.
    """
    graphs = _decided(launch, device, stage)
    parameters = Parameters(entry, stage.buffers if stage else graphs[0].buffers, stage.dims if stage else ())
    programs = [
        AnalyzedProgram(graph, device.architecture, exact, stage, parameters.sizes) for graph in graphs
    ]
    parameters.add_buffers(programs, names)

    waits = follows and device.architecture.dependent_launch
    overlap = overlap or Overlap()
    early = overlap.early_buffers.intersection(parameters.pointers) if waits else frozenset()
    overlap = Overlap(early, overlap.releases and device.architecture.dependent_launch)

    lowered, branches, blocks = list[_Lowered](), list[_Branch](), 0
    for program in programs:
        lowered.append(_lowered(program, parameters, device, blocks, overlap))
        blocks += program.blocks
        listing = map(Comment, program.listing(parameters.names).splitlines())
        branches.append(_Branch(blocks, [*listing, lowered[-1].code.body]))
    body = Block(items=_dispatched(branches) if len(programs) > 1 else [Block(items=branches[0].items)])
    if stage and not stage.by_hand:
        _check_size(body)
    if len({each.code.roles is None for each in lowered}) != 1:
        raise Unsupported(
            "schedule", "only some block programs of a launch need a producer warp", "instruction"
        )

    first = lowered[0].code
    has_issuers = _has_issuers(launch)
    threads = warp_specialize.all_threads(first.threads, has_issuers) if first.roles else first.threads
    shared_bytes = max(each.code.shared_bytes for each in lowered)
    resident = 1  # if its consumers take every register that the producer gives up, or it has tensor memory
    if not has_issuers and not (first.roles and first.threads > warp_specialize.WARPGROUP):
        resident = _resident_blocks(
            launch, sum(each.work_items for each in graphs), threads, shared_bytes, device
        )
    attributes = f"__launch_bounds__({threads}, {resident})"
    if graphs[0].cluster > 1:
        attributes += f" __cluster_dims__({graphs[0].cluster})"
    declared = ",\n    ".join(parameters.declarations(may_alias=waits))
    signature = f'extern "C" __global__ void {attributes} {entry}(\n    {declared}) {{'
    is_clustered = graphs[0].schedule.kind == "clustered"
    return Kernel(
        entry=entry,
        source="\n".join(
            [signature, *source_lines(_prologue(first, waits, overlap)), *source_lines(body), "}\n"]
        ),
        arch=device.arch + max(program.suffix for program in programs),
        blocks=blocks,
        threads=threads,
        shared_bytes=shared_bytes,
        buffers=tuple(parameters.buffers),
        sizes=tuple(dim.name for dim in parameters.sizes),
        tensor_maps=tuple(parameters.maps),
        cluster=graphs[0].cluster,
        waits=waits,
        early_buffers=tuple(sorted(early)),
        persistent_blocks=graphs[0].schedule.blocks,
        parts=graphs[0].cluster if is_clustered else graphs[0].schedule.parts,
        is_clustered=is_clustered,
        whole_tiles=graphs[0].schedule.whole,
        shared_values=tuple(each.shared_values for each in lowered),
    )


def _dispatched(branches: Sequence[_Branch]) -> list[Any]:
    """A block finds its program by a chain of tests, or among many by a tree."""
    if len(branches) > LONGEST_CHAIN:
        halves = branches[: len(branches) // 2], branches[len(branches) // 2 :]
        branches = [_Branch(half[-1].end, _dispatched(half)) for half in halves]
    return [
        If([f"blockIdx.x < {each.end}"], is_else=at > 0, items=each.items) for at, each in enumerate(branches)
    ]


def _decided(launch: Launch, device: Device, stage: Stage | None) -> Sequence[BlockProgram]:
    """The launch's programs, with methods that the device can run."""
    graphs, dims = launch.programs, stage.dims if stage else ()
    if len({graph.warps for graph in graphs}) != 1:
        raise Unsupported("schedule", "a launch needs block programs with equal numbers of warps")
    if (blocks := sum(graph.work_items for graph in graphs)) > INT_MAX // 2:
        raise Unsupported("sizes", f"a grid cannot have {blocks} blocks")
    if stage and dims:  # a stored program's own buffers lack their run-time sizes
        graphs = tuple(graph.replace(buffers=stage.buffers) for graph in graphs)
    if not all(graph.is_decided for graph in graphs):
        graphs = with_methods(graphs, device, dims)
    for graph in graphs:
        if problem := why_illegal(graph, device, dims):
            raise Unsupported("schedule", f"on {device.name}, {problem}", "instruction")
        if len(graphs) > 1 and (
            graph.cluster > 1 or graph.schedule.kind != "plain" or graph.schedule.parts > 1
        ):
            raise Unsupported("schedule", "block programs that share a launch need the plain schedule")
    return graphs


def _lowered(
    program: AnalyzedProgram, parameters: Parameters, device: Device, first_block: int, overlap: Overlap
) -> _Lowered:
    context = Context(program, parameters.taken(), parameters.names)
    code = lower(context, TmaPipelines(context, parameters.maps), first_block)
    if overlap.early_buffers:
        code.early_start = EarlyStart(
            arrays=parameters.handles_of(parameters.pointers),
            unwritten=parameters.handles_of(overlap.early_buffers),
            trips=program.stages,
            counter=context.names.fresh("early_trips"),
            releases=overlap.releases,
        )
    run_passes(code)
    needed, most = code.shared_bytes, device.shared_per_block
    if needed > most:
        problem = f"a block needs {needed} bytes of shared memory; {device.name} has {most}"
        raise Unsupported("sizes", problem, "shared_memory", needed / max(most, 1))
    shared_values = {context.named[each.name] for each in code.allocations if each.name in context.named}
    return _Lowered(code, tuple(sorted(shared_values)))


def _check_size(body: Block) -> None:
    """Every use of a thread's tile is unrolled, so a huge one would take the compiler many minutes."""
    largest = max((prod(each.shape) for each in statements_of(body) if isinstance(each, Declare)), default=0)
    if largest > MOST_UNROLLED:
        raise Unsupported("schedule", f"each thread would hold {largest:,} elements of one tile")


def _prologue(code: LoopProgram, waits: bool, overlap: Overlap) -> Block:
    """Under warp specialization, a shuffle shows the compiler that a warp's lanes take one branch."""
    warp = (
        "__shfl_sync(~0u, threadIdx.x / 32, 0)"
        if code.roles
        else f"threadIdx.x / 32 % {code.threads // LANES}"
    )
    block = Block(items=[Define("[[maybe_unused]] const int", {"lane": "threadIdx.x % 32", "warp": warp})])
    if not overlap.early_buffers:  # else `load_early` has found a place for these
        block.items += hand_over(waits=waits, releases=overlap.releases)
    return block


class BlockSize(NamedTuple):
    threads: int
    registers: int  # of all its threads
    shared_bytes: int


def expected_block_size(launch: Launch, device: Device) -> BlockSize:
    """What a block will take of an SM, from the search's estimates."""
    architecture, threads = device.architecture, LANES * launch.programs[0].warps
    registers = min(_registers(launch, device), architecture.registers_per_thread + 1)
    has_issuers = _has_issuers(launch)
    if has_issuers or any(value.copy.method == "tma" for each in launch.programs for value in each.values):
        if threads > warp_specialize.WARPGROUP:
            registers = architecture.registers_per_sm // warp_specialize.all_threads(threads)
        threads = warp_specialize.all_threads(threads, has_issuers)
    shared_bytes = int(launch.counts.get("shared_bytes", device.shared_per_block))
    return BlockSize(threads, threads * registers, shared_bytes + architecture.reserved_shared_bytes)


def _has_issuers(launch: Launch) -> bool:
    """Warps of their own issue the products that sum in tensor memory."""
    return any(value.instruction == "tcgen05" for program in launch.programs for value in program.values)


def _registers(launch: Launch, device: Device) -> int:
    modelled = launch.counts.get("registers", device.architecture.registers_per_thread)
    return REGISTER_UNIT * ceil((modelled * REGISTER_FACTOR + SPARE_REGISTERS) / REGISTER_UNIT)


def _resident_blocks(launch: Launch, blocks: int, threads: int, shared_bytes: int, device: Device) -> int:
    """The occupancy that the compiler is told to leave room for: as many blocks as can be in an SM.

    Told nothing, it spills a few registers to fit one more block. Told 1, it takes far more than it needs.
    """
    architecture = device.architecture
    registers = _registers(launch, device)
    limits = (
        MOST_RESIDENT_BLOCKS,
        ceil(blocks / device.sms),
        device.threads_per_sm // threads,
        device.shared_per_sm // (shared_bytes + architecture.reserved_shared_bytes),
        architecture.registers_per_sm // (threads * registers),
    )
    return max(min(limits), 1)
