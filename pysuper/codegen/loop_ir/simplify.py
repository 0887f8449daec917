"""Passes that only serve a kernel's readers."""

from collections.abc import Sequence
from typing import TypeGuard

from pysuper.codegen.loop_ir.nodes import Assign, Block, Declare, Define, Scope, Statement, is_group, names_in
from pysuper.codegen.loop_ir.program import LoopProgram


def flatten(program: LoopProgram) -> None:
    """Removes the blocks that are empty, or that keep no variable to themselves."""
    _flatten(program.body)


def _flatten(block: Block) -> None:
    items, block.items = block.items, []
    for item in items:
        if isinstance(item, Block):
            _flatten(item)
        if isinstance(item, Block) and (is_group(item) or not item.items or _is_needless_scope(item)):
            block.items += item.items
        else:
            block.add(item)


def _is_needless_scope(block: Block) -> bool:
    (first, *others) = block.items
    return isinstance(block, Scope) and not others and isinstance(first, Statement) and not first.declares


def merge_declarations(program: LoopProgram) -> None:
    """Moves each declaration of a single variable down to its first use, if that assigns it."""
    _merge(program.body)


def _merge(block: Block) -> None:
    waiting: dict[str, Declare] = {}  # nothing has used them yet
    merged = set()
    for position, item in enumerate(block.items):
        if isinstance(item, Block):
            _merge(item)
        elif isinstance(item, Declare) and not item.shape:
            waiting[item.name] = item
        elif _initializes(item) and (declaration := waiting.get(item.target)):
            merged.add(declaration)
            block.items[position] = Define(declaration.type, {item.target: item.value}, reads=item.reads)
        for name in all_uses(item) if waiting else ():
            waiting.pop(name, None)
    block.items = [item for item in block.items if item not in merged]


def _initializes(statement: Statement) -> TypeGuard[Assign]:
    return (
        isinstance(statement, Assign)
        and not statement.operator
        and statement.target not in names_in(statement.value)
    )


def all_uses(item: Statement | Block) -> frozenset[str]:
    return item.uses.union(*map(all_uses, item.items)) if isinstance(item, Block) else item.uses


def without_unused(items: Sequence[Statement | Block]) -> list[Statement | Block]:
    """Drops the definitions that nothing after them uses, and the blocks that are then empty."""
    kept: list[Statement | Block] = []
    used: set[str] = set()
    for item in reversed(items):
        if isinstance(item, Block):
            item.items = without_unused(item.items)
            is_needed = bool(item.items)
        else:
            is_needed = not isinstance(item, Define) or not used.isdisjoint(item.declares)
        if is_needed:
            kept.append(item)
            used |= all_uses(item)
    return kept[::-1]
