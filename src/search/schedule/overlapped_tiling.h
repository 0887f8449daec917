// Plans a graph with halos (region/halos.h), and chooses their tiles by hill climbing.
//
// A halo's tile is a part of the region's indices, so each size is a region of its own. What is chosen is the
// extent of the widest halo; the outputs' tile is that less the halo's width.
#pragma once

#include "ir/kernel_graph.h"
#include "search/schedule/planner.h"

namespace pysuper {

struct Overlapped {
  std::optional<Candidate> best;       // if one scores less than the cutoff
  bool is_too_deep_to_inline = false;  // so no other plan of it is worth seeking
};

Overlapped plan_with_halos(const KNGraph& graph, bool allow_tf32, const Constraints& constraints,
                           double cutoff, Effort& effort);

}  // namespace pysuper
