"""An exported graph, run as pysuper's regions and the operators between them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from pysuper.driver import Options
from pysuper.errors import Error
from pysuper.frontend.aten.symbols import Symbols
from pysuper.ir.dims import Dim
from pysuper.pytorch.kernels import Kernels
from pysuper.pytorch.numbers import Numbers
from pysuper.pytorch.outputs import Recorded
from pysuper.pytorch.partition import partition
from pysuper.pytorch.region import FxRegion, Values, run_in_pytorch
from pysuper.pytorch.whole import Whole, Wiring

NONE: Mapping[Any, Any] = {}


class Partitioned:
    """Writes its changes into the call's tensors, and returns row-major values in memory of their own.

    `fall_back` is told why something runs in PyTorch, and may raise.
    """

    def __init__(
        self,
        exported: torch.export.ExportedProgram,
        options: Options,
        fall_back: Callable[[str], None],
        dims: Mapping[Any, Dim] = NONE,
        symbols: Symbols = NONE,
        floats: Collection[int] = (),
        recorded: Recorded | None = None,
    ) -> None:
        """Each of the export's symbols has a Dim and a present value. `floats` are numbers of inputs.

        If it is `recorded`, autograd sees each region and each of PyTorch's operators.
        """
        graph, signature = exported.graph, exported.graph_signature
        if signature.input_tokens:
            raise Error("the function calls an operator that has side effects")
        stored = exported.state_dict | exported.constants
        given = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
        self._inputs = [node for node, each in given.items() if each.kind == InputKind.USER_INPUT]
        constants = {node: stored[each.target] for node, each in given.items() if node not in self._inputs}
        constants |= {
            node: getattr(exported.graph_module, node.target) for node in graph.find_nodes(op="get_attr")
        }
        self.numbers = Numbers(graph, dims, [self._inputs[at] for at in floats])
        parts = partition(graph, constants, self.numbers, symbols)
        self.refusals, self._constants = parts.refusals, parts.constants
        if recorded and (
            primitive := next((x for x in self.refusals if x.operator.startswith("prims.")), None)
        ):
            raise Error(f"this call needs gradients, and PyTorch has none for {primitive}")
        self._recorded = recorded
        self._steps: list[Callable[[Values], None]] = [
            FxRegion(run.nodes, parts.constants, self.numbers, options, fall_back)
            if run.is_ours
            else functools.partial(run_in_pytorch, run.nodes)
            for run in parts.runs
        ]
        results = list(zip(graph.output_node().args[0], signature.output_specs, strict=True))
        self._outputs = [node for node, each in results if each.kind == OutputKind.USER_OUTPUT]
        by_name = {node.name: node for node in self._inputs}
        self._changes = [
            (by_name[each.target], node) for node, each in results if each.kind != OutputKind.USER_OUTPUT
        ]
        self.written = [self._inputs.index(target) for target, _ in self._changes]
        self._with_history = {self._inputs[at] for at in recorded.writes} if recorded else set()
        region = None if self._with_history else self._only_region()
        if region:
            region.changes = {node: target for target, node in self._changes}
        # A backward pass may need their old values.
        self._cloned = [target for target, _ in self._changes] if recorded and not region else []

    def __call__(self, *tensors: torch.Tensor) -> Sequence[Any]:
        return self.run({}, *tensors)

    def run(self, sizes: Values, *tensors: torch.Tensor) -> Sequence[Any]:
        """`sizes` are from `numbers.sizes_at`."""
        values = self._constants | sizes | dict(zip(self._inputs, tensors, strict=True))
        self.numbers.add_scalars(values)
        tables = [values[target] for target, _ in self._changes]
        with (
            torch.inference_mode(False) if self._recorded else torch.no_grad()
        ):  # the first enables gradients
            values |= {target: values[target].clone() for target in self._cloned}
            for step in self._steps:
                step(values)
            given = (*tensors, *self._constants.values())
            taken = {each.untyped_storage() for each in given if _is_strided(each)}
            outputs = torch.fx.map_arg(self._outputs, lambda node: _own(values[node], taken))
            pending = [
                (target, table, _own(values[node], taken))
                for table, (target, node) in zip(tables, self._changes, strict=True)
                if values[node] is not table
            ]
            for target, table, new in pending:
                with torch.set_grad_enabled(target in self._with_history):
                    table.copy_(new)
            return [each.contiguous() if _is_strided(each) else each for each in outputs]

    def _only_region(self) -> FxRegion | None:
        """The region whose kernels give all that it returns and writes, if there is one."""
        if self.refusals or len(self._steps) != 1 or not isinstance(region := self._steps[0], FxRegion):
            return None
        results = [*self._outputs, *(node for _, node in self._changes)]
        wanted = [each for each in results if each not in self.numbers]
        if not all(isinstance(each, Node) for each in wanted) or sorted(wanted) != sorted(region.outputs):
            return None
        return region

    def as_whole(self, tensors: Sequence[torch.Tensor]) -> Whole | None:
        """Compiled, if it is one region. Its sizes must be fixed."""
        if self._recorded or not (region := self._only_region()):
            return None
        numbers = {node: at for at, node in enumerate(region.outputs)}
        wiring = Wiring(
            tuple(map(self._inputs.index, region.inputs)),
            tuple((self._inputs.index(target), numbers[node]) for target, node in self._changes),
            tuple(numbers[each] for each in self._outputs),
        )
        with torch.no_grad():
            kernels = region.compiled([tensors[at] for at in wiring.inputs])
        return Whole(kernels, wiring) if type(kernels) is Kernels else None


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _own(value: Any, taken: set[torch.UntypedStorage]) -> Any:
    """A copy, if it is in an input's memory, a constant's or an earlier result's."""
    if not _is_strided(value):
        return value
    if value.untyped_storage() in taken:
        return value.clone(memory_format=torch.contiguous_format)
    taken.add(value.untyped_storage())
    return value
