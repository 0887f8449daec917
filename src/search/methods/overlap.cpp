#include "search/methods/overlap.h"

#include <algorithm>

namespace pysuper {
namespace {

// The only other product on the tensor cores in a product's loop, or -1.
int only_neighbour(const Features& features, const Methods& methods, int number) {
  int found = -1;
  for (int other = 0; other < int(features.products.size()); ++other) {
    const bool is_beside = features.products[other].scope == features.products[number].scope;
    if (other == number || !is_beside || !methods.products[other].instruction) continue;
    if (found >= 0) return -1;
    found = other;
  }
  return found;
}

double loop_iterations(const Tiling& tiling, int number) {
  const Loop& loop = tiling.features.unsized.graph.loops[number];
  const double all = product_over(set_of(loop.axes), [&](int axis) { return tiling.tiles(axis); });
  if (number == tiling.features.shareable_loop) return all / tiling.config.splits;
  return loop.split_axis < 0 ? all : all / tiling.extent(loop.split_axis);
}

// Whether the loop does little but stream this product's operands through a pipeline of cp.async. Its
// copies are spread over the steps, so the last of them needs a further iteration in which to land.
bool is_bound_by_mma_sync(const Tiling& tiling, const Methods& methods, int number) {
  const Features& features = tiling.features;
  const Product& product = features.products[number];
  const MmaInstruction& instruction = *methods.products[number].instruction;
  const auto is_streamed = [&](const Product::Operand& operand) {
    return operand.scope == product.scope && operand.staged_bytes && !operand.windowed;
  };
  const auto is_other = [&](const Product& other) {
    return &other != &product && other.scope == product.scope && other.unit != Unit::scalar;
  };
  const double mmas = (product.unit == Unit::tf32x3 ? kSplitProducts : 1) * tiling.elements(product.axes) /
                      tiling.warps_along(product.axes) / (instruction.rows * instruction.column_step);
  const double steps = tiling.elements(product.over) / tiling.warps_along(product.over) / instruction.depth;
  return !methods.has_producer && tiling.config.stages > 2 && mmas >= kLeastDelayedMmas && steps >= 2 &&
         steps * loop_iterations(tiling, product.scope) >= kLeastDelayedSteps &&
         std::ranges::all_of(product.operands, is_streamed) &&
         std::ranges::none_of(features.products, is_other);
}

}  // namespace

bool can_delay(const Tiling& tiling, const Methods& methods, int number) {
  const Features& features = tiling.features;
  const Product& product = features.products[number];
  const ProductMethod& method = methods.products[number];
  if (!method.instruction || !product.accumulates || product.followed ||
      !features.is_in_innermost_loop(product))
    return false;
  if (method.multiply.instruction == Mma::mma_sync) return !product.rescaled && !product.within_block;
  // It is issued behind the next iteration's first product, and takes its own tile with it.
  const int first = only_neighbour(features, methods, number), load = product.operands[1 - method.rows].load;
  const auto has_own_box = [&](int at) {
    return at >= 0 && methods.copies[at].method == CopyMethod::tma && methods.copies[at].within < 0 &&
           !std::ranges::count(methods.copies, features.accesses[at].id, &Copy::within);
  };
  return first >= 0 && !method.writes_second() && has_own_box(load) &&
         !methods.products[first].writes_second() &&
         methods.products[first].multiply.instruction == Mma::wgmma &&
         !features.products[first].accumulates && !method.multiply.from_shared[method.rows] &&
         std::ranges::count(features.consumers[product.consumer].sources,
                            features.products[first].consumer) &&
         features.accesses[load].scope == product.scope && features.accesses[load].consumers.size() == 1;
}

bool can_take_turns(const Tiling& tiling, const Methods& methods, int number) {
  const ProductMethod& method = methods.products[number];
  return method.multiply.instruction == Mma::wgmma && !method.multiply.delayed && methods.has_producer &&
         !method.writes_second() && tiling.config.block_warps > kWarpgroupWarps &&
         tiling.features.products[number].scope >= 0;
}

void choose_overlaps(const Tiling& tiling, Methods& methods) {
  if (tiling.config.stages == 1) return;
  for (int number = 0; number < int(methods.products.size()); ++number) {
    const Product& product = tiling.features.products[number];
    Multiply& multiply = methods.products[number].multiply;
    multiply.delayed = can_delay(tiling, methods, number) &&
                       (multiply.instruction == Mma::wgmma
                            ? loop_iterations(tiling, product.scope) >= kLeastDelayedIterations
                            : is_bound_by_mma_sync(tiling, methods, number));
    // A warpgroup waits for such a product, and then works on its result. Adding a run takes too little
    // time to need a barrier.
    multiply.in_turns = !product.accumulates && !product.is_run && can_take_turns(tiling, methods, number);
  }
}

}  // namespace pysuper
