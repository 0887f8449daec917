#include "sim/registers.h"

namespace pysuper::sim {
namespace {

constexpr u32 kMostOperands = 12;
constexpr RowId kInOrder[kMostOperands] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

Row all_bits_of(Mask lanes) {
  Row bits;
  for (u32 lane = 0; lane < kLanes; ++lane) bits[lane] = -u32{(lanes & kLaneBits[lane]) != 0};
  return bits;
}

u32 spoil(u32 undefined, u32 result_bits) { return undefined ? result_bits : 0; }

// For the spreads in which a result's bits depend on the same row of each input.
u32 spread_in_lane(const Instruction& m, std::span<const u32> undefined, std::span<const u32> values) {
  u32 any = 0, decided = 0;
  for (u32 input = 0; input < undefined.size(); ++input) {
    any |= undefined[input];
    decided |= ~undefined[input] & (m.mode ? values[input] : ~values[input]);
  }
  const u32 lower = low_bits(m.type.width);
  switch (m.spread) {
    case Spread::masked: return any & ~decided & lower;
    case Spread::halves: return spoil(any & 0xffff, 0xffff) | spoil(any >> 16, 0xffff0000);
    case Spread::packed: return spoil(undefined[0], lower << m.type.width) | spoil(undefined[1], lower);
    case Spread::dot: return spoil(undefined[0] | (undefined[1] >> m.mode & 0xffff) | undefined[2], ~0u);
    default: return any & lower;
  }
}

}  // namespace

Registers::Registers(const Kernel& kernel)
    : values_(kernel.row_count),
      details_(new Row[kernel.row_count]),
      initial_states_(kernel.row_count, {.undefined = kAllLanes}) {
  for (const auto& [row, value] : kernel.constant_rows) {
    values_[row] = broadcast(value);
    initial_states_[row] = {};
  }
  for (const SpecialRow& special : kernel.special_rows) initial_states_[special.row] = {};
}

void Registers::reset() { states_ = initial_states_; }

Row Registers::undefined_bits(RowId row) const {
  const RowState& state = states_[row];
  return state.flags & RowState::kDetailed ? details_[row] : all_bits_of(state.undefined);
}

PYSUPER_VECTORIZED void Registers::write_some(RowId row, const Row& value, Mask active, Mask undefined) {
  RowState& state = states_[row];
  if (&value != &values_[row]) blend(values_[row], value, active);
  if (state.flags & RowState::kDetailed) blend(details_[row], all_bits_of(undefined), active);
  state.undefined = (state.undefined & ~active) | (undefined & active);
  state.flags &= RowState::kDetailed;
}

void Registers::write(RowId row, const Row& value, Mask active, const Row& undefined_bits) {
  const Mask undefined = nonzero_lanes(undefined_bits) & active;
  write(row, value, active, undefined);
  if (!undefined) return;
  details_[row] = this->undefined_bits(row);
  blend(details_[row], undefined_bits, active);
  states_[row].flags |= RowState::kDetailed;
}

// Fills the rows of `bits` that `local` names as its results.
void Registers::spread_undefined(const Instruction& local, const Instruction& m, Row* bits) const {
  const u32 inputs = m.in.size(), outputs = m.out.size();
  Mask whole = 0;
  for (u32 input = 0; input < inputs; ++input) {
    const bool is_control =
        m.spread == Spread::whole || (m.spread == Spread::moved && !has(m.carried, input));
    if (is_control) whole |= states_[m.in[input]].undefined;
    bits[input] = is_control ? values_[m.in[input]] : undefined_bits(m.in[input]);
  }
  if (m.spread == Spread::moved) m.compute(local, bits);
  for (u32 output = 0; output < outputs; ++output) {
    Row& result = bits[inputs + output];
    if (m.spread == Spread::whole) result = {};
    if (m.spread == Spread::whole || m.spread == Spread::moved) {
      blend(result, broadcast(~0u), whole);
      continue;
    }
    for (u32 lane = 0; lane < kLanes; ++lane) {
      u32 undefined[kMostOperands], values[kMostOperands], count = 0;
      for (u32 input = output; input < inputs; input += outputs) {
        undefined[count] = bits[input][lane];
        values[count++] = values_[m.in[input]][lane];
      }
      result[lane] = spread_in_lane(m, {undefined, count}, {values, count});
    }
  }
}

void Registers::compute_carefully(const Instruction& m, Mask active, bool spoiled) {
  const u32 inputs = m.in.size(), outputs = m.out.size();
  Row bits[kMostOperands], kept[kMostOperands];
  if (spoiled) {
    Instruction local = m;
    local.in = std::span(kInOrder).first(inputs);
    local.out = std::span(kInOrder).subspan(inputs, outputs);
    spread_undefined(local, m, bits);
  }
  for (u32 output = 0; output < outputs; ++output) kept[output] = values_[m.out[output]];
  m.compute(m, rows());
  for (u32 output = 0; output < outputs; ++output) {
    const RowId row = m.out[output];
    const Row result = values_[row];
    values_[row] = kept[output];
    spoiled ? write(row, result, active, bits[inputs + output]) : write(row, result, active);
  }
}

}  // namespace pysuper::sim
