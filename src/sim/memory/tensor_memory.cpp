#include "sim/memory/tensor_memory.h"

#include "sim/cluster.h"

namespace pysuper::sim {
namespace {

Event ending(const Knowledge& knowledge, Agent agent, u32 time) {
  return {knowledge.cluster(), agent / kLanes, only(agent % kLanes), time};
}

bool any_thread_follows(const TensorAccess& access, const Event& event) {
  for (u32 lane : LanesOf{access.threads}) {
    if (!access.warp.knowledge.unordered(only(lane), event)) return true;
  }
  return false;
}

}  // namespace

void TensorMemory::reset() {
  allocations_.clear();
  most_columns = kTensorColumns;
  waiting = nullptr;
}

std::optional<u32> TensorMemory::find_room(u32 count, bool lowest) const {
  for (u32 step = 0; step < kTensorColumns; step += count) {
    const u32 first = lowest ? step : kTensorColumns - count - step;
    const auto overlaps = [&](const Allocation& each) {
      return each.first < first + count && first < each.first + each.count;
    };
    if (std::ranges::none_of(allocations_, overlaps)) return first;
  }
  return std::nullopt;
}

void TensorMemory::allocate(u32 first, u32 count, const TensorAccess& by) {
  columns_.resize(kQuadrants * kTensorColumns);
  cells_.resize(2 * kQuadrants * kTensorColumns);
  allocations_.push_back({first, count, &by.warp, &by.instruction});
  for (u32 half = 0; half < 2 * kQuadrants; ++half) {
    for (u32 column = first; column < first + count; ++column) {
      Cell& cell = cells_[half * kTensorColumns + column];
      cell.write = {};
      cell.reads.clear();
      columns_[half / 2 * kTensorColumns + column].set_undefined(kAllLanes, kAllLanes);
    }
  }
}

void TensorMemory::free(u32 first, u32 count, const TensorAccess& by) {
  const auto found = std::ranges::find(allocations_, first, &Allocation::first);
  if (found == allocations_.end() || found->count != count) {
    by.warp.fault(Defect::out_of_bounds, by.instruction, 0,
                  {"no allocation of ", count, " columns starts at tensor memory address ", hex(first)});
  }
  for (u32 quadrant = 0; quadrant < kQuadrants; ++quadrant) use(by, true, quadrant, kAllLanes, first, count);
  allocations_.erase(found);
}

void TensorMemory::check_for_leaks() const {
  if (allocations_.empty()) return;
  const Allocation& leak = allocations_[0];
  leak.warp->fault(Defect::deadlock, *leak.instruction, 0,
                   {"its block ends without a tcgen05.dealloc of these ", leak.count,
                    " columns of tensor memory, which later blocks would wait for"});
}

void TensorMemory::check_allocated(const TensorAccess& access, u32 first, u32 count) const {
  for (u32 column = first; column < first + count;) {
    const auto holder = std::ranges::find_if(
        allocations_, [&](const Allocation& each) { return column - each.first < each.count; });
    if (holder == allocations_.end()) {
      access.warp.fault(Defect::out_of_bounds, access.instruction, first_lane(access.threads),
                        {"column ", column, " of tensor memory is not allocated"});
    }
    column = holder->first + holder->count;
  }
}

// The manual promises the pipeline's order only for some pairs of instructions. CUTLASS relies on it for the
// rest, as when it copies the next scales over those that a product in flight reads. It also stores what it
// has computed from a load, in the same place, without waiting for that load.
bool TensorMemory::is_before(const Entry& entry, const TensorAccess& access) {
  const Knowledge& knowledge = access.warp.knowledge;
  if (!entry.time) return true;
  if (entry.kind == TensorAccess::kLoad && access.kind == TensorAccess::kStore &&
      entry.warp == knowledge.group())
    return true;
  if (entry.kind == TensorAccess::kPipelined && access.kind == TensorAccess::kPipelined &&
      any_thread_follows(access, {knowledge.cluster(), entry.warp, only(entry.lane), entry.issued}))
    return true;
  return any_thread_follows(access, ending(knowledge, entry.agent, entry.time));
}

void TensorMemory::conflict(const Entry& entry, const TensorAccess& access, u32 lane, u32 column) {
  constexpr std::string_view kNames[] = {"tcgen05.ld", "tcgen05.st", "tcgen05.mma or tcgen05.cp"};
  const Warp& warp = access.warp;
  const bool in_flight = warp.cluster.is_in_flight(ending(warp.knowledge, entry.agent, entry.time));
  const std::string issuer =
      warp.cluster.describe({warp.knowledge.cluster(), entry.warp, only(entry.lane), entry.issued});
  warp.fault(in_flight || access.kind != TensorAccess::kFree ? Defect::async_hazard : Defect::race,
             access.instruction, first_lane(access.threads),
             {"its use of tensor memory address ", hex(lane << 16 | column),
              in_flight ? " conflicts with a " : " is not ordered after a ", kNames[entry.kind], " by ",
              issuer, " at line ", entry.line, in_flight ? ", which nobody has waited for" : ""});
}

std::span<TensorColumn> TensorMemory::use(const TensorAccess& access, bool writes, u32 quadrant, Mask lanes,
                                          u32 first, u32 count) {
  check_allocated(access, first, count);
  const Knowledge& knowledge = access.warp.knowledge;
  const Entry mine{access.agent,      access.time,
                   knowledge.group(), first_lane(access.threads),
                   knowledge.now(),   access.instruction.line,
                   access.kind};
  Entry cleared[2];  // the last write and read found to be past; neighbouring columns nearly always have the
                     // same
  for (u32 half = 0; half < 2; ++half) {
    if (!(lanes >> half * kHalfLanes & low_bits(kHalfLanes))) continue;
    for (u32 column = first; column < first + count; ++column) {
      const auto check = [&](const Entry& entry, Entry& known) {
        if (entry == known) return;
        if (!is_before(entry, access)) conflict(entry, access, quadrant * kLanes + half * kHalfLanes, column);
        known = entry;
      };
      Cell& cell = cells_[(2 * quadrant + half) * kTensorColumns + column];
      check(cell.write, cleared[0]);
      if (writes) {
        for (const Entry& read : cell.reads) check(read, cleared[1]);
        cell.reads.clear();
        cell.write = mine;
      } else if (const auto older = std::ranges::find(cell.reads, mine.agent, &Entry::agent);
                 older != cell.reads.end()) {
        *older = mine;
      } else {
        cell.reads.push_back(mine);
      }
    }
  }
  return std::span(columns_).subspan(quadrant * kTensorColumns + first, count);
}

}  // namespace pysuper::sim
