"""Pictures of programs and results, and the HTML report. See docs/drawing.md.

A module for each kind of graph makes a `Diagram`; `dot` words it, and `drawing` has Graphviz lay it out.
"""

from pysuper.draw.drawing import Drawable, Drawing

__all__ = ["Drawable", "Drawing"]
