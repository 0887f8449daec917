"""The array that a function sees while it is traced. NumPy hands each call on one to a rule.

A `Traced` is a mutable handle on an immutable node, so `y += 1` rebinds the handle, and every name for it
sees the change. Slices stay tied to their array, as in NumPy. Whether a reshape shares memory depends on
strides that no traced array has, so a program that could tell the difference is refused.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pysuper.errors import Error
from pysuper.frontend.alternatives import way_round
from pysuper.frontend.frames import library_call, user_instruction
from pysuper.frontend.recording import current_recording
from pysuper.frontend.replay import replayed
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import dtype_name, is_float, numpy_dtype
from pysuper.ir.symbolic import SymbolicGraph

Slab = tuple[range, ...]  # the elements of an array in these leading positions
Function = TypeVar("Function", bound=Callable[..., Any])

numpy: Any = np  # for calls on traced arrays, which NumPy's annotations do not admit

RULES: dict[Any, Callable[..., Any]] = {}
# For a function whose result NumPy may make a view of an argument: whether it does for a call's arguments.
SHARES_MEMORY: dict[Any, Callable[..., Any]] = {}
# Of rank 0, these give an array, where most functions give a scalar.
MAKES_ARRAYS: set[Any] = {np.array, np.asarray, np.asanyarray, np.copy, np.where, np.select, np.broadcast_to}
MAKES_ARRAYS |= {
    np.zeros,
    np.ones,
    np.empty,
    np.full,
    np.zeros_like,
    np.ones_like,
    np.empty_like,
    np.full_like,
}
UNKNOWN = -1  # the id of an array that may or may not have been changed through a view


class NoValueError(Error):
    """NumPy would raise too. Any other `Error` of a rule says only that it cannot be traced."""


def add_node(node: Node, type: str | None = None) -> Traced:
    recording = current_recording()
    if (
        type and node.kind == "view" and not isinstance(recording.kn, SymbolicGraph)
    ):  # no need to read it back
        return Traced(recording.kn, recording.append(node), node.shape, type)
    id, node = recording.add(node)
    return Traced(recording.kn, id, node.shape, type or node.dtype)


def rule(*functions: Any, view: bool | Callable[..., Any] = False) -> Callable[[Function], Function]:
    """Makes the decorated function stand for NumPy's `functions` on traced arrays."""

    def register(implementation: Function) -> Function:
        RULES.update(dict.fromkeys(functions, implementation))
        if view:
            SHARES_MEMORY.update(dict.fromkeys(functions, view if callable(view) else lambda *_, **__: True))
        return implementation

    return register


