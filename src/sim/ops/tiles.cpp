#include "sim/ops/tiles.h"

#include <algorithm>
#include <cstdio>

#include "sim/decoder.h"

namespace pysuper::sim {
namespace {

using Octet = float __attribute__((vector_size(32), may_alias));
using Quad = float __attribute__((vector_size(16), may_alias));

float from_e4m3(u32 byte) {
  const u32 half = (byte & 0x80) << 8 | (byte & 0x7f) << 7;
  return from_half(choose((byte & 0x7f) == 0x7f, 0x7fff, half)) * 256;
}

// Element e of the register goes to `into + e * stride`.
PYSUPER_VECTORIZED void unpack_register(const Row& __restrict row, Type type, float* __restrict into,
                                        u32 stride) {
  const auto each = [&](auto convert) {
    for (u32 shift = 0; shift < 32; shift += type.width, into += stride) {
      for (u32 lane = 0; lane < kLanes; ++lane) into[lane] = convert(row[lane] >> shift);
    }
  };
  const u32 spare = 32 - type.width;
  switch (type.family) {
    case Family::ieee: return each(from_half);
    case Family::bfloat: return each(from_bfloat);
    case Family::tf32: return each([](u32 bits) { return float_of(bits & 0xffffe000); });
    case Family::e4m3: return each(from_e4m3);
    case Family::e5m2: return each([](u32 bits) { return from_half(bits << 8); });
    case Family::signed_int: return each([=](u32 bits) -> float { return s32(bits << spare) >> spare; });
    default: return each([=](u32 bits) -> float { return s32(bits << spare >> spare); });
  }
}

// Every product of two operands is exact in float32, so no fused multiply-add is needed.
PYSUPER_VECTORIZED void add_products(const LeftTile& left, const RightTile& right, Row* sums) {
  for (u32 first = 0; first < kLanes; first += 16) {
    Octet total[4][2];
    for (u32 index = 0; index < 8; ++index)
      total[index / 2][index % 2] = *reinterpret_cast<Octet*>(&sums[index / 2][first + index % 2 * 8]);
    for (u32 step = 0; step < right.steps; ++step) {
      const auto add_piece = [&]<int kPiece>() {
#pragma GCC unroll 8
        for (u32 index = 0; index < 8; ++index) {
          const Octet a =
              *reinterpret_cast<const Octet*>(&left.values[step][index / 4][first + index % 2 * 8]);
          const Quad b = *reinterpret_cast<const Quad*>(&right.values[step][8 * kPiece + index / 2 % 2 * 4]);
          total[index / 2][index % 2] +=
              __builtin_shufflevector(a, a, kPiece, kPiece, kPiece, kPiece, 4 + kPiece, 4 + kPiece,
                                      4 + kPiece, 4 + kPiece) *
              __builtin_shufflevector(b, b, 0, 1, 2, 3, 0, 1, 2, 3);
        }
      };
      add_piece.operator()<0>();
      add_piece.operator()<1>();
      add_piece.operator()<2>();
      add_piece.operator()<3>();
    }
    for (u32 index = 0; index < 8; ++index)
      *reinterpret_cast<Octet*>(&sums[index / 2][first + index % 2 * 8]) = total[index / 2][index % 2];
  }
}

Mask whole_quads(Mask lanes) { return ((lanes | lanes >> 1 | lanes >> 2 | lanes >> 3) & 0x11111111) * 15; }

void add_integers(const Instruction& m, Row& sum, const Row& addend) {
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const s64 total = s64(float_of(sum[lane])) + s32(addend[lane]);
    sum[lane] = m.saturate ? std::clamp<s64>(total, INT32_MIN, INT32_MAX) : total;
  }
}

}  // namespace

void LeftTile::unpack(std::span<const Fragment> fragments, Type type) {
  const u32 elements = 32 / type.width;
  if (fragments.size() == 1) std::memset(values, 0, sizeof values);
  undefined[0] = undefined[1] = 0;
  for (u32 index = 0; index < fragments.size(); ++index) {
    unpack_register(*fragments[index].row, type, values[index / 2 * elements][index % 2], 2 * kLanes);
    undefined[index % 2] |= whole_quads(fragments[index].undefined);
  }
}

void RightTile::unpack(std::span<const Fragment> fragments, Type type, bool negated) {
  steps = undefined[0] = undefined[1] = 0;
  for (const Fragment& fragment : fragments) {
    Row arranged;
#pragma GCC unroll 32
    for (u32 at = 0; at < kLanes; ++at) arranged[at] = (*fragment.row)[at % 4 * 8 + (at & 4) + at / 8];
    unpack_register(arranged, type, values[steps], kLanes);
    steps += 32 / type.width;
    for (u32 lane : LanesOf{fragment.undefined}) undefined[lane / 4 % 2] |= 0x11111111u << lane / 8;
  }
  for (u32 step = 0; negated && step < steps; ++step) {
    for (float& value : values[step]) value = -value;
  }
}

void multiply_tiles(const Instruction& m, const LeftTile& left, const RightTile& right, Registers& registers,
                    std::span<const RowId> addend, std::span<const RowId> sum) {
  const u32 packing = m.type == kF16 ? 2 : 1;
  Row sums[4];
  Mask undefined[4];
  for (u32 index = 0; index < 4; ++index) {
    undefined[index] = left.undefined[index / 2] | right.undefined[index % 2];
    const bool has_addend = index < packing * addend.size();
    const RowId row = has_addend ? addend[index >> (packing - 1)] : kNoRow;
    if (has_addend) undefined[index] |= registers.state(row).undefined;
    sums[index] = has_addend && m.type.is_float() ? registers[row] : Row{};
    if (packing == 1) continue;
    for (u32& value : sums[index].lane) value = bits_of(from_half(value >> index % 2 * 16));
  }
  add_products(left, right, sums);
  for (u32 index = 0; index < sum.size(); ++index) {
    Row& result = sums[index * packing];
    if (!m.type.is_float()) add_integers(m, result, addend.empty() ? Row{} : registers[addend[index]]);
    if (packing == 1) continue;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      result[lane] = to_half(float_of(result[lane])) | to_half(float_of(sums[2 * index + 1][lane])) << 16;
    }
    undefined[2 * index] |= undefined[2 * index + 1];
  }
  for (u32 index = 0; index < sum.size(); ++index) {
    registers.write(sum[index], sums[index * packing], registers.alive, undefined[index * packing]);
  }
}

Row transposed(const Row& matrix) {
  const auto from = std::bit_cast<std::array<u16, 64>>(matrix);
  std::array<u16, 64> to;
  for (u32 column = 0; column < 8; ++column) {
    for (u32 row = 0; row < 8; ++row) to[8 * column + row] = from[8 * row + column];
  }
  return std::bit_cast<Row>(to);
}

Dim3 take_shape(Decoder& d) {
  Dim3 shape{};
  const std::string text(d.take_prefixed("m"));
  d.require(std::sscanf(text.c_str(), "%3un%3uk%3u", &shape[0], &shape[1], &shape[2]) == 3,
            "it lacks a shape");
  return shape;
}

bool can_multiply(Type a, Type b, Type sum) {
  if (a.count != 1 || b.count != 1 || a.width != b.width || a.is_float() != b.is_float()) return false;
  if (!a.is_float()) return sum == kS32 && a.family != Family::bits && (a.width == 8 || a.width == 4);
  if (a.width == 8 || (a == kF16 && b == kF16)) return sum == kF32 || sum == kF16;
  return a == b && (a == kBF16 || a == kTF32) && sum == kF32;
}

}  // namespace pysuper::sim
