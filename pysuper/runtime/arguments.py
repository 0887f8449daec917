"""Checks a call's arrays against what the kernels were compiled for."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pysuper.arrays import Spec, dtype_name, is_array, number_as, row_major, spec_of
from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime import kinds
from pysuper.runtime.executable import Executable
from pysuper.runtime.memory import extent, has_strides, is_row_major
from pysuper.sizes import Size

REMEMBERED_FITS = 1024  # with run-time sizes, each has its own
REMEMBERED_ADDRESSES = 16


class Span(NamedTuple):
    """The bytes of an argument, about its first element."""

    name: str
    before: int
    nbytes: int
    is_written: bool


class Fit(NamedTuple):
    """What follows from the layouts of a call's arrays, which have passed the checks."""

    place: kinds.Place
    sizes: Sequence[np.ndarray]  # the run-time ones
    allocators: Sequence[Callable[[Any], Any]]  # for each output that needs memory; see `kinds.allocator`
    check_apart: Callable[..., None] | None  # takes their addresses, if any is written


class Arguments(NamedTuple):
    """Those of one call, checked."""

    inputs: list[Any]  # for each input slot: the caller's array, or a number as an array of rank 0
    outputs: Sequence[Any]  # for each output that needs memory: the caller's array, or None
    arrays: Sequence[Any]  # all the caller's: the inputs, and then the outputs
    addresses: list[int]  # of those
    fit: Fit


