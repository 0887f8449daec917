"""Index expressions, kernel graphs and threadblock graphs: `src/ir`, converted to and from records."""

from cython.operator cimport dereference
from libcpp.memory cimport make_shared

from pysuper.ir import architecture as rows, records
from pysuper.ir.dims import Dim, Size


cdef Index wrap_index(const CIndex& index):
    cdef Index wrapped = Index.__new__(Index)
    wrapped.index = index
    return wrapped


cdef CIndex index_struct(object index) except *:
    return (<Index>index).index if isinstance(index, Index) else CIndex(<int64_t>index)


cdef tuple wrap_indices(vector[CIndex] indices):
    return tuple([wrap_index(each) for each in indices])


cdef vector[CIndex] index_structs(object indices) except *:
    cdef vector[CIndex] structs
    for each in indices:
        structs.push_back(index_struct(each))
    return structs


cdef class Index:
    def __init__(self, int64_t constant=0):
        self.index = CIndex(constant)

    @staticmethod
    def axis(int id):
        return wrap_index(CIndex.axis(id))

    @property
    def constant(self):
        return self.index.constant()

    @property
    def terms(self):
        return tuple([
            (term.coefficient, "axis", term.axis, 1) if term.axis >= 0 else
            (term.coefficient, "//" if <int>term.kind == 1 else "%", wrap_index(dereference(term.dividend)),
             term.divisor)
            for term in self.index.terms()
        ])

    @property
    def axes(self):
        return tuple(members(self.index.axes()))

    @property
    def divided_axes(self):
        return tuple(members(self.index.divided_axes()))

    def coefficient(self, int axis):
        return self.index.coefficient(axis)

    def substitute(self, replacements):
        return wrap_index(self.index.substitute(index_structs(replacements)))

    def range(self, extents):
        cdef Interval span = self.index.range(extents)
        return span.low, span.high

    def simplify(self, extents):
        return wrap_index(self.index.simplify(extents))

    def format(self, names=()):
        return self.index.format(names)

    def __add__(self, other):
        return wrap_index(self.index + index_struct(other))

    def __radd__(self, other):
        return self + other

    def __sub__(self, other):
        return self + other * -1

    def __rsub__(self, other):
        return self * -1 + other

    def __neg__(self):
        return self * -1

    def __mul__(self, int64_t factor):
        return wrap_index(self.index * factor)

    def __rmul__(self, factor):
        return self * factor

    def __floordiv__(self, int64_t divisor):
        return wrap_index(self.index.quotient(divisor))

    def __mod__(self, int64_t divisor):
        return wrap_index(self.index.remainder(divisor))

    def __eq__(self, other):
        return isinstance(other, Index) and self.index == (<Index>other).index

    def __hash__(self):
        return self.index.hash() >> 1

    def __repr__(self):
        return self.format()


cdef object scalar_number(CScalar scalar, DType dtype):
    if is_float(dtype):
        return scalar.real
    if dtype_name(dtype) == <string>b"uint64":
        return <uint64_t>scalar.integer
    return scalar.integer


cdef CScalar scalar_struct(object number, DType dtype) except *:
    cdef CScalar scalar
    if is_float(dtype):
        scalar.real = number
    else:
        scalar.integer = <int64_t><uint64_t>(int(number) % 2**64)
    return scalar


cdef dict run_time_fields(const RunTime& run_time, shape):
    """Of a Buffer or a Node."""
    cdef CDim dim = run_time.dim
    texts = run_time.sizes
    return {
        "by_value": run_time.by_value,
        "dim": None if dim.name.empty() else Dim(dim.name, dim.low, dim.high),
        "sizes": tuple([Size.parse(text) if text else Size(extent) for text, extent in zip(texts, shape)]),
        "is_dense": run_time.is_dense,
    }


cdef RunTime run_time_struct(object record) except *:
    cdef RunTime run_time
    run_time.by_value = record.by_value
    if record.dim:
        run_time.dim.name, run_time.dim.low, run_time.dim.high = record.dim.name, record.dim.low, record.dim.high
    if record.sizes and any([each.terms for each in record.sizes]):
        run_time.sizes = [str(each) if each.terms else "" for each in record.sizes]
        run_time.is_dense = record.is_dense
    return run_time


cdef bint is_fixed(const RunTime& run_time):
    return run_time.sizes.empty() and not run_time.by_value


cdef object buffer_record(const CBuffer& buffer):
    shape = tuple(buffer.shape)
    fields = {} if is_fixed(buffer.run_time) else run_time_fields(buffer.run_time, shape)
    return records.Buffer(buffer.name, dtype_name(buffer.dtype), shape, tuple(buffer.strides), buffer.alignment, **fields)


