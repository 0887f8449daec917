// wmma, which CUDA's <mma.h> compiles to. The manual leaves its fragments' layout open, so this one is
// the plainest: element i of a row-major matrix is in lane i % 32, and copies fill any spare registers.
#include <cmath>

#include "sim/memory/transfer.h"
#include "sim/ops/opcodes.h"
#include "sim/ops/tiles.h"

namespace pysuper::sim {
namespace {

enum Role : u8 { kLeft, kRight, kSum };
constexpr u32 kLargestMatrix = 512;

struct Matrix {
  Matrix(const Instruction& m, u8 operand, Type type)
      : rows(m.shape[operand == kRight ? 2 : 0]),
        columns(m.shape[operand == kLeft ? 2 : 1]),
        type(type),
        registers(type == kF16 && operand != kSum ? 8 : rows * columns * type.width / (32 * kLanes)) {}

  u32 size() const { return rows * columns; }
  u64 get(Registers& file, std::span<const RowId> fragment, u32 index) const {
    const u32 bit = index / kLanes * type.width;
    return type.width == 64 ? file.wide(fragment.subspan(bit / 32), index % kLanes)
                            : file[fragment[bit / 32]][index % kLanes] >> bit % 32 & low_bits(type.width);
  }
  void put(Registers& file, std::span<const RowId> fragment, const u64* elements, bool undefined) const {
    for (u32 at = 0; at < registers; ++at) {
      Row row{};
      for (u32 bit = 32 * at; bit < 32 * (at + 1); bit += type.width) {
        for (u32 lane = 0; lane < kLanes; ++lane) {
          const u64 element = elements[(bit / type.width * kLanes + lane) % size()] & low_bits(type.width);
          row[lane] |= element >> bit % type.width << bit % 32;
        }
      }
      file.write(fragment[at], row, file.alive, undefined ? kAllLanes : 0);
    }
  }

