"""Writes runs of scalar operators as formulas, so that `exp(s - m)` is one box and not two."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

LONGEST_PART = 22  # characters of a formula that may stand inside another
MINUS = "\N{MINUS SIGN}"

EITHER, BOTH, COMPARISON, SUM, PRODUCT, SIGN, ATOM = range(7)  # how tightly each binds
INFIX = {
    "add": (" + ", SUM),
    "sub": (f" {MINUS} ", SUM),
    "mul": (" \N{MIDDLE DOT} ", PRODUCT),
    "div": (" / ", PRODUCT),
    "eq": (" == ", COMPARISON),
    "ne": (" \N{NOT EQUAL TO} ", COMPARISON),
    "lt": (" < ", COMPARISON),
    "le": (" \N{LESS-THAN OR EQUAL TO} ", COMPARISON),
    "and": (" and ", BOTH),
    "or": (" or ", EITHER),
}
REDUCTIONS = {"add": "sum", "mul": "prod"}


class Term(NamedTuple):
    text: str
    sources: tuple[Hashable, ...] = ()  # the boxes that it reads
    binding: int = ATOM

    @property
    def is_short(self) -> bool:
        return len(self.text) <= LONGEST_PART

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def number(value: float) -> Term:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    text = text.replace("inf", "\N{INFINITY}").replace("e-0", "e-").replace("e+0", "e")
    return Term(text.replace("-", MINUS), binding=SIGN if text.startswith("-") else ATOM)


def call(name: str, operands: Sequence[Term]) -> Term:
    return Term(f"{name}({', '.join(each.text for each in operands)})", _sources(operands))


def mapped(op: str, dtype: str, operands: Sequence[Term]) -> Term:
    first, last, sources = operands[0], operands[-1], _sources(operands)
    if op == "neg":
        return Term(MINUS + first.within(ATOM), sources, SIGN)
    if op == "mul" and first == last:
        return Term(first.within(ATOM) + "\N{SUPERSCRIPT TWO}", sources, SIGN)
    if op not in INFIX:
        return call({"cast": dtype, "select": "where"}.get(op, op), operands)
    sign, binding = INFIX[op]
    if op in ("add", "eq", "ne") and not first.sources:  # a constant reads better last
        first, last = last, first
    left = first.within(binding + (binding == COMPARISON))
    return Term(left + sign + last.within(binding + 1), sources, binding)


def reduced(op: str, *operands: Term) -> Term:
    return call(REDUCTIONS.get(op, op), operands)


def _sources(operands: Sequence[Term]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(source for each in operands for source in each.sources))
