"""The report of a search as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer

from pysuper.devices import Device
from pysuper.draw import drawing, launches
from pysuper.draw.diagram import MOST_PANELS, Diagram, Panel
from pysuper.draw.roofline import roofline
from pysuper.report import Report, counted, size
from pysuper.version import __version__

if TYPE_CHECKING:
    from pysuper.graph import Graph
    from pysuper.runtime.executable import Executable

MOST_HIGHLIGHTED = 400_000  # characters of CUDA

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("pysuper.draw"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def page(graph: Graph, executable: Executable, report: Report, device: Device, cuda: str) -> str:
    """Without the draw extra it has everything but the pictures of graphs."""
    panels = launches.kernel_panels(executable)
    kernels = {each.entry: each for each in reversed(report.launches)}
    formatter = HtmlFormatter(nowrap=True, style="friendly")
    return _templates.get_template("page.html").render(
        report=report,
        version=__version__,
        before=_picture(graph.diagram().panels[:1], "before", downward=True),
        after=_picture([launches.launch_panel(executable, report)], "after", downward=True),
        kernels=[
            (kernels[entry], _picture(own, f"kernel{number}") if number < MOST_PANELS else None)
            for number, (entry, own) in enumerate(panels.items())
            if entry in kernels
        ],
        install=drawing.INSTALL,
        plot=roofline(graph.kn, report, device),
        cuda=Markup(pygments.highlight(cuda, CudaLexer(), formatter))
        if len(cuda) <= MOST_HIGHLIGHTED
        else cuda,
        cuda_lines=cuda.count("\n"),
        cuda_style=Markup("\n".join(formatter.get_token_style_defs(".cuda"))),
        counted=counted,
        size=size,
    )


def _picture(panels: Sequence[Panel], id: str, downward: bool = False) -> Markup | None:
    if not drawing.can_render():
        return None
    svg = drawing.Drawing(Diagram("", panels), downward=downward).svg
    return Markup(svg[svg.index("<svg") :].replace('<g id="', f'<g id="{id}-'))
