// ldmatrix, stmatrix and movmatrix, which arrange the operands and the results of mma.
#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/tiles.h"

namespace pysuper::sim {
namespace {

constexpr u32 kMatrixRows = 8;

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

// Blackwell's forms, which move single bytes. In the order of the modifiers in take_byte_shape.
enum ByteShape : u8 { k16x16, k8x16, k16x8 };

struct BytePlace {
  u32 row, column;  // the row counts through all the matrices, as the lanes that address them do
};

// Where one byte of a thread's register lies.
BytePlace place_of_byte(u8 shape, u32 index, u32 lane, u32 byte) {
  switch (shape) {
    case k16x16: return {index / 2 * 16 + lane % 4 * 4 + byte, index % 2 * 8 + lane / 4};
    case k8x16: return {index * kMatrixRows + lane / 4, lane % 4 * 4 + byte};
    default: return {index * kMatrixRows + lane % 4 * 2 + byte % 2, byte / 2 * 8 + lane / 4};
  }
}

// `m.size` is the bits of an element in memory. One of under 8 lands in the low bits of its byte.
void run_load_bytes(Warp& warp, const Instruction& m, Mask active) {
  Payload payload;
  const Mask lanes = addressing_lanes(warp, m, m.out.size(), active);
  load(Access(warp, m, {}), m.space, addresses_of(warp, m, m.space), lanes, kWidestAccess, payload);
  for (u32 index = 0; index < m.out.size(); ++index) {
    Row values{}, undefined{};
    for (u32 at = 0; at < 4 * kLanes; ++at) {
      const auto [row, column] = place_of_byte(m.mode, index, at / 4, at % 4);
      const u32 bit = column * m.size, first = bit / 8, last = (bit + m.size - 1) / 8;
      const u32 both = payload.bytes[row][first] | payload.bytes[row][last] << 8;
      values[at / 4] |= (both >> bit % 8 & low_bits(m.size)) << at % 4 * 8;
      if (payload.undefined_in(row) & (only(first) | only(last))) undefined[at / 4] |= 0xffu << at % 4 * 8;
    }
    warp.registers.write(m.out[index], values, active, undefined);
  }
}

void run_store_bytes(Warp& warp, const Instruction& m, Mask active) {
  Payload payload;
  const auto rows = m.in.subspan(2);
  for (u32 index = 0; index < rows.size(); ++index) {
    const Row undefined = warp.registers.undefined_bits(rows[index]);
    for (u32 at = 0; at < 4 * kLanes; ++at) {
      const auto [row, column] = place_of_byte(m.mode, index, at / 4, at % 4);
      payload.bytes[row][column] = warp.registers[rows[index]][at / 4] >> at % 4 * 8;
      payload.spoil(row, Bytes{has(bits_to_bytes(undefined[at / 4]), at % 4)} << column);
    }
  }
  store(Access(warp, m, {.writes = true}), m.space, addresses_of(warp, m, m.space),
        addressing_lanes(warp, m, rows.size(), active), kWidestAccess, payload);
}

// Returns whether the instruction has such a shape.
bool take_byte_shape(Decoder& d, bool loads) {
  const auto shape = d.take_any({"m16n16", "m8n16", "m16n8"});
  if (!shape) return false;
  for (const char* modifier : {"sync", "aligned"}) d.take_one({modifier});
  d.instruction.mode = *shape;
  d.require(loads == (shape != k16x8) && d.take("trans") == (shape != k8x16));
  const bool decompresses = loads && d.take("b8x16");
  d.require(decompresses || (shape != k8x16 && d.take("b8")));
  d.instruction.size = decompresses ? 4 + 2 * d.take_one({"b4x16_p64", "b6x16_p32"}) : 8;
  d.needs_whole_warp();
  return true;
}

void take_matrix_modifiers(Decoder& d) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) d.take_one({modifier});
  d.instruction.mode = d.take("trans");
  d.needs_whole_warp();
}

void decode_matrices(Decoder& d) {
  const bool loads = d.name() == "ldmatrix", moves_bytes = take_byte_shape(d, loads);
  if (!moves_bytes) take_matrix_modifiers(d);
  const u32 count = (moves_bytes && d.instruction.mode == k16x16 ? 2 : 1) << d.take_one({"x1", "x2", "x4"});
  d.require(count <= 4, "there is no such shape");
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
  if (moves_bytes) d.instruction.effect = loads ? run_load_bytes : run_store_bytes;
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
    {"ldmatrix", decode_matrices},
    {"stmatrix", decode_matrices},
    {"movmatrix", decode_transpose},
};

}  // namespace

Opcodes matrix_move_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
