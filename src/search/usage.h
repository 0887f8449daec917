// Predicts what the generated kernel will do: the counts that the executor takes, and its registers and
// shared memory.
#pragma once

#include "search/cost.h"
#include "search/profile.h"

namespace pysuper {

// Whether each warp's share of every tensor-core product is a whole number of instructions.
bool fits_tensor_cores(const Profile& profile, const Sizes& sizes);

Usage usage_of(const Profile& profile, const Sizes& sizes);

}  // namespace pysuper
