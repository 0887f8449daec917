// Loops that read the same tiles again, as the passes of a norm or a softmax over a long row do.
//
//     for k:  sum += x[m, k] * x[m, k]
//     for n:  y[m, n] = x[m, n] / sqrt(sum)
//
// Once the rows of all the blocks that run together outgrow L2, each pass reads device memory. So the loads
// may be *resident*: the row is copied to shared memory once, and every pass reads it there. A row that is
// too long for that, or that would leave room for only one block, is divided among the blocks of a cluster.
#pragma once

#include "ir/nest.h"
#include "search/cost/features.h"

namespace pysuper {

// Sets each load's `first_pass`, and the program's `twin_axes`.
void find_passes(Features& features, const Nest& nest);

// Whether all the tiles that a load's loop walks can be copied before that loop.
bool can_be_resident(const Features& features, const Access& load);

// Whether the blocks of a cluster can each take a run of every loop, and merge their results after it.
bool can_divide_loops(const Features& features);

}  // namespace pysuper
