"""Run the project's benchmark, on the GPU where there is one. Exits 1 if a program fails."""

import argparse
import dataclasses
import json
import os
import statistics

from pysuper.bench import scaling
from pysuper.bench.figures import Figures, figures_of
from pysuper.bench.programs import BENCHMARKS, select
from pysuper.targets import resolve_target
from pysuper.workers import JobFailed, isolated

SECONDS_EACH = 300
ROW = "{:24} {:>8} {:>8} {:>7} {:>6} {:>8} {:>7} {:>7} {:>9} {:>10} {:>7}"
HEADINGS = (
    "Program",
    "Launches",
    "Error",
    "Traffic",
    "Local",
    "Search",
    "Call",
    "Memory",
    "Time",
    "Unfused",
    "/ limit",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="default: the GPU present, else a100")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help=f"some of: {', '.join(BENCHMARKS)}, scaling, workers"
    )
    parser.add_argument(
        "--small", action="store_true", help="shrink the programs, to try the benchmark itself"
    )
    parser.add_argument("--json", action="store_true", help="print only the figures, as JSON")


def run(arguments: argparse.Namespace) -> int:
    device, only = resolve_target(arguments.target), arguments.only
    names = select(only and [name for name in only if name not in ("scaling", "workers")])
    say = (lambda line: None) if arguments.json else (lambda line: print(line, flush=True))

    outcomes: dict[str, Figures | JobFailed] = {}
    if names:
        say(ROW.format(*HEADINGS))
    for name in names:
        outcomes[name] = isolated(figures_of, name, device, arguments.small, seconds=SECONDS_EACH)
        say(_row(name, outcomes[name]))
    passed = [each for each in outcomes.values() if isinstance(each, Figures)]
    if passed:
        mean = statistics.geometric_mean(each.over_limit for each in passed)
        say(f"Times are {passed[0].timing} for {device.name}: {mean:.2f} times the limit (geometric mean).\n")

    growths = scaling.growths(device, arguments.small) if only is None or "scaling" in only else []
    if (only is None or "workers" in only) and len(os.sched_getaffinity(0)) > 1:
        growths.append(scaling.second_worker(device, arguments.small))
    for growth in growths:
        say(str(growth))
    if arguments.json:
        programs = {
            name: {"failure": str(each)} if isinstance(each, JobFailed) else dataclasses.asdict(each)
            for name, each in outcomes.items()
        }
        figures = {
            "target": device.name,
            "programs": programs,
            "scaling": list(map(dataclasses.asdict, growths)),
        }
        print(json.dumps(figures, indent=1))
    return int(len(passed) < len(outcomes))


def _row(name: str, figures: Figures | JobFailed) -> str:
    if isinstance(figures, JobFailed):
        return f"{name:24} failed: {figures}"
    return ROW.format(
        name,
        figures.launches,
        f"{figures.error:.1e}",
        f"{figures.traffic:.2f}",
        f"{figures.local_bytes} B",
        f"{figures.search_seconds:.2f} s",
        f"{figures.call_seconds:.1f} s",
        f"{figures.peak_bytes / 2**20:.0f} MiB",
        f"{figures.microseconds:.1f} us",
        f"{figures.unfused_microseconds:.1f} us",
        f"{figures.over_limit:.2f}",
    )