def call_rule(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            known = [each for each in inspect.signature(function).parameters if not each.startswith("_")]
            raise Error(
                f"{name} cannot be traced with these arguments: {error}; pass only {', '.join(known)}, "
                "and all but the arrays by keyword"
            ) from None
        raise
    except (ValueError, IndexError, OverflowError) as error:  # from NumPy's checks of axes and shapes
        raise Error(f"{name}: {error}") from error


def call_repeatable(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """As `call_rule`, for a rule that gives a new array. A call like earlier ones is replayed."""
    recording = current_recording()
    if isinstance(recording.kn, SymbolicGraph):
        return call_rule(function, name, *args, **kwargs)
    return replayed(recording, Traced, call_rule, (function, name, *args), kwargs)


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One of NumPy's, by its rule."""
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    if function not in RULES:
        raise Error(f"{name} cannot be traced{way_round(function.__name__)}")
    kwargs = {key: value for key, value in kwargs.items() if key not in ("device", "subok")}
    out = kwargs.pop("out", None)
    result = call_repeatable(RULES[function], name, *args, **kwargs)
    if out is not None:
        np.copyto(out, result)
        return out
    is_view = function in SHARES_MEMORY and SHARES_MEMORY[function](*args, **kwargs)
    bases = [each for each in (*args, *kwargs.values()) if is_view and isinstance(each, Traced | np.ndarray)]
    result = _handles(result, bases)
    if isinstance(result, Traced):
        result.is_array = function in MAKES_ARRAYS or (is_view and any(map(_is_array, bases)))
    return result


@dataclass
class Tie:
    """What a view knows of the array whose memory it shares."""

    base: Traced
    key: Any = None  # the view is `base[key]`; None for any other view
    slab: Slab = ()
    seen: int = field(init=False)  # how many of the base's writes the view has caught up with
    checked: int = field(init=False, default=-1)  # how many writes the whole trace had made by then

    def __post_init__(self) -> None:
        self.seen = len(self.base.writes)


def _may_overlap(a: Slab, b: Slab) -> bool:
    return all(
        x
        and y
        and max(x[0], x[-1]) >= min(y[0], y[-1])
        and max(y[0], y[-1]) >= min(x[0], x[-1])
        and (x.start - y.start) % math.gcd(x.step, y.step) == 0
        for x, y in zip(a, b, strict=False)
    )


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


class Traced(NDArrayOperatorsMixin):
    """`type` is the name of NumPy's dtype. The node of a float64 array is float32."""

    __slots__ = ("_id", "_kn", "in_memory", "is_array", "is_read_only", "shape", "tie", "type", "writes")

    def __init__(self, kn: KernelGraph, id: int, shape: tuple[int, ...], type: str) -> None:
        self._kn, self._id, self.shape, self.type = kn, id, shape, type
        self.tie: Tie | None = None
        self.writes: list[Slab] = []
        self.in_memory: int | None = None  # of an argument in place: its memory's node, if that is followed
        self.is_array = False  # even at rank 0
        self.is_read_only = False  # it stands for a constant, which a write would not reach

    @property
    def is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, which `+=` replaces and never changes."""
        return not (self.shape or self.is_array or self.tie or self.in_memory is not None)

    @property
    def id(self) -> int:
        if self._kn is not current_recording().kn:
            raise Error("a traced array was kept from another call of trace; pass it as an argument")
        if self.tie:
            self._catch_up()
        if self._id == UNKNOWN:
            raise Error(
                "this array may share memory with one that was changed in place; "
                "write y = y + z for y += z, or take a .copy() first"
            )
        return self._id

    def handle(self, type: str | None = None) -> Traced:
        """Another array with the same value, which later changes to this one do not reach."""
        return Traced(self._kn, self.id, self.shape, type or self.type)

    def take_equal(self, id: int) -> None:
        """Stands for another node, which has the same values."""
        self._id = id

    def overwrite(self, value: Traced | None, slab: Slab = ()) -> None:
        """Takes a value of the same shape and type that differs only in `slab`, or an unknown one."""
        id = UNKNOWN if value is None else value.id
        self._catch_up()
        array = self
        while True:
            if array.is_read_only:
                raise Error(
                    "a constant that is cut or shaped by a run-time size is read-only; take a .copy()"
                )
            array._id = id
            array.writes.append(slab)
            if not (tie := array.tie):
                break
            tie.seen += 1
            known = UNKNOWN not in (id, tie.base._id) and tie.key is not None
            changed = Traced(self._kn, id, array.shape, array.type)
            id = RULES["updated"](tie.base, tie.key, changed).id if known else UNKNOWN
            array, slab = tie.base, tie.slab
        current_recording().writes += 1

    def _catch_up(self) -> None:
        """Reads the base again if a write to it may have reached this view. Views may be nested deeply."""
        array, stale, now = self, [], current_recording().writes
        while array.tie and array.tie.checked != now:
            stale.append((array, array.tie))
            array = array.tie.base
        for view, tie in reversed(stale):
            writes, tie.seen, tie.checked = tie.base.writes[tie.seen :], len(tie.base.writes), now
            if any(_may_overlap(each, tie.slab) for each in writes):
                view._id = UNKNOWN if tie.key is None or tie.base._id == UNKNOWN else tie.base[tie.key].id
                view.writes.append(())

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_rule(RULES[np.ufunc], ufunc.__name__, ufunc, method, *inputs, **kwargs)

    def __getitem__(self, key: Any) -> Traced:
        return call_rule(RULES[operator.getitem], "indexing", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        call_rule(RULES[operator.setitem], "assignment", self, key, value)

    @property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self.type)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)

    all, any, sum, prod, max, min = map(_method, (np.all, np.any, np.sum, np.prod, np.max, np.min))
    mean, var, std, argmax, argmin = map(_method, (np.mean, np.var, np.std, np.argmax, np.argmin))
    cumsum, cumprod, argsort, trace = map(_method, (np.cumsum, np.cumprod, np.argsort, np.trace))
    dot, round, take = map(_method, (np.dot, np.round, np.take))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    repeat, diagonal = map(_method, (np.repeat, np.diagonal))

    def astype(self, dtype: Any, order: str = "K", casting: str = "unsafe", copy: bool = True) -> Traced:
        result = RULES[np.astype](self, dtype).copy()
        result.is_array = not self.is_scalar
        return self if not copy and dtype_name(dtype) == self.type else result

    def copy(self, order: str = "C") -> Traced:
        result = self.handle()
        result.is_array = not self.is_scalar
        return result

    def conj(self) -> Traced:
        return self

    def reshape(self, *shape: Any, **options: Any) -> Traced:
        return numpy.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Traced:
        return numpy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Traced:
        return self.ravel(order).handle()

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Traced:
        return numpy.clip(self, min, max, **options)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self.overwrite(numpy.sort(self, *args, **kwargs))

    def view(self, dtype: Any = None) -> Traced:
        if dtype is None or dtype_name(dtype) == self.type:
            return self[...]
        return _handles(RULES[np.ndarray.view](self, dtype), [self])

    def __len__(self) -> int:
        if not self.shape:
            raise Error("an array of rank 0 has no length, and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[row] for row in range(len(self)))

    def __copy__(self) -> Traced:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Traced:
        return self.copy()

    def __repr__(self) -> str:
        return f"<traced {self.type}{list(self.shape)}>"

    def __bool__(self) -> NoReturn:
        raise Error(
            "control flow cannot depend on traced data; use np.where for `if`, & | ~ for `and`, `or` and "
            "`not`, and np.maximum or np.minimum for max() or min()"
        )

    def _as_number(self, *args: Any) -> NoReturn:
        raise Error(
            "a traced array cannot become a Python number, as its value is not known yet; keep it an array: "
            "use np.sqrt and the like for math's functions, x.astype(dtype) to convert, np.where to choose"
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = item = tolist = _as_number

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(_conversion_refused(self))


def _conversion_refused(x: Traced) -> str:
    """NumPy does not say what it wants the array for, so the user's code tells which advice fits."""
    if library := library_call():
        return f"{library} cannot be traced, as it calls np.asarray{way_round(library.rpartition('.')[2])}"
    table = "NumPy cannot index a constant array by a traced one; pass the table as an argument"
    if user_instruction() == "STORE_SUBSCR":
        return "a NumPy array cannot be assigned traced data; make it with np.zeros(shape, dtype, like=x)"
    if user_instruction().startswith("BINARY"):
        return table
    return (
        "a traced array cannot become a NumPy array: for np.asarray(x), np.ascontiguousarray(x) or "
        "np.array(x), write x or x.copy(); for np.array([x, y]), np.stack([x, y]); for np.float32(x), "
        "x.astype(np.float32)"
    ) + ("" if is_float(x.type) else f". If it is an index: {table}")


def _is_array(x: Traced | np.ndarray) -> bool:
    return not isinstance(x, Traced) or not x.is_scalar


def _handles(result: Any, bases: Sequence[Traced | np.ndarray]) -> Any:
    """Several results are views of the one base, or each of its own."""
    if isinstance(result, list | tuple):
        own = [[each] for each in bases] if len(bases) == len(result) else [bases] * len(result)
        return type(result)(map(_handles, result, own))
    if not isinstance(result, Traced):
        return result
    handle, base = result.handle(), next(iter(bases), None)
    if isinstance(base, Traced) and not base.is_scalar:
        is_slice = result.tie and result.tie.base is base
        handle.tie = (
            replace(result.tie) if result.tie and is_slice else Tie(base, (...,) if result is base else None)
        )
    return handle
