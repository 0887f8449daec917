#include "search/cost/features.h"

#include "search/cost/feature_finder.h"

namespace pysuper {

void FeatureFinder::run() {
  try {
    nest_ = nest_of(graph_);
  } catch (const Error&) {
    throw Infeasible{};
  }
  find_lookups();
  describe_loops();
  find_expected_shares();
  features_.working_share = working_share(graph_);
  mark_values();
  features_.staged_tiles = staged_tiles(graph_, axes_, nest_);
  find_consumers();
  find_block_scales();
  const auto is_single = [&](const Store& store) { return graph_.buffers[store.buffer].dtype == DType::f32; };
  exact_ = std::ranges::any_of(graph_.stores, is_single) &&
           std::ranges::none_of(graph_.buffers, is_half, &Buffer::dtype);
  for (size_t id = 0; id < graph_.values.size(); ++id) describe(id);
  for (Access& load : features_.accesses) find_host(load);
  for (size_t number = 0; number < graph_.stores.size(); ++number) add_store(number);
  for (Product& product : features_.products) product.preferred_rows = preferred_rows(product);
  describe_scans(features_, nest_);
  find_passes(features_, nest_);
  for (const auto& [use, bytes] : touched_) {
    const Buffer& whole = graph_.buffers[use.first];
    const double distinct = std::min<double>(bytes, element_count(whole.shape) * size_of(whole.dtype));
    features_.footprint += distinct;
    if (!use.second) features_.read_footprint += distinct;
  }
}

// What gives an address is left out, since a few lanes may compute that alone.
void FeatureFinder::find_lookups() {
  std::vector<char> is_address(graph_.values.size());
  for (const Loop& loop : graph_.loops) {
    for (const Limit& limit : loop.limits) is_address[limit.value] = true;
  }
  for (const Store& store : graph_.stores) {
    for (int arg : store.args) is_address[arg] = true;
  }
  for (int id = graph_.values.size() - 1; id >= 0; --id) {
    const Value& value = graph_.values[id];
    marks_[id].is_address = is_address[id];
    marks_[id].is_lookup = !is_address[id] && reads_small_table(value);
    const bool addresses = value.kind == ValueKind::map ? is_address[id] : value.kind == ValueKind::load;
    for (int arg : value.args) is_address[arg] |= addresses;
  }
}

bool FeatureFinder::reads_small_table(const Value& load) const {
  if (load.gathered.size() != 1 || load.kind != ValueKind::load || !axes_[load.args[0]]) return false;
  if (load.copy.method != CopyMethod::undecided && load.copy.method != CopyMethod::shuffle) return false;
  const Buffer& table = graph_.buffers[load.buffer];
  for (size_t dim = 0; dim < table.shape.size(); ++dim) {
    if (load.index[dim].axes() || !load.index[dim].within(table.shape[dim], extents_)) return false;
  }
  return table.shape[load.gathered[0]] <= kLanes && load.index[load.gathered[0]] == Index() &&
         table.run_time.sizes.empty() && !std::ranges::count(graph_.stores, load.buffer, &Store::buffer);
}

void FeatureFinder::describe_loops() {
  features_.parent = nest_.parent;
  features_.shareable_loop = shareable_loop(graph_, nest_);
  features_.innermost.assign(graph_.loops.size(), true);
  features_.whole = (bit(graph_.axes.size()) - 1) & ~set_of(graph_.grid);
  for (size_t loop = 0; loop < graph_.loops.size(); ++loop) {
    if (nest_.parent[loop] >= 0) features_.innermost[nest_.parent[loop]] = false;
    features_.whole &= ~set_of(graph_.loops[loop].axes);
    features_.outer_first.push_back(loop);
    if (graph_.loops[loop].is_scan()) features_.step_axes |= set_of(graph_.loops[loop].axes);
    describe_bounds(loop);
  }
  std::ranges::stable_sort(features_.outer_first, {}, [&](int loop) {
    int depth = 0;
    for (; loop >= 0; loop = nest_.parent[loop]) ++depth;
    return depth;
  });
}

void FeatureFinder::describe_bounds(int number) {
  const Loop& loop = graph_.loops[number];
  const bool is_masked = std::ranges::count(features_.unsized.masks, number, &Mask::loop);
  features_.bounded.push_back(is_masked || !loop.first.empty() || !loop.last.empty());
  if (features_.bounded.back()) features_.uneven_axes = ~AxisSet{0};
  if (loop.split_axis >= 0) features_.uneven_axes |= bit(loop.split_axis);
  for (const Limit& limit : loop.limits) {
    const auto is_plain = [&](int id) { return graph_.values[id].args.empty(); };
    const auto positions = [&](int id) { return expected_value(id) / positions_in_first(loop, limit); };
    const double expected = positions(limit.value);
    features_.data_bounds.push_back(
        {.axes = axes_[limit.value],
         .is_plain = std::ranges::all_of(sources_of({limit.value}), is_plain),
         .loop = number,
         .limit = limit,
         .expected = expected,
         .most = expected < 0 ? -1 : positions(graph_.values[limit.value].args[0])});
    features_.uneven_axes |= axes_[limit.value];
  }
}

// How many of those that a limit counts make one position of its loop's first axis.
double FeatureFinder::positions_in_first(const Loop& loop, const Limit& limit) const {
  return limit.is_bitmap ? product_of_extents(set_of(loop.axes) & ~bit(loop.axes[0])) : limit.divisor;
}

// The number in `expect(n, number)`, or -1. In `expect(expect(n, most), mean)` there are two.
double FeatureFinder::expected_value(int id) const {
  static const Op expect = op_named("expect");
  const Value& value = graph_.values[id];
  if (value.kind != ValueKind::map || value.op != expect) return -1;
  const Value& usual = graph_.values[value.args[1]];
  return usual.kind == ValueKind::constant ? usual.scalar.integer : -1;
}

// What a loop skips is not read, and nor is what a mask turns a gather's address away from.
void FeatureFinder::find_expected_shares() {
  const auto add = [&](int axis, int bound, double positions) {
    shares_[axis] = {axes_[bound] | bit(axis), std::min(positions / extents_[axis], 1.0)};
  };
  for (const DataBound& bound : features_.data_bounds) {
    if (bound.expected >= 0) add(graph_.loops[bound.loop].axes[0], bound.limit.value, bound.expected);
  }
  for (size_t id = 0; id < graph_.values.size(); ++id) {
    const Value& value = graph_.values[id];
    if (!marks_[id].is_address || value.kind != ValueKind::map || value.op != Op::lt) continue;
    const Value& position = graph_.values[value.args[0]];
    const int axis = position.kind == ValueKind::position ? position.index[0].plain_axis() : -1;
    if (axis >= 0 && expected_value(value.args[1]) >= 0)
      add(axis, value.args[1], expected_value(value.args[1]));
  }
}

// Of the points of a load's axes, those that masks on data are expected to leave, along some of them.
double FeatureFinder::expected_share(AxisSet axes, AxisSet along) const {
  double share = 1;
  for (const auto& [axis, own] : shares_) share *= along & bit(axis) && !(own.axes & ~axes) ? own.share : 1;
  return share;
}

Features::Features(UnsizedProgram described, const Architecture& architecture, const KnownSizes& sizes)
    : unsized(std::move(described)), architecture(architecture) {
  FeatureFinder(*this, sizes).run();
}

}  // namespace pysuper
