// A block's tensor memory: 128 lanes by 512 columns of 32 bits. Each warp of a warpgroup reaches one
// quadrant of 32 lanes. Every instruction takes whole halves of a quadrant, so that is the unit of the
// shadow state: each half of each column keeps its last write, and each agent's last read since.
#pragma once

#include <optional>

#include "sim/error.h"
#include "sim/order/knowledge.h"

namespace pysuper::sim {

constexpr u32 kTensorColumns = 512, kQuadrants = 4, kHalfLanes = kLanes / 2;

struct TensorAddress {
  explicit TensorAddress(u32 bits) : lane(bits >> 16), column(bits & 0xffff) {}
  u32 lane, column;
};

// One column of one quadrant.
struct TensorColumn {
  Row values;
  Mask undefined[4];  // for each byte of a word

  Mask any_undefined() const { return undefined[0] | undefined[1] | undefined[2] | undefined[3]; }
  void set_undefined(Mask lanes, Mask which) {
    for (Mask& each : undefined) each = (each & ~lanes) | (which & lanes);
  }
};

struct TensorAccess {
  enum Kind : u8 {
    kLoad,
    kStore,
    kPipelined,  // tcgen05.mma and tcgen05.cp, which run in the order in which they were issued
    kFree,
  };

  Warp& warp;
  const Instruction& instruction;
  Mask threads;  // that issue it; what any of them is ordered after, it is too
  Kind kind;
  Agent agent = 0;
  u32 time = 0;
};

class TensorMemory {
 public:
  void reset();

  // Where `count` free columns start: the lowest such place, or the highest.
  std::optional<u32> find_room(u32 count, bool lowest) const;
  void allocate(u32 first, u32 count, const TensorAccess& by);
  void free(u32 first, u32 count, const TensorAccess& by);
  // Faults if any columns are still allocated.
  void check_for_leaks() const;

  // Checks and records an access to some lanes of `count` columns, and returns those columns.
  std::span<TensorColumn> use(const TensorAccess& access, bool writes, u32 quadrant, Mask lanes, u32 first,
                              u32 count);

  u32 most_columns = kTensorColumns;  // of the next allocation; 0 once the block has given up its permit
  Warp* waiting = nullptr;            // at an allocation or deallocation, for the other block of its pair

 private:
  struct Allocation {
    u32 first, count;
    const Warp* warp;
    const Instruction* instruction;
  };
  struct Entry {
    Agent agent = 0;
    u32 time = 0;  // at which it ends; 0 if there is no such access
    u32 warp = 0, lane = 0, issued = 0, line = 0;
    TensorAccess::Kind kind = TensorAccess::kFree;
    bool operator==(const Entry&) const = default;
  };
  struct Cell {
    Entry write;
    std::vector<Entry> reads;
  };

  static bool is_before(const Entry& entry, const TensorAccess& access);
  [[noreturn]] static void conflict(const Entry& entry, const TensorAccess& access, u32 lane, u32 column);
  void check_allocated(const TensorAccess& access, u32 first, u32 count) const;

  std::vector<Allocation> allocations_;
  std::vector<TensorColumn> columns_;  // by quadrant; empty until the first allocation
  std::vector<Cell> cells_;            // by half of a quadrant
};

}  // namespace pysuper::sim
