"""Integer expressions over a kernel's variables, which know their ranges.

Addresses are built from these, so that questions about them are answered by algebra. With `j < 8`,
`(8 * q + j + 64) % 128` simplifies to `8 * ((q + 8) % 16) + j`: eight elements in a row, aligned to eight.
Division rounds down.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd

from pysuper.ir._core import Index

INT_MAX = 2**31 - 1
REMEMBERED = 1 << 12  # results of a pure function; a kernel asks for the same few hundred again and again


@dataclass(frozen=True)
class Var:
    name: str
    size: int  # it lies in [0, size)
    unrolled: bool = False  # the compiler sees a constant

    @property
    def span(self) -> tuple[int, int]:
        return 0, self.size - 1

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset([self])

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Division:
    dividend: Expr  # never negative, so C++ rounds it down too
    divisor: int
    remainder: bool

    @property
    def span(self) -> tuple[int, int]:
        low, high = self.dividend.span
        return (0, self.divisor - 1) if self.remainder else (low // self.divisor, high // self.divisor)

    @property
    def variables(self) -> frozenset[Var]:
        return self.dividend.variables

    def __str__(self) -> str:
        return f"{self.dividend.grouped} {'%' if self.remainder else '/'} {self.divisor}"


Atom = Var | Division


@dataclass(frozen=True)
class Expr:
    """A constant plus multiples of atoms. Equal sums compare equal."""

    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.constant, self.terms))

    def __add__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            return Expr(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return Expr(self.constant + other.constant, self.terms or other.terms)
        merged = dict(self.terms)
        for atom, factor in other.terms:
            merged[atom] = merged.get(atom, 0) + factor
        terms = sorted((term for term in merged.items() if term[1]), key=lambda t: (-abs(t[1]), str(t[0])))
        return Expr(self.constant + other.constant, tuple(terms))

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __mul__(self, by: int) -> Expr:
        if by == 1:
            return self
        return Expr(self.constant * by, tuple((atom, factor * by) for atom, factor in self.terms if by))

    def __floordiv__(self, divisor: int) -> Expr:
        return self._divide(divisor)[0]

    def __mod__(self, divisor: int) -> Expr:
        return self._divide(divisor)[1]

    @lru_cache(REMEMBERED)  # noqa: B019
    def _divide(self, divisor: int) -> tuple[Expr, Expr]:
        # Write self as unit * high + low with 0 <= low < unit: then `low` cannot change the quotient.
        for unit in sorted(
            {divisor, *(gcd(factor, divisor) for _, factor in self.terms)} - {1}, reverse=True
        ):
            high, low = self._in_units(unit)
            if low.span[1] < unit:
                quotient, remainder = high._divide(divisor // unit)
                return quotient, remainder * unit + low
        if divisor == 1:
            return self, Expr()
        whole, rest = self._in_units(divisor)
        return whole + _division(rest, divisor, remainder=False), _division(rest, divisor, remainder=True)

    def _in_units(self, unit: int) -> tuple[Expr, Expr]:
        """(high, low) such that self is unit * high + low, and the least `low` lies in [0, unit)."""
        low = Expr(self.constant, tuple(term for term in self.terms if term[1] % unit))
        carry = low.span[0] // unit
        high = Expr(carry, tuple((atom, factor // unit) for atom, factor in self.terms if factor % unit == 0))
        return high, low - carry * unit

    @cached_property
    def span(self) -> tuple[int, int]:
        """Inclusive bounds."""
        low = high = self.constant
        for atom, factor in self.terms:
            ends = atom.span
            low += ends[factor < 0] * factor
            high += ends[factor > 0] * factor
        return low, high

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(each for atom, _ in self.terms for each in atom.variables)

    @property
    def possible_bits(self) -> int:
        """A mask of the bits that can be set, in an expression that is never negative."""
        if any(factor < 0 for _, factor in self.terms) or self.constant < 0:
            return -1
        mask = self.constant
        for atom, factor in self.terms:
            own = (1 << (atom.span[1] * factor).bit_length()) - (factor & -factor)
            if mask & own:
                return (1 << self.span[1].bit_length()) - 1
            mask |= own
        return mask

    def is_multiple_of(self, unit: int) -> bool:
        return gcd(self.constant, *(factor for _, factor in self.terms)) % unit == 0

    def independent_of(self, other: Expr) -> bool:
        return not self.variables & other.variables

    def falls_with(self, other: Expr) -> bool:
        """Whether it surely never grows with the variable `other`."""
        return all(
            isinstance(atom, Var) and factor < 0
            for atom, factor in self.terms
            if atom.variables & other.variables
        )

    def substitute(self, replace: Callable[[Var], Expr]) -> Expr:
        result = Expr(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Var):
                result += replace(atom) * factor
            else:
                result += atom.dividend.substitute(replace)._divide(atom.divisor)[atom.remainder] * factor
        return result

    def replace(self, old: Expr, new: Expr | int) -> Expr:
        """Puts `new` for the variable `old`."""
        return self.substitute(lambda var: Expr() + new if var in old.variables else Expr(0, ((var, 1),)))

    def evaluate(self, values: Mapping[str, int]) -> int:
        """Variables that are not named count as zero."""
        result = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, Var):
                result += values.get(atom.name, 0) * factor
            else:
                result += divmod(atom.dividend.evaluate(values), atom.divisor)[atom.remainder] * factor
        return result

    def least(self, over: frozenset[Var]) -> Expr:
        """A lower bound that holds for all values of the variables `over`, in terms of the others."""
        bound = Expr(self.constant)
        for atom, factor in self.terms:
            if not atom.variables & over:
                bound += Expr(0, ((atom, factor),))
            elif isinstance(atom, Division) and not atom.remainder:
                sign = 1 if factor > 0 else -1
                bound += (atom.dividend * sign).least(over) * sign // atom.divisor * factor
            else:
                bound += atom.span[factor < 0] * factor
        return bound

    def split(self) -> tuple[Expr, Expr]:
        """The part that is computed at run time, and the part that unrolling makes a constant."""
        known = tuple(term for term in self.terms if all(each.unrolled for each in term[0].variables))
        return Expr(0, tuple(term for term in self.terms if term not in known)), Expr(self.constant, known)

    @cached_property
    def is_wide(self) -> bool:
        """Whether computing it needs 64 bits."""
        return abs(self.constant) + sum(abs(factor) * atom.span[1] for atom, factor in self.terms) > INT_MAX

    @property
    def grouped(self) -> str:
        """As an operand of a product."""
        simple = len(self.terms) + bool(self.constant) <= 1 and not str(self).startswith("-")
        return str(self) if simple else f"({self})"

    @cached_property
    def _text(self) -> str:
        suffix = "LL" if self.is_wide else ""
        parts = [
            (factor, str(atom) if abs(factor) == 1 and not suffix else f"{atom} * {abs(factor)}{suffix}")
            for atom, factor in self.terms
        ]
        if self.constant or not parts:
            parts.append((self.constant, f"{abs(self.constant)}{suffix}"))
        parts.sort(key=lambda part: part[0] < 0)
        text = "".join(f" {'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return text[3:] if text.startswith(" +") else f"-{text[3:]}"

    def __str__(self) -> str:
        return self._text


def _division(dividend: Expr, divisor: int, remainder: bool) -> Expr:
    inner = dividend.terms[0][0]
    if isinstance(inner, Division) and dividend == Expr(0, ((inner, 1),)):
        if not inner.remainder and not remainder:
            return inner.dividend // (inner.divisor * divisor)
        if inner.remainder and inner.divisor % divisor == 0:
            outer = inner.divisor // divisor
            return inner.dividend % divisor if remainder else inner.dividend // divisor % outer
    return Expr(0, ((Division(dividend, divisor, remainder), 1),))


def variable(name: str, size: int, unrolled: bool = False) -> Expr:
    return Expr(0, ((Var(name, size, unrolled), 1),)) if size > 1 else Expr()


def total(parts: Iterable[Expr]) -> Expr:
    return sum(parts, Expr())


def at_positions(index: Index, positions: Mapping[int, Expr]) -> Expr:
    """An index of the graph, with each axis at its position."""
    result = Expr(index.constant)
    for factor, kind, operand, divisor in index.terms:
        if kind == "axis":
            result += positions[operand] * factor
        else:
            dividend = at_positions(operand, positions)
            result += (dividend // divisor if kind == "//" else dividend % divisor) * factor
    return result


def not_negative(margin: Expr) -> str:
    """`margin >= 0` as people write it, with the unrolled part on the side of the limit."""
    varying, known = margin.split()
    if not varying.terms:
        varying, known = known - known.constant, Expr(known.constant)
    if all(factor < 0 for _, factor in varying.terms):
        return f"{varying * -1} < {known + 1}"
    return f"{varying} >= {known * -1}"


def conditions(margins: Iterable[Expr]) -> list[str]:
    """The tests that no margin is negative, less those that always pass."""
    return list(dict.fromkeys(not_negative(margin) for margin in margins if margin.span[0] < 0))
