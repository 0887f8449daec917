// Finds the operands that the block-scaled tensor cores take as they lie in memory.
//
//     sum over b, k, f of (fp4(x[m, 8 * b + k], f) * s[m, b]) * (fp4(w[n, 8 * b + k], f) * t[n, b])
//
// is an NVFP4 product: b counts blocks of 16 elements, k the bytes of a block, and f the halves of a byte.
// How a program spells `fp4`, or a scale that is held as an integer, does not matter. Each is a function of
// one byte, and is compared with the format at all of its values.
#pragma once

#include <array>

#include "search/algebra/algebra.h"

namespace pysuper {

// The terms of a region, or the values of a block program.
struct Terms {
  const std::vector<Buffer>& buffers;
  const Shape& extents;
  std::function<const Value&(int)> value;
  std::function<AxisSet(int)> axes;
};

struct ScaledOperands {
  Unit unit = Unit::scalar;
  std::array<int, 2> elements{}, scales{};  // the loads
  AxisSet within_block = 0;
  int block_axis = -1;  // along which blocks follow each other in memory
};

// Of a sum over these axes of the product of two operands, if each is its elements times their scales.
std::optional<ScaledOperands> scaled_operands(const Terms& terms, std::array<int, 2> operands, AxisSet over);

// The variant with each such sum on its unit, if it has any that the architecture can run.
std::optional<Variant> with_block_scales(Variant variant, const Architecture& architecture);

}  // namespace pysuper
