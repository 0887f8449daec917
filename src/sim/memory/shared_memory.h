// A block's shared memory. Each 16 bytes keep the accesses that a later one could still race with:
// a write replaces those that it is ordered after, and a read replaces the same thread's last read.
#pragma once

#include "sim/memory/access.h"

namespace pysuper::sim {

class SharedMemory {
 public:
  SharedMemory(std::span<const Extent> variables, Extent dynamic);
  void reset();

  const u8* data() const { return data_.data(); }

  // An access lies within one aligned 16 bytes. Several lanes may read at once if their knowledge is
  // uniform. Returns the bytes that are undefined.
  Bytes read(const Access& access, Mask lanes, u32 offset, u32 size);
  void write(const Access& access, u32 lane, u32 offset, u32 size, const u8* from, Bytes undefined = 0);

  // Checks only the bounds.
  Bytes undefined_at(const Access& access, u32 lane, u32 offset, u32 size) {
    const u32 shift = offset % kWidestAccess, bytes = (1u << size) - 1;
    return cell_at(access, only(lane), offset, bytes << shift).undefined >> shift & bytes;
  }

 private:
  struct Entry {
    u32 time;
    Mask lanes;
    u16 group, bytes;
    u32 line : 24;
    Use use;
  };

  struct alignas(64) Cell {
    static constexpr u32 kInline = 6;
    Entry* entries = nearby;
    u32 count = 0, capacity = kInline;
    u16 allocated = 0, undefined = 0;
    std::unique_ptr<Entry[]> spilled;
    Entry nearby[kInline];

    void grow();
    void append(const Entry& entry) {
      if (count == capacity) [[unlikely]]
        grow();
      entries[count++] = entry;
    }
    void remove(u32 index) { entries[index] = entries[--count]; }
  };

  Cell& cell_at(const Access& access, Mask lanes, u32 offset, u16 bytes) {
    const u32 index = offset / kWidestAccess;
    if (index >= cells_.size() || (bytes & ~cells_[index].allocated)) [[unlikely]]
      outside(access, lanes, offset);
    return cells_[index];
  }
  static Event event_of(const Access& access, const Entry& entry) {
    return {access.knowledge->cluster(), entry.group, entry.lanes, entry.time};
  }
  [[noreturn]] void outside(const Access& access, Mask lanes, u32 offset) const;
  [[noreturn]] static void conflict(const Access& access, Mask lanes, u32 offset, Entry entry, Mask culprits,
                                    bool lacks_proxy_fence = false);

  std::vector<u8> data_;
  std::vector<Cell> cells_;
  Extent dynamic_;
};

inline Bytes SharedMemory::read(const Access& access, Mask lanes, u32 offset, u32 size) {
  const u16 bytes = ((1u << size) - 1) << offset % kWidestAccess;
  Cell& cell = cell_at(access, lanes, offset, bytes);
  Entry mine{access.time, access.actors(lanes),    u16(access.group),
             bytes,       access.instruction.line, access.use};
  for (u32 index = cell.count; index-- > 0;) {
    Entry& entry = cell.entries[index];
    if (!(entry.bytes & bytes)) continue;
    if (!entry.use.writes) {
      if (entry.group != mine.group || entry.bytes != bytes || entry.use != mine.use) continue;
      if (entry.time == mine.time) mine.lanes |= entry.lanes;
      if (!(entry.lanes &= ~mine.lanes)) cell.remove(index);
    } else if (entry.use.strong && access.use.strong) {
      // Reading an atomic's result orders the reader after that atomic.
      if (!(entry.bytes &= ~bytes)) cell.remove(index);
    } else if (const Mask late = access.knowledge->unordered(lanes, event_of(access, entry))) [[unlikely]] {
      conflict(access, lanes, offset, entry, late);
    } else if (access.use.proxied && !entry.use.proxied) {
      const Mask unfenced = access.knowledge->unfenced(lanes, event_of(access, entry));
      if (unfenced) conflict(access, lanes, offset, entry, unfenced, true);
    }
  }
  cell.append(mine);
  return (cell.undefined & bytes) >> offset % kWidestAccess;
}

inline void SharedMemory::write(const Access& access, u32 lane, u32 offset, u32 size, const u8* from,
                                Bytes undefined) {
  const u32 shift = offset % kWidestAccess;
  const u16 bytes = ((1u << size) - 1) << shift;
  Cell& cell = cell_at(access, only(lane), offset, bytes);
  Entry mine{access.time, access.actors(only(lane)), u16(access.group),
             bytes,       access.instruction.line,   access.use};
  for (u32 index = cell.count; index-- > 0;) {
    Entry& entry = cell.entries[index];
    if (!(entry.bytes & bytes)) continue;
    // An atomic leaves the plain accesses before it, which other atomics may yet race with.
    bool replaces = !access.use.strong;
    if (!access.use.conflicts_with(entry.use)) {
      replaces = true;
    } else if (const Mask late = access.knowledge->unordered(only(lane), event_of(access, entry)))
        [[unlikely]] {
      const bool same_value =
          entry.use.writes && !(differing_bytes(&data_[offset], from, size) << shift & entry.bytes);
      if (!same_value) conflict(access, only(lane), offset, entry, late);
      replaces = entry.group == mine.group && entry.time == mine.time && entry.bytes == bytes;
      if (replaces) mine.lanes |= entry.lanes;
    }
    if (replaces && !(entry.bytes &= ~bytes)) cell.remove(index);
  }
  cell.append(mine);
  cell.undefined = (cell.undefined & ~bytes) | undefined << shift;
  copy_small(&data_[offset], from, size);
}

}  // namespace pysuper::sim
