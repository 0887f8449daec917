"""What the PTX executor and a GPU have in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime.executable import Binary, Executable


class Runner(Protocol):
    """Runs compiled kernels on host arrays that are laid out as their buffers."""

    place: str  # where they run, in a report's words
    # A program is run whole if it takes no more warp instructions than this, and if the float64 reference
    # computes no more elements.
    most_instructions: float
    most_elements: float
    failure: type[Error]  # what it raises when a kernel is at fault

    def run(self, executable: Executable, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs. They and the workspace are poisoned beforehand."""

    def run_blocks(
        self, binary: Binary, buffers: Sequence[Buffer], arrays: Sequence[np.ndarray], blocks: Sequence[int]
    ) -> None:
        """Runs at least these blocks of one kernel, in place. `buffers` and `arrays` are its stage's."""
