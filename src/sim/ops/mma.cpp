// mma: the product of one warp.
#include <cmath>

#include "sim/ops/opcodes.h"
#include "sim/ops/tiles.h"
#include "sim/warp.h"

namespace pysuper::sim {
namespace {

// The inputs start with `m.mode` registers of A, and B ends at input `operands`.
void unpack_operands(Registers& registers, const Instruction& m, u32 operands, LeftTile& left,
                     RightTile& right) {
  const u32 lefts = m.mode;
  Fragment fragments[6];
  for (u32 index = 0; index < operands; ++index) {
    fragments[index] = {&registers[m.in[index]], registers.state(m.in[index]).undefined};
  }
  left.unpack({fragments, lefts}, m.source_type);
  right.unpack({fragments + lefts, operands - lefts}, m.other_type);
}

void run_mma(Warp& warp, const Instruction& m, Mask) {
  const u32 operands = m.in.size() - m.out.size();
  LeftTile left;
  RightTile right;
  unpack_operands(warp.registers, m, operands, left, right);
  multiply_tiles(m, left, right, warp.registers, m.in.subspan(operands), m.out);
  warp.counters.tensor_flops += m.size;
}

// The scales of a block-scaled product's operand. Its three inputs are a register of scales, the first byte
// to take from it, and which threads of each quad supply it: two for rows g and g + 8 of A, one for column g
// of B.
struct Scales {
  Scales(Warp& warp, const Instruction& m, u32 input, u32 suppliers) {
    Registers& registers = warp.registers;
    const u32 count = m.variant, byte = registers[m.in[input + 1]][0] & 0xffff;
    const u32 thread = (registers[m.in[input + 2]][0] & 0xffff) * suppliers;
    if (byte >= 4 || byte % count || thread >= 4)
      warp.fault(Defect::none, m, 0, {"it selects a byte or a thread that holds no scale"});
    float all[kLanes][4];
    widen(registers[m.in[input]], m.shape[0] ? kUE4M3 : kUE8M0, *all);
    const Row bits = registers.undefined_bits(m.in[input]);
    for (u32 index = 0; index < 8 * suppliers; ++index) {
      const u32 lane = index % 8 * 4 + thread + index / 8;
      std::copy_n(all[lane] + byte, count, values[index]);
      undefined[index] = bits[lane] >> 8 * byte & low_bits(8 * count);
    }
  }

