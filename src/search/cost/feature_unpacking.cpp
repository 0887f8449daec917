// The maps that cost less than an instruction each: fused ones, and those that unpack bit fields.
#include "search/cost/feature_finder.h"

namespace pysuper {

// A sum takes a product with it, a constant factor is folded, and the tensor cores take bytes as they are.
bool FeatureFinder::absorbs(const Value& user, const Value& arg) const {
  if (arg.kind != ValueKind::map) return false;
  if (arg.op == Op::cast) return user.unit == Unit::i8;
  if (arg.op != Op::mul || user.kind == ValueKind::product) return false;
  const auto is_constant = [&](int id) { return graph_.values[id].kind == ValueKind::constant; };
  return user.op == Op::add || user.op == Op::sub ||
         (user.op != Op::mul && std::ranges::any_of(arg.args, is_constant));
}

// Between two products on the tensor cores, one multiply-add shifts an exponent and scales it.
bool FeatureFinder::is_shifted_power(int id) const {
  const auto& values = graph_.values;
  if (exact_ || (values[id].op != Op::exp && values[id].op != Op::exp2)) return false;
  const Value& exponent = values[values[id].args[0]];
  const auto is_on_tensor_cores = [](const Value& value) { return value.unit != Unit::scalar; };
  return exponent.kind == ValueKind::map && exponent.op == Op::sub && axes_[exponent.args[1]] != axes_[id] &&
         std::any_of(values.begin(), values.begin() + id, is_on_tensor_cores) &&
         std::any_of(values.begin() + id, values.end(), is_on_tensor_cores);
}

bool FeatureFinder::is_byte(int id) const {
  const Value& value = graph_.values[id];
  return value.kind == ValueKind::map && value.op == Op::cast &&
         size_of(graph_.values[value.args[0]].dtype) == 1;
}

// Whether an integer is a few bits of another, perhaps with an offset.
bool FeatureFinder::is_bit_field(int id, int depth) const {
  static const Op shift_right = op_named("shr"), exclusive_or = op_named("xor");
  const Value& value = graph_.values[id];
  if (value.kind != ValueKind::map || is_float(value.dtype) || depth == 0) return false;
  const auto leaves_few = [&](int arg) {
    const Value& number = graph_.values[arg];
    const Extent bits = value.op == shift_right ? 8 * size_of(value.dtype) - number.scalar.integer
                                                : std::bit_width(std::uint64_t(number.scalar.integer));
    return number.kind == ValueKind::constant && bits < 8;
  };
  if (value.op == Op::bit_and || value.op == shift_right) return std::ranges::any_of(value.args, leaves_few);
  const bool keeps_it =
      value.op <= Op::sub || value.op == Op::select || value.op == Op::cast || value.op == exclusive_or;
  return keeps_it && std::ranges::any_of(value.args, [&](int arg) { return is_bit_field(arg, depth - 1); });
}

bool FeatureFinder::is_unpacked(int id) const {
  const Value& value = graph_.values[id];
  return value.kind == ValueKind::map && value.op == Op::cast && is_bit_field(value.args[0]);
}

// Whether 16 bits hold it: a narrow load, a small integer, or such an integer less a constant.
bool FeatureFinder::fits_half(int id) const {
  const Value& value = graph_.values[id];
  if (value.args.empty()) return value.buffer < 0 || graph_.buffers[value.buffer].dtype != DType::f32;
  if (value.kind != ValueKind::map || value.op > Op::sub) return is_small_integer(id);
  const auto is_whole = [&](int arg) {
    return is_small_integer(arg) || graph_.values[arg].kind == ValueKind::constant;
  };
  return std::ranges::all_of(value.args, is_whole);
}

void FeatureFinder::mark_pairs(int id) {
  const Value& value = graph_.values[id];
  if (value.kind != ValueKind::map) return;
  if (is_unpacked(id)) mark_unpacking(value.args[0], axes_[id]);
  const bool is_simple =
      value.op <= Op::mul && std::ranges::all_of(value.args, [&](int arg) { return fits_half(arg); });
  marks_[id].in_pairs = is_simple || is_small_integer(id);
  if (is_simple) std::ranges::for_each(value.args, [&](int arg) { mark_pairs(arg); });
}

void FeatureFinder::mark_looked_up_fields(int id, AxisSet axes, int depth) {
  static const Op decode = op_named("from_bits_e2m1");
  const Value& value = graph_.values[id];
  if ((marks_[id].is_lookup || value.op == decode) && is_bit_field(value.args[0]))
    return mark_unpacking(value.args[0], axes);
  if (value.kind != ValueKind::map || depth == 0) return;
  for (int arg : value.args) mark_looked_up_fields(arg, axes, depth - 1);
}

void FeatureFinder::mark_unpacking(int id, AxisSet axes) {
  const Value& value = graph_.values[id];
  if (value.kind == ValueKind::load && axes_[id] != axes) {
    const auto fields = members(axes & ~axes_[id]);
    if (fields.size() == 1 && extents_[fields[0]] < 8 * size_of(value.dtype)) {
      features_.field_axes |= bit(fields[0]);
      marks_[id].fields = extents_[fields[0]];
    }
  }
  if (value.kind != ValueKind::map || std::exchange(marks_[id].unpacks, true)) return;
  for (int arg : value.args) mark_unpacking(arg, axes);
}

}  // namespace pysuper
