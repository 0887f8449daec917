"""The back end. Dynamo hands it graphs whose inputs include the parameters, so none is copied."""

import contextlib
import functools
import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from pysuper.driver import Options
from pysuper.errors import Error
from pysuper.frontend.aten.interpreter import UnsupportedError
from pysuper.pytorch import whole
from pysuper.pytorch.bucketed import Bucketed, exported
from pysuper.pytorch.captured import Captured, held_tensors, wrapped_floats
from pysuper.pytorch.errors import as_our_error, cause_of
from pysuper.pytorch.kernels import addresses_of, offsets_of, twin
from pysuper.pytorch.outputs import Outputs, split
from pysuper.pytorch.overlap import Overlaps
from pysuper.pytorch.program import Partitioned
from pysuper.pytorch.region import log
from pysuper.pytorch.segments import has_segments, segmented
from pysuper.pytorch.variation import Variation, Varying

SEARCH_OPTIONS = ("target", "measure", "cache", "budget", "allow_tf32", "max_workspace")
SAVED_FORMAT = 1
MOST_FLOATS = 8  # values of a graph's float arguments that get kernels of their own, where it may fall back
FORWARD_MODE = "pysuper differentiates in reverse mode, and this call needs gradients in forward mode"
OVERLAP = "the function writes into a tensor that overlaps another of its arguments"


