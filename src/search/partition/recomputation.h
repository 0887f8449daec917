// The products that a plan may compute again in each pass that reads them, instead of storing them.
//
// In `s = q @ k.T`, with rows of 64, s is far larger than q and k, and a tile of it takes less time to
// multiply than to load. If one sum walks its rows and another its columns, no one loop serves both. Either
// s reaches device memory, or each has a loop of its own that makes the tiles anew (rematerialization).
#pragma once

#include <vector>

#include "search/partition/composites.h"

namespace pysuper {

// Products of one shape, with the maps and transposes that join them.
struct Recomputable {
  std::vector<int> nodes;
  // The reductions and contractions that read those. The ones that sum the same side, and are near one
  // another in the program, can share a pass.
  std::vector<std::vector<int>> passes;
  double bytes = 0;      // of the products
  bool is_cheap = true;  // else it is worth computing again only where the workspace cannot hold it
  std::size_t kind = 0;  // equal for equal layers, which are decided together
};

// Only those that have several passes.
std::vector<Recomputable> find_recomputable(const ScopedGraph& scoped);

bool is_matrix_product(const KNGraph& graph, const Node& node);

}  // namespace pysuper
