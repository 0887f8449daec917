"""The search's rules for methods (`src/search/methods`), for block programs that come from elsewhere."""

from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from pysuper.ir._core cimport BlockProgram, Mma, TBGraph, architecture_of, mma_named, raise_python_error

from pysuper.ir.bounds import span


cdef extern from "search/methods/recording.h" namespace "pysuper" nogil:
    vector[TBGraph] c_with_methods "pysuper::with_methods"(
        vector[TBGraph], CDevice, cmap[string, SizeFacts], Mma
    ) except +raise_python_error
    string c_why_illegal "pysuper::why_illegal"(TBGraph, CArchitecture, cmap[string, SizeFacts]) except +raise_python_error

cdef extern from "search/cost/constants.h" namespace "pysuper":
    const double kMostHeldOperandWords

MOST_HELD_OPERAND_WORDS = int(kMostHeldOperandWords)


cdef extern from "search/schedule/stream_k.h" namespace "pysuper" nogil:
    cdef cppclass PartialLayout:
        cmap[int, int64_t] starts
        int64_t words

    PartialLayout c_partial_layout "pysuper::partial_layout"(TBGraph, int) except +raise_python_error


cdef CDevice device_struct(object device) except *:
    cdef CDevice gpu
    gpu.architecture = &architecture_of(device.architecture.capability)
    gpu.sms, gpu.clock_mhz = device.sms, device.clock_mhz
    gpu.shared_per_sm, gpu.threads_per_sm = device.shared_per_sm, device.threads_per_sm
    gpu.l2_bytes, gpu.memory_gbps = device.l2_bytes, device.memory_gbps
    gpu.tensor_tflops, gpu.float32_tflops = device.tensor_tflops, device.float32_tflops
    gpu.launch_microseconds, gpu.round_trip_microseconds = device.launch_microseconds, device.round_trip_microseconds
    gpu.memory_share, gpu.tensor_share = device.memory_share, device.tensor_share
    return gpu


cdef cmap[string, SizeFacts] known_sizes(object tensors, object dims) except *:
    cdef cmap[string, SizeFacts] known
    cdef SizeFacts facts
    for size in {size for tensor in tensors for size in tensor.sizes} if dims else ():
        facts.may_be_zero = span(size, dims)[0] <= 0
        facts.multiple = size.multiple
        known[str(size)] = facts
    return known


def with_methods(programs, device, dims=(), mma="mma.sync"):
    cdef vector[TBGraph] graphs
    cdef BlockProgram program
    for program in programs:
        graphs.push_back(program.graph)
    buffers = [buffer for each in programs for buffer in each.buffers] if dims else ()
    graphs = c_with_methods(graphs, device_struct(device), known_sizes(buffers, dims), mma_named(mma))
    decided = []
    for graph in graphs:
        program = BlockProgram.__new__(BlockProgram)
        program.graph = graph
        decided.append(program)
    return tuple(decided)


def why_illegal(BlockProgram program not None, device, dims=()):
    known = known_sizes(program.buffers if dims else (), dims)
    return c_why_illegal(program.graph, device_struct(device).architecture[0], known)


def partial_layout(BlockProgram program not None, int loop):
    cdef PartialLayout layout = c_partial_layout(program.graph, loop)
    return layout.starts, layout.words
