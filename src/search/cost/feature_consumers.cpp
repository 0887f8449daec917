// Which reductions and stores read each value, and which loads lie inside others.
#include "search/cost/feature_finder.h"

namespace pysuper {

// The values that these are maps of.
std::vector<int> FeatureFinder::sources_of(std::vector<int> pending) const {
  std::vector<char> seen(graph_.values.size());
  std::vector<int> sources;
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    if (std::exchange(seen[id], true)) continue;
    const Value& value = graph_.values[id];
    if (is_mapped(id)) {
      pending.insert(pending.end(), value.args.begin(), value.args.end());
    } else {
      sources.push_back(id);
    }
  }
  return sources;
}

void FeatureFinder::mark_values() {
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    const Value& value = graph_.values[id];
    Marks& marks = marks_[id];
    for (int arg : value.args) {
      marks.after_reduction |= marks_[arg].after_reduction;
      marks.load_depth = std::max(marks.load_depth, value.reduces() ? 0 : marks_[arg].load_depth);
    }
    if (value.kind == ValueKind::load && !is_mapped(id) && !graph_.buffers[value.buffer].run_time.by_value)
      ++marks.load_depth;
    marks.after_reduction |= value.reduces() && graph_.loop_of(value.over) < 0;
    if (value.follows()) marks_[value.args[0]].followed = true;
    if (value.unit == Unit::f16 || value.unit == Unit::bf16) {
      for (int arg : value.args) mark_pairs(arg);
      for (int arg : value.args) mark_looked_up_fields(arg, axes_[arg]);
    }
    if (value.reduces() || value.sorts()) features_.reduced |= value.over;
    for (int arg : value.args) marks_[arg].is_free |= absorbs(value, graph_.values[arg]);
  }
  for (int id = graph_.values.size() - 1; id >= 0; --id) {
    const Value& value = graph_.values[id];
    const bool maps = is_mapped(id);
    for (int arg : value.args) {
      marks_[arg].needed_after_reduction |=
          maps && (marks_[id].after_reduction || marks_[id].needed_after_reduction);
    }
  }
}

void FeatureFinder::find_consumers() {
  std::vector<Consumer>& consumers = features_.consumers;
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    const Value& value = graph_.values[id];
    if (value.sorts() || std::ranges::count(features_.staged_tiles, int(id), &StagedTile::first)) {
      is_product_.push_back(false);
      add_consumer({.axes = axes_[value.args[0]]}, value.args);
    }
    if (!value.reduces()) continue;
    marks_[id].own_consumer = consumers.size();
    is_product_.push_back(value.kind == ValueKind::product);
    add_consumer({.axes = axes_[id] | value.over, .over = value.over, .followed = marks_[id].followed},
                 value.operands());
  }
  for (const Loop& loop : graph_.loops) {
    for (const auto [state, next] : loop.carries) {
      marks_[state].next_consumer = consumers.size();
      add_consumer({.axes = axes_[state]}, {next, graph_.values[state].args[0]});
    }
  }
  for (const Store& store : graph_.stores) add_consumer({.axes = store.axes()}, store.operands());
  is_product_.resize(consumers.size());
  for (int id = graph_.values.size() - 1; id >= 0; --id) {
    const Value& value = graph_.values[id];
    if (!is_mapped(id)) continue;
    for (int arg : value.args) {
      for (int consumer : marks_[id].consumers) add_reader(arg, consumer);
    }
  }
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    if (graph_.values[id].kind != ValueKind::load || is_mapped(id) || is_known_early(id)) continue;
    for (int source : sources_of(graph_.values[id].args)) marks_[source].is_late_address = true;
  }
}

