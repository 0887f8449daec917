// Vector clocks. Whatever touches memory is an *agent* with a time of its own: a thread, a thread's
// cp.async copies, an mbarrier's bulk copies, a warpgroup's wgmmas. Agents come in groups of 32, so
// that a warp's threads are one row of a clock. Warp w of a cluster has groups 2w (its threads) and
// 2w + 1 (their copies); the other agents follow, as the kernel comes to need them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sim/lanes.h"

namespace pysuper::sim {

// What some agents of one group did at one time. Times start at 1.
struct Event {
  u32 cluster, group;
  Mask lanes;
  u32 time;
  bool operator==(const Event&) const = default;
};

// An agent that is no thread: 32 times its group, plus its lane.
using Agent = u32;

// A view of a clock's times, for inner loops.
struct Past {
  std::span<const Row> groups;

  bool covers(u32 group, Mask lanes, u32 time) const {
    if (group >= groups.size()) return false;
    for (u32 lane : LanesOf{lanes}) {
      if (groups[group][lane] < time) return false;
    }
    return true;
  }
};

class Times {
 public:
  Past past() const { return {groups_}; }
  // The lanes of the event that are later than these times.
  Mask missing(const Event& event) const {
    if (event.group >= groups_.size()) return event.lanes;
    Mask missing = 0;
    for (u32 lane : LanesOf{event.lanes}) missing |= Mask{groups_[event.group][lane] < event.time} << lane;
    return missing;
  }
  void raise(u32 group, const Row& times, Mask lanes);
  void raise(Agent agent, u32 time) { raise(agent / kLanes, broadcast(time), only(agent % kLanes)); }
  void join(const Times& other);
  void meet(const Times& other);

 private:
  std::vector<Row> groups_;
};

// A node of `Chains`; 0 is the empty one.
using Chain = u32;

struct Clock {
  Times seen;
  Times fenced;  // seen, and then passed through a fence.proxy.async
  Chain chain = 0;
};
using SharedClock = std::shared_ptr<const Clock>;

}  // namespace pysuper::sim
