"""The run-time length of a scan. The steps past it are padding, and need not be taken."""

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.ir._core import Index
from pysuper.ir.dims import Size
from pysuper.ir.records import Loop


def run_time_length(program: AnalyzedProgram, loop: Loop) -> Index | None:
    """A size from which on no step changes a state, or stores anything inside a buffer."""
    values, step = program.values, Index.axis(loop.axes[0])
    nexts = {carry.state: values[carry.next] for carry in loop.carries}
    masks = {x.args[0] if x.op == "select" and x.args[2] == state else None for state, x in nexts.items()}
    if len(masks) != 1 or (mask := masks.pop()) is None or values[mask].op != "lt":
        return None
    position, size = values[mask].args
    dim = program.loads[size].buffer.dim if size in program.loads else None
    if not dim or (values[position].kind, values[position].index) != ("position", (step,)):
        return None
    length = program.sizes.index(Size.of(dim.name))
    stores = (number for number, store in enumerate(program.stores) if loop.axes[0] in store.axes)
    return length if all(length - 1 - step in program.edges(number) for number in stores) else None
