"""Puts a barrier before each access to shared memory that conflicts with one since the last barrier."""

from __future__ import annotations

from dataclasses import dataclass

from pysuper.codegen.loop_ir.nodes import Allocation, Barrier, Block, Call, If, Loop, Statement, statements_of
from pysuper.codegen.loop_ir.program import LoopProgram

_FENCE = "ps::fence_for_wgmmas"


@dataclass(frozen=True)
class _Pending:
    """The accesses since the last barrier."""

    reads: frozenset[Allocation] = frozenset()
    writes: frozenset[Allocation] = frozenset()

    def conflicts_with(self, statement: Statement) -> bool:
        changed, touched = (*statement.writes, *statement.fills), self.reads | self.writes
        overwrites = any(a.overlaps(b) for a in changed for b in touched)
        return overwrites or any(a.overlaps(b) for a in statement.reads for b in self.writes)

    def after(self, statement: Statement) -> _Pending:
        reads, writes = (
            [each for each in accessed if not each.has_own_barriers]
            for accessed in (statement.reads, (*statement.writes, *statement.completes))
        )
        return _Pending(self.reads.union(reads), self.writes.union(writes))

    def __or__(self, other: _Pending) -> _Pending:
        return _Pending(self.reads | other.reads, self.writes | other.writes)


def insert_barriers(program: LoopProgram) -> None:
    _insert(program.body, _Pending())


def _insert(block: Block, pending: _Pending) -> _Pending:
    items, block.items = block.items, []
    for item in items:
        if isinstance(item, Barrier):
            _fence(block, pending)
            pending = _Pending()
        elif isinstance(item, Loop):
            # An iteration follows the code before the loop or another iteration, and there may be none.
            pending |= _insert(item, pending | _insert(item, pending))
        elif isinstance(item, If) and item.is_blockwide:
            pending |= _insert(item, pending)
        elif isinstance(item, Block) and item.is_uniform:
            pending = _insert(item, pending)
        else:
            if any(map(pending.conflicts_with, statements_of(item))):
                _fence(block, pending)
                block.add(Barrier())
                pending = _Pending()
            for statement in statements_of(item):
                pending = pending.after(statement)
        block.add(item)
    return pending


def _fence(block: Block, pending: _Pending) -> None:
    """Before a barrier, each thread passes what it wrote for wgmma on to the asynchronous proxy."""
    is_there = any(isinstance(each, Call) and each.function == _FENCE for each in block.items[-1:])
    if not is_there and any(each.needs_fence for each in pending.writes):
        block.call(_FENCE)
