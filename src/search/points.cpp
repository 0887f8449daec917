#include "search/points.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "ir/error.h"

namespace pysuper {
namespace {

constexpr int kSpareViews = 4;  // a view may be larger than its source, so it is stored only in a long chain
constexpr int kMostRounds = 4;

bool is_anchor(const Node& node) { return node.kind == NodeKind::reduce || node.kind == NodeKind::contract; }
bool is_update(const Node& node) { return node.kind == NodeKind::update; }
bool is_cast(const Node& node) { return node.kind == NodeKind::map && node.op == Op::cast; }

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

int cast_to(KNGraph& graph, int id, DType dtype) {
  return graph.add({.kind = NodeKind::map, .dtype = dtype, .args = {id}, .op = Op::cast});
}

int placed_values(KNGraph& graph, int update) {
  const std::vector<int> args = graph.node(update).args;
  int values = args[1];
  for (int place : args | std::views::drop(2) | std::views::reverse)
    values = graph.add({.kind = NodeKind::map, .args = {place, values}, .op = Op::put});
  return values;
}

}  // namespace

Points::Points(const KNGraph& graph, int most_inlined) : graph_(graph) {
  const int count = graph.nodes().size();
  users_.resize(count);
  for (int id : graph.outputs()) users_[id].push_back(-1);
  for (int id = count - 1; id >= 0; --id) {
    if (users_[id].empty()) continue;
    for (int arg : graph.node(id).args) users_[arg].push_back(id);
  }
  for (int id = 0; id < count; ++id) {
    int latest = is_anchor(graph.node(id)) || is_update(graph.node(id)) ? id : -1;
    for (int arg : graph.node(id).args) latest = std::max(latest, latest_anchor_[arg]);
    latest_anchor_.push_back(latest);
  }
  shared_.resize(count);
  optional_.resize(count);
  mark_tails();
  mark_operands();
  mark_updates();
  mark_carried();
  limit_inlining(most_inlined);
  order();
  for (int point = 0; point < size(); ++point) {
    Piece alone = piece(point, point + 1);
    points_[point].sources = std::move(alone.sources);
    for (const Node& node : alone.graph.nodes()) hash_into(points_[point].hash, hash_of(node));
    for (int output : alone.graph.outputs()) hash_into(points_[point].hash, output);
  }
}

// The last node that every use of the anchor passes through, by maps and reshapes that need no later anchor.
int Points::tail_of(int anchor) const {
  int tail = anchor;
  std::set<int> waiting(users_[anchor].begin(), users_[anchor].end());
  while (!waiting.empty() && *waiting.begin() >= 0) {
    const int id = waiting.extract(waiting.begin()).value();
    const Node& node = graph_.node(id);
    const bool reshapes = node.kind == NodeKind::view && waiting.empty() && !graph_.pads(node) &&
                          element_count(node.shape) == element_count(graph_.node(anchor).shape) &&
                          std::ranges::all_of(users_[id], [&](int user) {
                            return user < 0 || graph_.node(user).kind == NodeKind::map;
                          });
    if (latest_anchor_[id] != anchor || (node.kind != NodeKind::map && !reshapes)) break;
    if (waiting.empty()) tail = id;
    waiting.insert(users_[id].begin(), users_[id].end());
  }
  return tail;
}

void Points::mark_tails() {
  for (size_t id = 0; id < users_.size(); ++id) {
    if (!users_[id].empty() && is_anchor(graph_.node(id))) shared_[tail_of(id)] = true;
  }
}

void Points::mark_operands() {
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty()) continue;
    if (node.kind == NodeKind::gather && graph_.node(node.args[0]).kind != NodeKind::input &&
        graph_.node(node.args[0]).kind != NodeKind::array) {
      shared_[node.args[0]] = true;
    }
    if (node.kind != NodeKind::contract) continue;
    for (int operand : node.args) {
      while (!shared_[operand] && graph_.node(operand).kind == NodeKind::view)
        operand = graph_.node(operand).args[0];
      int source = operand;
      while (!shared_[source] &&
             (graph_.node(source).kind == NodeKind::view || is_cast(graph_.node(source)))) {
        source = graph_.node(source).args[0];
      }
      if (!shared_[source] && !graph_.node(source).args.empty()) shared_[operand] = optional_[operand] = true;
    }
  }
}

// What is computed from a table can be stored before any table changes, so some partition is always safe.
void Points::mark_updates() {
  std::vector<int> updates;
  std::set<int> tables;
  for (size_t id = 0; id < users_.size(); ++id) {
    if (users_[id].empty() || !is_update(graph_.node(id))) continue;
    updates.push_back(id);
    tables.insert(graph_.node(id).args[0]);
    shared_[id] = true;
  }
  for (int id : updates) {
    for (int arg : graph_.node(id).args | std::views::drop(1)) {
      const auto is_table = [&](int source) { return source != arg && tables.contains(source); };
      if (std::ranges::any_of(inlined(arg), is_table)) shared_[arg] = true, optional_[arg] = false;
    }
  }
}

// An array that is reduced, changed by the result and reduced again would be recomputed from its start for
// each reduction. Stored now and then, it keeps the pieces small, and those of an iteration equal.
void Points::mark_carried() {
  std::vector<int> rounds(users_.size());
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty()) continue;
    for (int arg : node.args) {
      const bool again = users_[arg].size() > 1 && latest_anchor_[arg] < latest_anchor_[id];
      rounds[id] = std::max(rounds[id], (shared_[arg] ? 0 : rounds[arg]) + again);
    }
    if (rounds[id] >= kMostRounds && node.kind == NodeKind::map && users_[id].size() > 1) shared_[id] = true;
  }
}

