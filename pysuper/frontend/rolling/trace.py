"""The nodes that have been traced, as rolling compares them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from pysuper.frontend.assemblies import Assembly
from pysuper.frontend.recording import Recording
from pysuper.ir._core import Index
from pysuper.ir.records import SCANS, STEP_INPUTS, Node
from pysuper.ir.specs import is_float

MOST_UNWRITTEN = 4
COMMUTATIVE = ("add", "mul", "max", "min", "and", "or", "xor", "eq", "ne")


class Entry(NamedTuple):
    node: Node
    form: (
        int  # equal where nodes differ only in their operands, in a view's offsets or in a constant's values
    )
    args: tuple[int, ...]  # in an order that does not depend on which was traced first, where it is free
    offsets: tuple[int, ...]
    is_position: bool  # an integer or a test that no data decides
    is_in_step: bool  # of a scan that the program wrote as one


class Trace(dict[int, Entry]):
    """By id. A node is read when it is first asked for."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.kn, self.assemblies = recording.kn, recording.assemblies
        self.long_assemblies = [*{each: None for each, _ in self.assemblies.values() if each.is_long}]
        self._forms: dict[Hashable, int] = {}
        for each in self.long_assemblies:
            self._complete(each)
        self._length = len(self.kn)

    def _complete(self, assembly: Assembly) -> None:
        """If a loop writes all but a few cells, what those hold may be its first states."""
        if assembly.base is None or assembly.in_place or any(each.origin for each in assembly.grid):
            return
        shape, grid = self.kn.node(assembly.base).shape, assembly.grid
        counts = [extent // each.width for extent, each in zip(shape, grid, strict=True)]
        if math.prod(counts) - len(assembly.cells) > MOST_UNWRITTEN:
            return
        for cell in set(itertools.product(*map(range, counts))) - assembly.cells.keys():
            kept = map(Index.axis, itertools.count())
            index = [
                (next(kept) if x.is_kept else Index()) + at * x.width
                for at, x in zip(cell, grid, strict=True)
            ]
            like = self.kn.node(assembly.writes[0][1])
            piece = Node(
                "view", shape=like.shape, sizes=like.sizes, args=(assembly.base,), index=tuple(index)
            )
            assembly.unwritten[cell] = self.kn.add(piece.but(name=self.kn.node(assembly.base).name))

    def __missing__(self, id: int) -> Entry:
        node = self.kn.node(id)
        args, kind = node.args, node.kind
        offsets = tuple([each.constant for each in node.index])
        moves = tuple([each + -each.constant for each in node.index])
        key = kind, node.op, node.dtype, node.shape, node.sizes, node.dims, node.labels, moves, len(args)
        is_position = kind not in ("input", "array", "state") and not is_float(node.dtype)
        is_in_step = kind in STEP_INPUTS
        for arg in args:
            if arg in self or arg not in self.assemblies:  # those chains are deep
                is_position &= (operand := self[arg]).is_position
                is_in_step |= operand.is_in_step and kind not in SCANS
            else:
                is_position = False
        if kind == "map" and node.op in COMMUTATIVE and self[args[0]].form > self[args[1]].form:
            args = args[::-1]
        form = self._forms.setdefault(key, len(self._forms))
        entry = self[id] = Entry(node, form, args, offsets, is_position, is_in_step)
        return entry

    def work(self) -> list[int]:
        """The nodes that compute, in the order of the program.

        Views, constants and positions are left out, since a step may find them made already.
        """
        skipped = {id for each in self.long_assemblies for ids in each.made for id in ids}
        entries = ((id, self[id]) for id in range(self._length) if id not in skipped)
        return [id for id, x in entries if x.args and x.node.kind != "view" and not x.is_position]

    def under_views(self, id: int) -> int:
        while self[id].node.kind == "view":
            id = self[id].args[0]
        return id

    def sources(self, view: Node, id: int) -> Iterator[int]:
        """The nodes of which `id` may be such a view. Views of views and of scalars have been folded."""
        node, like = self[id].node, self[view.args[0]].node
        if node.kind == "scalar":
            candidates = [self.kn.add(node.but(shape=like.shape, sizes=like.sizes))]
        elif node.kind == "view":
            candidates = [node.args[0], *self._views.get((node.args[0], like.shape), ())]
        else:
            candidates = self._views.get((id, like.shape), [])
        for each in candidates:
            own = self[each].node
            if (own.shape, own.sizes) == (like.shape, like.sizes) and self.kn.add(
                view.but(args=(each,))
            ) == id:
                yield each

    @functools.cached_property
    def _views(self) -> dict[tuple[int, tuple[int, ...]], list[int]]:
        """By their source and shape."""
        views = defaultdict(list)
        for id, entry in self.items():
            if entry.node.kind == "view":
                views[entry.args[0], entry.node.shape].append(id)
        return views
