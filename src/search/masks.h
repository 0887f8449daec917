// Bounds a loop from the tests on its axis. Under `key <= query`, the block that holds queries 64..127 walks
// keys 0..127 only. A bound that is too wide costs time; one that is too narrow is a wrong result.
#pragma once

#include <vector>

#include "ir/threadblock_graph.h"

namespace pysuper {

// Where `needed` is negative, every reduction of the loop takes its identity.
struct Mask {
  int loop;
  Index needed;  // affine
};

std::vector<Mask> find_masks(const TBGraph& graph);

// Orders the grid so that the blocks with the most trips start first.
void order_longest_first(TBGraph& graph, const std::vector<Mask>& masks);

// Sets Loop.first and Loop.last, once the tiles are known.
void bound_loops(TBGraph& graph, const std::vector<Mask>& masks);

}  // namespace pysuper
