#include "sim/ops/tiles.h"

#include <algorithm>
#include <cstdio>

#include "sim/decoder.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace pysuper::sim {
namespace {

using Octet = float __attribute__((vector_size(32), may_alias));
using Quad = float __attribute__((vector_size(16), may_alias));
using Halves = u16 __attribute__((vector_size(16)));

constexpr u32 kInOrder[8] = {0, 1, 2, 3, 4, 5, 6, 7}, kEvenFirst[8] = {0, 2, 4, 6, 1, 3, 5, 7};

float from_e4m3(u32 byte) {
  const u32 half = (byte & 0x80) << 8 | (byte & 0x7f) << 7;
  return from_half(choose((byte & 0x7f) == 0x7f, 0x7fff, half)) * 256;
}

#ifdef __x86_64__
[[gnu::target("avx,f16c")]] void widen_by_instruction(const Row& row, float* into) {
  for (u32 first = 0; first < kLanes; first += 4)
    _mm256_storeu_ps(into + 2 * first, _mm256_cvtph_ps(load_as<__m128i>(&row.lane[first])));
}
#endif

template <class Element, class Convert>
void widen_each(const Row& row, float* __restrict into, Convert convert) {
  const auto elements = std::bit_cast<std::array<Element, sizeof row / sizeof(Element)>>(row);
  for (u32 index = 0; index < elements.size(); ++index) into[index] = convert(elements[index]);
}

PYSUPER_VECTORIZED void widen_portably(const Row& row, Type type, float* __restrict into) {
  switch (type.family) {
    case Family::ieee: return widen_each<u16>(row, into, from_half);
    case Family::bfloat: return widen_each<u16>(row, into, from_bfloat);
    case Family::tf32:
      return widen_each<u32>(row, into, [](u32 bits) { return float_of(bits & 0xffffe000); });
    case Family::e4m3: return widen_each<u8>(row, into, from_e4m3);
    case Family::e5m2: return widen_each<u8>(row, into, [](u32 bits) { return from_half(bits << 8); });
    default: break;
  }
  if (type.width == 8) {
    return type.is_signed() ? widen_each<s8>(row, into, std::identity{})
                            : widen_each<u8>(row, into, std::identity{});
  }
  for (u32 index = 0; index < 8 * kLanes; ++index)
    into[index] = s32(extend(row[index / 8] >> index % 8 * 4, type));
}

// For the narrowest floats and the scales. A byte that holds one e2m1 has it in its middle bits.
void widen_by_table(const Row& row, Type type, float* into) {
  constexpr u32 kFirst = u32(Family::e2m1), kFamilies = u32(Family::ue8m0) + 1 - kFirst;
  static const auto tables = [] {
    std::array<std::array<float, 256>, kFamilies> tables;
    for (u32 at = 0; at < 256 * kFamilies; ++at)
      tables[at / 256][at % 256] = decode_float(at % 256, {Family(kFirst + at / 256), 8});
    return tables;
  }();
  const auto& table = tables[u32(type.family) - kFirst];
  const u32 shift = type.family == Family::e2m1 ? 2 : 0;
  for (u8 byte : std::bit_cast<std::array<u8, sizeof row>>(row)) {
    if (type.width == 4) *into++ = table[byte];
    *into++ = table[byte >> (type.width == 4 ? 4 : shift)];
  }
}

// Column j of the result is row `order[j]` of the matrix.
[[gnu::always_inline]] inline Row transposed(const Row& matrix, const u32 (&order)[8]) {
  std::array<Halves, 8> rows;
  for (u32 row = 0; row < 8; ++row) rows[row] = load_as<Halves>(&matrix.lane[4 * order[row]]);
  for (u32 round = 0; round < 3; ++round) {
    const auto old = rows;
    for (u32 row = 0; row < 4; ++row) {
      rows[2 * row] = __builtin_shufflevector(old[row], old[row + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * row + 1] = __builtin_shufflevector(old[row], old[row + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return std::bit_cast<Row>(rows);
}

using Integers = s32 __attribute__((vector_size(32), may_alias));

// Rounds toward zero. Knuth's two-sum gives the error of rounding to nearest.
[[gnu::always_inline]] inline void add_truncating(Octet& total, const Octet& term) {
  const Octet sum = total + term, taken = sum - total;
  const Octet error = (total - (sum - taken)) + (term - taken);
  const Octet outward = Octet(Integers(error) ^ (Integers(sum) & INT32_MIN));
  total = Octet(Integers(sum) + (outward < 0));
}

// Adds eight rows of the product to the registers of their even and odd columns.
template <u32 kDepth>
void add_rows(const LeftTile& left, u32 half, const RightTile& right, Row& even, Row& odd) {
  const auto quad = [](Row& row, u32 index) -> Quad& { return reinterpret_cast<Quad*>(&row)[index]; };
  Octet totals[8] = {};
  for (u32 part = 0; part < right.registers; ++part) {
#pragma GCC unroll 4
    for (u32 k = 0; k < kDepth; ++k) {
      const Octet columns = *reinterpret_cast<const Octet*>(right.values[part * kDepth + k]);
      for (u32 row = 0; row < 8; ++row)
        totals[row] += left.values[2 * part + half][row * kDepth + k] * columns;
    }
  }
  for (u32 row = 0; row < 8; ++row) {
    Octet sum = __builtin_shufflevector(quad(even, row), quad(odd, row), 0, 1, 2, 3, 4, 5, 6, 7);
    add_truncating(sum, totals[row]);
    quad(even, row) = __builtin_shufflevector(sum, sum, 0, 1, 2, 3);
    quad(odd, row) = __builtin_shufflevector(sum, sum, 4, 5, 6, 7);
  }
}

// A product of two operands is exact in float32, so fusing it with the sum changes no bit. An instruction's
// products are summed first, and adding that to the sum so far truncates. This has the hardware's bias, at a
// fraction of the cost of aligning each term.
PYSUPER_VECTORIZED void add_products(const LeftTile& left, const RightTile& right,
                                     const std::array<Row*, 4>& sums) {
  for (u32 half = 0; half < 2; ++half) {
    Row &even = *sums[2 * half], &odd = *sums[2 * half + 1];
    switch (right.depth) {
      case 8: add_rows<8>(left, half, right, even, odd); break;
      case 16: add_rows<16>(left, half, right, even, odd); break;
      default: add_rows<32>(left, half, right, even, odd);
    }
  }
}

// The tensor cores' accumulator, as measured by Xie et al. (MMA-Sim, arXiv 2511.10909). A group of products
// and the sum so far are aligned to the largest exponent among them, which for a product is the sum of its
// factors'. Each is truncated so many bits below that, they are added exactly, and the sum is truncated.
constexpr s32 kShortFractionBits = 13, kAmpereFractionBits = 24, kHopperFractionBits = 25;
constexpr s32 kFloatFractionBits = 23, kBias = 127;
constexpr s32 kOfZero = -1000,
              kOfSpecial = 4000;  // exponents that stay the least, or the largest, in any sum

void find_exponents(const float* values, u32 count, s32 least, s32* __restrict into) {
  for (u32 at = 0; at < count; ++at) {
    const s32 size = bits_of(values[at]) & 0x7fffffff, field = size >> kFloatFractionBits;
    into[at] = choose(size == 0, kOfZero, choose(field == 0xff, kOfSpecial, std::max(field - kBias, least)));
  }
}

// Of a normal number. A subnormal one has it too.
s32 least_exponent(Type type) { return type == kTF32 ? 1 - kBias : type.family == Family::e4m3 ? -6 : -14; }

// `kDepth` is that of a register.
template <u32 kDepth>
void add_aligned(const Instruction& m, const LeftTile& left, const RightTile& right,
                 const std::array<Row*, 4>& sums, s32 fraction_bits) {
  alignas(32) s32 lefts[4][8 * kDepth], rights[2 * kDepth][8], before[8];
  for (u32 index = 0; index < 2 * right.registers; ++index)
    find_exponents(left.values[index], 8 * kDepth, least_exponent(m.source_type), lefts[index]);
  for (u32 k = 0; k < right.registers * kDepth; ++k)
    find_exponents(right.values[k], 8, least_exponent(m.other_type), rights[k]);
  // Hopper's wgmma takes its whole depth as one group, and Ada's mma a register's.
  const u32 parts = m.owns_registers ? right.registers : 1;
  const auto quad = [&](u32 row, u32 parity) -> Quad& {
    return reinterpret_cast<Quad*>(sums[row / 8 * 2 + parity])[row % 8];
  };
  for (u32 row = 0; row < 16; ++row) {
    Octet total = __builtin_shufflevector(quad(row, 0), quad(row, 1), 0, 1, 2, 3, 4, 5, 6, 7);
    for (u32 first = 0; first < right.registers; first += parts) {
      const auto each_term = [&](auto visit) {
        for (u32 part = first; part < first + parts; ++part) {
#pragma GCC unroll 16
          for (u32 k = 0; k < kDepth; ++k) visit(2 * part + row / 8, row % 8 * kDepth + k, part * kDepth + k);
        }
      };
      find_exponents(reinterpret_cast<const float*>(&total), 8, 1 - kBias, before);
      Integers top = *reinterpret_cast<const Integers*>(before);
      each_term([&](u32 index, u32 at, u32 k) {
        const Integers own = lefts[index][at] + *reinterpret_cast<const Integers*>(rights[k]);
        top = own > top ? own : top;
      });
      // Zeros, and terms near float32's underflow, are added plainly too.
      const Integers is_special = top > kBias || top < fraction_bits + 1 - kBias;
      top &= ~is_special;
      const Octet up = Octet((kBias + fraction_bits - top) << kFloatFractionBits);
      const Octet down = Octet((kBias - fraction_bits + top) << kFloatFractionBits);
      Octet plain = total;
      Integers aligned = __builtin_convertvector(is_special ? Octet{} : total * up, Integers);
      each_term([&](u32 index, u32 at, u32 k) {
        const Octet product = left.values[index][at] * *reinterpret_cast<const Octet*>(right.values[k]);
        plain += product;
        aligned += __builtin_convertvector(Octet(Integers(product * up) & ~is_special), Integers);
      });
      const Octet nearest = __builtin_convertvector(aligned, Octet);
      const Integers gained = __builtin_convertvector(nearest, Integers) - aligned;
      const Integers is_outward = (aligned < 0 ? -gained : gained) > 0;
      const Integers bits = Integers(Octet(Integers(nearest) + is_outward) * down);
      const s32 kept = m.type == kF32 ? -1 << std::max(kFloatFractionBits - fraction_bits, 0) : -1;
      total = is_special ? plain : Octet(bits & kept);
    }
    quad(row, 0) = __builtin_shufflevector(total, total, 0, 1, 2, 3);
    quad(row, 1) = __builtin_shufflevector(total, total, 4, 5, 6, 7);
  }
}

PYSUPER_VECTORIZED void add_aligned_products(const Instruction& m, const LeftTile& left,
                                             const RightTile& right, const std::array<Row*, 4>& sums) {
  if (m.source_type != kTF32) return add_aligned<16>(m, left, right, sums, kShortFractionBits);
  add_aligned<4>(m, left, right, sums, m.owns_registers ? kHopperFractionBits : kAmpereFractionBits);
}

// Every bit counts in the short sums of FP8, and where TF32 stands in for float32.
void accumulate(const Instruction& m, const LeftTile& left, const RightTile& right,
                const std::array<Row*, 4>& sums) {
  const bool is_aligned = m.short_sums || m.source_type == kTF32;
  is_aligned ? add_aligned_products(m, left, right, sums) : add_products(left, right, sums);
}

Mask whole_quads(Mask lanes) { return ((lanes | lanes >> 1 | lanes >> 2 | lanes >> 3) & 0x11111111) * 15; }

void add_integers(const Instruction& m, Row& sum, const Row& addend) {
  for (u32 lane = 0; lane < kLanes; ++lane) {
    const s64 total = s64(float_of(sum[lane])) + s32(addend[lane]);
    sum[lane] = m.saturate ? std::clamp<s64>(total, INT32_MIN, INT32_MAX) : total;
  }
}

}  // namespace

void widen(const Row& row, Type type, float* into) {
#ifdef __x86_64__
  static const bool has_instruction = __builtin_cpu_supports("avx2");  // which came after F16C
  if (type == kF16 && has_instruction) return widen_by_instruction(row, into);
#endif
  if (type.family >= Family::e2m1) return widen_by_table(row, type, into);
  widen_portably(row, type, into);
}

void LeftTile::unpack(std::span<const Fragment> fragments, Type type) {
  if (fragments.size() == 1) std::ranges::fill(values[1], 0);
  undefined[0] = undefined[1] = 0;
  for (u32 index = 0; index < fragments.size(); ++index) {
    widen(*fragments[index].row, type, values[index]);
    undefined[index % 2] |= whole_quads(fragments[index].undefined);
  }
}

void RightTile::unpack(std::span<const Fragment> fragments, Type type, bool negated) {
  undefined[0] = undefined[1] = 0;
  registers = fragments.size();
  depth = 128 >> std::countr_zero(type.width);
  float (*into)[8] = values;
  for (const Fragment& fragment : fragments) {
    if (type.width == 16) {
      widen(transposed(*fragment.row, kEvenFirst), type, *into);
    } else {
      float columns[8 * kLanes];
      widen(*fragment.row, type, columns);
      for (u32 at = 0; at < 8 * depth; ++at)
        into[at / 8][at % 8] = columns[kEvenFirst[at % 8] * depth + at / 8];
    }
    into += depth;
    for (u32 lane : LanesOf{fragment.undefined}) undefined[lane / 4 % 2] |= 0x11111111u << lane / 8;
  }
  for (u32 k = 0; negated && k < registers * depth; ++k) {
    for (float& value : values[k]) value = -value;
  }
}

void multiply_tiles(const Instruction& m, const LeftTile& left, const RightTile& right, Registers& registers,
                    std::span<const RowId> addend, std::span<const RowId> sum) {
  if (m.type == kF32 && sum.size() == 4 && std::ranges::equal(addend, sum)) {
    for (u32 index = 0; index < 4; ++index) {
      RowState& state = registers.state(sum[index]);
      state = {.undefined = state.undefined | left.undefined[index / 2] | right.undefined[index % 2]};
    }
    return accumulate(m, left, right,
                      {&registers[sum[0]], &registers[sum[1]], &registers[sum[2]], &registers[sum[3]]});
  }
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
  accumulate(m, left, right, {&sums[0], &sums[1], &sums[2], &sums[3]});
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

Row transposed(const Row& matrix) { return transposed(matrix, kInOrder); }

Dim3 take_shape(Decoder& d) {
  Dim3 shape{};
  const std::string text(d.take_prefixed("m"));
  d.require(std::sscanf(text.c_str(), "%3un%3uk%3u", &shape[0], &shape[1], &shape[2]) == 3,
            "it lacks a shape");
  return shape;
}

bool has_short_sums(Decoder& d, Type operand) {
  constexpr u32 kBlackwell = 100;
  return operand.is_float() && operand.width == 8 && d.linker.kernel().architecture < kBlackwell;
}

bool can_multiply(Type a, Type b, Type sum) {
  if (a.count != 1 || b.count != 1 || a.width != b.width || a.is_float() != b.is_float()) return false;
  if (!a.is_float()) return sum == kS32 && a.family != Family::bits && (a.width == 8 || a.width == 4);
  if (a.family >= Family::ue4m3 || b.family >= Family::ue4m3) return false;
  if (a.width == 8 || (a == kF16 && b == kF16)) return sum == kF32 || sum == kF16;
  return a == b && (a == kBF16 || a == kTF32) && sum == kF32;
}

}  // namespace pysuper::sim
