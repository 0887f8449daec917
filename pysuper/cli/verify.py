"""Show that two programs are equal over the reals. Exits 0 if they are, and 1 if that was not shown."""

import argparse

from pysuper.cli import shared, status
from pysuper.frontend import narrowed
from pysuper.graph import Graph
from pysuper.loading import programs
from pysuper.loading.input_specs import parse_dims, parse_inputs
from pysuper.verify import equivalent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", help=shared.PROGRAM_HELP)
    parser.add_argument("b", help="another")
    shared.add_input_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    sizes = parse_dims(arguments.dim)
    inputs = parse_inputs(arguments.input, sizes)
    graphs: list[Graph] = []
    # A saved graph goes first, since it can tell a function the shapes.
    for program in (order := sorted([arguments.a, arguments.b], key=programs.is_function)):
        own = sizes if programs.is_model(program) else None
        graphs.append(programs.open_program(program, inputs, graphs[0] if graphs else None, own))
        graphs[-1] = narrowed(
            graphs[-1], {dim.name: sizes[dim.name] for dim in graphs[-1].dims if dim.name in sizes}
        )
    with status.showing("verify") as show:
        show(f"comparing {graphs[0].name} with {graphs[1].name}")
        verdict = equivalent(*(graphs if order[0] == arguments.a else reversed(graphs)))
    print(verdict)
    return 0 if verdict else 1
