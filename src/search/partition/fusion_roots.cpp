#include "search/partition/fusion_roots.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "ir/error.h"
#include "search/region/windows.h"

namespace pysuper {
namespace {

constexpr int kSpareViews = 4;  // a view may be larger than its source, so it is stored only in a long chain
constexpr int kMostRounds = 4;
constexpr int kLongestPass = 8;  // roots, past which one may be cut anywhere

bool is_anchor(const Node& node) {
  return node.kind == NodeKind::reduce || node.kind == NodeKind::contract || is_sort(node) || is_scan(node);
}
bool is_update(const Node& node) { return node.kind == NodeKind::update; }
bool is_barrier(const Node& node) { return is_update(node) || is_scan(node); }
bool is_cast(const Node& node) { return node.kind == NodeKind::map && node.op == Op::cast; }

bool asks_to_be_stored(const Node& node) {
  static const Op stored = op_named("stored");
  return node.kind == NodeKind::map && node.op == stored;
}

int cast_to(KNGraph& graph, int id, DType dtype) {
  return graph.add({.kind = NodeKind::map, .dtype = dtype, .args = {id}, .op = Op::cast});
}

Node input_in(const Buffer& buffer) {
  return {.kind = NodeKind::input,
          .dtype = buffer.dtype,
          .shape = buffer.shape,
          .strides = buffer.strides,
          .alignment = buffer.alignment,
          .name = buffer.name,
          .run_time = buffer.run_time};
}

// A gather that is larger than its matrix. Its copy would cost more traffic than all reads of that matrix.
bool repeats_rows(const KNGraph& graph, const Node& node) {
  if (node.kind != NodeKind::gather) return false;
  const Shape table = graph.node(node.args[0]).shape;
  return table.size() > 1 && !node.shape.empty() && table.back() == node.shape.back() &&
         element_count(node.shape) > element_count(table);
}

}  // namespace

bool only_moves(const Node& node) { return node.kind == NodeKind::view || node.kind == NodeKind::slice; }

FusionRoots::FusionRoots(const ScopedGraph& scoped, int most_inlined,
                         const std::vector<const Recomputable*>& recomputed)
    : scoped_(scoped),
      graph_(scoped.graph),
      may_reorder_(scoped.composites.empty() && std::ranges::none_of(graph_.nodes(), is_barrier)) {
  const int count = graph_.nodes().size();
  find_users();
  for (int id = 0; id < count; ++id) {
    int latest = is_anchor(graph_.node(id)) || is_update(graph_.node(id)) ? id : -1;
    for (int arg : graph_.node(id).args) latest = std::max(latest, latest_anchor_[arg]);
    latest_anchor_.push_back(latest);
  }
  shared_.resize(count);
  optional_.resize(count);
  external_.resize(count);
  recomputed_.resize(count);
  for (const Recomputable* each : recomputed) {
    for (int id : each->nodes) recomputed_[id] = each;
  }
  mark_composites();
  mark_stored();
  mark_tails();
  mark_operands();
  mark_windowed();
  mark_updates();
  mark_carried();
  for (int id = 0; id < count; ++id) shared_[id] &= !graph_.is_in_step(id);
  limit_inlining(most_inlined);
  order();
  for (int root = 0; root < size(); ++root) {
    Piece alone = piece(root, root + 1);
    roots_[root].sources = std::move(alone.sources);
    for (const Node& node : alone.graph.nodes()) hash_into(roots_[root].hash, hash_of(node));
    for (int output : alone.graph.outputs()) hash_into(roots_[root].hash, output);
    for (const Buffer& output : alone.graph.output_buffers()) {
      hash_into(roots_[root].hash, output.run_time.hash());
      for (Extent stride : output.strides) hash_into(roots_[root].hash, stride);
    }
  }
}

// A kernel of the user's takes all its inputs, whether or not its definition needs them.
void FusionRoots::find_users() {
  users_.resize(graph_.nodes().size());
  for (int id : graph_.outputs()) users_[id].push_back(-1);
  for (int id = users_.size() - 1; id >= 0; --id) {
    if (users_[id].empty()) continue;
    for (int arg : graph_.node(id).args) users_[arg].push_back(id);
    if (scoped_.scope[id] == kNoScope) continue;
    const Composite& composite = scoped_.composites[scoped_.scope[id]];
    if (!composite.is_given() || !std::ranges::count(composite.outputs, id)) continue;
    for (int input : composite.inputs) {
      if (users_[input].empty()) users_[input].push_back(id);
    }
  }
}

// A kernel of ours reads its inputs through views, and makes its own constants.
void FusionRoots::mark_composites() {
  for (const Composite& composite : scoped_.composites) {
    const auto is_used = [&](int id) { return !users_[id].empty(); };
    if (std::ranges::none_of(composite.outputs, is_used)) continue;
    for (int id : composite.outputs) {
      shared_[id] = is_used(id);
      external_[id] |= composite.is_external;
    }
    for (int id : composite.inputs) {
      external_[id] |= composite.is_external;
      while (!composite.is_given() && !shared_[id] && graph_.node(id).kind == NodeKind::view &&
             !is_table(graph_.node(id).args[0])) {
        id = graph_.node(id).args[0];
      }
      const Node& node = graph_.node(id);
      if (is_used(id) && (composite.is_given() ? !is_in_memory(node) : !node.args.empty()))
        shared_[id] = true;
    }
  }
}

void FusionRoots::mark_stored() {
  for (size_t id = 0; id < users_.size(); ++id) {
    if (!users_[id].empty() && asks_to_be_stored(graph_.node(id))) shared_[id] = true;
  }
}

bool FusionRoots::is_table(int node) const {
  return std::ranges::any_of(users_[node], [&](int user) {
    return user >= 0 && is_update(graph_.node(user)) && graph_.node(user).args[0] == node;
  });
}

// The last node that every use of the anchor passes through, by maps and reshapes that need no later anchor.
int FusionRoots::tail_of(int anchor) const {
  int tail = anchor;
  std::set<int> waiting(users_[anchor].begin(), users_[anchor].end());
  while (!waiting.empty() && *waiting.begin() >= 0) {
    const int id = waiting.extract(waiting.begin()).value();
    const Node& node = graph_.node(id);
    const bool reshapes =
        node.kind == NodeKind::view && waiting.empty() && !is_scan(graph_.node(anchor)) &&
        !graph_.pads(node) && element_count(node.shape) == element_count(graph_.node(anchor).shape) &&
        std::ranges::all_of(users_[id],
                            [&](int user) { return user < 0 || graph_.node(user).kind == NodeKind::map; });
    if (latest_anchor_[id] != anchor || (node.kind != NodeKind::map && !reshapes)) break;
    if (shared_[tail] || graph_.is_in_step(id) || scoped_.scope[id] != scoped_.scope[anchor]) break;
    if (waiting.empty()) tail = id;
    waiting.insert(users_[id].begin(), users_[id].end());
  }
  return tail;
}

void FusionRoots::mark_tails() {
  for (size_t id = 0; id < users_.size(); ++id) {
    if (!users_[id].empty() && is_anchor(graph_.node(id)) && !recomputed_[id]) shared_[tail_of(id)] = true;
  }
}

void FusionRoots::mark_operands() {
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty()) continue;
    if (node.kind == NodeKind::gather && !is_in_memory(graph_.node(node.args[0])))
      shared_[node.args[0]] = true;
    if (node.kind != NodeKind::contract) continue;
    for (int operand : node.args) {
      while (!shared_[operand] && only_moves(graph_.node(operand))) operand = graph_.node(operand).args[0];
      if (recomputed_[operand] || graph_.is_in_step(operand)) continue;
      int source = operand;
      while (!shared_[source] &&
             (graph_.node(source).kind == NodeKind::view || is_cast(graph_.node(source)))) {
        source = graph_.node(source).args[0];
      }
      if (repeats_rows(graph_, graph_.node(source))) continue;
      if (!shared_[source] && !graph_.node(source).args.empty()) shared_[operand] = optional_[operand] = true;
    }
  }
}

