"""Says why a launch, or a whole plan, is far from the hardware's limit, and what the user can try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pysuper.devices import Device
from pysuper.driver.limits import Work
from pysuper.driver.options import Options
from pysuper.ir.plan import Launch, Plan
from pysuper.report import LaunchReport, Limit, counted, flops, size
from pysuper.runtime import memory

FAR = 3  # times the limit
WASTEFUL = 2  # times the work or the traffic that is needed
SECTOR_BYTES = 32
OTHER_SIZES = "try a runner_up, or fix other tiles"


@dataclass(frozen=True)
class Case:
    """One launch, with all that is known of it."""

    report: LaunchReport
    launch: Launch
    work: Work


def advice(cases: Sequence[Case], plan: Plan, limit: Limit, options: Options) -> list[str]:
    """A line for each kernel that needs one, those that lose the most time first, and one for the plan."""
    lost: dict[str, float] = {}
    for each in cases:
        lost[each.report.entry] = (
            lost.get(each.report.entry, 0) + each.launch.microseconds - each.work.microseconds
        )
    kernels = {each.report.entry: each for each in cases}
    lines = [
        line
        for entry in sorted(lost, key=lambda each: -lost[each])
        for line in _of_kernel(kernels[entry], options)
    ]
    return [*_of_plan(cases, plan, limit, options), *lines]


def _of_kernel(case: Case, options: Options) -> Iterator[str]:
    work, time, entry = case.work, case.launch.microseconds, case.report.entry
    in_tf32 = work.overhead + max(work.moving, work.computing_in_tf32)
    gains_by_tf32 = in_tf32 < work.microseconds and case.report.bound_by in (
        "float32",
        "tensor",
        "issue",
        "shared",
    )
    if time > FAR * work.microseconds:
        cause = _cause(case, options)
        also = "; allow_tf32=True would also lower the limit" if gains_by_tf32 and "tf32" not in cause else ""
        yield f"{entry} takes {time / work.microseconds:.1f} times its limit: {cause}{also}"
    elif time > FAR * in_tf32:
        yield f"{entry} takes {time / in_tf32:.1f} times the limit that it would have in TF32: {_FLOAT32}"


_FLOAT32 = "its products keep all of float32's digits; try allow_tf32=True, or 16-bit operands"


def _cause(case: Case, options: Options) -> str:
    report, launch, work, device = case.report, case.launch, case.work, options.device
    time = launch.microseconds
    if report.local_bytes:
        return f"{report.local_bytes} bytes a thread spill to local memory; fix smaller tiles or more warps"
    if _at_peak(work, device) > time / 10 and (cause := _of_products(case, options)):
        return cause
    if report.grid[0] < device.sms / 2:
        return (
            f"it has {counted(report.grid[0], 'block')} for {device.sms} SMs; try a larger batch, "
            f"{_more_workspace(options)}"
        )
    fetched = SECTOR_BYTES * launch.counts.get("global_sectors", 0)
    if report.bound_by in ("l2", "memory") and fetched > WASTEFUL * work.bytes:
        return (
            f"it fetches {size(fetched)} to use {size(work.bytes)}, in scattered or repeated reads; make the "
            "axis that it walks contiguous, or keep a value that it reads often with pysuper.stored"
        )
    if report.bound_by in ("issue", "float32", "special"):
        instructions = 32 * launch.counts.get("warp_instructions", 0) / max(work.bytes, 1)
        return (
            f"it runs {instructions:.0f} instructions for each byte, which the limit does not count; if it "
            "computes a value again for each use, keep that with pysuper.stored"
        )
    if report.bound_by == "latency":
        trips = launch.counts.get("round_trips", 0)
        return f"a block waits for memory {trips:.0f} times in a row; fix more depth, or longer tiles"
    resource = {"shared": "shared memory", "tensor": "the tensor cores"}.get(
        report.bound_by, "memory traffic"
    )
    return f"it is bound by {resource}; {OTHER_SIZES}"


def _at_peak(work: Work, device: Device) -> float:
    """The microseconds of the products, as they are issued."""
    tensor_flops = work.issued_flops - work.scalar_flops
    return (work.scalar_flops / device.float32_tflops + tensor_flops / device.tensor_tflops) / 1e6


def _of_products(case: Case, options: Options) -> str | None:
    work, device = case.work, options.device
    values = [value for program in case.launch.programs for value in program.values]
    if work.repeats > WASTEFUL:
        return (
            f"its blocks repeat a product, for {work.repeats:.1f} times the work; keep that with "
            f"pysuper.stored, {_more_workspace(options)}"
        )
    is_scalar = (
        work.scalar_flops / device.float32_tflops > work.issued_flops / device.tensor_tflops * WASTEFUL
    )
    if is_scalar and any(value.gathered for value in values):
        return (
            "an operand of its product is gathered, so rows do not share it and it misses the tensor cores; "
            "pass examples in which many rows take the same one, or see docs/grouped-products.md"
        )
    if work.computing_in_tf32 < work.computing:
        return _FLOAT32
    if is_scalar:
        return (
            "its products miss the tensor cores; those need two operands of 16 bits or fewer that each "
            "have an axis of their own, so cast both just before the product"
        )
    if work.issued_flops > WASTEFUL * work.useful_flops:
        return (
            f"it issues {flops(work.issued_flops)} for {flops(work.useful_flops)} useful, in tiles that are "
            "mostly padding; make the products' extents multiples of 16, or batch small ones"
        )
    return None


def _more_workspace(options: Options) -> str:
    return "or raise max_workspace" if options.steering.max_workspace is not None else "or a runner_up"


def _of_plan(cases: Sequence[Case], plan: Plan, limit: Limit, options: Options) -> Iterator[str]:
    """Each launch may be near its own limit, and yet together they do far more than the program needs."""
    together = sum(each.work.microseconds for each in cases)
    if together <= FAR * limit.microseconds and (
        plan.microseconds <= FAR * limit.microseconds or together <= WASTEFUL * limit.microseconds
    ):
        return
    opening = f"the plan takes {plan.microseconds / limit.microseconds:.1f} times its limit"
    stored = [slot.buffer for slot in plan.slots if slot.role == "workspace"]
    if not stored or len(cases) * options.device.launch_microseconds > together / 2:
        yield f"{opening}: it has {len(cases)} launches that each do little; try a larger batch"
        return
    largest = max(stored, key=lambda each: memory.extent(each)[1])
    yield (
        f"{opening}: its launches move {size(sum(each.work.bytes for each in cases))}, where its inputs and "
        f"outputs have {size(limit.bytes)}. The largest value between them is {largest.dtype}"
        f"{list(largest.shape)}; drop any pysuper.stored, or trade time for memory with max_workspace"
    )
