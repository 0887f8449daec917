"""What a search gives, and its files."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pysuper import export, sim
from pysuper.builder.reading import operators_of
from pysuper.builder.tensors import Operator
from pysuper.builder.threadblock import TBGraph
from pysuper.draw import Drawable
from pysuper.draw.diagram import Diagram
from pysuper.draw.launches import result_diagram
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.report import Report
from pysuper.runtime import archive, hardware
from pysuper.runtime._calls import Arguments, simulating
from pysuper.runtime.arguments import Signature, fitted
from pysuper.runtime.executable import Executable
from pysuper.runtime.simulator import simulate
from pysuper.support.codec import BOOLEAN, TEXT
from pysuper.support.files import as_path, write_files

if TYPE_CHECKING:
    from pysuper.runtime.dispatch import Dispatcher


class Result(Drawable):
    """A verified, compiled program. Call it as you would the function that it came from."""

    def __init__(self, executable: Executable, report: Report, *, returns_tuple: bool) -> None:
        self.executable = executable
        self.report = report
        self.returns_tuple = returns_tuple
        self.signature = Signature(report.name, executable)

    def __getstate__(self) -> dict[str, Any]:
        """What is loaded on a GPU stays in this process."""
        return {name: value for name, value in vars(self).items() if name not in ("_dispatcher", "operators")}

    def __repr__(self) -> str:
        return f"<pysuper.Result {self.report.headline()}>"

    def __call__(self, *arrays: Any, out: Any = None, inputs: Sequence[Any] | None = None) -> Any:
        """Runs on the GPU, on the caller's current stream, and returns arrays of the kind it was given.

        `out` is an array to write the output into, or a tuple with an array or None for each output.
        `inputs=[...]` is Mirage's form of the call, which always returns a list.
        """
        if inputs is not None:
            if arrays:
                raise Error(f"{self.report.name}: pass the arrays either as arguments or as inputs=[...]")
            outputs = self(*fitted(self.report.name, self.signature.inputs, inputs), out=out)
            return list(outputs) if self.returns_tuple else [outputs]
        return self.run(self.signature.bind(arrays, out))

    def run(self, arguments: Arguments) -> Any:
        """A call, on what `signature` has checked."""
        if simulating():
            return self._simulate(arguments)[0]
        return self._as_returned(self._dispatcher.call(arguments))

    def simulate(self, *arrays: Any, out: Any = None) -> tuple[Any, list[sim.Counters]]:
        """Runs the same PTX on the CPU. Returns the outputs, in host memory, and each launch's counters."""
        return self._simulate(self.signature.bind(arrays, out))

    def _simulate(self, arguments: Arguments) -> tuple[Any, list[sim.Counters]]:
        outputs, counters = simulate(self.executable, self.signature.host_inputs(arguments))
        return self._as_returned(self.signature.results_from_host(arguments, outputs)), counters

    def export(
        self, directory: str | os.PathLike[str], name: str | None = None, *, python: str | Sequence[str] = ()
    ) -> list[Path]:
        """Writes `name`.cu, .h and .json, and a .npy for each constant. Returns their paths.

        `python` asks for modules too: "cupy" for `name`_cupy.py, "torch" for `name`_torch.py, or both.
        """
        name = export.default_name(self.report.name) if name is None else name
        return export.write(
            self.executable, as_path(directory), name, python, returns_tuple=self.returns_tuple
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, from which `pysuper.load` gives this result back without a search."""
        _save(path, [self], {})

    @functools.cached_property
    def operators(self) -> list[Operator]:
        """Its inputs, an operator with a `bgraph` for each block program, and its outputs."""
        origins = [call.origin for call in self.executable.launches if not call.origin.external]
        return operators_of(self.executable.slots, [(each.bindings, each.programs) for each in origins])

    @property
    def threadblock_graphs(self) -> list[TBGraph]:
        """What the search found, to be read as a hand-written threadblock graph is."""
        return [each.bgraph for each in self.operators if each.method == "customized"]

    def diagram(self) -> Diagram:
        return result_diagram(self.executable, self.report)

    def with_report(self, report: Report) -> "Result":
        return Result(self.executable, report, returns_tuple=self.returns_tuple)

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

        return Dispatcher(self.executable, self.signature)

    def _as_returned(self, outputs: Sequence[Any]) -> Any:
        return tuple(outputs) if self.returns_tuple else outputs[0]


@dataclass(frozen=True)
class Finalists(Sequence[Result]):
    """The candidates that a GPU might choose, verified and compiled. The model's favourite is the first."""

    graph: Graph
    results: tuple[Result, ...]
    unfused: Result | None = None  # which of them is the program as written
    allow_tf32: bool = False

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return self.results[index]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, for `pysuper tune` or `pysuper.load` on a machine with a GPU."""
        unfused = self.results.index(self.unfused) if self.unfused else None
        _save(
            path,
            self.results,
            {"graph": self.graph.to_json(), "unfused": unfused, "allow_tf32": self.allow_tf32},
        )


def export_together(
    results: Sequence[Result],
    directory: str | os.PathLike[str],
    name: str | None = None,
    *,
    python: str | Sequence[str] = (),
) -> list[Path]:
    """One export of a program's results for several targets. It chooses among them by the device."""
    if not isinstance(results, Sequence) or not results or not all(isinstance(x, Result) for x in results):
        raise Error("export_together takes a list of results, one for each target")
    if len(programs := dict.fromkeys((each.report.name, each.returns_tuple) for each in results)) > 1:
        raise Error(f"the results are of different programs: {' and '.join(each for each, _ in programs)}")
    return export.write_together(
        [(each.report.target, each.executable) for each in results],
        as_path(directory),
        export.default_name(results[0].report.name) if name is None else name,
        python,
        returns_tuple=results[0].returns_tuple,
    )


def open_saved(path: Path) -> Result | Finalists:
    return open_with_remarks(path)[0]


def save_with_remarks(path: Path, result: Result, remarks: Any) -> None:
    _save(path, [result], {"remarks": remarks})


def open_with_remarks(path: Path) -> tuple[Result | Finalists, Any]:
    try:
        executables, notes = archive.unpack(path)
        results = tuple(
            Result(each, _report_of(each, report), returns_tuple=BOOLEAN.decode(notes["returns_tuple"]))
            for each, report in zip(executables, notes["reports"], strict=True)
        )
        first = results[0]
        if "graph" not in notes:
            return first, notes.get("remarks")
        unfused = None if notes["unfused"] is None else results[notes["unfused"]]
        graph = Graph.from_json(TEXT.decode(notes["graph"]).encode())
        return Finalists(graph, results, unfused, BOOLEAN.decode(notes["allow_tf32"])), None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except archive.DAMAGE as error:
        raise Error(f"{path} is a damaged result: {error}") from error


def _report_of(executable: Executable, text: str) -> Report:
    """An older report does not say how large the workspace is."""
    return replace(Report.from_json(text), workspace_bytes=executable.workspace.nbytes)


def _save(path: str | os.PathLike[str], results: Sequence[Result], notes: dict[str, Any]) -> None:
    own = {"reports": [each.report.to_json() for each in results], "returns_tuple": results[0].returns_tuple}
    write_files({as_path(path): archive.pack([each.executable for each in results], own | notes)})
