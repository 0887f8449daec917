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
  for (Cell& cell : cells_) {
    cell.count = 0;
    cell.undefined = 0xffff;
  }
}

void SharedMemory::Cell::grow() {
  auto larger = std::make_unique<Entry[]>(capacity *= 2);
  std::copy_n(entries, count, larger.get());
  spilled = std::move(larger);
  entries = spilled.get();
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
