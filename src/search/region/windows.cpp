#include "search/region/windows.h"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/limits.h"

namespace pysuper {
namespace {

constexpr Extent kFarthestShift = 32;
constexpr size_t kMostReads = 256;   // of one node; chains of views can multiply them
constexpr Extent kLeastWindows = 4;  // along a dimension; slices that are further apart are mere parts of it

std::vector<char> data_nodes(const KNGraph& graph) {
  std::vector<char> has_data;
  for (const Node& node : graph.nodes())
    has_data.push_back(is_in_memory(node) ||
                       std::ranges::any_of(node.args, [&](int arg) { return has_data[arg]; }));
  return has_data;
}

bool has_taps(const Index& index, const Shape& shape) {
  if (std::popcount(index.axes()) < 2 || index.divided_axes()) return false;
  double points = 1;
  for (int axis : members(index.axes())) points *= shape[axis];
  const Interval span = index.range(shape);
  return span.high - span.low + 1 < points;
}

// Of the reads of one dimension, each as its stride and its first position.
bool are_shifted(const std::set<std::pair<Extent, Extent>>& reads, Extent extent) {
  for (const auto& [stride, first] : reads) {
    for (const auto& [other_stride, other] : reads) {
      const Extent gap = other - first;
      if (stride == other_stride && gap > 0 && gap % stride == 0 && gap <= kFarthestShift &&
          kLeastWindows * gap <= extent)
        return true;
    }
  }
  return false;
}

// One way in which a node is read: its index, over the shape of the last of a chain of views.
struct Read {
  std::vector<Index> index;
  Shape shape;
};

Windowed windows_of(const Shape& shape, const std::vector<Read>& reads) {
  Windowed found{.shifts = int(reads.size())};
  for (size_t dim = 0; dim < shape.size() && element_count(shape) > 0; ++dim) {
    std::set<std::pair<Extent, Extent>> slices;
    for (const Read& read : reads) {
      const Index index = unwrapped(read.index[dim], shape[dim]);
      if (has_taps(index, read.shape)) found.dims |= bit(dim);
      if (index.terms().size() == 1 && !index.divided_axes())
        slices.emplace(index.terms()[0].coefficient, index.constant());
    }
    if (are_shifted(slices, shape[dim])) found.dims |= bit(dim);
  }
  return found;
}

}  // namespace

std::vector<Windowed> windowed_nodes(const KNGraph& graph, const std::vector<std::vector<int>>& users) {
  const int count = graph.nodes().size();
  const std::vector<char> has_data = data_nodes(graph);
  const auto is_view = [&](int id) { return id >= 0 && graph.node(id).kind == NodeKind::view; };
  std::vector<Windowed> all(count);
  std::vector<std::vector<Read>> reads(count);
  for (int id = count - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const auto views = std::ranges::count_if(users[id], is_view);
    if (!has_data[id] || users[id].empty() || element_count(node.shape) == 0 || (!views && !is_view(id)))
      continue;
    if (views < std::ssize(users[id])) reads[id].push_back({identity_index(node.shape.size()), node.shape});
    if (!is_view(id)) {
      all[id] = windows_of(node.shape, reads[id]);
      continue;
    }
    std::vector<Read>& of_source = reads[node.args[0]];
    for (const Read& read : reads[id]) {
      const auto index =
          of_source.size() < kMostReads ? composed(node.index, read.index, read.shape) : std::nullopt;
      if (index) of_source.push_back({*index, read.shape});
    }
  }
  return all;
}

std::vector<char> arithmetic_nodes(const KNGraph& graph) {
  const std::vector<char> has_data = data_nodes(graph);
  std::vector<char> computes;
  for (const Node& node : graph.nodes()) {
    const bool only_moves = node.args.empty() || node.kind == NodeKind::view ||
                            node.kind == NodeKind::gather ||
                            (node.kind == NodeKind::map && (node.op == Op::cast || node.op == Op::select));
    computes.push_back(has_data[computes.size()] && !only_moves);
  }
  return computes;
}

Index unwrapped(const Index& index, Extent period) {
  Index plain = index;
  for (const IndexTerm& term : index.terms()) {
    if (term.kind != IndexTerm::Kind::remainder || term.divisor != period) continue;
    plain = plain + (unwrapped(*term.dividend, period) - term.dividend->remainder(period)) * term.coefficient;
  }
  return plain == index ? index : plain - floor_div(plain.constant() + period / 2, period) * period;
}

}  // namespace pysuper
