// The meaning of a sort, for one row of words. Each function replaces the row by its result at each rank.
#pragma once

#include "eval/symbolic.h"
#include "ir/threadblock_graph.h"

namespace pysuper {

void sort_plain(ValueKind kind, DType dtype, std::span<Word> row);

// Plain positions for elements of a field, which have no order of their own: it is arbitrary but repeatable.
void order_field_elements(std::span<Word> row);

// From elements of the first field to hashes on some level. A sort's are the same for any order of the row.
void hash_sorted(ValueKind kind, const SymbolicArithmetic& level, std::span<Word> row);

}  // namespace pysuper
