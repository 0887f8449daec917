"""Runs an exported graph on traced arrays. PyTorch itself computes whatever depends only on constants."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from pysuper.errors import Error
from pysuper.frontend.aten.draws import Draws, drawing
from pysuper.frontend.aten.promotion import promoted
from pysuper.frontend.aten.rules import READS_CONSTANTS, READS_NODE, rule_for
from pysuper.frontend.aten.stand_ins import marked
from pysuper.frontend.aten.symbols import ON_SIZES, Symbols, shape_of, symbols_in
from pysuper.frontend.constants import constant
from pysuper.frontend.dynamic.numbers import Symbolic
from pysuper.frontend.extents import surely
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import cast
from pysuper.frontend.recording import current_recording
from pysuper.frontend.traced import Traced
from pysuper.ir.specs import STORED_DTYPES, dtype_name, to_host

PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit")


class UnsupportedError(Error):
    def __init__(self, node: Node, reason: object) -> None:
        module = _module_of(node)
        super().__init__(f"{node.target} ({node.name}{f', in {module}' if module else ''}): {reason}")
        self.operator, self.reason = str(node.target), str(reason)


class Interpreter:
    """A value is a traced array, a run-time size, a constant as PyTorch holds it, or a tuple of those."""

    def __init__(self, symbols: Symbols | None = None, *, marks: bool = False) -> None:
        """With the values of PyTorch's `symbols`, the shapes that depend on those are checked too.

        With `marks`, the graph also says where PyTorch's gradients go.
        """
        self._marks = marks
        self.draws: Draws | None = None  # without which nothing may be random
        self.values: dict[Node, Any] = {}
        self._symbols = symbols or {}

    def run(self, node: Node) -> None:
        operands = [self.values.get(each) for each in node.all_input_nodes]
        if is_assertion(node.target):
            self.values[node] = None
        elif all(map(self.is_constant, node.all_input_nodes)) and _is_pure(node):
            self.values[node] = self._folded(node, node.target)
        elif is_arithmetic(node) and all(isinstance(each, int | float) for each in operands):
            self.values[node] = self._folded(node, ON_SIZES.get(node.target, node.target))
        else:
            current_recording().label = _module_of(node) or node.name
            self.values[node] = self._lowered(node)

    def is_constant(self, node: Node) -> bool:
        return node in self.values and not any(
            isinstance(each, Traced | Symbolic) for each in pytree.tree_leaves(self.values[node])
        )

    def traced(self, node: Node) -> Traced:
        if isinstance(value := self.values[node], Traced | Symbolic):
            return as_traced(value)
        array = to_host(torch.as_tensor(value))
        return constant(array, array.dtype.name, node.name.removeprefix("p_"))

    def output(self, node: Node) -> Traced:
        """A constant in float64 may be an operand, but float32 cannot stand for it as a result."""
        if any(each.dtype == torch.float64 for each in tensors_of(node)):
            raise UnsupportedError(node, "dtype float64 is not supported")
        return self.traced(node)

    def _folded(self, node: Node, function: Callable[..., Any]) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        try:
            with torch.no_grad(), torch._C._DisableAutocast():
                value = function(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError, ArithmeticError) as error:
            raise UnsupportedError(node, error) from error
        return value.zero_() if str(node.target).startswith("aten.empty") else value

    def _lowered(self, node: Node) -> Any:
        if not (rule := rule_for(node.target)):
            raise UnsupportedError(node, "pysuper lacks this operator")
        for each in tensors_of(node, *(arg for arg in node.all_input_nodes if not self.is_constant(arg))):
            if dtype_name(each.dtype) not in STORED_DTYPES:
                raise UnsupportedError(node, f"dtype {dtype_name(each.dtype)} is not supported")
        given = (node.args, {key: value for key, value in node.kwargs.items() if key not in PLACEMENT})
        try:
            args, kwargs = torch.fx.map_arg(given, lambda each: self._operand(each, node))
            args, kwargs = promoted(node, args, kwargs)
            with drawing(self.draws):
                result = rule(node, *args, **kwargs) if rule in READS_NODE else rule(*args, **kwargs)
            result = marked(node.target, result, args, kwargs) if self._marks else result
        except (Error, TypeError, ValueError, IndexError, ArithmeticError, RuntimeError) as error:
            raise UnsupportedError(node, error) from error
        if isinstance(result, tuple) and any(
            result[user.args[1]] is None for user in node.users if user.users
        ):
            raise UnsupportedError(node, "only its first result is supported")
        return self._typed(node, result, node.meta["val"])

    def _operand(self, node: Node, user: Node) -> Any:
        """Constant floats are traced from here on, so that a transposed weight is not stored again.

        So is any constant that only sizes act on, as in `table[:n]`.
        """
        if not isinstance(value := self.values[node], torch.Tensor):
            return value
        beside = pytree.tree_leaves([self.values[each] for each in user.all_input_nodes])
        if not any(isinstance(each, Traced) for each in beside):
            return self.traced(node)
        is_read = rule_for(user.target) in READS_CONSTANTS
        return self.traced(node) if value.is_floating_point() and not is_read else to_host(value)

    def _typed(self, node: Node, result: Any, example: Any) -> Any:
        """In the dtype that PyTorch has noted for it."""
        if isinstance(result, tuple | list):
            return tuple(self._typed(node, *each) for each in zip(result, example, strict=True))
        if not isinstance(result, Traced):
            return result
        if symbols_in(example) <= self._symbols.keys():
            expected = shape_of(example, self._symbols)
            if len(expected) != result.ndim or any(map(surely, map(operator.ne, result.shape, expected))):
                raise UnsupportedError(node, f"it would have shape {result.shape}, not {expected}")
        return cast(result, dtype_name(example.dtype))


def tensors_of(*nodes: Node) -> list[torch.Tensor]:
    """The fake tensors that stand for the nodes' values."""
    leaves = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def is_arithmetic(node: Node) -> bool:
    """Whether Python computes it, on numbers."""
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    return node.op == "call_function" and not is_operator and node.target is not operator.getitem


def is_assertion(target: Any) -> bool:
    return str(target).startswith(("aten._assert", "aten._functional_assert", "aten.sym_constrain"))


def _is_pure(node: Node) -> bool:
    """Whether it is known that equal arguments give equal results, and that nothing else happens."""
    if not isinstance(node.target, torch._ops.OperatorBase):
        return True  # arithmetic on sizes
    return (
        node.target.namespace in ("aten", "prims")
        and torch.Tag.nondeterministic_seeded not in node.target.tags
    )


def _module_of(node: Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return paths[-1] if paths else ""
