#include "search/algebra/operand_range.h"

#include <algorithm>
#include <cmath>

#include "ir/rounding.h"
#include "search/algebra/monomial.h"
#include "search/algebra/separate_reductions.h"

namespace pysuper {
namespace {

constexpr int kDeepestOperand = 12;         // operators; past that nothing is known
constexpr double kFloat16Overflow = 65520;  // the least size that rounds to infinity

// What is known of a term's finite values.
struct Grain {
  double largest = INFINITY;  // in size
  double step = 0;            // they are all multiples of it
};

Grain grain_of_dtype(DType dtype) {
  if (dtype == DType::f16) return {kFloat16.largest, 0x1p-24};
  if (dtype == DType::e4m3) return {kE4M3.largest, 0x1p-9};
  if (dtype == DType::e5m2) return {kE5M2.largest, 0x1p-16};
  if (dtype == DType::e2m1) return {6, 0.5};
  if (is_float(dtype)) return {};
  return {dtype == DType::boolean ? 1 : std::ldexp(1, 8 * size_of(dtype)), 1};
}

// The dtype of fewer than 32 bits that a float was loaded in, or has just been rounded to or decoded from.
std::optional<DType> narrow_dtype(const Region& region, const Value& value) {
  static const std::pair<Op, DType> roundings[] = {
      {op_named("round_e4m3"), DType::e4m3},    {op_named("round_e5m2"), DType::e5m2},
      {op_named("round_e2m1"), DType::e2m1},    {op_named("round_e8m0"), DType::e8m0},
      {op_named("round_f16"), DType::f16},      {op_named("round_bf16"), DType::bf16},
      {op_named("from_bits_e2m1"), DType::e2m1}};
  if (value.kind == ValueKind::load && is_float(value.dtype) &&
      region.buffers[value.buffer].dtype != DType::f32)
    return region.buffers[value.buffer].dtype;
  for (const auto& [op, dtype] : roundings) {
    if (value.kind == ValueKind::map && value.op == op) return dtype;
  }
  return {};
}

Grain grain_of_number(double number) {
  if (number == 0 || !std::isfinite(number)) return {0, INFINITY};
  double step = std::exp2(std::ilogb(number));
  while (std::fmod(number, step) != 0) step /= 2;
  return {std::abs(number), step};
}

Grain grain_of(const Region& region, int term, int depth = kDeepestOperand);

Grain grain_of_map(const Region& region, const Value& map, int depth) {
  static const Op modulo = op_named("mod"), shift_right = op_named("shr"), exclusive_or = op_named("xor");
  const Grain a = grain_of(region, map.args[map.op == Op::select], depth);
  const Grain b = map.args.size() > 1 ? grain_of(region, map.args.back(), depth) : a;
  const auto is_mask = [&](int id) {
    return region[id].kind == ValueKind::constant && region[id].scalar.integer >= 0;
  };
  const bool may_wrap = !is_float(map.dtype) && !is_signed(map.dtype);
  switch (map.op) {
    case Op::sub:
      if (may_wrap) return {};
      [[fallthrough]];
    case Op::add: return {a.largest + b.largest, std::min(a.step, b.step)};
    case Op::mul: return {a.largest * b.largest, a.step * b.step};
    case Op::max:
    case Op::min:
    case Op::select: return {std::max(a.largest, b.largest), std::min(a.step, b.step)};
    case Op::abs: return a;
    case Op::neg:
    case Op::cast: return may_wrap ? Grain{} : a;
    case Op::bit_and: return is_mask(map.args[0]) ? a : is_mask(map.args[1]) ? b : Grain{};
    default: break;
  }
  if (const auto rounded = narrow_dtype(region, map)) return grain_of_dtype(*rounded);
  if (is_float(map.dtype)) return {};
  if (map.op == exclusive_or) return {2 * std::max(a.largest, b.largest), 1};
  if (map.op == shift_right && is_mask(map.args[1])) return {std::ceil(a.largest / std::exp2(b.largest)), 1};
  return map.op == modulo ? b : map.op == shift_right ? a : Grain{};
}

Grain grain_of(const Region& region, int term, int depth) {
  const Value& value = region[term];
  if (value.kind == ValueKind::load) return grain_of_dtype(region.buffers[value.buffer].dtype);
  if (value.kind == ValueKind::constant)
    return grain_of_number(is_float(value.dtype) ? value.scalar.real : value.scalar.integer);
  const Grain found =
      value.kind == ValueKind::map && depth > 0 ? grain_of_map(region, value, depth - 1) : Grain{};
  if (is_float(value.dtype)) return found;
  return {std::min(grain_of_dtype(value.dtype).largest, found.largest), 1};
}

// `exp(c * (s - max s))`, perhaps under a mask.
bool is_normalized(Region& region, int term, AxisSet summed) {
  const Value& value = region[term];
  if (region.is_map(term, Op::select)) {
    const int zero = region.is_real(value.args[1], 0) ? 1 : 2;
    return region.is_real(value.args[zero], 0) && is_normalized(region, value.args[3 - zero], summed);
  }
  if (!region.is_exponential(term)) return false;
  const auto subtracts_extremum = [&](Factor factor) {
    if (factor.divides || !region.is_map(factor.term, Op::sub)) return false;
    return needs_extremum(region, factor.term, summed);
  };
  int exponent = value.args[0];
  if (region.is_map(exponent, Op::select))
    exponent = region[exponent].args[1 + region.is_real(region[exponent].args[1], -INFINITY)];
  return std::ranges::any_of(factors_of(region, exponent), subtracts_extremum);
}

bool is_float16_product(const Region& region, int id) {
  return region.is_matrix_product(id) && region[id].unit == Unit::f16;
}

bool is_normalized_part_of(Region& region, int operand, AxisSet summed, int whole) {
  const std::vector<Factor> given = factors_of(region, whole);
  bool has_peak = false;
  double largest = 1;
  for (Factor factor : factors_of(region, operand)) {
    const bool is_peak = !factor.divides && is_normalized(region, factor.term, summed);
    if (!is_peak && (factor.divides || !std::ranges::count(given, factor))) return false;
    has_peak |= is_peak;
    largest *= is_peak ? 1 : grain_of(region, factor.term).largest;
  }
  return has_peak && largest < kFloat16Overflow;
}

// The most significant bits that a value has. Those of a product are its factors' together.
double digits_of(const Region& region, int term) {
  const Grain grain = grain_of(region, term);
  const double spanned = std::max(1.0, std::ceil(std::log2(grain.largest / grain.step)));
  if (region.is_map(term, Op::mul))
    return std::min(spanned,
                    digits_of(region, region[term].args[0]) + digits_of(region, region[term].args[1]));
  const auto dtype = narrow_dtype(region, region[term]);
  return dtype == DType::e2m1 ? 2 : dtype == DType::e5m2 ? 3 : dtype == DType::e4m3 ? 4 : spanned;
}

}  // namespace

bool fits_exactly(const Region& region, int term, DType half) {
  const Value& value = region[term];
  if (const auto dtype = narrow_dtype(region, value))
    return *dtype == DType::e8m0 ? half == DType::bf16 : *dtype == half || size_of(*dtype) == 1;
  if (region.is_map(term, Op::select)) {  // a mask
    for (int side : {1, 2}) {
      if (region.is_real(value.args[side], 0)) return fits_exactly(region, value.args[3 - side], half);
    }
  }
  const FloatFormat& format = half == DType::f16 ? kFloat16 : kBFloat16;
  const Grain grain = grain_of(region, term);
  return grain.largest <= format.largest && grain.step >= format.least_normal &&
         digits_of(region, term) <= format.fraction_bits + 1;
}

bool stays_in_float16(Region& region, int operand, AxisSet summed, int written) {
  const Grain grain = grain_of(region, operand);
  if (grain.largest < kFloat16Overflow && grain.step >= grain_of_dtype(DType::f16).step) return true;
  if (is_normalized(region, operand, summed)) return true;
  for (int id : region.reachable({written})) {
    if (!is_float16_product(region, id)) continue;
    for (int whole : region[region[id].args[0]].args) {
      if (operand == whole || is_normalized_part_of(region, operand, summed, whole)) return true;
    }
  }
  return false;
}

int with_operands_in_range(Region& region, int rewritten, int written) {
  const std::vector<int> old = region.reachable({written});
  Rewriter widened(region, [&](int id) -> std::optional<int> {
    if (std::ranges::binary_search(old, id)) return id;
    if (!is_float16_product(region, id)) return {};
    const auto stays = [&](int operand) {
      return stays_in_float16(region, operand, region[id].over, written);
    };
    if (std::ranges::all_of(region[region[id].args[0]].args, stays)) return {};
    Value product = region[widened.rebuilt(id)];
    product.unit = Unit::tf32;
    return region.add(std::move(product));
  });
  return widened(rewritten);
}

}  // namespace pysuper
