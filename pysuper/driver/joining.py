"""Joins the results of a graph's buckets into one, whose launches have conditions on the sizes."""

from collections.abc import Sequence
from dataclasses import replace

from pysuper import codegen
from pysuper.driver import describe
from pysuper.errors import Error
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import bounds
from pysuper.ir.dims import Derived, Size
from pysuper.ir.plan import Slot
from pysuper.ir.records import Buffer
from pysuper.report import Report, counted
from pysuper.result import Result
from pysuper.runtime.executable import Call, Executable


def joined(graph: DynamicGraph, buckets: Sequence[Graph], results: Sequence[Result]) -> Result:
    sizes = [Buffer(dim.name, "int32", (), (), by_value=True, dim=dim) for dim in graph.dims]
    outputs = [replace(each, sizes=tuple(map(_unclamped, each.sizes))) for each in graph.output_buffers]
    executable = _linked([each.executable for each in results], [*graph.input_buffers, *sizes], outputs)
    report = replace(_report(graph, buckets, results), workspace_bytes=executable.workspace.nbytes)
    return Result(executable, report, returns_tuple=graph.returns_tuple)


def part_of(result: Result, bucket: Graph) -> Result:
    """The reverse of `joined`, for one bucket."""
    ranges, whole = bounds.described(bucket.dims), result.executable
    report = next((each for each in result.report.parts if each.sizes == ranges), None)
    if not report:
        raise Error(f"the result for {result.report.signature} has no kernels for {ranges}; search again")
    sizes = {slot: dim.high for slot, dim in zip(whole.dims, bucket.dims, strict=True)}
    slots = [
        replace(slot, buffer=bucket.input_buffers[number]) if slot.role == "input" else slot
        for number, slot in enumerate(whole.slots)
    ]
    own = replace(
        whole, slots=tuple(slots), calls=tuple(each for each in whole.calls if each.is_wanted(sizes))
    )
    executable = _linked([own], bucket.input_buffers, bucket.output_buffers)
    return Result(executable, report, returns_tuple=result.returns_tuple)


def _unclamped(size: Size) -> Size:
    """A buffer's extent stops at zero anyway."""
    match size:
        case Size(0, [(Derived("max", [inner, Size(0, [])]), 1)]):
            return inner
    return size


def _linked(parts: Sequence[Executable], inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Executable:
    """They share their arguments, which get these buffers, and their equal constants."""
    last = parts[-1]
    slots = [replace(last.slots[number], buffer=each) for number, each in enumerate(inputs)]
    places: list[dict[int, int]] = [dict(enumerate(last.inputs)) for _ in parts]
    constants, known = {}, dict[object, int]()

    def add(slot: Slot) -> int:
        slots.append(replace(slot, node=len(slots)))
        return len(slots) - 1

    for part, place in zip(parts, places, strict=True):
        for number in _used(part, "constant"):
            array = part.constants[number]
            key = (array.dtype, array.shape, array.tobytes())
            place[number] = known[key] = known[key] if key in known else add(part.slots[number])
            constants[place[number]] = array
    results = [
        add(replace(last.slots[number], buffer=replace(buffer, name=last.slots[number].buffer.name)))
        for number, buffer in zip(last.with_role("output"), outputs, strict=True)
    ]
    calls = []
    for part, place in zip(parts, places, strict=True):
        place |= dict(zip(part.with_role("output"), results, strict=True))
        place |= {number: add(part.slots[number]) for number in _used(part, "workspace")}
        when = tuple((slot, dim.low, dim.high) for slot, dim in part.dims.items() if dim != inputs[slot].dim)
        calls += [_moved(call, place, when) for call in part.calls]
    calls = _sharing_users_kernels(calls)
    prelude = codegen.prelude([call.binary.kernel for call in calls])
    return Executable(max(part.arch for part in parts), prelude, tuple(slots), constants, tuple(calls))


def _sharing_users_kernels(calls: Sequence[Call]) -> list[Call]:
    """Each bucket has compiled its own, but an export can define a symbol only once."""
    kernels = {x.origin.external: x.binary for x in calls if x.origin.external and x.origin.external.source}
    return [
        replace(x, binary=kernels.get(x.origin.external, x.binary)) if x.origin.external else x for x in calls
    ]


def _used(executable: Executable, role: str) -> list[int]:
    origins = [call.origin for call in executable.calls]
    used = {slot for each in origins for slot in (*each.bindings, *each.external_slots)}
    return [each for each in executable.with_role(role) if each in used]


def _moved(call: Call, place: dict[int, int], when: tuple[tuple[int, int, int], ...]) -> Call:
    def moved(slots: Sequence[int]) -> tuple[int, ...]:
        return tuple(place[each] for each in slots)

    origin = replace(
        call.origin, bindings=moved(call.origin.bindings), external_slots=moved(call.origin.external_slots)
    )
    return Call(call.binary, moved(call.slots), origin, when)


def _report(graph: DynamicGraph, buckets: Sequence[Graph], results: Sequence[Result]) -> Report:
    """The report for the largest sizes, with the others inside it."""
    parts = [
        replace(result.report, sizes=bounds.described(bucket.dims))
        for bucket, result in zip(buckets, results, strict=True)
    ]
    traced = f"the program was traced with symbolic sizes, and has {counted(len(graph.cases), 'case')}"
    proof = "each bucket's kernels take the sizes as data, so their coverage is proved for every size in it"
    phases = dict.fromkeys(phase for each in parts for phase in each.seconds)
    return replace(
        parts[-1],
        signature=describe.signature(graph),
        sizes=bounds.described(graph.dims),
        parts=tuple(parts),
        verification=[traced, proof, *parts[-1].verification],
        search_seconds=sum(each.search_seconds for each in parts),
        schedules=sum(each.schedules for each in parts),
        seconds={phase: sum(each.seconds.get(phase, 0) for each in parts) for phase in phases},
        stopped_early=any(each.stopped_early for each in parts),
        cached=all(each.cached for each in parts),
    )
