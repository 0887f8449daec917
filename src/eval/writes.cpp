#include <algorithm>

#include "eval/coverage.h"
#include "eval/positions.h"
#include "ir/error.h"
#include "ir/nest.h"
#include "ir/overwrite.h"

namespace pysuper {
namespace {

struct Writer {
  const TBGraph& program;
  const Store& store;
  int launch;
};

using Writers = std::vector<std::vector<Writer>>;  // of each buffer

bool same_layout(const Buffer& a, const Buffer& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

// A store runs once at each point of its axes, provided that every loop around it walks just those, in full.
// The blocks of a split loop do so between them, if the store takes no account of which they are.
std::string find_loop_fault(const TBGraph& program, const std::vector<Statement>& body,
                            std::vector<int>& around) {
  for (const Statement& statement : body) {
    if (statement.kind == Statement::Kind::loop) {
      around.push_back(statement.id);
      if (std::string fault = find_loop_fault(program, statement.body, around); !fault.empty()) return fault;
      around.pop_back();
    }
    if (statement.kind != Statement::Kind::store) continue;
    const Store& store = program.stores[statement.id];
    const std::string& name = program.buffers[store.buffer].name;
    for (int id : around) {
      const Loop& loop = program.loops[id];
      const auto splits = [&](const Loop& other) { return other.split_axis == loop.split_axis; };
      const bool runs_miss =
          loop.split_axis >= 0 && program.axes[loop.split_axis].extent > 1 &&
          (store.axes() & bit(loop.split_axis) || std::ranges::count_if(program.loops, splits) > 1);
      if (!loop.first.empty() || !loop.last.empty() || !loop.limits.empty() || runs_miss)
        return text(name, " is written in a loop that skips tiles");
      for (int axis : members(set_of(loop.axes) & ~store.axes())) {
        if (program.axes[axis].tiles() > 1)
          return text(name, " is written on every iteration over ", program.axes[axis].name);
      }
    }
  }
  return {};
}

bool stays_inside(const Index& index, Extent limit, const IntervalBox& box) {
  const Interval span = range_in(index, box);
  if (span.low >= 0 && span.high < limit) return true;
  IntervalBox lower, upper;
  return halve(box, index.axes(), lower, upper) >= 0 && stays_inside(index, limit, lower) &&
         stays_inside(index, limit, upper);
}

Index element_number(const Writer& writer, const Buffer& buffer) {
  const Buffer dense{.shape = buffer.shape, .strides = row_major(buffer.shape)};
  return offset_of(dense, writer.store.index, writer.program.extents());
}

// If the axes of a number are its digits, in some order, how many values it takes. Each is then taken once.
std::optional<Extent> count_of(const Index& number, AxisSet axes, const TBGraph& program) {
  if (number.divided_axes()) return {};
  std::vector<std::pair<Extent, Extent>> digits;
  for (int axis : members(axes)) {
    const Extent extent = program.axes[axis].extent;
    if (extent > 1) digits.emplace_back(std::abs(number.coefficient(axis)), extent);
  }
  std::ranges::sort(digits);
  Extent count = 1;
  for (const auto& [weight, extent] : digits) {
    if (weight != count) return {};
    count *= extent;
  }
  return count;
}

bool counts_elements(const Writer& writer, const Buffer& buffer) {
  return count_of(element_number(writer, buffer), axes_of(writer.store.index), writer.program) ==
         element_count(buffer.shape);
}

// Whether axes of its own count through all of a dimension, and past it. Those places are not written.
bool overhangs(const Writer& writer, const Buffer& buffer, size_t dim) {
  const Index& index = writer.store.index[dim];
  const auto shares_axes = [&](const Index& other) { return bool(other.axes() & index.axes()); };
  const Interval span = index.range(writer.program.extents());
  return span.low <= 0 && span.high >= buffer.shape[dim] - 1 && span.high - span.low >= buffer.shape[dim] &&
         std::ranges::count_if(writer.store.index, shares_axes) == 1 &&
         count_of(index, index.axes(), writer.program);
}

std::string element_name(const Buffer& buffer, Extent number) {
  Shape position;
  for (Extent stride : row_major(buffer.shape)) {
    position.push_back(number / stride);
    number %= stride;
  }
  return text("element ", position, " of ", buffer.name);
}

// The general case: a bit for each element.
std::string count_writes(const std::vector<Writer>& writers, const Buffer& buffer) {
  std::vector<bool> written(element_count(buffer.shape));
  for (const Writer& writer : writers) {
    const Index number = element_number(writer, buffer);
    const std::vector<int> axes = members(axes_of(writer.store.index));
    std::vector<size_t> counters(axes.size()), limits;
    for (int axis : axes) limits.push_back(writer.program.axes[axis].extent);
    Extent point[kMaxAxes];
    do {
      for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = counters[i];
      const Extent element = number.evaluate(point);
      if (written.at(element)) return element_name(buffer, element) + " is written twice";
      written[element] = true;
    } while (advance(counters, limits));
  }
  const auto missed = std::find(written.begin(), written.end(), false);
  return missed == written.end() ? "" : element_name(buffer, missed - written.begin()) + " is never written";
}

bool is_plain(const Writer& writer) {
  const Store& store = writer.store;
  const auto repeats = [&](int axis) { return writer.program.axes[axis].extent > 1; };
  return store.scattered.empty() && !store.combine && std::ranges::none_of(members(store.over), repeats);
}

Extent points_of(const std::vector<Writer>& writers) {
  Extent total = 0;
  for (const Writer& writer : writers) {
    Extent points = 1;
    for (int axis : members(writer.store.axes())) points *= writer.program.axes[axis].extent;
    total += points;
  }
  return total;
}

std::string find_buffer_fault(const std::vector<Writer>& writers, const Buffer& buffer) {
  for (size_t dim = 0; dim < buffer.shape.size() && writers.size() == 1; ++dim) {
    if (!is_plain(writers[0]) || !overhangs(writers[0], buffer, dim)) continue;
    Store store = writers[0].store;  // at one position of that dimension, since all are alike
    Buffer slice = buffer;
    store.index[dim] = 0;
    slice.shape[dim] = 1;
    return find_buffer_fault({{writers[0].program, store, writers[0].launch}}, slice);
  }
  for (const Writer& writer : writers) {
    const IntervalBox box = box_of(writer.program.extents());
    for (size_t dim = 0; dim < buffer.shape.size(); ++dim) {
      if (stays_inside(writer.store.index[dim], buffer.shape[dim], box)) continue;
      return text("a store leaves dimension ", dim, " of ", buffer.name);
    }
    if (!is_plain(writer)) return text("a store to ", buffer.name, " may write an element twice");
  }
  return writers.size() == 1 && counts_elements(writers[0], buffer) ? "" : count_writes(writers, buffer);
}

// Each value of an update is written or combined once. The samples show that it goes to the right place.
std::string find_input_fault(const std::vector<Writer>& writers, const std::vector<Writer>& wanted,
                             const Buffer& buffer) {
  if (wanted.empty()) return writers.empty() ? "" : text("the input ", buffer.name, " is overwritten");
  if (points_of(writers) != points_of(wanted))
    return text(buffer.name, " takes ", points_of(writers), " writes, not ", points_of(wanted));
  const bool replaces_all =
      points_of(wanted) == element_count(buffer.shape) && find_buffer_fault(wanted, buffer).empty();
  return replaces_all ? find_buffer_fault(writers, buffer) : "";
}

std::string find_load_fault(const Pipeline& stage, const TBGraph& program, int launch,
                            const Writers& writers) {
  for (const Value& value : program.values) {
    if (value.kind != ValueKind::load) continue;
    const Buffer& buffer = program.buffers[value.buffer];
    if (is_float(value.dtype) != is_float(buffer.dtype)) {
      return text("a load of ", buffer.name, " mixes floats and integers");
    }
    for (const Writer& writer : writers[value.buffer]) {
      if (!stage.is_given(value.buffer) && writer.launch >= launch)
        return text(buffer.name, " is read before the launch that writes it has ended");
      if (stage.is_given(value.buffer) && writer.launch <= launch && &writer.program != &program)
        return text("a block reads elements of ", buffer.name, " that another may have overwritten");
    }
  }
  return find_overwrite_fault(program);
}

std::string find_program_fault(const Pipeline& stage, const TBGraph& program) {
  if (!std::ranges::equal(program.buffers, stage.buffers, same_layout))
    return "a block program's buffers are not its stage's";
  program.validate();
  for (const Store& store : program.stores) {
    const Buffer& buffer = program.buffers[store.buffer];
    if (is_float(program.values[store.value].dtype) != is_float(buffer.dtype))
      return text("a store to ", buffer.name, " mixes floats and integers");
  }
  std::vector<int> around;
  return find_loop_fault(program, nest_of(program).body, around);
}

// Stream-K's buffers are its schedule's own affair, if nothing else uses them.
bool is_only_for_merging(const Pipeline& stage, int buffer) {
  int uses = 0;
  for (const TBGraph& program : stage.programs) {
    if (program.loads(buffer)) return false;
    uses += (program.schedule.partials == buffer) + (program.schedule.tickets == buffer);
  }
  return uses == 1 && !std::ranges::count(stage.outputs, buffer);
}

Writers writers_of(const Pipeline& pipeline, const std::vector<int>& launches) {
  Writers writers(pipeline.buffers.size());
  for (size_t number = 0; number < pipeline.programs.size(); ++number) {
    const TBGraph& program = pipeline.programs[number];
    for (const Store& store : program.stores)
      writers[store.buffer].push_back({program, store, launches.at(number)});
  }
  return writers;
}

}  // namespace

std::string find_write_fault(const Pipeline& stage, const std::vector<int>& launches,
                             const Pipeline& original) {
  for (const TBGraph& program : stage.programs) {
    if (std::string fault = find_program_fault(stage, program); !fault.empty()) return fault;
  }
  const Writers writers = writers_of(stage, launches);
  const Writers wanted = writers_of(original, std::vector<int>(original.programs.size()));
  for (size_t input = 0; input < stage.inputs.size(); ++input) {
    const int id = stage.inputs[input];
    std::string fault = find_input_fault(writers[id], wanted[original.inputs.at(input)], stage.buffers[id]);
    if (!fault.empty()) return fault;
  }
  for (size_t number = 0; number < stage.programs.size(); ++number) {
    std::string fault = find_load_fault(stage, stage.programs[number], launches[number], writers);
    if (!fault.empty()) return fault;
  }
  for (size_t id = 0; id < stage.buffers.size(); ++id) {
    if (stage.is_given(id) || (writers[id].empty() && is_only_for_merging(stage, id))) continue;
    if (std::string fault = find_buffer_fault(writers[id], stage.buffers[id]); !fault.empty()) return fault;
  }
  return {};
}

}  // namespace pysuper
