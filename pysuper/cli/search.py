"""Find, verify and compile the best kernels for a program, or for each in a manifest."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from pysuper import batch
from pysuper.cli import gradients, many, shared, status, steering
from pysuper.devices import DEVICES
from pysuper.draw.page import write_page
from pysuper.driver import Options, Progress, optimize
from pysuper.driver.buckets import start_run
from pysuper.errors import Error
from pysuper.export.names import check_name, default_name
from pysuper.graph import Graph
from pysuper.loading import programs
from pysuper.result import export_together


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help=f"{shared.PROGRAM_HELP}, or a manifest of many")
    shared.add_input_argument(parser)
    parser.add_argument(
        "--target",
        help=f"{', '.join(DEVICES)} or a JSON description; several, with commas between, "
        "make one export for them all (default: the GPU present, else a100)",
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
    gradients.add_arguments(parser)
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
        graph = gradients.derived(
            programs.open_alone(arguments.program, arguments.input, arguments.dim), arguments
        )
    ref_input = arguments.ref_input and programs.read_arrays(arguments.ref_input, graph)
    options, *others = (
        Options.from_user(
            target,
            arguments.measure,
            not arguments.no_cache,
            arguments.budget,
            ref_input,
            arguments.allow_tf32,
            arguments.timeout,
            **steering.options(arguments),
        )
        for target in shared.targets_of(arguments) or [arguments.target]
    )
    if others:
        return _run_for_several(arguments, graph, [options, *others])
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


def _run_for_several(arguments: argparse.Namespace, graph: Graph, searches: Sequence[Options]) -> int:
    if arguments.finalists or arguments.fix or arguments.runner_up:
        raise Error("--finalists, --fix and --runner-up are for one target")
    results, files = [], []
    for options in searches:
        with shared.watching(f"{graph.name} for {options.device.name}") as progress:
            results.append(optimize(graph, (), options, progress))
    if arguments.out:
        files = export_together(results, arguments.out, arguments.name, python=arguments.python)
        _, *sources = (each for each in files if each.suffix == ".cu")
        for source, result, options in zip(sources, results, searches, strict=True):
            files.append(write_page(source, graph, result, options.device))
    if arguments.json:
        print(json.dumps([json.loads(each.report.to_json()) for each in results], indent=1))
        return 0
    for result in results[:-1]:
        shared.show(result.report, [], arguments)
        print()
    shared.show(results[-1].report, files, arguments)
    return 0
