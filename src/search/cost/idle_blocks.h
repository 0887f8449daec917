// Blocks that have nothing to write.
//
// A grid must be large enough for any data. Where every store's place is `select(tile < n, place, -1)`, the
// generator makes the blocks from n on return at once, and `expect` says how many that usually leaves.
#pragma once

#include "ir/threadblock_graph.h"

namespace pysuper {

// Of the grid's blocks, those that are expected to have work.
double working_share(const TBGraph& graph);

}  // namespace pysuper
