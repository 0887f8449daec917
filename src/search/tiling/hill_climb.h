// Chooses tiles, warps, pipeline depth and the number of splits, by hill climbing on the score.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <optional>

#include "search/cost/counts.h"

namespace pysuper {

constexpr int kFirstSplits = 8;  // of split-K or stream-K, from which a climb starts

// What the user has chosen of a launch's configs. A zero, or an axis that is not named, is left to the climb.
struct FixedSizes {
  std::map<std::string, int> tiles, axis_warps;
  int warps = 0, stages = 0, splits = 0;

  bool admits(const TBGraph& graph, const TileConfig& config) const;
};

struct ResourceLimits {
  Device device;
  double registers = kMostRegisters;  // of a thread, as modelled
  double shared_bytes = INFINITY;   // of a block, as modelled, if the device's own limit has proved too high
  std::optional<Mma> mma;           // the one instruction that the tensor-core products may use
  double scratch_bytes = INFINITY;  // of the buffers between a stage's launches
  std::optional<FixedSizes> fixed;

  double most_shared_bytes() const {
    return std::min(shared_bytes, device.shared_per_block() - kSpareSharedBytes);
  }
};

struct Sized {
  std::vector<TileConfig> configs;  // of each program
  double score = INFINITY;
};

using Programs = std::vector<const Features*>;

// The smallest tile that is at least `least` and a multiple of `multiple`, which is a power of two.
int tile_covering(Extent least, Extent multiple = 1);

// A first answer, quickly: one start, and powers of two. With several `parts`, it is one for stream-K. The
// score of split-K includes a guess at its second launch. It is infinite if nothing was found that fits.
Sized size_roughly(const Programs& programs, const ResourceLimits& limits, int parts = 1);

// Tries more starts and finer tiles.
Sized size_finely(const Programs& programs, const ResourceLimits& limits, Sized rough);

// Climbs from this one start. The score is infinite if that led to nothing that fits.
Sized size_from(const Programs& programs, const ResourceLimits& limits, std::vector<TileConfig> start);

// The better of these sizes, and those nearby with which stream-K fills the last wave.
Sized with_last_wave_shared(const Programs& programs, const ResourceLimits& limits, Sized sized);

// Those one step away in tiles, warps or depth that fit, best first. They keep the number of splits.
std::vector<Sized> configs_near(const Programs& programs, const ResourceLimits& limits, const Sized& sized);

// The program with its tiles, but without its methods.
TBGraph sized_graph(const Features& features, const TileConfig& config);

}  // namespace pysuper
