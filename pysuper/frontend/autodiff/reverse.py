"""Reverse mode: from the gradients of some nodes to those of the nodes that they are computed from.

A gradient keeps the mask of the `select` that it came through for as long as it passes maps, and is cleared
only then. So `where(x > 0, log(x), 0)` gives zero at zero, where the chain rule alone gives 0 / 0.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pysuper.errors import Error
from pysuper.frontend.autodiff.formulas import partial_derivative
from pysuper.frontend.autodiff.scans import transposed_scan
from pysuper.frontend.autodiff.shifts import cancelled_shifts
from pysuper.frontend.autodiff.transposes import transposed_gather, transposed_view
from pysuper.frontend.autodiff.variables import array_of
from pysuper.frontend.primitives import (
    apply,
    broadcast,
    cast,
    contract,
    gather,
    positions,
    promote,
    reduce,
    replaced,
    scalar,
    scatter,
    sort,
    view,
)
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import SCANS, Node
from pysuper.ir.recurrence import Recurrence
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of, reachable

COMPUTABLE = ("float16", "bfloat16", "float32")
OPAQUE = (
    "the graph does not say what its gradient is. Its model has an autograd.Function, a write that "
    "autograd does not record, or an embedding that is sparse or scaled by frequency; or merge_composite "
    "came before grad"
)
Contributions = Iterator[tuple[int, "_Gradient"]]  # each with the node that it goes to


class _Gradient(NamedTuple):
    value: Traced
    mask: Traced | None = None  # outside which it is zero, whatever the value holds

    def cleared(self) -> Traced:
        return self.value if self.mask is None else apply("select", self.mask, self.value, _zero(self.value))


def gradients(
    results: Sequence[Traced], seeds: Sequence[Traced], variables: Sequence[Traced]
) -> list[Traced]:
    """Of the sum of each result times its seed, by each variable. No variable is computed from another."""
    everything, starts = nodes_of(current_graph()), [each.id for each in variables]
    ends = [each.id for each in results]
    nodes = {id: everything[id] for id in reachable(everything, ends, lambda _: False)}
    reverse = _Reverse(nodes, _active(nodes, starts, cancelled_shifts(nodes, ends)))
    for id, seed in zip(ends, seeds, strict=True):
        reverse.add(id, _Gradient(seed))
    reverse.run(stops=starts)
    totals = [reverse.total(id) for id in starts]
    return [
        scalar(0, variable.type, variable.shape) if total is None else promote(total.cleared(), variable.type)
        for variable, total in zip(variables, totals, strict=True)
    ]


def gradient_operands(node: Node) -> tuple[int, ...]:
    """Those to which its gradient may pass."""
    return {"detach": (), "surrogate": node.args[1:]}.get(node.op, node.args)


def _active(nodes: Mapping[int, Node], variables: Collection[int], constants: Collection[int]) -> set[int]:
    """The floats that change with a variable. An integer does not, unless it holds a float's bits."""
    active, dependent, bits = set(variables), set(variables), dict[int, str]()
    for id, node in nodes.items():
        sources = gradient_operands(node)
        if not dependent.isdisjoint(node.args):
            dependent.add(id)
        is_fed = id not in constants and not (dependent if node.op == "opaque" else active).isdisjoint(
            sources
        )
        if is_fed and is_float(node.dtype):
            active.add(id)
        elif is_fed and node.op.startswith("to_bits"):
            bits[id] = node.op
        elif (carried := [bits[arg] for arg in node.args if arg in bits]) and node.dtype != "bool":
            if node.op.startswith("from_bits"):
                raise Error(f"the operator {carried[0]}, a .view of a float as integers, has no derivative")
            bits[id] = carried[0]
    return active


