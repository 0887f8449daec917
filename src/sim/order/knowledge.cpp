#include "sim/order/knowledge.h"

namespace pysuper::sim {

Knowledge::Knowledge(Chains& chains, u32 cluster, u32 warp)
    : chains_(&chains), cluster_(cluster), group_(2 * warp) {
  static const Clock kNothing;
  views_.push_back({kAllLanes, SharedClock(SharedClock{}, &kNothing)});
}

Mask Knowledge::unchained(Mask viewers, const Event& event) const {
  return has_chains_ ? chains_->missing(acquired_[first_lane(viewers)], event) : event.lanes;
}

Mask Knowledge::unfenced(Mask viewer, Event event) const {
  if (event.group / 2 == group_ / 2 && event.time <= proxy_fenced_[event.group % 2][first_lane(viewer)]) {
    event.lanes &= ~viewer;
  }
  return clock_of(viewer)->fenced.missing(event);
}

void Knowledge::publish(Clock& into, Mask lanes) {
  for (const View& view : views_) {
    if (!(view.lanes & lanes)) continue;
    into.seen.join(view.clock->seen);
    into.fenced.join(view.clock->fenced);
  }
  into.seen.raise(group_ + 1, copies.completed, lanes);
  into.seen.raise(group_, broadcast(now_++), lanes);
  if (has_proxy_fences_) {
    for (u32 kind : {1, 0}) into.fenced.raise(group_ + kind, proxy_fenced_[kind], lanes);
  }
  if (has_chains_) {
    for (u32 lane : LanesOf{lanes}) into.chain = chains_->join(into.chain, acquired_[lane]);
  }
}

template <class Change>
void Knowledge::change(Mask lanes, Change change) {
  for (std::size_t index = views_.size(); index-- > 0;) {
    const View old = views_[index];
    if (!(old.lanes & lanes)) continue;
    const auto clock = std::make_shared<Clock>(*old.clock);
    change(*clock);
    views_[index] = {old.lanes & lanes, clock};
    if (old.lanes & ~lanes) views_.push_back({old.lanes & ~lanes, old.clock});
  }
}

void Knowledge::acquire(Chain chain, Mask lanes) {
  if (!chain) return;
  has_chains_ = true;
  Chain before = 0, after = chain;
  for (u32 lane : LanesOf{lanes}) {
    if (acquired_[lane] != before) after = chains_->join(before = acquired_[lane], chain);
    acquired_[lane] = after;
  }
}

void Knowledge::learn(const Clock& other, Mask lanes) {
  change(lanes, [&](Clock& clock) {
    clock.seen.join(other.seen);
    clock.fenced.join(other.fenced);
  });
  acquire(other.chain, lanes);
}

void Knowledge::learn(Agent agent, u32 time, Mask lanes) {
  change(lanes, [&](Clock& clock) { clock.seen.raise(agent, time); });
}

void Knowledge::adopt(const SharedClock& clock, Mask lanes) {
  for (View& view : views_) view.lanes &= ~lanes;
  std::erase_if(views_, [](const View& view) { return !view.lanes; });
  views_.push_back({lanes, clock});
  if (!clock->chain) return;
  has_chains_ = true;
  blend(acquired_, broadcast(clock->chain), lanes);
}

void Knowledge::synchronize_lanes(Mask lanes) {
  const auto clock = std::make_shared<Clock>();
  publish(*clock, lanes);
  adopt(clock, lanes);
}

Knowledge Knowledge::without_own_past() const {
  constexpr u32 kNoWarp = 1 << 30;
  Knowledge common(*chains_, cluster_, kNoWarp);
  common.views_[0].clock = views_[0].clock;
  common.acquire(acquired_[0], kAllLanes);
  return common;
}

void Knowledge::narrow_to(const Knowledge& other) {
  for (const View& view : other.views_) {
    if (view.clock == views_[0].clock) continue;
    change(views_[0].lanes, [&](Clock& clock) {
      clock.seen.meet(view.clock->seen);
      clock.fenced.meet(view.clock->fenced);
    });
  }
}

Row Knowledge::release(Mask lanes) {
  Row chains{};
  for (const View& view : views_) {
    if (!(view.lanes & lanes)) continue;
    const u32 copied = copies.completed[first_lane(view.lanes & lanes)];
    const u32 release = chains_->add({cluster_, group_, now_, copied, view.clock});
    for (u32 lane : LanesOf{view.lanes & lanes})
      chains[lane] = chains_->extend(acquired_[lane], release, lane);
  }
  ++now_;
  return chains;
}

void Knowledge::fence(Mask lanes, bool device_scope) {
  for (u32 lane : LanesOf{lanes}) {
    for (u32 scope = 0; scope <= device_scope; ++scope)
      acquire(std::exchange(observed_[scope][lane], 0), only(lane));
  }
  blend(released_[device_scope], release(lanes), lanes);
}

void Knowledge::fence_proxy(Mask lanes) {
  has_proxy_fences_ = true;
  change(lanes, [](Clock& clock) { clock.fenced.join(clock.seen); });
  blend(proxy_fenced_[0], broadcast(now_++), lanes);
  blend(proxy_fenced_[1], copies.completed, lanes);
}

void Knowledge::synchronize(const Instruction& m, const u64* keys, Mask lanes, bool reads, bool writes) {
  const Row own = writes && releases(m.order) ? release(lanes) : Row{};
  for (u32 lane : LanesOf{lanes}) {
    Chain given[2] = {released_[0][lane], released_[1][lane]};
    if (own[lane]) given[m.device_scope] = own[lane];
    if (!(writes && (given[0] || given[1])) && !chains_->published.contains(keys[lane])) continue;

    Published& place = chains_->published[keys[lane]];
    const bool is_near = place.cluster == cluster_;
    const Published before{place.device, is_near ? place.block : 0};
    if (reads) {
      for (const auto& [chain, is_far] : {std::pair{before.device, !is_near}, {before.block, false}}) {
        if (acquires(m.order) && is_far <= m.device_scope) {
          acquire(chain, only(lane));
        } else {
          observed_[is_far][lane] = chains_->join(observed_[is_far][lane], chain);
        }
      }
    }
    // An update continues the releases before it; a store ends them.
    if (writes) {
      place = {chains_->join(reads ? before.device : 0, given[1]),
               chains_->join(reads ? before.block : 0, given[0]), cluster_};
    }
  }
}

}  // namespace pysuper::sim
