// A thread block: its warps, and the memory and barriers that they share.
#pragma once

#include <map>

#include "sim/memory/shared_memory.h"
#include "sim/memory/tensor_memory.h"
#include "sim/warp.h"

namespace pysuper::sim {

constexpr u32 kNamedBarriers = 16;
constexpr u32 kWarpsInGroup = 4;

// What those who arrive at a barrier hand to those who wait.
struct Handover {
  Clock clock;
  u32 round_trips = 0;

  void add(Warp& warp, Mask lanes) {
    warp.knowledge.publish(clock, lanes);
    round_trips = std::max(round_trips, warp.round_trips);
  }
  void give(Warp& warp, Mask lanes) const {
    warp.knowledge.learn(clock, lanes);
    warp.wait_until(round_trips);
  }
};

struct NamedBarrier {
  Handover handover;
  u32 arrived = 0, expected = 0;  // warps; 0 expects all that have not exited
  Votes votes;
  std::vector<Warp*> waiting;
};

struct Mbarrier {
  Agent copies = 0;  // the bulk copies that complete on it
  u32 time = 1;      // of that agent; unlike `phase`, it survives another init
  bool valid = false;
  u32 phase = 0;
  s64 expected = 0, pending = 0, bytes = 0;
  Handover open, completed;
};

struct Warpgroup {
  Agent wgmmas = 0;
};

class Block {
 public:
  Block(Cluster& cluster, u32 rank);
  Block(const Block&) = delete;
  void start(Dim3 position);
  bool has_exited() const { return running_ == 0; }

  // Lets the waiting warps go if all have arrived.
  void try_to_complete(NamedBarrier& barrier);
  void retire(Warp& warp);

  const u32 rank;  // in its cluster
  Dim3 position{};
  BlockCounters counters;
  bool has_waited = false;  // for the previous kernel, in any thread
  SharedMemory shared;
  TensorMemory tensor;
  std::vector<Warp> warps;
  std::array<NamedBarrier, kNamedBarriers> barriers;
  std::map<u32, Mbarrier> mbarriers;  // by offset
  std::vector<Warpgroup> warpgroups;

 private:
  u32 running_ = 0;
};

}  // namespace pysuper::sim
