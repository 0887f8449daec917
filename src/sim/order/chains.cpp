#include "sim/order/chains.h"

#include <queue>

#include "sim/error.h"

namespace pysuper::sim {
namespace {

constexpr std::size_t kMostNodes = 1 << 26, kMostWitnesses = 1 << 16;

}  // namespace

void Chains::clear() {
  if (nodes_.size() == 1) return;
  nodes_.assign(1, {});
  releases_.assign(1, {});
  published.clear();
  first_node_of_cluster_.clear();
  witnesses_.clear();
}

u32 Chains::add(Release release) {
  first_node_of_cluster_.try_emplace(release.cluster, nodes_.size());
  releases_.push_back(std::move(release));
  return releases_.size() - 1;
}

Chain Chains::add(Node node) {
  if (nodes_.size() == kMostNodes)
    fail({"the launch makes more releases and acquires than the executor can follow"});
  nodes_.push_back(node);
  return nodes_.size() - 1;
}

Chain Chains::extend(Chain acquired, u32 release, u32 lane) {
  return add(Node{acquired, 0, release * kLanes + lane});
}

Chain Chains::join(Chain a, Chain b) {
  if (a < b) std::swap(a, b);
  if (b == 0 || a == b || nodes_[a].left == b || nodes_[a].right == b) return a;
  return add(Node{a, b, 0});
}

Mask Chains::missing(const Node& node, const Event& event) const {
  const Release& release = releases_[node.release / kLanes];
  if (!release.clock || release.cluster != event.cluster) return event.lanes;
  const bool is_own = event.group == release.group
                          ? event.time <= release.time
                          : event.group == release.group + 1 && event.time <= release.copied;
  return release.clock->seen.missing(event) & ~(is_own ? only(node.release % kLanes) : 0);
}

Mask Chains::missing(Chain chain, Event event) {
  const auto first = first_node_of_cluster_.find(event.cluster);
  if (first == first_node_of_cluster_.end()) return event.lanes;
  if (witnesses_.size() > kMostWitnesses) witnesses_.clear();
  Chain& witness = witnesses_[u64{chain} << 32 | event.cluster];
  event.lanes = missing(nodes_[witness], event);

  // Newest first, so that the copies of a node come out together.
  std::priority_queue<Chain> frontier;
  if (event.lanes) frontier.push(chain);
  while (event.lanes && !frontier.empty() && frontier.top() >= first->second) {
    witness = frontier.top();
    while (!frontier.empty() && frontier.top() == witness) frontier.pop();
    const Node& node = nodes_[witness];
    event.lanes = missing(node, event);
    for (Chain parent : {node.left, node.right}) {
      if (parent) frontier.push(parent);
    }
  }
  return event.lanes;
}

}  // namespace pysuper::sim