// The unfused program stores one that is itself made of windows, as each step of a stencil is.
void FusionRoots::mark_windowed() {
  const std::vector<Windowed> windowed = windowed_nodes(graph_, users_);
  const std::vector<char> computes = arithmetic_nodes(graph_);
  for (int id = 0; id < int(users_.size()); ++id) {
    if (!windowed[id].dims || shared_[id] || graph_.node(id).args.empty()) continue;
    const std::vector<int> sources = inlined(id);
    if (std::ranges::none_of(sources, [&](int each) { return computes[each] && !shared_[each]; })) continue;
    shared_[id] = true;
    optional_[id] =
        std::ranges::none_of(sources, [&](int each) { return each != id && windowed[each].dims; });
  }
}

// What is computed from a table can be stored before any table changes, so some partition is always safe.
void FusionRoots::mark_updates() {
  std::vector<int> updates;
  std::set<int> tables;
  for (size_t id = 0; id < users_.size(); ++id) {
    if (users_[id].empty() || !is_update(graph_.node(id))) continue;
    updates.push_back(id);
    tables.insert(graph_.node(id).args[0]);
    shared_[id] = true;
    optional_[id] = false;
  }
  for (int id : updates) {
    for (int arg : graph_.node(id).args | std::views::drop(1)) {
      const auto is_table = [&](int source) { return source != arg && tables.contains(source); };
      if (std::ranges::any_of(inlined(arg), is_table)) {
        shared_[arg] = true;
        optional_[arg] = false;
      }
    }
  }
}

