"""The search engine, as Python sees it."""

from libc.stdint cimport uint8_t
from libcpp cimport bool as cbool
from libcpp.map cimport map as cmap
from libcpp.memory cimport make_shared, shared_ptr, unique_ptr
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector

from pysuper.codegen._methods cimport CDevice, SizeFacts, device_struct, known_sizes
from pysuper.ir._core cimport CBuffer, KernelGraph, BlockProgram, KNGraph, TBGraph, buffer_record, raise_python_error

from pysuper.ir.plan import Launch, Plan, Slot, Stage, Step


cdef extern from "search/partition/search.h" namespace "pysuper" nogil:
    cppclass CPlannedPieces "pysuper::PlannedPieces":
        pass

    cppclass Options:
        cbool allow_tf32, prune
        cmap[string, SizeFacts] known_sizes
        shared_ptr[CPlannedPieces] planned

    enum class Reason(uint8_t):
        pass
    Reason reason_named(string) except +raise_python_error

    cppclass Effort:
        double budget
        cbool (*interrupted)() noexcept
        long schedules
        double seconds()
        void stop()

    cppclass Work:
        double sectors, wavefronts, instructions, tensor_flops, float_instructions

    cppclass FixedSizes:
        cmap[string, int] tiles, axis_warps
        int warps, stages

    cppclass Pipes:
        size_t size()
        double at(size_t)

    const char* pipe_name "pysuper::kPipeNames.at"(size_t)

    cppclass CLaunch "pysuper::Launch":
        vector[TBGraph] programs
        double microseconds, round_trips, footprint, dram_read_bytes, registers, shared_bytes
        Pipes pipes
        Work work

    cppclass Candidate:
        vector[CBuffer] buffers
        vector[CLaunch] launches
        vector[string] rewrites

    cppclass CStage "pysuper::Stage":
        KNGraph graph
        Candidate candidate
        cbool by_hand

    cppclass CComposite "pysuper::Composite":
        vector[int] inputs, outputs
        optional[TBGraph] program
        cbool is_external

    cppclass CSlot "pysuper::Slot":
        CBuffer buffer
        string role
        int node, same_as

    cppclass CStep "pysuper::Step":
        int stage, composite
        vector[int] bindings, edge, reads, makes

    cppclass CPlan "pysuper::Plan":
        vector[CSlot] slots
        vector[CStep] steps

    cppclass CSearch "pysuper::Search":
        CSearch(KNGraph, vector[CComposite], CDevice, Options) except +raise_python_error
        optional[CPlan] best() except +raise_python_error
        CPlan unfused() except +raise_python_error
        optional[CPlan] counterpart(int) except +raise_python_error
        void reject(int, Reason, double) except +raise_python_error
        vector[int] neighbours(int) except +raise_python_error
        int resized(int, int, FixedSizes) except +raise_python_error
        void limit_workspace(double)
        CStage stage(int)
        Effort& effort()


cdef extern from "search/algebra/polynomial.h" namespace "pysuper" nogil:
    size_t fingerprint_of "pysuper::fingerprint"(KNGraph) except +raise_python_error


cdef extern from "search/explain.h" namespace "pysuper" nogil:
    cppclass ListedRegion:
        vector[string] rewrites
        string listing

    vector[int] fusion_roots_of(KNGraph) except +raise_python_error
    vector[ListedRegion] listed_variants "pysuper::list_variants"(KNGraph) except +raise_python_error


# A signal handler's exception stays set, and is raised when the engine has unwound.
cdef extern from *:
    """
    static bool signal_handler_raised() {
      const PyGILState_STATE state = PyGILState_Ensure();
      const bool raised = PyErr_CheckSignals() != 0;
      PyGILState_Release(state);
      return raised;
    }
    """
    cbool signal_handler_raised() noexcept nogil


cdef object launch_record(CLaunch& launch):
    cdef BlockProgram program
    programs = []
    for graph in launch.programs:
        program = BlockProgram.__new__(BlockProgram)
        program.graph = graph
        programs.append(program)
    counts = {
        "global_sectors": launch.work.sectors, "shared_wavefronts": launch.work.wavefronts,
        "warp_instructions": launch.work.instructions, "tensor_flops": launch.work.tensor_flops,
        "round_trips": launch.round_trips, "footprint_bytes": launch.footprint,
        "dram_read_bytes": launch.dram_read_bytes, "float_instructions": launch.work.float_instructions,
        "registers": launch.registers, "shared_bytes": launch.shared_bytes,
    }
    pipes = {}
    for pipe in range(launch.pipes.size()):
        pipes[pipe_name(pipe)] = launch.pipes.at(pipe)
    return Launch(tuple(programs), launch.microseconds, pipes, counts)


