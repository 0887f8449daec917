#include "ir/ops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/error.h"
#include "ir/rounding.h"

namespace pysuper {
namespace {

using Int = std::int64_t;
using Bits = std::uint64_t;

bool less(Int a, Int b, DType dtype) { return dtype == DType::u64 ? Bits(a) < Bits(b) : a < b; }

Int floor_quotient(Int a, Int b, DType dtype) {
  if (b == 0) return 0;  // as in NumPy
  if (dtype == DType::u64) return Bits(a) / Bits(b);
  if (b == -1) return -Bits(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

Int floor_remainder(Int a, Int b, DType dtype) {
  return b == 0 ? 0 : Bits(a) - Bits(b) * Bits(floor_quotient(a, b, dtype));
}

double floor_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient that goes with that remainder. Rounding `a / b` first would make 1 // 0.1 ten.
double floor_quotient(double a, double b) {
  return b == 0 ? a / b
                : std::nearbyint((a - std::fmod(a, b)) / b) - (std::fmod(a, b) != floor_remainder(a, b));
}

Int shift_right(Int a, Int by, DType dtype) {
  if (Bits(by) >= 64) return is_signed(dtype) && a < 0 ? -1 : 0;
  return dtype == DType::u64 ? Int(Bits(a) >> by) : a >> by;
}

// A float16 times 2^-112 is a float32 with the same exponent field and fraction, even if it is subnormal.
double bits_of_float16(double real) {
  if (std::isnan(real)) return 0x7fff;
  const float size = std::abs(round_to(kFloat16, real)) * 0x1p-112;
  return std::signbit(real) << 15 | (std::bit_cast<std::uint32_t>(size) >> 13 & 0x7fff);
}

double float16_of_bits(Int bits) {
  const std::uint32_t rest = (bits & 0x7fff) << 13;
  const bool is_special = (bits & 0x7c00) == 0x7c00;
  const double size = std::bit_cast<float>(is_special ? rest | 0x7f800000 : rest) * 0x1p112;
  return bits & 0x8000 ? -size : size;
}

// Word `place` of the key's Philox4x32-10 stream.
Int philox_word(Bits key, Bits place) {
  using Word = std::uint32_t;
  std::array<Word, 4> words{Word(place >> 2), Word(place >> 34), 0, 0};
  Word low = key, high = key >> 32;
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9, high += 0xbb67ae85) {
    const Bits first = words[0] * Bits(0xd2511f53), second = words[2] * Bits(0xcd9e8d57);
    words = {Word(second >> 32) ^ words[1] ^ low, Word(second), Word(first >> 32) ^ words[3] ^ high,
             Word(first)};
  }
  return words[place & 3];
}

double e2m1_of_bits(Int bits) {
  constexpr double kSizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return bits & 8 ? -kSizes[bits & 7] : kSizes[bits & 7];
}

#define REAL(value) [](const double* x) -> double { return value; }
#define INTEGER(value) [](const Int* x, [[maybe_unused]] DType dtype) -> Int { return value; }

// The first rows are in the order of `Op`.
// It saturates, and NaN gives zero.
double round_to_e2m1(double x) {
  constexpr FloatFormat kE2M1{1, 1, 6};
  return std::isnan(x) ? 0 : round_to(kE2M1, std::clamp(x, -kE2M1.largest, kE2M1.largest));
}

// Ties go upward. What is not positive, or overflows, gives NaN.
double round_to_e8m0(double x) {
  constexpr FloatFormat kE8M0{0, 0x1p-127, 0x1p127};
  const double rounded = round_to(kE8M0, std::max(x, kE8M0.least_normal));
  return x > 0 && std::isfinite(rounded) ? rounded : NAN;
}

// clang-format off
constexpr OpInfo kOps[] = {
    {.name = "add", .arity = 2, .real = REAL(x[0] + x[1]), .integer = INTEGER(Bits(x[0]) + Bits(x[1])),
     .cuda_real = "{0} + {1}", .cuda_integer = "ps::add({0}, {1})", .commutative = true,
     .derivative = "g; g"},
    {.name = "sub", .arity = 2, .real = REAL(x[0] - x[1]), .integer = INTEGER(Bits(x[0]) - Bits(x[1])),
     .cuda_real = "{0} - {1}", .cuda_integer = "ps::sub({0}, {1})", .derivative = "g; -g"},
    {.name = "mul", .arity = 2, .real = REAL(x[0] * x[1]), .integer = INTEGER(Bits(x[0]) * Bits(x[1])),
     .cuda_real = "{0} * {1}", .cuda_integer = "ps::mul({0}, {1})", .commutative = true,
     .derivative = "g * b; g * a"},
    {.name = "div", .arity = 2, .real = REAL(x[0] / x[1]), .cuda_real = "ps::div({0}, {1})",
     .instructions = 2, .special = 1, .derivative = "g / b; -(g * y) / b"},
    {.name = "neg", .arity = 1, .real = REAL(-x[0]), .integer = INTEGER(-Bits(x[0])), .cuda_real = "-{0}",
     .cuda_integer = "ps::neg({0})", .derivative = "-g"},
    {.name = "max", .arity = 2, .real = REAL(x[0] > x[1] || std::isnan(x[0]) ? x[0] : x[1]),
     .integer = INTEGER(less(x[0], x[1], dtype) ? x[1] : x[0]), .cuda_real = "ps::max({0}, {1})",
     .cuda_integer = "ps::max({0}, {1})", .commutative = true,
     .derivative = "select(a < b, 0, select(a == b, g * 0.5, g)); "
                   "select(b < a, 0, select(a == b, g * 0.5, g))"},
    {.name = "min", .arity = 2, .real = REAL(x[0] < x[1] || std::isnan(x[0]) ? x[0] : x[1]),
     .integer = INTEGER(less(x[0], x[1], dtype) ? x[0] : x[1]), .cuda_real = "ps::min({0}, {1})",
     .cuda_integer = "ps::min({0}, {1})", .commutative = true,
     .derivative = "select(b < a, 0, select(a == b, g * 0.5, g)); "
                   "select(a < b, 0, select(a == b, g * 0.5, g))"},
    {.name = "exp", .arity = 1, .real = REAL(std::exp(x[0])), .cuda_real = "ps::exp({0})", .instructions = 2,
     .special = 1, .derivative = "g * y"},
    {.name = "exp2", .arity = 1, .real = REAL(std::exp2(x[0])), .cuda_real = "ps::exp2({0})",
     .instructions = 2, .special = 1, .derivative = "g * y * 0.6931471805599453"},
    {.name = "sqrt", .arity = 1, .real = REAL(std::sqrt(x[0])), .cuda_real = "ps::sqrt({0})", .special = 1,
     .derivative = "g * 0.5 / y"},
    {.name = "abs", .arity = 1, .real = REAL(std::abs(x[0])),
     .integer = INTEGER(less(x[0], 0, dtype) ? -Bits(x[0]) : x[0]), .cuda_real = "fabsf({0})",
     .cuda_integer = "ps::abs({0})", .derivative = "select(a < 0, -g, select(0 < a, g, 0))"},
    {.name = "eq", .arity = 2, .real = REAL(x[0] == x[1]), .integer = INTEGER(x[0] == x[1]),
     .cuda_real = "{0} == {1}", .cuda_integer = "{0} == {1}", .commutative = true, .predicate = true},
    {.name = "ne", .arity = 2, .real = REAL(x[0] != x[1]), .integer = INTEGER(x[0] != x[1]),
     .cuda_real = "{0} != {1}", .cuda_integer = "{0} != {1}", .commutative = true, .predicate = true},
    {.name = "lt", .arity = 2, .real = REAL(x[0] < x[1]), .integer = INTEGER(less(x[0], x[1], dtype)),
     .cuda_real = "{0} < {1}", .cuda_integer = "{0} < {1}", .predicate = true},
    {.name = "le", .arity = 2, .real = REAL(x[0] <= x[1]), .integer = INTEGER(!less(x[1], x[0], dtype)),
     .cuda_real = "{0} <= {1}", .cuda_integer = "{0} <= {1}", .predicate = true},
    {.name = "and", .arity = 2, .integer = INTEGER(x[0] & x[1]), .cuda_integer = "{0} & {1}",
     .commutative = true},
    {.name = "or", .arity = 2, .integer = INTEGER(x[0] | x[1]), .cuda_integer = "{0} | {1}",
     .commutative = true},
    {.name = "not", .arity = 1, .integer = INTEGER(dtype == DType::boolean ? !x[0] : ~x[0]),
     .cuda_integer = "ps::invert({0})"},
    {.name = "select", .arity = 3, .real = REAL(x[0] ? x[1] : x[2]), .integer = INTEGER(x[0] ? x[1] : x[2]),
     .cuda_real = "{0} ? {1} : {2}", .cuda_integer = "{0} ? {1} : {2}",
     .derivative = "0; select(a, g, 0); select(a, 0, g)"},
    {.name = "cast", .arity = 1, .real = REAL(x[0]), .integer = INTEGER(x[0]), .cuda_real = "{0}",
     .cuda_integer = "{0}", .derivative = "g"},

    {.name = "xor", .arity = 2, .integer = INTEGER(x[0] ^ x[1]), .cuda_integer = "{0} ^ {1}",
     .commutative = true},
    {.name = "shl", .arity = 2, .integer = INTEGER(Bits(x[1]) >= 64 ? 0 : Bits(x[0]) << x[1]),
     .cuda_integer = "ps::shl({0}, {1})"},
    {.name = "shr", .arity = 2, .integer = INTEGER(shift_right(x[0], x[1], dtype)),
     .cuda_integer = "ps::shr({0}, {1})"},
    {.name = "floordiv", .arity = 2, .real = REAL(floor_quotient(x[0], x[1])),
     .integer = INTEGER(floor_quotient(x[0], x[1], dtype)), .cuda_real = "ps::floordiv({0}, {1})",
     .cuda_integer = "ps::floordiv({0}, {1})", .instructions = 8, .derivative = "0; 0"},
    {.name = "mod", .arity = 2, .real = REAL(floor_remainder(x[0], x[1])),
     .integer = INTEGER(floor_remainder(x[0], x[1], dtype)), .cuda_real = "ps::mod({0}, {1})",
     .cuda_integer = "ps::mod({0}, {1})", .instructions = 10, .derivative = "g; -g * floordiv(a, b)"},
    {.name = "has_bit", .arity = 2, .integer = INTEGER(Bits(x[1]) < 64 && x[0] >> x[1] & 1),
     .cuda_integer = "ps::has_bit({0}, {1})", .predicate = true},
    // The first operand. The second is how many positions that usually leaves to a loop that it limits.
    {.name = "expect", .arity = 2, .integer = INTEGER(x[0]), .cuda_integer = "{0}", .instructions = 0},
    {.name = "pow", .arity = 2, .real = REAL(std::pow(x[0], x[1])), .cuda_real = "powf({0}, {1})",
     .instructions = 60, .special = 2,
     .derivative = "select(b == 0, 0, g * b * pow(a, b - 1)); "
                   "select((a == 0) & (0 <= b), 0, g * y * log(a))"},
    {.name = "log", .arity = 1, .real = REAL(std::log(x[0])), .cuda_real = "ps::log({0})", .instructions = 2,
     .special = 1, .derivative = "g / a"},
    {.name = "log2", .arity = 1, .real = REAL(std::log2(x[0])), .cuda_real = "log2f({0})",
     .instructions = 22, .derivative = "g / a * 1.4426950408889634"},
    {.name = "log1p", .arity = 1, .real = REAL(std::log1p(x[0])), .cuda_real = "log1pf({0})",
     .instructions = 25, .derivative = "g / (a + 1)"},
    {.name = "expm1", .arity = 1, .real = REAL(std::expm1(x[0])), .cuda_real = "expm1f({0})",
     .instructions = 22, .special = 1, .derivative = "g * (y + 1)"},
    {.name = "tanh", .arity = 1, .real = REAL(std::tanh(x[0])), .cuda_real = "ps::tanh({0})",
     .instructions = 3, .special = 1, .derivative = "g * (1 - y * y)"},
    {.name = "erf", .arity = 1, .real = REAL(std::erf(x[0])), .cuda_real = "erff({0})", .instructions = 22,
     .special = 1, .derivative = "g * exp(-(a * a)) * 1.1283791670955126"},
    {.name = "erfc", .arity = 1, .real = REAL(std::erfc(x[0])), .cuda_real = "erfcf({0})",
     .instructions = 45, .special = 2, .derivative = "g * exp(-(a * a)) * -1.1283791670955126"},
    {.name = "sin", .arity = 1, .real = REAL(std::sin(x[0])), .cuda_real = "ps::sin({0})",
     .instructions = 12, .special = 1, .derivative = "g * cos(a)"},
    {.name = "cos", .arity = 1, .real = REAL(std::cos(x[0])), .cuda_real = "ps::cos({0})",
     .instructions = 12, .special = 1, .derivative = "-g * sin(a)"},
    {.name = "atan2", .arity = 2, .real = REAL(std::atan2(x[0], x[1])), .cuda_real = "atan2f({0}, {1})",
     .instructions = 40, .special = 2, .derivative = "g * b / (a * a + b * b); -g * a / (a * a + b * b)"},
    {.name = "floor", .arity = 1, .real = REAL(std::floor(x[0])), .cuda_real = "floorf({0})", .special = 1,
     .derivative = "0"},
    {.name = "ceil", .arity = 1, .real = REAL(std::ceil(x[0])), .cuda_real = "ceilf({0})", .special = 1,
     .derivative = "0"},
    {.name = "trunc", .arity = 1, .real = REAL(std::trunc(x[0])), .cuda_real = "truncf({0})", .special = 1,
     .derivative = "0"},
    {.name = "rint", .arity = 1, .real = REAL(std::nearbyint(x[0])), .cuda_real = "rintf({0})", .special = 1,
     .derivative = "0"},
    {.name = "round_e4m3", .arity = 1, .real = REAL(round_to_e4m3(x[0])),
     .cuda_real = "ps::round_e4m3({0})", .instructions = 7, .derivative = "g"},
    {.name = "round_e5m2", .arity = 1, .real = REAL(round_to(kE5M2, x[0])),
     .cuda_real = "ps::round_e5m2({0})", .instructions = 8, .derivative = "g"},
    {.name = "round_f16", .arity = 1, .real = REAL(round_to(kFloat16, x[0])),
     .cuda_real = "ps::round_f16({0})", .instructions = 2, .derivative = "g"},
    {.name = "round_bf16", .arity = 1, .real = REAL(round_to(kBFloat16, x[0])),
     .cuda_real = "ps::round_bf16({0})", .instructions = 2, .derivative = "g"},
    {.name = "round_f32", .arity = 1, .real = REAL(round_to(kFloat32, x[0])), .cuda_real = "{0}",
     .instructions = 0, .derivative = "g"},
    {.name = "log10", .arity = 1, .real = REAL(std::log10(x[0])), .cuda_real = "ps::log10({0})",
     .instructions = 30, .special = 2, .derivative = "g / a * 0.4342944819032518"},
    {.name = "cbrt", .arity = 1, .real = REAL(std::cbrt(x[0])), .cuda_real = "cbrtf({0})",
     .instructions = 14, .special = 2, .derivative = "g / (3 * y * y)"},
    // One that gives a float gives the bits of that as a double.
    {.name = "to_bits", .arity = 1, .real = REAL(std::bit_cast<std::uint32_t>(float(round_to(kFloat32, x[0])))),
     .cuda_real = "__float_as_uint({0})", .instructions = 0, .bit_cast = true},
    {.name = "to_bits_f16", .arity = 1, .real = REAL(bits_of_float16(x[0])),
     .cuda_real = "ps::to_bits_f16({0})", .bit_cast = true},
    {.name = "from_bits", .arity = 1,
     .integer = INTEGER(std::bit_cast<Int>(double(std::bit_cast<float>(std::uint32_t(x[0]))))),
     .cuda_integer = "__uint_as_float({0})", .instructions = 0, .bit_cast = true},
    {.name = "from_bits_f16", .arity = 1, .integer = INTEGER(std::bit_cast<Int>(float16_of_bits(x[0]))),
     .cuda_integer = "ps::from_bits_f16({0})", .bit_cast = true},
    // Its operand, kept in device memory. The partitioner cuts there, so no stage has one.
    {.name = "stored", .arity = 1, .real = REAL(x[0]), .integer = INTEGER(x[0]), .cuda_real = "{0}",
     .cuda_integer = "{0}", .instructions = 0, .derivative = "g"},
    {.name = "round_e2m1", .arity = 1, .real = REAL(round_to_e2m1(x[0])),
     .cuda_real = "ps::round_e2m1({0})", .instructions = 8, .derivative = "g"},
    {.name = "round_e8m0", .arity = 1, .real = REAL(round_to_e8m0(x[0])),
     .cuda_real = "ps::round_e8m0({0})", .instructions = 9, .derivative = "g"},
    {.name = "philox", .arity = 2, .integer = INTEGER(philox_word(x[0], x[1])),
     .cuda_integer = "ps::philox({0}, {1})", .instructions = 16},
    // These marks equal their first operand, and say only where its gradient goes. The search sees none.
    {.name = "detach", .arity = 1, .real = REAL(x[0]), .integer = INTEGER(x[0]), .cuda_real = "{0}",
     .cuda_integer = "{0}", .instructions = 0, .derivative = "0"},
    {.name = "surrogate", .arity = 2, .real = REAL(x[0]), .integer = INTEGER(x[0]), .cuda_real = "{0}",
     .cuda_integer = "{0}", .instructions = 0, .derivative = "0; g"},
    {.name = "opaque", .arity = 1, .real = REAL(x[0]), .integer = INTEGER(x[0]), .cuda_real = "{0}",
     .cuda_integer = "{0}", .instructions = 0},
    // Of the four lowest bits.
    {.name = "from_bits_e2m1", .arity = 1, .integer = INTEGER(std::bit_cast<Int>(e2m1_of_bits(x[0]))),
     .cuda_integer = "ps::widen_e2m1({0} & 15)", .instructions = 5, .bit_cast = true},
};
// clang-format on

}  // namespace

std::span<const OpInfo> op_table() { return kOps; }

Op op_named(const std::string& name) {
  for (const OpInfo& each : kOps) {
    if (name == each.name) return static_cast<Op>(&each - kOps);
  }
  fail("unknown operator '", name, "'");
}

bool is_reduction(Op op) { return op == Op::add || op == Op::mul || op == Op::max || op == Op::min; }

void check_combiner(Op op, DType dtype) {
  require(op == Op::add || op == Op::max || op == Op::min, "a combiner is add, max or min, not ",
          op_info(op).name);
  require(!is_float(dtype) && size_of(dtype) >= 4, "a combiner takes integers of 32 or 64 bits, not ",
          dtype_name(dtype));
}

Scalar identity_of(Op op, DType dtype) {
  if (op == Op::add) return {};
  if (is_float(dtype)) return {.real = op == Op::mul ? 1 : op == Op::max ? -INFINITY : INFINITY};
  if (op == Op::mul) return {.integer = 1};
  const Bits lowest = is_signed(dtype) ? Bits(1) << (8 * size_of(dtype) - 1) : 0;
  return {.integer = wrap(op == Op::max ? lowest : lowest - 1, dtype)};
}

}  // namespace pysuper
