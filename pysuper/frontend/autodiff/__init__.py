"""`grad`, `value_and_grad` and `vjp`: programs that give another's gradients."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.autodiff.reverse import gradients
from pysuper.frontend.autodiff.variables import inlined, new_variable, substituted
from pysuper.frontend.dynamic.cases import SymbolicRecording
from pysuper.frontend.dynamic.following import followed
from pysuper.frontend.dynamic.numbers import number as symbolic_number
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import scalar
from pysuper.frontend.recording import current_recording, is_recording
from pysuper.frontend.rolling import roll_loops
from pysuper.frontend.traced import Traced
from pysuper.frontend.tracing import name_of, trace_function
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import specs
from pysuper.ir.dims import Size
from pysuper.ir.specs import is_float, is_instance, numpy_dtype

Program = Graph | Callable[..., Any]
Arguments = int | str | Sequence[int | str]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def grad(function: Program, argnums: Arguments = 0, *, parameters: bool = False) -> Any:
    """A program that gives the gradient of a function's scalar result by one argument, in that one's dtype.

    For a function or a torch module it is a function, which can be searched, traced inside another, or
    called on plain arrays. For a graph it is a graph.

    Args:
        argnums: The argument's position or name. A tuple of them gives a tuple of gradients.
        parameters: For a module. Its trainable parameters are then further arguments, in their order, and
            their gradients come last.
    """
    return _derived(function, _Request(argnums, "grad", parameters))


def value_and_grad(function: Program, argnums: Arguments = 0, *, parameters: bool = False) -> Any:
    """As `grad`, but the program gives a flat tuple, with the function's value first."""
    return _derived(function, _Request(argnums, "value_and_grad", parameters))


def vjp(
    function: Program, argnums: Arguments = 0, *, outputs: int | None = None, parameters: bool = False
) -> Any:
    """The vector-Jacobian product. Results may have any shape, and their gradients are the last arguments.

    Args:
        outputs: How many float results the function has. Left out, it is a graph's number, and else one.
    """
    if outputs is None:
        outputs = sum(is_float(x.dtype) for x in function.outputs) if isinstance(function, Graph) else 1
    if type(outputs) is not int or outputs < 1:
        raise Error(f"vjp needs one float result or more, not {outputs!r}")
    return _derived(function, _Request(argnums, "vjp", parameters, outputs))


@dataclass(frozen=True)
class _Request:
    argnums: Arguments
    kind: str
    parameters: bool = False
    cotangents: int = 0


def check_parameters(program: Program, parameters: bool) -> None:
    if parameters and not is_instance(program, "torch.nn", "Module"):
        raise Error(f"parameters=True is for a torch module, not for a {type(program).__name__}")


def argument_numbers(program: str, names: Sequence[str], argnums: Arguments, count: int) -> list[int]:
    """Among the first `count` arguments, which have these names."""
    numbers = []
    for each in argnums if isinstance(argnums, tuple | list) else [argnums]:
        number = names.index(each) if each in names else each
        if (
            not isinstance(number, int | np.integer)
            or isinstance(number, bool)
            or not -count <= number < count
        ):
            known = f" ({', '.join(names[:count])})" if names else ""
            raise Error(f"{program} has no argument {each!r} to differentiate by; it is given {count}{known}")
        numbers.append(int(number) % count)
    return numbers


def _derived(program: Program, request: _Request) -> Any:
    check_parameters(program, request.parameters)
    if not isinstance(program, Graph):
        if not callable(program):
            raise Error(f"{request.kind} takes a function, a module or a graph, not {type(program).__name__}")
        return Derivative(program, request)
    graph = program.frozen()
    if any(graph.kn.node(id).kind == "update" for id in graph.kn.outputs):
        raise Error(f"{graph.name} works in place, so it cannot be differentiated; trace it without in_place")
    examples = [
        specs.scalar(each.dtype) if number in graph.scalars else each
        for number, each in enumerate(graph.inputs.values())
    ]
    floats = [specs.spec(x.shape, x.dtype) if not x.sizes else x for x in graph.outputs if is_float(x.dtype)]
    return trace_function(Derivative(graph, request), examples + floats[: request.cotangents])


