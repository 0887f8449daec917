// Which gathers read near each other.
//
// The probes of a search, and the elements of a merge, lie at positions that data only chooses between. Their
// neighbours mostly choose alike, so they are costed as coalesced. An address that is itself loaded is
// random, and so are probes of different rows.
#pragma once

#include "ir/threadblock_graph.h"

namespace pysuper {

// Of each value that is such a load, the axes along which it is still random. Any other has all axes.
std::vector<AxisSet> random_axes(const TBGraph& graph, const std::vector<AxisSet>& value_axes);

}  // namespace pysuper
