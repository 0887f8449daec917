// Moves a warp's data to and from any state space: checks bounds and alignment, and counts the traffic.
#pragma once

#include <functional>

#include "sim/cluster.h"

namespace pysuper::sim {

// Generic addresses, one for each lane.
using Addresses = std::array<u64, kLanes>;

// The instruction's `which`th address, whose base is at input `first`.
Addresses addresses_of(Warp& warp, const Instruction& instruction, Space space, u32 first = 0, u32 which = 0);

struct Payload {
  Payload() {}  // leaves the data unset

  alignas(64) u8 bytes[kLanes][kWidestAccess];
  Bytes undefined[kLanes];  // only of the `spoiled` lanes
  Mask spoiled = 0;

  Bytes undefined_in(u32 lane) const { return has(spoiled, lane) ? undefined[lane] : 0; }
  void spoil(u32 lane, Bytes more) {
    if (!more) return;
    undefined[lane] = undefined_in(lane) | more;
    spoiled |= only(lane);
  }
};

// Returns whether any lane read global memory.
bool load(const Access& access, Space space, const Addresses& addresses, Mask lanes, u32 size, Payload& into);
void store(const Access& access, Space space, const Addresses& addresses, Mask lanes, u32 size,
           const Payload& from);

// Changes a lane's bytes in place, and returns those that are then undefined.
using Change = std::function<Bytes(u32 lane, u8* value, Bytes undefined)>;
// Lane by lane. `before` gets what each found. Returns whether any was in global memory.
bool update(const Access& access, Space space, const Addresses& addresses, Mask lanes, u32 size,
            Payload& before, const Change& change);

// Between a payload and registers that each hold an element of `type`.
void gather(Registers& registers, std::span<const RowId> rows, Type type, Payload& into);
void scatter(const Payload& from, Type type, Registers& registers, std::span<const RowId> rows, Mask lanes);

struct SharedPlace {
  Block& block;
  u32 offset;
};
Block& block_of_rank(const Access& access, u32 lane, u64 address, u32 rank);
inline SharedPlace locate_shared(const Access& access, u32 lane, u64 address) {
  const u32 rank = u32(address) >> kRankShift;
  return {rank == access.warp.block.rank ? access.warp.block : block_of_rank(access, lane, address, rank),
          u32(address & low_bits(kRankShift))};
}

// Counts the distinct sectors of one request. One that `reads` needs what they hold.
void count_sectors(Warp& warp, std::span<const u64> sectors, bool reads);
void count_sectors(Warp& warp, const Addresses& addresses, Mask lanes, bool reads);

}  // namespace pysuper::sim
