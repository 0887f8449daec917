// The product that mma and wgmma are made of: a 16 x k tile times a k x 8 tile, added to a 16 x 8 one.
// For every type, lane 4g + t of a register holds a piece t of row g of A, or of column g of B, and
// columns 2t and 2t + 1 of row g of the sum. Odd registers of A hold rows 8 to 15. A and B agree on
// which k a piece is, so nothing here needs to know.
#pragma once

#include "sim/registers.h"

namespace pysuper::sim {

constexpr u32 kDeepestTile = 64;

struct Fragment {
  const Row* row;
  Mask undefined;
};

// A register's elements, in the order of its bytes.
void widen(const Row& row, Type type, float* into);

struct LeftTile {
  // Registers, as the instruction lists them; a single one is a tile of eight rows.
  void unpack(std::span<const Fragment> fragments, Type type);

  alignas(64) float values[4][kLanes * 8];  // each register's elements, in the order of its bytes
  Mask undefined[2];                        // the lanes of the sum that each half spoils
};

struct RightTile {
  void unpack(std::span<const Fragment> fragments, Type type, bool negated = false);

  alignas(64) float values[kDeepestTile][8];  // by k; the even columns, then the odd ones
  u32 registers, depth;                       // of each register
  Mask undefined[2];                          // by parity
};

// sum = left * right + addend, in `m.type`; with no addend, zero.
void multiply_tiles(const Instruction& m, const LeftTile& left, const RightTile& right, Registers& registers,
                    std::span<const RowId> addend, std::span<const RowId> sum);

// Of an 8 x 8 matrix of 16-bit elements.
Row transposed(const Row& matrix);

// "m16n8k16" gives {16, 8, 16}.
class Decoder;
Dim3 take_shape(Decoder& decoder);
// Whether the kernel's GPU adds up products of that type in a short accumulator.
bool has_short_sums(Decoder& decoder, Type operand);
// Whether the tensor cores multiply these types into that one.
bool can_multiply(Type a, Type b, Type sum);

}  // namespace pysuper::sim
