// The numbers that turn a skeleton into a threadblock graph.
#pragma once

#include <array>

#include "ir/types.h"

namespace pysuper {

constexpr size_t kMostAxes = 32;

struct Sizes {
  std::array<std::int32_t, kMostAxes> tile{};
  std::array<std::uint8_t, kMostAxes> warps{};  // of each axis
  int block_warps = 4;
  int stages = 1;
  int parts = 1;
  bool warpgroups = false;
  int paired = -1;  // the grid axis along which two blocks form a cluster, if any

  bool operator==(const Sizes&) const = default;
};

}  // namespace pysuper
