// What is ordered before each thread of a warp. Threads that synchronized together share one clock.
// A thread's own past is kept apart from it, since sharing a warp orders nothing.
#pragma once

#include "sim/kernel.h"
#include "sim/order/async_groups.h"
#include "sim/order/chains.h"

namespace pysuper::sim {

class Knowledge {
 public:
  Knowledge(Chains& chains, u32 cluster, u32 warp);

  u32 cluster() const { return cluster_; }
  u32 group() const { return group_; }
  u32 now() const { return now_; }
  // Whether one answer of `unordered` serves any set of lanes.
  bool is_uniform() const { return views_.size() == 1 && !has_chains_; }
  // Part of what is ordered before one thread, or before all. It lasts until they next learn something.
  Past past_of(u32 lane) const { return clock_of(only(lane))->seen.past(); }
  Past common_past() const { return views_.size() == 1 ? past_of(0) : Past{}; }

  // The lanes of an event in this cluster that are not ordered before all of `viewers`.
  Mask unordered(Mask viewers, Event event) const {
    if (event.group / 2 == group_ / 2 && !(viewers & (viewers - 1))) {
      if (event.group == group_ || event.time <= copies.completed[first_lane(viewers)])
        event.lanes &= ~viewers;
    }
    event.lanes = clock_of(viewers)->seen.missing(event);
    return event.lanes ? unchained(viewers, event) : 0;
  }
  // The same, by releases and acquires alone; the event may be in any cluster.
  Mask unchained(Mask viewers, const Event& event) const;
  // The lanes of the event that no fence.proxy.async separates from `viewer`.
  Mask unfenced(Mask viewer, Event event) const;

  // Arriving at a barrier of any kind, and leaving it.
  void publish(Clock& into, Mask lanes);
  void learn(const Clock& clock, Mask lanes);
  void learn(Agent agent, u32 time, Mask lanes);
  // As `learn`, for a clock to which these lanes have just published.
  void adopt(const SharedClock& clock, Mask lanes);
  // A barrier among these lanes alone.
  void synchronize_lanes(Mask lanes);
  // For an operation that several warps issue together: start from one, and keep what all their threads know.
  Knowledge without_own_past() const;
  void narrow_to(const Knowledge& other);

  void fence(Mask lanes, bool device_scope);
  void fence_proxy(Mask lanes);
  // For an atomic or volatile access to the places that `keys` name.
  void synchronize(const Instruction& instruction, const u64* keys, Mask lanes, bool reads, bool writes);

  AsyncGroups copies;

 private:
  struct View {
    Mask lanes;
    SharedClock clock;
  };
  const SharedClock& clock_of(Mask lanes) const {
    const View* view = views_.data();
    while (!(view->lanes & lanes)) ++view;
    return view->clock;
  }
  template <class Change>
  void change(Mask lanes, Change change);
  void acquire(Chain chain, Mask lanes);
  Row release(Mask lanes);

  Chains* chains_;
  u32 cluster_, group_, now_ = 1;
  std::vector<View> views_;
  bool has_chains_ = false, has_proxy_fences_ = false;
  Row acquired_{};
  // By scope, block then device: what the last fence released, and what the next will acquire.
  Row released_[2]{}, observed_[2]{};
  Row proxy_fenced_[2]{};  // the times of the threads, and of their copies
};

}  // namespace pysuper::sim
