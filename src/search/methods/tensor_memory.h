// The rules of tcgen05, whose accumulators lie in tensor memory: 128 lanes of 512 words.
//
// A row of a product is a lane, so an instruction has 128 rows, or 64 in half of the lanes. Four or eight
// warps read the results, 16 rows at a time. Two blocks may form a pair, whose instructions have the rows of
// both. Each then loads half of the second operand.
#pragma once

#include "search/methods/methods.h"

namespace pysuper {

// The operand that gives the rows, or -1 if the product's tiles do not fit.
int rows_in_tensor_memory(const Tiling& tiling, const Product& product, const MmaInstruction& instruction);

// Whether neighbouring blocks along the config's cluster axis can multiply together.
bool fits_pairs(const Tiling& tiling);

// Whether each block of such a pair loads half of this tile.
bool is_halved_by_pairs(const Tiling& tiling, const Access& load);

// Of an iteration of a block-scaled product. They go to tensor memory in chunks of 128 rows.
double scale_words(const Tiling& tiling, const Product& product);

// That a block needs. The generator double-buffers in those that are left.
double tensor_columns(const Tiling& tiling, const Methods& methods);

// Where there is room, a first operand from outside its product's loop is moved to tensor memory. That spares
// shared memory a read on each iteration.
void hold_invariant_operands(const Tiling& tiling, Methods& methods);

}  // namespace pysuper
