// What is particular to the cost of a scan: each step waits for the one before, and a tile in shared memory
// may serve several steps.
#pragma once

#include "ir/nest.h"
#include "search/methods/methods.h"

namespace pysuper {

// Completes features whose accesses and reductions are known.
void describe_scans(Features& features, const Nest& nest);

// The blocks of a cluster that share their states, or 1.
int blocks_sharing_states(const Tiling& tiling);

// Whether the access is in a scan whose tiles in shared memory hold several steps.
inline bool is_stepped(const Tiling& tiling, const Access& access) {
  return tiling.config.steps > 1 && access.axes & tiling.features.stepped_axes;
}

// That of all those steps together.
TileFootprint stepped_footprint(const Tiling& tiling, const Access& access);

// The wavefronts for each that a step's access to such a tile would need without conflicts.
double step_conflicts(const Tiling& tiling, const Access& access);

// As a share of the launch's time: for taking few bytes at a time from many rows of device memory.
double short_row_penalty(const Features& features, int steps);

// The clocks for which a block's steps wait for one another, however idle the SM is.
double serial_clocks(const Tiling& tiling, const Methods& methods);

}  // namespace pysuper
