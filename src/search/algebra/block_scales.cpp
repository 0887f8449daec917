#include "search/algebra/block_scales.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ir/index.h"
#include "search/algebra/monomial.h"

namespace pysuper {
namespace {

constexpr size_t kLongestFormula = 48;  // terms
constexpr int kByteValues = 256;
constexpr const char* kBlockScales = "scale the blocks on the tensor cores";

struct BlockFormat {
  Unit unit;
  int bits;  // of an element
  DType scale;
  Extent bytes;  // of a block
};
constexpr BlockFormat kBlockFormats[] = {
    {Unit::mxfp8, 8, DType::e8m0, 32}, {Unit::mxfp4, 4, DType::e8m0, 16}, {Unit::nvfp4, 4, DType::e4m3, 8}};

// Of a byte, or of one of its halves, the low one first.
double decoded(DType format, int byte, int half) {
  if (format == DType::e8m0) return byte == 0xff ? NAN : std::ldexp(1, byte - 127);
  if (format == DType::e4m3 && byte % 128 == 127) return NAN;
  const auto [exponent_bits, fraction_bits] = format == DType::e2m1 ? std::pair(2, 1) : std::pair(4, 3);
  const int code = byte >> 4 * half, one = 1 << fraction_bits, bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = (code >> fraction_bits) % (1 << exponent_bits);
  const double size =
      std::ldexp(code % one + (exponent ? one : 0), std::max(exponent, 1) - bias - fraction_bits);
  return code >> (exponent_bits + fraction_bits) & 1 ? -size : size;
}

// A term that is a map of one load of bytes, and of positions.
class ByteFormula {
 public:
  ByteFormula(const Terms& terms, int root) : terms_(terms), root_(root) {
    std::vector<int> pending{root}, loads;
    while (!pending.empty() && numbers_.size() <= kLongestFormula) {
      const int id = pending.back();
      pending.pop_back();
      if (!numbers_.emplace(id, Scalar{}).second) continue;
      const Value& value = terms.value(id);
      if (value.kind == ValueKind::load) {
        loads.push_back(id);
      } else if (value.kind == ValueKind::map) {
        pending.insert(pending.end(), value.args.begin(), value.args.end());
      } else if (!value.args.empty()) {
        return;
      }
    }
    if (pending.empty() && loads.size() == 1 && size_of(stored(loads[0])) == 1) load = loads[0];
  }

  int load = -1;  // if it is such a term

  bool is_stored_float8() const { return root_ == load && is_float8(stored(load)); }

  // The MX formats take the byte of 2^128, which no float32 holds, for a NaN.
  bool decodes(DType format, bool is_high_first = false) {
    const AxisSet halves = terms_.axes(root_) & ~terms_.axes(load);
    const bool is_packed = format == DType::e2m1;
    if (is_float(stored(load))) return root_ == load && stored(load) == format && !is_packed;
    if (std::popcount(halves) != is_packed || (halves && terms_.extents[std::countr_zero(halves)] != 2))
      return false;
    for (const auto& [id, number] : numbers_) {
      if (id != load && axes_of(terms_.value(id).index) & ~halves) return false;
    }
    for (int byte = 0; byte < kByteValues; ++byte) {
      for (int half = 0; half <= int(is_packed); ++half) {
        const double found = at(byte, half), wanted = decoded(format, byte, half ^ is_high_first);
        if (std::isnan(wanted) ? std::abs(found) < 0x1p128 : found != wanted) return false;
      }
    }
    return true;
  }

 private:
  DType stored(int id) const { return terms_.buffers[terms_.value(id).buffer].dtype; }

  double at(int byte, int half) {
    const std::vector<Extent> position(terms_.extents.size(), half);
    for (auto& [id, number] : numbers_) {
      const Value& value = terms_.value(id);
      switch (value.kind) {
        case ValueKind::load: number.integer = wrap(byte, value.dtype); break;
        case ValueKind::constant: number = value.scalar; break;
        case ValueKind::test: number.integer = value.index[0].evaluate(position.data()) >= 0; break;
        case ValueKind::position:
          number.integer = wrap(value.index[0].evaluate(position.data()), value.dtype);
          break;
        default: number = mapped(value);
      }
      if (!is_float(value.dtype)) number.real = number.integer;
    }
    return numbers_[root_].real;
  }

  Scalar mapped(const Value& map) {
    std::array<double, 3> reals{};
    std::array<std::int64_t, 3> integers{};
    for (size_t place = 0; place < map.args.size(); ++place) {
      reals[place] = numbers_[map.args[place]].real;
      integers[place] = numbers_[map.args[place]].integer;
    }
    const OpInfo& op = op_info(map.op);
    const DType from = terms_.value(map.args.back()).dtype;
    if (is_float(from) || (map.op == Op::cast && is_float(map.dtype))) {
      const double real = op.real(reals.data());
      return {real,
              !is_float(map.dtype) && std::abs(real) < 0x1p62 ? wrap(std::int64_t(real), map.dtype) : 0};
    }
    const std::int64_t bits = op.integer(integers.data(), from);
    return is_float(map.dtype) ? Scalar{std::bit_cast<double>(bits)}
                               : Scalar{.integer = wrap(bits, map.dtype)};
  }

