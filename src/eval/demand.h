// Works backward from some elements of a pipeline's outputs to what must be computed for them: which
// positions of each axis and buffer, and in which planes.
#pragma once

#include <bitset>

#include "eval/arithmetic.h"
#include "eval/pipeline.h"
#include "eval/positions.h"
#include "ir/nest.h"

namespace pysuper {

enum class Domain : std::uint8_t {
  plain,     // floats and integers
  mixed,     // floats in finite fields; integers plain, so that indices and masks can be followed
  symbolic,  // everything that depends on an input in finite fields
};

// What a value has in the plain plane.
enum class Knowledge : std::uint8_t {
  fixed,    // it depends on no input
  drawn,    // it does, but has a plain value
  unknown,  // it exists only in the fields
};

using PlaneSet = std::bitset<kPlanes>;

struct ValueDemand {
  Knowledge knowledge = Knowledge::fixed;
  bool embedded = false;  // its levels are images of its plain value
  PlaneSet planes;

  bool known() const { return knowledge != Knowledge::unknown; }
};

struct BufferDemand : ValueDemand {
  PositionSet region;
  int last_reader = -1;
};

struct ProgramDemand {
  TBGraph program;  // with only the stores that matter
  Nest nest;
  std::vector<AxisSet> value_axes;
  PositionSet axes;
  PositionSet terms;                    // the positions of each axis that a reduction or a scatter takes
  std::vector<Interval> skipped_steps;  // by axis, as positions
  std::vector<ValueDemand> values;
};

struct Demand {
  std::vector<BufferDemand> buffers;
  std::vector<ProgramDemand> programs;
  double work = 0;   // roughly in nanoseconds; it depends on sizes alone
  double words = 0;  // in buffers
};

Demand demand_of(const Pipeline& pipeline, const std::vector<PositionSet>& outputs, Domain domain);

// The axes of a store that a region of its buffer says nothing about.
AxisSet free_axes(const Store& store);

// The grid axes among whose blocks the loops around a store are split. Each of those blocks writes its own
// run.
AxisSet splits_around(const TBGraph& program, const Store& store);

Operation operation_of(const TBGraph& program, const Value& map);

// The plane in which value `id` reads its operands to give its own `plane`.
int operand_plane(const ProgramDemand& demand, int id, int plane);

// Whether a map in a field also looks at the plain value of this operand.
bool reads_plain(const ProgramDemand& demand, int id, int operand);

}  // namespace pysuper