class Derivative:
    """What `grad` gives for a function or a module."""

    def __init__(self, program: Program, request: _Request) -> None:
        self._program, self._request = program, request
        self._is_module = is_instance(program, "torch.nn", "Module")
        self._parameters: list[str] = _modules().parameter_names(program) if request.parameters else []
        self._name = program.name if isinstance(program, Graph) else name_of(program)
        self.__name__ = f"{self._name}_{request.kind}"
        self._names, takes_more = self._argument_names()
        more = [name.replace(".", "_") for name in self._parameters]
        more += [
            f"cotangent{number}" if request.cotangents > 1 else "cotangent"
            for number in range(request.cotangents)
        ]
        if more and not takes_more and len({*self._names, *more}) == len(self._names + more):
            required = [name for name in self._names if name not in self._defaults()]
            self.__signature__ = _signature(
                [*required, *(name if name.isidentifier() else f"p{name}" for name in more)]
            )
        elif not more:
            self.__signature__ = self._own_signature()

    def __repr__(self) -> str:
        return f"<pysuper.{self._request.kind} of {self._name}>"

    def __call__(self, *args: Any, **settings: Any) -> Any:
        if is_recording():
            return self._traced(args, settings)
        arrays = [np.asarray(each, np.float32) if type(each) is float else each for each in args]
        graph = trace_function(lambda *traced: self._traced(traced, settings), arrays)
        values: Any = graph.evaluate(*arrays)
        results = [
            value.astype(numpy_dtype(each.dtype))
            for value, each in zip(values if graph.returns_tuple else [values], graph.outputs, strict=True)
        ]
        return tuple(results) if graph.returns_tuple else results[0]

    def _own_signature(self) -> inspect.Signature:
        program = self._program
        if isinstance(program, Graph):
            return _signature(
                [name if name.isidentifier() else f"x{at}" for at, name in enumerate(program.inputs)]
            )
        try:
            return inspect.signature(program.forward if self._is_module else program)  # type: ignore[attr-defined]
        except ValueError:  # a builtin
            return inspect.signature(lambda *x: None)

    def _argument_names(self) -> tuple[list[str], bool]:
        """The positional ones, and whether it takes any number of others."""
        own = self._own_signature().parameters.values()
        return [x.name for x in own if x.kind in _POSITIONAL], any(x.kind is x.VAR_POSITIONAL for x in own)

    def _defaults(self) -> set[str]:
        return {x.name for x in self._own_signature().parameters.values() if x.default is not x.empty}

    def _numbers(self, count: int) -> list[int]:
        """Of the differentiated arguments, among `count` that are not parameters."""
        numbers = argument_numbers(self._name, self._names, self._request.argnums, count)
        if not (numbers := numbers + list(range(count, count + len(self._parameters)))):
            raise Error(f"{self._request.kind} needs an argument to differentiate by")
        return numbers

    def _traced(self, args: Sequence[Any], settings: dict[str, Any]) -> Any:
        request = self._request
        count = len(args) - request.cotangents
        given, seeds = list(args[:count]), [as_traced(each) for each in args[count:]]
        numbers = self._numbers(count - len(self._parameters))
        originals = {number: as_traced(given[number]) for number in numbers}
        for number, each in originals.items():
            if not is_float(each.type):
                name = self._names[number] if number < len(self._names) else number
                raise Error(f"argument {name} of {self._name} is {each.type}, and only floats have gradients")
        variables = {number: new_variable(each) for number, each in originals.items()}
        ids = {variables[number].id: each.id for number, each in originals.items()}
        for number, each in variables.items():
            given[number] = each.copy()  # the function may write to it
        results = [each.handle() for each in self._results(given, settings)]
        roll_loops(results)
        if not request.cotangents:
            seeds = [self._unit_seed(results)]
        floats = self._check_seeds([each for each in results if is_float(each.type)], seeds)
        found = gradients(floats, seeds, [variables[number] for number in numbers])
        found = substituted([*results[: request.kind == "value_and_grad"], *found], ids)
        is_bare = len(found) == 1 and not isinstance(request.argnums, tuple | list)
        return found[0] if is_bare else tuple(found)

    def _results(self, given: Sequence[Any], settings: dict[str, Any]) -> list[Traced]:
        program, recording = self._program, current_recording()
        if self._is_module:
            program = _modules().graph_of(program, self._parameters, list(map(_spec_of, given)))
        if isinstance(program, DynamicGraph):
            program = _case_of(program)
        if isinstance(program, Graph):
            return list(inlined(program, list(map(as_traced, given))))
        result = (followed(program) if isinstance(recording, SymbolicRecording) else program)(
            *given, **settings
        )
        if result is None:
            raise Error(f"{self._name} returns None; is a return statement missing?")
        return list(map(as_traced, result if isinstance(result, tuple | list) else [result]))

    def _unit_seed(self, results: Sequence[Traced]) -> Traced:
        if len(results) != 1 or results[0].shape or not is_float(results[0].type):
            found = ", ".join(f"{each.type}{list(each.shape)}" for each in results)
            raise Error(
                f"{self._request.kind} needs one float of shape (), but {self._name} returns {found}; "
                "sum it, or use pysuper.vjp"
            )
        return scalar(1, results[0].type)

    def _check_seeds(self, floats: list[Traced], seeds: Sequence[Traced]) -> list[Traced]:
        if len(floats) != len(seeds):
            raise Error(f"{self._name} has {len(floats)} float results; pass outputs={len(floats)} to vjp")
        for number, (result, seed) in enumerate(zip(floats, seeds, strict=True)):
            if seed.shape != result.shape or not is_float(seed.type):
                raise Error(
                    f"the gradient of result {number} of {self._name} must be floats of shape "
                    f"{result.shape}, not {seed.type} of shape {seed.shape}"
                )
        return floats


def _modules() -> Any:
    return import_module("pysuper.frontend.autodiff.modules")


def _signature(names: Sequence[str]) -> inspect.Signature:
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])


def _spec_of(argument: Any) -> specs.Spec:
    x, recording = as_traced(argument), current_recording()
    node = recording.kn.node(x.id)
    found = specs.spec(node.shape, node.dtype)
    if not isinstance(recording, SymbolicRecording) or not node.sizes:
        return found
    dims = tuple(dim for dim in recording.kn.dims if any(dim.name in each.names for each in node.sizes))
    return replace(found, sizes=node.sizes, dims=dims)


def _case_of(graph: DynamicGraph) -> Graph:
    """The one for the sizes that are being traced. Comparing a size cuts the trace's ranges."""
    recording = current_recording()
    assert isinstance(recording, SymbolicRecording)
    sizes = {dim.name: symbolic_number(Size.of(dim.name), recording.guards) for dim in graph.dims}
    return next(x for x in graph.cases if all(dim.low <= sizes[dim.name] <= dim.high for dim in x.dims))
