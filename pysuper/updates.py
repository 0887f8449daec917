"""The outputs of a stage that are written into its inputs.

The search and the verifier see such an output as an array of its own: the new values, each under a `put`
that says where it goes. Only the kernel writes them there. A stage's graph holds its `update` nodes without
users, and its last outputs are theirs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pysuper._core import CyKNGraph
from pysuper.records import Node, Value


class Update(NamedTuple):
    id: int
    node: Node
    output: int  # the stage's buffer that stands for the new values
    table: int  # the stage's buffer that they are written into


def updates_of(stage: CyKNGraph) -> list[Update]:
    nodes = {id: node for id in range(len(stage)) if (node := stage.node(id)).kind == "update"}
    first = len(stage.inputs) + len(stage.outputs) - len(nodes)
    return [
        Update(id, node, output, stage.inputs.index(stage.memory_of(id)))
        for output, (id, node) in enumerate(nodes.items(), first)
    ]


def unwrapped(id: int, values: Sequence[Value] | Sequence[Node]) -> tuple[int, ...]:
    """What lies under some `put`s, and then their places, as an update's operands list them."""
    places = []
    while (values[id].kind, values[id].op) == ("map", "put"):
        place, id = values[id].args
        places.append(place)
    return id, *places
