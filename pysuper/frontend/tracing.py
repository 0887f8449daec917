"""Runs the user's function on traced arrays, and collects the graph that it builds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pysuper.errors import Error
from pysuper.frontend import in_place, rules  # noqa: F401  (importing registers them)
from pysuper.frontend.dynamic.cases import SymbolicRecording, trace_cases
from pysuper.frontend.dynamic.following import followed
from pysuper.frontend.dynamic.guards import Guards
from pysuper.frontend.effects import PLAIN_ADVICE, Generators
from pysuper.frontend.frames import place_of
from pysuper.frontend.operands import as_traced
from pysuper.frontend.recording import Recording
from pysuper.frontend.rolling import roll_loops
from pysuper.frontend.traced import UNKNOWN, Traced, add_node
from pysuper.graph import Graph
from pysuper.ir.records import Node
from pysuper.ir.specs import Spec, dims_of, is_array, spec_of

Function = Callable[..., Any]
MOST_TRACES = 2**16  # of a function that needs a Dim as a plain number
SETTING_ADVICE = "; fix a setting with a default argument or functools.partial, or use pysuper.scalar()"


def trace_function(function: Callable[..., Any], examples: Sequence[Any]) -> Graph:
    if not callable(function):
        raise Error(f"expected a function to trace, not {type(function).__name__}")
    name = name_of(function)
    names = _argument_names(function, name, len(examples))
    specs = [example_spec(*each) for each in zip(names, examples, strict=True)]
    arguments = dict(zip(names, specs, strict=True))
    if not (dims := dims_of(specs)):
        return _traced(function, function, name, arguments, Recording)

    def case(guards: Guards) -> Graph:
        return _traced(function, followed(function), name, arguments, partial(SymbolicRecording, guards))

    return trace_cases(dims, case, MOST_TRACES)


def _traced(
    function: Function,
    run: Function,
    name: str,
    specs: dict[str, Spec],
    new_recording: Callable[[], Recording],
) -> Graph:
    """`run` is what to call for the function."""
    for at_once in (True, False):
        graph = _record_checked(function, partial(_record, run, name, specs, at_once), new_recording)
        if not (lost := any(each.in_place for each in specs.values()) and in_place.lost_table(graph.kn)):
            return graph
    raise Error(
        f"{lost} is overwritten, and is also copied whole into another argument; do that in two calls"
    )


def _record_checked(
    function: Function, record: Callable[[Recording], Graph], new_recording: Callable[[], Recording]
) -> Graph:
    """Refuses a function whose graph does not say all that it does."""
    generators = Generators(function)
    before = generators.state()
    graph = record(first := new_recording())
    first.plain_writes.check_all_were_temporary()
    after = generators.state()
    if (after != before or generators.are_created) and (
        record(new_recording()).to_json() != graph.to_json()
        or (generators.are_named and generators.state() != after)
    ):
        raise Error(
            f"{graph.name} draws random numbers, which a trace would freeze into constants; "
            "draw them outside, and pass them as an argument"
        )
    if first.plain_writes.owners and not _survives_spoiling(record, graph, new_recording()):
        raise Error(
            f"{graph.name} writes traced data into a NumPy array, and reads that by another name; "
            + PLAIN_ADVICE
        )
    return graph


def _survives_spoiling(record: Callable[[Recording], Graph], graph: Graph, recording: Recording) -> bool:
    recording.plain_writes.spoils = True
    try:
        return record(recording).to_json() == graph.to_json()
    except Error:
        return False
    finally:
        recording.plain_writes.restore()


def _record(
    function: Callable[..., Any], name: str, specs: dict[str, Spec], at_once: bool, recording: Recording
) -> Graph:
    """`at_once` says whether assignments to an argument may change its memory before the function ends."""
    with recording:
        inputs = {each: add_input(each, spec) for each, spec in specs.items()}
        changed = {each: inputs[each].id for each, spec in specs.items() if spec.in_place}
        for each, id in changed.items():
            inputs[each].in_memory = id if at_once else UNKNOWN
        result = _call(function, list(inputs.values()))
        returns_tuple = isinstance(result, tuple | list)
        outputs = result if returns_tuple and len(result) else [result]
        outputs = [each if isinstance(each, Traced) else _output(name, each) for each in outputs]
        roll_loops([*outputs, *(inputs[each] for each in changed)])
        for each, id in changed.items():
            in_place.write_back(each, inputs[each], id, outputs)
        for output in outputs:
            recording.kn.mark_output(_output(name, output).id)
    return recording.graph(name, returns_tuple)


def example_spec(name: str, example: Any) -> Spec:
    try:
        return spec_of(example)
    except Error as error:
        is_setting = isinstance(example, int | float | str | None)
        hint = SETTING_ADVICE if is_setting else ""
        raise Error(f"argument {name}: {error}{hint}") from None


def name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name if name.isidentifier() else "program"


def _argument_names(function: Callable[..., Any], name: str, count: int) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin
        return [f"x{position}" for position in range(count)]
    try:
        bound = signature.bind(*range(count))
    except TypeError as error:
        raise Error(f"{name}{signature} cannot be called with {count} examples: {error}") from None
    names: dict[str, None] = {}
    for parameter, taken in bound.arguments.items():
        for each in [f"{parameter}{n}" for n in range(len(taken))] if type(taken) is tuple else [parameter]:
            while each in names:
                each += "_"
            names[each] = None
    return list(names)


def add_input(name: str, spec: Spec) -> Traced:
    array = add_node(
        Node(
            "input",
            spec.dtype,
            spec.shape,
            strides=spec.strides,
            alignment=spec.alignment,
            name=name,
            by_value=spec.by_value,
            sizes=spec.sizes,
            is_dense=bool(spec.sizes) and not spec.keeps_strides,
        ),
        "float64" if spec.by_value and spec.dtype == "float32" else None,  # which is weak
    )
    array.is_array = not spec.by_value
    return array


def _call(function: Callable[..., Any], inputs: list[Traced]) -> Any:
    try:
        return function(*inputs)
    except Exception as error:
        # NumPy replaces an error in a conversion with a ValueError of its own.
        cause = error.__cause__ if isinstance(error.__cause__, Error) else error
        message = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        raise Error(message + place_of(error)) from error


def _output(name: str, value: Any) -> Traced:
    if isinstance(value, Traced | int | float) or is_array(value):
        return as_traced(value)
    found = "None; is a return statement missing?" if value is None else f"this {type(value).__name__}"
    raise Error(f"{name} must return an array or a flat tuple of arrays, not {found}")
