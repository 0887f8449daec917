// A warp's registers, and beside each what the checks need: which of its bits are undefined, when
// the load that fills it arrives, and whether a wgmma is using it.
#pragma once

#include <memory>

#include "sim/kernel.h"

namespace pysuper::sim {

struct RowState {
  enum Flag : u16 {
    kDetailed = 1,     // only some bits of the `undefined` lanes are undefined
    kAccumulator = 2,  // of a wgmma in flight
    kOperand = 4,      // of a wgmma in flight
    kFenced = 8,       // unchanged since a wgmma used it
    kOwned = kAccumulator | kOperand,
  };
  Mask undefined = 0;
  u32 ready = 0;  // on the clock of round trips
  u32 owner = 0;  // the group of that wgmma
  u32 flags = 0;
};

class Registers {
 public:
  explicit Registers(const Kernel& kernel);
  // Leaves only the constants and special registers defined.
  void reset();

  Row* rows() { return values_.data(); }
  Row& operator[](RowId row) { return values_[row]; }
  RowState& state(RowId row) { return states_[row]; }
  u64 wide(std::span<const RowId> pair, u32 lane) const {
    return u64{values_[pair[1]][lane]} << 32 | values_[pair[0]][lane];
  }
  Row undefined_bits(RowId row) const;

  // The lanes outside `active` keep their values, unless they have all exited.
  void write(RowId row, const Row& value, Mask active, Mask undefined = 0) {
    RowState& state = states_[row];
    if (active == alive) {
      values_[row] = value;
      state = {.undefined = undefined & active};
    } else {
      write_some(row, value, active, undefined);
    }
  }
  void write(RowId row, const Row& value, Mask active, const Row& undefined_bits);

  // Runs a Compute for some lanes only, or on inputs that are not all defined.
  void compute_carefully(const Instruction& instruction, Mask active, bool spoiled);

  Mask alive = 0;

 private:
  void write_some(RowId row, const Row& value, Mask active, Mask undefined);
  void spread_undefined(const Instruction& local, const Instruction& instruction, Row* bits) const;

  std::vector<Row> values_;
  std::unique_ptr<Row[]> details_;  // most pages of it are never touched
  std::vector<RowState> states_, initial_states_;
};

}  // namespace pysuper::sim
