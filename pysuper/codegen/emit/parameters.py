"""A kernel's parameters: its buffers, then its run-time sizes, then its tensor maps."""

from collections.abc import Collection, Sequence

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.spelling import Names, c_type
from pysuper.ir.dims import Dim
from pysuper.ir.kernel import TensorMap
from pysuper.ir.records import Buffer


class Parameters:
    def __init__(self, entry: str, buffers: Sequence[Buffer], dims: Sequence[Dim]) -> None:
        self._fresh = Names([entry]).fresh
        self._records = buffers
        self._written: set[int] = set()
        self.sizes = {dim: self._fresh(dim.name) for dim in dims}
        self.buffers: list[int] = []  # those of the stage that it takes, in order
        self.names: dict[int, str] = {}  # of those, and then of the buffers that only hold a size
        self.maps: dict[TensorMap, str] = {}  # lowering adds them

    def add_buffers(self, programs: Sequence[AnalyzedProgram], wishes: Sequence[str] | None) -> None:
        self._written = {each.number for program in programs for each in program.outputs}
        for schedule in (each.schedule for each in programs if each.schedule.parts > 1):
            self._written |= {schedule.partials, schedule.tickets}
        read = {each.number for program in programs for each in (program.loads | program.tables).values()}
        used = sorted(self._written | read)
        holding = {number: self.sizes[dim] for number in used if (dim := self._records[number].dim)}
        self.buffers = [number for number in used if number not in holding]
        for number in self.buffers:
            self.names[number] = self._fresh(wishes[number] if wishes else self._records[number].name)
        self.names |= holding

    @property
    def pointers(self) -> list[int]:
        """Its buffers that are in global memory."""
        return [number for number in self.buffers if not self._records[number].by_value]

    def handles_of(self, buffers: Collection[int]) -> frozenset[str]:
        """The names of their pointers and tensor maps."""
        maps = [name for each, name in self.maps.items() if self.buffers[each.argument] in buffers]
        return frozenset([*maps, *(self.names[number] for number in buffers)])

    def taken(self) -> Names:
        """For a block program's own variables."""
        return Names([*self.names.values(), *self.sizes.values(), *self.maps.values()])

    def declarations(self, may_alias: bool) -> list[str]:
        """`__restrict__` would let a load move above the wait for the previous kernel."""
        declared = []
        for number in self.buffers:
            buffer = self._records[number]
            type = c_type(buffer.dtype) if number in self._written else f"const {c_type(buffer.dtype)}"
            if not buffer.by_value:
                type += "*" if may_alias else "* __restrict__"
            declared.append(f"{type} {self.names[number]}")
        declared += [f"const int {name}" for name in self.sizes.values()]
        return declared + [f"const __grid_constant__ ps::TensorMap {name}" for name in self.maps.values()]
