// Which of an SM's pipes an operator runs on.
//
// Multiply-adds have the widest. The integer pipe also takes comparisons, selects and extrema, of floats too.
// The special function units also convert between integers and floats.
#pragma once

#include "search/cost/features.h"

namespace pysuper {

// For a map of so many `instructions`, whose last operand has the dtype `from`.
Instructions on_pipes(const Value& map, DType from, double instructions);

}  // namespace pysuper
