// When a block program may write a buffer into the memory of one that it reads.
//
// In `x[m, n] = x[m, n] / sum over k of x[m, k]`, with m on the grid, a block reads only rows that it alone
// writes, and has read each element before it writes it. With n on the grid too, it would read its
// neighbours'.
#pragma once

#include <string>

#include "ir/threadblock_graph.h"

namespace pysuper {

// The first reason in words why `written` cannot lie over `read`, which has its shape; or nothing. It takes
// for granted that each element is written once, and that such a store comes last in its scope.
std::string find_overwrite_fault(const TBGraph& program, int written, int read);

}  // namespace pysuper
