"""Exports a module, and lowers an exported program to a graph."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.export.graph_signature import InputKind, OutputKind

from pysuper.errors import Error
from pysuper.frontend.aten.decompositions import first_line
from pysuper.frontend.aten.draws import KEY, Draws
from pysuper.frontend.aten.interpreter import Interpreter, tensors_of
from pysuper.frontend.aten.layer_shapes import recurrent_layers_kept_whole
from pysuper.frontend.dynamic.cases import SymbolicRecording
from pysuper.frontend.recording import Recording
from pysuper.frontend.rolling import roll_loops
from pysuper.frontend.tracing import add_input
from pysuper.graph import Graph
from pysuper.ir.specs import Spec

ASSERT = torch.ops.aten._assert_scalar.default


def empty_for(
    module: torch.nn.Module, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    device = next((each.device for each in (*module.parameters(), *module.buffers())), "cpu")
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def export(
    module: torch.nn.Module, tensors: Sequence[torch.Tensor], varying: Sequence[Collection[int]] = ()
) -> torch.export.ExportedProgram:
    """`varying` has, for each tensor, the dimensions whose extents are to be symbols."""
    shapes = torch.export.ShapesCollection()
    for tensor, dims in zip(tensors, varying, strict=False):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.AUTO)
    try:
        with torch.no_grad(), warnings.catch_warnings(), recurrent_layers_kept_whole():
            warnings.filterwarnings("ignore", ".*_flat_weights")  # which a recurrent layer notes for itself
            program = torch.export.export(
                module, tuple(tensors), dynamic_shapes=shapes if any(varying) else None, strict=False
            )
    except Exception as error:
        raise Error(f"torch.export cannot trace {type(module).__name__}: {first_line(error)}") from error
    if any(isinstance(each, FakeTensor) for each in program.constants.values()):  # unchecked, for fake inputs
        raise Error(f"torch.export cannot trace {type(module).__name__}: it lost track of a tensor")
    return program


def user_inputs(program: torch.export.ExportedProgram) -> list[Any]:
    """The fake tensors that stand for its arguments."""
    return [node.meta["val"] for node in user_placeholders(program) if tensors_of(node)]


def user_placeholders(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, each in pairs if each.kind == InputKind.USER_INPUT]


def lowered(
    program: torch.export.ExportedProgram, name: str, specs: Sequence[Spec], recording: Recording
) -> Graph:
    """The program has been simplified. `specs` are those of its tensor arguments, and of any random key."""
    signature, stored = program.graph_signature, program.state_dict | program.constants
    check_pure(program)
    with recording:
        interpreter, waiting = Interpreter(marks=True), iter(specs)
        for node, each in zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            if each.kind != InputKind.USER_INPUT:
                interpreter.values[node] = stored[each.target]
            elif tensors_of(node):
                interpreter.values[node] = add_input(node.name, next(waiting))
            else:
                interpreter.values[node] = node.meta["val"]
        if key := next(waiting, None):
            interpreter.draws = Draws(add_input(KEY, key))
        for node in program.graph.nodes:
            if node.op == "get_attr":
                interpreter.values[node] = getattr(program.graph_module, node.target)
            elif node.op == "call_function":
                interpreter.run(node)
            if node.target is ASSERT and isinstance(recording, SymbolicRecording):
                holds = interpreter.values.get(node.args[0])
                if isinstance(holds, bool) and not holds:
                    raise Error(node.args[1])
        outputs = [each for each in program.graph.output_node().args[0] if isinstance(each, torch.fx.Node)]
        if not outputs:
            raise Error("the model must return at least one tensor")
        roll_loops(results := [interpreter.output(node).handle() for node in outputs])
        for each in results:
            recording.kn.mark_output(each.id)
    return recording.graph(name, returns_tuple=len(outputs) > 1)


def check_pure(program: torch.export.ExportedProgram) -> None:
    signature = program.graph_signature
    if signature.input_tokens:
        raise Error("the model calls an operator for its side effects, such as printing or checking a result")
    for each in signature.output_specs:
        if each.kind != OutputKind.USER_OUTPUT:
            raise Error(
                f"the model changes {each.target} in place. If it is training, call .eval() first; "
                'otherwise use torch.compile(model, backend="pysuper"), which writes changes back'
            )
