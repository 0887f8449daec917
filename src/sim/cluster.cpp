#include "sim/cluster.h"

namespace pysuper::sim {
namespace {

constexpr u32 kStallsBeforeOthersRun = 16;

}  // namespace

std::string text_of(Dim3 index) { return join({"(", index[0], ", ", index[1], ", ", index[2], ")"}); }

Dim3 block_position(const Shape& shape, u32 cluster, u32 rank) {
  const Dim3 size = shape.cluster;
  Dim3 position = unflatten(cluster, divided(shape.grid, size));
  for (u32 axis = 0; axis < 3; ++axis)
    position[axis] = position[axis] * size[axis] + unflatten(rank, size)[axis];
  return position;
}

std::string describe_thread(const Shape& shape, Dim3 block, u32 thread) {
  return join({"block ", text_of(block), ", thread ", text_of(unflatten(thread, shape.block))});
}

Cluster::Cluster(LaunchState& launch, Chains& chains) : launch(launch), chains(chains) {
  for (u32 rank = 0; rank < volume(launch.shape.cluster); ++rank) {
    for (Warp& warp : blocks.emplace_back(std::make_unique<Block>(*this, rank))->warps)
      warps_.push_back(&warp);
  }
}

void Cluster::start(u32 id) {
  id_ = id;
  stalls_ = phase_ = arrived_ = 0;
  running_ = warps_.size();
  open_ = {};
  next_agent_ = 2 * warps_.size() * kLanes;
  waited_ = {};
  for (const auto& block : blocks) block->start(block_position(launch.shape, id, block->rank));
}

// A read that comes too early is a race, but looks like one of unwritten memory until the writer has
// run. So that fault only stops its warp, and is raised once the others have had their turn.
bool Cluster::run_warps() {
  bool ran = false;
  for (Warp* warp : warps_) {
    try {
      ran |= warp->run();
    } catch (const Error& error) {
      if (error.defect == Defect::race || error.defect == Defect::async_hazard) throw;
      if (error.defect != Defect::uninitialized) throw uninitialized_.value_or(error);
      if (!uninitialized_) uninitialized_ = error;
      warp->suspended_at = launch.kernel.code.data();
      ran = true;
    }
  }
  return ran;
}

bool Cluster::wake(bool time_out) {
  bool any = false;
  for (Warp* warp : warps_) any |= warp->wake(time_out);
  return any;
}

bool Cluster::run() {
  while (running_) {
    if (run_warps()) continue;
    if (uninitialized_) throw *uninitialized_;
    if (!wake(true)) report_deadlock();
    if (++stalls_ % kStallsBeforeOthersRun == 0) return false;
  }
  return true;
}

void Cluster::report_deadlock() const {
  // One that spins says more than those that wait for it at a barrier.
  const auto rank = [](const Warp* warp) { return warp->has_exited() ? 2 : warp->suspended_at ? 1 : 0; };
  std::ranges::min(warps_, {}, rank)->report_deadlock();
}

void Cluster::arrive(Warp& warp) {
  open_.add(warp, warp.registers.alive);
  ++warp.cluster_phase;
  ++arrived_;
  try_to_complete_phase();
}

void Cluster::retire(const Warp& warp) {
  --running_;
  if (warp.cluster_phase > phase_) --arrived_;
  try_to_complete_phase();
}

void Cluster::try_to_complete_phase() {
  if (arrived_ == 0 || arrived_ < running_) return;
  completed_ = open_;
  arrived_ = 0;
  ++phase_;
  note_progress();
  wake(false);
}

Agent Cluster::new_agent() {
  if (next_agent_ / kLanes > 0xffff) fail({"the kernel uses more mbarriers than the executor can follow"});
  return next_agent_++;
}

bool Cluster::is_in_flight(const Event& event) const {
  if (event.cluster != id_) return false;
  if (event.group / 2 >= warps_.size()) return waited_.missing(event);
  return warps_[event.group / 2]->knowledge.copies.completed[first_lane(event.lanes)] < event.time &&
         waited_.missing(event);
}

std::string Cluster::describe(const Event& event) const {
  const u32 warp = event.group / 2, per_block = blocks[0]->warps.size();
  if (warp >= warps_.size()) {
    return join({"a bulk copy or tensor-core instruction of block ",
                 text_of(block_position(launch.shape, event.cluster, 0))});
  }
  const Dim3 block = block_position(launch.shape, event.cluster, warp / per_block);
  return join({event.group % 2 ? "a cp.async of " : "",
               describe_thread(launch.shape, block, warp % per_block * kLanes + first_lane(event.lanes))});
}

}  // namespace pysuper::sim
