#include "search/algebra/narrow_operands.h"

#include <algorithm>
#include <ranges>

#include "search/algebra/block_scales.h"
#include "search/algebra/monomial.h"
#include "search/algebra/operand_range.h"

namespace pysuper {
namespace {

constexpr Extent kShortestRun = 32;        // the depth of one FP8 instruction
constexpr Extent kLongestFloat8Run = 128;  // as in DeepGEMM and CUTLASS

constexpr const char* kNarrow = "multiply in the operands' own type";
constexpr const char* kRound = "round an operand as far as the results allow";
constexpr const char* kRuns = "sum each run of the depth by itself";

// A sum as two operands, and the scales that are constant over each run.
struct ScaledProduct {
  std::vector<int> operands;
  std::vector<Factor> scales;
  AxisSet run = 0;
};

std::optional<ScaledProduct> as_scaled_product(Region& region, int id) {
  if (!region.is_matrix_product(id) || !is_float(region[id].dtype)) return {};
  const AxisSet over = region[id].over;
  const std::vector<Factor> factors = factors_of(region, region[id].args[0]);
  ScaledProduct found;
  for (Factor factor : factors) {
    const bool is_operand = !factor.divides && !(over & ~region.axes(factor.term));
    is_operand ? found.operands.push_back(factor.term) : found.scales.push_back(factor);
  }
  if (found.operands.size() != 2) return {};
  const AxisSet a = region.axes(found.operands[0]), b = region.axes(found.operands[1]);
  found.run = over & ~axes_of(region, found.scales);
  if (!(a & ~b) || !(b & ~a)) return {};
  if (found.scales.empty()) return found;
  if (!invariant_factors(region, {factors, over}).empty()) return {};  // another variant applies them last
  const bool may_leave = invariant_factors(region, {factors, found.run}) == found.scales;
  return may_leave && region.volume(found.run) >= kShortestRun ? std::optional(found) : std::nullopt;
}

// That of the first operand's format, if memory holds both in FP8. Or else the scalar unit.
Unit float8_unit(const Region& region, const ScaledProduct& product) {
  const auto stored = [&](int id) { return region.buffers[region[id].buffer].dtype; };
  const auto is_held = [&](int id) { return region[id].kind == ValueKind::load && is_float8(stored(id)); };
  if (!std::ranges::all_of(product.operands, is_held)) return Unit::scalar;
  return unit_named(dtype_name(stored(product.operands[0])));
}

// The axis of an FP8 product's run along which memory is nearest, or -1 if it is no such product.
int float8_depth(const Region& region, const ScaledProduct& product) {
  if (float8_unit(region, product) == Unit::scalar) return -1;
  const auto nearness = [&](int axis) {
    Extent least = INT64_MAX;
    for (int id : product.operands) {
      const Index offset = offset_of(region.buffers[region[id].buffer], region[id].index, region.extents);
      if (const Extent stride = offset.coefficient(axis)) least = std::min(least, std::abs(stride));
    }
    return least;
  };
  return std::ranges::min(members(product.run), {}, nearness);
}

// Splits the depth of one FP8 product whose runs are too long. Returns whether there was one.
bool shorten_a_run(Region& region) {
  for (int id : region.reductions()) {
    const auto product = as_scaled_product(region, id);
    const int axis = product ? float8_depth(region, *product) : -1;
    if (axis < 0 || region.extents[axis] <= kLongestFloat8Run) continue;
    Extent run = kLongestFloat8Run;
    while (run > 0 && region.extents[axis] % run != 0) run -= kShortestRun;
    if (run == 0) continue;
    std::vector<Index> replacements = identity_index(region.extents.size());
    replacements[axis] = Index::axis(axis) * run + Index::axis(region.add_axis(run));
    Shape extents = region.extents;
    extents[axis] /= run;
    region = remap(region, extents, replacements);
    return true;
  }
  return false;
}

bool has_short_results(const Region& region) {
  return std::ranges::all_of(region.stores, [&](const Store& store) {
    const DType dtype = region.buffers[store.buffer].dtype;
    return is_float(dtype) && dtype != DType::f32;
  });
}

// The terms whose relative errors grow on their way to a store, as in an exponent or a comparison.
std::vector<char> amplified_terms(const Region& region) {
  std::vector<char> amplified(region.size());
  const std::vector<int> live = region.live();
  for (int id : live | std::views::reverse) {
    const Value& value = region[id];
    const bool is_linear = value.kind != ValueKind::load && is_float(value.dtype) &&
                           (value.op <= Op::min || value.op == Op::abs || value.op == Op::select);
    for (int arg : value.args) amplified[arg] |= amplified[id] || !is_linear;
  }
  return amplified;
}

// Whether an operand has digits that the program was given, or has stored, in float32.
bool has_long_source(const Region& region, int operand) {
  return std::ranges::any_of(region.reachable({operand}), [&](int id) {
    return region[id].kind == ValueKind::load && region.buffers[region[id].buffer].dtype == DType::f32 &&
           region.volume(region.axes(id)) >= region.volume(region.axes(operand));
  });
}

// A float32 product of a 16-bit operand and one that was computed from such, whose result only 16 bits show.
std::optional<Variant> with_rounded_operands(Variant variant) {
  Region& region = variant.region;
  const std::vector<char> amplified = amplified_terms(region);
  const bool stores_float16 = std::ranges::any_of(
      region.stores, [&](const Store& store) { return region.buffers[store.buffer].dtype == DType::f16; });
  const auto unit_for = [&](int id) {
    const std::vector<int> operands = region[region[id].args[0]].args;
    for (int side : {0, 1}) {
      const int exact = operands[side], other = operands[1 - side];
      if (has_long_source(region, other)) continue;
      if (fits_exactly(region, exact, DType::f16) && stays_in_float16(region, other, region[id].over, other))
        return Unit::f16;
      if (fits_exactly(region, exact, DType::bf16) && !stores_float16) return Unit::bf16;
    }
    return Unit::scalar;
  };
  bool has_changed = false;
  Rewriter rewriter(region, [&](int id) -> std::optional<int> {
    const bool is_single = region[id].unit == Unit::scalar && is_float(region[id].dtype);
    if (!region.is_matrix_product(id) || !is_single || amplified[id]) return {};
    const std::vector<int>& operands = region[region[id].args[0]].args;
    const auto are_exact = [&](DType half) {
      return std::ranges::all_of(operands, [&](int each) { return fits_exactly(region, each, half); });
    };
    const Unit unit = are_exact(DType::f16) || are_exact(DType::bf16) ? Unit::scalar : unit_for(id);
    if (unit == Unit::scalar) return {};
    has_changed = true;
    return region.reduce(Op::add, rewriter(region[id].args[0]), region[id].over, unit);
  });
  rewriter.rewrite_stores();
  if (!has_changed) return {};
  region = extract(region, region.stores);
  variant.rewrites.push_back(kRound);
  return variant;
}

class Narrowing {
 public:
  Narrowing(const Variant& variant, bool on_float8, bool has_short_sums)
      : variant_(variant), region_(variant_.region), on_float8_(on_float8), has_short_sums_(has_short_sums) {}

