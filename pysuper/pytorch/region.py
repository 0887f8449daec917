"""A run of nodes as one pysuper program."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from pysuper.driver import Options, optimize
from pysuper.frontend.aten.interpreter import tensors_of
from pysuper.frontend.aten.layouts import memory_order, repeats
from pysuper.frontend.aten.symbols import Symbols, symbols_in, value_of
from pysuper.frontend.autodiff.joint import dependencies
from pysuper.graph import Graph
from pysuper.ir.dims import Dim
from pysuper.ir.specs import TORCH_FLOAT4_PAIR
from pysuper.pytorch.autograd import Differentiable, Eager
from pysuper.pytorch.effects import ancestors
from pysuper.pytorch.errors import cause_of
from pysuper.pytorch.kernels import Kernels, SizedKernels, addresses_of, as_in_pytorch, offsets_of, twin
from pysuper.pytorch.lowering import Subgraph, lowered
from pysuper.pytorch.numbers import Numbers
from pysuper.pytorch.parameters import Parameters
from pysuper.pytorch.redrawing import Redrawing
from pysuper.result import Result

Values = dict[Any, Any]  # by node, and by symbol
Program = Callable[..., Sequence[torch.Tensor]]

TIMED_CALLS = 20
log = logging.getLogger("pysuper")


def run_in_pytorch(nodes: Sequence[Node], values: Values) -> None:
    """The graph has the casts that autocast asked for, so autocast must not act again."""
    with torch._C._DisableAutocast():
        for node in nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = (_copy if node.target is torch.ops.aten.copy.default else node.target)(
                *args, **kwargs
            )


def _copy(x: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    """Unlike `aten.copy`, it has a derivative."""
    return torch.empty_like(x).copy_(source)


class FxRegion:
    """It is compiled when it is first called, since only then are its inputs' alignments known.

    Its inputs are tensors, then scalars, and then the symbols that its sizes follow from. Where no kernels
    are found for the symbols' ranges, each value of theirs gets its own.
    """

    def __init__(
        self,
        nodes: list[Node],
        constants: Values,
        numbers: Numbers,
        options: Options,
        fall_back: Callable[[str], None],
    ) -> None:
        self._nodes, self._constants, self._numbers = nodes, constants, numbers
        self._options, self._fall_back = options, fall_back
        inside = set(nodes)
        operands = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        outside = [each for each in operands if each not in inside and each not in constants]
        self._tensors = [each for each in outside if each not in numbers]
        self._scalars = [each for each in outside if each in numbers.scalars]
        self._symbols = numbers.symbols_of([*nodes, *outside])
        self._varying = {each for each in self._tensors if _has_symbolic_layout(each.meta["val"])}
        self.inputs: list[Any] = [*self._tensors, *self._scalars, *self._symbols]
        self.outputs = [node for node in nodes if any(self._is_read_by(user, inside) for user in node.users)]
        self.changes: Mapping[Node, Node] = {}  # for some outputs, an input that may be overwritten with it
        self._redrawing = Redrawing(nodes, partial(_search, options=options))
        self._is_random = bool(self._redrawing.streams)
        self._is_bucketed = bool(self._symbols)
        self._programs: dict[Any, Program] = {}

    def __call__(self, values: Values) -> None:
        given = [values[each] for each in self.inputs]
        values.update(zip(self.outputs, self.compiled(given)(*given), strict=True))

    def compiled(self, given: Sequence[Any]) -> Program:
        offsets = offsets_of(addresses_of(given[: len(self._tensors)]))
        if self._is_bucketed and offsets not in self._programs:
            try:
                self._programs[offsets] = self._faster(given, self._numbers.dims)
            except Exception as error:
                log.info("a region is searched again for each size: %s", cause_of(error))
                self._is_bucketed = False
        key = offsets if self._is_bucketed else (offsets, *self._symbol_values(given).values())
        if torch.is_grad_enabled():
            key = (key, *self._variables(given))
        if key not in self._programs:
            try:
                self._programs[key] = self._faster(given, {})
            except Exception as error:
                self._fall_back(f"pysuper cannot compile {len(self._nodes)} operator(s): {cause_of(error)}")
                self._programs[key] = self._in_pytorch
        return self._programs[key]

    def _is_read_by(self, user: Node, inside: set[Node]) -> bool:
        return user not in inside and user not in self._constants and user not in self._numbers

    def _symbol_values(self, given: Sequence[Any]) -> Symbols:
        return dict(zip(self._symbols, given[len(given) - len(self._symbols) :], strict=True))

    def _variables(self, given: Sequence[Any]) -> list[int]:
        return [at for at in range(len(self._tensors)) if torch.is_grad_enabled() and given[at].requires_grad]

    def _faster(self, given: Sequence[Any], dims: Mapping[Any, Dim]) -> Program:
        variables = self._variables(given)
        given = [each.detach() if isinstance(each, torch.Tensor) else each for each in given]
        kernels = self._kernels(
            given, {each: dims[each] for each in self._symbols if each in dims}, variables
        )
        if (
            isinstance(kernels, Kernels)
            and kernels.result.report.timing == "measured"
            and not self._is_random
        ):
            spare = [twin(each) if at in kernels.written else each for at, each in enumerate(given)]
            ours, theirs = (microseconds(each, spare) for each in (kernels, self._in_pytorch))
            if theirs < ours:
                log.warning("a region stays with PyTorch, which takes %.1f us against %.1f", theirs, ours)
                return self._in_pytorch
        return kernels

    def _kernels(self, given: Sequence[Any], dims: Mapping[Any, Dim], variables: Sequence[int]) -> Program:
        """Without `dims`, they are for the present sizes. `variables` are the inputs that need gradients."""
        tensors = dict(zip(self._tensors, given, strict=False))
        orders = {node: memory_order(tensors[node]) for node in self._varying}
        writable = {
            node: table
            for node, table in self.changes.items()
            if node in self.outputs
            and table in tensors
            and not repeats(tensors[table])
            and (table not in orders or tensors[table].is_contiguous())
        }
        parameters = Parameters(
            self._tensors, self._scalars, self._symbols, orders, dims, self._device(), self._is_random
        )
        examples = parameters.examples(given)
        region = Subgraph(
            self._nodes, self._constants, self._sizes(), self.outputs, writable, bool(variables)
        )
        graph = lowered(region, parameters.specs(examples), orders, dims or self._symbol_values(given))
        new = [at for at, id in enumerate(graph.kn.outputs) if graph.kn.node(id).kind != "update"]
        found = [(at, memory_order(self.outputs[at].meta["val"])) for at in new]
        undone = [(at, tuple(np.argsort(each).tolist())) for at, each in found if each != sorted(each)]
        packed = [
            at
            for at, node in enumerate(self.outputs)
            if str(node.meta["val"].dtype).endswith(TORCH_FLOAT4_PAIR)
        ]
        reached = dependencies(graph, variables) if variables else []
        if results := {at: each for at, each in enumerate(reached) if each and at in new}:
            eager = Eager(self._some_in_pytorch, self._reads, self._fall_back)
            both = Differentiable(graph, examples, results, self._options, _search, eager)
            return lambda *given: as_in_pytorch(both(*parameters.arranged(given)), undone, packed)
        result = _search(graph, examples, self._options)
        if self.inputs == self._tensors and not orders and not self._is_random:
            return Kernels(result, undone, packed)
        return SizedKernels(result, undone, packed, parameters.arranged)

    def _reads(self, results: Sequence[int]) -> list[int]:
        needed = ancestors(self._nodes, [self.outputs[at] for at in results])
        return [at for at, each in enumerate(self.inputs) if each in needed]

    def _some_in_pytorch(self, given: Sequence[Any], results: Sequence[int]) -> list[torch.Tensor]:
        """With their dimensions in the order that the kernels give them. A key comes last in `given`."""
        values = self._constants | dict(zip(self.inputs, given, strict=not self._is_random))
        for node in self._nodes:
            if node in self._redrawing.streams:
                values[node] = self._redrawing.value_of(node, given[-1], values)
            else:
                run_in_pytorch([node], values)
        return [
            values[node].permute(memory_order(node.meta["val"]))
            for node in map(self.outputs.__getitem__, results)
        ]

    def _sizes(self) -> Values:
        operands = (each for node in self._nodes for each in node.all_input_nodes)
        return {each: self._numbers.sizes[each] for each in operands if each in self._numbers.sizes}

    def _device(self) -> torch.device:
        return tensors_of(*self._tensors, *self.outputs)[0].device

    def _in_pytorch(self, *given: Any) -> list[torch.Tensor]:
        symbols = self._symbol_values(given)
        sizes = {node: value_of(each, symbols) for node, each in self._sizes().items()}
        values = self._constants | sizes | dict(zip(self.inputs, given, strict=True))
        run_in_pytorch(self._nodes, values)
        return [values[node] for node in self.outputs]


def _search(graph: Graph, examples: Sequence[Any], options: Options) -> Result:
    result = optimize(graph, examples, options)
    log.info("%s", result.report)
    return result


def _has_symbolic_layout(tensor: torch.Tensor) -> bool:
    return bool(symbols_in(tensor, *tensor.stride()))


def microseconds(program: Program, tensors: Sequence[Any]) -> float:
    """The time of a call on the GPU, host code included, as the user will see it."""
    with torch.cuda.device(next((x.get_device() for x in tensors if isinstance(x, torch.Tensor)), None)):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        program(*tensors)
        start.record()  # on the current device's current stream
        for _ in range(TIMED_CALLS):
            program(*tensors)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / TIMED_CALLS
