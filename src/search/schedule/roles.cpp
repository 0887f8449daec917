#include "search/schedule/roles.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/error.h"
#include "search/schedule/aliasing.h"
#include "search/schedule/data_bounds.h"
#include "search/tiling/tile_config.h"

namespace pysuper {
namespace {

constexpr double kAlwaysWhole = 32;      // a reduction this short needs no loop
constexpr double kNeverWhole = 1 << 16;  // and one this long fits no block's registers
constexpr double kLongestWholeRun = 128;
constexpr size_t kMostFreeGroups = 3;

class Instantiation {
 public:
  Instantiation(const Region& region, const Roles& roles)
      : region_(region), roles_(roles), copies_(region.extents.size()), whole_(region.extents.size(), -1) {}

  UnsizedProgram run() {
    count_later_passes();
    graph_.buffers = region_.buffers;
    const AxisSet outputs = outputs_ = place_outputs();
    for (const Store& term : region_.stores) {
      Store store = term.substituted(renaming(outputs), graph_.extents());
      store.value = value(store.value, outputs);
      for (int& arg : store.args) arg = value(arg, outputs);
      graph_.stores.push_back(std::move(store));
    }
    carry_states();
    name_axes();
    if (!overwrites_safely(graph_)) throw Infeasible{};
    find_limits(graph_);
    std::vector<Mask> masks = find_masks(graph_);
    order_longest_first(graph_, masks);
    std::erase_if(masks, [&](const Mask& mask) { return graph_.loops[mask.loop].is_scan(); });
    for (Loop& loop : graph_.loops) {
      if (loop.is_scan()) loop.limits.clear();
    }
    const AxisSet exchanged = graph_.exchanged_axes();
    std::ranges::stable_partition(graph_.grid, [&](int axis) { return !(exchanged & bit(axis)); });
    return {std::move(graph_), std::move(masks), split_axis_, std::move(tile_tests_)};
  }

 private:
  // Reductions share a loop if as many passes follow each. A running value asks for no earlier pass.
  void count_later_passes() {
    later_passes_.resize(region_.size());
    const std::vector<int> live = region_.live();
    for (auto at = live.rbegin(); at != live.rend(); ++at) {
      const Value& term = region_[*at];
      const int after = later_passes_[*at] + (walked_by(term) ? 1 : 0) - term.follows();
      for (int operand : term.operands()) later_passes_[operand] = std::max(later_passes_[operand], after);
    }
  }

  AxisSet walked_by(const Value& term) const { return term.sorts() ? 0 : term.over & roles_.looped; }

  int copy_of(int axis) {
    if (graph_.axes.size() >= kMostAxes) throw Infeasible{};
    copies_[axis] |= bit(graph_.axes.size());
    origins_.push_back(axis);
    graph_.axes.push_back({.extent = region_.extents[axis]});
    return graph_.axes.size() - 1;
  }

  int whole_copy_of(int axis) { return whole_[axis] < 0 ? whole_[axis] = copy_of(axis) : whole_[axis]; }

  // Neighbouring blocks write neighbouring tiles.
  AxisSet place_outputs() {
    const Store& widest = *std::ranges::max_element(
        region_.stores, {}, [](const Store& store) { return std::popcount(store.axes()); });
    AxisSet placed = 0;
    for (int axis : region_.slowest_first(widest, region_.stored_axes() | region_.state_axes())) {
      const int copy = roles_.kept & bit(axis) ? whole_copy_of(axis) : copy_of(axis);
      placed |= bit(copy);
      if (axis == roles_.split_axis) split_axis_ = copy;
      if (region_.step_axes() & bit(axis)) {
        graph_.loops.push_back({.axes = {copy}});
        in_loops_ |= bit(copy);
      } else if (roles_.walked & bit(axis)) {
        if (graph_.loops.empty()) graph_.loops.emplace_back();
        graph_.loops[0].axes.push_back(copy);
        in_loops_ |= bit(copy);
      } else if (!(roles_.kept & bit(axis))) {
        graph_.grid.push_back(copy);
      }
    }
    return placed;
  }

  // Those of the graph's axes in `scope` that stand for these of the region's.
  AxisSet within(AxisSet scope, AxisSet axes) const {
    AxisSet all = 0;
    for (; axes; axes &= axes - 1) all |= copies_[std::countr_zero(axes)];
    return scope & all;
  }

