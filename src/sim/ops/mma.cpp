// The tensor-core instructions of one warp: mma, and the moves that arrange its operands.
#include <cmath>

#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/tiles.h"

namespace pysuper::sim {
namespace {

constexpr u32 kMatrixRows = 8;

void run_mma(Warp& warp, const Instruction& m, Mask) {
  Registers& registers = warp.registers;
  const u32 lefts = m.mode, operands = m.in.size() - m.out.size();
  Fragment fragments[6];
  for (u32 index = 0; index < operands; ++index) {
    fragments[index] = {&registers[m.in[index]], registers.state(m.in[index]).undefined};
  }
  LeftTile left;
  RightTile right;
  left.unpack({fragments, lefts}, m.source_type);
  right.unpack({fragments + lefts, operands - lefts}, m.other_type);
  multiply_tiles(m, left, right, registers, m.in.subspan(operands), m.out);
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

void decode_mma(Decoder& d) {
  Instruction& m = d.instruction;
  const auto [rows, columns, depth] = take_shape(d);
  d.require(d.take("row") && d.take("col"), "only .row.col is supported");
  m.saturate = d.take("satfinite");
  m.type = d.take_type();
  m.source_type = d.take_type();
  m.other_type = d.take_type();
  const bool is_wide = m.type == kF64 && m.source_type == kF64 && m.other_type == kF64;
  if (is_wide) d.take("rn");
  d.require(d.take_type() == m.type && (is_wide || can_multiply(m.source_type, m.other_type, m.type)));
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
}

// Lanes 8i to 8i + 7 give the addresses of the rows of matrix i, and count as the threads that access them.
Mask addressing_lanes(Warp& warp, const Instruction& m, u32 matrices, Mask active) {
  const Mask lanes = low_bits(matrices * kMatrixRows);
  const Mask undefined = warp.registers.state(m.in[0]).undefined | warp.registers.state(m.in[1]).undefined;
  if (const Mask lacking = lanes & (undefined | ~active)) {
    warp.fault(Defect::uninitialized, m, first_lane(lacking),
               {"the address of a row comes from something unwritten"});
  }
  return lanes;
}

void run_load_matrices(Warp& warp, const Instruction& m, Mask active) {
  Payload payload;
  const Mask lanes = addressing_lanes(warp, m, m.out.size(), active);
  load(Access(warp, m, {}), m.space, addresses_of(warp, m, m.space), lanes, kWidestAccess, payload);
  const auto arranged = [&](const Row& matrix) { return m.mode ? transposed(matrix) : matrix; };
  for (u32 matrix = 0; matrix < m.out.size(); ++matrix) {
    const Row values = arranged(load_as<Row>(payload.bytes[matrix * kMatrixRows]));
    if (!payload.spoiled) {
      warp.registers.write(m.out[matrix], values, active);
      continue;
    }
    Row bits;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      bits[lane] = bytes_to_bits(payload.undefined_in(matrix * kMatrixRows + lane / 4) >> lane % 4 * 4);
    }
    warp.registers.write(m.out[matrix], values, active, arranged(bits));
  }
}

void run_store_matrices(Warp& warp, const Instruction& m, Mask active) {
  Payload payload;
  const auto rows = m.in.subspan(2);
  const auto arranged = [&](const Row& matrix) { return m.mode ? transposed(matrix) : matrix; };
  for (u32 matrix = 0; matrix < rows.size(); ++matrix) {
    const Row values = arranged(warp.registers[rows[matrix]]);
    std::memcpy(payload.bytes[matrix * kMatrixRows], &values, sizeof values);
    if (!warp.spoiled) continue;
    const Row bits = arranged(warp.registers.undefined_bits(rows[matrix]));
    for (u32 lane = 0; lane < kLanes; ++lane) {
      payload.spoil(matrix * kMatrixRows + lane / 4, bits_to_bytes(bits[lane]) << lane % 4 * 4);
    }
  }
  store(Access(warp, m, {.writes = true}), m.space, addresses_of(warp, m, m.space),
        addressing_lanes(warp, m, rows.size(), active), kWidestAccess, payload);
}

void take_matrix_modifiers(Decoder& d) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) d.take_one({modifier});
  d.instruction.mode = d.take("trans");
  d.needs_whole_warp();
}

void decode_matrices(Decoder& d) {
  take_matrix_modifiers(d);
  const bool loads = d.name() == "ldmatrix";
  const u32 count = 1 << d.take_one({"x1", "x2", "x4"});
  d.instruction.space = d.take_space();
  if (loads) {
    for (const Operand& each : d.next_vector(count)) d.write(each, kB32);
  }
  d.read_address(d.next());
  d.instruction.strict = 0;  // only some lanes' addresses are used
  if (!loads) {
    for (const Operand& each : d.next_vector(count)) d.read(each, kB32);
  }
  d.instruction.effect = loads ? run_load_matrices : run_store_matrices;
}

void decode_transpose(Decoder& d) {
  take_matrix_modifiers(d);
  d.write(kB32);
  d.read(kB32);
  d.instruction.effect = [](Warp& warp, const Instruction& m, Mask active) {
    Registers& registers = warp.registers;
    registers.write(m.out[0], transposed(registers[m.in[0]]), active,
                    transposed(registers.undefined_bits(m.in[0])));
  };
}

constexpr Opcode kOpcodes[] = {
    {"mma.sync.aligned", decode_mma},
    {"ldmatrix", decode_matrices},
    {"stmatrix", decode_matrices},
    {"movmatrix", decode_transpose},
};

}  // namespace

Opcodes mma_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
