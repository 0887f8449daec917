// What other instructions do to an mbarrier.
#pragma once

#include "sim/memory/transfer.h"

namespace pysuper::sim {

// An initialized mbarrier, and the block that holds it.
struct MbarrierAt {
  MbarrierAt(Warp& warp, const Instruction& instruction, u32 lane, u64 address);

  // The stamp for the bytes that complete on the current phase.
  Access access(Warp& warp, const Instruction& instruction, Use use) const {
    return {warp, instruction, use, barrier->copies, barrier->time};
  }
  void count_arrival(Warp& warp, const Instruction& instruction, u32 lane, u32 count);
  void complete_bytes(Warp& warp, u32 bytes);
  void try_to_complete(Cluster& cluster);

  Block* block;
  Mbarrier* barrier;
};

// One lane's `which`th address, whose base is at input `first`, as a place in shared memory.
inline u64 shared_address(Warp& warp, const Instruction& m, u32 lane, u32 first = 0, u32 which = 0) {
  return window_of(Space::shared) + u32(warp.registers[m.in[first]][lane] + m.offsets[which]);
}

}  // namespace pysuper::sim
