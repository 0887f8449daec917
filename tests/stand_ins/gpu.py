"""A GPU made of host memory and the PTX executor. Its clock advances by the instructions that it runs."""

import ctypes
import itertools
import os
import re
import threading
from dataclasses import dataclass, field

import numpy as np

from pysuper import sim
from pysuper.runtime import memory

DEFAULT_SHARED_BYTES = 48 * 1024
LAUNCH_MILLISECONDS = 2e-3
ATTRIBUTES = {  # by their number in both CUDA APIs
    13: 1_410_000,  # clock, kHz
    16: 8,  # multiprocessors
    33: 200,  # PCI bus
    34: 0,  # device
    50: os.getpid(),  # and domain, so that no two stand-ins wait for each other
    36: 1_215_000,  # memory clock, kHz
    37: 384,  # memory bus, bits
    38: 64 * 1024,  # L2, bytes
    39: 2048,  # threads of a multiprocessor
    75: int(os.environ.get("STAND_IN_GENERATION", 8)),  # compute capability, major
    76: 0,  # and minor
    81: 164 * 1024,  # shared memory of a multiprocessor
    97: 163 * 1024,  # and of a block
}


@dataclass
class Function:
    ptx: str | None  # CuPy's own kernels come without; they take a launch's time, and do nothing
    entry: str
    most_shared_bytes: int = DEFAULT_SHARED_BYTES
    module: int = 0

    @property
    def parameters(self):
        """The bits of each."""
        if self.ptx is None:
            return []
        declared = re.search(rf"\.entry\s+{self.entry}\s*\(([^)]*)\)", self.ptx)[1]
        return [int(each) for each in re.findall(r"\.param\s+(?:\.align \d+ )?\.[a-z](\d+)", declared)]


@dataclass(frozen=True)
class Launch:
    function: int
    grid: tuple
    block: tuple
    shared_bytes: int
    addresses: tuple


@dataclass
class Gpu:
    name: str = "Stand-in GPU"
    driver_version: int = 13000  # driver 580
    memory_bytes: int = 2**34
    milliseconds: float = 0
    images_loaded: list = field(default_factory=list)  # "cubin" or "ptx", for each module
    streams_used: list = field(default_factory=list)  # by each launch so far
    early_starts: int = 0  # launches that were allowed one
    allocations: dict = field(default_factory=dict)  # bytes, by address
    objects: dict = field(default_factory=dict)  # modules, functions, graphs and events, by handle
    capturing: dict = field(default_factory=dict)  # launches, by stream
    graphs: dict = field(default_factory=dict)  # the handle of the latest capture, by stream
    destructors: dict = field(default_factory=dict)  # of user objects, by graph
    replayed: dict = field(default_factory=dict)  # milliseconds, by launch, since memory was last set
    handles: itertools.count = field(default_factory=lambda: itertools.count(0x1000))

    def keep(self, thing=None):
        handle = next(self.handles)
        self.objects[handle] = thing
        return handle

    def attribute(self, number):
        return ATTRIBUTES[number]

    def allocate(self, size):
        storage = np.full(size + 512, memory.POISON, np.uint8)
        return self.adopt(storage[-storage.ctypes.data % 512 :][:size])

    def allocate_on_host(self, size):
        return self.objects[self.keep(np.empty(size, np.uint8))].ctypes.data

    def free(self, address):
        """A kernel that still uses it then fails."""
        self.replayed.clear()
        del self.allocations[address]

    @property
    def used_bytes(self):
        return sum(each.size for each in self.allocations.values())

    def adopt(self, storage):
        self.allocations[storage.ctypes.data] = storage
        return storage.ctypes.data

    def copy(self, destination, source, size):
        self.replayed.clear()
        ctypes.memmove(destination, source, size)

    def fill(self, destination, value, size):
        self.replayed.clear()
        ctypes.memset(destination, value, size)

    def launch(self, handle, grid, block, shared_bytes, parameters, stream):
        function = self.objects[handle]
        assert shared_bytes <= function.most_shared_bytes, (
            "the kernel did not ask for this much shared memory"
        )
        pointers = (ctypes.POINTER(ctypes.c_uint64) * len(function.parameters)).from_address(parameters)
        words = [
            np.uint32(each[0] % 2**32) if bits == 32 else each[0]
            for each, bits in zip(pointers, function.parameters, strict=True)
        ]
        launch = Launch(handle, grid, block, shared_bytes, tuple(words))
        self.streams_used.append(stream)
        if stream in self.capturing:
            self.capturing[stream].append(launch)
        else:
            assert not self.capturing, "a launch went to another stream during a capture"
            self.milliseconds += self._run(launch)

    def allow_early_start(self, ptx):
        """Takes the text of the next launch's module, or its address."""
        text = ptx if isinstance(ptx, str) else ctypes.string_at(ptx).decode()
        assert "griddepcontrol.wait" in text
        self.early_starts += 1

    def encode_tensor_map(self, target, kind, rank, address, shape, strides, box, steps, *options):
        """Takes the arguments of cuTensorMapEncodeTiled. The map's first word is a handle."""
        kind, rank, interleave, swizzle, _, fill = (
            ctypes.c_int(each).value for each in (kind, rank, *options)
        )
        shape, strides = (
            list((ctypes.c_uint64 * n).from_address(at)) for n, at in [(rank, shape), (rank - 1, strides)]
        )
        box, steps = (list((ctypes.c_uint32 * rank).from_address(at)) for at in (box, steps))
        assert target % 64 == 0 and steps == [1] * rank and interleave == fill == 0
        dtype = np.dtype({0: "uint8", 1: "uint16", 2: "uint32", 4: "uint64"}[kind])
        layout = shape[::-1], [*strides[::-1], dtype.itemsize], box[::-1], (0, 32, 64, 128)[swizzle]
        described = sim.TensorMap(self._argument_at(address), dtype, *layout)
        ctypes.c_uint64.from_address(target).value = self.keep(described)

    def begin_capture(self, stream):
        assert stream, "the default stream cannot be captured"
        self.capturing[stream] = []
        self.graphs[stream] = self.keep(self.capturing[stream])

    def end_capture(self, stream):
        del self.capturing[stream]
        return self.graphs[stream]

    def destroy_graph(self, graph):
        for destructor in self.destructors.pop(graph, ()):
            destructor()

    def replay(self, graph):
        """Timing replays a graph many times, so a launch runs again only after memory has been set."""
        for launch in self.objects[graph]:
            if launch not in self.replayed:
                self.replayed[launch] = self._run(launch)
            self.milliseconds += self.replayed[launch]

    def _run(self, launch):
        function, arrays = self.objects[launch.function], list(map(self._argument_at, launch.addresses))
        if function.ptx is None:
            return LAUNCH_MILLISECONDS
        try:
            counters = sim.launch(
                function.ptx, function.entry, launch.grid, launch.block, arrays, launch.shared_bytes
            )
        except sim.Fault as fault:
            if fault.kind == "deadlock":
                threading.Event().wait()  # a GPU does not notice
            raise
        return LAUNCH_MILLISECONDS + 1e-6 * counters.warp_instructions

    def _argument_at(self, address):
        if isinstance(address, np.generic):  # a number of 32 bits
            return address
        if address >= 2**63:  # a negative one of 64; a positive one cannot be told from a wild address
            return np.uint64(address)
        if isinstance(self.objects.get(address), sim.TensorMap):
            return self.objects[address]
        for start, storage in list(self.allocations.items()):
            if start <= address < start + storage.size:
                return storage[address - start :]
        assert address == 0, f"{address:#x} is not in device memory"
        return None
