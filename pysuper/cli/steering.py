"""The flags of `pysuper search` that steer it."""

import argparse
import re
from typing import Any

from pysuper.errors import Error

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_FIX_EXAMPLE = "0:m=64,n=128,warps=4,depth=3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("to steer the search")
    group.add_argument(
        "--max-workspace",
        type=_bytes,
        metavar="BYTES",
        help="the most to keep between launches, such as 0 or 64MiB",
    )
    group.add_argument(
        "--runner-up", type=int, metavar="N", help="take the candidate that has this number in the report"
    )
    group.add_argument(
        "--fix",
        action="append",
        default=[],
        metavar="KERNEL:SIZE=N,...",
        help=f"tiles, warps or depth for the kernel whose name ends in that number, such as {_FIX_EXAMPLE}",
    )


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """As `superoptimize` takes them."""
    fix: dict[int, dict[str, int]] = {}
    for text in arguments.fix:
        if not (
            found := re.fullmatch(r"\s*(\d{1,9})\s*:((?:[\s,]*\w+\s*=\s*\d{1,9}\b)+)[\s,]*", text, re.ASCII)
        ):
            raise Error(f"--fix takes a kernel's number and its sizes, such as {_FIX_EXAMPLE}, not {text!r}")
        sizes = {key: int(value) for key, value in re.findall(r"(\w+)\s*=\s*(\d+)", found[2])}
        fix.setdefault(int(found[1]), {}).update(sizes)
    return {"max_workspace": arguments.max_workspace, "runner_up": arguments.runner_up, "fix": fix}


def _bytes(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*((?:[kmg]i?)?)b?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"expected bytes, such as 65536, 64MiB or 1.5GB, not {text!r}")
    return int(float(found[1]) * _UNITS[found[2]])
