#include "search/cost/blackwell_work.h"

#include <algorithm>
#include <cmath>

#include "search/methods/tensor_memory.h"

namespace pysuper {

Work issuing_work(const Tiling& tiling, const Product& product, const ProductMethod& method, int blocks) {
  const MmaInstruction& instruction = *method.instruction;
  const double height = tiling.elements(product.side(method.rows));
  const double width = tiling.elements(product.side(1 - method.rows));
  const double rows = std::min<double>(height, kTensorLanes), depth = tiling.elements(product.over);
  const double count = height / rows * depth / instruction.depth, flops = 2 * height * width * depth;
  const double shared_rows = width / blocks + (method.multiply.from_shared[method.rows] ? rows : 0);
  // An instruction of 64 rows takes as long as one of 128.
  const double busy = flops * kTensorLanes / rows / instruction.rate;
  return {.wavefronts = count * shared_rows * kSectorBytes / kWavefrontBytes,
          .instructions = count * kTcgen05Instructions + kHandoverInstructions,
          .tensor_flops = flops,
          .tensor_time = busy + (product.accumulates && !product.rescaled ? 0 : kHandoverFlops)};
}

Work handover_work(const Tiling& tiling, double words) {
  return {.instructions =
              words / kLanes / kTensorMoveWords + kHandoverInstructions * tiling.config.block_warps};
}

ScaleWork scale_work(const Tiling& tiling, const Product& product, const ProductMethod& method) {
  const double warps = tiling.config.block_warps, signs = product.unit == Unit::nvfp4 ? kSignInstructions : 0;
  double words = 0, fragments = 0;  // of the scales, and of the elements that one thread holds
  for (int side : {0, 1}) {
    const AxisSet axes = product.side(side) | bit(product.block_axis), all = product.operands[side].axes;
    const bool is_shared = method.multiply.instruction == Mma::tcgen05;
    words += tiling.elements(axes) / (is_shared ? 1 : tiling.warps_along(axes)) / kWordBytes;
    fragments += tiling.elements(all) / tiling.warps_along(all) * product.operands[side].staged_bytes /
                 kWavefrontBytes;
  }
  if (method.multiply.instruction == Mma::tcgen05) {  // threads read and write them, and tcgen05.cp reads
    const double padded = scale_words(tiling, product);
    Work work = handover_work(tiling, 0);
    work.wavefronts = (2 * words + padded) / kLanes;
    work.instructions += (kRelayInstructions + signs) * words / kLanes;
    return {work, words / kLanes / warps, 2 * padded * kWordBytes};
  }
  const double registers = words / kFragmentRowLanes;
  return {{.wavefronts = registers * warps,
           .instructions = (2 * registers + signs * fragments) * warps,
           .integer_instructions = (registers + signs * fragments) * warps},
          registers};
}

}  // namespace pysuper