class Signature:
    """What a program takes. Arrays that are laid out like those of an earlier call are not checked again."""

    def __init__(self, name: str, executable: Executable) -> None:
        self._name, self._executable = name, executable
        slots = executable.slots
        self.inputs = [slots[each].buffer for each in executable.inputs if each not in executable.dims]
        self._outputs = [slots[each].buffer for each in executable.new_outputs]
        self._written = executable.written_inputs
        self._numbers = {at: each for at, each in enumerate(self.inputs) if each.by_value}
        self._fits: dict[tuple[Any, ...], Fit] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """What it remembers of arrays stays in this process."""
        return Signature, (self._name, self._executable)

    def bind(self, given: Sequence[Any], out: Any = None) -> Arguments:
        _check_count(self._name, self.inputs, given)
        values, arrays, targets = list(given), list(given), [None] * len(self._outputs)
        if self._numbers:
            arrays = [each for at, each in enumerate(given) if at not in self._numbers]
            for at, buffer in self._numbers.items():
                values[at] = number_as(buffer.name, buffer.dtype, given[at])
        if out is not None:
            targets = self._targets(given, out)
            arrays += [each for each in targets if each is not None]
        try:
            facts, addresses = kinds.glance(arrays)
        except (AttributeError, RuntimeError):
            self._fit(given, targets)  # names the cause
            raise
        if out is not None:
            facts += [each is None for each in targets]
        if not (fit := self._fits.get(key := tuple(facts))):
            if len(self._fits) >= REMEMBERED_FITS:
                self._fits.clear()
            fit = self._fits[key] = self._fit(given, targets)
        if fit.check_apart:
            fit.check_apart(*addresses)
        values += fit.sizes
        return Arguments(values, targets, arrays, addresses, fit)

    def rebind(self, fit: Fit, arrays: Sequence[Any], addresses: list[int]) -> Arguments:
        """For a caller that passes only arrays, and knows them to be laid out as those that gave `fit`."""
        if fit.check_apart:
            fit.check_apart(*addresses)
        return Arguments([*arrays, *fit.sizes], [None] * len(self._outputs), arrays, addresses, fit)

    def _fit(self, given: Sequence[Any], targets: Sequence[Any]) -> Fit:
        inputs, outputs, sizes = self.inputs, self._outputs, self._sizes_of(given)
        if sizes:
            inputs, outputs = ([each.at(sizes) for each in group] for group in (inputs, outputs))
        uses = [(each, given[at], at in self._written) for at, each in enumerate(inputs) if not each.by_value]
        uses += [
            (each, array, True) for each, array in zip(outputs, targets, strict=True) if array is not None
        ]
        check_arguments(self._name, [each[0] for each in uses], [each[1] for each in uses])
        for buffer, array, is_written in uses:
            if is_written and isinstance(array, np.ndarray | np.generic) and not array.flags.writeable:
                raise Error(f"{self._name}: {buffer.name} is written, but its array is read-only")
        spans = [Span(buffer.name, *extent(buffer), is_written) for buffer, _, is_written in uses]
        check = functools.partial(_check_apart, self._name, spans)
        first = uses[0][1] if uses else None
        return Fit(
            kinds.place_of(first),
            [np.asarray(each, np.int32) for each in sizes.values()],
            [kinds.allocator(first, each) for each in outputs],
            functools.lru_cache(REMEMBERED_ADDRESSES)(check)
            if any(each.is_written for each in spans)
            else None,
        )

    def results(self, arguments: Arguments, outputs: Sequence[Any]) -> list[Any]:
        """All the outputs, given those that needed memory."""
        if not self._written:
            return list(outputs)
        new, inputs = iter(outputs), arguments.inputs
        return [inputs[slot] if slot < len(inputs) else next(new) for slot in self._executable.outputs]

    def results_from_host(self, arguments: Arguments, computed: Sequence[np.ndarray]) -> list[Any]:
        """The same, given every output in host memory. Each is copied to the caller's array, if any."""
        wanted = self.results(arguments, arguments.outputs)
        for target, array in zip(wanted, computed, strict=True):
            if target is not None:
                kinds.assign(target, array)
        own = kinds.in_kind(computed, arguments.arrays)
        return [array if target is None else target for target, array in zip(wanted, own, strict=True)]

    def _sizes_of(self, given: Sequence[Any]) -> dict[str, int]:
        """Each is read from the first extent that has it. The others are then checked as any shape is."""
        sizes = {}
        for dim in self._executable.dims.values():
            own = Size(0, ((dim.name, 1),))
            buffer, array = next(
                each for each in zip(self.inputs, given, strict=True) if own in each[0].sizes
            )
            if not is_array(array) or array.ndim != len(buffer.shape):
                found = f"shape {tuple(array.shape)}" if is_array(array) else type(array).__name__
                shape = ", ".join(map(str, buffer.sizes))
                raise Error(
                    f"{self._name}: argument {buffer.name} must be an array of shape ({shape}), not {found}"
                )
            sizes[dim.name] = size = array.shape[buffer.sizes.index(own)]
            if not dim.low <= size <= dim.high:
                raise Error(
                    f"{self._name}: argument {buffer.name} has {dim.name} = {size}, "
                    f"but the kernels take {dim}; superoptimize again with a wider Dim"
                )
        return sizes

    def _targets(self, given: Sequence[Any], out: Any) -> list[Any]:
        slots, targets = self._executable.outputs, list(out) if isinstance(out, tuple | list) else [out]
        if len(targets) != len(slots):
            raise Error(f"{self._name}: out needs an array or None for each of {len(slots)} output(s)")
        for slot, target in zip(slots, targets, strict=True):
            if slot in self._written and target is not None and target is not given[slot]:
                name = self.inputs[slot].name
                raise Error(f"{self._name}: {name} is written in place, so out must have it or None there")
        return [target for slot, target in zip(slots, targets, strict=True) if slot not in self._written]


