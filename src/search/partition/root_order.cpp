// Puts the fusion roots in order. A stage is a run of them, so the order decides what can be fused.
#include <algorithm>
#include <map>
#include <span>

#include "search/partition/fusion_roots.h"

namespace pysuper {

// A product whose one use is to be added to a later one.
bool FusionRoots::is_early_addend(int node) const {
  const auto is_product = [&](int id) {
    const int anchor = latest_anchor_[id];
    return anchor >= 0 && is_matrix_product(graph_, graph_.node(anchor)) &&
           element_count(graph_.node(anchor).shape) == element_count(graph_.node(node).shape);
  };
  if (users_[node].size() != 1 || users_[node][0] < 0 || !is_product(node)) return false;
  const int user = users_[node][0];
  return graph_.node(user).kind == NodeKind::map && graph_.node(user).op == Op::add &&
         latest_anchor_[user] > latest_anchor_[node] && is_product(user) &&
         !reads_recomputed(latest_anchor_[node]);
}

// When each node can be computed: after its last anchor. A composite counts as one anchor.
std::vector<int> FusionRoots::ready_times() const {
  std::vector<int> last_of_scope(scoped_.composites.size());
  for (size_t id = 0; id < users_.size(); ++id) {
    if (scoped_.scope[id] != kNoScope) last_of_scope[scoped_.scope[id]] = id;
  }
  std::vector<int> ready = latest_anchor_;
  for (size_t id = 0; id < users_.size(); ++id) {
    if (scoped_.scope[id] != kNoScope) ready[id] = last_of_scope[scoped_.scope[id]];
    for (int arg : graph_.node(id).args) ready[id] = std::max(ready[id], ready[arg]);
  }
  return ready;
}

// The last product that reads the same array as a final sum does, or -1.
int FusionRoots::product_beside(int node) const {
  int sum = latest_anchor_[node], last = -1;
  if (sum < 0 || !is_final_sum(sum)) return -1;
  int source = graph_.node(sum).args[0];
  while (only_moves(graph_.node(source))) source = graph_.node(source).args[0];
  for (int id : recomputed_[source] ? std::vector<int>{} : readers_of(source)) {
    if (is_matrix_product(graph_, graph_.node(id))) last = std::max(last, id);
  }
  return last;
}

bool FusionRoots::reads_recomputed(int node) const {
  return !recomputed_[node] &&
         std::ranges::any_of(graph_.node(node).args, [&](int arg) { return recomputed_[arg]; });
}

// Anchors keep the program's order, and an output follows its last anchor. But a final sum follows the
// product that loads its terms, and the sums of a pass's results follow that pass.
void FusionRoots::sort_goals(std::vector<int>& goals) const {
  std::vector<int> last_product;  // or other sum of a pass, that each node needs
  for (int id = 0; id < int(users_.size()); ++id) {
    int last = is_matrix_product(graph_, graph_.node(id)) || reads_recomputed(id) ? id : -1;
    for (int arg : graph_.node(id).args) last = std::max(last, last_product[arg]);
    last_product.push_back(last);
  }
  const std::vector<int> ready = ready_times();
  std::ranges::stable_sort(goals, {}, [&](int id) -> std::pair<int, int> {
    if (!may_reorder_) return {ready[id], -1};
    if (const int product = product_beside(id); product > ready[id]) return {product, ready[id]};
    const int last = last_product[id];
    const bool follows_a_pass = last >= 0 && last < ready[id] && reads_recomputed(last);
    return follows_a_pass ? std::pair(last, ready[id]) : std::pair(ready[id], -1);
  });
}

// The roots that do not wait for their first user, as an operand or an early addend does. Where one product
// gives several operands, they follow it instead, and can be its epilogue.
std::vector<int> FusionRoots::goals() const {
  const auto product_under = [&](int id) {
    const int anchor = optional_[id] ? latest_anchor_[id] : -1;
    const bool is_epilogue = anchor >= 0 && is_matrix_product(graph_, graph_.node(anchor)) &&
                             graph_.node(anchor).shape == graph_.node(id).shape;
    return is_epilogue ? anchor : -1;
  };
  std::map<int, int> epilogues;
  for (size_t id = 0; id < users_.size(); ++id) epilogues[product_under(id)] += product_under(id) >= 0;
  std::vector<int> wanted;
  for (size_t id = 0; id < users_.size(); ++id) {
    if (may_reorder_ && is_early_addend(id)) continue;
    if ((shared_[id] && !optional_[id]) || std::ranges::count(users_[id], -1) ||
        epilogues[product_under(id)] > 1)
      wanted.push_back(id);
  }
  sort_goals(wanted);
  return wanted;
}

std::vector<int> FusionRoots::needs_of(int node, int goal) const {
  const int scope = scoped_.scope[goal];
  std::vector<int> needs = inlined(node);
  if (node == goal && scope != kNoScope && scoped_.composites[scope].is_given())
    std::ranges::copy(scoped_.composites[scope].inputs, std::back_inserter(needs));
  std::erase_if(needs, [&](int other) { return other == node || !shared_[other]; });
  return needs;
}

// Makes it the next root, after any that it needs.
void FusionRoots::place(int goal) {
  for (std::vector<int> stack{goal}; !stack.empty();) {
    const int id = stack.back();
    const std::vector<int> needs = needs_of(id, goal);
    const auto missing = std::ranges::find_if(needs, [&](int other) { return root_of_[other] < 0; });
    if (missing != needs.end()) {
      stack.push_back(*missing);
      continue;
    }
    stack.pop_back();
    if (root_of_[id] >= 0) continue;
    for (int other : needs) {
      FusionRoot& source = roots_[root_of_[other]];
      source.last_user = size();
      if (source.first_user < 0) source.first_user = size();
    }
    root_of_[id] = size();
    roots_.push_back({.node = id,
                      .scope = scoped_.scope[goal],
                      .shared = bool(shared_[id]),
                      .optional = bool(optional_[id])});
  }
}

// All else that the roots of a pass need comes before the first of them.
void FusionRoots::place_pass(const std::vector<int>& pass) {
  for (int id : pass) {
    for (int other : needs_of(id, id)) {
      if (!std::ranges::count(pass, other)) place(other);
    }
  }
  for (int id : pass) place(id);
}

void FusionRoots::order() {
  struct Reader {
    const Recomputable* recomputes;
    bool multiplies;
    std::vector<int> pass;
  };
  std::map<int, Reader> readers;
  for (int id = 0; id < int(users_.size()); ++id) {
    if (!recomputed_[id] || recomputed_[id]->nodes[0] != id) continue;
    for (std::vector<int> sums : recomputed_[id]->passes) {
      std::erase_if(sums, [&](int sum) { return users_[sum].empty(); });
      std::vector<int> pass;
      for (int sum : sums) pass.push_back(tail_of(sum));
      for (int sum : sums)
        readers[tail_of(sum)] = {recomputed_[id], is_matrix_product(graph_, graph_.node(sum)), pass};
    }
  }
  root_of_.assign(users_.size(), -1);
  for (int goal : goals()) readers.contains(goal) ? place_pass(readers[goal].pass) : place(goal);
  // A pass that another interrupts counts as two.
  for (int root = 0, first = -1; root < size(); ++root) {
    const auto found = readers.find(roots_[root].node);
    if (found == readers.end()) continue;
    const Reader& reader = found->second;
    if (first < 0 || readers[roots_[first].node].pass != reader.pass) first = root;
    roots_[root].recomputes = reader.recomputes;
    roots_[root].multiplies = reader.multiplies;
    for (FusionRoot& each : std::span(roots_).subspan(first, root - first + 1))
      each.first_of_pass = first, each.last_of_pass = root;
  }
  for (size_t output = 0; output < graph_.outputs().size(); ++output) {
    roots_[root_of_[graph_.outputs()[output]]].outputs.push_back(output);
  }
  for (FusionRoot& root : roots_) choose_storage(root);
}

}  // namespace pysuper
