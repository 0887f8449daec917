"""Starts the loads of unwritten arrays before the wait for the previous kernel.

    for stage:                          for stage: copy(w)
      copy(x); copy(w); commit    =>    wait_for_previous_kernel
                                        for stage: copy(x); commit

The early copies join the first group that is committed, so every wait that covered them still does. A TMA
load shares its mbarrier with the other loads of its slot, so it stays, and its box is prefetched into L2.
So is the first iteration of a loop that loads straight to registers.

Whatever this pass does not understand stays after the wait. Every block waits before it ends: the next kernel
waits only for this one, and relies on that for all before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from pysuper.codegen.loop_ir import nodes
from pysuper.codegen.loop_ir.nodes import Assign, Block, Call, Define, Exit, For, If, Statement, statements_of
from pysuper.codegen.loop_ir.program import EarlyStart, LoopProgram
from pysuper.codegen.loop_ir.simplify import all_uses, without_unused

Item = Statement | Block


def hand_over(*, waits: bool = True, releases: bool = False) -> list[Item]:
    """The release follows the wait, so that no more than two kernels of a chain run at once."""
    calls = {"ps::wait_for_previous_kernel": waits, "ps::release_next_kernel": releases}
    return [Call(function) for function, is_wanted in calls.items() if is_wanted]


def load_early(program: LoopProgram) -> None:
    if not (start := program.early_start):
        return
    roles: list[Block] = [each for each in program.body.items if isinstance(each, If) and each.splits_roles]
    common = Block(items=[each for each in program.body.items if each not in roles])
    if not roles or all_uses(common) & start.arrays or any(isinstance(each, Exit) for each in _walk(common)):
        roles = []
    for block in roles or [program.body]:
        resizing = list(takewhile(_resizes_registers, block.items))  # a whole warp must run it together
        items = block.items[len(resizing) :]
        early, late = _Partition(start).of(items)
        wait = hand_over(releases=start.releases)
        block.items = [*resizing, *early, *_prefetches(late, start), *wait, *late]


class _Partition:
    """Divides the straight code at a kernel's start into what can precede the wait, and the rest."""

    def __init__(self, start: EarlyStart) -> None:
        self._unwritten = start.unwritten
        self._unknown = set(start.arrays)  # before the wait; so is a loaded value, since using it stalls
        self._pinned: set[str] = set()  # what stays behind uses their present values

    def of(self, items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
        early, late = list[Item](), list[Item]()
        for position, item in enumerate(items):
            has_else = any(isinstance(each, If) and each.is_else for each in items[position + 1 :][:1])
            if isinstance(item, Exit) and not late and not item.uses & self._unknown:
                early += [If(item.conditions, items=hand_over()), item]
            elif has_else or not all(map(_is_straight, _walk(Block(items=[item])))):
                return early, [*late, *items[position:]]
            elif isinstance(item, Block):
                for each in item.statements():  # in an unrolled loop, each also precedes those above it
                    if not self._is_load(each) and not isinstance(each, Define):
                        self._leave(each)
                loads, rest = self._split(item)
                early += without_unused([loads])
                late += without_unused([rest])
            elif self._take_load(item) or self._is_arithmetic(item):
                early.append(item)
            else:
                self._leave(item)
                late.append(item)
        return early, late

    def _split(self, block: Block) -> tuple[Block, Block]:
        """Its loads and the rest. Both get the definitions that can be repeated."""
        loads, rest = replace(block, items=[]), replace(block, items=[])
        is_known = not block.uses & self._unknown
        self._pinned |= block.uses
        for item in block.items:
            if is_known and isinstance(item, Block):
                for part, inner in zip((loads, rest), self._split(item), strict=True):
                    part.add(inner)
            elif is_known and isinstance(item, Statement) and self._take_load(item):
                loads.add(item)
            elif is_known and isinstance(item, Define) and not item.uses & self._unknown:
                self._pinned |= item.uses
                loads.add(item)
                rest.add(replace(item))
            else:
                self._leave(rest.add(item))
        return loads, rest

    def _is_load(self, statement: Statement) -> bool:
        moves_data = isinstance(statement, Assign) or bool(statement.fills)
        return moves_data and not statement.is_producer and bool(statement.uses & self._unwritten)

    def _take_load(self, statement: Statement) -> bool:
        is_ready = statement.uses & self._unknown <= self._unwritten
        if taken := self._is_load(statement) and is_ready and self._pinned.isdisjoint(statement.defines):
            self._unknown.update(statement.defines)
        return taken

    def _is_arithmetic(self, statement: Statement) -> bool:
        is_pure = bool(statement.defines) and not statement.fills and not statement.uses & self._unknown
        return is_pure and self._pinned.isdisjoint(statement.defines)

    def _leave(self, item: Item) -> None:
        self._pinned |= all_uses(item)
        for statement in statements_of(item):
            self._unknown.update(statement.defines)


def _prefetches(items: Sequence[Item], start: EarlyStart) -> list[Item]:
    """A copy of the code that only prefetches the first tiles of unwritten arrays."""
    code = Block(items=list(items))
    looped = {each for loop in _walk(code) if isinstance(loop, For) for each in loop.statements()}
    loads = {
        each
        for each in code.statements()
        if (_loads_box(each) or (isinstance(each, nodes.LoadGlobal) and each in looped))
        and each.uses & start.unwritten
    }
    possible = {each for each in loads if _stands_alone(_slice(code, {each}), start)}
    if not possible:
        return []
    sliced = _slice(code, possible)
    if loops := [each for each in _walk(sliced) if isinstance(each, For)]:
        sliced.items.insert(0, Define("int", {start.counter: str(start.trips)}))
    for loop in loops:
        loop.condition = f"{start.counter} > 0 && {loop.condition}"
        if not any(isinstance(each, For) for each in _walk(loop)):
            loop.steps = [*loop.steps, Assign(start.counter, "-1", "+")]
    return [nodes.Scope(items=sliced.items)]


def _slice(code: Block, loads: set[Statement]) -> Block:
    """Prefetches in place of the loads, and whatever defines a variable that they use."""
    needed: set[str] = set()

    def visit(block: Block) -> Block:
        kept: list[Item] = []
        for item in reversed(block.items):
            if isinstance(item, Block):
                if not (inner := visit(item)).items:
                    continue
                kept.insert(0, inner)
            elif isinstance(item, Exit) and kept:
                kept = [If([f"!({' && '.join(item.conditions)})"], items=kept)]
            elif item in loads and isinstance(item, Call):
                kept.insert(0, Call("ps::prefetch_box", item.arguments[2:]))
            elif item in loads and isinstance(item, nodes.LoadGlobal):
                kept.insert(0, Call("ps::prefetch", item.place))
            elif not needed.isdisjoint(item.defines):
                kept.insert(0, replace(item))
            else:
                continue
            needed.update(kept[0].uses)
        return replace(block, items=kept)

    while True:
        known, sliced = len(needed), visit(code)
        if len(needed) == known:
            return sliced


def _stands_alone(sliced: Block, start: EarlyStart) -> bool:
    """Whether it reads no memory, and changes only variables of its own."""
    items = [each for each in _walk(sliced) if not getattr(each, "function", "").startswith("ps::prefetch")]
    steps = [step for each in items if isinstance(each, For) for step in each.steps]
    statements = [*steps, *(each for each in items if isinstance(each, Statement))]
    declared = {name for each in items for name in each.declares}
    return (
        not any(each.uses & start.arrays or (isinstance(each, If) and each.is_else) for each in items)
        and all(_is_straight(each) and not each.fills for each in statements)
        and all(declared.issuperset(each.defines) for each in statements)
    )


def _is_straight(item: Item) -> bool:
    """Whether a copy into shared memory can move above it."""
    if isinstance(item, nodes.Loop | nodes.Barrier | nodes.WaitCopies | Exit):
        return False
    return (
        not item.is_else
        if isinstance(item, If)
        else isinstance(item, Block) or not (item.reads or item.writes)
    )


def _resizes_registers(item: Item) -> bool:
    return isinstance(item, Call) and item.function.startswith(("ps::shrink_registers", "ps::grow_registers"))


def _loads_box(statement: Statement) -> bool:
    return isinstance(statement, Call) and statement.function.startswith("ps::load_box")


def _walk(block: Block) -> Iterator[Item]:
    for item in block.items:
        yield item
        if isinstance(item, Block):
            yield from _walk(item)
