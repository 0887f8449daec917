// One instruction's use of memory, as the race checks see it.
#pragma once

#include "sim/error.h"
#include "sim/order/knowledge.h"

namespace pysuper::sim {

// The most that one lane moves at once.
constexpr u32 kWidestAccess = 16;

// Bit i stands for byte i of an access.
using Bytes = u32;

struct Use {
  bool writes : 1 = false;
  bool strong : 1 = false;        // atomic or volatile
  bool asynchronous : 1 = false;  // ends at a wait
  bool proxied : 1 = false;       // by the async proxy: a bulk copy, a wgmma or a tcgen05 instruction
  bool allocates : 1 = false;     // tcgen05.alloc, writing its result

  bool conflicts_with(Use other) const { return (writes || other.writes) && !(strong && other.strong); }
  bool operator==(const Use&) const = default;
};

// An access that the shadow state remembers.
struct Earlier {
  Event event;
  Use use;
  u32 line;
};

struct Access {
  // By the threads of the warp themselves.
  Access(Warp& warp, const Instruction& instruction, Use use);
  // By an agent that acts for them.
  Access(Warp& warp, const Instruction& instruction, Use use, Agent agent, u32 time);

  void set_knowledge(const Knowledge& other) {
    knowledge = &other;
    past = other.common_past();
  }
  Mask actors(Mask lanes) const { return agent_lane ? agent_lane : lanes; }
  [[noreturn]] void fault(Defect defect, u32 lane, u64 address, Message problem) const;
  [[noreturn]] void conflict(u32 lane, u64 address, const Earlier& earlier,
                             bool lacks_proxy_fence = false) const;
  void check_alignment(u32 lane, u64 address, u32 size) const {
    if (address & (size - 1)) [[unlikely]]
      misaligned(lane, address, size);
  }
  void require_defined(u32 lane, u64 address, Bytes undefined) const {
    if (undefined)
      fault(Defect::uninitialized, lane, address, {"stores a value that comes from something unwritten"});
  }

  Warp& warp;
  const Instruction& instruction;
  const Knowledge* knowledge;
  Past past;
  Use use;
  u32 group, time;
  Mask agent_lane = 0;
  const Mask early;  // the lanes that may be running beside the previous kernel

 private:
  [[noreturn]] void misaligned(u32 lane, u64 address, u32 size) const;
};

// Between the undefined bytes of a word in memory, and its undefined bits in a register.
inline u32 bytes_to_bits(Bytes bytes) { return ((bytes & 15) * 0x00204081 & 0x01010101) * 0xff; }

inline Bytes bits_to_bytes(u32 bits) {
  Bytes bytes = 0;
  for (u32 byte = 0; byte < 4; ++byte) bytes |= Bytes{(bits >> 8 * byte & 0xff) != 0} << byte;
  return bytes;
}

inline Bytes differing_bytes(const u8* a, const u8* b, u32 size) {
  Bytes differing = 0;
  for (u32 byte = 0; byte < size; ++byte) differing |= Bytes{a[byte] != b[byte]} << byte;
  return differing;
}

}  // namespace pysuper::sim
