#include "search/partition/planned_pieces.h"

#include <algorithm>

namespace pysuper {
namespace {

// By a rejection, or for the sake of a rival.
bool is_narrowed(const Constraints& constraints) {
  const ResourceLimits &limits = constraints.limits, widest{};
  return !constraints.banned.empty() || limits.mma || limits.fixed || limits.registers < widest.registers ||
         limits.shared_bytes < widest.shared_bytes;
}

}  // namespace

std::size_t hash_of(const KNGraph& graph) {
  std::size_t seed = 0;
  for (const Node& node : graph.nodes()) hash_into(seed, hash_of(node));
  return seed;
}

bool same_graph(const KNGraph& a, const KNGraph& b) {
  return a.outputs() == b.outputs() && a.output_buffers() == b.output_buffers() &&
         std::ranges::equal(a.nodes(), b.nodes(), same_node);
}

PlannedPieces::Outcome& PlannedPieces::outcome_of(const KNGraph& graph, const Constraints& constraints) {
  const std::size_t hash = hash_of(graph);
  const double scratch_bytes = constraints.limits.scratch_bytes;
  for (auto [at, last] = outcomes_.equal_range(hash); at != last; ++at) {
    Outcome& known = at->second;
    if (known.as_written == constraints.as_written && known.scratch_bytes == scratch_bytes &&
        same_graph(known.graph, graph))
      return known;
  }
  return outcomes_.emplace(hash, Outcome{graph, constraints.as_written, scratch_bytes})->second;
}

std::optional<Candidate> PlannedPieces::recall(const KNGraph& graph, const Constraints& constraints,
                                               double cutoff, Effort& effort, const Planning& plan) {
  if (is_narrowed(constraints)) return plan();
  Outcome& known = outcome_of(graph, constraints);
  if (known.best || (known.least > 0 && cutoff <= kSameCutoff * known.least)) {
    effort.schedules += known.schedules;
    effort.work += known.work;
    return known.best && known.best->score() < cutoff ? known.best : std::nullopt;
  }
  const long schedules = effort.schedules;
  const double work = effort.work;
  std::optional<Candidate> best = plan();
  if (effort.seconds() > effort.budget) return best;  // a search with more time may find a better one
  known.best = best;
  known.least = cutoff;
  known.schedules = effort.schedules - schedules;
  known.work = effort.work - work;
  return best;
}

}  // namespace pysuper
