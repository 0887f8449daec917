// The normal form: a sum of terms, each an exact rational times a monomial.
//
//     (x + y) @ w - y @ w     is     1 * sum over k of {x[m, k], w[k, n]}
//
// Like terms are merged, whatever their summed axes are called, and a factor cancels against itself. A
// divisor that is a sum stays one factor.
#pragma once

#include "ir/kernel_graph.h"
#include "search/algebra/monomial.h"

namespace pysuper {

struct Rational {
  std::int64_t numerator = 1, denominator = 1;  // in lowest terms; the denominator is positive
};

struct Term {
  Rational coefficient;
  Monomial monomial;
};

using Polynomial = std::vector<Term>;

// What products and sums are distributed over. Whatever they are not stays one factor.
enum class Distribution {
  none,
  additions,  // not over a difference, whose terms may cancel, unless one of them is a matrix product
  all         // and only then do opposite terms and factors cancel
};

// Throws Infeasible if it has too many terms, or a coefficient overflows.
Polynomial normal_form(Region& region, int term, Distribution distribution);

// The same for any two graphs whose outputs have the same normal forms, down through every operator.
std::size_t fingerprint(const KNGraph& graph);

struct Rebuilt {
  int term;
  bool factored = false;
};

// Takes common factors out of pairs of terms wherever that saves work, and builds each monomial at its
// cheapest.
Rebuilt cheapest_term(Region& region, Polynomial polynomial);

}  // namespace pysuper
