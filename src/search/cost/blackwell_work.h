// What a block does for one iteration of a product by tcgen05, and for the scales of a block-scaled one.
#pragma once

#include "search/cost/time.h"
#include "search/methods/methods.h"

namespace pysuper {

// Of the thread that issues the instructions, and of the tensor cores. `blocks` multiply together.
Work issuing_work(const Tiling& tiling, const Product& product, const ProductMethod& method, int blocks);

// Of moving so many words between registers and tensor memory, and handing them over.
Work handover_work(const Tiling& tiling, double words);

struct ScaleWork {
  Work work;
  double registers = 0;
  double shared_bytes = 0;
};

// From the scales' staged tiles to the instructions.
ScaleWork scale_work(const Tiling& tiling, const Product& product, const ProductMethod& method);

}  // namespace pysuper
