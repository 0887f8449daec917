"""What a picture shows, apart from how it looks: panels of boxes and arrows. Its strings are plain text."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Layout takes more than linear time, and nobody reads a larger picture.
MOST_BOXES = 240  # in a panel
MOST_LENGTH = 1000  # of its arrows together, in rows
MOST_PANELS = 16

Style = Literal["device", "output", "shared", "registers", "operator", "accumulator", "kernel", "composite"]
TIMES = " \N{MULTIPLICATION SIGN} "


@dataclass(frozen=True, eq=False)
class Group:
    """A frame around some boxes of a panel: a loop, or a named operator."""

    title: str
    details: Sequence[str] = ()
    parent: Group | None = None


@dataclass(frozen=True)
class Box:
    style: Style
    title: str
    details: Sequence[str] = ()
    group: Group | None = None


@dataclass
class Panel:
    """One graph. It keeps its first boxes, and counts the rest."""

    title: str
    details: Sequence[str] = ()
    boxes: dict[Hashable, Box] = field(default_factory=dict)
    arrows: dict[tuple[Hashable, Hashable], bool] = field(default_factory=dict)  # whether each is dashed
    left_out: int = 0
    rows: dict[Hashable, int] = field(default_factory=dict)  # roughly; a box that reads none has no row yet
    length: int = 0  # of all arrows, in rows

    def add(
        self, key: Hashable, box: Box, sources: Iterable[Hashable] = (), dashed: Collection[Hashable] = ()
    ) -> None:
        if key not in self.boxes and (len(self.boxes) >= MOST_BOXES or self.length > MOST_LENGTH):
            self.left_out += 1
            return
        self.boxes[key] = box
        if drawn := [each for each in (*sources, *dashed) if each in self.boxes]:
            row = self.rows[key] = 1 + max(self.rows.get(each, 0) for each in drawn)
            for source in drawn:
                self.arrows[source, key] = source in dashed
                self.length += row - self.rows.setdefault(source, row - 1)


@dataclass(frozen=True)
class Diagram:
    title: str
    panels: Sequence[Panel]  # the kernel graph is the first
    subtitle: str = ""


def extents(shape: Iterable[object]) -> str:
    return TIMES.join(map(str, shape)) or "scalar"


def tensor(shape: Iterable[object], dtype: object) -> str:
    return f"{extents(shape)}  {dtype}"
