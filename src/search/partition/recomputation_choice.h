// Chooses which products a plan computes again, by partitioning the graph under a few such choices.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "search/partition/recomputation.h"

namespace pysuper {

using Kinds = std::set<std::size_t>;  // of recomputable products

struct Partition {
  Kinds recomputed;
  std::vector<int> cuts;  // where each stage ends
  double score = 0;
  std::map<std::size_t, double> score_by_kind;  // of the stages that recompute each
};

struct Partitioner {
  // The best partition. It may give up on any that does not score less than `to_beat`.
  std::function<std::optional<Partition>(const Kinds& recomputed, double to_beat)> best;
  // Whether to try moving so many bytes, in place of stages that have this score.
  std::function<bool(double bytes, double score)> is_worth_storing;
};

// It starts by recomputing all that is cheap, or all that there is if a limit on the workspace demands it.
// Each kind is then stored instead, where that is faster.
std::optional<Partition> choose_recomputed(const std::vector<Recomputable>& recomputable,
                                           bool limits_workspace, const Partitioner& partitioner);

}  // namespace pysuper
