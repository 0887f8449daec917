#include "search/partition/recomputation.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace pysuper {
namespace {

constexpr double kCheapGrowth = 2;      // of a product over its operands
constexpr double kCheapestDepth = 512;  // past this, one block cannot hold the sums of a second product
constexpr int kLongestGap = 12;         // sums of the program between two that share a pass

// The dimensions of a node that run along each operand's own side of a product.
struct ProductSides {
  AxisSet rows = 0, columns = 0;
};

ProductSides sides_of(const Node& product) {
  AxisSet own[2]{};
  for (size_t dim = 0; dim < product.shape.size(); ++dim) {
    for (int side : {0, 1}) {
      if (product.shape[dim] > 1 && !std::ranges::count(product.labels[1 - side], product.labels[2][dim]))
        own[side] |= bit(dim);
    }
  }
  return {std::min(own[0], own[1]), std::max(own[0], own[1])};
}

double elements_along(const Shape& shape, AxisSet dims) {
  double count = 1;
  for (int dim : members(dims)) count *= shape[dim];
  return count;
}

// The dimensions of an operand that a reduction or a contraction sums.
AxisSet summed_dims(const Node& sum, int side) {
  if (sum.kind == NodeKind::reduce) return set_of(sum.dims);
  AxisSet dims = 0;
  for (size_t dim = 0; dim < sum.labels[side].size(); ++dim)
    dims |= std::ranges::count(sum.labels[2], sum.labels[side][dim]) ? 0 : bit(dim);
  return dims;
}

bool is_summation(const Node& node) {
  return node.kind == NodeKind::reduce || node.kind == NodeKind::contract;
}

class RecomputableFinder {
 public:
  explicit RecomputableFinder(const ScopedGraph& scoped)
      : scoped_(scoped), graph_(scoped.graph), marks_(graph_.nodes().size()), leader_(marks_.size()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  std::vector<Recomputable> run() {
    for (int id = 0, sums = 0; id < int(marks_.size()); ++id) {
      marks_[id].sums_before = sums;
      sums += is_summation(graph_.node(id));
      mark(id);
    }
    std::map<int, Family> families;
    for (int id = 0; id < int(marks_.size()); ++id) collect(id, families);
    std::vector<Recomputable> found;
    for (auto& [leader, family] : families) {
      if (family.is_barred || !family.feeds_a_product || family.found.passes.size() < 2) continue;
      found.push_back(std::move(family.found));
    }
    return found;
  }

 private:
  struct Marks {
    bool is_member = false;    // of a family
    bool has_own_sum = false;  // each of its elements needs another element of some sum
    bool is_uniform = false;   // all its elements are one constant
    int sums_before = 0;
    ProductSides sides;
  };

  struct Family {
    Recomputable found;
    std::map<std::pair<bool, bool>, int> last_pass;  // by whether it sums the rows and the columns
    bool is_barred = false, feeds_a_product = false;
  };

  int leader_of(int id) { return leader_[id] == id ? id : leader_[id] = leader_of(leader_[id]); }

  double depth_of(const Node& product) const {
    return elements_along(graph_.node(product.args[0]).shape, summed_dims(product, 0));
  }

  // A product's size over that of its operands.
  double growth_of(const Node& product) const {
    const ProductSides sides = sides_of(product);
    const double rows = elements_along(product.shape, sides.rows);
    const double columns = elements_along(product.shape, sides.columns);
    return rows * columns / ((rows + columns) * depth_of(product));
  }

  bool keeps_elements(const Node& node) const {
    return node.kind == NodeKind::map ||
           (node.kind == NodeKind::view && !graph_.pads(node) &&
            element_count(node.shape) == element_count(graph_.node(node.args[0]).shape));
  }

  void mark(int id) {
    const Node& node = graph_.node(id);
    Marks& own = marks_[id];
    own.has_own_sum = is_summation(node);
    own.is_uniform = node.kind == NodeKind::scalar;
    if (is_matrix_product(graph_, node) && is_float(node.dtype) && element_count(node.shape) > 0 &&
        growth_of(node) >= 1) {
      own.is_member = true;
      own.sides = sides_of(node);
    }
    if (!keeps_elements(node)) return;
    own.is_uniform = std::ranges::all_of(node.args, [&](int arg) { return marks_[arg].is_uniform; });
    for (int arg : node.args) {
      own.has_own_sum |= marks_[arg].has_own_sum;
      if (!marks_[arg].is_member) continue;
      leader_[leader_of(arg)] = id;
      own.is_member = true;
      own.sides = marks_[arg].sides;
    }
    if (node.kind != NodeKind::view) return;
    for (AxisSet* side : {&own.sides.rows, &own.sides.columns}) {
      const std::vector<int> dims = members(std::exchange(*side, 0));
      for (int dim : dims) *side |= node.index[dim].axes();
    }
  }

  // A product that is computed twice may differ in its last bits, so it would not equal its own maximum.
  bool compares_with_data(const Node& node) const {
    const auto is_data = [&](int arg) { return is_float(graph_.node(arg).dtype) && !marks_[arg].is_uniform; };
    return node.kind == NodeKind::map && node.dtype == DType::boolean &&
           std::ranges::count_if(node.args, is_data) > 1;
  }

  void collect(int id, std::map<int, Family>& families) {
    const Node& node = graph_.node(id);
    const bool is_member = marks_[id].is_member;
    if (is_member) {
      Family& family = families[leader_of(id)];
      family.found.nodes.push_back(id);
      const auto is_stored_anyway = [&](int arg) {
        return !marks_[arg].is_member && marks_[arg].has_own_sum;
      };
      family.is_barred |= scoped_.scope[id] != kNoScope || compares_with_data(node) ||
                          (node.kind == NodeKind::map && std::ranges::any_of(node.args, is_stored_anyway));
      if (node.kind != NodeKind::contract) return;
      add_product(node, family.found);
    }
    for (int side = 0; side < int(node.args.size()); ++side) {
      if (!marks_[node.args[side]].is_member) continue;
      Family& family = families[leader_of(node.args[side])];
      if (is_summation(node) && !is_member && scoped_.scope[id] == kNoScope) {
        add_reader(id, side, family);
      } else {
        family.is_barred = true;
      }
    }
  }

  void add_product(const Node& product, Recomputable& found) const {
    found.bytes += double(element_count(product.shape)) * size_of(product.dtype);
    found.is_cheap &= growth_of(product) >= kCheapGrowth && depth_of(product) <= kCheapestDepth;
    for (Extent extent : product.shape) hash_into(found.kind, extent);
    hash_into(found.kind, std::size_t(depth_of(product)));
  }

  void add_reader(int id, int side, Family& family) const {
    const Node& sum = graph_.node(id);
    const ProductSides sides = marks_[sum.args[side]].sides;
    const AxisSet summed = summed_dims(sum, side);
    std::vector<std::vector<int>>& passes = family.found.passes;
    const auto [at, is_new] = family.last_pass.try_emplace({summed & sides.rows, summed & sides.columns});
    if (is_new || marks_[id].sums_before - marks_[passes[at->second].back()].sums_before > kLongestGap) {
      at->second = passes.size();
      passes.emplace_back();
    }
    passes[at->second].push_back(id);
    family.feeds_a_product |= is_matrix_product(graph_, sum);
  }

  const ScopedGraph& scoped_;
  const KNGraph& graph_;
  std::vector<Marks> marks_;
  std::vector<int> leader_;  // of each family, as in union-find
};

}  // namespace

std::vector<Recomputable> find_recomputable(const ScopedGraph& scoped) {
  std::vector<Recomputable> found = RecomputableFinder(scoped).run();
  std::erase_if(found,
                [&](const Recomputable& each) {  // a scan's step is computed wherever it is needed anyway
                  const auto is_in_step = [&](int id) { return scoped.graph.is_in_step(id); };
                  return std::ranges::any_of(
                      each.passes, [&](const auto& pass) { return std::ranges::any_of(pass, is_in_step); });
                });
  return found;
}

bool is_matrix_product(const KNGraph& graph, const Node& node) {
  if (node.kind != NodeKind::contract) return false;
  const auto has_own_axis = [&](int side) {
    const Shape& shape = graph.node(node.args[side]).shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] > 1 && !std::ranges::count(node.labels[1 - side], node.labels[side][dim])) return true;
    }
    return false;
  };
  return has_own_axis(0) && has_own_axis(1);
}

}  // namespace pysuper
