// Drops the terms of a sum that are zero because an operand is spread out, with zeros between its elements.
// That is polyphase decomposition, and covers every strided transposed convolution.
//
//     y[i] = sum over k < 3 of spread[i + k] * w[k],    where spread[2 * u] is x[u], and the rest is zero
//
// The position i is split by its remainder, as 2 * q + r, and the sum runs over the elements of x:
//
//     y[2 * q + r] = sum over j < 2 of x[q + j] * w[2 * j - r]
//
// Only w has the phase r, so this is still a matrix product, with r among its columns. A tap that w lacks
// reads zero. If no k changes the remainder, as under an even dilation, the odd phases are zero and have no
// sum at all.
//
// q and r may together overhang i at both ends. A store drops those points, and a reduction masks them.
#pragma once

#include <optional>

#include "search/region/region.h"

namespace pysuper {

constexpr const char* kDropZeroTerms = "drop the zero terms of a spread operand";

// Nothing, if no sum has such terms. The region is one from `terms_of`, whose axes are not yet arranged, and
// its first `inputs` buffers are the graph's inputs.
std::optional<Region> without_zero_terms(Region region, int inputs);

}  // namespace pysuper
