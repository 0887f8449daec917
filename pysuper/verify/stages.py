"""Checks that the launches of a stage compute the graph that they replace."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pysuper.errors import Error
from pysuper.ir._core import BlockProgram
from pysuper.ir.plan import Stage
from pysuper.ir.specs import is_float
from pysuper.verify import accuracy, fields, in_place, long_scans, sampling
from pysuper.verify._eval import Pipeline, skip_fault
from pysuper.verify.rejection import Decision, Rejected
from pysuper.verify.roles import Role, roles_of
from pysuper.verify.sampling import Pair

STAGES_AT_FULL_EFFORT = 32
LEAST_EFFORT = 1 / 8


@dataclass(frozen=True)
class Evidence:
    """What a stage has passed."""

    blocks: int  # all proved to cover their outputs and reductions
    elements: int  # of the outputs
    compared: int  # of those, in finite fields; samples may overlap
    trials: int  # of accuracy
    samples_terms: bool = False  # of its longest reductions
    samples_steps: bool = False  # of its scans, in all but one trial

    @property
    def summary(self) -> str:
        share = "all" if self.compared >= self.elements else f"{self.compared:,} of"
        accurate = f"; accurate on {self.trials} inputs, of values up to {accuracy.LARGEST_INPUT:.0f}"
        blocks = f"{self.blocks:,} block{'s' * (self.blocks != 1)}"
        terms = ", on a sample of their terms" if self.samples_terms else ""
        terms += ", on the first and last steps" * self.samples_steps
        accurate += ", and on one through every step" * self.samples_steps
        return (
            f"equal in finite fields at {share} {self.elements:,} elements{terms}; "
            f"coverage proved for {blocks}{accurate * bool(self.trials)}"
        )


def effort_for(stages: int) -> float:
    """The share of the usual work that each of so many distinct stages gets. A deep network has hundreds."""
    return max(LEAST_EFFORT, STAGES_AT_FULL_EFFORT / max(stages, STAGES_AT_FULL_EFFORT))


def check_stage(
    stage: Stage, examples: Sequence[np.ndarray | None] | None = None, effort: float = 1
) -> Evidence:
    """Raises `Rejected` unless the stage covers its outputs, equals its graph and is accurate.

    `examples` has a host array, or None, for each input of the stage. `effort` scales the samples' sizes.
    """
    roles = _roles(stage, examples or ())
    in_place.check_updates(stage)
    pair = _as_pair(stage)
    if fault := _coverage_fault(stage, pair):
        raise Rejected(fault)

    if shortened := long_scans.with_fewer_steps(pair):
        with contextlib.suppress(Rejected):
            evidence = _compare(stage, shortened, roles, examples or (), effort)
            if not evidence.trials or _passes_one_trial(stage, pair, roles, examples or ()):
                return replace(evidence, samples_steps=True)
    return _compare(stage, pair, roles, examples or (), effort)


def _compare(
    stage: Stage, whole: Pair, roles: Sequence[Role], examples: Sequence[np.ndarray | None], effort: float
) -> Evidence:
    programs, thinned = _programs(stage), fields.with_fewer_terms(whole, roles)
    pair = thinned or whole
    compared = _check_fields(pair, roles, _blame(programs), effort)

    test = accuracy.AccuracyTest(stage.graph, pair, roles)
    has_floats = any(is_float(value.dtype) for program in programs for value in program.values)
    trials = test.choose_trials(examples, effort) if has_floats else []
    for trial in trials:
        if complaint := test.find_fault(trial):
            raise Rejected(complaint, _blame(programs))
    blocks = sum(program.blocks for program in programs)
    return Evidence(blocks, sum(map(math.prod, pair.shapes)), compared, len(trials), bool(thinned))


def _passes_one_trial(
    stage: Stage, pair: Pair, roles: Sequence[Role], examples: Sequence[np.ndarray | None]
) -> bool:
    """On the examples, and on typical values where there are none."""
    test = accuracy.AccuracyTest(stage.graph, pair, roles)
    test.choose_trials(examples)
    return test.find_fault(accuracy.Trial(examples=examples)) is None


def is_accurate_on(stage: Stage, examples: Sequence[np.ndarray | None]) -> bool:
    """The one trial that other examples change, for a stage that has passed the rest."""
    roles = _roles(stage, examples)
    pair = _as_pair(stage)
    return _passes_one_trial(stage, fields.with_fewer_terms(pair, roles) or pair, roles, examples)


def _roles(stage: Stage, examples: Sequence[np.ndarray | None]) -> list[Role]:
    roles = roles_of(stage.graph)
    _check_examples(roles, examples)
    _check_buffers(stage)
    for role, buffer in zip(roles, stage.buffers, strict=False):
        role.dim = buffer.dim
    return roles


def _programs(stage: Stage) -> list[BlockProgram]:
    return [program for launch in stage.launches for program in launch.programs]


def _as_pair(stage: Stage) -> Pair:
    graph, programs = stage.graph, _programs(stage)
    candidate = Pipeline(stage.buffers, range(len(graph.inputs)), stage.results, programs)
    uses_tf32 = any(value.unit == "tf32" for program in programs for value in program.values)
    original = Pipeline.lower(graph, "tf32" if uses_tf32 else "scalar")
    outputs = [graph.node(id) for id in graph.outputs]
    updates = {number: node for number, node in enumerate(outputs) if node.kind == "update"}
    shapes = [graph.node(node.args[1]).shape if node.kind == "update" else node.shape for node in outputs]
    return Pair(original, candidate, shapes, updates)


def _check_examples(roles: Sequence[Role], examples: Sequence[np.ndarray | None]) -> None:
    if examples and len(examples) != len(roles):
        raise Error(f"the stage has {len(roles)} inputs, but there are {len(examples)} examples")
    for role, example in zip(roles, examples, strict=False):
        if example is not None:
            sampling.check_array(example, role.node)


def _check_buffers(stage: Stage) -> None:
    nodes = [stage.graph.node(id) for id in (*stage.graph.inputs, *stage.graph.outputs)]
    wanted = [(node.shape, node.dtype) for node in nodes if node.kind != "update"]
    if [(buffer.shape, buffer.dtype) for buffer in stage.buffers[: len(wanted)]] != wanted:
        raise Rejected("the stage's buffers are not its graph's inputs and outputs")


def _coverage_fault(stage: Stage, pair: Pair) -> str:
    launches = [number for number, launch in enumerate(stage.launches) for _ in launch.programs]
    skips = (skip_fault(program) for launch in stage.launches for program in launch.programs)
    try:
        return pair.candidate.write_fault(launches, pair.original) or next(filter(None, skips), "")
    except Error as malformed:
        return str(malformed)


def _check_fields(pair: Pair, roles: Sequence[Role], blame: Decision, effort: float) -> int:
    inputs = fields.mixed_sources(roles)
    samples = fields.affordable_samples(pair, "mixed", effort * fields.WORK / len(inputs))
    for seed, sample in enumerate(samples):
        for sources in inputs:
            if mismatch := fields.find_mismatch(pair, sample, "mixed", sources, seed):
                raise Rejected(str(mismatch), blame)
    return sum(sampling.size_of(region) for sample in samples for region in sample)


def _blame(programs: Sequence[BlockProgram]) -> Decision:
    """A schedule changes the arithmetic only where it follows a running value. Split operands go first."""
    values = [value for program in programs for value in program.values]
    repaired = any(value.kind == "running" for value in values)
    return "schedule" if repaired and all(value.unit != "3xtf32" for value in values) else "algebra"