  const Terms& terms_;
  const int root_;
  std::map<int, Scalar> numbers_;  // of each term, operands first
};

// The first of each pair is this operand's.
std::optional<ScaledOperands> scaled_operand(const Terms& terms, int id, AxisSet over, bool is_high_first) {
  const Value& product = terms.value(id);
  if (product.kind != ValueKind::map || product.op != Op::mul || over & ~terms.axes(id)) return {};
  const int first = terms.axes(product.args[0]) == terms.axes(id) ? 0 : 1;
  ByteFormula elements(terms, product.args[first]), scales(terms, product.args[1 - first]);
  if (elements.load < 0 || scales.load < 0 || terms.axes(scales.load) & ~terms.axes(elements.load)) return {};
  const AxisSet block = over & ~terms.axes(scales.load), bytes = block & terms.axes(elements.load);
  if (!std::has_single_bit(bytes) || terms.axes(id) & ~terms.axes(elements.load) & ~block) return {};
  const Value& load = terms.value(elements.load);
  const Index offset = offset_of(terms.buffers[load.buffer], load.index, terms.extents);
  AxisSet irregular = offset.divided_axes();
  for (int index : load.args) irregular |= terms.axes(index);
  const int inner = std::countr_zero(bytes);
  if (offset.coefficient(inner) != 1 || irregular & bytes) return {};
  for (const BlockFormat& format : kBlockFormats) {
    if (format.bytes != terms.extents[inner]) continue;
    const bool fits =
        format.bits == 8 ? elements.is_stored_float8() : elements.decodes(DType::e2m1, is_high_first);
    for (int axis : members(over & ~block & ~irregular)) {
      if (fits && offset.coefficient(axis) == format.bytes && scales.decodes(format.scale))
        return ScaledOperands{format.unit, {elements.load}, {scales.load}, block, axis};
    }
  }
  return {};
}

// A sum's two factors that have all of its axes, each times the factors that vary as only it does.
std::optional<std::array<int, 2>> with_their_scales(Region& region, int sum) {
  std::vector<Factor> elements, others;
  for (Factor factor : factors_of(region, region[sum].args[0]))
    (factor.divides || region[sum].over & ~region.axes(factor.term) ? others : elements).push_back(factor);
  if (elements.size() != 2) return {};
  std::array<std::vector<Factor>, 2> scales;
  for (Factor factor : others)
    scales[bool(region.axes(factor.term) & ~region.axes(elements[0].term))].push_back(factor);
  if (scales[0].empty() || scales[1].empty()) return {};
  const auto scaled = [&](int side) {
    return region.map(Op::mul, {elements[side].term, product_of(region, scales[side])});
  };
  return std::array{scaled(0), scaled(1)};
}

}  // namespace

std::optional<ScaledOperands> scaled_operands(const Terms& terms, std::array<int, 2> operands, AxisSet over) {
  auto found = scaled_operand(terms, operands[0], over, false);
  const bool is_high_first = !found;  // the same terms are summed, if both operands have that order
  if (is_high_first) found = scaled_operand(terms, operands[0], over, true);
  const auto other = found ? scaled_operand(terms, operands[1], over, is_high_first) : std::nullopt;
  if (!other || other->unit != found->unit || other->within_block != found->within_block ||
      other->block_axis != found->block_axis)
    return {};
  const auto bytes_of = [&](int load) { return terms.axes(load) & found->within_block; };
  if (bytes_of(found->elements[0]) != bytes_of(other->elements[0])) return {};
  found->elements[1] = other->elements[0];
  found->scales[1] = other->scales[0];
  return found;
}

std::optional<Variant> with_block_scales(Variant variant, const Architecture& architecture) {
  if (std::ranges::none_of(architecture.mmas, is_block_scaled, &MmaInstruction::unit)) return {};
  Region& region = variant.region;
  const Terms terms{region.buffers, region.extents, [&](int id) -> const Value& { return region[id]; },
                    [&](int id) { return region.axes(id); }};
  bool has_changed = false;
  Rewriter rewriter(region, [&](int id) -> std::optional<int> {
    if (!region.is_matrix_product(id) || !is_float(region[id].dtype)) return {};
    const int sum = rewriter.rebuilt(id);
    const auto operands = with_their_scales(region, sum);
    const auto scaled = operands ? scaled_operands(terms, *operands, region[sum].over) : std::nullopt;
    if (!scaled || !architecture.has(scaled->unit)) return sum;
    has_changed = true;
    return region.reduce(Op::add, region.map(Op::mul, {(*operands)[0], (*operands)[1]}), region[sum].over,
                         scaled->unit);
  });
  rewriter.rewrite_stores();
  if (!has_changed) return {};
  region = extract(region, region.stores);
  variant.rewrites.push_back(kBlockScales);
  return variant;
}

}  // namespace pysuper