class FallbackWarning(UserWarning):
    """Some of a compiled model runs in PyTorch."""


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="pysuper", options=...)` calls.

    Args:
        options: `superoptimize`'s keywords, and "fallback": if false, what pysuper cannot run is an error.
        mode: Ignored; the search has no modes.
    """
    has_sizes = not all(isinstance(each, torch.Tensor) for each in examples)
    return Compiled(module, has_sizes, dict(options or {}))


class Compiled:
    """Dynamo checks every shape and stride, and passes those that it lets vary as integers.

    The files of PyTorch's `save_compiled_function` name this class, so it must stay here.
    """

    def __init__(
        self,
        module: torch.fx.GraphModule,
        has_sizes: bool,
        options: dict[str, Any],
        *,
        is_guarded: bool = True,
    ) -> None:
        """A segment of a graph is not guarded, so each call's layouts are looked at here."""
        self._is_guarded = is_guarded
        self._module, self._has_sizes, self._given_options = module, has_sizes, options
        self._held = tuple(held_tensors(module).values())
        self._floats: list[int] | None = None  # known from the first call on
        self._floats_seen: set[tuple[str, ...]] = set()
        self._segmented: Callable[..., Any] | None = None
        self._obstacle: str | None = None  # to compiling any call
        self._programs: dict[_Key, _Specialized | None] = {}
        self._variation = Variation(module)
        self._scalars: tuple[int, ...] = ()  # float arguments that some of those programs take by value
        self._buckets: dict[tuple[Any, ...], list[Bucketed]] = {}
        self._unexportable: set[Varying] = set()

    @functools.cached_property
    def _options(self) -> Options:
        """Read at the first call, since Dynamo would wrap an earlier error in one of its own."""
        search = {key: value for key, value in self._given_options.items() if key != "fallback"}
        if unknown := search.keys() - SEARCH_OPTIONS:
            raise Error(f"unknown option {unknown.pop()!r}; there are fallback, {', '.join(SEARCH_OPTIONS)}")
        return Options.from_user(**search)

    @property
    def _may_fall_back(self) -> bool:
        return self._given_options.get("fallback", True)

    @classmethod
    def serialize_compile_artifacts(cls, compiled: "Compiled") -> bytes:
        """Only Dynamo's graph is saved. The first call finds its kernels in the cache, or searches."""
        holder = aot_compile_types.GraphModuleSerializableCallable
        graph = holder.serialize_compile_artifacts(holder(compiled._module))
        return pickle.dumps((SAVED_FORMAT, graph, compiled._has_sizes, compiled._given_options))

    @classmethod
    def deserialize_compile_artifacts(cls, saved: bytes) -> "Compiled":
        version, *parts = pickle.loads(saved)
        if version != SAVED_FORMAT:
            raise Error(
                f"the compiled function has format {version}, and this pysuper reads format {SAVED_FORMAT}; "
                "upgrade pysuper, or compile it again"
            )
        graph, has_sizes, options = parts
        holder = aot_compile_types.GraphModuleSerializableCallable.deserialize_compile_artifacts(graph)
        return cls(holder.graph_module, has_sizes, options)

    def __call__(self, *args: Any) -> Any:
        try:
            return self._run(args)
        except (Error, Warning):  # a warning is raised only where the user has asked for that
            raise
        except Exception as error:
            raise as_our_error(error) from error

    def _run(self, args: tuple[Any, ...]) -> Any:
        tensors, numbers = args, tuple[Any, ...]()
        if self._has_sizes:
            tensors = tuple(each for each in args if isinstance(each, torch.Tensor))
            numbers = tuple(each for each in args if not isinstance(each, torch.Tensor))
        tensors += self._held
        if self._floats is None:
            self._obstacle = _obstacle(tensors) or self._cut_into_segments()
            self._floats = wrapped_floats(self._module, args)
        if self._obstacle or forward_ad._current_level >= 0:
            return self._in_pytorch(self._obstacle or FORWARD_MODE, args)
        if self._segmented:
            return self._segmented(*args)
        addresses = addresses_of(tensors)
        common = (offsets_of(addresses), _unguarded(tensors, self._held if self._is_guarded else tensors))
        program = self._programs.get(key := self._key(args, numbers, common, self._scalars))
        if key not in self._programs:
            program = self._bucketed(args, tensors, numbers, common) or self._exact(
                args, tensors, numbers, common
            )
        if not program:
            return self._module(*args)
        if (outputs := program(tensors, addresses)) is None:
            return self._in_pytorch(OVERLAP, args)
        return outputs

    def _cut_into_segments(self) -> str | None:
        """If it needs that. Returns what prevents it."""
        if has_segments(self._module):
            compile = functools.partial(
                Compiled, has_sizes=True, options=self._given_options, is_guarded=False
            )
            try:
                self._segmented = segmented(self._module, compile)
            except Error as error:
                return str(error)
        return None

    def _key(self, args: Sequence[Any], numbers: Any, common: Any, scalars: Sequence[int] = ()) -> "_Key":
        floats = tuple([args[at].item().hex() for at in self._floats or () if at not in scalars])
        return _Key(numbers, floats, scalars, common)

    def _bucketed(
        self, args: Sequence[Any], tensors: Sequence[torch.Tensor], numbers: Any, common: Any
    ) -> "_Specialized | None":
        """The program of a bucket that has these sizes, which is traced if there is none."""
        for varying in self._variation.varying(args, tensors, self._floats or ()).with_less():
            if varying in self._unexportable:
                continue
            sizes = dict(varying.sizes)
            fixed = [x for at, x in enumerate(args) if at not in sizes and not isinstance(x, torch.Tensor)]
            key = (varying, self._key(args, tuple(fixed), common, varying.scalars))
            carriers = varying.carriers(args)
            served = (self._at(each, tensors, carriers) for each in self._buckets.get(key, ()))
            found = next(filter(None, served), None)
            if not found and (bucket := self._new_bucket(args, [*tensors, *carriers], varying)):
                self._buckets.setdefault(key, []).append(bucket)
                found = self._at(bucket, tensors, carriers)
            if found:
                self._scalars = varying.scalars
                self._programs[self._key(args, numbers, common, varying.scalars)] = found
                return found
        return None

    def _new_bucket(
        self, args: Sequence[Any], tensors: Sequence[torch.Tensor], varying: Varying
    ) -> Bucketed | None:
        options = self._options
        try:
            captured = Captured(self._module, args, self._floats or (), varying)
            bucket = Bucketed(captured, tensors, options, self._fall_back)
            if not bucket.at(tensors):
                raise Error("PyTorch's guards refuse the call that they were noted for")
        except Exception as error:
            log.info("a graph is searched again for each size or float: %s", cause_of(error))
            self._unexportable.add(varying)
            return None
        self._report(bucket.program.refusals)
        return bucket

    @staticmethod
    def _at(
        bucket: Bucketed, tensors: Sequence[torch.Tensor], carriers: Sequence[torch.Tensor]
    ) -> "_Specialized | None":
        found = bucket.at([*tensors, *carriers])
        return found and _Specialized(*found, bucket.program.written, tensors, carriers)

    def _exact(
        self, args: Sequence[Any], tensors: Sequence[torch.Tensor], numbers: Any, common: Any
    ) -> "_Specialized | None":
        """The program for just these sizes and floats.

        After too many values of the floats, the operators that take them run in PyTorch.
        """
        self._scalars, key = (), self._key(args, numbers, common)
        if len(self._floats_seen) < MOST_FLOATS or not self._may_fall_back:
            self._floats_seen.add(key.floats)
        if key.floats not in self._floats_seen:
            key = key._replace(floats=())
        if key not in self._programs:
            compiled_in = self._floats if self._floats and key.floats else []
            self._programs[key] = self._specialized(args, tensors, (numbers, key.floats), compiled_in)
        return self._programs[key]

    def _specialized(
        self,
        args: Sequence[Any],
        tensors: Sequence[torch.Tensor],
        numbers: Sequence[Any],
        floats: Sequence[int],
    ) -> "_Specialized | None":
        """None if all of the graph must run in PyTorch."""
        options = self._options
        key = whole.key_of(self._module, numbers, tensors, options) if options.cache else None
        if key and (found := whole.find(key, tensors)):
            return _Specialized(*found, found[0].written, tensors)
        try:
            computation, outputs, _ = split(Captured(self._module, args, floats), tensors)
            program = Partitioned(
                exported(computation, tensors), options, self._fall_back, recorded=computation.recorded
            )
        except Exception as error:
            self._fall_back(cause_of(error))
            return None
        self._report(program.refusals)
        if (kernels := program.as_whole(tensors)) and key:
            whole.keep(key, kernels, outputs)
        return _Specialized(kernels or program, outputs, program.written, tensors)

    def _report(self, refusals: Sequence[UnsupportedError]) -> None:
        if refusals:
            kinds = {(each.operator, each.reason): str(each) for each in refusals}
            self._fall_back(
                "\n  ".join([f"pysuper cannot run {len(refusals)} operator(s):", *kinds.values()])
            )

    def _in_pytorch(self, reason: str, args: Sequence[Any]) -> Any:
        self._fall_back(reason)
        return self._module(*args)

    def _fall_back(self, reason: str) -> None:
        if not self._may_fall_back:
            raise Error(f'{reason}\nLeave out options={{"fallback": False}} to run this in PyTorch.')
        warnings.warn(f"{reason}\nThis runs in PyTorch.", FallbackWarning, stacklevel=1)


with contextlib.suppress(ImportError):  # an older PyTorch cannot save a compiled function
    from torch._dynamo import aot_compile_types

    aot_compile_types.SerializableCallable.register(Compiled)


class _Key(NamedTuple):
    """What one program is compiled for."""

    numbers: Any  # the integer arguments
    floats: tuple[str, ...]  # the values of the float arguments that are compiled in
    scalars: Sequence[int]  # which of the others it takes by value
    common: Any  # alignments, and what Dynamo may not check


class _Specialized:
    """A graph, for certain sizes and alignments of its tensors."""

    def __init__(
        self,
        program: Callable[..., Any],
        outputs: Outputs,
        written: Sequence[int],
        tensors: Sequence[torch.Tensor],
        carriers: Sequence[torch.Tensor] = (),
    ) -> None:
        self._program, self._outputs, self._carriers = program, outputs, tuple(carriers)
        self._overlaps = Overlaps(tensors, written) if written else None

    def __call__(self, tensors: tuple[torch.Tensor, ...], addresses: tuple[int, ...]) -> list[Any] | None:
        """None, with nothing done, if the tensors overlap. One that is only interleaved is copied."""
        interleaved = self._overlaps.interleaved(addresses) if self._overlaps else []
        if interleaved is None:
            return None
        if interleaved and self._outputs.has_gradients:
            return None
        tensors += self._carriers
        if not interleaved:
            return self._outputs.assemble(tensors, self._program(*tensors))
        apart = [twin(each) if at in interleaved else each for at, each in enumerate(tensors)]
        computed = self._program(*apart)
        for at in interleaved:
            tensors[at].detach().copy_(apart[at])
        return self._outputs.assemble(tensors, computed)


def _obstacle(tensors: Sequence[torch.Tensor]) -> str | None:
    for each in tensors:
        if each.layout != torch.strided or each.is_nested or each.is_quantized or each.is_meta:
            return "an argument is a sparse, nested, quantized or meta tensor"
        if each.is_neg() or each.is_conj():
            return "an argument is a negated or conjugated view"
        if type(each).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return f"an argument is a {type(each).__name__}, which has operators of its own"
    return None


def _unguarded(tensors: Sequence[torch.Tensor], held: Sequence[torch.Tensor]) -> Any:
    """What decides how a graph runs, and which Dynamo may not check: a saved trace can lack those guards."""
    gradients = torch.is_grad_enabled() and tuple([each.requires_grad for each in tensors])
    return gradients, tuple([(each.dtype, each.shape, each.stride(), each.device) for each in held])
