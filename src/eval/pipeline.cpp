#include "eval/pipeline.h"

namespace pysuper {

std::vector<ScanSize> Pipeline::scans() const {
  std::vector<ScanSize> found;
  for (int number = 0; number < int(programs.size()); ++number) {
    const TBGraph& program = programs[number];
    const std::vector<AxisSet> axes = program.value_axes();
    for (const Loop& loop : program.loops) {
      if (!loop.is_scan()) continue;
      ScanSize& scan = found.emplace_back(number, loop.axes[0], program.axes[loop.axes[0]].extent, 0);
      for (const Carry& carry : loop.carries) {
        Extent elements = 1;
        for (int axis : members(axes[carry.state] & ~bit(scan.axis))) elements *= program.axes[axis].extent;
        scan.elements = std::max(scan.elements, elements);
      }
    }
  }
  return found;
}

}  // namespace pysuper