  std::vector<Index> renaming(AxisSet scope) const {
    std::vector<Index> replacements(region_.extents.size());
    for (int copy : members(scope)) replacements[origins_[copy]] = Index::axis(copy);
    return replacements;
  }

  std::vector<Index> renamed(std::vector<Index> indices, AxisSet scope) const {
    if (indices.empty()) return indices;
    const std::vector<Index> replacements = renaming(scope);
    for (Index& index : indices) index = index.substitute(replacements);
    return indices;
  }

  AxisSet reduced_axes(int id, AxisSet scope) {
    const AxisSet walked = walked_by(region_[id]);
    AxisSet over = 0;
    for (int axis : members(region_[id].over & ~walked)) over |= bit(whole_copy_of(axis));
    if (!walked) return over;
    if (walked == roles_.split && walked == roles_.walked) {
      graph_.loops[0].split_axis = split_axis_;
      return over | set_of(graph_.loops[0].axes);
    }
    const auto [at, added] = loops_.try_emplace({walked, later_passes_[id], scope & in_loops_});
    if (added) {
      Loop loop{.split_axis = walked == roles_.split ? split_axis_ : -1};
      for (int axis : slowest_first(id, walked)) loop.axes.push_back(copy_of(axis));
      in_loops_ |= at->second = set_of(loop.axes);
      graph_.loops.push_back(std::move(loop));
    }
    return over | at->second;
  }

  // By their strides in the largest operand. A gather's axes may jump furthest.
  std::vector<int> slowest_first(int reduction, AxisSet walked) const {
    std::vector<int> axes = members(walked);
    if (axes.size() == 1) return axes;
    int largest = -1;
    for (int id : region_.reachable({reduction})) {
      if (region_[id].kind != ValueKind::load) continue;
      if (largest < 0 || region_.volume(region_.axes(id)) > region_.volume(region_.axes(largest)))
        largest = id;
    }
    if (largest < 0) return axes;
    const Index offset =
        offset_of(region_.buffers[region_[largest].buffer], region_[largest].index, region_.extents);
    AxisSet gathered = 0;
    for (int index : region_[largest].args) gathered |= region_.axes(index);
    std::ranges::stable_sort(axes, std::greater{}, [&](int axis) {
      return std::pair(bool(gathered & bit(axis)), std::abs(offset.coefficient(axis)));
    });
    return axes;
  }

  int value(int id, AxisSet scope) {
    scope = within(scope, region_.axes(id));
    return value(id, scope, region_[id].over ? reduced_axes(id, scope) : 0);
  }

  int value(int id, AxisSet scope, AxisSet over) {
    if (const auto found = made_.find({id, scope, over}); found != made_.end()) return found->second;
    if (reads_state(region_[id])) return made_[{id, scope, over}] = read_state(id, scope);
    Value made = region_[id];
    made.over = over;
    made.index = renamed(std::move(made.index), scope);
    if (made.follows()) {
      const int followed = made.args[0];
      made.args[0] =
          value(followed, within(scope, region_.axes(followed)), within(scope, region_[followed].over));
    } else {
      choose_unit(id, made);
      for (int& arg : made.args) arg = value(arg, scope | over);
      if (made.kind == ValueKind::product && made.args.size() == 1) made.args.push_back(one());
      if (made.rescale >= 0) made.rescale = value(made.rescale, scope | over);
      if (made.kind == ValueKind::reduce && made.args.size() > 1) made.args = {with_carry(made)};
    }
    graph_.values.push_back(std::move(made));
    return made_[{id, scope, over}] = graph_.values.size() - 1;
  }

  int append(Value value) {
    graph_.values.push_back(std::move(value));
    return graph_.values.size() - 1;
  }

  int state_of(const Carried& carried, ValueKind kind) {
    if (const auto found = states_.find({&carried, kind}); found != states_.end()) return found->second;
    const AxisSet step = within(outputs_, region_.step_of(carried).axes());
    if (!std::has_single_bit(step)) throw Infeasible{};
    const DType dtype = region_[carried.state].dtype;
    if (kind == ValueKind::last)
      return states_[{&carried, kind}] = append(
                 {.kind = kind, .dtype = dtype, .args = {state_of(carried, ValueKind::state)}, .over = step});
    if (!begun_.insert(&carried).second) throw Infeasible{};  // it starts from its own result
    Value state{.kind = kind, .dtype = dtype, .args = {value(carried.first, outputs_)}};
    for (int axis : members(within(outputs_, region_.axes(carried.state))))
      state.index.push_back(Index::axis(axis));
    graph_.axes[std::countr_zero(step)].reversed = carried.reversed;
    waiting_.push_back(&carried);
    return states_[{&carried, kind}] = append(std::move(state));
  }