  float values[16][4];
  bool undefined[16];
};

// `m.variant` is the number of scales in each row, and `m.shape[0]` whether they are ue4m3.
void run_scaled_mma(Warp& warp, const Instruction& m, Mask active) {
  constexpr u32 kAddend = 6, kLeftScales = 10, kRightScales = 13;
  Registers& registers = warp.registers;
  LeftTile left;
  RightTile right;
  unpack_operands(registers, m, kAddend, left, right);
  const Scales rows(warp, m, kLeftScales, 2), columns(warp, m, kRightScales, 1);
  const u32 run = 2 * right.depth / m.variant;
  Row sums[4];
  Mask undefined[4];
  for (u32 index = 0; index < 4; ++index) {
    sums[index] = registers[m.in[kAddend + index]];
    undefined[index] = left.undefined[index / 2] | right.undefined[index % 2] |
                       registers.state(m.in[kAddend + index]).undefined;
  }
  for (u32 row = 0; row < 16; ++row) {
    double totals[8] = {};
    for (u32 part = 0; part < m.variant; ++part) {
      float terms[8] = {};  // the even columns, then the odd ones
      for (u32 k = part * run; k < (part + 1) * run; ++k) {
        const float value =
            left.values[2 * (k >= right.depth) + row / 8][row % 8 * right.depth + (k & (right.depth - 1))];
        for (u32 at = 0; at < 8; ++at) terms[at] += value * right.values[k][at];
      }
      for (u32 column = 0; column < 8; ++column)
        totals[column] += double(terms[column % 2 * 4 + column / 2]) * rows.values[row][part] *
                          columns.values[column][part];
    }
    for (u32 column = 0; column < 8; ++column) {
      const u32 index = row / 8 * 2 + column % 2, lane = row % 8 * 4 + column / 2;
      sums[index][lane] = bits_of(toward_zero(float_of(sums[index][lane]) + totals[column]));
      undefined[index] |= Mask{rows.undefined[row] || columns.undefined[column]} << lane;
    }
  }
  for (u32 index = 0; index < 4; ++index)
    registers.write(m.out[index], sums[index], active, undefined[index]);
  warp.counters.tensor_flops += m.size;
}

void run_mma_float64(Warp& warp, const Instruction& m, Mask active) {
  Registers& registers = warp.registers;
  const u32 lefts = m.mode, sums = m.out.size() / 2, rights = m.in.size() / 2 - lefts - sums,
            halves = sums / 2;
  const auto input = [&](u32 index, u32 lane) {
    return std::bit_cast<double>(registers.wide(m.in.subspan(2 * index), lane));
  };
  Row results[8];
  for (u32 index = 0; index < sums; ++index) {
    for (u32 lane = 0; lane < kLanes; ++lane) {
      double sum = input(lefts + rights + index, lane);
      for (u32 k = 0; k < 4 * rights; ++k) {
        const u32 column = lane % 4 * 2 + index % 2;
        sum = std::fma(input(k / 4 * halves + index / 2, lane / 4 * 4 + k % 4),
                       input(lefts + k / 4, 4 * column + k % 4), sum);
      }
      results[2 * index][lane] = std::bit_cast<u64>(sum);
      results[2 * index + 1][lane] = std::bit_cast<u64>(sum) >> 32;
    }
  }
  for (u32 row = 0; row < m.out.size(); ++row)
    registers.write(m.out[row], results[row], active, warp.spoiled ? kAllLanes : 0);
  warp.counters.tensor_flops += m.size;
}

// In the order of the modifiers in decode_mma.
enum Kind : u8 { kNarrowFloats, kScaledNarrow, kScaledFp4, kScaledNvFp4 };

void read_scales(Decoder& d, u8 kind) {
  Instruction& m = d.instruction;
  d.take_one({"block_scale"});
  const Type scale = d.take_type();
  const u32 for_32 = kind == kScaledNarrow ? 1 : 2;
  const auto named = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  m.variant = named ? 1 << *named : for_32;
  m.shape[0] = scale == kUE4M3;
  d.require(kind == kScaledNvFp4 && m.variant == 4 ? scale == kUE8M0 || scale == kUE4M3
                                                   : m.variant == for_32 && scale == kUE8M0);
  d.require(m.type == kF32 && m.mode == 4, "there is no such shape");
  for (u32 operand = 0; operand < 2; ++operand) {
    d.read(kB32);
    for (const Operand& each : d.next_vector(2)) {
      d.read(each, kB16);
      m.strict |= 1u << (d.in.size() - 1);
    }
  }
  m.effect = run_scaled_mma;
}

void decode_mma(Decoder& d) {
  Instruction& m = d.instruction;
  const auto [rows, columns, depth] = take_shape(d);
  d.require(d.take("row") && d.take("col"), "only .row.col is supported");
  m.saturate = d.take("satfinite");
  m.type = d.take_type();
  m.source_type = d.take_type();
  m.other_type = d.take_type();
  const auto kind = d.take_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  const bool is_packed = kind >= kScaledFp4 && m.source_type == kE2M1 && m.other_type == kE2M1;
  for (Type* type : {&m.source_type, &m.other_type}) {
    if (kind && !is_packed && *type == kE2M1) type->width = 8;
    d.require(kind ? is_packed || (kind < kScaledFp4 && type->is_float() && type->width == 8)
                   : type->family < Family::e2m1);
  }
  m.short_sums = !kind && has_short_sums(d, m.source_type);
  const bool is_wide = m.type == kF64 && m.source_type == kF64 && m.other_type == kF64;
  if (is_wide) d.take("rn");
  d.require(d.take_type() == m.type &&
            (is_wide || is_packed || can_multiply(m.source_type, m.other_type, m.type)));
  const Type word = is_wide ? kF64 : kB32;
  const u32 rights = depth * m.source_type.width / (4 * word.width);
  d.require((rows == 16 || (rows == 8 && rights == 1)) && columns == 8 && rights >= 1 &&
            rights <= (is_wide ? 4 : 2));
  const u32 sums = rows * columns * m.type.width / (kLanes * word.width);
  m.mode = rights * rows / 8;
  m.size = 2 * rows * columns * depth;
  for (const Operand& each : d.next_vector(sums)) d.write(each, word);
  for (u32 count : {u32{m.mode}, rights, sums}) {
    for (const Operand& each : d.next_vector(count)) d.read(each, word);
  }
  d.needs_whole_warp();
  m.effect = is_wide ? run_mma_float64 : run_mma;
  if (kind >= kScaledNarrow) read_scales(d, *kind);
}

constexpr Opcode kOpcodes[] = {{"mma.sync.aligned", decode_mma}};

}  // namespace

Opcodes mma_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
