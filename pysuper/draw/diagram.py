"""What a picture shows, apart from how it looks: panels of boxes and arrows. Its strings are plain text."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Layout takes more than linear time, and nobody reads a larger picture.
MOST_BOXES = 240  # in a panel
MOST_ARROWS = 2 * MOST_BOXES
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
    """One graph. It keeps its first boxes and arrows, and counts the rest."""

    title: str
    details: Sequence[str] = ()
    boxes: dict[Hashable, Box] = field(default_factory=dict)
    arrows: dict[tuple[Hashable, Hashable], bool] = field(default_factory=dict)  # whether each is dashed
    left_out: int = 0

    def add(self, key: Hashable, box: Box, sources: Iterable[Hashable] = ()) -> None:
        if key in self.boxes or len(self.boxes) < MOST_BOXES:
            self.boxes[key] = box
        else:
            self.left_out += 1
        for source in sources:
            self.connect(source, key)

    def connect(self, source: Hashable, target: Hashable, *, dashed: bool = False) -> None:
        if source not in self.boxes or target not in self.boxes:
            return
        if len(self.arrows) < MOST_ARROWS:
            self.arrows.setdefault((source, target), dashed)
        else:
            self.left_out += 1


@dataclass(frozen=True)
class Diagram:
    title: str
    panels: Sequence[Panel]  # the kernel graph is the first
    subtitle: str = ""


def extents(shape: Iterable[object]) -> str:
    return TIMES.join(map(str, shape)) or "scalar"


def tensor(shape: Iterable[object], dtype: object) -> str:
    return f"{extents(shape)}  {dtype}"
