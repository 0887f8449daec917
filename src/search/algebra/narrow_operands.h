// Gives a product the unit that its operands fit, wherever the program's casts and scales stand.
//
//     sum over b, k of (x[m, b, k] * s[m, b]) * (w[n, b, k] * t[n, b])
//
// is the sum over b of `s * t` times a product over k alone: a *run* of the depth. The operands of that are
// x and w as they lie in memory, so the tensor cores round nothing, and the runs are added in float32.
//
// Except under tcgen05, the FP8 tensor cores have a short accumulator. So their runs are short even where no
// scale ends them, and they serve only results of 16 bits or fewer.
//
// Such results also hide the rounding of an operand that was computed from 16-bit values, as the weights of
// an attention in float32 are. It takes the other operand's type, if it stays in that type's range.
#pragma once

#include "search/algebra/algebra.h"

namespace pysuper {

// The other forms of a variant that the architecture can run, the narrowest first.
std::vector<Variant> with_narrow_operands(const Variant& variant, const Architecture& architecture);

}  // namespace pysuper
