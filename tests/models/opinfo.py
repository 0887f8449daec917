"""Holds pysuper against eager PyTorch on the samples of PyTorch's own operator tests (OpInfo).

    python tests/models/opinfo.py [--most N] [NAME ...]

runs the samples of every operator, or of some, and counts their outcomes.
test_opinfo.py runs a seeded part.
"""

import argparse
import contextlib
import io
import itertools
import logging
import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import pysuper
from pysuper.frontend import aten
from pysuper.frontend.aten.decompositions import simplified
from pysuper.frontend.aten.interpreter import Interpreter
from pysuper.frontend.aten.programs import check_pure
from pysuper.frontend.recording import Recording
from pysuper.frontend.tracing import add_input
from pysuper.ir.specs import STORED_DTYPES, spec_of, to_host

DTYPES = [getattr(torch, name) for name in STORED_DTYPES if hasattr(torch, name)]  # it has FP4 only in pairs
OPERATORS = {op.full_name: op for op in op_db if not op.has_nondeterministic_output}
BATCH = 48  # samples in one export, which takes much longer than a sample does
PROBES = 8  # an operator is not supported if so many random samples of it are all refused
KERNEL_SHARE = 0.02  # of the samples that pass, in a full run
TOLERANCES = {
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
    torch.float8_e4m3fn: 0,
    torch.float8_e5m2: 0,
}
ORDERINGS = ("sort", "argsort", "topk")  # which of several equal elements comes first is left open


@dataclass
class Case:
    name: str
    dtype: torch.dtype
    number: int
    leaves: list
    structure: pytree.TreeSpec

    @property
    def tensors(self):
        return [each for each in self.leaves if isinstance(each, torch.Tensor)]

    def arguments(self, tensors):
        rest = iter(tensors)
        leaves = [next(rest) if isinstance(each, torch.Tensor) else each for each in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)

    def __call__(self, tensors):
        """The tensors among the operator's results."""
        args, kwargs = self.arguments(tensors)
        results = pytree.tree_leaves(OPERATORS[self.name].op(*args, **kwargs))
        return [each for each in results if isinstance(each, torch.Tensor)]

    def eager(self, convert=torch.clone):
        """None if PyTorch refuses the sample."""
        try:
            return self(list(map(convert, self.tensors)))
        except Exception:
            return None

    def __str__(self):
        shown = [f"{str(each.dtype)[6:]}{list(each.shape)}" for each in self.tensors]
        return f"{self.name} #{self.number} {self.arguments(shown)}"


def cases_of(name, dtype, most=None):
    """Those that take a tensor and give one, and whose tensors all have pysuper's dtypes."""
    if dtype not in OPERATORS[name].supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    cases = []
    for number, sample in enumerate(OPERATORS[name].sample_inputs("cpu", dtype)):
        leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        case = Case(name, dtype, number, leaves, structure)
        is_supported = all(each.layout == torch.strided and each.dtype in DTYPES for each in case.tensors)
        if case.tensors and is_supported:
            case.leaves = [each.clone() if isinstance(each, torch.Tensor) else each for each in leaves]
            cases.append(case)
    if most:
        random.Random(f"{name} {dtype}").shuffle(cases)
    return list(itertools.islice((case for case in cases if case.eager()), most))


class Batch(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, *tensors):
        return [case(each) for case, each in zip(self.cases, tensors, strict=True)]


