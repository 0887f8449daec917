"""A kernel graph that is written by hand, and then called, saved or superoptimized."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pysuper import driver, sim
from pysuper.builder import dtypes, structure
from pysuper.builder.kernels import KernelBuilder, graph_of
from pysuper.builder.tensors import DTensor, Operator
from pysuper.builder.threadblock import TBGraph
from pysuper.draw.diagram import Diagram
from pysuper.draw.written import written_diagram
from pysuper.errors import Error
from pysuper.export import single_source
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Composite
from pysuper.ir.specs import dtype_name, is_array, numpy_dtype
from pysuper.mirage.settings import global_config, graph_dataset, on_chosen_gpu
from pysuper.report import Report
from pysuper.result import Result
from pysuper.runtime import kinds, memory
from pysuper.support.files import write_files

# They steer Mirage's enumeration, timing and files. This search needs no steering.
IGNORED_OPTIONS = """imaps omaps griddims blockdims fmaps franges config warmup_iters profile_iters save_codes
    is_formal_verified previous_checkpoint""".split()  # noqa: SIM905


class KNGraph(KernelBuilder, Graph):
    """A call compiles the graph as it is written. `superoptimize` looks for something better."""

    name = "mugraph"
    backend = "cuda"

    def __init__(self, cygraph: KNGraph | None = None) -> None:
        """`KNGraph(other.cygraph)` is a second handle on the same graph."""
        if cygraph is not None:
            self.__dict__ = cygraph.__dict__
            return
        KernelBuilder.__init__(self)
        self._forget()

    def _forget(self) -> None:
        self._frozen: Graph | None = None
        self._compiled: dict[tuple[int | None, bool], Result] = {}
        self._optimized: Result | None = None
        self._error = ""

    def _record(self, *args: Any, **options: Any) -> None:
        super()._record(*args, **options)
        self._forget()

    def frozen(self) -> Graph:
        self._frozen = self._frozen or graph_of(self)
        return self._frozen

    @property
    def kn(self) -> KernelGraph:
        return self.frozen().kn

    @property
    def returns_tuple(self) -> bool:
        return self.frozen().returns_tuple

    @property
    def composites(self) -> tuple[Composite, ...]:
        return self.frozen().composites

    def __repr__(self) -> str:
        return (
            Graph.__repr__(self)
            if self.get_num_outputs()
            else f"<KNGraph of {len(self._operators)} operators>"
        )

    # Running

    def __call__(
        self, *arrays: Any, inputs: Sequence[Any] | None = None, stream: Any = None, **options: Any
    ) -> list[Any]:
        """Returns a list, with an array for each output. `options` are those of `compile`."""
        if arrays or not isinstance(inputs, list | tuple):
            raise Error("call a hand-written graph with a list, as in graph(inputs=[x, w])")
        result = self._result_for(**options)
        with _on(stream, inputs):
            outputs = result(inputs=[_widened(each) for each in inputs])
            marked = [each.inputs[0].dtype for each in self.having("mark_output")]
            return [
                _converted(each, dtype) if dtype.is_fp8() else each
                for each, dtype in zip(outputs, marked, strict=True)
            ]

    def compile(self, async_: bool = False, **options: Any) -> Any:
        """Verifies and compiles, and returns what `generate_cuda_program` does.

        It heeds `target_cc`, `enable_online_softmax`, and `outputs` if none are marked.
        """
        executable = self._result_for(**options).executable
        outputs = [executable.slots[slot].buffer for slot in executable.outputs]
        shared = (each.kernel.shared_bytes + each.resources.static_shared for each in executable.binaries)
        program = {
            "code": single_source(executable, "execute_mugraph"),
            "buf_size": executable.workspace.nbytes,
            "max_smem_size": max(shared, default=0),
            "profiler_buf_size": 0,
            "output_directives": [
                {
                    "alloc_size": memory.extent(each)[1] // memory.itemsize(each),
                    "shape": list(each.shape),
                    "strides": list(each.strides),
                }
                for each in outputs
            ],
        }
        return SimpleNamespace(wait=lambda: program) if async_ else program

    def valid_kernels(self) -> bool:
        return bool(self._compiled or self._optimized)

    def get_error_message(self) -> str:
        return self._error

    def _result_for(
        self,
        target_cc: int | None = None,
        enable_online_softmax: bool = False,
        outputs: Sequence[DTensor] | None = None,
        **_: Any,
    ) -> Result:
        for tensor in outputs or () if not self.get_num_outputs() else ():
            self.mark_output(tensor)
        target = None if target_cc is None else f"sm_{target_cc}"
        if self._optimized and target in (None, self._optimized.executable.arch.removesuffix("a")):
            return self._optimized
        key = target_cc, bool(enable_online_softmax)
        if key not in self._compiled:
            try:
                graph = graph_of(self, online_softmax=True) if enable_online_softmax else self.frozen()
                self._compiled[key] = driver.optimize(
                    graph, (), driver.Options.from_user(target, measure=False)
                )
            except Error as error:
                self._error = str(error)
                raise
        return self._compiled[key]

    @property
    def result(self) -> Result:
        """The compiled program, with all that `pysuper.superoptimize` gives."""
        return self._result_for()

    @property
    def report(self) -> Report:
        return self.result.report

    def simulate(self, *arrays: Any) -> tuple[Any, list[sim.Counters]]:
        return self.result.simulate(*arrays)

    def export(self, directory: str | PathLike[str], name: str | None = None) -> list[Path]:
        return self.result.export(directory, name)

    # Searching

    def superoptimize(
        self,
        *hints: Any,
        verbose: bool = False,
        backend: str = "cuda",
        use_graph_dataset: bool = True,
        use_cached_graphs: bool = True,
        **options: Any,
    ) -> KNGraph:
        """A new graph that runs the best program found. It takes `pysuper.superoptimize`'s options too."""
        require_cuda(backend)
        own = {key: value for key, value in options.items() if key not in IGNORED_OPTIONS}
        if unknown := own.keys() - set(driver.superoptimize.__kwdefaults__ or ()):
            raise Error(f"superoptimize has no option {min(unknown)}")
        own.setdefault("cache", use_cached_graphs)
        remembers = use_graph_dataset and "ref_input" not in own
        if not (remembers and (result := graph_dataset.find(self, **own))):
            with on_chosen_gpu():
                result = self.running(driver.superoptimize(self, **own))
            if remembers:
                graph_dataset.store(self, result, **own)
        if verbose or global_config.verbose:
            print(result.report)
        return self.running(result.result)

    def running(self, result: Result) -> KNGraph:
        """A copy of this graph that runs `result`."""
        other = KNGraph()
        other._copy_from(self)
        other._optimized = result
        return other

    # Reading and saving

    @property
    def threadblock_graphs(self) -> list[TBGraph]:
        """Those that were written; or, after `superoptimize`, those that were found."""
        return [each.bgraph for each in self.shown_operators if each.method == "customized"]

    def get_graph_structure(self) -> list[dict[str, Any]]:
        return structure.describe(self.shown_operators)

    def diagram(self) -> Diagram:
        return self.result.diagram() if self.is_optimized else written_diagram(self.name, self.operators)

    @property
    def is_optimized(self) -> bool:
        return self._optimized is not None

    @property
    def shown_operators(self) -> list[Operator]:
        return self._optimized.operators if self._optimized else self.operators

    def get_owner_independent_hash(self) -> int:
        return int.from_bytes(hashlib.sha256(self.frozen().to_json().encode()).digest()[:8])

    def to_json(self, filename: str | PathLike[str] | None = None) -> str:
        """Writes the operators to the file as Mirage does. Without one, it is `Graph.to_json`."""
        text = self.frozen().to_json() if filename is None else structure.dumps(self.operators)
        if filename is not None:
            write_files({Path(filename): text.encode()})
        return text

    def from_json(self, filename: str | PathLike[str]) -> None:  # type: ignore[override]
        """Replaces this graph by the one in a file of Mirage's. If the file is bad, the graph stays."""
        loaded = structure.load(Path(filename))
        self._copy_from(loaded)
        self._forget()


def new_kernel_graph() -> KNGraph:
    return KNGraph()


def require_cuda(backend: str) -> None:
    if backend != "cuda":
        raise Error(f"pysuper generates CUDA only, and has no {backend!r} back end; use backend='cuda'")


def _on(stream: Any, inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    if stream is None or not any(kinds.place_of(each).library for each in inputs):
        return contextlib.nullcontext()
    if kinds.is_cupy(inputs[0]):
        return stream
    import torch

    return torch.cuda.stream(stream)


def _widened(array: Any) -> Any:
    is_fp8 = is_array(array) and dtype_name(array.dtype).startswith("float8")
    return _converted(array, dtypes.float16) if is_fp8 else array


def _converted(array: Any, dtype: dtypes.dtype) -> Any:
    if kinds.is_torch(array):
        return array.to(dtypes.convert_dtype_to_torch_type(dtype))
    return array.astype(numpy_dtype(dtype.numpy_name))
