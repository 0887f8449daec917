"""Remembers which arrays were put together from equal pieces, by joins or by assignments.

The graph has only selects for these. Reading a piece back gives the piece itself, so `h[t] = f(h[t - 1])`
is the same recurrence as with a variable, and a rolled loop can take the place of all the pieces.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Cell = tuple[int, ...]
Box = Sequence[int | range]  # for each dimension of an array

FEWEST_STEPS = 12  # a shorter loop, or join, is left as it was written


class Ruling(NamedTuple):
    """How one dimension is divided among the pieces."""

    origin: int
    width: int
    is_kept: bool  # the pieces have this dimension


class Row(NamedTuple):
    """Pieces that are evenly spaced along one dimension."""

    dim: int
    box: list[range]  # what they fill
    pieces: list[int]


@dataclass(eq=False)
class Assembly:
    """Writes of pieces into the cells of a grid, in order. A node stands for the first so many."""

    base: int | None  # what the other cells hold; a join has none
    grid: tuple[Ruling, ...]
    in_place: bool = False
    writes: list[tuple[Cell, int]] = field(default_factory=list)
    cells: dict[Cell, int] = field(default_factory=dict)  # after the last write
    unwritten: dict[Cell, int] = field(default_factory=dict)  # the base's pieces, for some cells
    made: list[range] = field(default_factory=list)  # the nodes that were added to put it together

    @property
    def is_long(self) -> bool:
        return len(self.cells) >= FEWEST_STEPS

    def write(self, cell: Cell, piece: int) -> None:
        self.writes.append((cell, piece))
        self.cells[cell] = piece

    def cell_around(self, box: Box) -> Cell | None:
        """The one cell that holds all of a box."""
        cell = []
        for entry, (origin, width, _) in zip(box, self.grid, strict=True):
            ends = [entry] if isinstance(entry, int) else [*entry[:1], *entry[-1:]]
            if len(found := {(each - origin) // width for each in ends}) != 1:
                return None
            cell.append(found.pop())
        return tuple(cell)

    def rows(self, count: int) -> Iterator[Row]:
        """All the pieces after `count` writes, along the dimension that has the most."""
        cells = self.unwritten | dict(self.writes[:count])
        dim = max(range(len(self.grid)), key=lambda dim: len({cell[dim] for cell in cells}))
        lines = defaultdict[Cell, list[Cell]](list)
        for cell in sorted(cells):
            lines[cell[:dim] + cell[dim + 1 :]].append(cell)
        for line in lines.values():
            while line:
                step = line[1][dim] - line[0][dim] if line[1:] and self.grid[dim].width == 1 else 1
                length = next(
                    (at for at, cell in enumerate(line) if cell[dim] != line[0][dim] + at * step), len(line)
                )
                starts = [x.origin + at * x.width for at, x in zip(line[0], self.grid, strict=True)]
                box = [range(start, start + x.width) for start, x in zip(starts, self.grid, strict=True)]
                box[dim] = range(starts[dim], starts[dim] + length * step * self.grid[dim].width, step)
                yield Row(dim, box, [cells[cell] for cell in line[:length]])
                line = line[length:]


class Assemblies(dict[int, tuple[Assembly, int]]):
    """By node: its assembly, and the number of writes that it has had."""

    def latest(self, id: int) -> Assembly | None:
        """The node's, if nothing has been written into that since."""
        assembly, count = self.get(id, (None, 0))
        return assembly if assembly and count == len(assembly.writes) else None

    def note_assignment(
        self, result: int, table: int, box: Box, piece: int, made: range, in_place: bool
    ) -> None:
        if not all(isinstance(each, int) or (each.step == 1 and each) for each in box):
            return
        grid = tuple(
            Ruling(0, 1, False) if isinstance(x, int) else Ruling(x.start % len(x), len(x), True) for x in box
        )
        assembly = self.latest(table)
        if not assembly or assembly.base is None or (assembly.grid, assembly.in_place) != (grid, in_place):
            assembly = Assembly(table, grid, in_place)
        assembly.write(assembly.cell_around(box) or (), piece)
        self._note(result, assembly, made)

    def note_join(
        self, result: int, dim: int, parts: Sequence[int], shapes: Sequence[tuple[int, ...]], made: range
    ) -> None:
        """The first part may be an earlier join, which then grows."""
        if len(set(shapes[1:])) != 1 or not all(shapes[1]):
            return
        grid = tuple(Ruling(0, extent, True) for extent in shapes[1])
        assembly = self.latest(parts[0])
        if shapes[0] == shapes[1]:
            assembly = Assembly(None, grid)
        elif assembly and assembly.base is None and assembly.grid == grid:
            parts = parts[1:]
        else:
            return
        for part in parts:
            assembly.write(tuple(len(assembly.writes) * (each == dim) for each in range(len(grid))), part)
        self._note(result, assembly, made)

    def _note(self, result: int, assembly: Assembly, made: range) -> None:
        assembly.made.append(made)
        self[result] = assembly, len(assembly.writes)
