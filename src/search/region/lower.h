// Turns a kernel graph into a region, by pushing the indices of its outputs backward through its nodes.
#pragma once

#include "ir/kernel_graph.h"
#include "search/region/region.h"

namespace pysuper {

class Halos;

// The region's buffers are the graph's inputs, then its outputs. Throws Infeasible if the graph gathers from
// a table that it computes, or is too large for one launch.
Region terms_of(const KNGraph& graph, bool allow_tf32, Halos* halos = nullptr);

// The same, on the axes that suit its memory.
Region lower(const KNGraph& graph, bool allow_tf32);

}  // namespace pysuper
