// Remembers the scores of recent configs. Climbs from different starts meet, and each step looks again at
// many of the neighbours of the step before.
#pragma once

#include <array>

#include "search/tiling/hill_climb.h"

namespace pysuper {

class ScoreCache {
 public:
  explicit ScoreCache(const Programs& programs) : programs_(programs) {}

  // Configs are told apart by a 64-bit hash. A collision could only mislead the climb.
  template <class Compute>
  double score(const std::vector<TileConfig>& configs, Compute compute) {
    const std::size_t key = key_of(configs);
    Entry& entry = entries_[key % kEntries];
    if (entry.key != key) entry = {.key = key, .score = compute()};
    return entry.score;
  }

 private:
  static constexpr size_t kEntries = 1024;

  struct Entry {
    std::size_t key = 0;
    double score = 0;
  };

  std::size_t key_of(const std::vector<TileConfig>& configs) const {
    std::size_t key = 1;
    for (size_t program = 0; program < configs.size(); ++program) {
      const auto& [tile, warps, block_warps, stages, splits, mma, tma, cluster_axis, resident, row_blocks,
                   steps] = configs[program];
      for (size_t axis = 0; axis < programs_[program]->unsized.graph.axes.size(); ++axis)
        hash_into(key, std::size_t(tile[axis]) << 8 | warps[axis]);
      for (int field :
           {block_warps, stages, splits, int(mma), int(tma), cluster_axis, int(resident), row_blocks, steps})
        hash_into(key, field);
    }
    return key;
  }

  const Programs& programs_;
  std::array<Entry, kEntries> entries_;
};

}  // namespace pysuper
