#include "sim/special_registers.h"

namespace pysuper::sim {
namespace {

using At = const Position&;

u32 lane_of(At at) { return at.thread % kLanes; }

u32 cluster_rank(At at, u32) {
  const Dim3 size = at.shape.cluster;
  return flatten({at.block[0] % size[0], at.block[1] % size[1], at.block[2] % size[2]}, size);
}

u32 shared_base(At at, u32) { return cluster_rank(at, 0) << kRankShift; }

struct Definition {
  std::string_view name;  // ends with a dot if it takes an axis
  u32 (*value)(At, u32 axis);
};

constexpr Definition kDefinitions[] = {
    {"%tid.", [](At at, u32 axis) { return unflatten(at.thread, at.shape.block)[axis]; }},
    {"%ntid.", [](At at, u32 axis) { return at.shape.block[axis]; }},
    {"%ctaid.", [](At at, u32 axis) { return at.block[axis]; }},
    {"%nctaid.", [](At at, u32 axis) { return at.shape.grid[axis]; }},
    {"%clusterid.", [](At at, u32 axis) { return at.block[axis] / at.shape.cluster[axis]; }},
    {"%nclusterid.", [](At at, u32 axis) { return at.shape.grid[axis] / at.shape.cluster[axis]; }},
    {"%cluster_ctaid.", [](At at, u32 axis) { return at.block[axis] % at.shape.cluster[axis]; }},
    {"%cluster_nctaid.", [](At at, u32 axis) { return at.shape.cluster[axis]; }},
    {"%cluster_ctarank", cluster_rank},
    {"%cluster_nctarank", [](At at, u32) -> u32 { return volume(at.shape.cluster); }},
    {"%is_explicit_cluster", [](At at, u32) -> u32 { return volume(at.shape.cluster) > 1; }},
    {"%laneid", [](At at, u32) { return lane_of(at); }},
    {"%warpid", [](At at, u32) { return at.thread / kLanes; }},
    {"%nwarpid", [](At, u32) { return 64u; }},
    {"%smid", [](At, u32) { return 0u; }},
    {"%nsmid", [](At, u32) { return 1u; }},
    {"%gridid", [](At, u32) { return 1u; }},
    {"%lanemask_eq", [](At at, u32) { return only(lane_of(at)); }},
    {"%lanemask_lt", [](At at, u32) -> u32 { return low_bits(lane_of(at)); }},
    {"%lanemask_le", [](At at, u32) -> u32 { return low_bits(lane_of(at) + 1); }},
    {"%lanemask_gt", [](At at, u32) -> u32 { return ~low_bits(lane_of(at) + 1); }},
    {"%lanemask_ge", [](At at, u32) -> u32 { return ~low_bits(lane_of(at)); }},
    {"%dynamic_smem_size", [](At at, u32) { return at.shape.shared_bytes; }},
    {"%total_smem_size", [](At at, u32) { return at.shape.dynamic_shared_start + at.shape.shared_bytes; }},
    {kReservedSharedName, [](At at, u32) { return shared_base(at, 0) + kReservedShared.offset; }},
    {"WARP_SZ", [](At, u32) { return kLanes; }},
    {kSharedBase, shared_base},
    {kDynamicSharedStart, [](At at, u32) { return shared_base(at, 0) + at.shape.dynamic_shared_start; }},
};

}  // namespace

std::optional<SpecialRow> special_register(std::string_view name) {
  u32 axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(1);
  } else if (name.ends_with('.')) {
    return std::nullopt;
  }
  const bool varies_by_thread = name == "%tid." || name == "%warpid" || name.starts_with("%lane");
  for (const Definition& definition : kDefinitions) {
    if (definition.name == name) return SpecialRow{kNoRow, definition.value, axis, varies_by_thread};
  }
  return std::nullopt;
}

}  // namespace pysuper::sim
