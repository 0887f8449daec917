#include "eval/symbolic.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>

#include "eval/plain.h"

namespace pysuper {
namespace {

constexpr Word kCastRange = 100;  // of decided casts: it fits every integer dtype

bool is_logic(const Operation& operation) {
  const Op op = operation.op;
  return operation.from == DType::boolean &&
         (op == Op::bit_and || op == Op::bit_or || op == Op::bit_not || op == Op::add || op == Op::mul ||
          op == Op::max || op == Op::min);
}

bool obeys_laws(const Operation& operation) {
  switch (operation.op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::neg:
    case Op::max:
    case Op::min:
    case Op::select: return true;
    case Op::abs: return is_float(operation.from);
    case Op::cast:
      return is_float(operation.from) ? is_float(operation.to) : operation.from == DType::boolean;
    default: return is_logic(operation);
  }
}

// The plain value of an element that is the same in every field.
std::optional<Word> evident(Word a, DType dtype) {
  if (a <= 1) return is_float(dtype) ? word_of(double(a)) : a;
  if (!is_special(a)) return std::nullopt;
  return word_of(a == kPoison ? NAN : a == kInfinity ? INFINITY : -INFINITY);
}

// A comparison whose result does not depend on what finite elements stand for.
std::optional<bool> settled(const Operation& operation, Word a, Word b) {
  const DType dtype = operation.from;
  const auto first = evident(a, dtype), second = evident(b, dtype);
  if (a != b && !is_special(a | b) && !(first && second)) return std::nullopt;
  return apply_plain(operation, {first.value_or(0), second.value_or(0)});
}

// A program in which terms cancel to 0 or 1 must agree with one that has that constant, and so is computed
// exactly.
std::optional<Word> beside_constant(const Operation& operation, const Operands& operands, size_t i) {
  const bool first = operands[0].plain;
  if (first == bool(operands[1].plain) || operands[first].words[i] > 1) return std::nullopt;
  const Word constant = operands[!first].plain[i], other = word_of(double(operands[first].words[i]));
  return apply_plain(operation, {first ? constant : other, first ? other : constant});
}

}  // namespace

bool is_exact_on_reals(const Operation& operation) {
  const auto is_op = [&](const char* name) { return op_info(operation.op).name == std::string_view(name); };
  const auto names = {"max",  "min",      "abs", "floor",     "ceil",       "trunc",
                      "rint", "floordiv", "mod", "round_f16", "round_bf16", "round_f32"};
  return is_float(operation.from) && (op_info(operation.op).predicate || std::ranges::any_of(names, is_op));
}

int operand_level(const Operation& operation, int level) {
  if (is_exponential(operation.op)) return (level + 1) % kLevels;
  return obeys_laws(operation) ? level : 0;
}

SymbolicArithmetic::SymbolicArithmetic(std::span<const Field> tower, int level, Word seed,
                                       bool may_be_special)
    : level_(level),
      may_be_special_(may_be_special),
      key_(keyed(~seed, level)),
      field_(tower[level]),
      top_(tower[0]),
      next_(tower[(level + 1) % kLevels]),
      ln2_(next_.of_real(std::numbers::ln2)) {}

Word SymbolicArithmetic::embedded(Word plain, DType dtype) const {
  return is_float(dtype) ? field_.of_real(real_of(plain)) : field_.of_integer(plain, dtype);
}

void SymbolicArithmetic::embed(DType dtype, std::span<Word> words) const {
  for (Word& word : words) word = embedded(word, dtype);
}

Word SymbolicArithmetic::opaque(const Operation& operation, Word a, Word b) const {
  const auto [op, from, to] = operation;
  if (const auto first = evident(a, from), second = evident(b, from); first && second) {
    const Word plain = apply_plain(operation, {*first, *second});
    const double real = to_real(plain, to);
    if (!std::isfinite(real) || real == std::rint(real)) return embedded(plain, to);
  }
  if (a == kPoison || b == kPoison) return kPoison;
  if (op_info(op).commutative && a > b) std::swap(a, b);
  const auto kind = [](DType dtype) { return Word(is_float(dtype) ? DType::f32 : dtype); };
  return random(keyed(keyed(keyed(key_, Word(op) << 16 | kind(from) << 8 | kind(to)), a), b));
}

Word SymbolicArithmetic::compare(const Operation& operation, Word a, Word b) const {
  const auto [op, from, to] = operation;
  if (op == Op::ne) return field_.sub(1, compare({Op::eq, from, to}, a, b));
  const bool tests_for_special = is_infinite(std::max(a, b)) || (a == b && op != Op::lt);
  if (may_be_special_ && is_float(from) && tests_for_special && std::min(a, b) != kPoison)
    return opaque(operation, a, b);
  if (const auto result = settled(operation, a, b)) return *result;
  if (op == Op::le) return field_.sub(1, compare({Op::lt, from, to}, b, a));
  if (!is_float(from)) return opaque(operation, a, b);  // integers wrap, so a term cannot change sides
  const Word gap = top_.sub(a, b);
  return random(keyed(key_ + Word(op), op == Op::eq ? std::min(gap, top_.neg(gap)) : gap));
}

Word SymbolicArithmetic::logic(Op op, Word a, Word b) const {
  if (op == Op::bit_not) return field_.sub(1, a);
  const Word both = field_.mul(a, b);
  return op == Op::bit_and || op == Op::mul || op == Op::min ? both : field_.sub(field_.add(a, b), both);
}

Word SymbolicArithmetic::maximum(Op op, DType dtype, Word a, Word b) const {
  if (is_float(dtype)) {
    return op == Op::max ? field_.max(a, b) : field_.neg(field_.max(field_.neg(a), field_.neg(b)));
  }
  const Word identity = field_.of_integer(identity_of(op, dtype).integer, dtype);
  if (a == identity || b == identity) return a == identity ? b : a;
  // Negation wraps, so an integer minimum is no mirrored maximum. The shift keeps the two unrelated.
  const Word shift = random(Word(op));
  return field_.sub(field_.max(field_.add(a, shift), field_.add(b, shift)), shift);
}

Word SymbolicArithmetic::apply(const Operation& operation, Word a, Word b, Word c) const {
  const Op op = operation.op;
  if (is_logic(operation)) return logic(op, a, b);
  if (op_info(op).predicate) return compare(operation, a, b);
  if (op == Op::exp && level_ + 1 < kLevels) return field_.exp(a);
  if (op == Op::exp2 && level_ + 1 < kLevels) return field_.exp(is_special(a) ? a : next_.mul(a, ln2_));
  if (!obeys_laws(operation)) return opaque(operation, a, b);
  switch (op) {
    case Op::add: return field_.add(a, b);
    case Op::sub: return field_.sub(a, b);
    case Op::mul: return field_.mul(a, b);
    case Op::neg: return field_.neg(a);
    case Op::abs: return a ? field_.max(a, field_.neg(a)) : 0;
    case Op::cast: return a;
    case Op::select: break;
    default: return maximum(op, operation.from, a, b);
  }
  if (a <= 1 || b == c) return a ? b : c;
  const auto usable = [&](Word word) { return word == kPoison ? random(word) : field_.finite(word); };
  return field_.add(usable(c), field_.mul(a, field_.sub(usable(b), usable(c))));
}

// A constant factor has a sign, so an infinity stays one: a masked score can be scaled.
void SymbolicArithmetic::multiply(const Operands& operands, bool divides, std::span<Word> out) const {
  std::copy_n(operands[1].words, out.size(), out.begin());
  if (divides) field_.invert(out);
  for (size_t i = 0; i < out.size(); ++i) {
    const Word a = operands[0].words[i], b = out[i];
    const Word* factor = operands[is_infinite(a)].plain;
    if (is_infinite(std::max(a, b)) && !is_special(a & b) && a && b && factor) {
      out[i] = real_of(factor[i]) < 0 ? field_.neg(std::max(a, b)) : std::max(a, b);
    } else {
      out[i] = field_.mul(a, b);
    }
  }
}

void SymbolicArithmetic::map(const Operation& operation, const Operands& operands,
                             std::span<Word> out) const {
  const auto [op, from, to] = operation;
  if (op == Op::div || (op == Op::mul && is_float(from))) return multiply(operands, op == Op::div, out);
  if (op == Op::cast && !is_float(from) && operands[0].plain) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = field_.of_integer(operands[0].plain[i], from);
    return;
  }
  const int arity = op_info(op).arity;
  const Word *a = operands[0].words, *b = operands[arity > 1].words, *c = operands[arity - 1].words;
  const bool may_be_plain = arity == 2 && is_exact_on_reals(operation);
  for (size_t i = 0; i < out.size(); ++i) {
    const auto plain = may_be_plain ? beside_constant(operation, operands, i) : std::nullopt;
    out[i] = plain ? embedded(*plain, to) : apply(operation, a[i], b[i], c[i]);
  }
}

