"""The flags of `pysuper search` that differentiate the program first."""

import argparse

from pysuper.frontend.autodiff import grad, value_and_grad, vjp
from pysuper.graph import Graph

DERIVATIVES = {
    "grad": (grad, "the gradients of its scalar result"),
    "value_and_grad": (value_and_grad, "that result and its gradients"),
    "vjp": (vjp, "the vector-Jacobian product, which also takes each result's gradient,"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "to search the program's gradients instead"
    ).add_mutually_exclusive_group()
    for name, (_, what) in DERIVATIVES.items():
        group.add_argument(
            f"--{name.replace('_', '-')}", metavar="NAME,...", help=f"{what} by these arguments"
        )


def derived(graph: Graph, arguments: argparse.Namespace) -> Graph:
    for name, (derive, _) in DERIVATIVES.items():
        if (names := getattr(arguments, name)) is not None:
            wanted = tuple(each.strip() for each in names.split(","))
            return derive(graph, wanted if len(wanted) > 1 else wanted[0])
    return graph