cdef CBuffer buffer_struct(object record) except *:
    cdef CBuffer buffer
    buffer.name, buffer.dtype = record.name, dtype_named(record.dtype)
    buffer.shape, buffer.strides, buffer.alignment = record.shape, record.strides, record.alignment
    buffer.run_time = run_time_struct(record)
    return buffer


cdef str combiner_name(optional[Op] combine):
    return op_info(combine.value()).name if combine.has_value() else ""


cdef optional[Op] combiner_named(str name) except *:
    cdef optional[Op] combine
    if name:
        combine = op_named(name)
    return combine


cdef extern from *:
    """
    static const char* derivative_of(const pysuper::OpInfo& op) { return op.derivative ? op.derivative : ""; }
    """
    const char* derivative_of(OpInfo)


def operators():
    cdef OpInfo op
    table = {}
    for row in range(op_table().size()):
        op = op_info(<Op>row)
        table[op.name] = records.Operator(
            op.name, op.arity, op.cuda_real, op.cuda_integer, op.predicate, derivative_of(op)
        )
    return table


def identity(op, dtype):
    return scalar_number(identity_of(op_named(op), dtype_named(dtype)), dtype_named(dtype))


cdef tuple source_names(Sources sources):
    return tuple([name for name, holds in [("registers", sources.registers), ("shared", sources.shared)] if holds])


cdef object copy_row(CopyInstruction row):
    box = rows.BoxLimits(row.box.most_dimensions, row.box.longest_side, row.box.least_row_bytes, row.box.most_row_bytes)
    return rows.CopyInstruction(copy_method_name(row.method), row.alignment, box, row.stores, row.multicasts, row.suffix)


cdef object mma_row(MmaInstruction row):
    return rows.MmaInstruction(
        mma_name(row.kind), unit_name(row.unit), row.warps, row.rows, row.column_step, row.most_columns, row.depth,
        source_names(row.a), source_names(row.b), row.transposes, row.rate, row.share, row.suffix,
    )


cdef object architecture_record(CArchitecture row):
    copies = [copy_row(row.copies[at]) for at in range(row.copies.size())]
    mmas = [mma_row(row.mmas[at]) for at in range(row.mmas.size())]
    return rows.Architecture(
        row.capability, {each.method: each for each in copies}, {(each.kind, each.unit): each for each in mmas},
        (row.ptx_major, row.ptx_minor), row.registers_per_sm, row.registers_per_thread, row.blocks_per_sm,
        row.reserved_shared_bytes, row.cluster_blocks, row.dependent_launch,
    )


cdef dict architecture_records():
    records = [architecture_record(architecture_table()[at]) for at in range(architecture_table().size())]
    return {each.capability: each for each in records}


ARCHITECTURES = architecture_records()


def architecture(int capability):
    return ARCHITECTURES[architecture_row(capability).capability]


cdef object PLAIN_NODE = records.Node("scalar")


cdef class KernelGraph:
    def add(self, record):
        cdef CNode node
        node.kind, node.dtype = node_kind_named(record.kind), dtype_named(record.dtype)
        node.shape, node.args, node.op = record.shape, record.args, op_named(record.op)
        node.scalar, node.index = scalar_struct(record.scalar, node.dtype), index_structs(record.index)
        node.dims, node.labels = record.dims, record.labels
        node.strides, node.alignment, node.name = record.strides, record.alignment, record.name
        node.combine, node.run_time = combiner_named(record.combine), run_time_struct(record)
        node.slot, node.reversed = record.slot, record.reversed
        if record.data is not None:
            node.data = make_shared[string](<string>record.data)
        return self.graph.add(node)

    def memory_of(self, int id):
        return self.graph.memory_of(id)

    def mark_output(self, int id, layout=None):
        cdef CBuffer buffer
        if layout is not None:
            buffer.strides, buffer.run_time = layout.strides, run_time_struct(layout)
        self.graph.mark_output(id, buffer.strides, buffer.run_time)

    def node(self, int id):
        cdef CNode node = self.graph.node(id)
        fields = {} if is_fixed(node.run_time) else run_time_fields(node.run_time, node.shape)
        return PLAIN_NODE.but(
            kind=node_kind_name(node.kind), dtype=dtype_name(node.dtype), shape=tuple(node.shape),
            args=tuple(node.args), op=op_info(node.op).name, scalar=scalar_number(node.scalar, node.dtype),
            dims=tuple(node.dims), index=wrap_indices(node.index), labels=tuple(map(tuple, node.labels)),
            strides=tuple(node.strides), alignment=node.alignment,
            data=<bytes>node.data.get().data()[:node.data.get().size()] if node.data else None, name=node.name,
            combine=combiner_name(node.combine), slot=node.slot, reversed=node.reversed, **fields,
        )

    def __len__(self):
        return self.graph.nodes().size()

    @property
    def inputs(self):
        return tuple(self.graph.inputs())

    @property
    def outputs(self):
        return tuple(self.graph.outputs())

    @property
    def input_buffers(self):
        return tuple([buffer_record(buffer_of(self.graph.node(id))) for id in self.graph.inputs()])

    @property
    def output_buffers(self):
        return tuple([buffer_record(each) for each in self.graph.output_buffers()])