Word SymbolicArithmetic::fold(Op op, DType dtype, Word total, std::span<const Word> terms) const {
  if (op == Op::add && dtype != DType::boolean) return field_.sum(total, terms);
  for (Word term : terms) total = apply({op, dtype, dtype}, total, term, 0);
  return total;
}

void SymbolicArithmetic::dot(DType dtype, std::span<Word> totals, std::span<const Word> a,
                             const Word* b) const {
  for (Word& total : totals) {
    if (dtype != DType::boolean) {
      total = field_.dot(total, a.data(), b, a.size());
    } else {
      for (size_t i = 0; i < a.size(); ++i) total = logic(Op::bit_or, total, field_.mul(a[i], b[i]));
    }
    b += a.size();
  }
}

void SymbolicArithmetic::decide(const Operation& operation, const Operands& operands,
                                std::span<Word> out) const {
  const auto [op, from, to] = operation;
  const auto coin = [&](Word gap, Op kind) {
    return keyed(key_ + Word(kind), std::min(gap, top_.neg(gap))) & 1;
  };
  for (size_t i = 0; i < out.size(); ++i) {
    const Word a = operands[0].words[i];
    if (op == Op::cast || op_info(op).bit_cast) {
      const auto plain = evident(a, from);
      const Word drawn = op == Op::cast ? keyed(key_, a) % kCastRange : keyed(key_ + Word(op), a);
      out[i] = plain ? apply_plain(operation, {*plain}) : wrap(drawn, to);
      continue;
    }
    const Word b = operands[1].words[i], gap = top_.sub(a, b);
    if (const auto plain = beside_constant(operation, operands, i)) {
      out[i] = *plain;
    } else if (const auto result = settled(operation, a, b)) {
      out[i] = *result;
    } else if (op == Op::lt || op == Op::le) {
      out[i] = coin(gap, Op::lt) ^ (gap < top_.neg(gap));
    } else {
      // A test for zero is exact, since it guards divisions.
      out[i] = (a && b && coin(gap, Op::eq)) == (op == Op::eq);
    }
  }
}

}  // namespace pysuper