  u32 rows, columns;
  Type type;
  u32 registers;
};

// The inputs are the address, the stride, and for a store the fragment.
void run_transfer(Warp& warp, const Instruction& m, Mask active) {
  const Matrix matrix(m, m.mode, m.type);
  const bool stores = m.traffic == Traffic::store, by_column = m.variant;
  const Access access(warp, m, {.writes = stores});
  const u64 base = addresses_of(warp, m, m.space)[0], stride = warp.registers[m.in[2]][0];
  const u32 bytes = m.type.bytes();
  for (u64 address : {base, base + stride * bytes}) access.check_alignment(0, address, kWidestAccess);
  u64 elements[kLargestMatrix] = {};
  bool undefined = false, from_global = false;
  for (u32 first = 0; first < matrix.size(); first += kLanes) {
    Addresses addresses;
    Payload payload;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const u32 row = (first + lane) / matrix.columns, column = (first + lane) % matrix.columns;
      addresses[lane] = base + (by_column ? column * stride + row : row * stride + column) * bytes;
      if (!stores) continue;
      const u64 element = matrix.get(warp.registers, m.in.subspan(3), first + lane);
      std::memcpy(payload.bytes[lane], &element, bytes);
      if (warp.spoiled) payload.spoil(lane, low_bits(bytes));
    }
    if (stores) {
      store(access, m.space, addresses, active, bytes, payload);
      continue;
    }
    from_global = load(access, m.space, addresses, active, bytes, payload);
    undefined |= payload.spoiled != 0;
    for (u32 lane = 0; lane < kLanes; ++lane)
      std::memcpy(&elements[first + lane], payload.bytes[lane], bytes);
  }
  if (!stores) matrix.put(warp.registers, m.out, elements, undefined);
  for (RowId row : m.out) warp.registers.state(row).ready = from_global ? warp.round_trips + 1 : 0;
}

void run_product(Warp& warp, const Instruction& m, Mask) {
  const Matrix left(m, kLeft, m.source_type), right(m, kRight, m.source_type);
  const Matrix addend(m, kSum, m.other_type), sum(m, kSum, m.type);
  double values[3][kLargestMatrix];
  auto fragment = m.in;
  for (u32 operand = 0; const Matrix& matrix : {left, right, addend}) {
    for (u32 index = 0; index < matrix.size(); ++index) {
      const u64 bits = matrix.get(warp.registers, fragment, index);
      values[operand][index] =
          m.type.is_float() ? decode_float(bits, matrix.type) : s64(extend(bits, matrix.type));
    }
    fragment = fragment.subspan(matrix.registers);
    ++operand;
  }
  u64 results[kLargestMatrix];
  for (u32 index = 0; index < sum.size(); ++index) {
    double total = values[kSum][index];
    for (u32 k = 0; k < left.columns; ++k) {
      total = std::fma(values[kLeft][index / sum.columns * left.columns + k],
                       values[kRight][k * sum.columns + index % sum.columns], total);
    }
    if (m.saturate) total = std::clamp<double>(total, INT32_MIN, INT32_MAX);
    results[index] = m.type.is_float() ? encode_float(total, m.type) : s64(total);
  }
  sum.put(warp.registers, m.out, results, warp.spoiled);
  warp.counters.tensor_flops += 2 * sum.size() * left.columns;
}

void take_common_modifiers(Decoder& d) {
  for (const char* modifier : {"sync", "aligned"}) d.take_one({modifier});
  const Dim3 shape = take_shape(d);
  constexpr Dim3 kShapes[] = {{16, 16, 16}, {8, 32, 16}, {32, 8, 16}, {16, 16, 8}, {8, 8, 4}};
  d.require(std::ranges::count(kShapes, shape), "there is no such shape");
  std::ranges::copy(shape, d.instruction.shape);
  d.needs_whole_warp();
}

void take_fragment(Decoder& d, const Matrix& matrix, bool written) {
  const Type word = matrix.type == kF64 ? kF64 : kB32;
  d.require(matrix.type.count == 1 && matrix.type.width >= 8 && matrix.type.width <= 64 &&
            matrix.registers >= 1);
  for (const auto& each : d.next_vector(matrix.registers / word.rows()))
    written ? d.write(each, word) : d.read(each, word);
}

void decode_transfer(Decoder& d) {
  Instruction& m = d.instruction;
  const bool stores = d.name() == "wmma.store";
  m.mode = stores ? kSum + d.take_one({"d"}) : d.take_one({"a", "b", "c"});
  m.variant = d.take_one({"row", "col"});
  take_common_modifiers(d);
  m.space = d.take_space();
  m.type = d.take_type();
  m.traffic = stores ? Traffic::store : Traffic::load;
  const Matrix matrix(m, m.mode, m.type);
  if (!stores) take_fragment(d, matrix, true);
  d.read_address(d.next());
  if (stores) take_fragment(d, matrix, false);
  d.has_operand() ? d.read(kB32) : d.read_constant(m.variant ? matrix.rows : matrix.columns);
  std::rotate(d.in.begin() + 2, d.in.end() - 1, d.in.end());
  m.strict = low_bits(3);
  m.effect = run_transfer;
}

void decode_product(Decoder& d) {
  Instruction& m = d.instruction;
  for (int operand = 0; operand < 2; ++operand) d.take_one({"row", "col"});
  take_common_modifiers(d);
  m.type = d.take_type();
  m.other_type = d.take_type();
  m.source_type = kF16;  // whose products name only the two sums
  if (d.has_type()) {
    m.source_type = d.take_type();
    d.require(std::exchange(m.other_type, d.take_type()) == m.source_type);
  }
  d.require(m.type.is_float() == m.source_type.is_float() && m.type.is_float() == m.other_type.is_float() &&
            (m.type.is_float() || (m.type == kS32 && m.other_type == kS32 && m.source_type.width == 8)));
  d.take("rn");
  m.saturate = m.type == kS32 && d.take("satfinite");
  take_fragment(d, {m, kSum, m.type}, true);
  take_fragment(d, {m, kLeft, m.source_type}, false);
  take_fragment(d, {m, kRight, m.source_type}, false);
  take_fragment(d, {m, kSum, m.other_type}, false);
  m.effect = run_product;
}

constexpr Opcode kOpcodes[] = {
    {"wmma.load", decode_transfer}, {"wmma.store", decode_transfer}, {"wmma.mma", decode_product}};

}  // namespace

Opcodes wmma_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
