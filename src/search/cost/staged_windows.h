// What the windows of a block program ask of shared memory.
//
// A warp's lanes lie along the tile's last axis, and each thread holds neighbouring rows. So windows that
// differ only in their row share most of their reads.
#pragma once

#include "ir/nest.h"

namespace pysuper {

struct WindowRead {
  AxisSet axes = 0;
  int scope = -1;
  double reads = 0, wavefronts = 0;  // for each warp of its elements
};

// A value that is written to shared memory, for its windows.
struct StagedTile {
  AxisSet axes = 0;
  int scope = -1;
  int bytes = 0;            // of an element
  int first = 0, last = 0;  // of its windows
  std::vector<WindowRead> reads;
};

std::vector<StagedTile> staged_tiles(const TBGraph& graph, const std::vector<AxisSet>& value_axes,
                                     const Nest& nest);

// Such a window is no halo, and has no StagedTile.
bool is_window_of_state(const TBGraph& graph, const Value& value);

}  // namespace pysuper
