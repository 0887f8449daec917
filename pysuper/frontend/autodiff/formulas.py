"""Evaluates the derivatives that the operator table gives as text, such as "g / b; -g * y / b"."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping

from pysuper.errors import Error
from pysuper.frontend.primitives import apply, scalar, scalar_value
from pysuper.frontend.traced import Traced
from pysuper.ir._core import operators

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.BitAnd: "and",
    ast.Eq: "eq",
    ast.Lt: "lt",
    ast.LtE: "le",
}


@functools.cache
def _formulas(op: str) -> list[ast.expr]:
    if not (text := operators()[op].derivative):
        raise Error(f"the operator {op} has no derivative; keep the differentiated arguments out of it")
    return [ast.parse(each.strip(), mode="eval").body for each in text.split(";")]


def partial_derivative(op: str, operand: int, values: Mapping[str, Traced]) -> Traced | None:
    """What the gradient `g` of the result `y` gives one of the operands `a`, `b` and `c`. None is zero."""

    def evaluate(term: ast.expr) -> Traced:
        match term:
            case ast.Name(name):
                return values[name]
            case ast.Constant(int(number) | float(number)):
                return scalar(number, values["g"].type, values["g"].shape)
            case ast.UnaryOp(ast.USub(), inner):
                return apply("neg", evaluate(inner))
            case ast.BinOp(left, ast.Mult(), right):
                factor, other = evaluate(left), evaluate(right)
                return other if scalar_value(factor) == 1 else apply("mul", factor, other)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return apply(_OPERATORS[type(sign)], evaluate(left), evaluate(right))
            case ast.Call(ast.Name(name), args):
                return apply(name, *map(evaluate, args))
        raise Error(f"the derivative of {op} has {ast.unparse(term)}, which is no operator")

    formula = _formulas(op)[operand]
    return None if isinstance(formula, ast.Constant) and not formula.value else evaluate(formula)
