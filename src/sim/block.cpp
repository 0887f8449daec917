#include "sim/block.h"

#include "sim/cluster.h"

namespace pysuper::sim {

Block::Block(Cluster& cluster, u32 rank)
    : rank(rank),
      shared(cluster.launch.kernel.shared_variables,
             {cluster.launch.shape.dynamic_shared_start, cluster.launch.shape.shared_bytes}) {
  const u32 count = round_up(volume(cluster.launch.shape.block), kLanes) / kLanes;
  warps.reserve(count);
  for (u32 index = 0; index < count; ++index) warps.emplace_back(cluster, *this, index);
}

void Block::start(Dim3 where) {
  position = where;
  counters = {};
  has_waited = false;
  shared.reset();
  tensor.reset();
  barriers.fill({});
  mbarriers.clear();
  warpgroups.assign(warps.size() / kWarpsInGroup, {});
  running_ = warps.size();
  for (Warp& warp : warps) warp.start();
}

void Block::try_to_complete(NamedBarrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < (barrier.expected ? barrier.expected : running_)) return;
  const auto clock = std::make_shared<const Clock>(std::move(barrier.handover.clock));
  for (Warp* warp : barrier.waiting) {
    warp->knowledge.adopt(clock, kAllLanes);
    warp->wait_until(barrier.handover.round_trips);
    warp->votes = barrier.votes;
    warp->suspended_at = nullptr;
  }
  barrier = {};
}

void Block::retire(Warp& warp) {
  --running_;
  if (has_exited() && warp.cluster.launch.is_dependent && !has_waited) {
    throw Error(
        join({"block ", text_of(position),
              ": it ends without griddepcontrol.wait, so the next kernel may overtake the previous one"}),
        Defect::race, 0);
  }
  if (has_exited()) tensor.check_for_leaks();
  counters.round_trips = std::max<u64>(counters.round_trips, warp.round_trips);
  for (NamedBarrier& barrier : barriers) try_to_complete(barrier);
  warp.cluster.retire(warp);
}

}  // namespace pysuper::sim
