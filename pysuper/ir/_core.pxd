from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector

cdef extern from "ir/python_error.h" namespace "pysuper":
    void raise_python_error()

cdef extern from "ir/types.h" namespace "pysuper" nogil:
    enum class DType(uint8_t):
        pass
    string dtype_name(DType)
    DType dtype_named(string) except +raise_python_error
    cbool is_float(DType)

    cppclass CScalar "pysuper::Scalar":
        double real
        int64_t integer

    cppclass CDim "pysuper::Dim":
        string name
        int64_t low, high

    cppclass RunTime:
        vector[string] sizes
        cbool is_dense, by_value
        CDim dim

    cppclass CBuffer "pysuper::Buffer":
        RunTime run_time
        string name
        DType dtype
        vector[int64_t] shape, strides
        int alignment

cdef extern from "ir/ops.h" namespace "pysuper" nogil:
    enum class Op(uint8_t):
        pass

    cppclass OpInfo:
        const char* name
        int arity
        const char* cuda_real
        const char* cuda_integer
        cbool predicate

    cppclass OpTable "std::span<const pysuper::OpInfo>":
        size_t size()
    OpTable op_table()
    OpInfo op_info(Op)
    Op op_named(string) except +raise_python_error
    CScalar identity_of(Op, DType)

cdef extern from "ir/index.h" namespace "pysuper" nogil:
    cppclass CIndex "pysuper::Index"

    cppclass IndexTerm:
        int64_t coefficient, divisor
        int kind, axis
        shared_ptr[const CIndex] dividend

    cppclass Interval:
        int64_t low, high

    cppclass CIndex "pysuper::Index":
        CIndex()
        CIndex(int64_t)
        @staticmethod
        CIndex axis(int) except +raise_python_error
        int64_t constant()
        vector[IndexTerm] terms()
        CIndex operator+(CIndex) except +raise_python_error
        CIndex operator*(int64_t) except +raise_python_error
        cbool operator==(CIndex)
        CIndex quotient(int64_t) except +raise_python_error
        CIndex remainder(int64_t) except +raise_python_error
        uint64_t axes()
        uint64_t divided_axes()
        int64_t coefficient(int)
        size_t hash()
        CIndex substitute(vector[CIndex]) except +raise_python_error
        Interval range(vector[int64_t]) except +raise_python_error
        CIndex simplify(vector[int64_t]) except +raise_python_error
        string format(vector[string]) except +raise_python_error

    vector[int] members(uint64_t)
    uint64_t set_of(vector[int]) except +raise_python_error
    CIndex offset_of(CBuffer, vector[CIndex], vector[int64_t]) except +raise_python_error

cdef extern from "ir/kernel_graph.h" namespace "pysuper" nogil:
    enum class NodeKind(uint8_t):
        pass
    string node_kind_name(NodeKind)
    NodeKind node_kind_named(string) except +raise_python_error

    cppclass CNode "pysuper::Node":
        NodeKind kind
        DType dtype
        vector[int64_t] shape, strides
        vector[int] args, dims
        Op op
        CScalar scalar
        vector[CIndex] index
        vector[vector[int]] labels
        int alignment
        shared_ptr[string] data
        string name
        optional[Op] combine
        int slot
        cbool reversed
        RunTime run_time

    CBuffer buffer_of(CNode)

    cppclass KNGraph:
        int add(CNode) except +raise_python_error
        int memory_of(int) except +raise_python_error
        void mark_output(int, vector[int64_t], RunTime) except +raise_python_error
        CNode node(int) except +raise_python_error
        vector[CNode]& nodes()
        vector[int] inputs()
        vector[int] outputs()
        vector[CBuffer] output_buffers()

