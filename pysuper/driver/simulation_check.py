"""Runs the code that ships and compares its results, in the PTX executor.

Where that is cheap, the whole program is compared with the function in float64. Otherwise a sample of each
kernel's blocks is compared with its block program, which the verifier has shown equal to the function.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from pysuper import verify
from pysuper.driver import samples
from pysuper.driver.closeness import disagreement, rounding_noise, tolerance_of
from pysuper.driver.compilation import Candidate, Refused, costliest_stage, first_steps
from pysuper.driver.describe import launches_of
from pysuper.driver.expected import reference_work
from pysuper.errors import Error
from pysuper.ir import reference
from pysuper.ir._core import BlockProgram, KernelGraph
from pysuper.ir.plan import Launch, Stage, Step
from pysuper.ir.specs import FLOAT8S, is_float
from pysuper.ir.traverse import excerpt, nodes_of, reachable
from pysuper.runtime import memory, simulator, sparse
from pysuper.runtime.executable import Binary
from pysuper.verify.blocks import Elements, writes_of

MOST_REFERENCE_WORK = 2e8
MOST_COPIED = 2**21  # elements of an array that is written in place
MOST_SAMPLED_PROGRAMS = 16  # of a launch; they are evenly spaced
SAMPLED_BLOCKS = 4  # of each block program


class Checker:
    def __init__(
        self,
        graph: KernelGraph,
        inputs: Sequence[np.ndarray],
        *,
        sample_only: bool = False,
        written: KernelGraph | None = None,
    ) -> None:
        """`graph` was searched. If it was rewritten or expanded, results are held against `written`."""
        self._searched, self._graph = graph, graph if written is None else written
        self._inputs, self._sample_only = inputs, sample_only
        self._sizes: dict[str, int] = {}
        self._unwritten: dict[Stage, set[int]] = {}

    def check(self, candidate: Candidate, in_a_hurry: Callable[[], bool] = bool) -> str:
        """Says what was shown, or raises Refused."""
        self._sizes = candidate.executable.sizes_in(self._inputs)
        self._unwritten = _unwritten(candidate)
        ran = "the compiled kernels ran in the PTX executor"
        ran += "".join(f", with {name} = {size}" for name, size in self._sizes.items())
        if self._sample_only or not self._is_cheap(candidate) or in_a_hurry():
            blocks = sum(self._check_sample(candidate, step) for step in first_steps(candidate.plan))
            total = sum(binary.kernel.blocks for binary in candidate.executable.binaries)
            return (
                f"{ran}, and {blocks} of their {total} blocks were compared with the verified block programs"
            )
        try:
            mismatch = self._compare_with_function(candidate)
        except Error as error:  # a Fault, or an instruction that the executor does not know
            self._check_every_block(candidate)  # to find the stage
            raise _refusal(costliest_stage(candidate.plan), error) from error
        if mismatch is None:
            return f"{ran}, and every output matches the function in float64"
        self._check_every_block(candidate)
        return (
            f"{ran}, and every block matches its verified block program; "
            f"but rounding moves the result far from the function's in float64 ({mismatch})"
        )

    def _is_cheap(self, candidate: Candidate) -> bool:
        instructions = sum(each.counts.get("warp_instructions", 0) for each in launches_of(candidate.plan))
        largest = max((self._inputs[slot].size for slot in candidate.executable.written_inputs), default=0)
        return (
            instructions <= simulator.MOST_INSTRUCTIONS
            and reference_work(self._graph) <= MOST_REFERENCE_WORK
            and largest <= MOST_COPIED
        )

    @functools.cached_property
    def _expected(self) -> Sequence[np.ndarray]:
        return reference.evaluate(self._graph, self._inputs)

    def _compare_with_function(self, candidate: Candidate) -> str | None:
        executable, sizes = candidate.executable, self._sizes

        def real(slots: Sequence[int], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            pairs = zip(slots, arrays, strict=True)
            return [memory.real_part(executable.slots[slot].buffer, each, sizes) for slot, each in pairs]

        def evaluate(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return real(executable.outputs, reference.evaluate(self._graph, inputs))

        outputs = simulator.simulate(executable, real(executable.inputs, self._fresh_inputs(candidate)))[0]
        tolerance = max(map(_tolerance, candidate.stages), default=0)
        found = disagreement(
            outputs, real(executable.outputs, self._expected), tolerance, evaluate, self._inputs
        )
        return found and f"in output {found[0]}, {found[1]}"

    def _fresh_inputs(self, candidate: Candidate) -> list[np.ndarray]:
        """Those that the kernels overwrite are copies, or if they are large, new random arrays."""
        inputs = list(self._inputs)
        for slot in candidate.executable.written_inputs:
            buffer = candidate.plan.slots[slot].buffer
            is_large = inputs[slot].size > MOST_COPIED
            inputs[slot] = samples.draw(buffer, slot) if is_large else memory.copied(buffer, inputs[slot])
        return inputs

    def _given(self, candidate: Candidate) -> dict[int, np.ndarray]:
        slots, constants = candidate.plan.slots, candidate.executable.constants
        placed = {slot: memory.placed(slots[slot].buffer, array) for slot, array in constants.items()}
        return dict(enumerate(self._fresh_inputs(candidate))) | placed

    def _check_every_block(self, candidate: Candidate) -> None:
        given = self._given(candidate)
        slots = enumerate(candidate.plan.slots)
        arrays = [
            given[number] if number in given else memory.poisoned(slot.buffer) for number, slot in slots
        ]
        for step in candidate.plan.steps:
            bound = [arrays[slot] for slot in step.bindings]
            for launch, binary in zip(
                step.stage.launches, candidate.stages[step.stage].binaries, strict=True
            ):
                self._check_blocks(step.stage, launch, binary, bound, range(binary.kernel.blocks))

    def _check_sample(self, candidate: Candidate, step: Step) -> int:
        """Earlier launches do not run in full, so random values stand in for their results."""
        stage, given, checked = step.stage, self._given(candidate), 0
        tables = self._tables(candidate, step)
        factors = samples.recurrent_factors(stage.graph)
        inputs, first_scratch = len(stage.graph.inputs), stage.first_scratch

        def array_for(number: int, written: bool) -> np.ndarray:
            if written and number >= inputs:
                return sparse.poisoned(stage.buffers[number])
            if step.bindings[number] in given:
                return given[step.bindings[number]]
            if number in tables:
                return memory.placed(stage.buffers[number], tables[number])
            return samples.draw(
                stage.buffers[number],
                number,
                positive=number >= first_scratch,
                is_recurrent=number in factors,
            )

        for launch, binary in zip(stage.launches, candidate.stages[stage].binaries, strict=True):
            written = _written(launch)
            arrays = [array_for(number, number in written) for number in range(len(stage.buffers))]
            blocks = _sample(launch, arrays if tables else None)
            self._check_blocks(stage, launch, binary, arrays, blocks)
            checked += len(blocks)
        return checked

    def _tables(self, candidate: Candidate, step: Step) -> dict[int, np.ndarray]:
        """The integers that earlier stages compute for one that scatters, since random places would collide.

        The products from which they follow are random.
        """
        graph, slots = step.stage.graph, candidate.plan.slots
        nodes, placing = nodes_of(self._searched), _inputs_of_places(graph)
        wanted = {
            number: slot.node
            for number, slot in enumerate(map(slots.__getitem__, step.bindings[: len(graph.inputs)]))
            if slot.node >= 0 and nodes[slot.node].args
            if number in placing or (placing and not is_float(slot.buffer.dtype))
        }
        if not wanted:
            return {}
        part, leaves = excerpt(nodes, list(wanted.values()), lambda id: nodes[id].kind == "contract")
        given = dict(zip(self._searched.inputs, self._inputs, strict=True))
        buffers = zip(leaves, part.input_buffers, strict=True)
        arrays = [given[id] if id in given else samples.draw(buffer, id) for id, buffer in buffers]
        return dict(zip(wanted, reference.evaluate(part, arrays), strict=True))

    def _footprint(
        self, stage: Stage, program: BlockProgram, block: int, arrays: Sequence[np.ndarray]
    ) -> dict[int, Elements]:
        """The elements that a block writes within the run-time sizes."""
        found = verify.written_by(program, block, arrays)
        for number, index in found.items():
            shape = stage.buffers[number].at(self._sizes).shape
            inside = np.all(
                [(each >= 0) & (each < extent) for each, extent in zip(index, shape, strict=True)], axis=0
            )
            found[number] = tuple(each[inside] for each in index)
        return found

    def _check_blocks(
        self, stage: Stage, launch: Launch, binary: Binary, arrays: list[np.ndarray], blocks: Sequence[int]
    ) -> None:
        """Runs the blocks in place, and compares what they write with what the interpreter does."""
        written, inputs = _written(launch), len(stage.graph.inputs)
        for number, buffer in enumerate(stage.buffers):
            if number < inputs or number not in written:  # a kernel reads zeros there
                memory.zero_padded(buffer, arrays[number], self._sizes)
        owners = [_owner(launch, block) for block in blocks]
        footprints = [self._footprint(stage, program, block, arrays) for program, block in owners]
        compared = [each for each in written if any(each in part for part in footprints)]
        combined = {store.buffer for program in launch.programs for store in program.stores if store.combine}

        def results(buffers: Sequence[np.ndarray]) -> list[np.ndarray]:
            parts = {each: [part[each] for part in footprints if each in part] for each in compared}
            return [
                np.concatenate([np.ravel(buffers[each][part]) for part in parts[each]]) for each in compared
            ]

        def interpret(
            given: Sequence[np.ndarray], rounding: Literal["storage", "all"] = "storage"
        ) -> list[np.ndarray]:
            sources = [each.copy() if number in combined else each for number, each in enumerate(given)]
            targets = [
                sparse.poisoned(buffer) if number in written and number not in combined else sources[number]
                for number, buffer in enumerate(stage.buffers)
            ]
            for program, block in owners:
                for number, (elements, values) in writes_of(program, block, sources, rounding).items():
                    targets[number][elements] = values
            return results(targets)

        loaded = {value.buffer for program in launch.programs for value in program.values}
        reread = loaded.intersection(written) | combined
        before = [each.copy() if number in reread else each for number, each in enumerate(arrays)]
        try:
            simulator.run_blocks(binary, stage.buffers, arrays, blocks, self._sizes, self._unwritten[stage])
        except Error as error:
            raise _refusal(stage, error) from error
        expected = interpret(before)
        compare = functools.partial(
            disagreement, results(arrays), expected, _tolerance(stage), interpret, before
        )
        if compare() and (found := compare(rounding_noise(expected, interpret(before, "all")))):
            raise _refusal(stage, f"in {stage.buffers[compared[found[0]]].name}, {found[1]}")


def _refusal(stage: Stage, reason: str | Error) -> Refused:
    return Refused(stage, "schedule", "check in the PTX executor", reason)


def _inputs_of_places(stage: KernelGraph) -> set[int]:
    """The inputs of a stage that decide where its updates go."""
    outputs = map(stage.node, stage.outputs)
    places = [id for node in outputs if node.kind == "update" for id in node.args[2:]]
    needed = set(reachable(nodes_of(stage), places, lambda _: False)) if places else set()
    return {number for number, id in enumerate(stage.inputs) if id in needed}


def _unwritten(candidate: Candidate) -> dict[Stage, set[int]]:
    """The buffers of each stage that no launch stores to, in any of its uses."""
    steps = candidate.plan.steps
    stored = {
        step.bindings[each] for step in steps for launch in step.stage.launches for each in _written(launch)
    }
    slots = candidate.executable.unwritten - stored
    found = {step.stage: set(range(len(step.bindings))) for step in steps}
    for step in steps:
        found[step.stage] &= {each for each, slot in enumerate(step.bindings) if slot in slots}
    return found


def _written(launch: Launch) -> list[int]:
    return sorted({store.buffer for program in launch.programs for store in program.stores})


def _sample(launch: Launch, arrays: Sequence[np.ndarray] | None = None) -> list[int]:
    """Each program's last block, which has the ragged edges, and if they are short, its first and others.

    With the `arrays` of a launch that scatters, blocks that write nothing do not count as those.
    """
    rng, start, blocks = np.random.default_rng(0), 0, set()
    each = launch.counts.get("warp_instructions", 0) / sum(program.blocks for program in launch.programs)
    if any(loop.carries for loop in launch.programs[0].loops):  # all its cluster runs, through every step
        each *= launch.programs[0].cluster
    affordable = max(1, int(simulator.MOST_INSTRUCTIONS / max(each, 1)))
    every = -(-len(launch.programs) // MOST_SAMPLED_PROGRAMS)
    for number, program in enumerate(launch.programs):
        if (len(launch.programs) - 1 - number) % every:
            start += program.blocks
            continue
        between = rng.choice(program.blocks, min(program.blocks, SAMPLED_BLOCKS - 2), replace=False)
        chosen = [program.blocks - 1, 0, *map(int, between)]
        idle = [x for x in chosen if arrays is not None and not _writes(program, x, arrays)]
        blocks |= {start + block for block in [*idle, *[x for x in chosen if x not in idle][:affordable]]}
        start += program.blocks
    return sorted(blocks)


def _writes(program: BlockProgram, block: int, arrays: Sequence[np.ndarray]) -> bool:
    return any(np.size(index) for index in verify.written_by(program, block, arrays).values())


def _owner(launch: Launch, block: int) -> tuple[BlockProgram, int]:
    """The program that a launch's block runs, and the block's number within it."""
    for program in launch.programs[:-1]:
        if block < program.blocks:
            return program, block
        block -= program.blocks
    return launch.programs[-1], block


def _tolerance(stage: Stage) -> float:
    programs = [program for launch in stage.launches for program in launch.programs]
    units = [value.unit for program in programs for value in program.values]
    # TF32 keeps the ten bits of float16, and the sums of FP8 about as many.
    roundings = ["float16" if unit in ("tf32", *FLOAT8S) else unit for unit in units]
    return tolerance_of([*roundings, *(buffer.dtype for buffer in stage.buffers)])
