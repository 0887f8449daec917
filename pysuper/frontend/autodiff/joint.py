"""A program and its gradients as one *joint* graph, which is then cut into a forward and a backward pass.

    forward     the inputs                   ->  the outputs, and what else is saved
    backward    what is saved, cotangents    ->  the gradients

Any set of nodes may be saved that separates the gradients from the inputs. The backward pass computes the
rest again. `driver/saving.py` chooses the set.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from pysuper.errors import Error
from pysuper.frontend.autodiff.reverse import array_of, gradient_operands, gradients
from pysuper.frontend.autodiff.variables import inlined
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import add_node
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import SCANS, STEP_INPUTS, Node
from pysuper.ir.reference import live_nodes
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of, reachable


@dataclass(frozen=True)
class Joint:
    """After the program's inputs come the cotangents, and after its outputs the gradients."""

    graph: Graph
    variables: tuple[int, ...]  # the program's inputs that get a gradient
    results: tuple[int, ...]  # its outputs that have a cotangent

    @property
    def arguments(self) -> tuple[int, ...]:
        return self.graph.kn.inputs[: -len(self.results)]

    @property
    def cotangents(self) -> tuple[int, ...]:
        return self.graph.kn.inputs[-len(self.results) :]

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.graph.kn.outputs[: -len(self.variables)]

    @property
    def gradients(self) -> tuple[int, ...]:
        return self.graph.kn.outputs[-len(self.variables) :]


@dataclass(frozen=True)
class Passes:
    forward: Graph  # it returns the program's outputs, and then the other saved values
    backward: Graph  # it takes the saved values and then the cotangents
    saved: tuple[int, ...]  # each counts through the forward pass's inputs and then its outputs
    variables: tuple[int, ...]
    results: tuple[int, ...]

    def backward_from(self, results: Collection[int], variables: Collection[int]) -> Graph:
        """With the cotangents of only these results, and for only these variables.

        It is linear in the cotangents, so whatever depends on none but the absent ones is zero. A scan's
        state may get its first cotangent in a later step.
        """
        old, kn, ids = self.backward.kn, KernelGraph(), dict[int, int]()
        cotangents = dict(zip(self.results, old.inputs[len(self.saved) :], strict=True))
        present, zeros = {cotangents[each] for each in results}, set(cotangents.values())
        zeros -= present
        for id, node in live_nodes(old).items():
            if not present.isdisjoint(node.args):
                present.add(id)
            elif not zeros.isdisjoint(node.args) and node.kind not in (*STEP_INPUTS, *SCANS):
                zeros.add(id)
            ids[id] = kn.add(Node("scalar", node.dtype, node.shape) if id in zeros else _moved(node, ids))
        for variable, id in zip(self.variables, old.outputs, strict=True):
            if variable in variables:
                kn.mark_output(ids[id])
        return replace(self.backward, kn=kn).pruned()


def dependencies(graph: Graph, variables: Collection[int]) -> list[frozenset[int]]:
    """For each output, those of these inputs to which its gradient may pass."""
    found = {graph.kn.inputs[at]: frozenset([at]) for at in variables}
    for id, node in live_nodes(graph.kn).items():
        if is_float(node.dtype) and (fed := [found[arg] for arg in gradient_operands(node) if arg in found]):
            found[id] = fed[0].union(*fed[1:]) if len(fed) > 1 else fed[0]
    return [found.get(id, frozenset()) for id in graph.kn.outputs]


def joint_graph(graph: Graph, variables: Sequence[int], results: Sequence[int]) -> Joint:
    nodes = live_nodes(graph.kn)
    if any(nodes[arg].kind == "update" for node in nodes.values() for arg in node.args):
        raise Error(
            f"{graph.name} reads what it has written in place, so it cannot be differentiated; "
            "trace it without in_place"
        )
    with Recording() as recording:
        inputs = [add_node(nodes[id]) for id in graph.kn.inputs]
        outputs = inlined(graph, inputs)
        seeds = [
            add_node(Node("input", outputs[at].type, outputs[at].shape, name=f"grad_out{at}"))
            for at in results
        ]
        found = gradients(
            [outputs[at] for at in results], seeds, [array_of(inputs[at].id) for at in variables]
        )
        for output, layout in zip(outputs, graph.output_buffers, strict=True):
            recording.kn.mark_output(output.id, layout)
        for each in found:
            recording.kn.mark_output(each.id)
    joint = recording.graph(graph.name, graph.returns_tuple, rounds=False)
    return Joint(joint.without_marks(), tuple(variables), tuple(results))


def cut(joint: Joint, saved: Mapping[int, str]) -> Passes:
    """`saved` has the dtype in which each of its nodes is kept."""
    whole, nodes = joint.graph, nodes_of(joint.graph.kn)
    overwritten = {whole.kn.memory_of(id) for id in joint.outputs if nodes[id].kind == "update"}
    places = {id: at for at, id in enumerate(joint.outputs, len(joint.arguments))}
    places |= {id: at for at, id in enumerate(joint.arguments) if id not in overwritten}
    extra = [id for id in saved if id not in places]
    places |= {id: at for at, id in enumerate(extra, len(joint.arguments) + len(joint.outputs))}

    kn, ids = KernelGraph(), dict[int, int]()
    needed = reachable(nodes, [*joint.arguments, *joint.outputs, *extra], lambda _: False)
    for id in sorted(needed, key=lambda id: nodes[id].kind == "update"):  # after all that read their tables
        ids[id] = kn.add(_moved(nodes[id], ids))
    for id, layout in zip(joint.outputs, whole.output_buffers, strict=False):
        kn.mark_output(ids[id], layout)
    for id in extra:
        kn.mark_output(_as_dtype(kn, ids[id], saved[id]))
    forward = Graph(kn, f"{whole.name}_forward", returns_tuple=True)

    buffers, order = [*kn.input_buffers, *kn.output_buffers], sorted(saved, key=places.__getitem__)
    kn, ids = KernelGraph(), {}
    for id in order:
        buffer, is_argument = buffers[places[id]], places[id] < len(joint.arguments)
        given = Node(
            "input", buffer.dtype, buffer.shape, strides=buffer.strides, name=f"forward_{buffer.name}"
        )
        ids[id] = _as_dtype(kn, kn.add(nodes[id] if is_argument else given), nodes[id].dtype)
    for id in reachable(nodes, [*joint.cotangents, *joint.gradients], saved.__contains__):
        if id not in saved:
            ids[id] = kn.add(_moved(nodes[id], ids))
    for id in joint.gradients:
        kn.mark_output(ids[id])
    backward = Graph(kn, f"{whole.name}_backward", returns_tuple=True)
    return Passes(forward, backward, tuple(places[id] for id in order), joint.variables, joint.results)


def _moved(node: Node, ids: Mapping[int, int]) -> Node:
    return replace(node, args=tuple(ids[arg] for arg in node.args))


def _as_dtype(kn: KernelGraph, id: int, dtype: str) -> int:
    return id if kn.node(id).dtype == dtype else kn.add(Node("map", dtype, op="cast", args=(id,)))
