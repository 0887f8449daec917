"""The gradient of a scan is a scan in reverse.

That one carries only the gradients of the states, and stacks them. With those and the stacked states, the
steps no longer depend on each other, so all other gradients are taken for all the steps at once. That of a
weight is then one large product, not a state of the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from pysuper.errors import Error
from pysuper.frontend import scanning
from pysuper.frontend.autodiff.variables import array_of, new_variable, substituted
from pysuper.frontend.batching import batched, copied
from pysuper.frontend.primitives import broadcast, scalar, state, step_slice
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir.records import STEP_INPUTS, Node
from pysuper.ir.recurrence import Recurrence, step_nodes
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import reachable

Gradients = Callable[[Sequence[Traced], Sequence[Traced], Sequence[Traced]], list[Traced]]


def transposed_scan(
    nodes: Mapping[int, Node], seeds: Mapping[int, Traced], active: Collection[int], gradients: Gradients
) -> Iterator[tuple[int, Traced]]:
    """From the gradients of some results of one loop, to those of the nodes outside that it reads."""
    loop = Recurrence.of(nodes[min(seeds)])
    length, inside = array_of(loop.steps).shape[0], step_nodes(nodes)
    by_value = [(nodes[id].args[1], seed) for id, seed in seeds.items() if nodes[id].kind == "scan"]
    at_end = {nodes[id].args[1]: seed for id, seed in seeds.items() if nodes[id].kind == "last"}
    carries = {id: next for id, next in loop.carries if is_float(nodes[id].dtype)}
    ends = [*carries.values(), *(id for id, _ in by_value)]
    used = reachable(nodes, ends, lambda id: id not in inside or nodes[id].kind in STEP_INPUTS)  # type: ignore[arg-type]
    if any(nodes[id].has_sized_index for id in used if id in inside):
        raise Error("a scan whose step slices by a Dim cannot be differentiated; give that axis a fixed size")
    olds = {id: add_node(loop.stacked(id)) for id, _ in loop.carries}

    values = {id: step_slice(olds[id]) if id in olds else array_of(id) for id in {*used, *olds}}
    for id in used:
        if id in inside and nodes[id].kind not in STEP_INPUTS:
            values[id] = copied(id, nodes[id], [values[arg] for arg in nodes[id].args])
    zeros = {id: scalar(0, nodes[id].dtype, array_of(id).shape) for id in carries}
    later = [state(at_end.get(id, zeros[id]), slot) for slot, id in enumerate(carries)]
    earlier = gradients(
        [values[id] for id in ends],
        [*later, *(step_slice(x) for _, x in by_value)],
        [values[id] for id in carries],
    )
    firsts, stacks = scanning.results(
        length, list(zip(later, earlier, strict=True)), later, not loop.reversed
    )
    yield from ((nodes[id].args[0], each) for id, each in zip(carries, firsts, strict=True))

    read = [nodes[id].args[0] if nodes[id].kind == "slice" else id for id in used]
    variables = {
        id: new_variable(array_of(id)) for id in dict.fromkeys(read) if id in active and id not in inside
    }
    for id, source in zip(used, read, strict=True):
        if id in olds:
            values[id] = olds[id]
        elif source not in inside:
            values[id] = variables[source] if source in variables else array_of(source)
        else:
            args = nodes[id].args
            values[id] = batched(
                id, nodes[id], [values[x] for x in args], [x in inside for x in args], array_of(id).shape
            )
    results = [broadcast(values[id], (length, *array_of(id).shape)) for id in ends]
    found = gradients(results, [*stacks, *(seed for _, seed in by_value)], list(variables.values()))
    yield from zip(variables, substituted(found, {x.id: id for id, x in variables.items()}), strict=True)
