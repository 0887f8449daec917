// The work that a block did. docs/executor.md defines each count.
#pragma once

#include "sim/lanes.h"

namespace pysuper::sim {

struct BlockCounters {
  u64 global_load_bytes = 0, global_store_bytes = 0, global_sectors = 0;
  u64 shared_wavefronts = 0, ideal_shared_wavefronts = 0;
  u64 tensor_flops = 0, warp_instructions = 0, round_trips = 0;
};

}  // namespace pysuper::sim
