"""Makes one CUDA kernel of a launch."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from pysuper.codegen import sync
from pysuper.codegen.code import Block, Line
from pysuper.codegen.context import Context
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.expr import INT_MAX, variable
from pysuper.codegen.lower import lower
from pysuper.codegen.program import Program
from pysuper.codegen.spelling import Names, c_type
from pysuper.codegen.text import wrapped
from pysuper.devices import Device
from pysuper.kernel import Kernel
from pysuper.plan import Launch

REGISTERS_PER_SM = 65536
MOST_REGISTERS = 255  # of a thread
MOST_RESIDENT_BLOCKS = 16  # on every device
REGISTER_MARGIN = 1.5  # over the search's estimate


def generate(
    launch: Launch, entry: str, device: Device, *, names: Sequence[str] | None = None, exact: bool = True
) -> Kernel:
    """`names` holds what the source should call each of the stage's buffers.

    `exact` is `needs_exact_intermediates` of the whole program.
    """
    programs = [Program(graph, exact) for graph in launch.programs]
    blocks = sum(graph.blocks for graph in launch.programs)
    if len({program.threads for program in programs}) != 1:
        raise Unsupported("schedule", "a launch needs block programs with equal numbers of warps")
    if blocks > INT_MAX:
        raise Unsupported("sizes", f"a grid cannot have {blocks} blocks")

    buffers = launch.programs[0].buffers
    written = {each.number for program in programs for each in program.outputs}
    used = sorted(written | {each.number for program in programs for each in program.loads.values()})
    taken = Names([entry])
    spelled = {n: taken.fresh(names[n] if names else buffers[n].name) for n in used}
    parameters = [
        f"{'' if n in written else 'const '}{c_type(buffers[n].dtype)}* __restrict__ {spelled[n]}"
        for n in used
    ]

    body, first, shared_bytes = Block(), 0, 0
    warps = launch.programs[0].warps
    body.add(f"[[maybe_unused]] const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % {warps};")
    for program, graph in zip(programs, launch.programs, strict=True):
        code, needed = _fitted(program, graph.blocks, graph.stages, spelled, device)
        branch = body.when([f"blockIdx.x < {first + graph.blocks}"] if len(programs) > 1 else [])
        branch.header = f"else {branch.header}" if first else branch.header
        branch.items += [Line(f"// {line}") for line in program.listing(spelled).splitlines()]
        branch.add(f"[[maybe_unused]] const int block = blockIdx.x{f' - {first}' if first else ''};")
        branch.items.append(code)
        first, shared_bytes = first + graph.blocks, max(shared_bytes, needed)

    threads = programs[0].threads
    bounds = f"{threads}, {_resident_blocks(launch, blocks, threads, shared_bytes, device)}"
    signature = f'extern "C" __global__ void __launch_bounds__({bounds}) {entry}(\n    ' + ",\n    ".join(
        parameters
    )
    source = "\n".join([f"{signature}) {{", *(f"  {line}" for line in body.render()), "}", ""])
    return Kernel(entry, wrapped(source), device.arch, blocks, threads, shared_bytes, tuple(used))


def _resident_blocks(launch: Launch, blocks: int, threads: int, shared_bytes: int, device: Device) -> int:
    """How many blocks the compiler is told to leave room for in an SM: as many as can be there.

    Told nothing, it spills a few registers to fit one more block. Told 1, it takes far more than it needs.
    """
    registers = launch.counts.get("registers", MOST_REGISTERS) * REGISTER_MARGIN + 16
    limits = (
        MOST_RESIDENT_BLOCKS,
        -(-blocks // device.sms),
        device.threads_per_sm // threads,
        device.shared_per_sm // (shared_bytes + device.shared_per_sm - device.shared_per_block),
        REGISTERS_PER_SM // (threads * 8 * ceil(registers / 8)),
    )
    return max(min(limits), 1)


def _fitted(
    program: Program, blocks: int, stages: int, buffers: dict[int, str], device: Device
) -> tuple[Block, int]:
    """A program's code with the deepest pipeline, up to `stages`, that fits; and its shared bytes."""
    for depth in range(stages, 0, -1):
        code = lower(
            Context(program, Names(list(buffers.values())), buffers, depth), variable("block", blocks)
        )
        sync.resolve_waits(code)
        allocations = sync.allocate(code)
        needed = max((each.offset + each.size for each in allocations), default=0)
        if needed <= device.shared_per_block:
            sync.insert_barriers(code)
            code.items[:0] = [
                Line(f"constexpr int {a.name} = {a.offset};  // {a.size} shared bytes") for a in allocations
            ]
            return code, needed
    raise Unsupported(
        "sizes", f"a block needs {needed} bytes of shared memory; {device.name} has {device.shared_per_block}"
    )
