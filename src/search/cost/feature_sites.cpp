// Describes each map, access, sort, state, reduction and product.
#include "search/cost/feature_finder.h"

namespace pysuper {

bool FeatureFinder::is_windowed(int id) const {
  const Value& value = graph_.values[id];
  return value.kind == ValueKind::load && std::ranges::any_of(value.index, [&](const Index& index) {
           return std::popcount(index.axes()) > 1 &&
                  index.range(extents_).high + 1 < product_of_extents(index.axes());
         });
}

double FeatureFinder::product_of_extents(AxisSet axes) const {
  return product_over(axes, [&](int axis) { return extents_[axis]; });
}

Site FeatureFinder::site_of(int id) const {
  Site site{.axes = axes_[id], .scope = nest_.scope[id], .consumers = marks_[id].consumers};
  std::ranges::sort(site.consumers, {}, [&](int each) { return std::pair(!is_product_[each], each); });
  return site;
}

void FeatureFinder::describe(int id) {
  const Value& value = graph_.values[id];
  switch (value.kind) {
    case ValueKind::load: return marks_[id].is_lookup ? add_lookup(id) : add_load(id);
    case ValueKind::position:
    case ValueKind::test:
      return add_integer_arithmetic(id, features_.unsized.masks.empty() ? 1 : kTestedShare);
    case ValueKind::map: return add_map(id);
    case ValueKind::reduce: return add_reduction(id);
    case ValueKind::product: return add_product(id);
    case ValueKind::sort:
    case ValueKind::argsort: return add_sort(id);
    case ValueKind::state: return add_state(id);
    default: return;
  }
}

void FeatureFinder::add_map(int id) {
  const Value& map = graph_.values[id];
  const OpInfo& op = op_info(map.op);
  if (marks_[id].unpacks) return;
  if (marks_[id].in_pairs && is_unpacked(id)) return add_paired_arithmetic(id, kFieldToHalfInstructions);
  if (marks_[id].in_pairs)
    return add_paired_arithmetic(id, map.op == Op::cast ? kByteToHalfInstructions : kPairedInstructions);
  if (marks_[id].is_free) return;
  if (map.op == Op::div && axes_[map.args[1]] != axes_[id])
    return add_arithmetic(id, {.all = 1, .floats = 1});  // by a reciprocal
  if (map.op == Op::cast && graph_.values[map.args[0]].kind == ValueKind::position)
    return add_arithmetic(id, {.all = 1, .floats = 1});  // one conversion serves many
  if (is_shifted_power(id)) return add_arithmetic(id, {.all = 1, .special = 1});
  const double instructions = exact_ && op.special && map.op != Op::div
                                  ? std::max(op.instructions, kExactInstructions)
                                  : op.instructions;
  add_arithmetic(id, on_pipes(map, graph_.values[map.args.back()].dtype, instructions));
}

void FeatureFinder::add_integer_arithmetic(int id, double instructions) {
  add_arithmetic(id, {.all = instructions, .integers = instructions});
}

// One operation on two halves, after any bit operations that make them.
void FeatureFinder::add_paired_arithmetic(int id, double instructions) {
  add_arithmetic(
      id,
      {.all = instructions, .floats = kPairedInstructions, .integers = instructions - kPairedInstructions});
}

void FeatureFinder::add_arithmetic(int id, Instructions more) {
  const Site site = site_of(id);
  auto found = std::ranges::find_if(features_.arithmetic, [&](const Site& other) {
    return other.axes == site.axes && other.scope == site.scope && other.consumers == site.consumers;
  });
  if (found == features_.arithmetic.end()) found = features_.arithmetic.insert(found, {site});
  found->each.all += more.all;
  found->each.floats += more.floats;
  found->each.integers += more.integers;
  found->each.special += more.special;
}

// The table is loaded once, before the loops.
void FeatureFinder::add_lookup(int id) {
  const Value& load = graph_.values[id];
  Access access{{}, address_pattern(graph_.buffers[load.buffer], load.index, {}, 0, extents_, sizes_)};
  access.id = id;
  access.is_table = true;
  add_access(std::move(access), load.buffer);
  const double unpacking = marks_[load.args[0]].unpacks ? kFieldInstructions : 0;
  add_arithmetic(id, {.all = 1 + unpacking, .integers = unpacking});
}

void FeatureFinder::add_load(int id) {
  const Value& load = graph_.values[id];
  const Marks& marks = marks_[id];
  AxisSet data_axes = 0;
  for (int arg : load.args) data_axes |= axes_[arg];
  const Buffer& buffer = graph_.buffers[load.buffer];
  Access access{site_of(id), address_pattern(buffer, load.index, load.gathered, data_axes, extents_, sizes_)};
  access.id = id;
  access.by_value = buffer.run_time.by_value;
  access.held = marks.needed_after_reduction;
  access.is_known_early = is_known_early(id);
  access.is_prefetched_address = marks.consumers.empty() && !marks.is_late_address;
  access.depth = is_operand_at_fixed_places(id) ? 1 : marks.load_depth;
  access.random_axes = random_axes_[id];
  if (!load.args.empty()) access.unmasked = expected_share(access.axes, features_.whole);
  access.has_plain_address = has_plain_address(id);
  marks_[id].access = features_.accesses.size();
  add_access(std::move(access), load.buffer);
  const bool direct = std::ranges::any_of(std::views::iota(id, int(marks_.size())), [&](int user) {
    const Value& value = graph_.values[user];
    const bool keeps_bits =
        marks_[user].in_pairs || marks_[user].unpacks || (value.op == Op::cast && marks_[user].is_free);
    return (value.unit == Unit::scalar || value.unit == Unit::tf32 || value.unit == Unit::tf32x3) &&
           !keeps_bits && std::ranges::count(value.args, id);
  });
  if (direct && size_of(buffer.dtype) < kWordBytes)
    add_arithmetic(id, {.all = is_half(buffer.dtype) ? kHalfWideningInstructions : 1,
                        .floats = double(buffer.dtype == DType::f16),
                        .integers = double(buffer.dtype != DType::f16)});
}

void FeatureFinder::add_store(int number) {
  const Store& store = graph_.stores[number];
  const Buffer& buffer = graph_.buffers[store.buffer];
  AxisSet data_axes = store.over;
  for (int arg : store.args) data_axes |= axes_[arg];
  const int consumer = features_.consumers.size() - graph_.stores.size() + number;
  Access access{{.axes = store.axes(), .scope = scope_of(store.axes()), .consumers = {consumer}},
                address_pattern(buffer, store.index, store.scattered, data_axes, extents_, sizes_)};
  access.id = number;
  access.stores = true;
  access.overwrites = graph_.loads(store.buffer);
  access.combines = store.combine.has_value();
  features_.consumers[consumer].store = features_.accesses.size();
  add_access(std::move(access), store.buffer);
  for (const Edge& edge : store.edges) features_.uneven_axes |= edge.position.axes();
  for (size_t dim = 0; dim < buffer.run_time.sizes.size(); ++dim) {
    if (!buffer.run_time.sizes[dim].empty()) features_.uneven_axes |= store.index[dim].axes();
  }
}

// The innermost loop that walks one of the axes, or -1.
int FeatureFinder::scope_of(AxisSet axes) const {
  for (int loop : features_.outer_first | std::views::reverse) {
    if (axes & set_of(graph_.loops[loop].axes)) return loop;
  }
  return -1;
}

void FeatureFinder::add_access(Access access, int buffer) {
  const int split_axis = features_.unsized.split_axis;
  const bool is_partial = access.stores && split_axis >= 0 && access.axes & bit(split_axis);
  double bytes = access.by_value ? 0 : access.bytes;
  for (int axis : members(access.axes)) bytes *= is_partial && axis == split_axis ? 1 : extents_[axis];
  bytes *= access.stores ? features_.working_share : expected_share(access.axes);
  (is_partial ? features_.split_footprint : touched_[{buffer, access.stores}]) += bytes;
  access.all_bytes = bytes;
  access.buffer_bytes = element_count(graph_.buffers[buffer].shape) * size_of(graph_.buffers[buffer].dtype);
  features_.accesses.push_back(std::move(access));
}

// Values that differ only in their rank read the same sorted keys.
void FeatureFinder::add_sort(int id) {
  const Value& sort = graph_.values[id];
  add_integer_arithmetic(id, kKeyInstructions);
  const auto is_alike = [&](const Value& other) {
    return other.kind == sort.kind && other.args == sort.args && other.over == sort.over;
  };
  if (std::ranges::any_of(std::span(graph_.values).first(id), is_alike)) return;
  const int bytes = size_of(graph_.values[sort.args[0]].dtype) * (sort.kind == ValueKind::argsort ? 2 : 1);
  features_.sorts.push_back({site_of(sort.args[0]), sort.over, std::max<double>(bytes, kWordBytes)});
}

void FeatureFinder::add_state(int id) {
  State state{site_of(id), marks_[id].next_consumer};
  for (size_t user = id; user < graph_.values.size(); ++user) {
    const Value& window = graph_.values[user];
    if (window.kind != ValueKind::window || window.args[0] != id) continue;
    state.windows.push_back(site_of(user));
    state.window_bytes = std::max(state.window_bytes, window_bytes(user));
  }
  features_.states.push_back(std::move(state));
}

// A state that only the tensor cores read through a window is rounded before it is written there.
double FeatureFinder::window_bytes(int window) const {
  const auto needs_words = [&](const Value& user) {
    return user.unit != Unit::f16 && user.unit != Unit::bf16 && std::ranges::count(user.args, window);
  };
  return std::ranges::any_of(graph_.values, needs_words) ? kWordBytes : kWordBytes / 2;
}

// Whether a product's only user adds it to something else, and gives a state's next value.
bool FeatureFinder::continues_state(int id) const {
  const auto reads_it = [&](const Value& user) { return std::ranges::count(user.args, id) > 0; };
  if (nest_.scope[id] < 0 || std::ranges::count_if(graph_.values, reads_it) != 1 ||
      marks_[id].consumers.empty())
    return false;
  return std::ranges::any_of(graph_.loops[nest_.scope[id]].carries, [&](const Carry& carry) {
    const Value& next = graph_.values[carry.next];
    return next.kind == ValueKind::map && next.op == Op::add && reads_it(next) &&
           axes_[id] == axes_[carry.state];
  });
}

void FeatureFinder::add_reduction(int id) {
  const Reduction& reduction = features_.reductions.emplace_back(reduction_of(id));
  for (int source : sources_of(graph_.values[id].args)) {
    if (graph_.values[source].kind != ValueKind::load) continue;
    for (size_t other = 0; other < graph_.values.size(); ++other) {
      const Value& product = graph_.values[other];
      const bool shares = product.unit != Unit::scalar && product.over == reduction.over &&
                          std::ranges::count(marks_[source].consumers, marks_[other].own_consumer);
      if (shares && !marks_[other].followed)
        features_.consumers[reduction.consumer].beside = marks_[other].own_consumer;
    }
  }
}

Reduction FeatureFinder::reduction_of(int id) const {
  const Value& value = graph_.values[id];
  Reduction reduction{site_of(id)};
  reduction.id = id;
  reduction.consumer = marks_[id].own_consumer;
  reduction.over = value.over;
  reduction.accumulates = graph_.loop_of(value.over) >= 0;
  reduction.followed = marks_[id].followed;
  reduction.is_broadcast = std::ranges::any_of(
      reduction.consumers, [&](int each) { return features_.consumers[each].axes & ~reduction.axes; });
  return reduction;
}

// Counts the loads that an operand is a map of.
void FeatureFinder::add_sources(Product::Operand& operand, int id, AxisSet axes,
                                std::vector<char>& seen) const {
  const Value& value = graph_.values[id];
  if (std::exchange(seen[id], true)) return;
  if (is_mapped(id)) {
    for (int arg : value.args) add_sources(operand, arg, axes, seen);
  } else if (is_window_of_state(graph_, value)) {
    operand.staged_bytes += window_bytes(id);
  } else if (value.kind == ValueKind::load && (axes_[id] == axes || marks_[id].fields > 1)) {
    operand.packed |= marks_[id].fields > 1;
    operand.staged_bytes += double(size_of(graph_.buffers[value.buffer].dtype)) / marks_[id].fields;
  } else if (value.kind == ValueKind::load) {
    operand.broadcasts += nest_.scope[id] == operand.scope;
  }
}

int FeatureFinder::plain_load(int id, Unit unit) const {
  const Value& value = graph_.values[id];
  if (value.kind == ValueKind::map && value.op == Op::cast && unit == Unit::i8 &&
      graph_.values[value.args[0]].dtype == DType::i8)
    return plain_load(value.args[0], unit);
  if (value.kind != ValueKind::load || is_mapped(id)) return -1;
  const DType stored = graph_.buffers[value.buffer].dtype;
  const bool is_plain = is_float8(unit)        ? is_float8(stored)
                        : unit == Unit::tf32x3 ? stored == DType::f32
                                               : dtype_name(stored) == unit_name(unit);
  return is_plain ? marks_[id].access : -1;
}

bool FeatureFinder::is_only_summed(int id, const Product& product) const {
  if (product.consumers.size() != 1) return false;
  const auto sum = std::ranges::find(marks_, product.consumers[0], &Marks::own_consumer);
  if (sum == marks_.end() || sum->followed) return false;
  const Value& value = graph_.values[sum - marks_.begin()];
  if (value.kind != ValueKind::reduce || value.op != Op::add || value.rescale >= 0 || product.scope < 0 ||
      graph_.loop_of(value.over) != product.scope)
    return false;
  const Value& term = graph_.values[value.args[0]];
  return value.args[0] == id ||
         (term.kind == ValueKind::map && term.op == Op::mul && std::ranges::count(term.args, id) == 1);
}

// In a sum over k of a function of `a[m, k]` and `b[n, k]`, it is those that a thread reads and reuses.
void FeatureFinder::take_sides_of_loads(Product& product, AxisSet tiled) const {
  std::map<AxisSet, int> loads;
  for (int id : sources_of(graph_.values[product.id].args)) {
    const bool has_a_side = axes_[id] & product.over && axes_[id] & ~product.over;
    if (graph_.values[id].kind == ValueKind::load && has_a_side) loads[axes_[id]] = id;
  }
  if (loads.size() != 2) return;
  const auto operand_of = [&](int id) { return Product::Operand{axes_[id] & tiled, nest_.scope[id]}; };
  product.operands = {operand_of(loads.begin()->second), operand_of(loads.rbegin()->second)};
}

void FeatureFinder::take_block_scales(Product& product, const ScaledOperands& scaled) {
  product.within_block = scaled.within_block;
  product.block_axis = scaled.block_axis;
  for (int side : {0, 1}) {
    Product::Operand& operand = product.operands[side];
    operand = {.axes = operand.axes,
               .scope = operand.scope,
               .staged_bytes = product.unit == Unit::mxfp8 ? 1 : 0.5,
               .repeated = operand.repeated,
               .load = marks_[scaled.elements[side]].access};
    Access& load = features_.accesses[operand.load];
    load.block_axis = scaled.block_axis;
    load.box_alignment = aligned(load.base_alignment, load.shift);
    for (const auto [axis, stride, dim] : load.steps) {
      if (axis != load.contiguous_axis && axis != load.block_axis)
        load.box_alignment = aligned(load.box_alignment, stride);
    }
  }
}

void FeatureFinder::add_product(int id) {
  const Value& value = graph_.values[id];
  const int split_axis = features_.unsized.split_axis;
  const AxisSet tiled = ~features_.step_axes & (split_axis < 0 ? ~AxisSet{0} : ~bit(split_axis));
  Product product{reduction_of(id), {}, value.unit, value.rescale >= 0};
  product.continues_state = value.unit != Unit::tf32x3 && continues_state(id);
  product.is_run = !product.accumulates && is_only_summed(id, product);
  for (int side : {0, 1}) {
    const int arg = value.args[side];
    std::vector<char> seen(id);
    Product::Operand& operand = product.operands[side] = {axes_[arg] & tiled, nest_.scope[arg]};
    add_sources(operand, arg, axes_[arg], seen);
    operand.packed &= bool(features_.field_axes & value.over);
    operand.computed = (graph_.values[arg].kind != ValueKind::load || is_mapped(arg)) &&
                       value.unit != Unit::i8 && !marks_[arg].in_pairs;
    operand.windowed = is_windowed(arg);
    operand.repeated = !operands_.emplace(arg, value.over).second;
    operand.load = plain_load(arg, value.unit);
  }
  if (scaled_.contains(id)) take_block_scales(product, scaled_[id]);
  if (value.unit == Unit::scalar && !(product.side(0) && product.side(1)))
    take_sides_of_loads(product, tiled);
  if (value.dtype == (value.unit == Unit::i8 ? DType::i32 : DType::f32) &&
      is_block_scaled(value.unit) == scaled_.contains(id)) {
    for (const MmaInstruction& instruction : features_.architecture.mmas) {
      if (instruction.unit == value.unit) product.instructions[size_t(instruction.kind)] = &instruction;
    }
  }
  if (std::ranges::any_of(product.instructions, std::identity{})) {
    features_.tensor_axes |= product.operands[0].axes | product.operands[1].axes;
  } else {
    product.unit = Unit::scalar;
  }
  features_.consumers[product.consumer].product = features_.products.size();
  features_.products.push_back(product);
}

// Accumulators feed the next product, and leave along the rows of memory, without changing their layout.
int FeatureFinder::preferred_rows(const Product& product) const {
  for (int source : features_.consumers[product.consumer].sources) {
    const Consumer& earlier = features_.consumers[source];
    for (int side : {0, 1}) {
      if (earlier.product >= 0 &&
          (earlier.axes & ~earlier.over & ~features_.step_axes) == product.operands[side].axes)
        return side;
    }
  }
  for (const Product& later : features_.products) {
    if (later.id <= product.id && !product.continues_state) continue;
    if (later.over & product.side(1)) return 0;
    if (later.over & product.side(0)) return 1;
  }
  if (product.operands[0].packed != product.operands[1].packed) return product.operands[1].packed;
  const auto is_along_first = [&](const Access& access) {
    return access.stores && !access.steps.empty() && product.side(0) & bit(access.steps[0].axis);
  };
  return std::ranges::any_of(features_.accesses, is_along_first) ? 1 : 0;
}

}  // namespace pysuper