def check_values(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    """Raises unless there is an array of the right dtype and shape for each buffer."""
    _check_count(name, buffers, arrays)
    for buffer, array in zip(buffers, arrays, strict=True):
        if not buffer.by_value and (mismatch := _wrong_values(buffer, array)):
            raise Error(f"{name}: argument {buffer.name} {mismatch}")


def check_arguments(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    """As `check_values`; and the arrays must be in one place, and laid out as the buffers are."""
    check_values(name, buffers, arrays)
    for buffer, array in zip(buffers, arrays, strict=True):
        if mismatch := _wrong_layout(buffer, spec_of(array)):
            way_out = "pass an array laid out like the example, or superoptimize again with this one"
            raise Error(f"{name}: argument {buffer.name} {mismatch}; {way_out}")
        if kinds.place_of(array) != kinds.place_of(arrays[0]):
            first = f"{buffers[0].name} is {kinds.place_of(arrays[0])}"
            raise Error(f"{name}: argument {buffer.name} is {kinds.place_of(array)}, but {first}")


def _check_count(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    if len(arrays) != len(buffers):
        names = ", ".join(buffer.name for buffer in buffers)
        raise Error(f"{name} takes {len(buffers)} array(s) ({names}), but was given {len(arrays)}")


def _check_apart(name: str, spans: Sequence[Span], *addresses: int) -> None:
    """In the order of their starts, each is held against the one before it that reaches furthest."""
    starts = [address - span.before for address, span in zip(addresses, spans, strict=True)]
    reach = written_reach = 0
    furthest = furthest_written = spans[0]
    for start, span in sorted(zip(starts, spans, strict=True)):
        if not span.nbytes:
            continue
        if start < (reach if span.is_written else written_reach):
            written, other = (span, furthest) if span.is_written else (furthest_written, span)
            raise Error(
                f"{name}: {written.name} is written, but overlaps {other.name}; pass separate arrays, "
                "or mark an argument that should be overwritten with pysuper.in_place"
            )
        if (stop := start + span.nbytes) > reach:
            reach, furthest = stop, span
        if span.is_written:
            written_reach, furthest_written = stop, span


def fitted(name: str, buffers: Sequence[Buffer], arrays: Any) -> list[Any]:
    """The arrays of Mirage's form of a call, `graph(inputs=[...])`, which takes more than the kernels do.

    A contiguous array of the right size is read as the buffer's memory, whatever its shape. One of the right
    shape in another layout is copied.
    """
    if not isinstance(arrays, list | tuple):
        raise Error(f"{name}: inputs must be a list of arrays, not {type(arrays).__name__}")
    arrays = [*map(_reshaped, buffers, arrays), *arrays[len(buffers) :]]
    check_values(name, buffers, arrays)
    for number, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
        if mismatch := _wrong_layout(buffer, spec_of(array)):
            warnings.warn(f"{name}: argument {buffer.name} {mismatch}, so it is copied", stacklevel=3)
            arrays[number] = kinds.allocator(array, buffer)(array)
            arrays[number][...] = array
    return arrays


def _reshaped(buffer: Buffer, array: Any) -> Any:
    if not is_array(array) or tuple(array.shape) == buffer.shape:
        return array
    order = sorted(range(len(buffer.shape)), key=lambda dim: -buffer.strides[dim])
    in_memory = replace(
        buffer,
        shape=tuple(buffer.shape[dim] for dim in order),
        strides=tuple(buffer.strides[dim] for dim in order),
    )
    given = spec_of(array)
    if (
        math.prod(given.shape) != math.prod(buffer.shape)
        or given.strides != row_major(given.shape)
        or not is_row_major(in_memory)
    ):
        return array
    array, back = array.reshape(in_memory.shape), [order.index(dim) for dim in range(len(order))]
    return array.permute(back) if kinds.is_torch(array) else array.transpose(back)


def _wrong_values(buffer: Buffer, array: Any) -> str | None:
    if not is_array(array):
        return f"must be a NumPy, CuPy or torch array, not {type(array).__name__}"
    dtype = dtype_name(array.dtype)
    if dtype != buffer.dtype:
        return f"is {dtype}, but the kernels take {buffer.dtype}"
    if tuple(array.shape) != buffer.shape:
        return f"has shape {tuple(array.shape)}, but the kernels take {buffer.shape}"
    return None


def _wrong_layout(buffer: Buffer, given: Spec) -> str | None:
    if not has_strides(buffer, given.strides):
        return f"has strides {given.strides}, in elements, but the kernels take {buffer.strides}"
    if given.alignment < buffer.alignment and 0 not in buffer.shape:
        return f"is aligned to {given.alignment} bytes, but the kernels need {buffer.alignment}"
    return None