std::vector<int> Points::inlined(int node) const {
  std::set<int> seen{node};
  for (auto at = seen.rbegin(); at != seen.rend();
       ++at) {  // operands have smaller ids, so they are still ahead
    if (*at != node && shared_[*at]) continue;
    seen.insert(graph_.node(*at).args.begin(), graph_.node(*at).args.end());
  }
  return {seen.begin(), seen.end()};
}

void Points::limit_inlining(int most) {
  std::vector<int> at_most(users_.size());
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty() || node.args.empty()) continue;
    at_most[id] = 1;
    for (int arg : node.args) at_most[id] += shared_[arg] ? 0 : at_most[arg];
    if (at_most[id] > most) at_most[id] = inlined(id).size();
    shared_[id] =
        shared_[id] || at_most[id] > most + (node.kind == NodeKind::view ? std::min(most, kSpareViews) : 0);
  }
}

bool Points::only_tensor_cores_read(int node) const {
  return std::ranges::all_of(users_[node], [&](int user) {
    if (user < 0) return true;
    const Node& reader = graph_.node(user);
    return reader.kind == NodeKind::view ? only_tensor_cores_read(user) : is_matrix_product(graph_, reader);
  });
}

// Anchors keep the program's order, an output follows its last anchor, and an operand comes just before its
// first user.
void Points::order() {
  std::vector<int> wanted;
  for (size_t id = 0; id < users_.size(); ++id) {
    if ((shared_[id] && !optional_[id]) || std::ranges::count(users_[id], -1)) wanted.push_back(id);
  }
  std::ranges::stable_sort(wanted, {}, [&](int id) { return latest_anchor_[id]; });
  point_of_.assign(users_.size(), -1);
  for (std::vector<int> stack(wanted.rbegin(), wanted.rend()); !stack.empty();) {
    const int id = stack.back();
    std::vector<int> needs = inlined(id);
    std::erase_if(needs, [&](int other) { return other == id || !shared_[other]; });
    const auto missing = std::ranges::find_if(needs, [&](int other) { return point_of_[other] < 0; });
    if (missing != needs.end()) {
      stack.push_back(*missing);
      continue;
    }
    stack.pop_back();
    if (point_of_[id] >= 0) continue;
    for (int other : needs) points_[point_of_[other]].last_user = size();
    point_of_[id] = size();
    const DType dtype = graph_.node(id).dtype;
    const DType storage =
        is_half(dtype) && !is_update(graph_.node(id)) && !only_tensor_cores_read(id) ? DType::f32 : dtype;
    points_.push_back({id, storage, bool(shared_[id]), bool(optional_[id])});
  }
  for (size_t output = 0; output < graph_.outputs().size(); ++output) {
    points_[point_of_[graph_.outputs()[output]]].outputs.push_back(output);
  }
}

std::size_t Points::key(int begin, int end) const {
  std::size_t seed = 0;
  std::vector<int> seen;
  for (int point = begin; point < end; ++point) {
    const Point& own = points_[point];
    hash_into(seed, own.hash);
    hash_into(seed, own.outputs.size() * 4 + own.shared * 2 + (own.last_user >= end));
    seen.push_back(own.node);
    for (int source : own.sources) {
      const size_t place = std::ranges::find(seen, source) - seen.begin();
      if (place == seen.size()) seen.push_back(source);
      hash_into(seed, place);
    }
  }
  return seed;
}

Piece Points::piece(int begin, int end) const {
  Piece piece;
  for (int point = begin; point < end; ++point) {
    const Point& own = points_[point];
    if (is_update(graph_.node(own.node))) continue;
    for (int output : own.outputs) piece.results.push_back({point, output});
    const bool output_serves = !own.outputs.empty() && own.storage == graph_.node(own.node).dtype;
    if (own.last_user >= end && !output_serves) piece.results.push_back({point, -1});
  }
  for (int point = begin; point < end; ++point) {
    if (is_update(graph_.node(points_[point].node))) piece.results.push_back({point, -1});
  }
  const auto is_stored = [&](int id) { return shared_[id] && point_of_[id] < begin; };

  // Nodes are copied in the order of first use, so that equal pieces come out equal.
  std::map<int, int> copies;
  const auto add_copy = [&](int id) {
    Node node = graph_.node(id);
    const DType dtype = node.dtype;
    if (is_stored(id) && is_update(node)) {
      node = graph_.node(graph_.memory_of(id));
    } else if (is_stored(id) || node.kind == NodeKind::array) {
      node = {.kind = NodeKind::input,
              .dtype = is_stored(id) ? points_[point_of_[id]].storage : dtype,
              .shape = node.shape,
              .name = is_stored(id) ? text("t", id) : node.name};
    }
    if (node.kind == NodeKind::input) piece.sources.push_back(id);
    for (int& arg : node.args) arg = copies.at(arg);
    copies[id] = cast_to(piece.graph, piece.graph.add(std::move(node)), dtype);
  };
  const auto copy = [&](int root) {
    for (std::vector<int> path{root}; !copies.contains(root);) {
      const std::vector<int>& args = graph_.node(path.back()).args;
      const auto next = std::ranges::find_if(args, [&](int arg) { return !copies.contains(arg); });
      if (next != args.end() && !is_stored(path.back())) {
        path.push_back(*next);
      } else {
        add_copy(path.back());
        path.pop_back();
      }
    }
    return copies[root];
  };
  for (const auto [point, output] : piece.results) {
    int made = copy(points_[point].node);
    if (is_update(piece.graph.node(made))) made = placed_values(piece.graph, made);
    piece.graph.mark_output(output < 0 ? cast_to(piece.graph, made, points_[point].storage) : made);
  }
  return piece;
}

}  // namespace pysuper