  // A state's axes are the digits of its dimensions. Read at any others, it passes through a window.
  int read_state(int id, AxisSet scope) {
    const Value& term = region_[id];
    const Carried& carried = region_.carried(id);
    const std::vector<Index> own = renamed(region_[carried.state].index, outputs_),
                             read = renamed(term.index, scope);
    if (term.kind == ValueKind::state && read[0] != own[0]) throw Infeasible{};
    const int source = state_of(carried, term.kind);
    std::map<int, Index> positions;
    for (size_t dim = 1; dim < own.size(); ++dim) {
      for (const IndexTerm& digit : own[dim].terms()) {
        const Extent extent = graph_.axes[digit.axis].extent;
        Index position = read[dim].quotient(digit.coefficient);
        if (digit.coefficient * extent < carried.shape[dim]) position = position.remainder(extent);
        position = position.simplify(graph_.extents());
        if (position != Index::axis(digit.axis)) positions[digit.axis] = position;
      }
    }
    if (positions.empty()) return source;
    Value window{.kind = ValueKind::window, .dtype = term.dtype, .args = {source}};
    for (const auto& [axis, position] : positions) {
      window.over |= bit(axis);
      window.index.push_back(position);
    }
    return append(std::move(window));
  }

  void carry_states() {
    for (size_t at = 0; at < waiting_.size(); ++at) {  // a next value may read further states
      const Carried& carried = *waiting_[at];
      const Carry carry{state_of(carried, ValueKind::state), value(carried.next, outputs_)};
      graph_.loops[graph_.loop_of(axes_of(graph_.values[carry.state].index))].carries.push_back(carry);
    }
  }

  // The carry joins the first term of each tile.
  int with_carry(const Value& sum) {
    const Index position = Index::axis(std::countr_zero(sum.over));
    const int is_first = append({.kind = ValueKind::test, .dtype = DType::boolean, .index = {position * -1}});
    const int carry =
        append({.kind = ValueKind::map, .args = {is_first, sum.args[1], append({})}, .op = Op::select});
    tile_tests_.push_back(is_first);
    return append({.kind = ValueKind::map, .args = {sum.args[0], carry}, .op = Op::add});
  }

  int one() { return append({.scalar = {.real = 1}}); }

  // A sum over k of any function of `a[m, k]` and `b[n, k]`, as a distance is. It is tiled as a product is.
  bool is_pairwise(int id) const {
    const Value& sum = region_[id];
    if (!region_.is_reduce(id, Op::add) || !is_float(sum.dtype) || sum.rescale >= 0) return false;
    std::set<AxisSet> sides;
    for (int term : region_.reachable(sum.args)) {
      const Value& value = region_[term];
      if (value.kind == ValueKind::map || value.kind == ValueKind::constant) continue;
      if (value.kind != ValueKind::load || !value.gathered.empty()) return false;
      if (region_.axes(term) & sum.over && region_.axes(term) & ~sum.over) sides.insert(region_.axes(term));
    }
    if (sides.size() != 2) return false;
    const AxisSet a = *sides.begin(), b = *sides.rbegin();
    return (a & ~b) && (b & ~a) && !(sum.over & (a ^ b)) && (a | b) == region_.axes(sum.args[0]);
  }

  void choose_unit(int id, Value& made) const {
    const bool product = region_.is_matrix_product(id);
    if (product) {
      made.kind = ValueKind::product;
      made.args = region_[made.args[0]].args;
    }
    if (!product && is_pairwise(id)) {
      made.kind = ValueKind::product;
      if (region_.is_map(made.args[0], Op::mul)) made.args = region_[made.args[0]].args;
    }
    if (!product || roles_.scalar || region_.volume(region_[id].over) < 4) made.unit = Unit::scalar;
  }

