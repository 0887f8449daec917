// The commit groups of one kind of asynchronous operation, for each thread of a warp.
// The operation moves its data at once, but stamps memory with `time`, which no thread is ordered
// after until a wait covers it. Any access that could tell the difference is therefore a fault.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/lanes.h"

namespace pysuper::sim {

class AsyncGroups {
 public:
  u32 time = 1;   // of the operations that are not yet committed
  u32 ready = 0;  // when the latest arrives, on the clock of round trips
  Row completed{};

  void commit(Mask lanes) { groups_.push_back({lanes, time++, ready}); }

  // Completes all but each lane's newest `kept` groups. Returns when they arrive.
  u32 wait(Mask lanes, u32 kept) {
    Row newer{};
    u32 arrival = 0;
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      Mask done = 0;
      for (u32 lane = 0; lane < kLanes; ++lane) {
        const u32 member = (group->lanes & lanes & kLaneBits[lane]) != 0;
        const u32 ends = -(member & (newer[lane] >= kept));
        newer[lane] += member;
        completed[lane] = std::max(completed[lane], group->time & ends);
        done |= kLaneBits[lane] & ends;
      }
      if (done) arrival = std::max(arrival, group->ready);
      group->lanes &= ~done;
    }
    std::erase_if(groups_, [](const Group& group) { return !group.lanes; });
    return arrival;
  }

 private:
  struct Group {
    Mask lanes;
    u32 time, ready;
  };
  std::vector<Group> groups_;
};

}  // namespace pysuper::sim
