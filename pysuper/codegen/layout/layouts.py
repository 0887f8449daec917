"""Layouts: which thread holds which element of a tile, and in which register.

A coordinate along an axis is a mixed-radix number, and each of its digits is either a digit of the thread's
number or a digit of a register index. An axis of 64 spread as (2 registers, 4 lanes, 8 registers) puts
coordinate `r % 2 + 2 * (lane % 4) + 8 * (r / 2)` in register `r`: the columns of a tensor-core accumulator.

Each axis has its own register index, so a tile is an array with one dimension an axis, and broadcasting
drops dimensions. Threads that differ only in digits that no axis uses hold copies.

Tiles that are only moved may have any sizes, such as rows of 9 vectors. Their digits need not be powers of
two, and the last pass along an axis may hang over the tile's end, where threads do nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from math import gcd, prod
from typing import NamedTuple

from pysuper.codegen.layout.expr import REMEMBERED, Expr, total, variable

LANES = 32
LANE = variable("lane", LANES)
MOST_THREADS = 1024


class Digit(NamedTuple):
    size: int
    thread: int = 0  # its weight in the thread's number, or 0 for a digit of the register index

    def of_thread(self, threads: int) -> Expr:
        return _digit_of_thread(self.size, self.thread, threads)


@cache
def _digit_of_thread(size: int, weight: int, threads: int) -> Expr:
    return thread_number(threads) // weight % size


def thread_number(threads: int) -> Expr:
    return variable("warp", threads // LANES) * LANES + LANE


@dataclass(frozen=True)
class Spread:
    """The digits of one axis, least significant first."""

    digits: tuple[Digit, ...]
    end: int = 0  # the tile, if the digits count further

    @staticmethod
    def of(digits: Iterable[Digit], end: int = 0) -> Spread:
        """Merges neighbours, so that equal spreads compare equal."""
        merged: list[Digit] = []
        for digit in digits:
            if merged and digit.thread == merged[-1].thread * merged[-1].size != LANES:
                merged[-1] = Digit(merged[-1].size * digit.size, merged[-1].thread)
            elif digit.size > 1:
                merged.append(digit)
        return Spread(tuple(merged), end if end < prod(digit.size for digit in merged) else 0)

    @property
    def registers(self) -> int:
        return prod(digit.size for digit in self.digits if not digit.thread)

    @property
    def run(self) -> int:
        """How many neighbouring elements a thread holds."""
        return self.digits[0].size if self.digits and not self.digits[0].thread else 1

    @lru_cache(REMEMBERED)  # noqa: B019
    def coordinate(self, register: Expr, threads: int) -> Expr:
        result, weight = Expr(), 1
        for digit in self.digits:
            result += (digit.of_thread(threads) if digit.thread else register % digit.size) * weight
            register //= 1 if digit.thread else digit.size
            weight *= digit.size
        return result

    def margin(self, register: Expr, threads: int) -> Expr:
        """Negative where a register lies past the tile's end."""
        return self.coordinate(register, threads) * -1 + self.end - 1 if self.end else Expr()

    @property
    def splits_warps(self) -> bool:
        """Whether some lanes of a warp can be past the tile's end while others are not."""
        margin = self.margin(variable("register", self.registers), MOST_THREADS)
        return bool(self.end) and not (margin // (self.end & -self.end)).independent_of(LANE)


@dataclass(frozen=True)
class Layout:
    spreads: tuple[tuple[int, Spread], ...] = ()  # by axis, in order
    # An instruction that wants some words in neighbouring registers names the axes that count them.
    word_order: tuple[int, ...] = field(default=(), compare=False)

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
    def by_run(self) -> list[int]:
        """The axes: first those with the most neighbours in a thread, then those in neighbouring lanes."""
        weights = {
            axis: [digit.thread for digit in spread.digits if digit.thread] for axis, spread in self.spreads
        }
        return sorted(self.axes, key=lambda axis: (-self[axis].run, min(weights[axis], default=MOST_THREADS)))

    @property
    def threads(self) -> int:
        """How many hold different elements."""
        return prod(digit.size for digit in self.thread_digits)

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
        return Layout(tuple(each for each in self.spreads if each[0] in axes), self.word_order)

    def coordinates(self, point: Mapping[int, Expr], threads: int = MOST_THREADS) -> dict[int, Expr]:
        """Where in the tile the register at `point` lies."""
        return {axis: spread.coordinate(point[axis], threads) for axis, spread in self.spreads}

    def first_copy(self, threads: int) -> list[str]:
        """Conditions that hold in one of the threads that hold each element."""
        unused, weight = [], 1
        for digit in self.thread_digits:
            unused.append(Digit(digit.thread // weight, weight).of_thread(threads))
            weight = digit.thread * digit.size
        between = [f"{total(unused)} == 0"] if total(unused).terms else []
        return [*between, f"threadIdx.x < {weight}"] if weight < threads else between

    def transposed(self) -> Transposed | None:
        """The layout after `movmatrix` has transposed each 8 x 8 matrix, if this one is made of them."""
        bits = {axis: _bits(spread) for axis, spread in self.spreads if not spread.end}
        rows = [axis for axis in bits if bits[axis][:1] == [Digit(2, 4)]]
        columns = [axis for axis in bits if bits[axis][:2] == [Digit(2), Digit(2, 1)]]
        if not rows or not columns or len(bits) < len(self.spreads):
            return None
        for digits in bits.values():
            digits[:] = [Digit(each.size, _TRANSPOSED.get(each.thread, each.thread)) for each in digits]
        bits[columns[0]][0] = Digit(2, 4)
        return Transposed(
            Layout.of({axis: Spread.of(digits) for axis, digits in bits.items()}), columns[0], rows[0]
        )


class Transposed(NamedTuple):
    layout: Layout
    before: int  # the axis along which a word held two elements
    pairs: int  # and along which it does now


_TRANSPOSED = {1: 8, 2: 16, 4: 0, 8: 1, 16: 2}  # the lane weight of each bit, before and after


def _bits(spread: Spread) -> list[Digit]:
    """The digits, with every factor of two by itself."""
    bits = []
    for size, thread in spread.digits:
        while size % 2 == 0:
            bits.append(Digit(2, thread))
            size, thread = size // 2, thread * 2
        if size > 1:
            bits.append(Digit(size, thread))
    return bits


class LayoutBuilder:
    """Builds a layout by assigning the digits of the thread's number, least significant first."""

    def __init__(self, tiles: Mapping[int, int], threads: int) -> None:
        self.left = dict(tiles)
        self._tiles = tiles
        self._threads = threads
        self._weight = 1
        self._digits: dict[int, list[Digit]] = {axis: [] for axis in tiles}

    def give(self, axis: int, digit: Digit) -> None:
        self._digits[axis].append(digit)
        self.left[axis] = -(-self.left[axis] // digit.size)

    def lanes(self, axis: int, most: int = LANES) -> int:
        """Gives the axis as many lanes as it can take, up to `most`, and says how many that was."""
        return self._assign(axis, gcd(most, max(LANES // self._weight, 1)))

    def warps(self, axis: int, most: int = 0) -> int:
        self._weight = max(self._weight, LANES)
        return self._assign(axis, gcd(most, self._threads // self._weight))

    def cover(self, axes: Sequence[int], least: int = 1) -> None:
        """Assigns the other threads in any numbers, for the fewest passes; `least` to the first axis."""
        counts = _covering(tuple(self.left[axis] for axis in axes), self._threads // self._weight, least)[1]
        for axis, count in zip(axes, counts, strict=True):
            self._take(axis, count)

    def _assign(self, axis: int, available: int) -> int:
        return self._take(axis, gcd(available, self.left[axis]))

    def _take(self, axis: int, size: int) -> int:
        self.give(axis, Digit(size, self._weight))
        self._weight *= size
        return size

    def finish(self) -> Layout:
        """What is left of each axis goes to registers."""
        rest = {axis: [*digits, Digit(self.left[axis])] for axis, digits in self._digits.items()}
        return Layout.of({axis: Spread.of(digits, self._tiles[axis]) for axis, digits in rest.items()})


@cache
def _covering(sizes: tuple[int, ...], threads: int, least: int = 1) -> tuple[float, tuple[int, ...]]:
    """The cost, in passes, and the threads for each size. Counts that keep addresses simple cost less."""
    if not sizes:
        return 1, ()
    size, most = sizes[0], min(sizes[0], threads)
    counts = {most, most // 8 * 8, *(count for count in range(1, most + 1) if size % count == 0)}
    choices = []
    for count in sorted((count for count in counts if count >= min(least, most)), reverse=True):
        cost, others = _covering(sizes[1:], threads // count)
        is_plain = count == size or count % 8 == 0 or 8 % count == 0
        cost *= -(-size // count) * (1 if is_plain else 1.3) * (1.1 if size % count else 1)
        choices.append((cost, (count, *others)))
    return min(choices, key=lambda choice: choice[0])


def coalesced(tiles: Mapping[int, int], run: int, threads: int, reduced: Collection[int] = ()) -> Layout:
    """Neighbouring lanes hold neighbouring runs of up to `run` elements. `tiles` is fastest first.

    Runs are shortened so that no thread idles. If the tiles have too few factors of two even then, the axes
    that are not `reduced` are covered by any numbers of threads.
    """
    first, shorter = list(tiles)[:1], run
    while shorter > 1 and prod(tiles.values()) % (shorter * gcd(threads, MOST_THREADS)):
        shorter //= 2
    even, uneven = LayoutBuilder(tiles, threads), LayoutBuilder(tiles, threads)
    for axis in first:
        even.give(axis, Digit(gcd(shorter, tiles[axis])))
        uneven.give(axis, Digit(gcd(run, tiles[axis])))
    for axis in tiles:
        even.lanes(axis)
    for axis in sorted(
        tiles, key=lambda axis: axis in reduced
    ):  # a reduction across warps needs shared memory
        even.warps(axis)
    if any(axis in reduced for axis in first):
        return even.finish()
    uneven.cover([axis for axis in tiles if axis not in reduced], least=8)

    def cost(layout: Layout) -> float:
        return layout.registers * (1 + 2 / min((layout[axis].run for axis in first), default=1))

    return min(even.finish(), uneven.finish(), key=cost)
