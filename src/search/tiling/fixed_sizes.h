// Sizes a launch around the tiles, warps and depth that the user has fixed.
//
// Legal configs are sparse, so a climb cannot walk to the fixed values. Each start is given them instead,
// with every way to lay its warps over the axes, and the climb then changes only the rest.
#pragma once

#include "search/tiling/hill_climb.h"

namespace pysuper {

// `limits.fixed` has the user's choices, and `current` is what the search chose. The score is infinite if no
// config has them and fits.
Sized size_as_fixed(const Programs& programs, const ResourceLimits& limits, const Sized& current);

}  // namespace pysuper
