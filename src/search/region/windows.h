// Finds the nodes that are read through overlapping windows, so that inlining them would repeat their work.
//
// A window is spelled as shifted slices, `u[:-2] + u[2:]`, as rolls, or as an axis of taps, `u[i + tap]`.
#pragma once

#include "ir/kernel_graph.h"

namespace pysuper {

struct Windowed {
  AxisSet dims = 0;  // along which its windows overlap
  int shifts = 0;    // in how many ways it is read
};

// For each node. A view is never windowed itself: its source is.
// `users` has the nodes that read each; negative ones are passed over.
std::vector<Windowed> windowed_nodes(const KNGraph& graph, const std::vector<std::vector<int>>& users);

// Whether a node does arithmetic on data: it is no view, cast or select, nor a map of positions alone.
std::vector<char> arithmetic_nodes(const KNGraph& graph);

// An index that is equal to this one modulo `period`, without its remainders by that.
Index unwrapped(const Index& index, Extent period);

}  // namespace pysuper
