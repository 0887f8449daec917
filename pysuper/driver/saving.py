"""Chooses what a forward pass saves for its backward pass.

Each value that the gradients need is saved, or is computed again from others. The cheapest choice is a
minimum cut, in a network that has two vertices for each node:

    source --(computing it again)--> in --(saving it)--> out --(no limit)--> the `in` of each user

What a product costs the second time depends on whether it fuses with its readers, which only a search can
tell. So there is a cut for each guess, and the search models those that differ.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module

from pysuper.devices import Device
from pysuper.driver.bounded_search import WorkspaceError
from pysuper.driver.nested_reads import with_nested_reads_stored
from pysuper.driver.options import Options
from pysuper.driver.run import modelled_microseconds
from pysuper.frontend.autodiff.joint import Joint, Passes, cut
from pysuper.frontend.rounding import HALVES
from pysuper.ir._core import operators
from pysuper.ir.records import SCANS, STEP_INPUTS, Node
from pysuper.ir.specs import is_float, numpy_dtype
from pysuper.ir.traverse import nodes_of, reachable
from pysuper.rewrites import rewritten
from pysuper.rewrites.known_sums import KnownSums
from pysuper.verify.rewrites import find_fault

HOLDING_TRIPS = 4  # to memory, that a saved byte is charged for being held, besides its write and its read
PRODUCT_TRIPS = (math.inf, 2, 0)  # the guesses at a recomputed product's own traffic
REPEATABLE = ("array", "scalar", "iota", "map", "view", "gather", "reduce", "contract")
TICKS = 1e9  # in a microsecond, since a flow is exact only in integers


def cheapest_passes(joint: Joint, options: Options) -> Passes:
    joint = _with_known_sums(joint)
    costs = _Costs(joint, options.device)
    cuts = {tuple(each): None for each in (costs.minimum_cut(trips) for trips in PRODUCT_TRIPS)}
    choices = {saved: _passes(joint, {id: costs.dtype(id) for id in saved}) for saved in cuts}

    def microseconds(saved: tuple[int, ...]) -> float:
        passes = choices[saved].forward, choices[saved].backward
        try:
            return sum(modelled_microseconds(each, options) for each in passes) + sum(
                map(costs.holding, saved)
            )
        except WorkspaceError:
            return math.inf

    return choices[min(choices, key=microseconds) if len(choices) > 1 else next(iter(choices))]


def _passes(joint: Joint, saved: Mapping[int, str]) -> Passes:
    passes = cut(joint, saved)
    forward, backward = map(with_nested_reads_stored, (passes.forward, passes.backward))
    return replace(passes, forward=forward, backward=backward)


def _with_known_sums(joint: Joint) -> Joint:
    """That rewrite needs both passes in one graph."""
    change = rewritten(joint.graph, KnownSums) if KnownSums.may_apply(nodes_of(joint.graph.kn)) else None
    return replace(joint, graph=change.after.pruned()) if change and not find_fault(change) else joint


class _Costs:
    """In microseconds."""

    def __init__(self, joint: Joint, device: Device) -> None:
        self._nodes, self._device = nodes_of(joint.graph.kn), device
        self._arguments, self._outputs = set(joint.arguments), set(joint.outputs)
        late = _spread(self._nodes, joint.cotangents, lambda node, known: any(map(known, node.args)))
        needed = reachable(self._nodes, joint.gradients, lambda _: False)
        self._early = [id for id in needed if id not in late]
        read = (arg for id in needed if id in late for arg in self._nodes[id].args)
        self._wanted = {*read, *joint.gradients} - late
        self._constants = _spread(
            self._nodes, (), lambda x, known: x.kind != "input" and all(map(known, x.args))
        )
        draws, in_steps = (_spread(self._nodes, (), each) for each in (self._is_draw, _is_in_step))
        self._never_saved = self._constants | draws | in_steps
        self._tables = set(self._broadcast_functions(needed))
        self._rounded = {*self._arguments, *self._outputs, *self._around_products()}

    def minimum_cut(self, product_trips: float) -> list[int]:
        networkx = import_module("networkx")
        network = networkx.DiGraph()
        network.add_nodes_from(["source", "sink"])

        def connect(start: object, end: object, microseconds: float = math.inf) -> None:
            limit = {"capacity": math.ceil(microseconds * TICKS)} if microseconds < math.inf else {}
            network.add_edge(start, end, **limit)

        for id in self._early:
            connect("source", (id, "in"), self._repeating(id, product_trips))
            connect((id, "in"), (id, "out"), self._saving(id))
            for arg in self._nodes[id].args:
                connect((arg, "out"), (id, "in"))
        for id in sorted(self._wanted):
            connect((id, "out"), "sink")
        _, (_, backward) = networkx.minimum_cut(network, "source", "sink")
        repeated = {id for id in self._early if (id, "in") in backward}
        used = reachable(self._nodes, self._wanted, lambda id: id not in repeated)
        return [id for id in used if id not in repeated]

    def dtype(self, id: int) -> str:
        """Halves stand for real numbers, so one stays a half only where the forward pass may round it too."""
        dtype = self._nodes[id].dtype
        return "float32" if dtype in HALVES and id not in self._rounded else dtype

    def holding(self, id: int) -> float:
        return 0 if id in self._arguments or id in self._outputs else HOLDING_TRIPS * self._trip(id)

    def _trip(self, id: int) -> float:
        nbytes = math.prod(self._nodes[id].shape) * numpy_dtype(self.dtype(id)).itemsize
        return nbytes / (self._device.memory_gbps * 1e3)

    def _saving(self, id: int) -> float:
        if id in self._never_saved:
            return math.inf
        is_written = id in self._arguments or id in self._outputs
        return self._trip(id) * (1 if is_written else 2) + self.holding(id)

    def _repeating(self, id: int, product_trips: float) -> float:
        node, device = self._nodes[id], self._device
        if id in self._never_saved or node.kind == "view":
            return 0
        if node.kind not in REPEATABLE or self._decides(node) or id in self._tables:
            return math.inf
        if node.kind == "map":
            return math.prod(node.shape) / (device.float32_tflops * 1e6)
        if node.kind != "contract":
            return self._trip(node.args[0] if node.kind == "reduce" else id)
        if product_trips == math.inf:
            return math.inf
        extents = {
            label: extent
            for arg, labels in zip(node.args, node.labels, strict=False)
            for label, extent in zip(labels, self._nodes[arg].shape, strict=True)
        }
        rate = device.tensor_tflops if node.dtype in HALVES else device.float32_tflops
        arithmetic = 2 * math.prod(extents.values()) / (rate * 1e6)
        return arithmetic + device.launch_microseconds + product_trips * self._trip(id)

    def _decides(self, node: Node) -> bool:
        """A choice among floats, such as a maximum's place. Other last bits might change it."""
        if is_float(node.dtype):
            return False
        varying = [
            arg for arg in node.args if is_float(self._nodes[arg].dtype) and arg not in self._constants
        ]
        return node.kind == "reduce" or (node.op == "eq" and len(varying) == 2)

    def _is_draw(self, node: Node, known: Callable[[int], bool]) -> bool:
        """Random numbers, and the masks that are made of them."""
        if node.kind not in ("map", "view") or not any(map(known, node.args)):
            return node.op == "philox"
        is_pure = all(known(arg) or arg in self._constants for arg in node.args)
        return is_pure or not (is_float(node.dtype) or self._decides(node))

    def _broadcast_functions(self, ids: Sequence[int]) -> Iterator[int]:
        """Such as a table of sines. A kernel would compute one again for each element that reads it."""
        broadcast = set[int]()
        for id in reversed(ids):
            node = self._nodes[id]
            expands = node.kind == "view" and math.prod(node.shape) > math.prod(
                self._nodes[node.args[0]].shape
            )
            if expands or (id in broadcast and node.kind in ("map", "view")):
                broadcast.update(node.args)
            if id in broadcast and node.kind == "map" and not operators()[node.op].cuda_integer:
                yield id

    def _around_products(self) -> Iterator[int]:
        """Their operands, and their results with any biases."""
        nodes = self._nodes
        for id in (arg for node in nodes if node.kind == "contract" for arg in node.args):
            yield id
            while nodes[id].kind == "view":
                yield (id := nodes[id].args[0])
        yield from _spread(
            nodes,
            [id for id, node in enumerate(nodes) if node.kind == "contract"],
            lambda x, known: (
                x.kind in ("map", "view") and x.op in ("add", "cast") and any(map(known, x.args))
            ),
        )


def _is_in_step(node: Node, known: Callable[[int], bool]) -> bool:
    """Such a node has no value outside its scan."""
    return node.kind in STEP_INPUTS or (node.kind not in SCANS and any(map(known, node.args)))


def _spread(
    nodes: Sequence[Node], starts: Sequence[int], follows: Callable[[Node, Callable[[int], bool]], bool]
) -> set[int]:
    """The starts, and each node that follows from those before it."""
    found = set(starts)
    for id, node in enumerate(nodes):
        if follows(node, found.__contains__):
            found.add(id)
    return found
