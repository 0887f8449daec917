"""Gives a plan's kernels the tiles, warps and depth that the user has fixed."""

from collections.abc import Sequence

from pysuper.driver import describe
from pysuper.driver._search import Search
from pysuper.driver.compilation import Candidate, entry_name
from pysuper.driver.steering import DEEPEST, LARGEST_TILE, WARPS, FixedSizes
from pysuper.errors import Error
from pysuper.ir._core import BlockProgram
from pysuper.ir.plan import Plan, Stage
from pysuper.ir.records import Axis
from pysuper.support.decoding import suggestion

MOST_STEPS = 12  # from a size that cannot be had, in looking for one that can


def with_fixed_sizes(
    candidate: Candidate, fix: Sequence[tuple[int, FixedSizes]], search: Search, name: str
) -> Plan:
    """Each kernel keeps its algebra and its schedule. The search chooses the sizes that are left out."""
    kernels, stages = describe.kernels_of(candidate), dict[Stage, Stage]()
    for number, sizes in fix:
        entry = entry_name(name, number)
        if number not in kernels:
            known = ", ".join(map(str, kernels)) or "none"
            raise Error(f"fix: {name} has no searched kernel {number}; it has {known}")
        stage, at = kernels[number]
        _check(entry, sizes, stage.launches[at].programs)
        latest = stages.get(stage, stage)
        if not (resized := search.resized(latest, at, sizes)):
            raise Error(_why_not(entry, sizes, latest, at, search))
        stages[stage] = resized
    return candidate.plan.with_stages(stages)


def _check(entry: str, sizes: FixedSizes, programs: Sequence[BlockProgram]) -> None:
    names = dict.fromkeys(axis.name for each in programs for axis in _sized_axes(each))
    for name, _ in (*sizes.tiles, *sizes.axis_warps):
        if name not in names:
            choices = [*names, "warps", "depth"]
            raise Error(
                f"fix: {entry} has no size {name}; {suggestion(name, choices)}it has {', '.join(choices)}"
            )
    for program in programs:
        tiled = {*program.grid, *(axis for loop in program.loops for axis in loop.axes)}
        for number, axis in enumerate(program.axes):
            if number not in tiled and dict(sizes.tiles).get(axis.name, axis.extent) < axis.extent:
                raise Error(
                    f"fix: {entry} holds all of {axis.name} in one tile, so the least is "
                    f"{axis.name}={axis.extent}, rounded up to a tile; a runner-up may loop over it"
                )
    if (sizes.depth or 1) > 1 and all(each.stages == 1 for each in programs):
        raise Error(f"fix: {entry} has no software pipeline, so it can have only depth=1")


def _sized_axes(program: BlockProgram) -> list[Axis]:
    """The number of splits is not among them, since the next launch depends on it."""
    splits = {loop.split_axis for loop in program.loops}
    return [axis for number, axis in enumerate(program.axes) if number not in splits]


def _why_not(entry: str, sizes: FixedSizes, stage: Stage, at: int, search: Search) -> str:
    """Names the nearest value of one size with which the others can stay."""
    refusal = (
        f"fix: {entry} cannot have {sizes}: no instruction takes such tiles, or a block would need too many "
        "registers or too much shared memory"
    )
    wanted = sizes.by_name()
    for steps in range(1, MOST_STEPS + 1):
        for key, value in wanted.items():
            for other in _values_near(key, value, steps):
                near = FixedSizes.from_user(wanted | {key: other})
                if search.resized(stage, at, near):
                    return f"{refusal}; the nearest that can is {near}"
    return f"{refusal}; the search chose {describe.shape(stage.launches[at])}"


def _values_near(key: str, value: int, steps: int) -> list[int]:
    if key == "depth":
        return [each for each in (value - steps, value + steps) if 1 <= each <= DEEPEST]
    most = WARPS[-1] if key.endswith("warps") else LARGEST_TILE
    below = 1 << (value - 1).bit_length() >> steps  # powers of two
    above = 1 << value.bit_length() - 1 + steps
    return [each for each in (below, above) if 1 <= each <= most]
