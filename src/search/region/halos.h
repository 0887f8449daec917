// Overlapped tiling: a block computes each windowed value once, over its own tile and a halo around it, and
// reads the windows from that. For `v = exp(x); y = v[:-2] + v[2:]`, in tiles of 126:
//
//     v = exp(x[126 * g + j])                                with j < 128
//     y[126 * g + i] = window(v) at i + window(v) at i + 2   with i < 126
//
// A value is zero where its halo leaves its shape, or wraps around if it is rolled. How far a halo reaches is
// known only once its readers have been lowered, so the graph is lowered until no halo grows.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/kernel_graph.h"
#include "search/region/region.h"

namespace pysuper {

class Halos {
 public:
  using Indices = std::vector<Index>;

  explicit Halos(const KNGraph& graph);

  AxisSet tiled_dims() const {
    return tiled_dims_;
  }  // of the outputs; none, if the graph has no use for this
  const Shape& shape() const { return graph_.node(graph_.outputs()[0]).shape; }
  int depth() const { return depth_; }  // the most windowed values that each feed the next

  // `tiles` has an extent for each of the outputs' dimensions. Throws Infeasible.
  Region lowered(const Shape& tiles, bool allow_tf32);
  // Of the last region: how much wider than its tile the widest halo is, in steps of that dimension.
  Extent width(int dim) const { return widths_[dim]; }

  // What the lowering asks.
  const Indices& output_index(Region& region);
  bool is_windowed(int node) const { return dims_[node] != 0; }
  int window(Region& region, int node, const Indices& index,
             const std::function<int(const Indices&)>& compute);
  bool guards(int term, const Index& index, Extent extent) const {
    return guarded_.contains({term, index, extent});
  }

 private:
  struct Tile {
    int term;
    std::vector<int> axes;  // for each dimension, its axis within the halo, or -1
    Shape lows;
  };

  void find_tiled_dims();
  std::pair<Index, Index> origin_and_offset(int node, int dim, const Index& index);
  Tile compute_tile(Region& region, int node, const Indices& origins,
                    const std::function<int(const Indices&)>& compute);

  const KNGraph& graph_;
  std::vector<AxisSet> dims_;  // of each node, that have a halo
  AxisSet tiled_dims_ = 0;
  int depth_ = 0;

  // Of one size of tiles.
  Shape tiles_, widths_;
  std::map<std::tuple<int, int, Index>, Interval> spans_;  // by node, dimension and origin
  std::set<std::pair<int, int>> periodic_;                 // likewise

  // Of one lowering.
  Indices output_index_;
  std::map<int, int> grid_dims_;  // the dimension of each axis that counts tiles
  std::map<std::pair<int, Indices>, Tile> computed_;
  std::set<std::tuple<int, Index, Extent>> guarded_;
  bool has_grown_ = false;
};

}  // namespace pysuper
