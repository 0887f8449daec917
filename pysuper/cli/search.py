"""Find, verify and compile the best kernels for a program, or for each in a manifest."""

import argparse
from pathlib import Path

from pysuper import batch
from pysuper.cli import many, shared, status, steering
from pysuper.devices import DEVICES
from pysuper.draw.page import write_page
from pysuper.driver import Options, Progress, optimize
from pysuper.driver.buckets import start_run
from pysuper.errors import Error
from pysuper.export.names import check_name, default_name
from pysuper.loading import programs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help=f"{shared.PROGRAM_HELP}, or a manifest of many")
    shared.add_input_argument(parser)
    parser.add_argument(
        "--target", help=f"{', '.join(DEVICES)} or a JSON description (default: the GPU present, else a100)"
    )
    shared.add_output_arguments(parser)
    parser.add_argument(
        "--budget",
        type=float,
        metavar="SECONDS",
        help="for the whole search, as nearly as verifying one result allows",
    )
    parser.add_argument("--allow-tf32", action="store_true", help="round float32 products' operands to TF32")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--measure",
        action=argparse.BooleanOptionalAction,
        help="time the best few on the GPU (default: if the target is present)",
    )
    where.add_argument(
        "--finalists",
        action="store_true",
        help="measure nothing, and also save the best few for `pysuper tune`",
    )
    shared.add_measuring_arguments(parser)
    steering.add_arguments(parser)
    many.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    shared.check_output_arguments(arguments, "python", "finalists")
    if arguments.finalists:
        arguments.measure = False
        if arguments.fix or arguments.runner_up:
            raise Error("--fix and --runner-up name one candidate, so there would be no --finalists")
    if batch.is_manifest(arguments.program):
        return many.run(arguments)
    if arguments.workers is not None or arguments.scheduler:
        raise Error(f"--workers and --scheduler are for a manifest, and {arguments.program} is not one")
    if arguments.name is not None:
        check_name(arguments.name)
    progress = Progress()  # tracing counts against the budget
    with status.showing(Path(arguments.program).name) as show:
        show("tracing")
        graph = programs.open_alone(arguments.program, arguments.input, arguments.dim)
    options = Options.from_user(
        arguments.target,
        arguments.measure,
        not arguments.no_cache,
        arguments.budget,
        arguments.ref_input and programs.read_arrays(arguments.ref_input, graph),
        arguments.allow_tf32,
        arguments.timeout,
        **steering.options(arguments),
    )
    files: list[Path] = []
    with shared.watching(graph.name, progress):
        if arguments.finalists:
            finalists = start_run(graph, (), options, progress).finalists()
            files.append(arguments.out / f"{arguments.name or default_name(graph.name)}.finalists")
            finalists.save(files[0])
            best = finalists[0]
        else:
            best = optimize(graph, (), options, progress)
    if arguments.out:
        files[:0] = best.export(arguments.out, arguments.name, python=arguments.python)
        files.append(write_page(files[0], graph, best, options.device))
    shared.show(best.report, files, arguments)
    return 0