  void name_axes() {
    const auto name = [&](int copy) {
      const int axis = origins_[copy];
      if (axis == roles_.split_axis) return std::string("part");
      if (const AxisSet steps = region_.step_axes(); steps & bit(axis) && outputs_ & bit(copy))
        return std::string(std::popcount(steps & (bit(axis) - 1)) + 1, 't');
      const std::string letters = region_.stored_axes() & bit(axis) ? "mnpq" : "klrs";
      const AxisSet peers =
          region_.stored_axes() & bit(axis) ? region_.stored_axes() : ~region_.stored_axes();
      const int rank = std::popcount(peers & (bit(axis) - 1)),
                pass = std::popcount(copies_[axis] & (bit(copy) - 1));
      return std::string(rank / 4 + 1, letters[rank % 4]) + (pass ? text(pass) : "");
    };
    for (size_t copy = 0; copy < graph_.axes.size(); ++copy) graph_.axes[copy].name = name(copy);
  }

  const Region& region_;
  const Roles& roles_;
  TBGraph graph_;
  std::vector<int> later_passes_;
  std::vector<int> origins_;     // of each of the graph's axes
  std::vector<AxisSet> copies_;  // of each of the region's
  std::vector<int> whole_;
  AxisSet outputs_ = 0, in_loops_ = 0;
  std::map<std::pair<const Carried*, ValueKind>, int> states_;  // and their last values
  std::set<const Carried*> begun_;
  std::vector<const Carried*> waiting_;  // for their next values
  int split_axis_ = -1;
  std::vector<int> tile_tests_;
  std::map<std::tuple<AxisSet, int, AxisSet>, AxisSet> loops_;
  std::map<std::tuple<int, AxisSet, AxisSet>, int> made_;
};

// Axes that every reduction takes together or not at all.
std::vector<AxisSet> reduced_groups(const Region& region) {
  std::vector<AxisSet> groups;
  for (int id : region.reductions()) {
    AxisSet rest = region[id].over;
    for (size_t at = 0, known = groups.size(); at < known; ++at) {
      const AxisSet shared = groups[at] & rest, apart = groups[at] & ~rest;
      if (shared && apart) {
        groups[at] = shared;
        groups.push_back(apart);
      }
      rest &= ~shared;
    }
    if (rest) groups.push_back(rest);
  }
  return groups;
}

// Masks bound only a loop of one axis. So where a chain of products sums one masked axis and a few short
// ones, as the gradient of keys that several heads share does, those others are whole.
AxisSet short_unmasked_axes(const Region& region) {
  AxisSet tested = 0, found = 0;
  for (int id : region.live()) tested |= region[id].kind == ValueKind::test ? region.axes(id) : 0;
  const auto is_product = [&](int id) { return region.is_matrix_product(id); };
  for (int id : tested ? region.reductions() : std::vector<int>{}) {
    const AxisSet over = region[id].over;
    if (std::has_single_bit(over & tested) && over & ~tested &&
        region.volume(over & ~tested) <= kAlwaysWhole && is_product(id) &&
        std::ranges::any_of(region.reachable(region[id].args), is_product))
      found |= over & ~tested;
  }
  return found;
}

// The axes of the sums that take a product's depth a run at a time (algebra/narrow_operands.h).
struct Runs {
  AxisSet counted = 0;  // however few the runs are, each has operands of its own
  AxisSet whole = 0;    // a loop within one would only empty the pipeline
};

Runs runs_of(const Region& region) {
  Runs runs;
  for (int sum : region.reductions()) {
    if (region[sum].op != Op::add) continue;
    if (is_float8(region[sum].unit) && region.volume(region[sum].over) <= kLongestWholeRun)
      runs.whole |= region[sum].over;
    const int term = region[sum].args[0];
    for (int id : region.is_map(term, Op::mul) ? region[term].args : std::vector{term}) {
      const auto has_them = [&](int operand) { return !(region[sum].over & ~region.axes(operand)); };
      if (!region.is_matrix_product(id) || region.is_matrix_product(sum) || !has_them(id) ||
          !std::ranges::all_of(region[region[id].args[0]].args, has_them))
        continue;
      runs.counted |= region[sum].over;
      if (region.volume(region[id].over) <= kLongestWholeRun) runs.whole |= region[id].over;
    }
  }
  return runs;
}

// The output axes that number the ranks of a sort. Each block that had a part of one would sort it all.
AxisSet stored_ranks(const Region& region) {
  AxisSet ranks = 0;
  for (int id : region.live()) {
    if (!region[id].sorts()) continue;
    const AxisSet own = region[id].index[0].axes() & region.stored_axes();
    if (region.volume(region.stored_axes() & ~region.axes(region[id].args[0])) <=
        region.volume(region[id].over))
      ranks |= own & ~region.axes(region[id].args[0]);
  }
  return ranks;
}

// Where no output has the axes of all, those in which the widest differ. Each block then writes all of them.
AxisSet unshared_axes(const Region& region) {
  AxisSet common = region.stored_axes();
  for (const Store& store : region.stores) {
    const auto is_wider = [&](const Store& other) {
      return other.axes() != store.axes() && !(store.axes() & ~other.axes());
    };
    if (std::ranges::none_of(region.stores, is_wider)) common &= store.axes();
  }
  return region.stored_axes() & ~common;
}

// A state's axes are on the grid, unless a step reduces them. Any other axis on the grid has each of its
// blocks compute the same states.
std::vector<Roles> scan_roles(const Region& region, AxisSet looped, AxisSet reduced) {
  const AxisSet stored = region.stored_axes(), states = region.state_axes(), steps = region.step_axes();
  const AxisSet kept =
      ((stored & reduced & ~looped) | (states & ~stored) | mixed_in_place(region) | stored_ranks(region)) &
      ~steps;
  const AxisSet others = stored & ~states & ~kept;
  std::vector<Roles> choices;
  if (region.volume(others) <= kNeverWhole) choices.push_back({.looped = looped, .kept = kept | others});
  if (region.volume(others) > kLongestWholeRun) choices.push_back({.looped = looped, .kept = kept});
  return choices;
}

}  // namespace

std::vector<AxisSet> loop_choices(const Region& region) {
  std::vector<AxisSet> groups = reduced_groups(region);
  const AxisSet unmasked = short_unmasked_axes(region);
  for (AxisSet& group : groups) group &= ~unmasked;
  std::erase(groups, 0);
  const Runs runs = runs_of(region);
  std::erase_if(groups, [&](AxisSet group) { return group & runs.whole; });
  std::ranges::stable_sort(groups, {}, [&](AxisSet group) { return region.volume(group); });
  std::vector<AxisSet> choices{0};
  size_t free_groups = 0;
  for (AxisSet group : groups) {
    if (region.volume(group) <= kAlwaysWhole && !(group & runs.counted)) continue;
    const bool may_be_whole = region.volume(group) <= kNeverWhole && free_groups++ < kMostFreeGroups;
    const size_t whole = choices.size();
    if (may_be_whole) choices.resize(2 * whole), std::copy_n(choices.begin(), whole, choices.begin() + whole);
    for (size_t at = choices.size() - whole; at < choices.size(); ++at) choices[at] |= group;
  }
  AxisSet all = 0;
  for (AxisSet group : groups) all |= group;
  if (choices.back() != all && region.volume(all & ~choices.back()) > kAlwaysWhole) choices.push_back(all);
  return choices;
}

std::vector<Roles> role_choices(const Region& region, AxisSet looped) {
  AxisSet reduced = 0, repeated = 0;
  for (int id : region.reductions()) {
    reduced |= region[id].over;
    repeated |= region.stored_axes() & ~region.axes(id);
  }
  if (!region.carries.empty()) return scan_roles(region, looped, reduced);
  AxisSet within_halos = 0;
  for (int id : region.live())
    within_halos |= region[id].kind == ValueKind::window ? axes_of(region[id].index) : 0;
  const AxisSet ranks = stored_ranks(region) | unshared_axes(region);
  const AxisSet shared =
      (region.stored_axes() & ((reduced & ~looped) | within_halos)) | mixed_in_place(region) | ranks;
  std::vector<Roles> choices;
  if (shared != ranks) choices.push_back({.looped = looped, .kept = shared});
  choices.push_back({.looped = looped, .kept = ranks});
  for (int axis : members(repeated & ~shared)) {
    if (region.extents[axis] > kAlwaysWhole)
      choices.push_back({.looped = looped, .kept = shared, .walked = bit(axis)});
  }
  // A row of several axes, such as a group of channels, is written as it is read.
  if (const AxisSet row = repeated & looped & ~shared; std::popcount(row) > 1)
    choices.push_back({.looped = looped, .kept = shared, .walked = row});
  return choices;
}

Roles roles_of_shared_pass(const Region& region, AxisSet looped, AxisSet split, int split_axis) {
  AxisSet whole = 0;
  for (int id : region.reductions()) whole |= region[id].over & ~looped;
  return {.looped = looped,
          .kept = whole & region.stored_axes(),
          .walked = split,
          .split = split,
          .split_axis = split_axis};
}

UnsizedProgram instantiate(const Region& region, const Roles& roles) {
  return Instantiation(region, roles).run();
}

}  // namespace pysuper
