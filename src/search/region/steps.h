// Makes a region read each state only at the step that its scan is on, so that one loop can compute it.
//
// A reader of a scan's results has axes of its own. For `ys.reshape(1024, 8)[:1000]` of 16 steps that each
// give 64 rows, it reads step `a // 64`. Then `a` is padded to 1024 and split, and its slower factor becomes
// the scan's axis. The store overhangs its buffer by 24 rows, which are not written.
#pragma once

#include "search/region/region.h"

namespace pysuper {

// Its first `inputs` buffers are given. Throws Infeasible if a reader needs some one step, or two at once.
void align_steps(Region& region, int inputs);

}  // namespace pysuper
