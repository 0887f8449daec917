from collections.abc import Sequence

from pysuper.devices import Device
from pysuper.ir._core import BlockProgram
from pysuper.ir.dims import Dim
from pysuper.ir.records import Mma

MOST_HELD_OPERAND_WORDS: int  # of the largest operand that stays in a thread's registers through a loop

def with_methods(
    programs: Sequence[BlockProgram], device: Device, dims: Sequence[Dim] = (), mma: Mma = "mma.sync"
) -> tuple[BlockProgram, ...]:
    """The programs of a launch, with the methods and schedule that the search would choose for their tiles.

    Products take `mma` where it fits. `dims` are those that the buffers' run-time sizes name.
    """

def why_illegal(program: BlockProgram, device: Device, dims: Sequence[Dim] = ()) -> str:
    """Why the device cannot run a program as it is recorded, or "" if it can."""

def partial_layout(program: BlockProgram, loop: int) -> tuple[dict[int, int], int]:
    """Under stream-K, the word at which a block leaves each result of the loop; and the words of them all."""
