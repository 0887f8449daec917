"""Finds the masks of a graph under which a reduction's terms add nothing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pysuper.frontend.primitives import axes
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.ir.terms import Indices

FEWEST_KEYS = 256  # below which a loop has too few tiles to skip
DEEPEST = 100  # maps and views in a row, of a mask or between it and its product
_MAKE_GAPS = ("or", "not", "xor", "eq", "ne", "mod", "select")


@dataclass(frozen=True)
class Mask:
    """A boolean over some array's axes, which is reduced along `key`."""

    condition: int
    index: Indices  # of the condition
    keeps_if: bool
    shape: tuple[int, ...]
    key: int
    rows: tuple[int, ...]  # the axes along which a product reuses its operand that has the keys


@dataclass(frozen=True)
class Site:
    """A node that is `fill` wherever its mask hides it."""

    node: int
    fill: float
    product: int | None  # whose result is masked


def find_masks(nodes: Sequence[Node]) -> dict[Mask, list[Site]]:
    """All but those that are plain bounds on positions, which the search reads by itself."""
    found = defaultdict[Mask, list[Site]](list)
    if any(node.dtype == "bool" and max(node.shape, default=0) >= FEWEST_KEYS for node in nodes):
        for mask, site in _Finder(nodes).masks():
            found[mask].append(site)
    return found


class _Finder:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.users = nodes, defaultdict[int, list[int]](list)
        self.depth: list[float] = []  # infinite if it needs floats, and so perhaps the product itself
        self.is_irregular: list[bool] = []
        for id, node in enumerate(nodes):
            for arg in node.args:
                self.users[arg].append(id)
            is_cheap = not is_float(node.dtype) and node.kind not in ("update", "contract")
            self.depth.append(
                1 + max((self.depth[x] for x in node.args), default=0) if is_cheap else math.inf
            )
            is_own = node.op in _MAKE_GAPS or (node.kind in ("input", "array") and not node.dim)
            self.is_irregular.append(is_own or any(self.is_irregular[arg] for arg in node.args))

    def masks(self) -> Iterator[tuple[Mask, Site]]:
        for id, node in enumerate(self.nodes):
            if node.kind != "map" or not is_float(node.dtype) or not all(node.shape):
                continue
            for condition, index, keeps_if, kept, fill in self._spellings(node):
                is_plain = not self.is_irregular[condition] and keeps_if
                if is_plain or self.depth[condition] > DEEPEST:
                    continue
                keys = [key for key in self._reduced_dims(id) if node.shape[key] >= FEWEST_KEYS]
                for key in keys:
                    product, rows = self._product(kept, key)
                    yield Mask(condition, index, keeps_if, node.shape, key, rows), Site(id, fill, product)
                if keys:
                    break

    def _spellings(self, node: Node) -> Iterator[tuple[int, Indices, bool, int, float]]:
        """`where(mask, x, fill)`, `x + where(mask, 0, -inf)` and `x * mask`."""
        whole = tuple(axes(len(node.shape)))
        if node.op == "select":
            for keeps_if, (kept, other) in ((True, node.args[1:]), (False, node.args[:0:-1])):
                if (fill := self._number(other)) in (0, -math.inf) and self._number(kept) is None:
                    yield node.args[0], whole, keeps_if, kept, fill or 0
        for kept, other in (node.args, node.args[::-1]) if node.op in ("add", "mul") else ():
            id, index = self._under_views(other, whole)
            source = self.nodes[id]
            if node.op == "mul" and source.dtype == "bool":
                yield id, index, True, kept, 0
            elif node.op == "add" and source.op == "select":
                branches = list(map(self._number, source.args[1:]))
                if branches.count(-math.inf) == 1:
                    yield source.args[0], index, branches[1] == -math.inf, kept, -math.inf

    def _number(self, id: int) -> float | None:
        return self.nodes[id].scalar if self.nodes[id].kind == "scalar" else None

    def _under_views(self, id: int, index: Indices) -> tuple[int, Indices]:
        """And under casts to floats. A view that pads is not looked into."""
        while True:
            node = self.nodes[id]
            if node.kind == "view":
                spans = zip(node.index, self.nodes[node.args[0]].shape, strict=True)
                if any((span := x.range(node.shape))[0] < 0 or span[1] >= extent for x, extent in spans):
                    return id, index
                index = tuple(each.substitute(index) for each in node.index)
            elif node.op != "cast" or not is_float(node.dtype):
                return id, index
            id = node.args[0]

    def _reduced_dims(self, id: int) -> list[int]:
        """The one dimension that the first reduction of a node, or of its maps, removes.

        Then any other that a product of them sums, as those of a backward pass sum the rows.
        """
        waiting, found = {id}, list[int]()
        for _ in range(DEEPEST):
            if not waiting:
                break
            waiting.remove(source := min(waiting))
            for user in self.users.get(source, ()):
                node = self.nodes[user]
                if node.kind == "contract" or (node.kind == "reduce" and not found):
                    *operands, kept = node.einsum_labels
                    own = operands[node.args.index(source)]
                    dims = [dim for dim, label in enumerate(own) if label not in kept]
                    if len(dims) != 1 and not found:
                        return []
                    found += dims if len(dims) == 1 and dims[0] not in found else []
                elif node.kind == "map":
                    waiting.add(user)
        return found

    def _product(self, id: int, key: int) -> tuple[int | None, tuple[int, ...]]:
        """The largest that a node is a map of, and its rows."""
        waiting, products = {id: axes(len(self.nodes[id].shape))}, dict[int, list[Index]]()
        for _ in range(DEEPEST):
            if not waiting:
                break
            index, node = waiting.pop(id := max(waiting)), self.nodes[id]
            if node.kind == "view":
                waiting[node.args[0]] = [each.substitute(index) for each in node.index]
            elif node.kind == "map":
                waiting |= {arg: index for arg in node.args if is_float(self.nodes[arg].dtype)}
            elif node.kind == "contract" and any(key in each.axes for each in index):
                products[id] = index
        if not products:
            return None, ()
        id = max(products, key=lambda each: math.prod(self.nodes[each].shape))
        *operands, result = self.nodes[id].labels
        walked = dict(zip(result, products[id], strict=True))
        sides = [
            {axis for label in each if label in walked for axis in walked[label].axes} for each in operands
        ]
        keys, others = sides if key in sides[0] else sides[::-1]
        return id, tuple(sorted(others - keys))
