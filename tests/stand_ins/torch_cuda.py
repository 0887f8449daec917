"""Makes a CPU build of torch look as if it had the stand-in GPU: tensors, streams, events and graphs."""

import contextlib
from types import SimpleNamespace

import torch

from stand_ins.driver import gpu

streams = [SimpleNamespace(cuda_stream=0)]  # the last is the current one


class CudaTensor(torch.Tensor):
    is_cuda = True

    def get_device(self):
        return 0

    def new_empty(self, *arguments, **keywords):
        return _to_gpu(self.cpu().new_empty(*arguments, **keywords))

    def new_empty_strided(self, *arguments, **keywords):
        return _to_gpu(self.cpu().new_empty_strided(*arguments, **keywords))

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()


def _to_gpu(tensor, device=0):
    if not tensor.numel():
        return tensor.as_subclass(CudaTensor)
    storage = gpu.allocations[gpu.allocate(tensor.nbytes)]
    copy = torch.from_numpy(storage).view(tensor.dtype).as_strided(tensor.shape, tensor.stride())
    return copy.copy_(tensor).as_subclass(CudaTensor)


def _saved_tensors(ctx):
    """Autograd rebuilds a saved output as a plain tensor, where a real one would stay on its device."""
    return tuple(
        each.as_subclass(CudaTensor) if each.untyped_storage().data_ptr() in gpu.allocations else each
        for each in torch._C._FunctionBase.saved_tensors.__get__(ctx)
    )


@contextlib.contextmanager
def _using(stream):
    streams.append(stream)
    try:
        yield
    finally:
        streams.pop()


class Graph:
    def replay(self):
        gpu.replay(self.handle)
        gpu.milliseconds += 0.1  # for torch's own operators, which ran on the CPU during the capture


@contextlib.contextmanager
def _capturing(graph, stream):
    gpu.begin_capture(stream.cuda_stream)
    try:
        with _using(stream):
            yield
    finally:
        graph.handle = gpu.end_capture(stream.cuda_stream)


class Event:
    """It refuses what torch's would: a time between events that are untimed, unrecorded or unfinished."""

    def __init__(self, enable_timing=False):
        self.enable_timing, self.milliseconds, self.is_finished = enable_timing, None, False

    def record(self):
        self.milliseconds = gpu.milliseconds

    def synchronize(self):
        self.is_finished = True

    def elapsed_time(self, end):
        assert self.enable_timing and end.enable_timing and end.is_finished
        return end.milliseconds - self.milliseconds


def install():
    torch.Tensor.cuda = _to_gpu
    torch.autograd.function.BackwardCFunction.saved_tensors = property(_saved_tensors)
    torch.compile = lambda function, **options: function  # Inductor would need a real GPU
    torch._C._cuda_getCurrentRawStream = lambda device: streams[-1].cuda_stream
    vars(torch.cuda).update(
        is_available=lambda: True,
        current_device=lambda: 0,
        synchronize=lambda: None,
        get_rng_state=torch.get_rng_state,  # PyTorch saves it around each trace
        set_rng_state=torch.set_rng_state,
        current_stream=lambda device=None: streams[-1],
        Stream=lambda: SimpleNamespace(cuda_stream=gpu.keep()),
        stream=_using,
        device=contextlib.nullcontext,
        Event=Event,
        CUDAGraph=Graph,
        graph=_capturing,
    )