class _Reverse:
    def __init__(self, nodes: Mapping[int, Node], active: Collection[int]) -> None:
        self._nodes, self._active = nodes, active
        self._terms: dict[int, list[_Gradient]] = {}

    def add(self, id: int, gradient: _Gradient) -> None:
        if id in self._active:
            dtype = self._nodes[id].dtype
            value = promote(gradient.value, dtype if dtype in COMPUTABLE else "float32")
            self._terms.setdefault(id, []).append(gradient._replace(value=value))

    def total(self, id: int) -> _Gradient | None:
        if not (terms := self._terms.get(id)):
            return None
        masks = {None if each.mask is None else each.mask.id: each.mask for each in terms}
        if len(masks) == 1:
            return _Gradient(_fold("add", [each.value for each in terms]), terms[0].mask)
        some = [each for each in masks.values() if each is not None]
        either = None if None in masks else _fold("or", some)
        return _Gradient(_fold("add", [each.cleared() for each in terms]), either)

    def run(self, stops: Collection[int]) -> None:
        recording = current_recording()
        label = recording.label
        order, of_loop = list(self._nodes)[::-1], dict[int, Traced]()
        for id, before in zip(order, [*order[1:], None], strict=False):
            node, gradient = self._nodes[id], None if id in stops else self.total(id)
            recording.label = f"{node.name.removesuffix('_backward')}_backward"
            if node.kind in SCANS:
                of_loop |= {id: gradient.cleared()} if gradient else {}
                if of_loop and not self._are_of_one_loop(id, before):
                    for arg, value in transposed_scan(self._nodes, of_loop, self._active, gradients):
                        self.add(arg, _Gradient(value))
                    of_loop = {}
            elif gradient:
                for arg, contribution in self._contributions(id, node, gradient):
                    self.add(arg, contribution)
        recording.label = label

    def _are_of_one_loop(self, id: int, other: int | None) -> bool:
        nodes = self._nodes
        return (
            other is not None
            and nodes[other].kind in SCANS
            and Recurrence.of(nodes[other]) == Recurrence.of(nodes[id])
        )

    def _contributions(self, id: int, node: Node, gradient: _Gradient) -> Contributions:
        if node.op == "opaque":
            raise Error(OPAQUE)
        if node.kind == "map":
            yield from self._of_map(id, node, gradient)
            return
        g, args = gradient.cleared(), list(map(array_of, node.args))
        for side, arg in enumerate(node.args):
            if arg in self._active:
                yield arg, _Gradient(_transposed(node, side, g, args, array_of(id)))

    def _of_map(self, id: int, node: Node, gradient: _Gradient) -> Contributions:
        values = {"g": gradient.value, "y": array_of(id)} | dict(
            zip("abc", map(array_of, node.args), strict=False)
        )
        for side, arg in enumerate(node.args):
            if arg not in self._active:
                continue
            if node.op == "select":
                chosen = values["a"] if side == 1 else apply("not", values["a"])
                mask = chosen if gradient.mask is None else apply("and", gradient.mask, chosen)
                yield arg, _Gradient(gradient.value, mask)
            elif (node.op, side) == ("div", 1) and (logistic := self._logistic(arg)):
                exponent, constant = logistic
                share = apply("sub", apply("div", constant, values["b"]), scalar(1, constant.type))
                yield exponent, gradient._replace(value=_fold("mul", [gradient.value, values["y"], share]))
            elif (part := partial_derivative(node.op, side, values)) is not None:
                yield arg, gradient._replace(value=part)

    def _logistic(self, divisor: int) -> tuple[int, Traced] | None:
        """The z and c of a divisor `c + exp(z)`. Taken a step at a time, its overflow would give 0 * inf."""
        node = self._nodes[divisor]
        for constant, power in (node.args, node.args[::-1]) if (node.kind, node.op) == ("map", "add") else ():
            if self._nodes[constant].kind == "scalar" and self._nodes[power].op == "exp":
                return self._nodes[power].args[0], array_of(constant)
        return None


def _fold(op: str, terms: Sequence[Traced]) -> Traced:
    return functools.reduce(functools.partial(apply, op), terms)


def _zero(like: Traced) -> Traced:
    return scalar(0, like.type)


