"""Cuts a graph at its composites, into pieces that run in order and meet in device memory.

Before each composite comes a piece that makes its inputs, and a last piece makes the remaining outputs. A
value inside one piece that a later one needs is stored as well. Where that cannot be, because the kernel is
the user's, the later piece computes it again from what is stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pysuper._core import CyKNGraph
from pysuper.arrays import is_float, row_major
from pysuper.graph import Graph
from pysuper.plan import Role, Slot
from pysuper.records import Buffer, Composite, Node
from pysuper.walks import between, nodes_of, reachable


@dataclass(frozen=True, eq=False)
class Piece:
    graph: CyKNGraph
    inputs: tuple[int, ...]  # slots
    outputs: tuple[int, ...]
    origins: dict[int, int]  # the whole graph's id for each of its nodes
    composite: Composite | None


def buffer_of(node: Node) -> Buffer:
    return Buffer(node.name, node.dtype, node.shape, node.strides or row_major(node.shape), node.alignment)


def subgraph(
    nodes: Sequence[Node], inputs: Sequence[tuple[int, Buffer]], outputs: Sequence[tuple[int, str]]
) -> tuple[CyKNGraph, dict[int, int]]:
    """The graph that makes nodes in these dtypes from others in these buffers; and its nodes' origins."""
    graph, ids, origins = CyKNGraph(), dict[int, int](), dict[int, int]()

    def add(origin: int, node: Node) -> int:
        origins.setdefault(id := graph.add(node), origin)
        return id

    for id, buffer in inputs:
        node = Node("input", buffer.dtype, buffer.shape, strides=buffer.strides, alignment=buffer.alignment)
        given = add(id, replace(node, name=buffer.name))
        ids.setdefault(id, add(id, Node("map", nodes[id].dtype, args=(given,), op="cast")))
    for id in between(nodes, ids, (id for id, _ in outputs)):
        ids[id] = add(id, replace(nodes[id], args=tuple(ids[arg] for arg in nodes[id].args)))
    for id, dtype in outputs:
        graph.mark_output(add(id, Node("map", dtype, args=(ids[id],), op="cast")))
    return graph, origins


class Division:
    def __init__(self, graph: Graph) -> None:
        self.slots: list[Slot] = []
        self.pieces: list[Piece] = []
        self._nodes = nodes = nodes_of(graph.kn)
        self._held = {id: self._add_slot(buffer_of(nodes[id]), "input", id) for id in graph.kn.inputs}
        self.constants = {
            id: self._add_slot(buffer_of(node), "constant", id)
            for id, node in enumerate(nodes)
            if node.kind == "array"
        }
        self._unwritten = {
            self._add_slot(Buffer(f"out{number}", each.dtype, each.shape, each.strides), "output", id): id
            for number, (id, each) in enumerate(zip(graph.kn.outputs, graph.outputs, strict=True))
        }
        self._users: list[list[int]] = [[] for _ in nodes]
        for id, node in enumerate(nodes):
            for arg in node.args:
                self._users[arg].append(id)
        self._done: set[int] = set()
        self._awaited = {id for each in graph.composites if each.is_given for id in each.inputs}
        self._exposed = {
            id for each in graph.composites if each.external for id in each.inputs + each.outputs
        }
        for composite in sorted(graph.composites, key=lambda each: min(each.outputs)):
            self._make(
                id for id in self._needs(composite) if id not in self._held and id not in self.constants
            )
            if composite.is_given:
                self._add_piece(composite.inputs, composite.outputs, composite)
            else:
                self._make(composite.outputs, composite)
        self._make(self._unwritten.values())

    def _add_slot(self, buffer: Buffer, role: Role, id: int) -> int:
        self.slots.append(Slot(buffer, role, id))
        return len(self.slots) - 1

    def _needs(self, composite: Composite) -> list[int]:
        """A kernel of pysuper's reads through views, and makes its own constants."""
        if composite.is_given:
            return list(composite.inputs)
        sources = reachable(self._nodes, composite.inputs, lambda id: self._nodes[id].kind != "view")
        return [id for id in sources if self._nodes[id].args and self._nodes[id].kind != "view"]

    def _make(self, wanted: Iterable[int], composite: Composite | None = None) -> None:
        if not (roots := list(dict.fromkeys(wanted))):
            return
        ids = reachable(self._nodes, roots, self._held.__contains__)
        costly: set[int] = set()  # cheaper to store than to compute again
        for id in (id for id in ids if id not in self._held):
            node = self._nodes[id]
            if node.kind in ("reduce", "contract") or costly.intersection(node.args):
                costly.add(id)
        self._done.update(ids)
        shared = [
            id for id in sorted(costly) if self._nodes[id].kind != "view" and self._is_needed_later(id, roots)
        ]
        self._add_piece([id for id in ids if id in self._held], [*roots, *shared], composite)

    def _is_needed_later(self, id: int, stored: Sequence[int]) -> bool:
        """By itself or through a view."""
        if id in self._unwritten.values() or any(user not in self._done for user in self._users[id]):
            return True
        views = (user for user in self._users[id] if self._nodes[user].kind == "view" and user not in stored)
        return any(self._is_needed_later(view, stored) for view in views)

    def _add_piece(self, inputs: Sequence[int], results: Sequence[int], composite: Composite | None) -> None:
        reads = [self._held.get(id, self.constants.get(id, -1)) for id in inputs]
        self._done.update(between(self._nodes, inputs, results))
        is_external = bool(composite and composite.external)
        writes = [slot for id in dict.fromkeys(results) for slot in self._destinations(id, is_external)]
        graph, origins = subgraph(
            self._nodes,
            [(id, self.slots[slot].buffer) for id, slot in zip(inputs, reads, strict=True)],
            [(self.slots[slot].node, self.slots[slot].buffer.dtype) for slot in writes],
        )
        self.pieces.append(Piece(graph, tuple(reads), tuple(writes), origins, composite))

    def _destinations(self, id: int, is_external: bool) -> list[int]:
        """The outputs that a value is, and the slot from which later pieces read it."""
        node = self._nodes[id]
        slots = [slot for slot, output in self._unwritten.items() if output == id]
        if is_external:  # it writes one row-major array
            slots = [slot for slot in slots if self.slots[slot].buffer.strides == row_major(node.shape)][:1]
        for slot in slots:
            del self._unwritten[slot]
        if id in self._held or (slots and id not in self._awaited and not self._is_needed_later(id, ())):
            return slots
        buffer = Buffer(f"tmp{len(self.slots)}", self._stored_dtype(id), node.shape, row_major(node.shape))
        if not slots or replace(self.slots[slots[0]].buffer, name=buffer.name) != buffer:
            slots.insert(0, self._add_slot(buffer, "workspace", id))
        self._held[id] = slots[0]
        return slots

    def _stored_dtype(self, id: int) -> str:
        """16 bits are enough for what only the tensor cores read, and outside code expects them."""
        dtype = self._nodes[id].dtype
        return (
            dtype
            if not is_float(dtype) or id in self._exposed or self._feeds_only_products(id)
            else "float32"
        )

    def _feeds_only_products(self, id: int) -> bool:
        kinds = ((user, self._nodes[user].kind) for user in self._users[id])
        return all(
            kind == "contract" or (kind == "view" and self._feeds_only_products(user)) for user, kind in kinds
        )
