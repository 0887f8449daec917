// Puts float32 products on the tensor cores, as 3xTF32.
//
// Each operand is the sum of a high and a low TF32, which have float32's range and between them 22 of its 24
// bits. Three products then stand for one:
//
//     a * b  =  a_low * b_high + a_high * b_low + a_high * b_high
//
// The tensor cores truncate their sums, which over a long depth is a bias. So they sum only one instruction's
// terms, and those sums are added up outside them (src/device/mma.cuh).
#pragma once

#include "search/algebra/algebra.h"

namespace pysuper {

// Nothing, if the architecture cannot do that, or the variant has no product that is worth it.
std::optional<Variant> with_split_operands(const Variant& variant, const Architecture& architecture);

}  // namespace pysuper