cdef CAxis axis_struct(object record) except *:
    cdef CAxis axis
    axis.name, axis.extent, axis.tile = record.name, record.extent, record.tile
    axis.warps, axis.reversed = record.warps, record.reversed
    return axis


cdef CLoop loop_struct(object record) except *:
    cdef CLoop loop
    cdef CLimit limit
    cdef CCarry carry
    for each in record.carries:
        carry.state, carry.next = each.state, each.next
        loop.carries.push_back(carry)
    loop.steps = record.steps
    for each in record.limits:
        limit.value, limit.offset, limit.divisor, limit.last = each.value, each.offset, each.divisor, each.last
        limit.is_bitmap = each.is_bitmap
        loop.limits.push_back(limit)
    loop.axes, loop.split_axis = record.axes, record.split_axis
    loop.first, loop.last = index_structs(record.first), index_structs(record.last)
    loop.kept = index_structs(record.kept)
    return loop


cdef tuple limit_records(vector[CLimit] limits):
    return tuple([records.Limit(each.value, each.offset, each.divisor, each.last, each.is_bitmap) for each in limits])


cdef tuple carry_records(vector[CCarry] carries):
    return tuple([records.Carry(each.state, each.next) for each in carries])


cdef object UNDECIDED = records.Copy()
cdef object PLAIN = records.TileSchedule()


cdef CCopy copy_struct(object record) except *:
    cdef CCopy copy
    copy.method, copy.prefetched, copy.transposed = copy_method_named(record.method), record.prefetched, record.transposed
    copy.multicast, copy.own_layout, copy.within = record.multicast, record.own_layout, record.within
    copy.resident = record.resident
    return copy


cdef object copy_record(CCopy copy):
    if copy_method_name(copy.method).empty():
        return UNDECIDED
    return records.Copy(
        copy_method_name(copy.method), copy.prefetched, copy.transposed, copy.multicast, copy.own_layout, copy.within,
        copy.resident,
    )


cdef tuple operands_from_shared(Multiply multiply):
    return tuple([operand for operand in range(2) if multiply.from_shared[operand]])


cdef CValue value_struct(object record) except *:
    cdef CValue value
    value.kind, value.dtype = value_kind_named(record.kind), dtype_named(record.dtype)
    value.args, value.op = record.args, op_named(record.op)
    value.scalar, value.buffer = scalar_struct(record.scalar, value.dtype), record.buffer
    value.index, value.gathered = index_structs(record.index), record.gathered
    value.over, value.unit, value.rescale = set_of(record.over), unit_named(record.unit), record.rescale
    value.copy, value.multiply.instruction = copy_struct(record.copy), mma_named(record.instruction)
    value.multiply.delayed, value.multiply.in_turns = record.delayed, record.in_turns
    value.multiply.rereads = record.rereads
    for operand in record.from_shared:
        value.multiply.from_shared[(0, 1).index(operand)] = True
    return value


cdef CStore store_struct(object record) except *:
    cdef CStore store
    cdef CEdge edge
    store.buffer, store.index, store.value = record.buffer, index_structs(record.index), record.value
    store.args, store.scattered = record.args, record.scattered
    store.over, store.combine = set_of(record.over), combiner_named(record.combine)
    store.copy = copy_struct(record.copy)
    for each in record.edges:
        edge.position, edge.size = index_struct(each.position), str(each.size)
        store.edges.push_back(edge)
    return store


cdef object store_record(CStore& store):
    edges = [records.Edge(wrap_index(each.position), Size.parse(each.size)) for each in store.edges]
    return records.Store(
        store.buffer, wrap_indices(store.index), store.value, tuple(store.args), tuple(store.scattered),
        tuple(members(store.over)), combiner_name(store.combine), tuple(edges), copy_record(store.copy),
    )


