#include "search/in_place.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/overwrite.h"

namespace pysuper {
namespace {

std::vector<int> loads_of(const Region& region, int buffer) {
  if (buffer < 0) return {};
  std::vector<int> loads = region.live();
  std::erase_if(loads,
                [&](int id) { return region[id].kind != ValueKind::load || region[id].buffer != buffer; });
  return loads;
}

bool replaces_all(const KNGraph& graph, const Node& update) {
  std::vector<Index> same = identity_index(update.shape.size());
  for (Index& index : same) index = index.simplify(update.shape);
  return update.dims.empty() && graph.node(update.args[1]).shape == update.shape && update.index == same;
}

bool are_apart(const KNGraph& graph, const Node& a, const Node& b) {
  for (int dim = 0; dim < int(a.shape.size()); ++dim) {
    if (std::ranges::count(a.dims, dim) || std::ranges::count(b.dims, dim)) continue;
    const Interval first = a.index[dim].range(graph.node(a.args[1]).shape);
    const Interval second = b.index[dim].range(graph.node(b.args[1]).shape);
    if (first.high < second.low || second.high < first.low) return true;
  }
  return false;
}

}  // namespace

void plan_updates(const KNGraph& piece, Region& region) {
  size_t output = region.buffers.size() - std::ranges::count(piece.nodes(), NodeKind::update, &Node::kind);
  for (const Node& update : piece.nodes()) {
    if (update.kind != NodeKind::update) continue;
    int table = update.args[0];
    for (; piece.node(table).kind == NodeKind::update; table = piece.node(table).args[0]) {
      if (!are_apart(piece, update, piece.node(table))) throw Infeasible{};
    }
    const int input = std::ranges::find(piece.inputs(), table) - piece.inputs().begin();
    if (!loads_of(region, input).empty()) {
      if (!replaces_all(piece, update)) throw Infeasible{};
      region.buffers[output].overwrites = input;
    }
    ++output;
  }
}

AxisSet mixed_in_place(const Region& region) {
  AxisSet mixed = 0;
  for (const Store& store : region.stores) {
    for (int id : loads_of(region, region.buffers[store.buffer].overwrites)) {
      for (size_t dim = 0; dim < store.index.size(); ++dim) {
        if (region[id].index[dim] != store.index[dim]) mixed |= store.index[dim].axes();
      }
    }
  }
  return mixed;
}

bool reads_what_others_overwrite(const Region& program, const Region& launch) {
  return std::ranges::any_of(launch.stores, [&](const Store& store) {
    return !std::ranges::count(program.stores, store.buffer, &Store::buffer) &&
           !loads_of(program, launch.buffers[store.buffer].overwrites).empty();
  });
}

bool overwrites_safely(const TBGraph& program) try {
  return std::ranges::all_of(program.stores, [&](const Store& store) {
    const int read = program.buffers[store.buffer].overwrites;
    return read < 0 || find_overwrite_fault(program, store.buffer, read).empty();
  });
} catch (const Error&) {
  return false;  // its loops have no order
}

}  // namespace pysuper
