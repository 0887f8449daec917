// Which of an architecture's instructions a tile can use. These rules exist only here: the search chooses
// within them, and the generator asks them about a program that it is given (recording.h).
#pragma once

#include "search/cost/footprint.h"

namespace pysuper {

bool fits_cp_async(const Tiling& tiling, const TileFootprint& footprint);

// Whether the block can have a producer warp, which must work out every loop's bounds by itself.
bool fits_producer(const Tiling& tiling);

// Whether one tensor map moves the access's tile.
bool fits_tma(const Tiling& tiling, const Access& access);

// The same for a store of a product's results, which leave a warp's rows at a time.
bool fits_tma_store(const Tiling& tiling, const Access& store, const Product& product, int rows);

// Whether neighbouring blocks along the config's cluster axis make the same iterations, and so can share
// loads.
bool fits_cluster(const Tiling& tiling);

// Whether the blocks of such a cluster can each load a share of this TMA load's rows.
bool fits_multicast(const Tiling& tiling, const Access& load);

// Whether the config's `row_blocks` can form a cluster, and divide every loop among them.
bool fits_divided_loops(const Tiling& tiling);

// Whether a load's tile is whole panels of its host's, which is a TMA load.
bool fits_within_host(const Tiling& tiling, const Access& load);

// Whether an instruction needs an operand in shared memory, where a TMA load can leave it.
bool reads_shared_memory(const Architecture& architecture, Mma kind);

// Whether TMA is a choice of its own, since no product needs it.
bool has_optional_tma(const Architecture& architecture);

// Whether the instruction can read an operand where a copy by this method left it. `rows` is the operand
// that gives it its rows. The threads write any other second operand to shared memory themselves.
bool is_readable_in_place(const Tiling& tiling, const Product& product, int operand, int rows,
                          const MmaInstruction& instruction, CopyMethod method);

// Each row of an instruction's operand is a sector long.
inline int elements_per_register(const MmaInstruction& instruction) {
  return instruction.depth * kWordBytes / kSectorBytes;
}

// Whether one of these axes has whole registers of an operand in each warp's share of it.
bool fills_registers(const Tiling& tiling, AxisSet axes, const MmaInstruction& instruction);

// The operand that gives the instruction its rows, or -1 if the product's tiles do not fit it.
int row_operand(const Tiling& tiling, const Product& product, Mma kind);

// Whether a scalar product has rows, columns and a depth to tile.
bool fits_register_tiling(const Tiling& tiling, const Product& product);

// Whether every tensor-core product fits the config's instruction, and its producer and cluster are possible.
bool is_legal(const Tiling& tiling);

// Whether its scans can take so many steps to a tile, and the blocks that share a state can be a cluster.
bool fits_scans(const Tiling& tiling);

}  // namespace pysuper
