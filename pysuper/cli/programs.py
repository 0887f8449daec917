"""Reads the programs and `--input` shapes named on a command line."""

import argparse
import contextlib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pysuper.arrays import Spec, spec
from pysuper.errors import Error
from pysuper.frontend import trace
from pysuper.graph import Graph
from pysuper.loading import load

PROGRAM_HELP = "model.py:function, or a saved graph"
DTYPE_SPELLINGS = {
    **dict.fromkeys(["f16", "fp16", "half"], "float16"),
    **dict.fromkeys(["f32", "fp32", "float"], "float32"),
    "bf16": "bfloat16",
}
INPUT = re.compile(r"\s*(?P<name>\w+)\s*=\s*(?P<dtype>\w+)\s*\[(?P<shape>[^\]]*)\]\s*")
SHAPE = re.compile(r"\s*([0-9]{1,18}\s*([,x]\s*[0-9]{1,18}\s*)*,?\s*)?")


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DTYPE[SHAPE]",
        help="an argument of the function, such as x=float16[16,4096]; give one for each",
    )


def parse_inputs(texts: Sequence[str]) -> dict[str, Spec]:
    specs = {}
    for text in texts:
        found = INPUT.fullmatch(text)
        if not found or not SHAPE.fullmatch(found["shape"]):
            raise Error(f"--input {text} is not of the form x=float16[16,4096]")
        if found["name"] in specs:
            raise Error(f"--input {found['name']} is given twice")
        shape, dtype = tuple(map(int, re.findall("[0-9]+", found["shape"]))), found["dtype"].lower()
        try:
            specs[found["name"]] = spec(shape, DTYPE_SPELLINGS.get(dtype, dtype))
        except Error as error:
            raise Error(f"--input {text}: {error}") from error
    return specs


def is_function(program: str) -> bool:
    return program.endswith(".py") or program.rpartition(":")[0].endswith(".py")


def open_program(program: str, inputs: dict[str, Spec], like: Graph | None = None) -> Graph:
    """A function is traced with `inputs`, or with those of the graph `like` if `inputs` names none."""
    if not is_function(program):
        graph = load(program)
        if not isinstance(graph, Graph):
            raise Error(f"{program} is the result of a search, not a program")
        return graph
    file, name = (program, None) if program.endswith(".py") else program.rsplit(":", 1)
    path = Path(file)
    if not path.is_file():
        raise Error(f"there is no file {path}")
    with _running_users_code(path):
        function = _choose(runpy.run_path(file, run_name=path.stem), name, path)
        if like is not None and not inputs.keys() & inspect.signature(function).parameters.keys():
            return trace(function, *like.inputs.values())
        return trace(function, *_in_order(function, inputs, program))


@contextlib.contextmanager
def _running_users_code(path: Path) -> Iterator[None]:
    """It may import its neighbours and print. Its failures become an Error that names its line."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f"{path}:{lines[-1]}" if lines else path
        raise Error(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def _choose(names: dict[str, Any], name: str | None, path: Path) -> Callable[..., Any]:
    own = [key for key, value in names.items() if inspect.isfunction(value) and value.__module__ == path.stem]
    if name is None and len(own) == 1:
        return names[own[0]]
    if name is not None and callable(names.get(name)):
        return names[name]
    problem = (
        f"say which function to take, as in {path}:NAME" if name is None else f"{path} has no function {name}"
    )
    raise Error(f"{problem}; it defines {', '.join(own) or 'none'}")


def _in_order(function: Callable[..., Any], inputs: dict[str, Spec], program: str) -> list[Spec]:
    """The inputs in the order of the function's parameters. `*args` takes those that name none."""
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names = [each.name for each in named]
    extra = [name for name in inputs if name not in names]
    if extra and not any(each.kind == each.VAR_POSITIONAL for each in parameters):
        raise Error(f"{program} has no argument {extra[0]}; it takes {', '.join(names) or 'none'}")
    while named and not extra and named[-1].name not in inputs and named[-1].default is not named[-1].empty:
        named.pop()
    if missing := [each.name for each in named if each.name not in inputs]:
        raise Error(
            f"{program} needs an --input for {', '.join(missing)}, such as {missing[0]}=float16[16,4096]"
        )
    return [inputs[name] for name in [*(each.name for each in named), *extra]]
