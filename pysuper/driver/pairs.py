"""`forward_and_backward`: a program's two passes, searched so that they fit together."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pysuper import export
from pysuper.driver import Program, optimize
from pysuper.driver.options import Options
from pysuper.driver.saving import cheapest_passes
from pysuper.driver.targets import Target
from pysuper.export.pairs import Wiring, write_pair
from pysuper.frontend.autodiff import Arguments
from pysuper.frontend.autodiff.programs import joint_of
from pysuper.result import Result
from pysuper.support.files import as_path


@dataclass(frozen=True)
class Pair:
    """`forward` returns the program's outputs, and then whatever else is saved. `backward` takes the saved
    arrays and the float outputs' gradients, and returns the arguments' gradients.
    """

    name: str
    forward: Result
    backward: Result
    wiring: Wiring

    def __call__(self, *arrays: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """Runs the forward pass. Returns its result, and a function that runs the backward pass."""
        outputs, wiring = self.forward(*arrays), self.wiring
        saved = [(*arrays, *outputs)[at] for at in wiring.saved]
        result = outputs[: wiring.outputs] if wiring.returns_tuple else outputs[0]
        return result, lambda *cotangents: self.backward(*saved, *cotangents)

    def export(
        self, directory: str | os.PathLike[str], name: str | None = None, *, python: str | Sequence[str] = ()
    ) -> list[Path]:
        """Writes the exports `name`_forward and `name`_backward. Returns their files' paths.

        With `python="torch"` it also writes `name`_torch.py, whose operator has its autograd formula.
        """
        name = export.default_name(self.name) if name is None else name
        passes = self.forward.executable, self.backward.executable
        return write_pair(*passes, self.wiring, as_path(directory), name, python)


def forward_and_backward(
    program: Program,
    *examples: Any,
    argnums: Arguments | None = None,
    parameters: bool = False,
    target: Target = None,
    measure: bool | None = None,
    cache: bool = True,
    budget: float | None = None,
    allow_tf32: bool = False,
    max_workspace: int | None = None,
) -> Pair:
    """The best verified forward and backward pass of a function, a module or a graph.

    The other keywords are `superoptimize`'s, and hold for each pass.

    Args:
        argnums: The positions or names of the arguments that get a gradient. Left out, all float arrays.
        parameters: For a module. Its trainable parameters then follow the examples, as further arguments.
    """
    options = Options.from_user(
        target, measure, cache, budget, allow_tf32=allow_tf32, max_workspace=max_workspace
    ).sharing_pieces()
    joint, examples = joint_of(program, examples, argnums, parameters)
    passes, graph = cheapest_passes(joint, options), joint.graph
    wiring = Wiring(len(joint.outputs), graph.returns_tuple, passes.saved, passes.results, passes.variables)
    forward, backward = optimize(passes.forward, examples, options), optimize(passes.backward, (), options)
    return Pair(graph.name, forward, backward, wiring)
