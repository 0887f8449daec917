"""What a search found, how it was verified and how fast it is."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pysuper.support.codec import (
    BOOLEAN,
    INTEGER,
    INTEGERS,
    NUMBER,
    TEXT,
    TEXTS,
    Codec,
    Key,
    list_of,
    mapping_of,
    one_of,
    or_none,
    record,
)

FORMAT = 1
WIDTH = 110
SCREENFUL = 40  # lines
MOST_ITEMS = 6  # of any one list, on that screen
_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1))

Timing = Literal["modelled", "measured"]


@dataclass(frozen=True)
class LaunchReport:
    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    shared_bytes: int
    local_bytes: int
    modelled_microseconds: float
    bound_by: str  # the resource that the model finds busiest
    shape: str  # its blocks, warps, tiles and depth, in words
    steps: tuple[str, ...]  # the named decisions behind its stage
    programs: tuple[str, ...]  # a listing of each block program
    limit_microseconds: float = 0  # as for the whole, but over its own buffers; 0 in an older report
    useful_flops: float = 0  # of its products
    issued_flops: float = 0  # with the padding of tiles, and what several blocks compute


@dataclass(frozen=True)
class Limit:
    """The least time that the hardware allows: one launch, and then the larger of two terms."""

    microseconds: float
    bound_by: Literal["memory", "arithmetic"]
    bytes: int
    flops: float  # of the products, as far as they are useful


@dataclass(frozen=True)
class RunnerUp:
    difference: str  # from the winner
    microseconds: float
    timing: Timing
    lost_because: str


@dataclass(frozen=True)
class Rejection:
    candidate: str
    by: str  # the step that refused it
    reason: str


@dataclass(frozen=True)
class Measurement:
    gpu: str
    samples: int
    spread_microseconds: float  # from the first quartile to the third
    candidates: int  # how many were timed
    cupy_microseconds: float | None  # of the plain program, an operator at a time
    cupy_failure: str = ""  # why that is missing


@dataclass(frozen=True)
class Report:
    name: str
    signature: str
    target: str
    arch: str
    timing: Timing
    microseconds: float
    unfused_microseconds: float
    unfused_timing: Timing
    unfused_launches: int
    limit: Limit
    steps: list[str]  # the named decisions that led from the function to these kernels
    verification: list[str]
    launches: list[LaunchReport]
    runners_up: list[RunnerUp]
    rejections: list[Rejection]
    search_seconds: float
    schedules: int  # how many were costed
    stopped_early: bool  # by the budget, or by Ctrl-C
    seconds: Mapping[str, float]  # of the whole call, by phase
    measurement: Measurement | None = None
    cached: bool = False
    modelled_bytes: float = 0  # to and from device memory
    unfused_bytes: float = 0
    sizes: str = ""  # the range of each run-time size; the figures are for their upper ends
    parts: tuple["Report", ...] = ()  # a report for each part of those ranges
    workspace_bytes: int = 0
    issued_flops: float = 0
    advice: list[str] = field(default_factory=list)  # for what is far from its limit: why, and what to try
    steering: list[str] = field(default_factory=list)  # what the user asked for

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **_REPORT.encode(self)}, indent=1)

    @classmethod
    def from_json(cls, text: str) -> "Report":
        return _REPORT.decode(
            {key: value for key, value in dict(json.loads(text)).items() if key != "format"}
        )

    def headline(self) -> str:
        launches = counted(len(self.launches), "launch", "launches")
        return f"{self.name} for {self.target}: {launches}, {_time(self.microseconds, self.timing)}"

    def __str__(self) -> str:
        """A screenful. It has the block programs too, where they fit."""
        lines = self._summary(MOST_ITEMS) + self._listings()
        for most in range(MOST_ITEMS, 0, -1):
            if len(lines) > SCREENFUL:
                lines = [
                    *self._summary(most),
                    "",
                    "report.explain(), or --explain, also lists the block programs.",
                ]
        return "\n".join(lines)

    def explain(self) -> str:
        """Everything: each step, launch, runner-up and rejection, and each block program."""
        smaller = [f"\nFor {each.sizes}, {each.explain()}" for each in self.parts[:-1]]
        return "\n".join(self._summary(None) + self._listings() + smaller)

    def _summary(self, most: int | None) -> list[str]:
        losers = [
            f"{number}. {_time(each.microseconds, each.timing)}: {each.difference}; {each.lost_because}"
            for number, each in enumerate(self.runners_up, 1)
        ]
        rejections = [f"{each.candidate}: by the {each.by}: {each.reason}" for each in self.rejections]
        return [
            self.headline(),
            "",
            *_section("Program", [self.signature], most),
            *_section(
                "Sizes", [f"{each.sizes}: {each.headline().partition(': ')[2]}" for each in self.parts], None
            ),
            *_section("Time", self._times(), most and MOST_ITEMS),
            *_section("Work", self._work(), most and MOST_ITEMS),
            *_section("Slow", self.advice, most and max(most, 2)),
            *_section("Asked for", self.steering, most),
            *_section("Steps", self.steps or ["the program as written"], most),
            *_section("Verified", self.verification, most),
            *_section("Runners-up", losers, most),
            *_section("Rejected", rejections, most and (most + 1) // 2),
            *_section("Search", [self._effort()], most),
            "",
            *self._launch_table(most and 2 * most),
        ]

    def _times(self) -> list[str]:
        limit, unfused = self.limit, self.unfused_microseconds
        work = f"{size(limit.bytes)} to move" if limit.bound_by == "memory" else flops(limit.flops)
        launches = counted(self.unfused_launches, "launch", "launches")
        speedup = f"; {unfused / self.microseconds:.2f} times as long" if self.microseconds else ""
        return [
            f"{_time(self.microseconds, self.timing)}, {self.microseconds / limit.microseconds:.2f} times "
            f"the hardware's limit of {limit.microseconds:.1f} us (one launch, and {work})",
            f"{_time(unfused, self.unfused_timing)} unfused, in {launches}{speedup}",
            *(self._measured(self.measurement) if self.measurement else ()),
        ]

    def _work(self) -> list[str]:
        moved = f"{size(self.modelled_bytes)} moved for {size(self.limit.bytes)} needed; " * bool(
            self.modelled_bytes
        )
        products = f"{flops(self.issued_flops)} issued for {flops(self.limit.flops)} useful; "
        return [f"{moved}{products * bool(self.issued_flops)}{size(self.workspace_bytes)} of workspace"]

    def _measured(self, measurement: Measurement) -> list[str]:
        cupy = measurement.cupy_microseconds
        if cupy is None:
            plain = f"the plain CuPy program could not be timed: {measurement.cupy_failure}"
        elif cupy < self.microseconds:
            plain = f"THE PLAIN CUPY PROGRAM IS FASTER: {_time(cupy, 'measured')}"
        else:
            plain = f"{_time(cupy, 'measured')} as a plain CuPy program"
        return [
            plain,
            f"on {measurement.gpu}: the median of {measurement.samples} samples, with a spread of "
            f"{measurement.spread_microseconds:.2f} us; the fastest of {measurement.candidates} timed",
        ]

    def _effort(self) -> str:
        phases = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in self.seconds.items())
        notes = " It was stopped early." * self.stopped_early + " This result was cached." * self.cached
        return f"{counted(self.schedules, 'schedule')} costed; {phases}.{notes}"

    def _launch_table(self, most: int | None) -> list[str]:
        rows = [
            ("Launch", "Blocks", "Threads", "Registers", "Shared", "Modelled", "Limit", "Useful", "Bound by")
        ]
        rows += [
            (
                each.entry,
                str(each.grid[0]),
                str(each.block[0]),
                f"{each.registers} + {each.local_bytes} B local" if each.local_bytes else str(each.registers),
                size(each.shared_bytes),
                f"{each.modelled_microseconds:.1f} us",
                f"{each.limit_microseconds:.1f} us" if each.limit_microseconds else "",
                f"{each.useful_flops / each.issued_flops:.0%}" if each.issued_flops else "",
                each.bound_by,
            )
            for each in self.launches[:most]
        ]
        return table(rows, left=(0, 8)) + _and_more(len(self.launches), most)

    def _listings(self) -> list[str]:
        lines = []
        first_uses: dict[str, LaunchReport] = {}
        for launch in self.launches:
            first_uses.setdefault(launch.entry, launch)
        for entry, launch in first_uses.items():
            steps = f" ({'; '.join(launch.steps)})" if launch.steps and len(first_uses) > 1 else ""
            for number, program in enumerate(launch.programs, 1):
                part = (
                    f", block program {number} of {len(launch.programs)}" if len(launch.programs) > 1 else ""
                )
                lines += ["", *textwrap.wrap(f"{entry}{part}{steps}:", WIDTH, subsequent_indent="    ")]
                lines += textwrap.indent(program, "  ").splitlines()
        return lines


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Lines with aligned columns. Those not in `left` hold numbers, and are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[column]) if column in left else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def _section(title: str, items: Sequence[str], most: int | None) -> list[str]:
    margin = 12
    wrapper = textwrap.TextWrapper(
        WIDTH - margin,
        subsequent_indent="  ",
        break_on_hyphens=False,
        max_lines=most and 3,
        placeholder=" ...",
    )
    lines = [line for item in items[:most] for line in wrapper.wrap(item)]
    lines += _and_more(len(items), most)
    return [f"{'' if number else title:{margin}}{line}" for number, line in enumerate(lines)]


def _and_more(count: int, most: int | None) -> list[str]:
    return [f"and {count - most} more"] if most is not None and count > most else []


def _time(microseconds: float, timing: Timing) -> str:
    return f"{microseconds:.1f} us {timing}"


def flops(count: float) -> str:
    prefix, unit = next(each for each in _PREFIXES if count >= each[1] or not each[0])
    return f"{count / unit:.3g} {prefix}FLOP"


def size(count: float) -> str:
    if count >= 2**30:
        return f"{count / 2**30:.1f} GiB"
    if count >= 2**20:
        return f"{count / 2**20:.1f} MiB"
    return f"{count / 2**10:.1f} KiB" if count >= 2**10 else f"{count:.0f} B"


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


_TIMING = one_of("modelled", "measured")
_LAUNCH = record(
    LaunchReport,
    Key("entry", TEXT),
    Key("grid", INTEGERS),
    Key("block", INTEGERS),
    Key("registers", INTEGER),
    Key("shared_bytes", INTEGER),
    Key("local_bytes", INTEGER),
    Key("modelled_microseconds", NUMBER),
    Key("bound_by", TEXT),
    Key("shape", TEXT),
    Key("steps", TEXTS),
    Key("programs", TEXTS),
    Key("limit_microseconds", NUMBER, 0),
    Key("useful_flops", NUMBER, 0),
    Key("issued_flops", NUMBER, 0),
)
_LIMIT = record(
    Limit,
    Key("microseconds", NUMBER),
    Key("bound_by", one_of("memory", "arithmetic")),
    Key("bytes", INTEGER),
    Key("flops", NUMBER),
)
_RUNNER_UP = record(
    RunnerUp,
    Key("difference", TEXT),
    Key("microseconds", NUMBER),
    Key("timing", _TIMING),
    Key("lost_because", TEXT),
)
_REJECTION = record(Rejection, Key("candidate", TEXT), Key("by", TEXT), Key("reason", TEXT))
_MEASUREMENT = record(
    Measurement,
    Key("gpu", TEXT),
    Key("samples", INTEGER),
    Key("spread_microseconds", NUMBER),
    Key("candidates", INTEGER),
    Key("cupy_microseconds", or_none(NUMBER)),
    Key("cupy_failure", TEXT, ""),
)
_PART: Codec[Report] = Codec(lambda part: _REPORT.encode(part), lambda stored: _REPORT.decode(stored))
_REPORT: Codec[Report] = record(
    Report,
    Key("name", TEXT),
    Key("signature", TEXT),
    Key("target", TEXT),
    Key("arch", TEXT),
    Key("timing", _TIMING),
    Key("microseconds", NUMBER),
    Key("unfused_microseconds", NUMBER),
    Key("unfused_timing", _TIMING),
    Key("unfused_launches", INTEGER),
    Key("limit", _LIMIT),
    Key("steps", list_of(TEXT, list)),
    Key("verification", list_of(TEXT, list)),
    Key("launches", list_of(_LAUNCH, list)),
    Key("runners_up", list_of(_RUNNER_UP, list)),
    Key("rejections", list_of(_REJECTION, list)),
    Key("search_seconds", NUMBER),
    Key("schedules", INTEGER),
    Key("stopped_early", BOOLEAN),
    Key("seconds", mapping_of(NUMBER)),
    Key("measurement", or_none(_MEASUREMENT), None),
    Key("cached", BOOLEAN, False),
    Key("modelled_bytes", NUMBER, 0),
    Key("unfused_bytes", NUMBER, 0),
    Key("sizes", TEXT, ""),
    Key("parts", list_of(_PART), []),
    Key("workspace_bytes", INTEGER, 0),
    Key("issued_flops", NUMBER, 0),
    Key("advice", list_of(TEXT, list), []),
    Key("steering", list_of(TEXT, list), []),
)
