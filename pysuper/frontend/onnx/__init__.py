"""ONNX files. Importing this imports `onnx`.

A value is a traced array, a NumPy constant or a tensor of run-time sizes. Rules are written in NumPy, so they
fold constants by running.
"""

import functools
import graphlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import inliner, numpy_helper, version_converter

from pysuper.errors import Error
from pysuper.frontend.constants import constant
from pysuper.frontend.dynamic.cases import SymbolicRecording, trace_cases
from pysuper.frontend.onnx import layer_rules, quantization, recurrent, resize  # noqa: F401  (importing registers them)
from pysuper.frontend.onnx.guards import merge_softmax_guards
from pysuper.frontend.onnx.rules import READS_CONSTANTS, RULES, SizeTensor, dtype_of
from pysuper.frontend.onnx.sizes import as_operands, on_sizes
from pysuper.frontend.operands import as_traced
from pysuper.frontend.recording import Recording, current_recording
from pysuper.frontend.rolling import roll_loops
from pysuper.frontend.traced import Traced, call_rule
from pysuper.frontend.tracing import add_input
from pysuper.graph import Graph
from pysuper.ir.dims import Dim
from pysuper.ir.specs import Spec, dims_of, is_float, spec

OPSETS = range(13, 30)  # an older file is converted
STANDARD = ("", "ai.onnx")
Sizes = Mapping[str, int | Dim | Sequence[int | Dim]]


def load(path: Path, sizes: Sizes) -> Graph:
    try:
        model = onnx.load(path, format="protobuf")  # refuses external data from outside the model's folder
    except DecodeError as error:
        raise Error(f"it is not an ONNX model: {error}") from error
    except (onnx.checker.ValidationError, ValueError) as error:
        raise Error(f"its external data cannot be read: {error}") from error
    return graph_of(model, path.stem, sizes)


def graph_of(model: onnx.ModelProto, name: str, sizes: Sizes) -> Graph:
    """`sizes` has a number or a Dim for each symbolic dimension, or a shape for its input, by name."""
    if not model.graph.output:
        raise Error("it is not an ONNX model with outputs")
    if any(isinstance(each, bytes) for each in _names(model.graph)):
        raise Error("it is damaged: a name in it is not text")
    source = _in_a_known_opset(inliner.inline_local_functions(model) if model.functions else model).graph
    constants: dict[str, Any] = {"": None} | {each.name: _array(each) for each in source.initializer}
    inputs = [each for each in source.input if each.name not in constants]
    _check_sizes(inputs, sizes)
    specs = {each.name: _spec(each, sizes) for each in inputs}
    wanted = [each.name for each in source.output]
    nodes = merge_softmax_guards(_in_order(source.node, wanted, constants | specs))
    used = {*wanted, *(each for node in nodes for each in _reads(node))}

    def record(recording: Recording) -> Graph:
        with recording, np.errstate(all="ignore"):
            values = constants | {key: add_input(key, each) for key, each in specs.items()}
            for node in nodes:
                values |= _run(node, values, used)
            results = [as_traced(each).handle() for each in as_operands("", [values[key] for key in wanted])]
            roll_loops(results)
            for each in results:
                recording.kn.mark_output(each.id)
        return recording.graph(name, returns_tuple=len(wanted) > 1)

    if dims := dims_of(specs.values()):
        return trace_cases(dims, lambda guards: record(SymbolicRecording(guards)))
    return record(Recording())


def _names(graph: onnx.GraphProto) -> Iterator[str | bytes]:
    for value in graph.input:
        yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    for node in graph.node:
        yield from (node.name, node.op_type, *node.input, *node.output)


def _opset(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in STANDARD), OPSETS[0])


def _in_a_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if (version := _opset(model)) in OPSETS:
        return model
    problem = (
        f"it has opset {version}, and pysuper reads {OPSETS[0]} to {OPSETS[-1]}; export it with one of those"
    )
    if version > OPSETS[-1]:
        raise Error(problem)
    try:
        return version_converter.convert_version(model, OPSETS[0])
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Error(problem) from error


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise Error(f"tensor {tensor.name!r} is damaged: {error}") from error


def _check_sizes(inputs: Sequence[onnx.ValueInfoProto], sizes: Sizes) -> None:
    symbols = {dim.dim_param for each in inputs for dim in each.type.tensor_type.shape.dim} - {""}
    known = sorted(symbols | {each.name for each in inputs})
    if unknown := sizes.keys() - known:
        raise Error(f"there is no input or dimension {unknown.pop()!r}; there are {', '.join(known)}")


