#include "sim/memory/shared_memory.h"

namespace pysuper::sim {

SharedMemory::SharedMemory(std::span<const Extent> variables, Extent dynamic)
    : data_(round_up(dynamic.offset + dynamic.bytes, kWidestAccess)),
      cells_(data_.size() / kWidestAccess),
      dynamic_(dynamic) {
  const auto allocate = [&](Extent extent) {
    for (u32 offset = extent.offset; offset < extent.offset + extent.bytes; ++offset) {
      cells_[offset / kWidestAccess].allocated |= 1 << offset % kWidestAccess;
    }
  };
  std::ranges::for_each(variables, allocate);
  allocate(dynamic);
}

void SharedMemory::reset() {
  std::ranges::fill(data_, 0);
  for (u32 offset = 0; Cell& cell : cells_) {
    cell.writes.clear();
    cell.reads.clear();
    cell.undefined = offset - kReservedShared.offset < kReservedShared.bytes ? ~cell.allocated : kWholeCell;
    offset += kWidestAccess;
  }
}

Mask SharedMemory::read_quickly(const Access& access, const Row& offsets, Mask lanes,
                                u8 (*into)[kWidestAccess]) {
  if (access.use != Use{}) return lanes;
  const Past past = access.past;
  const std::span cells(cells_);
  const u8* const data = data_.data();
  Entry mine = entry_of(access, 0, kWholeCell);
  for (u32 lane : LanesOf{lanes}) {
    const u32 index = offsets[lane] / kWidestAccess;
    if (index >= cells.size()) continue;
    Cell& cell = cells[index];
    if (cell.undefined || cell.writes.size() != 1 || cell.reads.size() == cell.reads.capacity()) continue;
    if (const Entry& write = cell.writes[0]; !past.covers(write.group, write.lanes, write.time)) continue;
    cell.reads.emplace_back(mine).lanes = only(lane);
    std::memcpy(into[lane], data + offsets[lane], kWidestAccess);
    lanes &= ~only(lane);
  }
  return lanes;
}

Mask SharedMemory::write_quickly(const Access& access, const Row& offsets, Mask lanes,
                                 const u8 (*from)[kWidestAccess]) {
  if (access.use.strong || access.agent_lane) return lanes;
  const Past past = access.past;
  const auto is_past = [past](const Entry& entry) {
    return past.covers(entry.group, entry.lanes, entry.time);
  };
  const std::span cells(cells_);
  u8* const data = data_.data();
  const Entry mine = entry_of(access, 0, kWholeCell);
  for (u32 lane : LanesOf{lanes}) {
    const u32 index = offsets[lane] / kWidestAccess;
    if (index >= cells.size()) continue;
    Cell& cell = cells[index];
    if (cell.undefined || cell.writes.size() != 1 || !is_past(cell.writes[0]) ||
        !std::ranges::all_of(cell.reads, is_past))
      continue;
    (cell.writes[0] = mine).lanes = only(lane);
    cell.reads.clear();
    std::memcpy(data + offsets[lane], from[lane], kWidestAccess);
    lanes &= ~only(lane);
  }
  return lanes;
}

void SharedMemory::check_read(const Access& access, Mask lanes, u32 offset, u16 bytes, Cell& cell) {
  for (Entry& entry : cell.writes) {
    if (!(entry.bytes & bytes)) continue;
    if (entry.use.strong && access.use.strong) {
      entry.bytes &= ~bytes;  // reading an atomic's result orders the reader after that atomic
    } else if (const Mask late = access.knowledge->unordered(lanes, event_of(access, entry))) {
      conflict(access, lanes, offset, entry, late);
    } else if (access.use.proxied && !entry.use.proxied) {
      const Mask unfenced = access.knowledge->unfenced(lanes, event_of(access, entry));
      if (unfenced) conflict(access, lanes, offset, entry, unfenced, true);
    }
  }
}

// An ordinary load may still be on its way when its thread arrives at a barrier. Only a proxy fence keeps a
// bulk copy behind it. A load that is not even ordered is left to the test for races.
// Triton copies over the result of tcgen05.alloc with no fence, so loads of that are exempt.
void SharedMemory::check_reads_are_fenced(const Access& access, u32 lane, u32 offset, u16 bytes,
                                          const Cell& cell) {
  for (const Entry& entry : cell.writes) bytes &= entry.use.allocates ? ~entry.bytes : kWholeCell;
  for (const Entry& entry : cell.reads) {
    if (entry.use.proxied || !(entry.bytes & bytes)) continue;
    const Mask unfenced = access.knowledge->unfenced(only(lane), event_of(access, entry));
    if (unfenced && !access.knowledge->unordered(only(lane), event_of(access, entry)))
      conflict(access, only(lane), offset, entry, unfenced, true);
  }
}

void SharedMemory::make_room(std::vector<Entry>& reads) {
  constexpr std::size_t kLeastRoom = 4;
  auto kept = reads.end();  // grows toward the front
  for (auto older = reads.end(); older != reads.begin();) {
    Entry entry = *--older;
    for (auto newer = kept; newer != reads.end() && entry.lanes; ++newer) {
      if (newer->group != entry.group || newer->bytes != entry.bytes || newer->use != entry.use) continue;
      if (newer->time == entry.time) newer->lanes |= entry.lanes;
      entry.lanes &= ~newer->lanes;
    }
    if (entry.lanes) *--kept = entry;
  }
  reads.erase(reads.begin(), kept);
  reads.reserve(std::max(2 * reads.size(), kLeastRoom));
}

void SharedMemory::replace_entries(const Access& access, u32 lane, u32 offset, u32 size, const u8* from,
                                   Cell& cell) {
  const u32 shift = offset % kWidestAccess;
  Entry mine = entry_of(access, only(lane), ((1u << size) - 1) << shift);
  const auto replaces = [&](const Entry& entry) {
    if (!access.use.conflicts_with(entry.use)) return true;
    const Mask late = access.past.covers(entry.group, entry.lanes, entry.time)
                          ? 0
                          : access.knowledge->unordered(only(lane), event_of(access, entry));
    // An atomic leaves the plain accesses before it, which other atomics may yet race with.
    if (!late) return !access.use.strong;
    if (!entry.use.writes || (differing_bytes(&data_[offset], from, size) << shift & entry.bytes))
      conflict(access, only(lane), offset, entry, late);
    const bool is_twin = entry.group == mine.group && entry.time == mine.time && entry.bytes == mine.bytes;
    if (is_twin) mine.lanes |= entry.lanes;
    return is_twin;
  };
  for (std::vector<Entry>* entries : {&cell.reads, &cell.writes}) {
    auto kept = entries->begin();
    for (Entry entry : *entries) {
      if ((entry.bytes & mine.bytes) && replaces(entry)) entry.bytes &= ~mine.bytes;
      if (entry.bytes) *kept++ = entry;
    }
    entries->erase(kept, entries->end());
  }
  cell.writes.push_back(mine);
}

void SharedMemory::outside(const Access& access, Mask lanes, u32 offset) const {
  access.fault(Defect::out_of_bounds, first_lane(lanes), window_of(Space::shared) + offset,
               {"is outside the block's variables and its ", dynamic_.bytes, " dynamic bytes at ",
                hex(dynamic_.offset)});
}

void SharedMemory::conflict(const Access& access, Mask lanes, u32 offset, Entry entry, Mask culprits,
                            bool lacks_proxy_fence) {
  // Of several readers, name one that is not the writer itself.
  const Mask others = entry.group / 2 == access.group / 2 ? lanes & ~only(first_lane(culprits)) : 0;
  entry.lanes = culprits;
  access.conflict(first_lane(others ? others : lanes), window_of(Space::shared) + offset,
                  {event_of(access, entry), entry.use, entry.line}, lacks_proxy_fence);
}

}  // namespace pysuper::sim
