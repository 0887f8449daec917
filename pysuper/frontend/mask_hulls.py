"""Gives a mask that is data a first and a last position for each group of rows, so that loops can skip tiles.

    np.where(mask, scores, -np.inf)    becomes    np.where(mask & (first <= k) & (k <= last), scores, -np.inf)

`first` and `last` are the least and the greatest k at which the mask holds in any row of the group, so the
two forms are equal for all data, sorted or not. The search then finds a loop's limits in the new comparisons.
Finding them takes a pass over the mask, so this is done only where the examples show that it pays.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pysuper.devices import Device
from pysuper.frontend.primitives import apply, axes, broadcast, replaced, scalar, view
from pysuper.frontend.recording import Recording
from pysuper.frontend.rules.reductions import fold
from pysuper.frontend.searching import places_along
from pysuper.frontend.traced import Traced, numpy
from pysuper.graph import Graph
from pysuper.ir import reference
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of, reachable

GROUPS = (128, 64, 32, 16)  # rows; the first that divides them, since a group becomes an axis
BAND = GROUPS[-1]
SAMPLED_GROUPS = 16
ASSUMED_SHARE = 0.25  # that a mask of integers is taken to leave, if there are no examples
FLOPS_PER_MASK_ELEMENT = 16
LEAST_SAVING = 3  # launches

Examples = Sequence[np.ndarray | None]


@dataclass(frozen=True)
class _Mask:
    """A `select` of a product's result, which is then reduced along `key`."""

    select: int
    keeps_if: bool
    product: int
    key: int
    row: int | None
    shape: tuple[int, ...]  # of the select, with 1 wherever the mask does not vary

    @property
    def group(self) -> int:
        return 1 if self.row is None else next(each for each in GROUPS if self.shape[self.row] % each == 0)


def with_mask_hulls(graph: Graph, examples: Examples, device: Device) -> tuple[Graph, list[str]]:
    """The same program, and for the report, what was assumed about its data."""
    nodes = nodes_of(graph.kn)
    chosen, notes = dict[_Mask, int](), dict[str, None]()
    for mask in () if graph.composites else _masks(nodes):
        if _saving(nodes, mask, 1, device) < 0 or not (shares := _shares(graph.kn, nodes, mask, examples)):
            continue
        share, by_positions, source = shares
        if _saving(nodes, mask, by_positions - share, device) > 0:
            chosen[mask] = math.ceil(share * mask.shape[mask.key])
            notes[f"times assume that a mask leaves {share:.0%} of its tiles, {source}; results do not"] = (
                None
            )
    return (_narrowed(graph, nodes, chosen) if chosen else graph), list(notes)


def _masks(nodes: Sequence[Node]) -> Iterator[_Mask]:
    if not any(node.op == "select" for node in nodes):
        return
    users = defaultdict[int, list[int]](list)
    varies, loaded = list[set[int]](), list[set[int] | None]()  # the second is None without data
    for id, node in enumerate(nodes):
        for arg in node.args:
            users[arg].append(id)
        varies.append(_dims_from(node, [varies[arg] for arg in node.args]))
        data = [each for arg in node.args if (each := loaded[arg]) is not None]
        loaded.append(_dims_from(node, data) if data or node.kind == "input" else None)
    for id, node in enumerate(nodes):
        if node.op != "select" or not is_float(node.dtype) or not (data_dims := loaded[node.args[0]]):
            continue
        keeps_if = nodes[node.args[2]].kind == "scalar"
        kept, fill = node.args[1:] if keeps_if else node.args[:0:-1]
        if nodes[fill].kind != "scalar" or nodes[fill].scalar not in (0, -math.inf):
            continue
        sources = reachable(nodes, [kept], lambda each: nodes[each].kind not in ("map", "view"))
        products = [each for each in sources if nodes[each].kind == "contract"]
        dims, key = varies[node.args[0]], _reduced_dim(nodes, users, id)
        if not products or key is None or key not in dims or not _is_of_integers(nodes, node.args[0]):
            continue
        row = max(dims - {key}, key=lambda dim: node.shape[dim], default=None)
        row = row if row is not None and node.shape[row] % GROUPS[-1] == 0 else None
        if key in data_dims or (row in data_dims and node.shape[row or 0] > GROUPS[0]):  # else it is a length
            shape = tuple(extent if dim in dims else 1 for dim, extent in enumerate(node.shape))
            yield _Mask(id, keeps_if, min(products), key, row, shape)


def _dims_from(node: Node, operands: Sequence[set[int]]) -> set[int]:
    """Those along which a node varies, from those along which its operands do."""
    if node.kind == "view":
        return {axis for dims in operands for dim in dims for axis in node.index[dim].axes}
    if node.kind in ("map", "scalar"):
        return set().union(*operands)
    return {dim for dim, extent in enumerate(node.shape) if extent > 1}


def _is_of_integers(nodes: Sequence[Node], id: int) -> bool:
    """Such a mask is cheap, and can be computed before any product."""
    cone = map(nodes.__getitem__, reachable(nodes, [id], lambda _: False))
    return not any(is_float(each.dtype) or each.kind == "update" for each in cone)


def _reduced_dim(nodes: Sequence[Node], users: Mapping[int, list[int]], id: int) -> int | None:
    """The one dimension that the first reduction of a node, or of its maps, removes."""
    waiting = {id}
    while waiting:
        waiting.remove(source := min(waiting))
        for user in users.get(source, ()):
            node = nodes[user]
            if node.kind in ("reduce", "contract"):
                labels = node.einsum_labels
                own = labels[node.args.index(source)]
                dims = [dim for dim, label in enumerate(own) if label not in labels[-1]]
                return dims[0] if len(dims) == 1 else None
            if node.kind == "map":
                waiting.add(user)
    return None


def _saving(nodes: Sequence[Node], mask: _Mask, skipped: float, device: Device) -> float:
    """Microseconds, past those that make it worth a launch. As much work is taken to follow the mask."""
    product = nodes[mask.product]
    extents = zip(product.labels[0], nodes[product.args[0]].shape, strict=True)
    depth = math.prod(extent for label, extent in extents if label not in product.labels[2])
    rate = device.float32_tflops if product.dtype == "float32" else device.tensor_tflops
    saved = skipped * 4 * depth * math.prod(product.shape) / rate
    spent = FLOPS_PER_MASK_ELEMENT * math.prod(mask.shape) / device.float32_tflops
    return (saved - spent) / 1e6 - LEAST_SAVING * device.launch_microseconds


def _shares(
    kn: KernelGraph, nodes: Sequence[Node], mask: _Mask, examples: Examples
) -> tuple[float, float, str] | None:
    """Of the keys: what the hulls leave, what tests of positions alone would, and how that is known."""
    condition = nodes[mask.select].args[0]
    cone = set(reachable(nodes, [condition], lambda _: False))
    arrays, missing = [], []
    for id, example in zip(kn.inputs, examples, strict=True):
        node = nodes[id]
        stand_in = np.broadcast_to(node.dim.high if node.dim else 0, node.shape)
        arrays.append(stand_in if example is None or node.dim else example)
        missing += [node] * (id in cone and example is None and not node.dim)
    if missing:
        is_likely = mask.row is not None and all(each.dtype != "bool" for each in missing)
        return (ASSUMED_SHARE, 2 * ASSUMED_SHARE, "for want of examples") if is_likely else None
    with Recording() as recording:
        recording.label = "mask"
        copy = _Copier(nodes, recording.kn)
        for id in kn.inputs:
            copy(id)
        whole = copy(condition) if mask.keeps_if else ~copy(condition)
        tests = [
            x if mask.keeps_if else ~x for x in _positional(recording.kn, copy(condition), mask.keeps_if)
        ]
        for live in (whole, functools.reduce(numpy.logical_and, tests, scalar(True, "bool", whole.shape))):
            for part in _sampled_groups(_unbroadcast(live, mask), mask):
                first, last = _hull(part, mask)
                recording.kn.mark_output(numpy.maximum(last - first + 1, 0).id)
    widths = np.array([each.mean() for each in reference.evaluate(recording.kn, arrays)]).reshape(2, -1)
    share, by_positions = widths.mean(1) / mask.shape[mask.key]
    return share, by_positions, "as in the examples"


def _positional(kn: KernelGraph, x: Traced, is_conjunction: bool) -> list[Traced]:
    """The terms of a conjunction, or of a disjunction, that depend on no data."""
    nodes = nodes_of(kn)

    def terms(id: int) -> list[int]:
        node = nodes[id]
        if node.kind == "view":
            return [kn.add(replace(node, args=(each,), sizes=())) for each in terms(node.args[0])]
        if node.op == ("and" if is_conjunction else "or"):
            return [each for arg in node.args for each in terms(arg)]
        cone = reachable(nodes, [id], lambda _: False)
        return [] if any(nodes[each].kind == "input" and nodes[each].shape for each in cone) else [id]

    return [Traced(kn, id, x.shape, "bool") for id in terms(x.id)]


def _unbroadcast(x: Traced, mask: _Mask) -> Traced:
    return view(x, mask.shape, axes(x.ndim))


def _sampled_groups(live: Traced, mask: _Mask) -> Iterator[Traced]:
    if mask.row is None:
        yield live
        return
    groups = mask.shape[mask.row] // mask.group
    for group in {(2 * each + 1) * groups // (2 * SAMPLED_GROUPS) for each in range(SAMPLED_GROUPS)}:
        index = replaced(axes(live.ndim), mask.row, Index.axis(mask.row) + group * mask.group)
        yield view(live, replaced(mask.shape, mask.row, mask.group), index)


def _hull(live: Traced, mask: _Mask) -> tuple[Traced, Traced]:
    """With the mask's rank, for each group of rows. If nothing is live, the last is before the first.

    A group is reduced in bands, so that many blocks share the pass, and whoever reads the hull joins those.
    """
    place, length, row = places_along(live.shape, mask.key), live.shape[mask.key], mask.row
    bounds = []
    for op, neutral in (("min", length), ("max", -1)):
        terms = numpy.where(live, place, neutral)
        if row is None:
            bounds.append(fold(op, terms, mask.key, True))
            continue
        shape = (*live.shape[:row], live.shape[row] // BAND, BAND, *live.shape[row + 1 :])
        bands = fold(op, terms.reshape(shape), (row + 1, mask.key + (mask.key > row)), True).squeeze(row + 1)
        count = mask.group // BAND
        parts = [bands[(*[slice(None)] * row, slice(each, None, count))] for each in range(count)]
        bounds.append(functools.reduce(functools.partial(apply, op), parts))
    return bounds[0], bounds[1]


class _Copier:
    """Copies a node, after whatever it needs."""

    def __init__(self, nodes: Sequence[Node], kn: KernelGraph) -> None:
        self.nodes, self.kn, self.ids = nodes, kn, dict[int, int]()

    def __call__(self, wanted: int) -> Traced:
        for id in reachable(self.nodes, [wanted], self.ids.__contains__):
            if id not in self.ids:
                node = self.nodes[id]
                self.ids[id] = self.kn.add(replace(node, args=tuple(self.ids[arg] for arg in node.args)))
        return Traced(self.kn, self.ids[wanted], self.nodes[wanted].shape, self.nodes[wanted].dtype)


def _narrowed(graph: Graph, nodes: Sequence[Node], widths: Mapping[_Mask, int]) -> Graph:
    """A hull is made before its product, so that it does not part the launch that it serves."""
    conditions = dict[int, Traced]()

    def narrow(mask: _Mask) -> Traced:
        condition = copy(nodes[mask.select].args[0])
        live = _unbroadcast(condition if mask.keeps_if else ~condition, mask)
        first, last = _hull(live, mask)
        last = apply("expect", last, scalar(widths[mask], "int32"))
        index = axes(live.ndim)
        if mask.row is not None:
            index[mask.row] //= mask.group
        first, last = (view(x, mask.shape, replaced(index, mask.key, 0)) for x in (first, last))
        place = places_along(mask.shape, mask.key)
        return broadcast(live & ((first <= place) & (place <= last)), condition.shape)

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        conditions.update({mask.select: narrow(mask) for mask in widths if mask.product == id})
        if id in conditions:
            branches = node.args[1:] if nodes[nodes[id].args[2]].kind == "scalar" else node.args[:0:-1]
            node = replace(node, args=(conditions[id].id, *branches))
        if id not in copy.ids:
            copy.ids[id] = kn.add(node)
        return copy.ids[id]

    with Recording() as recording:
        recording.label = "mask"
        copy = _Copier(nodes, recording.kn)
        for id in graph.kn.inputs:
            copy(id)
        return graph.copied_into(recording.kn, add=add).pruned()