cdef extern from "ir/architecture.h" namespace "pysuper" nogil:
    enum class Unit(uint8_t):
        pass
    enum class CopyMethod(uint8_t):
        pass
    enum class Mma(uint8_t):
        pass
    string unit_name(Unit)
    Unit unit_named(string) except +raise_python_error
    string copy_method_name(CopyMethod)
    CopyMethod copy_method_named(string) except +raise_python_error
    string mma_name(Mma)
    Mma mma_named(string) except +raise_python_error

    cppclass BoxLimits:
        int most_dimensions, longest_side, least_row_bytes, most_row_bytes

    cppclass CopyInstruction:
        CopyMethod method
        int alignment
        BoxLimits box
        cbool stores, multicasts
        const char* suffix

    cppclass Sources:
        cbool registers, shared

    cppclass MmaInstruction:
        Mma kind
        Unit unit
        int warps, rows, column_step, most_columns, depth
        Sources a, b
        cbool transposes
        double rate, share
        const char* suffix

    cppclass CopyTable "std::span<const pysuper::CopyInstruction>":
        size_t size()
        const CopyInstruction& operator[](size_t)

    cppclass MmaTable "std::span<const pysuper::MmaInstruction>":
        size_t size()
        const MmaInstruction& operator[](size_t)

    cppclass CArchitecture "pysuper::Architecture":
        int capability, ptx_major, ptx_minor
        CopyTable copies
        MmaTable mmas
        int registers_per_sm, registers_per_thread, blocks_per_sm, reserved_shared_bytes, cluster_blocks
        cbool dependent_launch

    cppclass ArchitectureTable "std::span<const pysuper::Architecture>":
        size_t size()
        const CArchitecture& operator[](size_t)

    ArchitectureTable architecture_table "pysuper::architectures"()
    CArchitecture architecture_row "pysuper::architecture_of"(int) except +raise_python_error
    const CArchitecture& architecture_of(int)  # for a capability that has a row

cdef extern from "ir/threadblock_graph.h" namespace "pysuper" nogil:
    enum class ValueKind(uint8_t):
        pass
    enum class ScheduleKind "pysuper::TileSchedule::Kind"(uint8_t):
        pass
    string value_kind_name(ValueKind)
    ValueKind value_kind_named(string) except +raise_python_error
    string schedule_name(ScheduleKind)
    ScheduleKind schedule_named(string) except +raise_python_error

    cppclass CCopy "pysuper::Copy":
        CopyMethod method
        cbool prefetched, transposed, multicast, own_layout, resident
        int within

    cppclass OperandFlags "std::array<bool, 2>":
        cbool& operator[](size_t)

    cppclass Multiply:
        Mma instruction
        OperandFlags from_shared
        cbool delayed, in_turns, rereads

    cppclass CSchedule "pysuper::TileSchedule":
        ScheduleKind kind
        int blocks, row_axis, group, parts, partials, tickets
        int64_t whole

    cppclass CAxis "pysuper::Axis":
        string name
        int64_t extent, tile
        int warps
        cbool reversed

    cppclass CValue "pysuper::Value":
        ValueKind kind
        DType dtype
        vector[int] args, gathered
        Op op
        CScalar scalar
        int buffer, rescale
        vector[CIndex] index
        uint64_t over
        Unit unit
        CCopy copy
        Multiply multiply

    cppclass CLimit "pysuper::Limit":
        int value
        int64_t offset, divisor
        cbool last, is_bitmap

    cppclass CCarry "pysuper::Carry":
        int state, next

    cppclass CLoop "pysuper::Loop":
        vector[CCarry] carries
        int steps
        vector[CLimit] limits
        vector[int] axes
        vector[CIndex] first, last, kept
        int split_axis

    cppclass CEdge "pysuper::Edge":
        CIndex position
        string size

    cppclass CStore "pysuper::Store":
        int buffer, value
        vector[CIndex] index
        vector[int] args, scattered
        uint64_t over
        optional[Op] combine
        vector[CEdge] edges
        CCopy copy

    cppclass TBGraph:
        vector[CBuffer] buffers
        vector[CAxis] axes
        vector[int] grid
        vector[CLoop] loops
        vector[CValue] values
        vector[CStore] stores
        int warps, stages, cluster
        CSchedule schedule
        cbool is_decided()
        vector[int64_t] extents()
        int64_t blocks()
        int64_t columns()
        int64_t tile_of(int64_t)
        int64_t work_items() except +raise_python_error
        vector[uint64_t] value_axes()
        void validate() except +raise_python_error

cdef extern from "ir/nest.h" namespace "pysuper" nogil:
    cppclass CStatement "pysuper::Statement":
        int kind, id
        vector[CStatement] body

    cppclass Nest:
        vector[CStatement] body

    Nest nest_of(TBGraph) except +raise_python_error
    string listing(TBGraph) except +raise_python_error

cdef class Index:
    cdef CIndex index

cdef class KernelGraph:
    cdef KNGraph graph

cdef class BlockProgram:
    cdef TBGraph graph

cdef object buffer_record(const CBuffer& buffer)
cdef CBuffer buffer_struct(object record) except *
