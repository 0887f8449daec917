// PTX's fundamental types and state spaces.
#pragma once

#include <optional>
#include <string_view>

#include "sim/lanes.h"

namespace pysuper::sim {

enum class Family : u8 {
  predicate,
  bits,
  unsigned_int,
  signed_int,
  ieee,
  bfloat,
  tf32,
  e4m3,
  e5m2,
  e2m1,
  e2m3,
  e3m2,
  ue4m3,
  ue8m0
};

struct Type {
  Family family = Family::bits;
  u8 width = 32;  // of one element, in bits, with any padding
  u8 count = 1;   // 2 for a packed pair such as f16x2

  constexpr u32 bits() const { return width * count; }
  constexpr u32 bytes() const { return (bits() + 7) / 8; }
  constexpr u32 rows() const { return (bits() + 31) / 32; }
  constexpr bool is_float() const { return family >= Family::ieee; }
  constexpr bool is_signed() const { return family == Family::signed_int; }
  constexpr Type element() const { return {family, width}; }
  bool operator==(const Type&) const = default;
};

constexpr Type kPred{Family::predicate, 1};
constexpr Type kB16{Family::bits, 16};
constexpr Type kB32{Family::bits, 32};
constexpr Type kB64{Family::bits, 64};
constexpr Type kS32{Family::signed_int, 32};
constexpr Type kF16{Family::ieee, 16};
constexpr Type kBF16{Family::bfloat, 16};
constexpr Type kTF32{Family::tf32, 32};
constexpr Type kF32{Family::ieee, 32};
constexpr Type kF64{Family::ieee, 64};
constexpr Type kE2M1{Family::e2m1, 4};
constexpr Type kUE4M3{Family::ue4m3, 8};
constexpr Type kUE8M0{Family::ue8m0, 8};

// The low bits of `value` as an integer of `type`, widened to 64 bits.
constexpr u64 extend(u64 value, Type type) {
  const u32 spare = 64 - type.width;
  return type.is_signed() ? static_cast<s64>(value << spare) >> spare : value << spare >> spare;
}

// The order gives each space its window among generic addresses.
enum class Space : u8 { generic, shared, local, param, constant, code, global, reg };

// Names come without the leading dot.
std::optional<Type> type_named(std::string_view name);
std::optional<Space> space_named(std::string_view name);

}  // namespace pysuper::sim