def _spec(value: onnx.ValueInfoProto, sizes: Sizes) -> Spec:
    tensor = value.type.tensor_type
    declared: list[Any] = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else sizes.get(dim.dim_param, dim.dim_param or "?")
        for dim in tensor.shape.dim
    ]
    try:
        if not value.type.HasField("tensor_type"):
            raise Error("it is not a tensor")
        if value.name not in sizes and (not tensor.HasField("shape") or str in map(type, declared)):
            symbol = next((each for each in declared if isinstance(each, str) and each != "?"), None)
            way = (
                f"sizes={{{symbol!r}: 1}}, with a number or a Dim, or --dim {symbol}=1 or {symbol}=1:64"
                if symbol
                else f"sizes={{{value.name!r}: shape}}, or --input"
            )
            raise Error(f"its shape {declared} is not fixed; give {way} on the command line")
        found = spec(sizes.get(value.name, declared), dtype_of(tensor.elem_type))
        pairs = zip(declared, found.declared, strict=False)
        differs = len(declared) != len(found.shape) or any(a != b for a, b in pairs if not isinstance(a, str))
        if tensor.HasField("shape") and differs:
            raise Error(f"it has shape {declared}, not {list(found.declared)}")
    except Error as error:
        raise Error(f"input {value.name}: {error}") from None
    return found


def _in_order(
    nodes: Sequence[onnx.NodeProto], wanted: list[str], known: Mapping[str, Any]
) -> list[onnx.NodeProto]:
    """The nodes that the outputs need. Where the file is sorted, they keep its order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}

    def makers_of(names: Sequence[str], reader: str) -> Iterator[int]:
        for name in names:
            if name not in known and name not in makers:
                raise Error(f"{reader} reads {name!r}, which nothing defines")
            if name not in known:
                yield makers[name]

    needs: dict[int, list[int]] = {}
    waiting = list(makers_of(wanted, "an output"))
    while waiting:
        if (number := waiting.pop()) not in needs:
            needs[number] = list(makers_of(_reads(nodes[number]), _described(nodes[number])))
            waiting += needs[number]
    if all(each < number for number, before in needs.items() for each in before):
        return [nodes[number] for number in sorted(needs)]
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise Error(f"{_described(nodes[error.args[1][0]])} depends on its own result") from None


def _run(node: onnx.NodeProto, values: Mapping[str, Any], used: set[str]) -> dict[str, Any]:
    kind = node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"
    if kind not in RULES:
        raise Error(f"{_described(node)}: pysuper lacks the operator {kind}")
    rule, current_recording().label = RULES[kind], node.name if node.name.isprintable() else ""
    args = [values[name] for name in node.input]
    try:
        attributes = {each.name: _attribute(each, values) for each in node.attribute}
        if "outputs" in inspect.signature(rule).parameters:
            attributes["outputs"] = len(node.output)
        if (results := on_sizes(kind, args, attributes)) is None:
            args = as_operands(kind, args)
            if any(isinstance(each, Traced) for each in args) and rule not in READS_CONSTANTS:
                args = list(map(_operand, args, node.input))
            results = call_rule(rule, kind, *args, **attributes)
    except (Error, TypeError, ValueError, IndexError, KeyError, AttributeError, ArithmeticError) as error:
        raise Error(f"{_described(node)}: {error}") from error
    results = results if isinstance(results, tuple | list) else [results]
    if missing := used.intersection(node.output[len(results) :]) - {""}:
        raise Error(f"{_described(node)}: its output {missing.pop()!r} is not supported")
    return {name: _value(each) for name, each in zip(node.output, results, strict=False) if name}


def _value(result: Any) -> Any:
    if isinstance(result, SizeTensor):
        return result
    return result.handle() if isinstance(result, Traced) else np.asarray(result)


def _operand(value: Any, name: str) -> Any:
    """Constant floats are traced from here on, so that a transposed weight is not stored again."""
    if isinstance(value, np.ndarray) and is_float(value.dtype.name):
        return constant(value, value.dtype.name, name if name.isprintable() else "constant")
    return value


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what a graph among its attributes takes from around it."""
    found = list(node.input)
    for body in (each.g for each in node.attribute if each.HasField("g")):
        own = {each.name for each in (*body.input, *body.initializer)} | {
            x for n in body.node for x in n.output
        }
        names = [*(x for n in body.node for x in _reads(n)), *(each.name for each in body.output)]
        found += [name for name in names if name not in own]
    return found


def _called(body: onnx.GraphProto, around: Mapping[str, Any], *args: Any) -> list[Any]:
    if len(args) != len(body.input):
        raise Error(f"its body takes {len(body.input)} inputs, not {len(args)}")
    values = {**around, **{each.name: _array(each) for each in body.initializer}}
    values |= {each.name: arg for each, arg in zip(body.input, args, strict=True)}
    wanted = [each.name for each in body.output]
    nodes = _in_order(body.node, wanted, values)
    used = {*wanted, *(each for node in nodes for each in _reads(node))}
    for node in nodes:
        values |= _run(node, values, used)
    return list(as_operands("", [values[name] for name in wanted]))


def _attribute(attribute: onnx.AttributeProto, values: Mapping[str, Any]) -> Any:
    """A graph becomes a function."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return functools.partial(_called, value, values)
    return (
        _array(value)
        if isinstance(value, onnx.TensorProto)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )


def _described(node: onnx.NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({node.op_type})"