def graphs_of(cases):
    """For each case, its graph or the error that refuses it. They are exported together if they can be."""
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # PyTorch prints a graph that it cannot finish
            exported = aten.export(Batch(cases), [[x.clone() for x in case.tensors] for case in cases])
        program = simplified(exported)
        check_pure(program)
    except pysuper.Error as error:
        if len(cases) == 1:
            return [error]
        return graphs_of(cases[: len(cases) // 2]) + graphs_of(cases[len(cases) // 2 :])
    placeholders, stored = program.graph.find_nodes(op="placeholder"), program.state_dict | program.constants
    given = zip(placeholders, program.graph_signature.input_specs, strict=True)
    constants = {node: stored[each.target] for node, each in given if each.target}
    inputs = iter(node for node in placeholders if node not in constants)
    outputs = pytree.tree_unflatten(program.graph.output_node().args[0], program.call_spec.out_spec)
    return [
        graph_of(constants, {next(inputs): each for each in case.tensors}, nodes)
        for case, nodes in zip(cases, outputs, strict=True)
    ]


def graph_of(constants, inputs, outputs):
    needed, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            waiting += node.all_input_nodes
    try:
        with Recording() as recording:
            interpreter = Interpreter()
            interpreter.values |= constants
            interpreter.values |= {node: add_input(node.name, spec_of(x)) for node, x in inputs.items()}
            for node in sorted(each for each in needed if each.op == "call_function"):
                interpreter.run(node)
            for node in outputs:
                recording.kn.mark_output(interpreter.output(node).id)
        return recording.graph("sample", returns_tuple=True)
    except pysuper.Error as error:
        return error


def difference(case, graph, results):
    """None if the results are eager PyTorch's, within the precision of their dtype.

    A program means its value over the reals, so an element may also be what PyTorch gets from float64
    inputs, or a float between the two.
    """
    wanted = case.eager()
    kinds = [(f"torch.{each.dtype}", each.shape) for each in graph.outputs]
    if kinds != [(str(each.dtype), tuple(each.shape)) for each in wanted]:
        return f"it gives {kinds}, not {[(each.dtype, each.shape) for each in wanted]}"
    exact = case.eager(lambda x: x.double() if x.is_floating_point() else x.clone()) or wanted
    for number, (result, *references) in enumerate(zip(results, wanted, exact, strict=True)):
        got = torch.from_numpy(np.array(result, np.float64 if references[0].is_floating_point() else None))
        if case.name in ORDERINGS and number == len(results) - 1:
            got, *references = (chosen(case, each) for each in (got, *references))
        if (wrong := ~agreeing(got, *references)).any():
            shown = [each[wrong][:3].tolist() for each in (got, references[0])]
            return f"in output {number}, {wrong.sum()} of {wrong.numel()} differ: {shown[0]} for {shown[1]}"
    return None


def agreeing(got, eager, exact):
    exact = exact if exact.shape == eager.shape else eager
    if not eager.is_floating_point():
        return (got == eager) | (got == exact)
    tolerance = TOLERANCES[eager.dtype]
    got, eager, exact = (each.to(eager.dtype).double() for each in (got, eager, exact))
    finite = eager[eager.isfinite()].abs()
    typical = max(finite.median().item() if finite.numel() else 0, 0.1)  # a sum may cancel terms of that size
    near = [got.isclose(each, tolerance, tolerance * typical, equal_nan=True) for each in (eager, exact)]
    return near[0] | near[1] | ((eager - exact).isfinite() & ((got - eager) * (got - exact) < 0))


def chosen(case, indices):
    """The elements that a sort has chosen. A stable one must choose the very same."""
    (x, *args), kwargs = case.arguments(case.tensors)
    dims = args[1:] if case.name == "topk" else args
    if kwargs.get("stable") or not x.ndim:
        return indices
    return x.gather(kwargs.get("dim", dims[0] if dims else -1), indices)


def run(cases, kernel_share, seed=0):
    """Yields (case, stage, outcome, remark). A share of those that pass go on to the kernels."""
    for start in range(0, len(cases), BATCH):
        batch = cases[start : start + BATCH]
        for case, graph in zip(batch, graphs_of(batch), strict=True):
            if isinstance(graph, pysuper.Error):
                yield case, "evaluation", "refused", graph
                continue
            found = difference(case, graph, graph.evaluate(*case.tensors))
            yield case, "evaluation", "wrong" if found else "passed", found
            if not found and random.Random(f"{seed} {case}").random() < kernel_share:
                yield case, "kernels", *through_kernels(case, graph)


def through_kernels(case, graph):
    arrays = [to_host(each) for each in case.tensors]
    try:
        results, _ = pysuper.superoptimize(graph, measure=False, cache=False).simulate(*arrays)
    except pysuper.Error as error:
        return "refused", error
    found = difference(case, graph, results)
    return "wrong" if found else "passed", found


def outcomes_of(name, most, kernel_share):
    cases = [case for dtype in DTYPES for case in cases_of(name, dtype, most)]
    random.Random(name).shuffle(cases)
    probes = list(run(cases[:PROBES], kernel_share))
    yield from probes
    if any(outcome != "refused" for _, _, outcome, _ in probes):
        yield from run(cases[PROBES:], kernel_share)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(OPERATORS))
    parser.add_argument("--kernel-share", type=float, default=KERNEL_SHARE)
    parser.add_argument("--most", type=int, help="a seeded choice of so many samples for each dtype")
    parser.add_argument("--verbose", action="store_true", help="print why each sample is refused")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_grad_enabled(False)
    totals, claimed = Counter(), 0
    for name in options.names:
        counts = Counter()
        for case, stage, outcome, remark in outcomes_of(name, options.most, options.kernel_share):
            counts[stage, outcome] += 1
            if outcome == "wrong" or (outcome == "refused" and options.verbose):
                print(f"{outcome} in the {stage}: {case}: {remark}")
        print(
            name, *(f"{count} {outcome} ({stage})" for (stage, outcome), count in counts.items()), flush=True
        )
        if counts.total() > counts["evaluation", "refused"]:
            totals += counts
            claimed += 1
    print(f"{claimed} of {len(options.names)} operators have a sample that is not refused. Of their samples:")
    for stage in ("evaluation", "kernels"):
        print(f"{stage}:", *(f"{totals[stage, each]} {each}" for each in ("passed", "refused", "wrong")))
    return 1 if totals["evaluation", "wrong"] or totals["kernels", "wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