// An array that is reduced, changed by the result or joined to it, and reduced again would be recomputed from
// its start for each reduction. Stored now and then, it keeps the pieces small, and those of an iteration
// equal.
void FusionRoots::mark_carried() {
  std::vector<int> rounds(users_.size());
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty() || node.kind == NodeKind::gather) continue;  // it starts a new array
    for (int arg : node.args) {
      const bool is_joined = graph_.node(arg).kind == NodeKind::view && graph_.pads(graph_.node(arg));
      const int read = is_joined ? graph_.node(arg).args[0] : arg;
      const bool again = users_[read].size() > 1 && latest_anchor_[arg] < latest_anchor_[id];
      rounds[id] = std::max(rounds[id], (shared_[arg] ? 0 : rounds[arg]) + again);
    }
    if (rounds[id] >= kMostRounds && node.kind == NodeKind::map && users_[id].size() > 1 && !recomputed_[id])
      shared_[id] = true;
  }
}

std::vector<int> FusionRoots::inlined(int node) const {
  std::set<int> seen{node};
  for (auto at = seen.rbegin(); at != seen.rend();
       ++at) {  // operands have smaller ids, so they are still ahead
    if (*at != node && shared_[*at]) continue;
    seen.insert(graph_.node(*at).args.begin(), graph_.node(*at).args.end());
  }
  return {seen.begin(), seen.end()};
}

void FusionRoots::limit_inlining(int most) {
  std::vector<int> at_most(users_.size());
  for (size_t id = 0; id < users_.size(); ++id) {
    const Node& node = graph_.node(id);
    if (users_[id].empty() || node.args.empty()) continue;
    at_most[id] = 1;
    for (int arg : node.args) at_most[id] += shared_[arg] ? 0 : at_most[arg];
    if (graph_.is_in_step(id)) {
      at_most[id] = std::min(at_most[id], most + 1);
      continue;
    }
    if (at_most[id] > most) at_most[id] = inlined(id).size();
    shared_[id] =
        shared_[id] || at_most[id] > most + (node.kind == NodeKind::view ? std::min(most, kSpareViews) : 0);
  }
}

// The nodes that compute with it, past those that only pass it on.
std::vector<int> FusionRoots::readers_of(int node) const {
  std::vector<int> readers;
  for (int user : users_[node]) {
    if (user < 0) continue;
    const bool passes_it_on = only_moves(graph_.node(user)) || graph_.node(user).kind == NodeKind::gather;
    std::ranges::copy(passes_it_on ? readers_of(user) : std::vector{user}, std::back_inserter(readers));
  }
  return readers;
}

// A plain sum that only the caller reads, such as the gradient of a bias.
bool FusionRoots::is_final_sum(int node) const {
  const Node& sum = graph_.node(node);
  return sum.kind == NodeKind::reduce && sum.op == Op::add && readers_of(node).empty();
}

// A final sum beside them may add up the terms as they are rounded for the tensor cores.
bool FusionRoots::only_tensor_cores_read(int node) const {
  const std::vector<int> readers = readers_of(node);
  const size_t products =
      std::ranges::count_if(readers, [&](int id) { return is_matrix_product(graph_, graph_.node(id)); });
  const size_t sums = std::ranges::count_if(readers, [&](int id) { return is_final_sum(id); });
  return products + (products ? sums : 0) == readers.size();
}

// 16 bits are enough for what only the tensor cores read, and outside code expects them.
void FusionRoots::choose_storage(FusionRoot& root) const {
  const Node& node = graph_.node(root.node);
  if (is_update(node)) {
    root.stored = buffer_of(graph_.node(graph_.memory_of(root.node)));
    return;
  }
  const bool widens = is_half(node.dtype) && !external_[root.node] && !only_tensor_cores_read(root.node);
  root.stored = {.name = text("t", scoped_.origin[root.node]),
                 .dtype = widens ? DType::f32 : node.dtype,
                 .shape = node.shape,
                 .strides = row_major(node.shape),
                 .run_time = {.sizes = node.run_time.sizes, .is_dense = node.run_time.is_dense}};
  for (int output : root.outputs) {
    const Buffer& buffer = graph_.output_buffers()[output];
    if (buffer.dtype != root.stored.dtype || buffer.strides != root.stored.strides) continue;
    root.serving = output;
    root.stored.run_time = buffer.run_time;
  }
}

