// What planning each piece gave. The searches of one program's several spellings share it, since most of
// their pieces are equal. They must have the same device and options.
#pragma once

#include <unordered_map>

#include "ir/kernel_graph.h"
#include "search/schedule/planner.h"

namespace pysuper {

constexpr double kSameCutoff = 1.02;  // a piece is not planned again for less than this

std::size_t hash_of(const KNGraph& graph);
bool same_graph(const KNGraph& a, const KNGraph& b);

class PlannedPieces {
 public:
  using Planning = std::function<std::optional<Candidate>()>;

  // What `plan` gives under this cutoff. An answer that is known adds to `effort` what it once took, so that
  // the search goes on as it would have.
  std::optional<Candidate> recall(const KNGraph& graph, const Constraints& constraints, double cutoff,
                                  Effort& effort, const Planning& plan);

 private:
  struct Outcome {
    KNGraph graph;
    bool as_written;
    double scratch_bytes;
    std::optional<Candidate> best;
    double least = 0;  // without a best, nothing scores less
    long schedules = 0;
    double work = 0;
  };

  Outcome& outcome_of(const KNGraph& graph, const Constraints& constraints);

  std::unordered_multimap<std::size_t, Outcome> outcomes_;
};

}  // namespace pysuper
