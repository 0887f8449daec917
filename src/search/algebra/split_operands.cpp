#include "search/algebra/split_operands.h"

#include <algorithm>

namespace pysuper {
namespace {

constexpr const char* kSplitOperands = "multiply float32 as high and low TF32 halves";

// Whether it is a float32 product that fills an instruction.
bool is_worth_splitting(const Region& region, int id, const MmaInstruction& instruction) {
  const Value& sum = region[id];
  if (!region.is_matrix_product(id) || sum.dtype != DType::f32 || sum.unit != Unit::scalar) return false;
  const std::vector<int>& operands = region[sum.args[0]].args;
  const AxisSet a = region.axes(operands[0]), b = region.axes(operands[1]);
  const auto [shorter, longer] = std::minmax({region.volume(a & ~b), region.volume(b & ~a)});
  return longer >= instruction.rows && shorter >= instruction.column_step &&
         region.volume(sum.over) >= instruction.depth;
}

}  // namespace

std::optional<Variant> with_split_operands(const Variant& variant, const Architecture& architecture) {
  const MmaInstruction* instruction = architecture.mma(Mma::mma_sync, Unit::tf32x3);
  const auto is_wanted = [&](int id) { return is_worth_splitting(variant.region, id, *instruction); };
  if (!instruction || std::ranges::none_of(variant.region.reductions(), is_wanted)) return {};
  Variant split = variant;
  Region& region = split.region;
  Rewriter rewriter(region, [&](int id) -> std::optional<int> {
    if (!is_wanted(id)) return {};
    Value product = region[rewriter.rebuilt(id)];
    product.unit = Unit::tf32x3;
    return region.add(std::move(product));
  });
  rewriter.rewrite_stores();
  region = extract(region, region.stores);
  split.rewrites.push_back(kSplitOperands);
  return split;
}

}  // namespace pysuper
