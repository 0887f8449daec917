// The 32 lanes of a warp: sets of them, and one 32-bit value for each.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

// Compiles a function once for each generation of x86 vector units; the loader picks one.
// Such a function must not throw: GCC 12 does not unwind through the dispatch.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && \
    !defined(__SANITIZE_THREAD__)
#define PYSUPER_VECTORIZED [[gnu::flatten, gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define PYSUPER_VECTORIZED [[gnu::flatten]]
#endif

namespace pysuper::sim {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

constexpr u32 kLanes = 32;

using Mask = u32;
constexpr Mask kAllLanes = ~Mask{0};

constexpr Mask only(u32 lane) { return Mask{1} << lane; }
constexpr bool has(Mask mask, u32 lane) { return mask >> lane & 1; }
constexpr u32 first_lane(Mask mask) { return std::countr_zero(mask); }
constexpr u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }
constexpr u64 round_up(u64 value, u64 unit) { return (value + unit - 1) / unit * unit; }

// `for (u32 lane : LanesOf{mask})`
struct LanesOf {
  Mask rest;
  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  u32 operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const LanesOf&) const = default;
};

struct alignas(64) Row {
  u32 lane[kLanes];
  u32& operator[](u32 index) { return lane[index]; }
  u32 operator[](u32 index) const { return lane[index]; }
};

inline constexpr Row kLaneBits = [] {
  Row bits{};
  for (u32 lane = 0; lane < kLanes; ++lane) bits.lane[lane] = only(lane);
  return bits;
}();

inline Row broadcast(u32 value) {
  Row row;
  for (u32& each : row.lane) each = value;
  return row;
}

inline Mask nonzero_lanes(const Row& row) {
  Mask mask = 0;
  for (u32 lane = 0; lane < kLanes; ++lane) mask |= kLaneBits[lane] & -u32{row[lane] != 0};
  return mask;
}

// Copies the lanes of `mask`.
inline void blend(Row& __restrict into, const Row& __restrict from, Mask mask) {
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const u32 taken = -u32{(mask & kLaneBits[lane]) != 0};
    into[lane] = (from[lane] & taken) | (into[lane] & ~taken);
  }
}

template <class T>
T load_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// memcpy for the sizes that one lane moves, without the call.
inline void copy_small(void* to, const void* from, u32 size) {
  switch (size) {
    case 16: std::memcpy(to, from, 16); break;
    case 8: std::memcpy(to, from, 8); break;
    case 4: std::memcpy(to, from, 4); break;
    case 2: std::memcpy(to, from, 2); break;
    default: std::memcpy(to, from, size);
  }
}

}  // namespace pysuper::sim
