"""The graph that is being traced, and which named operation each of its nodes belongs to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from pysuper.errors import Error
from pysuper.frontend.assemblies import Assemblies
from pysuper.frontend.effects import PlainWrites
from pysuper.frontend.facts import Facts
from pysuper.frontend.frames import user_frame
from pysuper.frontend.rounding import with_observed_rounding
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node, Operation

_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@dataclass(eq=False)
class _Call:
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    computed: set[int] = field(default_factory=set)
    views: set[int] = field(default_factory=set)


class Recording:
    """Traced arrays add their nodes to the recording whose `with` block is running."""

    def __init__(self, kn: KernelGraph | None = None) -> None:
        self.kn = KernelGraph() if kn is None else kn
        self._facts = Facts(self.kn)
        self.questions = 0  # about the graph's nodes; a rule that asks one is not replayed
        self.plain_writes = PlainWrites()
        self.label = ""  # names new nodes, in place of the user's function
        self.is_part = False  # whether it is only one of a program's cases
        self.writes = 0  # to arrays, in place
        # The last join along a dimension that starts with a node: the nodes of its parts, and its array.
        self.joins: dict[tuple[int, int], tuple[tuple[int, ...], Any]] = {}
        self.assemblies = Assemblies()
        self.tapes: dict[Hashable, Any] = {}  # by call; these three are `replay`'s
        self.call_counts = Counter[int]()
        self.tape: list[tuple[Node, int]] | None = None
        self._calls: list[_Call] = []
        self._running: _Call | None = None
        self._calls_of_view: dict[int, set[_Call]] = {}

    @property
    def facts(self) -> Facts:
        self.questions += 1
        return self._facts

    @property
    def has_promotions(self) -> bool:
        return bool(self._facts.promotions)

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)

    def add(self, node: Node) -> tuple[int, Node]:
        """The node's id, and the node with its shape and dtype."""
        id = self.append(node)
        return id, self.kn.node(id) if node.args else node

    def append(self, node: Node) -> int:
        id = self.kn.add(node if node.name else node.but(name=self.name_of_new_nodes()))
        if self.tape is not None:
            self.tape.append((node, id))
        is_labelled = node.args and (self._running or node.args[0] in self._calls_of_view)
        if is_labelled and id != node.args[0] and self.kn.node(id).kind == node.kind:
            self._attribute(id, node)
        return id

    def shape_of(self, id: int) -> tuple[int, ...]:
        """As a traced array has it."""
        return self.kn.node(id).shape

    def name_of_new_nodes(self) -> str:
        return (self._running.name if self._running else self.label) or user_frame().f_code.co_name

    def note_copies(self, ids: Mapping[int, int]) -> None:
        """Each of these nodes has been built again, on equal operands."""
        for call in self._calls:
            call.computed.update([ids[id] for id in call.computed if id in ids])
            call.views.update([ids[id] for id in call.views if id in ids])

    @contextmanager
    def operation(self, name: str) -> Iterator[dict[str, Any]]:
        """Collects the nodes of a call, unless it is part of another. Yields its attributes, to fill."""
        if self._running:
            yield {}
            return
        self._running = call = _Call(name)
        try:
            yield call.attributes
        finally:
            self._running = None
        self._calls.append(call)

    def graph(self, name: str, returns_tuple: bool, *, rounds: bool = True) -> Graph:
        """Unless it `rounds`, every cast between floats keeps its value."""
        operations = [
            Operation(each.name, each.attributes, tuple(sorted(each.computed or each.views)))
            for each in self._calls
        ]
        graph = Graph(self.kn, name, returns_tuple, tuple(operations))
        return with_observed_rounding(graph, self.facts) if rounds else graph.pruned()

    def _attribute(self, id: int, node: Node) -> None:
        calls = {self._running} if self._running else set()
        if node.kind != "view":
            for call in calls:
                call.computed.add(id)
            return
        calls |= self._calls_of_view.get(node.args[0], set())  # a view of a view takes its place
        self._calls_of_view.setdefault(id, set()).update(calls)
        for call in calls:
            call.views.add(id)


def is_recording() -> bool:
    return _current.get() is not None


def current_recording() -> Recording:
    if (recording := _current.get()) is None:
        raise Error("a traced array was used outside the call that traces it")
    return recording


def current_graph() -> KernelGraph:
    """To look at its nodes."""
    recording = current_recording()
    recording.questions += 1
    return recording.kn
