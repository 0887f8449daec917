#include "eval/sorting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pysuper {
namespace {

template <class Less>
void sort_by(ValueKind kind, std::span<Word> row, Less less) {
  if (kind == ValueKind::sort) return void(std::ranges::stable_sort(row, less));
  Words positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, less, [&](Word position) { return row[position]; });
  std::ranges::copy(positions, row.begin());
}

}  // namespace

void sort_plain(ValueKind kind, DType dtype, std::span<Word> row) {
  sort_by(kind, row, [&](Word a, Word b) {
    if (!is_float(dtype)) return dtype == DType::u64 ? a < b : Extent(a) < Extent(b);
    return real_of(a) < real_of(b) || (std::isnan(real_of(b)) && !std::isnan(real_of(a)));
  });
}

void order_field_elements(std::span<Word> row) {
  sort_by(ValueKind::argsort, row, [](Word a, Word b) { return a != kPoison && (a < b || b == kPoison); });
}

// NaN comes last and changes no earlier rank, so a row may be padded with it.
void hash_sorted(ValueKind kind, const SymbolicArithmetic& level, std::span<Word> row) {
  const bool gives_values = kind == ValueKind::sort;
  Word digest = Word(kind), numbers = 0;
  for (size_t at = 0; at < row.size(); ++at) {
    if (row[at] == kPoison) continue;
    digest += keyed(scramble(row[at]), gives_values ? 0 : at);
    ++numbers;
  }
  for (size_t rank = 0; rank < row.size(); ++rank)
    row[rank] = gives_values && rank >= numbers ? kPoison : level.random(keyed(digest, rank));
}

}  // namespace pysuper
