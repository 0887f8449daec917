// Finds the best launches for one region: over its variants, then their schedules, then their tiles.
#pragma once

#include <functional>
#include <string>

#include "search/schedule/enumerate.h"

namespace pysuper {

constexpr const char* kSharePass = "write outputs in the pass that sums their terms";

struct Launch {
  std::vector<TBGraph> programs;
  double microseconds = 0;
  double score = 0;
  Pipes pipes{};
  Work work;  // of all its blocks
  double round_trips = 0;
  double footprint = 0;
  double dram_read_bytes = 0;
  double registers = 0;
  double shared_bytes = 0;
  std::size_t schedule = 0;                         // tells it from the others of its region
  std::function<std::vector<Launch>()> neighbours;  // the same schedule, with a config one step away
  std::function<std::optional<Launch>(const FixedSizes&)> resized;  // the same, if it fits with these sizes
};

// The programs under these configs, with their methods and their modelled cost.
Launch launch_of(const Programs& programs, const std::vector<TileConfig>& configs, const Device& device);

struct Candidate {
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  std::vector<std::string> rewrites;
  std::size_t algebra = 0;
  double scratch_bytes = 0;
  size_t stream_k_buffers = 0;  // the last so many

  double score() const;
  void note(const std::string& rewrite);  // once
  // After its launches have changed: makes stream-K's buffers anew, and gives each program the list.
  void settle_buffers();
};

// What buffers take of the workspace, from the `first` on.
double workspace_bytes(std::span<const Buffer> buffers, size_t first = 0);

// Nothing, if no candidate was found that scores less than `cutoff`.
std::optional<Candidate> plan_region(const Region& region, const Constraints& constraints, double cutoff,
                                     Effort& effort);

}  // namespace pysuper
