"""The interpreter and the proofs of coverage: `src/eval`."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t
from libcpp.map cimport map
from libcpp.memory cimport make_shared, shared_ptr, unique_ptr
from libcpp.optional cimport optional
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.vector cimport vector

from pysuper.ir._core cimport (
    CBuffer, KernelGraph, BlockProgram, Interval, KNGraph, TBGraph, Unit, buffer_struct, raise_python_error, unit_named
)

cdef extern from "eval/probe.h" namespace "pysuper" nogil:
    enum class Domain(uint8_t):
        pass
    enum class Rounding(uint8_t):
        pass

    cppclass Positions:
        Positions()
        Positions(vector[Interval])

    cppclass Source:
        const char* data
        vector[int64_t] strides
        int64_t pool, run

    cppclass ScanSize:
        int program, axis
        int64_t steps, elements

    cppclass CPipeline "pysuper::Pipeline":
        vector[CBuffer] buffers
        vector[int] inputs, outputs
        vector[TBGraph] programs
        map[int, vector[Positions]] sampled
        map[pair[int, int], Interval] skipped_steps
        optional[int64_t] block
        vector[ScanSize] scans() except +raise_python_error

    CPipeline lower(const KNGraph&, Unit) except +raise_python_error

    cppclass CProbe "pysuper::Probe":
        CProbe(shared_ptr[CPipeline], vector[vector[Positions]], Domain) except +raise_python_error
        double work()
        double words()
        vector[vector[uint64_t]] run(vector[Source], Rounding, uint64_t, void (*)()) except +raise_python_error

cdef extern from "eval/coverage.h" namespace "pysuper" nogil:
    string find_write_fault(const CPipeline&, vector[int], const CPipeline&) except +raise_python_error
    string find_skip_fault(const TBGraph&) except +raise_python_error

cdef extern from *:
    """
    static void stop_on_signal() {
      const PyGILState_STATE state = PyGILState_Ensure();
      const bool raised = PyErr_CheckSignals() != 0;
      PyGILState_Release(state);
      if (raised) throw std::runtime_error("interrupted");
    }
    """
    void stop_on_signal() nogil

DOMAINS = ("plain", "mixed", "symbolic")
ROUNDINGS = ("none", "storage", "all")


cdef class Pipeline:
    cdef shared_ptr[CPipeline] pipeline

    def __init__(self, buffers=(), inputs=(), outputs=(), programs=(), block=None):
        cdef CPipeline pipeline
        if block is not None:
            pipeline.block = <int64_t>block
        for each in buffers:
            pipeline.buffers.push_back(buffer_struct(each))
        for each in programs:
            pipeline.programs.push_back((<BlockProgram?>each).graph)
        pipeline.inputs, pipeline.outputs = inputs, outputs
        self.pipeline = make_shared[CPipeline](pipeline)

    @staticmethod
    def lower(KernelGraph graph not None, float32_unit="scalar"):
        cdef Pipeline lowered = Pipeline()
        lowered.pipeline = make_shared[CPipeline](lower(graph.graph, unit_named(float32_unit)))
        return lowered

    def with_sampled_terms(self, regions):
        cdef Pipeline copy = Pipeline()
        copy.pipeline = make_shared[CPipeline](dereference(self.pipeline))
        for number, region in regions.items():
            for runs in region:
                copy.pipeline.get().sampled[self.pipeline.get().inputs.at(number)].push_back(positions_struct(runs))
        return copy

    @property
    def scans(self):
        cdef vector[ScanSize] found = self.pipeline.get().scans()
        return {(each.program, each.axis): (each.steps, each.elements) for each in found}

    def with_skipped_steps(self, skipped):
        cdef Pipeline copy = Pipeline()
        cdef pair[int, int] place
        cdef Interval interval
        copy.pipeline = make_shared[CPipeline](dereference(self.pipeline))
        for place, steps in skipped.items():
            interval.low, interval.high = steps.start, steps.stop - 1
            copy.pipeline.get().skipped_steps[place] = interval
        return copy

    def write_fault(self, vector[int] launches, Pipeline original not None):
        cdef string fault
        with nogil:
            fault = find_write_fault(dereference(self.pipeline), launches, dereference(original.pipeline))
        return fault


def skip_fault(BlockProgram program not None):
    cdef string fault
    with nogil:
        fault = find_skip_fault(program.graph)
    return fault


cdef Positions positions_struct(object runs) except *:
    cdef vector[Interval] intervals
    cdef Interval interval
    for run in runs:
        interval.low, interval.high = run.start, run.stop - 1
        intervals.push_back(interval)
    return Positions(intervals)


cdef Source source_struct(object record) except *:
    cdef Source source
    if record is not None:
        source.data = <const char*><uintptr_t>record.values.ctypes.data
        source.strides, source.run = record.values.strides, record.run
        source.pool = record.values.size if record.drawn else 0
    return source


cdef class Probe:
    cdef unique_ptr[CProbe] probe

    def __cinit__(self, Pipeline pipeline not None, regions, domain):
        cdef vector[vector[Positions]] structs
        for region in regions:
            structs.resize(structs.size() + 1)
            for runs in region:
                structs.back().push_back(positions_struct(runs))
        self.probe.reset(new CProbe(pipeline.pipeline, structs, <Domain><int>DOMAINS.index(domain)))

    @property
    def work(self):
        return self.probe.get().work()

    @property
    def words(self):
        return self.probe.get().words()

    def run(self, sources, uint64_t seed, rounding="none"):
        cdef vector[Source] structs
        cdef vector[vector[uint64_t]] results
        cdef Rounding mode = <Rounding><int>ROUNDINGS.index(rounding)
        for each in sources:
            structs.push_back(source_struct(each))
        with nogil:
            results = self.probe.get().run(structs, mode, seed, stop_on_signal)
        return [
            PyBytes_FromStringAndSize(<const char*>results[i].data(), 8 * results[i].size())
            for i in range(results.size())
        ]
