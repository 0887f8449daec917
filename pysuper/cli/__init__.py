"""The `pysuper` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from pysuper.cli import bench, cache, calibrate, doctor, search, tune, verify
from pysuper.errors import Error
from pysuper.version import __version__

COMMANDS = {
    "search": search,
    "tune": tune,
    "verify": verify,
    "cache": cache,
    "calibrate": calibrate,
    "bench": bench,
    "doctor": doctor,
}
BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return COMMANDS[options.command].run(options)
    except Error as error:
        print(f"pysuper: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("pysuper: interrupted", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pysuper",
        description="A superoptimizer for tensor programs: a NumPy function in, verified CUDA out.",
    )
    parser.add_argument("--version", action="version", version=f"pysuper {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser
