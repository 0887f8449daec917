"""Respells a graph at random, by true identities. Each gives another spelling of a node, or None."""

# ruff: noqa: RET503

import math
import random
from dataclasses import replace

import numpy as np

from pysuper.frontend.primitives import apply, axes, broadcast, cast, reduce, scalar, view
from pysuper.frontend.traced import add_node
from pysuper.ir._core import identity
from pysuper.ir.specs import is_float
from pysuper.rewrites import Rewriter

LETTERS = "abcdefghijklmnop"
HALVES = ("float16", "bfloat16")
IDENTITIES = {}


def spelling(function):
    IDENTITIES[function.__name__] = function
    return function


class Speller(Rewriter):
    def __init__(self, source, rng):
        super().__init__(source)
        self.rng = rng

    def operands(self, node):
        return [self.array(arg) for arg in node.args]

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def constant(self, id):
        return self.node(id).scalar if self.node(id).kind == "scalar" else None


def einsum(node, a, b, labels=None):
    left, right, result = ("".join(LETTERS[each] for each in own) for own in labels or node.labels)
    return np.einsum(f"{left},{right}->{result}", a, b)


def along(dim, key):
    return (*[slice(None)] * dim, key)


def long_dims(shape):
    return [dim for dim, extent in enumerate(shape) if extent > 1]


# Einsum for @


@spelling
def swapped_einsum(speller, node):
    if node.kind == "contract":
        left, right, result = node.labels
        return einsum(node, *speller.operands(node)[::-1], (right, left, result))


@spelling
def sum_of_products(speller, node):
    if node.kind == "contract":
        order = speller.shuffled(sorted({*node.labels[0], *node.labels[1]}))
        wide = []
        for x, labels in zip(speller.operands(node), node.labels, strict=False):
            shape = [x.shape[labels.index(each)] if each in labels else 1 for each in order]
            wide.append(view(x, shape, [axes(len(order))[order.index(each)] for each in labels]))
        kept = [each for each in order if each in node.labels[2]]
        total = (wide[0] * wide[1]).sum(tuple(at for at, each in enumerate(order) if each not in kept))
        return total.transpose([kept.index(each) for each in node.labels[2]])


@spelling
def einsum_for_a_sum(speller, node):
    if (node.kind, node.op) == ("reduce", "add") and is_float(node.dtype):
        term = speller.node(node.args[0])
        if (term.kind, term.op) == ("map", "mul"):
            own, kept = node.einsum_labels
            return einsum(node, *speller.operands(term), (own, own, kept))


# Transposed layouts of intermediates


@spelling
def transposed_map(speller, node):
    if node.kind == "map" and len(long_dims(node.shape)) > 1:
        order = speller.shuffled(range(len(node.shape)))
        return speller.like(node, [x.transpose(order) for x in speller.operands(node)]).transpose(
            np.argsort(order)
        )


@spelling
def transposed_product(speller, node):
    if node.kind == "contract" and len(long_dims(node.shape)) > 1:
        order = speller.shuffled(range(len(node.shape)))
        labels = (*node.labels[:2], [node.labels[2][dim] for dim in order])
        return einsum(node, *speller.operands(node), labels).transpose(np.argsort(order))


@spelling
def transposed_reduction(speller, node):
    if node.kind == "reduce" and len(shape := speller.node(node.args[0]).shape) > 1:
        order = speller.shuffled(range(len(shape)))
        total = reduce(node.op, speller.array(node.args[0]).transpose(order), [*map(order.index, node.dims)])
        return total.transpose(np.argsort([dim for dim in order if dim not in node.dims]))


# Moved casts and scales


@spelling
def in_float32(speller, node):
    if node.kind in ("map", "reduce", "contract") and node.dtype in HALVES and node.op != "cast":
        wide = [cast(x, "float32") if x.type in HALVES else x for x in speller.operands(node)]
        return cast(speller.like(node, wide), node.dtype)


@spelling
def scale_into_an_operand(speller, node):
    """`(a @ b) * c` is `a @ (b * c)`, if c varies only along what b has."""
    if node.kind != "map" or node.op not in ("mul", "div"):
        return None
    for own, other in (node.args, node.args[::-1])[: 1 + (node.op == "mul")]:
        product = speller.node(own)
        _, index = speller.under_views(other, tuple(axes(len(node.shape))), node.shape)
        dims = () if speller.constant(other) is not None else {dim for each in index for dim in each.axes}
        for side in speller.shuffled((0, 1)) if product.kind == "contract" else ():
            labels, kept, operands = product.labels[side], product.labels[2], speller.operands(product)
            if all(kept[dim] in labels for dim in dims):
                moved = [axes(len(labels))[labels.index(each)] if each in labels else 0 for each in kept]
                scale = view(speller.array(other), operands[side].shape, moved)
                operands[side] = apply(node.op, operands[side], scale)
                return speller.like(product, operands)


@spelling
def scale_out_of_an_operand(speller, node):
    """`(a / c) @ b` is `(a @ b) / c`, if c does not vary along the depth."""
    for side in (0, 1) if node.kind == "contract" else ():
        scaled, labels, kept = speller.node(node.args[side]), node.labels[side], node.labels[2]
        if scaled.kind != "map" or scaled.op not in ("mul", "div"):
            continue
        for own, other in (scaled.args, scaled.args[::-1])[: 1 + (scaled.op == "mul")]:
            index = speller.under_views(other, tuple(axes(len(labels))), scaled.shape)[1]
            if speller.constant(other) is not None or all(labels[d] in kept for x in index for d in x.axes):
                operands = speller.operands(node)
                operands[side] = speller.array(own)
                moved = [axes(len(kept))[kept.index(each)] if each in kept else 0 for each in labels]
                return apply(
                    scaled.op, speller.like(node, operands), view(speller.array(other), node.shape, moved)
                )


@spelling
def times_a_reciprocal(speller, node):
    if (node.kind, node.op) == ("map", "div") and speller.constant(node.args[0]) != 1:
        a, b = speller.operands(node)
        return a * (1 / b)


# Joins for masks


@spelling
def join_for_a_mask(speller, node):
    if node.op != "select":
        return None
    test, index = speller.under_views(node.args[0], tuple(axes(len(node.shape))), node.shape)
    if speller.node(test).op != "lt" or None in (sides := [*map(speller.position, speller.node(test).args)]):
        return None
    gap = (sides[0] - sides[1]).substitute(index)
    for dim, axis in enumerate(axes(len(node.shape))):
        if gap == axis + gap.constant and 0 < (edge := -gap.constant) < node.shape[dim]:
            _, kept, other = speller.operands(node)
            return np.concatenate([kept[along(dim, slice(edge))], other[along(dim, slice(edge, None))]], dim)


@spelling
def added_mask(speller, node):
    for side in (1, 2) if node.op == "select" else ():
        if speller.constant(node.args[side]) == -math.inf and speller.constant(node.args[3 - side]) is None:
            operands = speller.operands(node)
            kept, operands[3 - side] = operands[3 - side], scalar(0, node.dtype)
            return kept + apply("select", *operands)


@spelling
def joined_identity(speller, node):
    """A reduction takes a few more terms, which change nothing."""
    if node.kind == "reduce" and is_float(node.dtype):
        x, dim = speller.array(node.args[0]), speller.rng.choice(node.dims)
        extra = broadcast(scalar(identity(node.op, node.dtype), x.type), x[along(dim, slice(3))].shape)
        return reduce(node.op, np.concatenate(speller.shuffled([x, extra]), dim), node.dims)


@spelling
def slice_of_a_join(speller, node):
    if node.kind == "map" and is_float(node.dtype) and (dims := long_dims(node.shape)):
        dim = speller.rng.choice(dims)
        longer = [
            np.concatenate([x, np.ones_like(x[along(dim, slice(1))])], dim) for x in speller.operands(node)
        ]
        return speller.like(node, longer)[along(dim, slice(-1))]


# One-hot for gather


@spelling
def one_hot(speller, node):
    """The programs' indices are never negative."""
    if node.kind != "gather":
        return None
    table, (*places,) = speller.array(node.args[0]), map(speller.position, node.args[1:])
    if places.count(None) != 1:
        return None
    dim, rank = places.index(None), len(node.shape)
    index, at = speller.under_views(node.args[1 + dim], tuple(axes(rank)), node.shape)
    varying = {axis for each in at for axis in each.axes}
    index = view(speller.array(index), [n if d in varying else 1 for d, n in enumerate(node.shape)], at)
    hot = index[..., None] == add_node(
        replace(node, kind="iota", dtype="int64", shape=table.shape[dim:][:1], args=())
    )
    places[dim] = axes(rank + 1)[-1]
    used = {axis for each in places for axis in each.axes}
    rows = view(table, [n if d in used else 1 for d, n in enumerate((*node.shape, table.shape[dim]))], places)
    match speller.rng.randrange(3):
        case 0:
            return np.einsum("...k,...k->...", cast(hot, table.type), rows)
        case 1:
            return (rows * hot).sum(-1)
    return np.where(hot, rows, 0).sum(-1)


def respelled(graph, seed, most=3):
    """The graph with up to `most` of its nodes spelled otherwise, and the identities that did that."""
    rng, used = random.Random(f"{graph.name} {seed}"), []
    wanted = rng.randint(1, most)
    for name in rng.choices(list(IDENTITIES), k=20):
        if len(used) < wanted and (other := with_one(graph, IDENTITIES[name], rng)):
            graph = other[0]
            used.append(f"{name} at {other[1]}")
    return graph, used


def with_one(graph, change, rng):
    for chosen in rng.sample(range(len(graph.kn)), len(graph.kn)):
        speller, changed = Speller(graph.kn, rng), []

        def add(kn, id, node, speller=speller, chosen=chosen, changed=changed):
            own = kn.add(node)
            other = change(speller, speller.node(own)) if id == chosen and node.args else None
            if other is None or other.id == own:
                return own
            changed.append(f"{node.op if node.kind == 'map' else node.kind} {id}")
            return other.id

        with speller:
            speller.label = graph.name
            copy = graph.copied_into(speller.kn, add=add)
        if changed:
            return copy.pruned(), changed[0]
    return None