int FusionRoots::end_of_scope(int begin) const {
  int end = begin;
  while (end < size() && roots_[end].scope == roots_[begin].scope) ++end;
  return end;
}

std::size_t FusionRoots::key(int begin, int end) const {
  std::size_t seed = 0;
  std::vector<int> seen;
  for (int root = begin; root < end; ++root) {
    const FusionRoot& own = roots_[root];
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

bool FusionRoots::spans_stored(int begin, int end) const {
  return std::any_of(roots_.begin() + begin, roots_.begin() + end, [&](const FusionRoot& root) {
    return root.first_user >= 0 && root.first_user < end && asks_to_be_stored(graph_.node(root.node));
  });
}

bool FusionRoots::respects_passes(int begin, int end) const {
  std::set<int> passes;
  for (int root = begin; root < end; ++root) {
    if (roots_[root].recomputes) passes.insert(roots_[root].first_of_pass);
  }
  const FusionRoot& last = roots_[end - 1];
  return passes.size() < 2 &&
         (last.last_of_pass < end || roots_[end].multiplies || end - last.first_of_pass > kLongestPass);
}

std::vector<int> FusionRoots::in_workspace(int begin, int end) const {
  const auto is_callers = [&](int memory) {
    const auto lies_there = [&](int output) { return graph_.memory_of(output) == memory; };
    return graph_.node(memory).kind != NodeKind::empty || std::ranges::any_of(graph_.outputs(), lies_there);
  };
  std::vector<int> found;
  for (int root = 0; root < end; ++root) {
    const FusionRoot& own = roots_[root];
    const bool is_elsewhere =
        own.serving >= 0 || (is_update(graph_.node(own.node)) && is_callers(graph_.memory_of(own.node)));
    if (own.last_user >= (root < begin ? begin : end) && !is_elsewhere) found.push_back(root);
  }
  return found;
}

std::vector<Piece::Result> FusionRoots::results_of(int begin, int end) const {
  std::vector<Piece::Result> results;
  for (int root = begin; root < end; ++root) {
    const FusionRoot& own = roots_[root];
    if (is_update(graph_.node(own.node))) continue;
    for (int output : own.outputs) results.push_back({root, output});
    if (own.last_user >= end && own.serving < 0) results.push_back({root, -1});
  }
  for (int root = begin; root < end; ++root) {
    if (is_update(graph_.node(roots_[root].node))) results.push_back({root, -1});
  }
  return results;
}

Piece FusionRoots::piece(int begin, int end) const {
  Piece piece{.results = results_of(begin, end)};
  const auto is_stored = [&](int id) { return shared_[id] && root_of_[id] < begin; };

  // Nodes are copied in the order of first use, so that equal pieces come out equal.
  std::map<int, int> copies;
  const auto add_copy = [&](int id) {
    const Node& own = graph_.node(id);
    Node node = is_stored(id)       ? input_in(roots_[root_of_[id]].stored)
                : is_in_memory(own) ? input_in(buffer_of(own))
                                    : own;
    if (node.kind == NodeKind::input) piece.sources.push_back(id);
    if (asks_to_be_stored(node)) node.op = Op::cast;
    for (int& arg : node.args) arg = copies.at(arg);
    copies[id] = cast_to(piece.graph, piece.graph.add(std::move(node)), own.dtype);
  };
  const auto copy = [&](int goal) {
    for (std::vector<int> path{goal}; !copies.contains(goal);) {
      const std::vector<int>& args = graph_.node(path.back()).args;
      const auto next = std::ranges::find_if(args, [&](int arg) { return !copies.contains(arg); });
      if (next != args.end() && !is_stored(path.back())) {
        path.push_back(*next);
      } else {
        add_copy(path.back());
        path.pop_back();
      }
    }
    return copies[goal];
  };
  if (const int scope = begin < end ? roots_[begin].scope : kNoScope;
      scope != kNoScope && scoped_.composites[scope].program) {
    for (int input : scoped_.composites[scope].inputs) copy(input);
  }
  for (const auto [root, output] : piece.results) {
    const Buffer& buffer = output < 0 ? roots_[root].stored : graph_.output_buffers()[output];
    piece.graph.mark_output(cast_to(piece.graph, copy(roots_[root].node), buffer.dtype), buffer.strides,
                            buffer.run_time);
  }
  return piece;
}

}  // namespace pysuper
