// The numbers that turn an unsized program into a threadblock graph. Its methods follow from them.
#pragma once

#include <array>

#include "ir/architecture.h"

namespace pysuper {

constexpr size_t kMostAxes = 32;

struct TileConfig {
  std::array<std::int32_t, kMostAxes> tile{};
  std::array<std::uint8_t, kMostAxes> warps{};  // of each axis
  int block_warps = 4;
  int stages = 1;           // the depth of the software pipeline
  int splits = 1;           // of split-K, or in a program without it, the parts of stream-K
  Mma mma = Mma::mma_sync;  // for the products on the tensor cores
  bool tma = false;         // a producer warp loads the tiles that it can
  int cluster_axis = -1;    // the grid axis along which two blocks form a cluster, if any
  bool resident = false;    // what several loops read stays in shared memory
  int row_blocks = 1;       // of a cluster, which divide each loop among them
  int steps = 1;            // of a scan, that a tile in shared memory holds

  bool operator==(const TileConfig&) const = default;
};

}  // namespace pysuper
