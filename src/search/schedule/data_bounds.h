// Bounds a loop by data. Under `key < length[batch]`, a block reads its length and walks only that far.
#pragma once

#include "ir/threadblock_graph.h"
#include "search/tiling/tile_config.h"

namespace pysuper {

// Gives a loop a limit for each comparison of its position with data that leaves its reductions nothing, and
// for each such test of a bit.
void find_limits(TBGraph& graph);

// Whether a limit whose value has these axes can be used with these tiles. Every thread must hold its whole
// tile, and a bit must stand for whole iterations.
bool is_usable(const TBGraph& graph, const Loop& loop, const Limit& limit, AxisSet axes,
               const TileConfig& config);

// Once the tiles are known, those that are not usable.
void drop_wide_limits(TBGraph& graph);

}  // namespace pysuper
