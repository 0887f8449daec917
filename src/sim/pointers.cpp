// Finds the parameters whose pointers may reach the address of a global store. Reads of every other
// array need no shadow state, which is what keeps large inputs cheap. In
//     ld.param.u64 %rd1, [out];  add.s64 %rd2, %rd1, %rd5;  st.global.f32 [%rd2], %f1;
// `out` flows to the store. The analysis ignores order, and treats all memory as one place.
// Naming too many parameters costs time; naming too few would hide a write after a read.
#include <algorithm>

#include "sim/kernel.h"

namespace pysuper::sim {
namespace {

// Parameters from the 64th on share the last bit.
using Origins = u64;
Origins origin_of(std::size_t parameter) { return Origins{1} << std::min<std::size_t>(parameter, 63); }

class Tracer {
 public:
  explicit Tracer(const Kernel& kernel) : kernel_(kernel), rows_(kernel.row_count) {
    for (const auto& [row, value] : kernel.constant_rows) constants_[row] = value;
  }

  Origins stored_through() {
    constexpr int kMostPasses = 32;
    for (int pass = 0; pass < kMostPasses; ++pass) {
      changed_ = false;
      for (const Instruction& instruction : kernel_.code) visit(instruction);
      if (!changed_) return stored_through_;
    }
    return ~Origins{0};
  }

 private:
  void add(Origins& into, Origins origins) {
    changed_ |= (origins & ~into) != 0;
    into |= origins;
  }

  Origins of_rows(std::span<const RowId> rows) const {
    Origins origins = 0;
    for (RowId row : rows) origins |= rows_[row];
    return origins;
  }

  Origins of_parameters(u64 offset, u64 bytes) const {
    Origins origins = 0;
    for (std::size_t index = 0; index < kernel_.parameters.size(); ++index) {
      const Extent extent = kernel_.parameters[index].extent;
      if (offset < extent.offset + extent.bytes && extent.offset < offset + bytes)
        origins |= origin_of(index);
    }
    return origins;
  }

  // The parameters that an instruction reads, or takes the address of.
  Origins named_by(const Instruction& instruction) const {
    if (instruction.space != Space::param || instruction.in.empty()) return 0;
    const auto base = constants_.find(instruction.in[0]);
    if (base == constants_.end()) return of_rows(instruction.in);
    return of_parameters(base->second + instruction.offsets[0], std::max(instruction.size, 1u));
  }

  void visit(const Instruction& instruction) {
    Origins result = named_by(instruction);
    if (instruction.traffic == Traffic::none) {
      result |= of_rows(instruction.in);
    } else {
      const Origins address = of_rows(instruction.in.first(2));
      const bool may_be_global = instruction.space == Space::global || instruction.space == Space::generic;
      if (instruction.traffic != Traffic::load) {
        add(in_memory_, of_rows(instruction.in.subspan(2)));
        if (may_be_global) add(stored_through_, address);
      }
      if (instruction.space != Space::param) result |= in_memory_;
      // A generic load may read a structure among the parameters.
      if (instruction.space == Space::generic && instruction.type.bits() >= 64) result |= address;
    }
    for (RowId row : instruction.out) add(rows_[row], result);
  }

  const Kernel& kernel_;
  std::vector<Origins> rows_;
  std::map<RowId, u32> constants_;
  Origins in_memory_ = 0, stored_through_ = 0;
  bool changed_ = false;
};

}  // namespace

void trace_pointers(Kernel& kernel) {
  const Origins origins = Tracer(kernel).stored_through();
  for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
    kernel.parameters[index].stored_through = origins & origin_of(index);
  }
}

}  // namespace pysuper::sim
