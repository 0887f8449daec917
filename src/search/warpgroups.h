// Which sizes suit Hopper's warpgroups. Their products take the operand that has the warps' axis from shared
// memory or registers, and the other from shared memory, just as a bulk copy left it there.
#pragma once

#include "search/profile.h"

namespace pysuper {

constexpr int kWarpgroupWarps = 4;

// Whether one tensor map moves the access's tile.
bool is_boxed(const Access& access, const Sizes& sizes);

// Whether a warpgroup reads the operand straight from the tile that was copied.
bool is_read_in_place(const Profile& profile, const Product& product, int operand, const Sizes& sizes);

// The operand whose rows the warps divide.
int row_operand(const Product& product, const Sizes& sizes);

bool fits_warpgroups(const Profile& profile, const Sizes& sizes);

}  // namespace pysuper
