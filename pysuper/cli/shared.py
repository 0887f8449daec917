"""Arguments and output that several commands have."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType

from pysuper.cli import status
from pysuper.driver import Progress
from pysuper.driver.options import TIMEOUT
from pysuper.errors import Error
from pysuper.export.python import LIBRARIES
from pysuper.report import Report

PROGRAM_HELP = "model.py:function, a saved graph, model.onnx or model.pt2"


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DTYPE[SHAPE]",
        help="an argument of the function, such as x=float16[16,4096]; give one for each",
    )
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=SIZE|LOW:HIGH",
        help="a named extent of an --input, a model or a saved graph: batch=8 fixes it, "
        "and tokens=1:8192 lets each call choose",
    )


def add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ref-input", type=Path, metavar="FILE.npz", help="the arrays to measure on (default: random ones)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT,
        metavar="SECONDS",
        help="after which a candidate is taken to hang on the GPU (default: %(default)s)",
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="neither read nor write results and checkpoints"
    )


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="write the CUDA, its header and its plan here"
    )
    parser.add_argument("--name", help="of those files and of the launcher (default: the program's)")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        choices=LIBRARIES,
        help="also write a module that needs only this library",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--explain", action="store_true", help="print the whole report, with the block programs"
    )
    form.add_argument("--json", action="store_true", help="print only the report, as JSON")


def check_output_arguments(arguments: argparse.Namespace, *options: str) -> None:
    for option in options:
        if getattr(arguments, option) and not arguments.out:
            raise Error(f"--{option} needs --out, the folder to write to")


def targets_of(arguments: argparse.Namespace) -> list[str]:
    """Those that --target lists. The name of a file may have commas of its own."""
    given = arguments.target
    if given is None:
        return []
    return [given] if os.path.isfile(given) else [each.strip() for each in given.split(",")]


def show(report: Report, files: Sequence[Path], arguments: argparse.Namespace) -> None:
    print(report.to_json() if arguments.json else report.explain() if arguments.explain else report)
    if files and not arguments.json:
        print(f"\nWrote {', '.join(map(str, files))}")


@contextlib.contextmanager
def watching(name: str, progress: Progress | None = None) -> Iterator[Progress]:
    """Shows progress. The first Ctrl-C ends the search, and the second the command."""
    progress = progress or Progress()
    with status.showing(name) as progress.show:

        def interrupt(number: int, frame: FrameType | None) -> None:
            signal.signal(signal.SIGINT, previous)
            progress.interrupt()
            print("Finishing with the best so far; Ctrl-C again to quit.", file=sys.stderr)

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield progress
        finally:
            signal.signal(signal.SIGINT, previous)