cdef CComposite composite_struct(object record) except *:
    cdef CComposite composite
    composite.inputs, composite.outputs = record.inputs, record.outputs
    composite.is_external = record.external is not None
    if record.program is not None:
        composite.program = (<BlockProgram?>record.program).graph
    return composite


def fingerprint(KernelGraph graph not None):
    return fingerprint_of(graph.graph)


def fusion_roots(KernelGraph graph not None):
    return fusion_roots_of(graph.graph)


def list_variants(KernelGraph graph not None):
    cdef vector[ListedRegion] variants = listed_variants(graph.graph)
    return [(variants[at].rewrites, variants[at].listing) for at in range(variants.size())]


cdef class PlannedPieces:
    cdef shared_ptr[CPlannedPieces] pieces

    def __cinit__(self):
        self.pieces = make_shared[CPlannedPieces]()

    def __reduce__(self):
        return PlannedPieces, ()


cdef class Search:
    cdef unique_ptr[CSearch] search
    cdef dict stages
    cdef tuple composites, dims

    def __init__(self, KernelGraph graph not None, device, *, composites=(), allow_tf32=False, budget=None, prune=True,
                 PlannedPieces planned=None):
        cdef Options options
        cdef vector[CComposite] structs
        options.allow_tf32, options.prune = allow_tf32, prune
        if planned is not None:
            options.planned = planned.pieces
        for each in composites:
            structs.push_back(composite_struct(each))
        self.composites = tuple(composites)
        self.dims = tuple([each.dim for each in graph.input_buffers if each.dim])
        if self.dims:
            tensors = [*[graph.node(id) for id in range(len(graph))], *graph.output_buffers]
            options.known_sizes = known_sizes(tensors, self.dims)
        self.search.reset(new CSearch(graph.graph, structs, device_struct(device), options))
        self.search.get().effort().interrupted = signal_handler_raised
        if budget is not None:
            self.search.get().effort().budget = budget
        self.stages = {}

    cdef object stage(self, int id):
        cdef CStage stage
        cdef KernelGraph graph
        if id not in self.stages:
            stage = self.search.get().stage(id)
            graph = KernelGraph.__new__(KernelGraph)
            graph.graph = stage.graph
            buffers = [buffer_record(buffer) for buffer in stage.candidate.buffers]
            launches = [launch_record(launch) for launch in stage.candidate.launches]
            dims = self.dims if any([each.sizes or each.by_value for each in buffers]) else ()
            rewrites = tuple(stage.candidate.rewrites)
            self.stages[id] = Stage(graph, tuple(buffers), tuple(launches), rewrites, id, stage.by_hand, dims)
        return self.stages[id]

    cdef object plan_record(self, CPlan& plan):
        slots = [Slot(buffer_record(slot.buffer), slot.role, slot.node, slot.same_as) for slot in plan.slots]
        steps = []
        for step in plan.steps:
            composite = self.composites[step.composite] if step.composite >= 0 else None
            nodes = tuple(step.reads), tuple(step.makes)
            steps.append(Step(self.stage(step.stage), tuple(step.bindings), composite, tuple(step.edge), *nodes))
        return Plan(tuple(slots), tuple(steps))

    def best(self):
        cdef optional[CPlan] plan
        with nogil:
            plan = self.search.get().best()
        return self.plan_record(plan.value()) if plan.has_value() else None

    def unfused(self):
        cdef CPlan plan
        with nogil:
            plan = self.search.get().unfused()
        return self.plan_record(plan)

    def counterpart(self, stage):
        cdef optional[CPlan] plan
        cdef int id = stage.id
        with nogil:
            plan = self.search.get().counterpart(id)
        return self.plan_record(plan.value()) if plan.has_value() else None

    def reject(self, stage, str reason, double excess=1):
        self.search.get().reject(stage.id, reason_named(reason), excess)

    def neighbours(self, stage):
        return [self.stage(id) for id in self.search.get().neighbours(stage.id)]

    def resized(self, stage, int launch, sizes):
        cdef FixedSizes fixed
        cdef int id = stage.id
        fixed.tiles, fixed.axis_warps = dict(sizes.tiles), dict(sizes.axis_warps)
        fixed.warps, fixed.stages = sizes.warps or 0, sizes.depth or 0
        with nogil:
            id = self.search.get().resized(id, launch, fixed)
        return self.stage(id) if id >= 0 else None

    def limit_workspace(self, double nbytes):
        self.search.get().limit_workspace(nbytes)

    def stop(self):
        self.search.get().effort().stop()

    @property
    def seconds(self):
        return self.search.get().effort().seconds()

    @property
    def schedules(self):
        return self.search.get().effort().schedules
