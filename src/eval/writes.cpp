#include <algorithm>

#include "eval/coverage.h"
#include "eval/positions.h"
#include "ir/error.h"
#include "ir/nest.h"

namespace pysuper {
namespace {

struct Writer {
  const TBGraph& program;
  const Store& store;
  int launch;
};

bool same_layout(const Buffer& a, const Buffer& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

// A store runs once at each point of its axes, provided that every loop around it walks just those, in full.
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
      if (!loop.first.empty() || !loop.last.empty() || !loop.limits.empty() ||
          (loop.part >= 0 && program.axes[loop.part].extent > 1)) {
        return text(name, " is written in a loop that skips tiles");
      }
      for (int axis : members(set_of(loop.axes) & ~axes_of(store.index))) {
        if (program.axes[axis].tiles() > 1)
          return text(name, " is written on every trip over ", program.axes[axis].name);
      }
    }
  }
  return {};
}

bool stays_inside(const Index& index, Extent limit, const Box& box) {
  const Interval span = range_in(index, box);
  if (span.low >= 0 && span.high < limit) return true;
  Box lower, upper;
  return halve(box, index.axes(), lower, upper) >= 0 && stays_inside(index, limit, lower) &&
         stays_inside(index, limit, upper);
}

Index element_number(const Writer& writer, const Buffer& buffer) {
  const Buffer dense{.shape = buffer.shape, .strides = row_major(buffer.shape)};
  return offset_of(dense, writer.store.index, writer.program.extents());
}

// Whether the axes are the digits of the element's number, in some order. Then each is written exactly once.
bool counts_elements(const Writer& writer, const Buffer& buffer) {
  const Index number = element_number(writer, buffer);
  if (number.divided_axes()) return false;
  std::vector<std::pair<Extent, Extent>> digits;
  for (int axis : members(axes_of(writer.store.index))) {
    const Extent extent = writer.program.axes[axis].extent;
    if (extent > 1) digits.emplace_back(std::abs(number.coefficient(axis)), extent);
  }
  std::ranges::sort(digits);
  Extent count = 1;
  for (const auto& [weight, extent] : digits) {
    if (weight != count) return false;
    count *= extent;
  }
  return count == element_count(buffer.shape);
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

std::string find_buffer_fault(const std::vector<Writer>& writers, const Buffer& buffer) {
  for (const Writer& writer : writers) {
    const Box box = box_of(writer.program.extents());
    for (size_t dim = 0; dim < buffer.shape.size(); ++dim) {
      if (stays_inside(writer.store.index[dim], buffer.shape[dim], box)) continue;
      return text("a store leaves dimension ", dim, " of ", buffer.name);
    }
    if (is_float(writer.program.values[writer.store.value].dtype) != is_float(buffer.dtype)) {
      return text("a store to ", buffer.name, " mixes floats and integers");
    }
  }
  return writers.size() == 1 && counts_elements(writers[0], buffer) ? "" : count_writes(writers, buffer);
}

std::string find_load_fault(const TBGraph& program, int launch,
                            const std::vector<std::vector<Writer>>& writers) {
  for (const Value& value : program.values) {
    if (value.kind != ValueKind::load) continue;
    const Buffer& buffer = program.buffers[value.buffer];
    if (is_float(value.dtype) != is_float(buffer.dtype)) {
      return text("a load of ", buffer.name, " mixes floats and integers");
    }
    for (const Writer& writer : writers[value.buffer]) {
      if (writer.launch >= launch)
        return text(buffer.name, " is read before the launch that writes it has ended");
    }
  }
  return {};
}

}  // namespace

std::string find_write_fault(const Pipeline& stage, const std::vector<int>& launches) {
  std::vector<std::vector<Writer>> writers(stage.buffers.size());
  for (size_t number = 0; number < stage.programs.size(); ++number) {
    const TBGraph& program = stage.programs[number];
    if (!std::ranges::equal(program.buffers, stage.buffers, same_layout)) {
      return "a block program's buffers are not its stage's";
    }
    program.validate();
    std::vector<int> around;
    if (std::string fault = find_loop_fault(program, nest_of(program).body, around); !fault.empty())
      return fault;
    for (const Store& store : program.stores) {
      if (stage.is_given(store.buffer))
        return text("the input ", stage.buffers[store.buffer].name, " is overwritten");
      writers[store.buffer].push_back({program, store, launches.at(number)});
    }
  }
  for (size_t number = 0; number < stage.programs.size(); ++number) {
    if (std::string fault = find_load_fault(stage.programs[number], launches[number], writers);
        !fault.empty()) {
      return fault;
    }
  }
  for (size_t id = 0; id < stage.buffers.size(); ++id) {
    if (stage.is_given(id)) continue;
    if (std::string fault = find_buffer_fault(writers[id], stage.buffers[id]); !fault.empty()) return fault;
  }
  return {};
}

}  // namespace pysuper
