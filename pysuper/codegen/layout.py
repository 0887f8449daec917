"""Layouts: which thread holds which element of a tile, and in which register.

A coordinate along an axis is a mixed-radix number, and each of its digits is either a digit of the thread's
number or a digit of a register index. An axis of 64 spread as (2 registers, 4 lanes, 8 registers) puts
coordinate `r % 2 + 2 * (lane % 4) + 8 * (r / 2)` in register `r`: the columns of a tensor-core accumulator.

Each axis has its own register index, so a tile is an array with one dimension an axis, and broadcasting
drops dimensions. Threads that differ only in digits that no axis uses hold copies.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from pysuper.codegen.expr import Expr, total, variable

LANES = 32
LANE = variable("lane", LANES)
WARP = variable("warp", 32)


class Digit(NamedTuple):
    size: int
    thread: int = 0  # its weight in the thread's number, or 0 for a digit of the register index

    @property
    def of_thread(self) -> Expr:
        return (LANE // self.thread if self.thread < LANES else WARP // (self.thread // LANES)) % self.size


@dataclass(frozen=True)
class Spread:
    """The digits of one axis, least significant first. No digit straddles lanes and warps."""

    digits: tuple[Digit, ...]

    @staticmethod
    def of(digits: Iterable[Digit]) -> Spread:
        """Merges neighbours, so that equal spreads compare equal."""
        merged: list[Digit] = []
        for digit in digits:
            if merged and digit.thread == merged[-1].thread * merged[-1].size != LANES:
                merged[-1] = Digit(merged[-1].size * digit.size, merged[-1].thread)
            elif digit.size > 1:
                merged.append(digit)
        return Spread(tuple(merged))

    @property
    def registers(self) -> int:
        return prod(digit.size for digit in self.digits if not digit.thread)

    @property
    def run(self) -> int:
        """How many neighbouring elements a thread holds."""
        return self.digits[0].size if self.digits and not self.digits[0].thread else 1

    def coordinate(self, register: Expr) -> Expr:
        result, weight = Expr(), 1
        for digit in self.digits:
            result += (digit.of_thread if digit.thread else register % digit.size) * weight
            register //= 1 if digit.thread else digit.size
            weight *= digit.size
        return result


@dataclass(frozen=True)
class Layout:
    spreads: tuple[tuple[int, Spread], ...] = ()  # by axis, in order

    @staticmethod
    def of(spreads: Mapping[int, Spread]) -> Layout:
        return Layout(tuple(sorted(spreads.items())))

    def __getitem__(self, axis: int) -> Spread:
        return dict(self.spreads)[axis]

    def __or__(self, other: Layout) -> Layout:
        return Layout.of(dict(self.spreads + other.spreads))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, _ in self.spreads)

    @property
    def registers(self) -> int:
        """How many elements a thread holds."""
        return prod(spread.registers for _, spread in self.spreads)

    @property
    def thread_digits(self) -> list[Digit]:
        digits = (digit for _, spread in self.spreads for digit in spread.digits if digit.thread)
        return sorted(digits, key=lambda digit: digit.thread)

    @property
    def warp_digits(self) -> list[Digit]:
        return [digit for digit in self.thread_digits if digit.thread >= LANES]

    @property
    def lane_bits(self) -> list[int]:
        """The bits of the lane's number that tell elements apart."""
        lanes = [digit for digit in self.thread_digits if digit.thread < LANES]
        return [digit.thread << bit for digit in lanes for bit in range(digit.size.bit_length() - 1)]

    def only(self, axes: Collection[int]) -> Layout:
        return Layout(tuple(each for each in self.spreads if each[0] in axes))

    def coordinates(self, point: Mapping[int, Expr]) -> dict[int, Expr]:
        """Where in the tile the register at `point` lies."""
        return {axis: spread.coordinate(point[axis]) for axis, spread in self.spreads}

    def first_copy(self, threads: int) -> list[str]:
        """Conditions that hold in one of the threads that hold each element."""
        unused, weight = [], 1
        for digit in [*self.thread_digits, Digit(1, threads)]:
            for end in (min(digit.thread, LANES), digit.thread):
                if end > weight:
                    unused.append(Digit(end // weight, weight))
                    weight = end
            weight *= digit.size
        return [f"{total(digit.of_thread for digit in unused)} == 0"] if unused else []


class Dealer:
    """Builds a layout by dealing out the digits of the thread's number, least significant first."""

    def __init__(self, tiles: Mapping[int, int], threads: int) -> None:
        self.left = dict(tiles)
        self._threads = threads
        self._weight = 1
        self._digits: dict[int, list[Digit]] = {axis: [] for axis in tiles}

    def give(self, axis: int, digit: Digit) -> None:
        self._digits[axis].append(digit)
        self.left[axis] //= digit.size

    def lanes(self, axis: int, most: int = LANES) -> int:
        """Gives the axis as many lanes as it can take, up to `most`, and says how many that was."""
        return self._deal(axis, gcd(most, max(LANES // self._weight, 1)))

    def warps(self, axis: int, most: int = 0) -> int:
        self._weight = max(self._weight, LANES)
        return self._deal(axis, gcd(most, self._threads // self._weight))

    def _deal(self, axis: int, available: int) -> int:
        size = gcd(available, self.left[axis])
        self.give(axis, Digit(size, self._weight))
        self._weight *= size
        return size

    def finish(self) -> Layout:
        """What is left of each axis goes to registers."""
        return Layout.of({a: Spread.of([*digits, Digit(self.left[a])]) for a, digits in self._digits.items()})


def coalesced(tiles: Mapping[int, int], run: int, threads: int, reduced: Sequence[int] = ()) -> Layout:
    """Neighbouring lanes hold neighbouring runs of elements. `tiles` lists the axes fastest first.

    Warps go to `reduced` axes last, since a reduction across warps needs shared memory.
    """
    dealer = Dealer(tiles, threads)
    for axis in list(tiles)[:1]:
        dealer.give(axis, Digit(gcd(run, tiles[axis])))
    for axis in tiles:
        dealer.lanes(axis)
    for axis in sorted(tiles, key=lambda axis: axis in reduced):
        dealer.warps(axis)
    return dealer.finish()
