// The 128 bytes of a CUtensorMap. The driver's encoding is opaque, so this one is our own;
// pysuper/sim/tensor_map.py writes it. The innermost axis comes first.
#pragma once

#include "sim/ptx/type.h"

namespace pysuper::sim {

struct TensorMap {
  static constexpr u32 kMostAxes = 5, kSignature = 0x50414d54;

  u64 address;
  u64 strides[kMostAxes];  // in bytes
  u32 shape[kMostAxes], box[kMostAxes];
  u32 signature, rank, swizzle;
  char type[28];  // a PTX type, such as "f16"

  Type element() const { return type_named({type, strnlen(type, sizeof type)}).value_or(kPred); }

  bool is_sound() const {
    if (element().width != 8 * strides[0]) return false;
    if (rank - 1 >= kMostAxes || strides[0] - 1 >= 8 || (swizzle && swizzle != box[0] * strides[0]))
      return false;
    u64 bytes = strides[0];
    for (u32 axis = 0; axis < rank; ++axis) {
      if (box[axis] - 1 >= 256 || (axis && (strides[axis] % 16 || strides[axis] >> 40))) return false;
      bytes *= box[axis];
    }
    return box[0] * strides[0] % 16 == 0 && bytes <= 1 << 18 && swizzle <= 128 && !(swizzle & (swizzle - 1));
  }
};
static_assert(sizeof(TensorMap) == 128);

// Moves the 16-byte pieces of each 128 bytes, by a pattern that repeats every 8 * `width` bytes.
constexpr u32 swizzled(u32 offset, u32 width, u32 first_row = 0) {
  return width ? offset ^ ((offset / 128 - first_row) << 4 & (width - 16)) : offset;
}

}  // namespace pysuper::sim
