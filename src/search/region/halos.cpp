#include "search/region/halos.h"

#include <algorithm>
#include <bit>

#include "search/region/lower.h"
#include "search/region/windows.h"

namespace pysuper {
namespace {

constexpr int kMostTiledDims = 3;
constexpr int kLeastShifts = 4;  // of an input that is worth a tile even if no computed value is
constexpr Extent kWidestSpan = 1 << 14;

// For each dimension of each node, the dimensions of the outputs along which its position changes.
std::vector<std::vector<AxisSet>> output_dims_of(const KNGraph& graph) {
  std::vector<std::vector<AxisSet>> found;
  for (const Node& node : graph.nodes()) found.emplace_back(node.shape.size());
  for (int id : graph.outputs()) {
    for (size_t dim = 0; dim < found[id].size(); ++dim) found[id][dim] = bit(dim);
  }
  for (int id = found.size() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    for (size_t side = node.kind == NodeKind::gather; side < node.args.size(); ++side) {
      std::vector<AxisSet>& operand = found[node.args[side]];
      for (size_t dim = 0, kept = 0; dim < operand.size(); ++dim) {
        if (node.kind == NodeKind::view) {
          for (int axis : members(node.index[dim].axes())) operand[dim] |= found[id][axis];
        } else if (node.kind == NodeKind::contract) {
          const auto at = std::ranges::find(node.labels[2], node.labels[side][dim]);
          if (at != node.labels[2].end()) operand[dim] |= found[id][at - node.labels[2].begin()];
        } else if (!std::ranges::count(node.dims, int(dim))) {
          operand[dim] |= found[id][kept++];
        }
      }
    }
  }
  return found;
}

bool can_have_halos(const KNGraph& graph) {
  const auto is_tileable = [](const Node& node) { return node.kind <= NodeKind::gather; };
  const auto is_like_first = [&](int id) {
    return graph.node(id).shape == graph.node(graph.outputs()[0]).shape;
  };
  return !graph.outputs().empty() && std::ranges::all_of(graph.nodes(), is_tileable) &&
         std::ranges::all_of(graph.outputs(), is_like_first) &&
         element_count(graph.node(graph.outputs()[0]).shape) > 0;
}

}  // namespace

Halos::Halos(const KNGraph& graph) : graph_(graph), dims_(graph.nodes().size()) {
  if (can_have_halos(graph)) find_tiled_dims();
}

void Halos::find_tiled_dims() {
  std::vector<std::vector<int>> users(dims_.size());
  for (size_t id = 0; id < dims_.size(); ++id) {
    for (int arg : graph_.node(id).args) users[arg].push_back(id);
  }
  const std::vector<Windowed> windowed = windowed_nodes(graph_, users);
  if (std::ranges::none_of(windowed, &Windowed::dims)) return;
  const std::vector<std::vector<AxisSet>> output_dims = output_dims_of(graph_);
  std::vector<char> is_computed = arithmetic_nodes(graph_);
  std::vector<int> depths(dims_.size());
  bool is_worthwhile = false;
  for (size_t id = 0; id < dims_.size(); ++id) {
    for (int arg : graph_.node(id).args) {
      is_computed[id] |= is_computed[arg];
      depths[id] = std::max(depths[id], depths[arg]);
    }
    for (int dim : members(windowed[id].dims)) {
      if (!std::has_single_bit(output_dims[id][dim])) continue;
      dims_[id] |= bit(dim);
      tiled_dims_ |= output_dims[id][dim];
    }
    if (!dims_[id]) continue;
    depth_ = std::max(depth_, ++depths[id]);
    is_worthwhile |= is_computed[id] || windowed[id].shifts >= kLeastShifts;
  }
  if (!is_worthwhile || std::popcount(tiled_dims_) > kMostTiledDims) tiled_dims_ = 0;
}

Region Halos::lowered(const Shape& tiles, bool allow_tf32) {
  tiles_ = tiles;
  spans_.clear();
  for (int pass = 0; pass <= 2 * depth_ + 1; ++pass) {
    output_index_.clear();
    grid_dims_.clear();
    computed_.clear();
    guarded_.clear();
    widths_.assign(tiles.size(), 0);
    has_grown_ = false;
    const Region region = terms_of(graph_, allow_tf32, this);
    if (!has_grown_) return extract(region, region.stores);
  }
  throw Infeasible{};
}

const Halos::Indices& Halos::output_index(Region& region) {
  for (size_t dim = output_index_.size(); dim < shape().size(); ++dim) {
    const Extent tile = std::min(tiles_[dim], shape()[dim]), count = ceil_div(shape()[dim], tile);
    Index& index = output_index_.emplace_back();
    if (count > 1) {
      const int axis = region.add_axis(count);
      grid_dims_[axis] = dim;
      index = Index::axis(axis) * tile;
    }
    if (tile > 1) index = index + Index::axis(region.add_axis(tile));
  }
  return output_index_;
}

// Where the block's tile starts along a dimension, and the position from there.
std::pair<Index, Index> Halos::origin_and_offset(int node, int dim, const Index& index) {
  const Index plain = unwrapped(index, graph_.node(node).shape[dim]);
  if (plain != index) has_grown_ |= periodic_.emplace(node, dim).second;
  Index origin;
  for (const auto& [axis, _] : grid_dims_) {
    if (plain.divided_axes() & bit(axis)) throw Infeasible{};
    origin = origin + Index::axis(axis) * plain.coefficient(axis);
  }
  return {origin, plain - origin};
}

int Halos::window(Region& region, int node, const Indices& index,
                  const std::function<int(const Indices&)>& compute) {
  Indices origins = index, offsets(index.size());
  for (int dim : members(dims_[node])) {
    std::tie(origins[dim], offsets[dim]) = origin_and_offset(node, dim, index[dim]);
    const Interval read = offsets[dim].range(region.extents);
    Interval& span = spans_.try_emplace({node, dim, origins[dim]}, read).first->second;
    has_grown_ |= read.low < span.low || read.high > span.high;
    span = {std::min(span.low, read.low), std::max(span.high, read.high)};
    if (span.high - span.low >= kWidestSpan) throw Infeasible{};
  }
  auto found = computed_.find({node, origins});
  if (found == computed_.end())
    found = computed_.emplace(std::pair(node, origins), compute_tile(region, node, origins, compute)).first;
  const Tile& tile = found->second;

  Value window{.kind = ValueKind::window, .dtype = region[tile.term].dtype, .args = {tile.term}};
  for (int dim : members(dims_[node])) {
    if (tile.axes[dim] < 0 || !(region.axes(tile.term) & bit(tile.axes[dim]))) continue;
    window.over |= bit(tile.axes[dim]);
    window.index.push_back(offsets[dim] - tile.lows[dim]);
  }
  const int term = window.over ? region.add(std::move(window)) : tile.term;
  for (int dim : members(dims_[node])) {
    if (!periodic_.contains({node, dim})) guarded_.emplace(term, index[dim], graph_.node(node).shape[dim]);
  }
  return term;
}

Halos::Tile Halos::compute_tile(Region& region, int node, const Indices& origins,
                                const std::function<int(const Indices&)>& compute) {
  const Node& own = graph_.node(node);
  Tile tile{.axes = std::vector(origins.size(), -1), .lows = Shape(origins.size())};
  Indices index = origins;
  int inside = region.integer(1, DType::boolean);
  for (int dim : members(dims_[node])) {
    const Interval span = spans_.at({node, dim, origins[dim]});
    const Extent extent = span.high - span.low + 1;
    index[dim] = origins[dim] + (tile.lows[dim] = span.low);
    if (extent > 1) index[dim] = index[dim] + Index::axis(tile.axes[dim] = region.add_axis(extent));
    for (const IndexTerm& term : origins[dim].terms()) {
      const int output_dim = grid_dims_.at(term.axis);
      const Extent step = std::abs(term.coefficient), tile_extent = tiles_[output_dim];
      widths_[output_dim] = std::max(widths_[output_dim], ceil_div((extent - step) * tile_extent, step));
    }
    if (periodic_.contains({node, dim})) {
      index[dim] = index[dim].remainder(own.shape[dim]).simplify(region.extents);
      continue;
    }
    for (const Index& margin : {index[dim], Index(own.shape[dim] - 1) - index[dim]})
      inside = region.map(Op::bit_and, {inside, region.test(margin)});
  }
  tile.term = compute(index);
  const Value& value = region[tile.term];
  const auto is_own_place = [&](int dim) {
    return value.index[dim] == index[dim] && region.buffers[value.buffer].shape[dim] == own.shape[dim];
  };
  const bool reads_zero = value.kind == ValueKind::load && value.gathered.empty() &&
                          value.index.size() == index.size() &&
                          std::ranges::all_of(members(dims_[node]), is_own_place);
  const int zero = is_float(value.dtype) ? region.real(0) : region.integer(0, value.dtype);
  if (!reads_zero) tile.term = region.map(Op::select, {inside, tile.term, zero});
  return tile;
}

}  // namespace pysuper
