"""Words a diagram in Graphviz's language. Its strings go only into labels, and through `_text`."""

from __future__ import annotations

import html
import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pysuper.draw.diagram import MOST_PANELS, Box, Diagram, Group, Panel, Style

FONT = "Helvetica,Arial,sans-serif"
INK, FAINT = "#1b2430", "#566170"
LONGEST_TEXT = 160
WIDEST_BOX = 36  # characters
LONGEST_ROW = 9  # boxes, from which a lone kernel graph runs down the page


class Look(NamedTuple):
    meaning: str
    fill: str
    border: str
    style: str = "filled"
    pen: float = 0.9
    ink: str = INK
    faint: str = FAINT


# Square corners are memory, and round ones are work. The hues stay apart for colour-blind readers.
LOOKS: dict[Style, Look] = {
    "device": Look("device memory", "#dcebf9", "#3d7ab5"),
    "output": Look("output, in device memory", "#b3d3f1", "#1d548a", pen=1.6),
    "shared": Look("shared memory", "#fde7c2", "#cc8410"),
    "registers": Look("registers", "#ffffff", "#8791a0", "filled,rounded"),
    "operator": Look("operator", "#ffffff", "#8791a0", "filled,rounded"),
    "accumulator": Look("accumulator", "#d7f0e3", "#1f8a5f", "filled,rounded", 1.6),
    "kernel": Look("kernel", "#2f3d52", "#2f3d52", "filled,rounded", ink="#ffffff", faint="#d3dae5"),
    "composite": Look("composite", "#ece2f7", "#7a52ad", "filled,rounded", 1.6),
}


def source(diagram: Diagram, *, downward: bool | None = None) -> str:
    """Graphs run down the page, side by side. A short one that is alone runs from left to right."""
    panels = diagram.panels[:MOST_PANELS]
    if downward is None:
        downward = len(panels) > 1 or max(panels[0].rows.values(), default=0) >= LONGEST_ROW
    numbers, columns = (
        itertools.count(),
        len(panels) if len(panels) < 4 else math.ceil(math.sqrt(len(panels))),
    )
    lines = [
        f'graph [rankdir={"TB" if downward else "LR"}, pack=8, packmode="array_tlu{columns}", pad=0.1, '
        f'nodesep=0.16, ranksep=0.3, nslimit=20, fontname="{FONT}", labelloc=t, labeljust=l, '
        f"label={_heading(diagram, narrow=downward and len(panels) == 1)}]",
        f'node [shape=box, fontname="{FONT}", fontsize=11, margin="0.08,0.04", width=0.4, height=0.3]',
        f'edge [color="{FAINT}", penwidth=0.8, arrowsize=0.55]',
        *(line for order, panel in enumerate(panels) for line in _panel(panel, order, numbers)),
    ]
    return "\n".join(["digraph pysuper {", *_indented(lines), "}\n"])


def _panel(panel: Panel, order: int, numbers: Iterator[int]) -> list[str]:
    names = {key: f"n{next(numbers)}" for key in panel.boxes}
    contents: dict[Group | None, list[str | Group]] = {None: []}

    def members(group: Group | None) -> list[str | Group]:
        if group and group not in contents:
            members(group.parent).append(group)
        return contents.setdefault(group, [])

    def body(group: Group | None) -> Iterator[str]:
        for member in contents[group]:
            if isinstance(member, str):
                yield member
            else:
                look = 'style="rounded,dashed,filled", color="#8791a0", fillcolor="#eef1f5", margin=7'
                yield from _cluster(
                    next(numbers), look, _caption(member.title, member.details, 10), list(body(member))
                )

    for key, box in panel.boxes.items():
        members(box.group).append(f"{names[key]} [{_box(box)}]")
    arrows = [
        f"{names[first]} -> {names[second]}" + " [style=dashed]" * dashed
        for (first, second), dashed in panel.arrows.items()
    ]
    read = {first for first, _ in panel.arrows}
    last = [names[key] for key, box in panel.boxes.items() if box.style == "output" and key not in read]
    arrows += [f"{{rank=max; {'; '.join(last)}}}"] * (len(last) > 1)
    rest = [f"{panel.left_out:,} more boxes are not drawn"] if panel.left_out else []
    look = f'style="rounded,filled", color="#c3cad4", fillcolor="#fafbfc", margin=10, sortv={order}'
    caption = _caption(panel.title, [*panel.details, *rest], 12)
    return _cluster(next(numbers), look, caption, [*body(None), *arrows])


def _cluster(number: int, look: str, label: str, lines: Sequence[str]) -> list[str]:
    return [f"subgraph cluster_{number} {{", *_indented([f"graph [{look}, label={label}]", *lines]), "}"]


def _box(box: Box) -> str:
    look = LOOKS[box.style]
    lines = [_font(each, 11, look.ink) for each in _wrapped(box.title)]
    if box.style in ("device", "output", "kernel", "composite"):
        lines = [f"<b>{each}</b>" for each in lines]
    lines += [_font(line, 9, look.faint) for each in box.details for line in _wrapped(each)]
    return (
        f'style="{look.style}", fillcolor="{look.fill}", color="{look.border}", penwidth={look.pen}, '
        f"label={_table([f'<td>{each}</td>' for each in lines])}"
    )


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text[: LONGEST_TEXT + 1], WIDEST_BOX, break_on_hyphens=False, max_lines=5) or [""]


def _caption(title: str, details: Sequence[str], size: int, legend: Sequence[str] = ()) -> str:
    lines = [f"<b>{_font(title, size, INK)}</b>"] if title else []
    lines += [_font(each, max(9, size - 4), FAINT) for each in details if each]
    return _table([f'<td align="left">{each}</td>' for each in [*lines, *legend]])


def _heading(diagram: Diagram, narrow: bool) -> str:
    used = {box.style for panel in diagram.panels[:MOST_PANELS] for box in panel.boxes.values()}
    keys = [
        f'<td bgcolor="{look.fill}" color="{look.border}" border="1" width="14"></td>'
        f'<td align="left">{_font(look.meaning, 9, FAINT)}</td><td width="4"></td>'
        for style, look in LOOKS.items()
        if style in used and not (style == "operator" and "registers" in used)
    ]
    rows = [keys[start : start + 3] for start in range(0, len(keys), 3)] if narrow else [keys]
    legend = [_table(["".join(row) for row in rows], 'cellspacing="3" align="left"')[1:-1]] if keys else []
    more = len(diagram.panels) - MOST_PANELS
    rest = f"{more:,} more graphs are not drawn" if more > 0 else ""
    return _caption(diagram.title, [diagram.subtitle, rest], 15, legend)


def _table(rows: Sequence[str], layout: str = 'cellspacing="1"') -> str:
    cells = "".join(f"<tr>{row}</tr>" for row in rows or ["<td></td>"])
    return f'<<table border="0" cellpadding="0" {layout}>{cells}</table>>'


def _font(text: str, size: int, colour: str) -> str:
    return f'<font point-size="{size}" color="{colour}">{_text(text)}</font>'


def _text(text: str) -> str:
    r"""Even inside markup, Graphviz expands \N and the like."""
    text = text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "\N{HORIZONTAL ELLIPSIS}"
    printable = "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in text)
    return html.escape(printable, quote=False).replace("\\", "\\\\") or " "


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]
