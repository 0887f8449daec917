"""What `superoptimize` returns."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pysuper import export, sim
from pysuper.arrays import to_host
from pysuper.errors import Error
from pysuper.files import write_files
from pysuper.report import Report
from pysuper.runtime import archive, hardware, kinds
from pysuper.runtime.arguments import check_arguments
from pysuper.runtime.executable import Executable
from pysuper.runtime.simulator import simulate

if TYPE_CHECKING:
    from pysuper.runtime.dispatch import Dispatcher


class Result:
    """A verified, compiled program. Call it as you would the function that it came from."""

    def __init__(self, executable: Executable, report: Report, *, returns_tuple: bool) -> None:
        self.executable = executable
        self.report = report
        self.returns_tuple = returns_tuple
        self._inputs = [executable.slots[slot].buffer for slot in executable.inputs]

    def __repr__(self) -> str:
        return f"<pysuper.Result {self.report.headline()}>"

    def __call__(self, *arrays: Any) -> Any:
        """Runs on the GPU, on the caller's current stream, and returns arrays of the kind it was given."""
        if os.environ.get("PYSUPER_SIMULATE", "0") not in ("", "0"):
            return self.simulate(*arrays)[0]
        check_arguments(self.report.name, self._inputs, arrays)
        return self._as_returned(self._dispatcher(arrays))

    def simulate(self, *arrays: Any) -> tuple[Any, list[sim.Counters]]:
        """Runs the same PTX on the CPU. Returns the outputs, in host memory, and each launch's counters."""
        check_arguments(self.report.name, self._inputs, arrays)
        outputs, counters = simulate(self.executable, [to_host(each) for each in arrays])
        return self._as_returned(kinds.in_kind(outputs, arrays)), counters

    def export(self, directory: str | os.PathLike[str], name: str | None = None) -> list[Path]:
        """Writes `name`.cu, .h and .json, and a .npy for each constant. Returns their paths."""
        name = export.default_name(self.report.name) if name is None else name
        return export.write(self.executable, Path(directory), name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, from which `pysuper.load` gives this result back without a search."""
        notes = {"report": self.report.to_json(), "returns_tuple": self.returns_tuple}
        write_files({Path(path): archive.pack(self.executable, notes)})

    @classmethod
    def load(cls, path: Path) -> "Result":
        try:
            executable, notes = archive.unpack(path)
            return cls(executable, Report.from_json(notes["report"]), returns_tuple=notes["returns_tuple"])
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from error
        except archive.DAMAGE as error:
            raise Error(f"{path} is a damaged result: {error}") from error

    def prepare(self) -> None:
        """Loads the kernels on the current GPU now. Otherwise the first call there does."""
        self._dispatcher.load()

    @functools.cached_property
    def _dispatcher(self) -> "Dispatcher":
        try:
            hardware.require_gpu()
        except hardware.NoGpuError as error:
            raise Error(
                f"cannot run {self.report.name} on a GPU: {error}. To run its kernels on the CPU, "
                "call `simulate` instead, or set PYSUPER_SIMULATE=1"
            ) from None
        from pysuper.runtime.dispatch import Dispatcher

        return Dispatcher(self.executable)

    def _as_returned(self, outputs: Sequence[Any]) -> Any:
        return tuple(outputs) if self.returns_tuple else outputs[0]