  std::optional<Variant> run() {
    while (on_float8_ && has_short_sums_ && shorten_a_run(region_)) continue;
    Rewriter rewriter(region_, [&](int id) { return narrowed(rewriter.rebuilt(id)); });
    rewriter.rewrite_stores();
    if (!has_changed_) return {};
    region_ = extract(region_, region_.stores);
    return std::move(variant_);
  }

 private:
  void note(const char* rewrite) {
    if (!std::ranges::count(variant_.rewrites, rewrite)) variant_.rewrites.push_back(rewrite);
  }

  int narrowed(int id) {
    std::optional<ScaledProduct> product = as_scaled_product(region_, id);
    const Unit written = region_[id].unit;
    // Scales whose runs are too short stay in the operands, which may still be exact.
    if (!product && region_.is_matrix_product(id) && is_float(region_[id].dtype) && written == Unit::scalar)
      product = {.operands = region_[region_[id].args[0]].args, .run = region_[id].over};
    if (!product) return id;
    const bool is_short = on_float8_ && take_float8_run(*product);
    const Unit unit = is_short ? float8_unit(region_, *product) : half_unit(*product, written);
    const AxisSet between = region_[id].over & ~product->run;
    if (unit == Unit::scalar || (unit == written && !between)) return id;
    has_changed_ |= is_short == on_float8_;
    if (unit != written) note(kNarrow);
    if (between) note(kRuns);
    const int sum = region_.reduce(Op::add, region_.map(Op::mul, product->operands), product->run, unit);
    const int scaled =
        product->scales.empty() ? sum : region_.map(Op::mul, {product_of(region_, product->scales), sum});
    return region_.reduce(Op::add, scaled, between);
  }

  bool take_float8_run(ScaledProduct& product) const {
    const int axis = float8_depth(region_, product);
    if (axis < 0) return false;
    if (!has_short_sums_) return region_.volume(product.run) >= kShortestRun;
    const AxisSet run = region_.volume(product.run) <= kLongestFloat8Run ? product.run : bit(axis);
    if (region_.volume(run) < kShortestRun || region_.volume(run) > kLongestFloat8Run) return false;
    product.run = run;
    return true;
  }

  // One that holds both operands, or else the scalar unit.
  Unit half_unit(const ScaledProduct& product, Unit written) const {
    for (Unit unit : {written == Unit::bf16 ? Unit::bf16 : Unit::f16, Unit::bf16}) {
      const auto fits = [&](int id) {
        return fits_exactly(region_, id, unit == Unit::f16 ? DType::f16 : DType::bf16);
      };
      if (std::ranges::all_of(product.operands, fits)) return unit;
    }
    return Unit::scalar;
  }

  Variant variant_;
  Region& region_;
  const bool on_float8_, has_short_sums_;
  bool has_changed_ = false;
};

}  // namespace

std::vector<Variant> with_narrow_operands(const Variant& variant, const Architecture& architecture) {
  std::vector<Variant> found;
  const Region& region = variant.region;
  if (std::ranges::none_of(region.reductions(), [&](int id) { return region.is_matrix_product(id); }))
    return found;
  if (auto scaled = with_block_scales(variant, architecture)) found.push_back(std::move(*scaled));
  const size_t first_unscaled = found.size();
  const bool is_short = std::ranges::any_of(
      architecture.mmas, [](const MmaInstruction& each) { return has_short_sums(each.kind, each.unit); });
  const bool may_take_float8 =
      architecture.has(Unit::e4m3) && (!is_short || has_short_results(region)) &&
      std::ranges::any_of(region.buffers, [](const Buffer& each) { return is_float8(each.dtype); });
  for (bool on_float8 : {true, false}) {
    if (on_float8 && !may_take_float8) continue;
    try {
      if (auto narrowed = Narrowing(variant, on_float8, is_short).run())
        found.push_back(std::move(*narrowed));
    } catch (const Infeasible&) {
      continue;
    }
  }
  if (!has_short_results(region)) return found;
  if (auto rounded = with_rounded_operands(found.size() == first_unscaled ? variant : found.back()))
    found.insert(found.begin() + first_unscaled, std::move(*rounded));
  return found;
}

}  // namespace pysuper