def _transposed(node: Node, side: int, g: Traced, args: Sequence[Traced], result: Traced) -> Traced:
    """What a node that is no map gives one of its operands."""
    x = args[0]
    match node.kind:
        case "view":
            return transposed_view(g, node.index, x.shape)
        case "gather":
            return transposed_gather(g, args[1:], x.shape)
        case "contract":
            own, other, kept = node.labels[side], node.labels[1 - side], node.labels[2]
            present = [label for label in own if label in (*other, *kept)]
            if {*other, *kept} == {*own}:  # it sums nothing, and a map fuses more freely
                factors = (
                    _spread(g, kept, own, args[side].shape),
                    _spread(args[1 - side], other, own, args[side].shape),
                )
                return apply("mul", *factors)
            return _spread(
                contract(g, args[1 - side], [kept, other, present]), present, own, args[side].shape
            )
        case "reduce":
            return _of_reduction(node, g, x, result)
        case "sort":
            (dim,) = node.dims
            ranks = sort("argsort", sort("argsort", x, dim), dim)
            return gather(g, replaced([positions(x.shape, each) for each in range(x.ndim)], dim, ranks))
        case "scatter":
            return _of_scatter(node.op, side, g, args, result)
        case "update":
            raise Error("an argument that is written in_place cannot take a differentiated value inside grad")
    raise Error(f"a {node.kind} has no derivative")


def _spread(x: Traced, labels: Sequence[int], wanted: Sequence[int], shape: Sequence[int]) -> Traced:
    return view(x, shape, [Index.axis(wanted.index(label)) for label in labels])


def _of_reduction(node: Node, g: Traced, x: Traced, result: Traced) -> Traced:
    def spread(each: Traced) -> Traced:
        return _spread(each, node.einsum_labels[1], node.einsum_labels[0], x.shape)

    def count(tests: Traced) -> Traced:
        return reduce("add", cast(tests, "float32"), node.dims)

    if node.op == "add":
        return spread(g)
    if node.op == "mul":
        is_zero = apply("eq", x, _zero(x))
        others = apply("select", is_zero, scalar(1, x.type), x)
        product = apply("div", spread(apply("mul", g, reduce("mul", others, node.dims))), others)
        return apply(
            "select", apply("eq", spread(count(is_zero)), cast(is_zero, "float32")), product, _zero(x)
        )
    wins = apply("eq", x, spread(result))  # equal elements share it, as in torch.amax
    return apply("select", wins, spread(apply("div", g, promote(count(wins), g.type))), _zero(g))


def _of_scatter(op: str, side: int, g: Traced, args: Sequence[Traced], result: Traced) -> Traced:
    table, values, ids = args
    row = ids[(slice(None), *[None] * (table.ndim - 1))]

    def at_each_row(x: Traced) -> Traced:
        """Zero where the row touches nothing. A gather would count a negative number from the end."""
        columns = [positions(values.shape, dim) for dim in range(1, table.ndim)]
        picked = gather(x, [broadcast(row, values.shape), *columns])
        return apply("select", row < 0, _zero(x), picked)

    def counted(in_table: Traced, in_values: Traced) -> Traced:
        return scatter("add", cast(in_table, "float32"), cast(in_values, "float32"), ids)

    def own(x: Traced) -> Traced:
        return at_each_row(x) if side else x

    if op == "add":
        return own(g)
    if op == "mul":
        are_zero = [apply("eq", each, _zero(each)) for each in (table, values)]
        others = [
            apply("select", test, scalar(1, x.type), x) for test, x in zip(are_zero, args, strict=False)
        ]
        product = apply("div", own(apply("mul", g, scatter("mul", others[0], others[1], ids))), others[side])
        is_alone = apply("eq", own(counted(*are_zero)), cast(are_zero[side], "float32"))
        return apply("select", is_alone, product, _zero(g))
    wins = apply("eq", table, result), apply("eq", values, at_each_row(result))
    return apply("select", wins[side], own(apply("div", g, promote(counted(*wins), g.type))), _zero(g))
