"""Find, verify and compile the best kernels for a program."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from rich.console import Console
from rich.progress import Progress as Display
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from pysuper.cli import programs
from pysuper.devices import DEVICES
from pysuper.driver import Options, Progress, optimize
from pysuper.errors import Error
from pysuper.export.names import check_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help=programs.PROGRAM_HELP)
    programs.add_input_argument(parser)
    parser.add_argument(
        "--target", help=f"{', '.join(DEVICES)} or a JSON description (default: the GPU present, else a100)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="write the CUDA, its header and its plan here"
    )
    parser.add_argument("--name", help="of those files and of the launcher (default: the program's)")
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="search no longer than this")
    parser.add_argument("--allow-tf32", action="store_true", help="let float32 products use the tensor cores")
    parser.add_argument(
        "--measure",
        action=argparse.BooleanOptionalAction,
        help="time the best few on the GPU (default: if the target is present)",
    )
    parser.add_argument("--no-cache", action="store_true", help="search even if the result is on disk")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--explain", action="store_true", help="print the whole report, with the block programs"
    )
    form.add_argument("--json", action="store_true", help="print only the report, as JSON")


def run(arguments: argparse.Namespace) -> int:
    options = Options.from_user(
        arguments.target,
        arguments.measure,
        not arguments.no_cache,
        arguments.budget,
        None,
        arguments.allow_tf32,
    )
    if arguments.name is not None:
        check_name(arguments.name)
    if arguments.input and not programs.is_function(arguments.program):
        raise Error(
            f"--input is for model.py:function; a saved graph such as {arguments.program} has its shapes"
        )
    graph = programs.open_program(arguments.program, programs.parse_inputs(arguments.input))
    with _watching(graph.name) as progress:
        best = optimize(graph, (), options, progress)
    files = best.export(arguments.out, arguments.name) if arguments.out else []

    report = best.report
    print(report.to_json() if arguments.json else report.explain() if arguments.explain else report)
    if files and not arguments.json:
        print(f"\nWrote {', '.join(map(str, files))}")
    return 0


@contextlib.contextmanager
def _watching(name: str) -> Iterator[Progress]:
    """Shows progress on a terminal. The first Ctrl-C ends the search, and the second the command."""
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with Display(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task(name, total=None)
        progress = Progress(lambda activity: display.update(task, description=f"{name}: {activity}"))

        def interrupt(number: int, frame: FrameType | None) -> None:
            signal.signal(signal.SIGINT, previous)
            progress.interrupt()
            print("Finishing with the best so far; Ctrl-C again to quit.", file=sys.stderr)

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield progress
        finally:
            signal.signal(signal.SIGINT, previous)
