// What one launch must compute, before it has a schedule: stores of terms over axes.
//
// Terms are the values of a threadblock graph, hash-consed, with three differences. A sum of products is a
// `reduce` of a `mul`, and its `unit` says how far the operands may be rounded. A reduction binds its axes,
// so an axis may be both bound and free, as k is in `x[k] / sum over k of x[k]`. And a running value has the
// axes that its reduction binds. A repaired sum may have a second argument, which is added once on each
// iteration.
//
// A scan's state is like an array with the steps as its first dimension. A `state` term reads it at any
// `index`, a `last` term reads what the final step leaves, and the integer in their `scalar` says which it
// is.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/threadblock_graph.h"

namespace pysuper {

// The work does not fit one launch, or not in the way that was tried.
struct Infeasible : std::exception {
  const char* what() const noexcept override { return "the program is too large for one launch"; }
};

// The equations of one state: it is `first` before any step, and `next` after each.
struct Carried {
  Shape shape;     // with the steps first
  int state = -1;  // the term for all of it. Its first index has the one axis that counts the steps.
  int first = -1, next = -1;
  bool reversed = false;
};

inline bool reads_state(const Value& term) {
  return term.kind == ValueKind::state || term.kind == ValueKind::last;
}

class Region {
 public:
  std::vector<Buffer> buffers;
  Shape extents;  // each at least 2
  std::vector<Store> stores;
  std::map<int, Carried> carries;  // by the number in their terms

  const Value& operator[](int id) const { return values_[id]; }
  AxisSet axes(int id) const { return axes_[id]; }
  int size() const { return values_.size(); }
  double volume(AxisSet axes) const;
  int add_axis(Extent extent);

  // These simplify as they build, and return the term's id.
  int add(Value value);
  int real(double number);
  int integer(std::int64_t number, DType dtype);
  int load(int buffer, std::vector<Index> index);
  int position(const Index& index, DType dtype);
  int test(const Index& index);
  int map(Op op, std::vector<int> args);
  int cast(int id, DType dtype);
  int reduce(Op op, int arg, AxisSet over, Unit unit = Unit::scalar);

  bool is_map(int id, Op op) const { return values_[id].kind == ValueKind::map && values_[id].op == op; }
  bool is_reduce(int id, Op op) const {
    return values_[id].kind == ValueKind::reduce && values_[id].op == op;
  }
  bool is_exponential(int id) const {
    return values_[id].kind == ValueKind::map && pysuper::is_exponential(values_[id].op);
  }
  bool is_real(int id, double number) const;
  bool is_matrix_product(int id) const;  // a sum of a product whose operands each have an axis to themselves

  std::vector<int> reachable(const std::vector<int>& roots) const;  // operands first
  std::vector<int> needed_by(
      const std::vector<Store>& wanted) const;  // that too, through the states' equations
  std::vector<int> live() const;                // what the stores reach
  std::vector<int> reductions() const;          // those that are live
  std::vector<int> loads_of(int buffer) const;  // likewise
  AxisSet stored_axes() const;
  const Carried& carried(int term) const { return carries.at(values_[term].scalar.integer); }
  const Index& step_of(const Carried& carried) const { return values_[carried.state].index[0]; }
  AxisSet step_axes() const;   // that count the steps of its scans
  AxisSet state_axes() const;  // those, and the others of its states
  // By their strides in a store. Those along which it scatters may jump furthest.
  std::vector<int> slowest_first(const Store& store, AxisSet axes) const;

 private:
  int intern(Value value);
  int add_map(Value value);
  int add_reduce(Value value);
  int repeat(Op op, int id, Extent times);
  std::optional<Index> as_index(int id) const;
  std::optional<int> fold_positions(const Value& map);
  std::optional<int> fold_logic(const Value& map);

  std::deque<Value> values_;
  std::vector<AxisSet> axes_;
  std::unordered_multimap<std::size_t, int> interned_;
};

// Rebuilds terms from the leaves up. Where `replacement` gives a term, that stands in and is not looked into.
class Rewriter {
 public:
  using Rule = std::function<std::optional<int>(int)>;

  Rewriter(Region& region, Rule replacement) : region_(region), replacement_(std::move(replacement)) {}
  int operator()(int id);
  int rebuilt(int id);  // the term itself, on rewritten operands
  void rewrite_stores();

 private:
  Region& region_;
  Rule replacement_;
  std::unordered_map<int, int> done_;
};

// The live terms, with axis i replaced everywhere by `replacements[i]`, an index over `extents`.
Region remap(const Region& region, const Shape& extents, const std::vector<Index>& replacements);

// Only these stores, and the terms and axes that they need.
Region extract(const Region& region, const std::vector<Store>& stores);

std::size_t hash_of(const Region& region);

}  // namespace pysuper
