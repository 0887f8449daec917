// The order that releases and acquires make, within a block or between blocks. A vector clock over a
// whole grid would be too large, so each release is a node of a graph that points at what its thread
// had acquired. Acquiring costs one node, and the graph is searched only when two accesses would
// otherwise race.
#pragma once

#include <deque>
#include <unordered_map>

#include "sim/order/clock.h"

namespace pysuper::sim {

// What the threads of one warp had done and seen when they released.
struct Release {
  u32 cluster, group, time, copied;
  SharedClock clock;
};

// What an acquire of one address gets. Releases of block scope stay in the cluster that made them.
struct Published {
  Chain device = 0, block = 0;
  u32 cluster = 0;  // that wrote last
};

class Chains {
 public:
  Chains() { clear(); }
  void clear();

  u32 add(Release release);
  // The chain of one lane of a release.
  Chain extend(Chain acquired, u32 release, u32 lane);
  Chain join(Chain a, Chain b);
  // The lanes of the event that `chain` is not ordered after.
  Mask missing(Chain chain, Event event);

  std::unordered_map<u64, Published> published;

 private:
  struct Node {
    Chain left, right;
    u32 release;  // 32 times its index, plus the lane
  };
  Chain add(Node node);
  Mask missing(const Node& node, const Event& event) const;

  std::deque<Node> nodes_;
  std::deque<Release> releases_;
  std::unordered_map<u32, Chain> first_node_of_cluster_;
  std::unordered_map<u64, Chain> witnesses_;  // the node that last answered for a chain and a cluster
};

}  // namespace pysuper::sim
