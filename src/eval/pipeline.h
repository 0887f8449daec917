// What the interpreter runs: block programs in order, over shared buffers. A stage is one as it stands, and a
// kernel graph is lowered to one, so that the same code gives meaning to both.
#pragma once

#include <algorithm>
#include <map>
#include <memory>

#include "eval/positions.h"
#include "ir/kernel_graph.h"
#include "ir/threadblock_graph.h"

namespace pysuper {

struct ScanSize {
  int program, axis;
  Extent steps, elements;  // of its largest state
};

struct Pipeline {
  std::vector<Buffer> buffers;
  std::vector<int> inputs, outputs;  // an output that is also an input is written in place
  std::map<int, std::shared_ptr<std::string>> constants;  // row-major bytes, by buffer
  std::vector<TBGraph> programs;
  // For some inputs, positions along each dimension. A reduction or a scatter along one takes only the terms
  // there.
  std::map<int, PositionSet> sampled;
  // By program and axis: some steps of a scan, counted in the order in which it takes them. They leave its
  // states as they are, so they run only where their own results are wanted.
  std::map<std::pair<int, int>, Interval> skipped_steps;
  bool tiled = true;  // else the interpreter chooses the tiles
  // If there is one: only this block of the one program runs.
  std::optional<Extent> block;

  std::vector<ScanSize> scans() const;
  bool is_given(int buffer) const { return std::ranges::count(inputs, buffer) || constants.contains(buffer); }
  // Whether the result is a list of the writes, and not a region. Loads do not see them.
  bool is_logged(int buffer) const { return block || is_given(buffer); }
};

// The graph as written: a program for each reduction, contraction and output, with cheap nodes recomputed
// inside it. 16-bit contractions run on the tensor cores, and float32 ones on `float32_unit`. Only outputs
// are stored in less than float32. Its updates must be outputs that nothing reads, as a stage's are.
Pipeline lower(const KNGraph& graph, Unit float32_unit);

}  // namespace pysuper