// Nothing may read the elements but such products with the same scales, whose signs they may take in place.
void FeatureFinder::find_block_scales() {
  const Terms terms{graph_.buffers, extents_, [&](int id) -> const Value& { return graph_.values[id]; },
                    [&](int id) { return axes_[id]; }};
  std::map<std::pair<int, int>, size_t> readers;  // of each load of elements, with each of scales
  for (int id = 0; id < int(graph_.values.size()); ++id) {
    const Value& value = graph_.values[id];
    if (!is_block_scaled(value.unit)) continue;
    const auto found = scaled_operands(terms, {value.args[0], value.args[1]}, value.over);
    if (!found || found->unit != value.unit) continue;
    scaled_[id] = *found;
    for (int side : {0, 1}) ++readers[{found->elements[side], found->scales[side]}];
  }
  const auto is_shared = [&](const auto& product) {
    const auto [a, b] = product.second.elements;
    return readers[{a, product.second.scales[0]}] != marks_[a].consumers.size() ||
           readers[{b, product.second.scales[1]}] != marks_[b].consumers.size();
  };
  if (std::ranges::any_of(scaled_, is_shared)) scaled_.clear();
  for (const auto& [id, operands] : scaled_) {
    for (int arg : graph_.values[id].args) mark_unpacking(arg, 0);
  }
}

void FeatureFinder::add_consumer(Consumer consumer, const std::vector<int>& operands) {
  for (int id : operands) add_reader(id, features_.consumers.size());
  for (int id : sources_of(operands)) {
    const int reduction = graph_.values[id].follows() ? graph_.values[id].args[0] : id;
    if (marks_[reduction].own_consumer >= 0) consumer.sources.push_back(marks_[reduction].own_consumer);
  }
  for (int source : consumer.sources)
    consumer.level = std::max(consumer.level, features_.consumers[source].level + 1);
  features_.consumers.push_back(std::move(consumer));
}

void FeatureFinder::add_reader(int id, int consumer) {
  if (!std::ranges::count(marks_[id].consumers, consumer)) marks_[id].consumers.push_back(consumer);
}

bool FeatureFinder::is_known_early(int load) const {
  if (graph_.values[load].args.empty()) return true;
  return std::ranges::all_of(sources_of(graph_.values[load].args), [&](int id) {
    const Value& source = graph_.values[id];
    const int loop = graph_.loop_of(source.over);
    const int scope = loop < 0 ? nest_.scope[id] : nest_.parent[loop];
    return scope != nest_.scope[load] || source.args.empty();
  });
}

// Its indices were loaded before its loop, so the loop waits only for the load itself.
bool FeatureFinder::is_operand_at_fixed_places(int load) const {
  const auto is_outside = [&](int arg) { return nest_.scope[arg] != nest_.scope[load]; };
  return std::ranges::all_of(graph_.values[load].args, is_outside) &&
         std::ranges::any_of(marks_[load].consumers, [&](int each) { return is_product_[each]; });
}

bool FeatureFinder::has_plain_address(int load) const {
  if (graph_.values[load].args.empty()) return true;
  return std::ranges::all_of(sources_of(graph_.values[load].args), [&](int id) {
    const Value& source = graph_.values[id];
    return source.args.empty() ||
           (source.kind == ValueKind::load && features_.accesses[marks_[id].access].has_plain_address);
  });
}

// As when values are some of the columns of the keys.
void FeatureFinder::find_host(Access& guest) const {
  const Value& own = graph_.values[guest.id];
  for (int at = 0; at < int(features_.accesses.size()) && guest.contiguous_axis >= 0; ++at) {
    const Access& host = features_.accesses[at];
    const Value& other = graph_.values[host.id];
    const int row = host.contiguous_axis, part = guest.contiguous_axis;
    if (other.buffer != own.buffer || other.args != own.args || other.gathered != own.gathered || row < 0 ||
        row == part || !(features_.whole & bit(row)) || host.scope != guest.scope || host.host >= 0 ||
        (host.axes & ~bit(row)) != (guest.axes & ~bit(part)) ||
        (extents_[row] == extents_[part] && features_.whole & bit(part) && host.id > guest.id))
      continue;
    const auto [first, second] = std::ranges::mismatch(own.index, other.index);
    if (first == own.index.end() || !std::equal(first + 1, own.index.end(), second + 1)) continue;
    const Index start = *first - Index::axis(part) - (*second - Index::axis(row));
    if (start.axes() || start.constant() < 0 || start.constant() + extents_[part] > extents_[row]) continue;
    guest.host = at;
    guest.start_in_host = start.constant();
    return;
  }
}

}  // namespace pysuper