cdef tuple statement_records(vector[CStatement] body):
    return tuple([
        records.Statement(("value", "store", "loop")[<int>each.kind], each.id, statement_records(each.body))
        for each in body
    ])


cdef class BlockProgram:
    def __init__(self, *, buffers, axes, grid, loops, values, stores, warps, stages=1, cluster=1, schedule=PLAIN):
        for each in buffers:
            self.graph.buffers.push_back(buffer_struct(each))
        for each in axes:
            self.graph.axes.push_back(axis_struct(each))
        for each in loops:
            self.graph.loops.push_back(loop_struct(each))
        for each in values:
            self.graph.values.push_back(value_struct(each))
        for each in stores:
            self.graph.stores.push_back(store_struct(each))
        self.graph.grid, self.graph.warps, self.graph.stages = grid, warps, stages
        self.graph.cluster = cluster
        self.graph.schedule.kind, self.graph.schedule.blocks = schedule_named(schedule.kind), schedule.blocks
        self.graph.schedule.row_axis, self.graph.schedule.group = schedule.row_axis, schedule.group
        self.graph.schedule.parts, self.graph.schedule.whole = schedule.parts, schedule.whole
        self.graph.schedule.partials, self.graph.schedule.tickets = schedule.partials, schedule.tickets
        self.graph.validate()
        nest_of(self.graph)

    def replace(self, **changes):
        fields = ("buffers", "axes", "grid", "loops", "values", "stores", "warps", "stages", "cluster", "schedule")
        return BlockProgram(**{**{name: getattr(self, name) for name in fields}, **changes})

    @property
    def buffers(self):
        return tuple([buffer_record(each) for each in self.graph.buffers])

    @property
    def axes(self):
        return tuple([records.Axis(a.name, a.extent, a.tile, a.warps, a.reversed) for a in self.graph.axes])

    @property
    def grid(self):
        return tuple(self.graph.grid)

    @property
    def loops(self):
        return tuple([
            records.Loop(
                tuple(each.axes), wrap_indices(each.first), wrap_indices(each.last), each.split_axis, wrap_indices(each.kept),
                limit_records(each.limits), carry_records(each.carries), each.steps,
            )
            for each in self.graph.loops
        ])

    @property
    def values(self):
        return tuple([
            records.Value(
                value_kind_name(each.kind), dtype_name(each.dtype), tuple(each.args), op_info(each.op).name,
                scalar_number(each.scalar, each.dtype), each.buffer, wrap_indices(each.index),
                tuple(each.gathered), tuple(members(each.over)), unit_name(each.unit), each.rescale,
                copy_record(each.copy), mma_name(each.multiply.instruction), operands_from_shared(each.multiply),
                each.multiply.delayed, each.multiply.in_turns, each.multiply.rereads,
            )
            for each in self.graph.values
        ])

    @property
    def stores(self):
        return tuple([store_record(each) for each in self.graph.stores])

    @property
    def warps(self):
        return self.graph.warps

    @property
    def stages(self):
        return self.graph.stages

    @property
    def warpgroups(self):
        return any([each.instruction == "wgmma" for each in self.values])

    @property
    def schedule(self):
        cdef CSchedule own = self.graph.schedule
        return records.TileSchedule(
            schedule_name(own.kind), own.blocks, own.row_axis, own.group, own.parts, own.whole, own.partials, own.tickets
        )

    @property
    def work_items(self):
        return self.graph.work_items()

    @property
    def columns(self):
        return self.graph.columns()

    def tile_of(self, int64_t block):
        return self.graph.tile_of(block)

    @property
    def is_decided(self):
        return self.graph.is_decided()

    @property
    def cluster(self):
        return self.graph.cluster

    @property
    def blocks(self):
        return self.graph.blocks()

    @property
    def grid_dim(self):
        return {"x": self.graph.blocks(), "y": 1, "z": 1}

    @property
    def block_dim(self):
        return {"x": 32 * self.graph.warps, "y": 1, "z": 1}

    @property
    def value_axes(self):
        return tuple([tuple(members(each)) for each in self.graph.value_axes()])

    @property
    def body(self):
        return statement_records(nest_of(self.graph).body)

    def offset(self, size_t buffer, index):
        cdef CBuffer accessed = buffer_struct(self.buffers[buffer])
        return wrap_index(offset_of(accessed, index_structs(index), self.graph.extents()))

    def __str__(self):
        return listing(self.graph)
