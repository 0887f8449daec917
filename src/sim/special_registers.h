// %tid, %ctaid and the other registers that tell a thread where it is.
#pragma once

#include "sim/kernel.h"

namespace pysuper::sim {

struct Shape {
  Dim3 grid, block, cluster;
  u32 shared_bytes = 0;  // dynamic
  u32 dynamic_shared_start = 0;
};

struct Position {
  const Shape& shape;
  Dim3 block;
  u32 thread;
};

constexpr Dim3 unflatten(u64 index, Dim3 size) {
  return {u32(index % size[0]), u32(index / size[0] % size[1]), u32(index / size[0] / size[1])};
}
constexpr u64 flatten(Dim3 index, Dim3 size) {
  return (u64{index[2]} * size[1] + index[1]) * size[0] + index[0];
}
constexpr Dim3 divided(Dim3 a, Dim3 b) { return {a[0] / b[0], a[1] / b[1], a[2] / b[2]}; }

// Not names that PTX can spell.
constexpr std::string_view kSharedBase = "shared base";
constexpr std::string_view kDynamicSharedStart = "dynamic shared start";

constexpr std::string_view kReservedSharedName = "%reserved_smem_offset_1";

// Its `row` is left for the caller to choose.
std::optional<SpecialRow> special_register(std::string_view name);

}  // namespace pysuper::sim
