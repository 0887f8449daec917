"""The work of `make gpu` after the build: runs the GPU tests, times each benchmark, and writes a table.

Whatever fails or hangs, it ends on time and writes what it has. Without a GPU it is a rehearsal: the programs
are small, and run in the PTX executor.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison import BASELINES, Comparison, compare

from pysuper.bench.programs import select
from pysuper.runtime.hardware import present_gpu
from pysuper.workers import JobFailed, isolated

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 460  # from the start of the build
MOST_TEST_SECONDS = 180
TUNING_SECONDS = 45  # for each program, side by side
HEADINGS = "Program", "Launches", "Error", "pysuper", "Limit", *BASELINES, "Speed-up"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu", help="a folder for the results")
    parser.add_argument(
        "--started", type=float, default=time.time(), help="when the build began, in Unix time"
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="some of the benchmarks")
    parser.add_argument("--small", action="store_true", help="shrink the programs")
    parser.add_argument("--tests", default="tests/gpu", metavar="PATH", help="which GPU tests to run first")
    return parser.parse_args()


def run_gpu_tests(tests: str, seconds: float) -> str:
    command = [sys.executable, "-m", "pytest", "--quiet", tests]
    try:
        return "failed" if subprocess.run(command, cwd=ROOT, timeout=seconds).returncode else "passed"
    except subprocess.TimeoutExpired:
        return "did not finish"


def compare_all(
    names: list[str], small: bool, out: Path, deadline: float
) -> dict[str, Comparison | JobFailed]:
    def one(name: str) -> Comparison | JobFailed:
        outcome = isolated(
            compare, name, small, 1 if small else TUNING_SECONDS, seconds=deadline - time.time()
        )
        if isinstance(outcome, Comparison):
            (out / f"{name}.txt").write_text(outcome.report + "\n")
        print(f"{name}: {'failed' if isinstance(outcome, JobFailed) else 'done'}", flush=True)
        return outcome

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the programs already run side by side
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) * 2 // 3)) as workers:
        return dict(zip(names, workers.map(one, names), strict=True))


def cells(outcome: Comparison | JobFailed) -> list[str]:
    if isinstance(outcome, JobFailed):
        return ["", "", "failed", "", *[""] * len(BASELINES), ""]
    baselines = outcome.baselines.values()
    timed = [each for each in baselines if isinstance(each, float)]
    return [
        str(outcome.launches),
        f"{outcome.error:.1e}",
        f"{outcome.microseconds:.1f} {outcome.timing}",
        f"{outcome.limit_microseconds:.1f}",
        *(
            f"{each:.1f}" if isinstance(each, float) else "failed" if each else "not timed"
            for each in baselines
        ),
        f"{min(timed) / outcome.microseconds:.2f}" if timed and outcome.timing == "measured" else "",
    ]


def failures(outcomes: dict[str, Comparison | JobFailed]) -> list[str]:
    lines = []
    for name, outcome in outcomes.items():
        parts = {"pysuper": outcome} if isinstance(outcome, JobFailed) else outcome.baselines
        lines += [
            f"- {name}, {part}: {' '.join(str(each).split())[:300]}"
            for part, each in parts.items()
            if isinstance(each, JobFailed)
        ]
    return lines


def main() -> int:
    arguments, gpu = parse_arguments(), present_gpu()
    deadline, small = arguments.started + SECONDS, arguments.small or gpu is None
    arguments.out.mkdir(parents=True, exist_ok=True)
    tests = (
        run_gpu_tests(arguments.tests, min(MOST_TEST_SECONDS, deadline - time.time()))
        if gpu
        else "were not run"
    )
    outcomes = compare_all(select(arguments.only), small, arguments.out, deadline)

    rows = [HEADINGS, ["---"] * len(HEADINGS), *([name, *cells(each)] for name, each in outcomes.items())]
    lines = [
        f"On {gpu.name}." if gpu else "There is no GPU here, so this was a rehearsal in the PTX executor.",
        f"The GPU tests {tests}. The programs are {'small' if small else 'at full size'}.",
        "Times are in microseconds. The speed-up is over the fastest baseline.",
        "",
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        *failures(outcomes),
    ]
    (arguments.out / "table.md").write_text("\n".join(lines) + "\n")
    print("\n".join(["", *lines, f"Wrote the table and each program's report to {arguments.out}"]))
    return int(bool(failures(outcomes)) or tests in ("failed", "did not finish"))


if __name__ == "__main__":
    sys.exit(main())
