// The scalar operators. Each is defined once, by its row in ops.cpp.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ir/types.h"

namespace pysuper {

// Names the operators that some law looks into. The others follow them in the table and are opaque: the
// search never rewrites through one, and the verifier hashes it.
enum class Op : std::uint8_t {
  add,
  sub,
  mul,
  div,
  neg,
  max,
  min,
  exp,
  exp2,
  sqrt,
  abs,
  eq,
  ne,
  lt,
  le,
  bit_and,
  bit_or,
  bit_not,
  select,
  cast
};

struct OpInfo {
  const char* name;
  int arity;
  double (*real)(const double*) = nullptr;                        // null: takes no floats
  std::int64_t (*integer)(const std::int64_t*, DType) = nullptr;  // null: takes only floats; not yet wrapped
  const char* cuda_real = "";                                     // {0}, {1} and {2} are the operands
  const char* cuda_integer = "";
  int instructions = 1;
  int special = 0;  // how many of those run on the special-function pipe
  bool commutative = false;
  bool predicate = false;  // the result is boolean
  bool bit_cast = false;   // it takes a float and gives a uint32, or the reverse
  // For each operand, what the gradient g of the result y gives it: NumPy expressions over g, y and the
  // operands a, b and c, with semicolons between. Null: it has no rule.
  const char* derivative = nullptr;

  // Of any but a cast, whose node says.
  DType result(DType operand) const {
    return predicate ? DType::boolean : !bit_cast ? operand : is_float(operand) ? DType::u32 : DType::f32;
  }
};

std::span<const OpInfo> op_table();
inline const OpInfo& op_info(Op op) { return op_table()[static_cast<int>(op)]; }
Op op_named(const std::string& name);

inline bool is_exponential(Op op) { return op == Op::exp || op == Op::exp2; }

// add, mul, max and min reduce.
bool is_reduction(Op op);
Scalar identity_of(Op op, DType dtype);

// Raises unless values that meet in one element can be combined so. The result must not depend on their
// order.
void check_combiner(Op op, DType dtype);

}  // namespace pysuper
