// What L2 cannot serve: the bytes that a program reads from device memory, given the order of its blocks.
//
// The order is a nest of loops over the grid. A tile is still in L2 when it is next read if all that was
// touched in between fits. Whatever L2's size, blocks that run at the same time share their reads.
//
// For x @ w.T where w is too large, each row of tiles reads all of w again. In groups of columns whose part
// of w fits, w is read once, and x once for each group.
//
// The same holds between the passes that one block makes over its rows (passes.h).
#pragma once

#include "search/cost/device.h"
#include "search/cost/footprint.h"

namespace pysuper {

struct Traffic {
  double read_bytes = 0;
  double refetched_bytes = 0;  // those of them that have been read before
};

// `wave` blocks run at once.
Traffic traffic_of(const Tiling& tiling, const TileSchedule& schedule, double wave, const Device& device);

// The schedule with the largest groups that are clearly better than any larger, if some are.
TileSchedule grouped_for_l2(const Tiling& tiling, TileSchedule schedule, double wave, const Device& device);

}  // namespace pysuper
