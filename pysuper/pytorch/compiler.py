"""The back end. Dynamo hands it graphs whose inputs include the parameters, so none is copied."""

import contextlib
import functools
import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from pysuper.driver import Options
from pysuper.errors import Error
from pysuper.frontend import aten
from pysuper.frontend.aten.interpreter import simplified
from pysuper.pytorch.partition import partition
from pysuper.pytorch.region import Region, Values, offsets_of, run_in_pytorch
from pysuper.pytorch.whole import Whole, Wiring, key_of

SEARCH_OPTIONS = ("target", "measure", "cache", "budget", "allow_tf32")
SAVED_FORMAT = 1


class FallbackWarning(UserWarning):
    """Some of a compiled model runs in PyTorch."""


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="pysuper", options=...)` calls.

    Args:
        options: `superoptimize`'s keywords, and "fallback": if false, what pysuper cannot run is an error.
        mode: Ignored; the search has no modes.
    """
    has_sizes = not all(isinstance(each, torch.Tensor) for each in examples)
    return Compiled(module, has_sizes, dict(options or {}))


class Compiled:
    """Dynamo checks every shape and stride, and passes those that it lets vary as integers.

    The files of PyTorch's `save_compiled_function` name this class, so it must stay here.
    """

    def __init__(self, module: torch.fx.GraphModule, has_sizes: bool, options: dict[str, Any]) -> None:
        search = dict(options)
        self._may_fall_back = search.pop("fallback", True)
        if unknown := search.keys() - SEARCH_OPTIONS:
            raise Error(f"unknown option {unknown.pop()!r}; there are fallback, {', '.join(SEARCH_OPTIONS)}")
        self._module, self._has_sizes = module, has_sizes
        self._given_options, self._options = options, Options.from_user(**search)
        self._programs: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @classmethod
    def serialize_compile_artifacts(cls, compiled: "Compiled") -> bytes:
        """Only Dynamo's graph is saved. The first call finds its kernels in the cache, or searches."""
        holder = aot_compile_types.GraphModuleSerializableCallable
        graph = holder.serialize_compile_artifacts(holder(compiled._module))
        return pickle.dumps((SAVED_FORMAT, graph, compiled._has_sizes, compiled._given_options))

    @classmethod
    def deserialize_compile_artifacts(cls, saved: bytes) -> "Compiled":
        version, *parts = pickle.loads(saved)
        if version != SAVED_FORMAT:
            raise Error(
                f"the compiled function has format {version}, and this pysuper reads format {SAVED_FORMAT}; "
                "upgrade pysuper, or compile it again"
            )
        graph, has_sizes, options = parts
        holder = aot_compile_types.GraphModuleSerializableCallable.deserialize_compile_artifacts(graph)
        return cls(holder.graph_module, has_sizes, options)

    def __call__(self, *args: Any) -> Any:
        tensors, sizes = args, tuple[Any, ...]()
        if self._has_sizes:
            tensors = tuple(each for each in args if isinstance(each, torch.Tensor))
            sizes = tuple(each for each in args if not isinstance(each, torch.Tensor))
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            self._fall_back("pysuper is for inference, and this call needs gradients; use torch.no_grad()")
            return self._module(*args)
        key = (sizes, offsets_of(tensors))
        if not (program := self._programs.get(key)):
            program = self._programs[key] = self._specialized(args, tensors)
        return program(*tensors)

    def _specialized(self, args: Sequence[Any], tensors: Sequence[torch.Tensor]) -> Callable[..., Any]:
        key = key_of(self._module, args, self._options) if self._options.cache else None
        if key and (whole := Whole.find(key)):
            return whole
        module = _WithSizes(self._module, args)
        try:
            exported = simplified(aten.export(module, [each.detach() for each in tensors]))
        except Error as error:
            self._fall_back(str(error))
            return module
        program = _Program(exported, self._options)
        if program.refusals:
            kinds = {(each.operator, each.reason): str(each) for each in program.refusals}
            self._fall_back(
                "\n  ".join([f"pysuper cannot run {len(program.refusals)} operator(s):", *kinds.values()])
            )
        if (whole := program.as_whole(tensors)) and key:
            whole.keep(key)
        return whole or program

    def _fall_back(self, reason: str) -> None:
        if not self._may_fall_back:
            raise Error(f'{reason}\nLeave out options={{"fallback": False}} to run this in PyTorch.')
        warnings.warn(f"{reason}\nThis runs in PyTorch.", FallbackWarning, stacklevel=1)


with contextlib.suppress(ImportError):  # an older PyTorch cannot save a compiled function
    from torch._dynamo import aot_compile_types

    aot_compile_types.SerializableCallable.register(Compiled)


class _WithSizes(torch.nn.Module):
    """The module as a function of its tensors alone."""

    def __init__(self, module: torch.fx.GraphModule, args: Sequence[Any]) -> None:
        super().__init__()
        self.module = module
        self._sizes = {at: each for at, each in enumerate(args) if not isinstance(each, torch.Tensor)}

    def forward(self, *tensors: torch.Tensor) -> Any:
        args = list(tensors)
        for at, size in self._sizes.items():
            args.insert(at, size)
        return self.module(*args)


class _Program:
    """Runs an exported graph: its regions, the operators between them, and its changes to its inputs."""

    def __init__(self, exported: torch.export.ExportedProgram, options: Options) -> None:
        graph, signature = exported.graph, exported.graph_signature
        stored = exported.state_dict | exported.constants
        given = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
        self._inputs = [node for node, each in given.items() if each.kind == InputKind.USER_INPUT]
        constants = {node: stored[each.target] for node, each in given.items() if node not in self._inputs}
        constants |= {
            node: getattr(exported.graph_module, node.target) for node in graph.find_nodes(op="get_attr")
        }
        parts = partition(graph, constants)
        self.refusals, self._constants = parts.refusals, parts.constants
        self._steps: list[Callable[[Values], None]] = [
            Region(run.nodes, parts.constants, options)
            if run.is_ours
            else functools.partial(run_in_pytorch, run.nodes)
            for run in parts.runs
        ]
        results = list(zip(graph.output_node().args[0], signature.output_specs, strict=True))
        self._outputs = [node for node, each in results if each.kind == OutputKind.USER_OUTPUT]
        by_name = {node.name: node for node in self._inputs}
        self._changes = {
            node: by_name[each.target] for node, each in results if each.kind != OutputKind.USER_OUTPUT
        }

    def __call__(self, *tensors: torch.Tensor) -> Sequence[Any]:
        values = self._constants | dict(zip(self._inputs, tensors, strict=True))
        for step in self._steps:
            step(values)
        for node, target in self._changes.items():
            values[node] = values[target].copy_(values[node])
        return torch.fx.map_arg(self._outputs, lambda node: self._fresh(node, values[node]))

    def as_whole(self, tensors: Sequence[torch.Tensor]) -> Whole | None:
        """Compiled, if one region gives all that it returns."""
        if self.refusals or len(self._steps) != 1 or not isinstance(region := self._steps[0], Region):
            return None
        numbers = {node: at for at, node in enumerate([*self._inputs, *region.outputs])}
        if not all(isinstance(each, Node) and each in numbers for each in [*self._outputs, *self._changes]):
            return None
        wiring = Wiring(
            tuple(numbers[each] for each in region.inputs),
            tuple((numbers[target], numbers[node]) for node, target in self._changes.items()),
            tuple(numbers[each] for each in self._outputs),
        )
        return Whole(region.compiled([tensors[at] for at in wiring.inputs], self._changes), wiring)

    def _fresh(self, node: Node, value: Any) -> Any:
        """The caller may change what it gets, and a constant serves the next call too."""
        return value.clone() if node in self._constants and isinstance(value, torch.Tensor) else value
