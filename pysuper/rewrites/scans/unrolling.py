"""Writes a scan's steps out, so that each can be launches of its own."""

from __future__ import annotations

import math

from pysuper.frontend.traced import Traced, numpy
from pysuper.ir.records import STEP_INPUTS
from pysuper.rewrites.scans.loops import Loop, LoopRewriter

FEW_STEPS = 4
MOST_LARGE_STEPS = 128
LARGE_PRODUCT = 1 << 28  # multiplications, for which it may pay to have all of the GPU
MOST_NODES = 1 << 16


class UnrolledScans(LoopRewriter):
    """One block runs all the steps of its part of the state. A large product may be faster on many."""

    name = "unroll a scan"

    def is_worth_trying(self, loop: Loop, step: list[int]) -> bool:
        return loop.length <= FEW_STEPS or (
            loop.length <= MOST_LARGE_STEPS and any(map(self._is_large_product_with_weights, step))
        )

    def _is_large_product_with_weights(self, id: int) -> bool:
        node = self.node(id)
        if node.kind != "contract" or all(map(self.is_in_step, node.args)):
            return False
        pairs = zip(node.args, node.labels, strict=False)
        extents = {x: n for arg, own in pairs for x, n in zip(own, self.node(arg).shape, strict=True)}
        return math.prod(extents.values()) >= LARGE_PRODUCT

    def results(self, loop: Loop) -> tuple[dict[int, Traced], dict[int, Traced]] | None:
        wanted = [*loop.carries.values(), *loop.stacked]
        step = self.step_of(wanted)
        if not 0 < loop.length * len(step) <= MOST_NODES or not self.is_worth_trying(loop, step):
            return None
        outside = {x for id in step for x in self.node(id).args} | {*wanted}
        states, rows = {id: self.array(self.node(id).args[0]) for id in loop.carries}, []
        order = -1 if loop.reversed else 1
        for at in range(loop.length)[::order]:
            values = {id: self.array(id) for id in outside} | states
            for id in step:
                node = self.node(id)
                if node.kind == "slice":
                    values[id] = values[node.args[0]][at, ...]
                elif node.kind not in STEP_INPUTS:
                    values[id] = self.like(node, [values[arg] for arg in node.args])
            states = {id: values[next] for id, next in loop.carries.items()}
            rows.append(values)
        return states, {id: numpy.stack([each[id] for each in rows[::order]]) for id in loop.stacked}


class AllUnrolled(UnrolledScans):
    """The last resort, for a step that no block can hold."""

    def is_worth_trying(self, loop: Loop, step: list[int]) -> bool:
        return True
