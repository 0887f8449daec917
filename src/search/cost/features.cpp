#include "search/cost/features.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "ir/error.h"
#include "ir/nest.h"
#include "search/algebra/block_scales.h"
#include "search/cost/constants.h"
#include "search/cost/footprint.h"
#include "search/cost/gathers.h"
#include "search/cost/idle_blocks.h"
#include "search/cost/passes.h"
#include "search/cost/pipes.h"
#include "search/cost/scans.h"
#include "search/schedule/stream_k.h"

namespace pysuper {
namespace {

constexpr double kFieldInstructions = 2;  // a shift and a mask
constexpr int kDeepestBitField = 6;       // operators between an operand and its mask

class FeatureFinder {
 public:
  FeatureFinder(Features& features, const KnownSizes& sizes)
      : features_(features),
        sizes_(sizes),
        graph_(features.unsized.graph),
        extents_(graph_.extents()),
        axes_(graph_.value_axes()),
        random_axes_(random_axes(graph_, axes_)),
        marks_(graph_.values.size()) {}

  void run() {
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
    const auto is_single = [&](const Store& store) {
      return graph_.buffers[store.buffer].dtype == DType::f32;
    };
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

 private:
  struct Marks {
    bool after_reduction = false;
    bool needed_after_reduction = false;
    bool followed = false;
    bool is_free = false;     // part of its user's instruction
    bool in_pairs = false;    // an operand of the tensor cores that is computed two halves at a time
    bool is_address = false;  // or a part of one, or of a loop's limit
    bool is_lookup = false;   // a gather from a table that a warp holds
    bool unpacks = false;     // a step from packed integers to such an operand
    int load_depth = 0;
    int fields = 1;  // that are unpacked from each element of a load
    int access = -1;
    int own_consumer = -1;         // of a reduction
    int next_consumer = -1;        // of a state
    std::vector<int> consumers;    // that read it through maps
    bool is_late_address = false;  // of a load that is not known early, or of a loop's bounds
  };

  // A load that lacks one of the axes is read for all of a mask's rows, which may leave it whole between
  // them.
  struct Share {
    AxisSet axes;
    double share;
  };

  // What gives an address is left out, since a few lanes may compute that alone.
  void find_lookups() {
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

  bool reads_small_table(const Value& load) const {
    if (load.gathered.size() != 1 || load.kind != ValueKind::load || !axes_[load.args[0]]) return false;
    if (load.copy.method != CopyMethod::undecided && load.copy.method != CopyMethod::shuffle) return false;
    const Buffer& table = graph_.buffers[load.buffer];
    for (size_t dim = 0; dim < table.shape.size(); ++dim) {
      if (load.index[dim].axes() || !load.index[dim].within(table.shape[dim], extents_)) return false;
    }
    return table.shape[load.gathered[0]] <= kLanes && load.index[load.gathered[0]] == Index() &&
           table.run_time.sizes.empty() && !std::ranges::count(graph_.stores, load.buffer, &Store::buffer);
  }

  // Whether a value is computed wherever its user wants it, from its operands there.
  bool is_mapped(int id) const { return graph_.values[id].kind == ValueKind::map || marks_[id].is_lookup; }

  void describe_loops() {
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

  void describe_bounds(int number) {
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
  double positions_in_first(const Loop& loop, const Limit& limit) const {
    return limit.is_bitmap ? product_of_extents(set_of(loop.axes) & ~bit(loop.axes[0])) : limit.divisor;
  }

  // The number in `expect(n, number)`, or -1. In `expect(expect(n, most), mean)` there are two.
  double expected_value(int id) const {
    static const Op expect = op_named("expect");
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::map || value.op != expect) return -1;
    const Value& usual = graph_.values[value.args[1]];
    return usual.kind == ValueKind::constant ? usual.scalar.integer : -1;
  }

  // What a loop skips is not read, and nor is what a mask turns a gather's address away from.
  void find_expected_shares() {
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
  double expected_share(AxisSet axes, AxisSet along = ~AxisSet{0}) const {
    double share = 1;
    for (const auto& [axis, own] : shares_) share *= along & bit(axis) && !(own.axes & ~axes) ? own.share : 1;
    return share;
  }

  // The values that these are maps of.
  std::vector<int> sources_of(std::vector<int> pending) const {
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

  void mark_values() {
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

  void find_consumers() {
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
  void find_block_scales() {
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

  void add_consumer(Consumer consumer, const std::vector<int>& operands) {
    for (int id : operands) add_reader(id, features_.consumers.size());
    for (int id : sources_of(operands)) {
      const int reduction = graph_.values[id].follows() ? graph_.values[id].args[0] : id;
      if (marks_[reduction].own_consumer >= 0) consumer.sources.push_back(marks_[reduction].own_consumer);
    }
    for (int source : consumer.sources)
      consumer.level = std::max(consumer.level, features_.consumers[source].level + 1);
    features_.consumers.push_back(std::move(consumer));
  }

  void add_reader(int id, int consumer) {
    if (!std::ranges::count(marks_[id].consumers, consumer)) marks_[id].consumers.push_back(consumer);
  }

  bool is_known_early(int load) const {
    if (graph_.values[load].args.empty()) return true;
    return std::ranges::all_of(sources_of(graph_.values[load].args), [&](int id) {
      const Value& source = graph_.values[id];
      const int loop = graph_.loop_of(source.over);
      const int scope = loop < 0 ? nest_.scope[id] : nest_.parent[loop];
      return scope != nest_.scope[load] || source.args.empty();
    });
  }

  // Its indices were loaded before its loop, so the loop waits only for the load itself.
  bool is_operand_at_fixed_places(int load) const {
    const auto is_outside = [&](int arg) { return nest_.scope[arg] != nest_.scope[load]; };
    return std::ranges::all_of(graph_.values[load].args, is_outside) &&
           std::ranges::any_of(marks_[load].consumers, [&](int each) { return is_product_[each]; });
  }

  bool has_plain_address(int load) const {
    if (graph_.values[load].args.empty()) return true;
    return std::ranges::all_of(sources_of(graph_.values[load].args), [&](int id) {
      const Value& source = graph_.values[id];
      return source.args.empty() ||
             (source.kind == ValueKind::load && features_.accesses[marks_[id].access].has_plain_address);
    });
  }

  // As when values are some of the columns of the keys.
  void find_host(Access& guest) const {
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

  // A sum takes a product with it, a constant factor is folded, and the tensor cores take bytes as they are.
  bool absorbs(const Value& user, const Value& arg) const {
    if (arg.kind != ValueKind::map) return false;
    if (arg.op == Op::cast) return user.unit == Unit::i8;
    if (arg.op != Op::mul || user.kind == ValueKind::product) return false;
    const auto is_constant = [&](int id) { return graph_.values[id].kind == ValueKind::constant; };
    return user.op == Op::add || user.op == Op::sub ||
           (user.op != Op::mul && std::ranges::any_of(arg.args, is_constant));
  }

  bool is_byte(int id) const {
    const Value& value = graph_.values[id];
    return value.kind == ValueKind::map && value.op == Op::cast &&
           size_of(graph_.values[value.args[0]].dtype) == 1;
  }

  // Whether an integer is a few bits of another, perhaps with an offset.
  bool is_bit_field(int id, int depth = kDeepestBitField) const {
    static const Op shift_right = op_named("shr"), exclusive_or = op_named("xor");
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::map || is_float(value.dtype) || depth == 0) return false;
    const auto leaves_few = [&](int arg) {
      const Value& number = graph_.values[arg];
      const Extent bits = value.op == shift_right ? 8 * size_of(value.dtype) - number.scalar.integer
                                                  : std::bit_width(std::uint64_t(number.scalar.integer));
      return number.kind == ValueKind::constant && bits < 8;
    };
    if (value.op == Op::bit_and || value.op == shift_right)
      return std::ranges::any_of(value.args, leaves_few);
    const bool keeps_it =
        value.op <= Op::sub || value.op == Op::select || value.op == Op::cast || value.op == exclusive_or;
    return keeps_it && std::ranges::any_of(value.args, [&](int arg) { return is_bit_field(arg, depth - 1); });
  }

  bool is_unpacked(int id) const {
    const Value& value = graph_.values[id];
    return value.kind == ValueKind::map && value.op == Op::cast && is_bit_field(value.args[0]);
  }

  bool is_small_integer(int id) const { return is_byte(id) || is_unpacked(id); }

  // Whether 16 bits hold it: a narrow load, a small integer, or such an integer less a constant.
  bool fits_half(int id) const {
    const Value& value = graph_.values[id];
    if (value.args.empty()) return value.buffer < 0 || graph_.buffers[value.buffer].dtype != DType::f32;
    if (value.kind != ValueKind::map || value.op > Op::sub) return is_small_integer(id);
    const auto is_whole = [&](int arg) {
      return is_small_integer(arg) || graph_.values[arg].kind == ValueKind::constant;
    };
    return std::ranges::all_of(value.args, is_whole);
  }

  void mark_pairs(int id) {
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::map) return;
    if (is_unpacked(id)) mark_unpacking(value.args[0], axes_[id]);
    const bool is_simple =
        value.op <= Op::mul && std::ranges::all_of(value.args, [&](int arg) { return fits_half(arg); });
    marks_[id].in_pairs = is_simple || is_small_integer(id);
    if (is_simple) std::ranges::for_each(value.args, [&](int arg) { mark_pairs(arg); });
  }

  void mark_looked_up_fields(int id, AxisSet axes, int depth = kDeepestBitField) {
    static const Op decode = op_named("from_bits_e2m1");
    const Value& value = graph_.values[id];
    if ((marks_[id].is_lookup || value.op == decode) && is_bit_field(value.args[0]))
      return mark_unpacking(value.args[0], axes);
    if (value.kind != ValueKind::map || depth == 0) return;
    for (int arg : value.args) mark_looked_up_fields(arg, axes, depth - 1);
  }

  void mark_unpacking(int id, AxisSet axes) {
    const Value& value = graph_.values[id];
    if (value.kind == ValueKind::load && axes_[id] != axes) {
      const auto fields = members(axes & ~axes_[id]);
      if (fields.size() == 1 && extents_[fields[0]] < 8 * size_of(value.dtype)) {
        features_.field_axes |= bit(fields[0]);
        marks_[id].fields = extents_[fields[0]];
      }
    }
    if (value.kind != ValueKind::map || std::exchange(marks_[id].unpacks, true)) return;
    for (int arg : value.args) mark_unpacking(arg, axes);
  }

  bool is_windowed(int id) const {
    const Value& value = graph_.values[id];
    return value.kind == ValueKind::load && std::ranges::any_of(value.index, [&](const Index& index) {
             return std::popcount(index.axes()) > 1 &&
                    index.range(extents_).high + 1 < product_of_extents(index.axes());
           });
  }

  double product_of_extents(AxisSet axes) const {
    return product_over(axes, [&](int axis) { return extents_[axis]; });
  }

  Site site_of(int id) const {
    Site site{.axes = axes_[id], .scope = nest_.scope[id], .consumers = marks_[id].consumers};
    std::ranges::sort(site.consumers, {}, [&](int each) { return std::pair(!is_product_[each], each); });
    return site;
  }

  void describe(int id) {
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

  void add_map(int id) {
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
    const double instructions = exact_ && op.special && map.op != Op::div
                                    ? std::max(op.instructions, kExactInstructions)
                                    : op.instructions;
    add_arithmetic(id, on_pipes(map, graph_.values[map.args.back()].dtype, instructions));
  }

  void add_integer_arithmetic(int id, double instructions) {
    add_arithmetic(id, {.all = instructions, .integers = instructions});
  }

  // One operation on two halves, after any bit operations that make them.
  void add_paired_arithmetic(int id, double instructions) {
    add_arithmetic(
        id,
        {.all = instructions, .floats = kPairedInstructions, .integers = instructions - kPairedInstructions});
  }

  void add_arithmetic(int id, Instructions more) {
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
  void add_lookup(int id) {
    const Value& load = graph_.values[id];
    Access access{{}, address_pattern(graph_.buffers[load.buffer], load.index, {}, 0, extents_, sizes_)};
    access.id = id;
    access.is_table = true;
    add_access(std::move(access), load.buffer);
    const double unpacking = marks_[load.args[0]].unpacks ? kFieldInstructions : 0;
    add_arithmetic(id, {.all = 1 + unpacking, .integers = unpacking});
  }

  void add_load(int id) {
    const Value& load = graph_.values[id];
    const Marks& marks = marks_[id];
    AxisSet data_axes = 0;
    for (int arg : load.args) data_axes |= axes_[arg];
    const Buffer& buffer = graph_.buffers[load.buffer];
    Access access{site_of(id),
                  address_pattern(buffer, load.index, load.gathered, data_axes, extents_, sizes_)};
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

  void add_store(int number) {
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
  int scope_of(AxisSet axes) const {
    for (int loop : features_.outer_first | std::views::reverse) {
      if (axes & set_of(graph_.loops[loop].axes)) return loop;
    }
    return -1;
  }

  void add_access(Access access, int buffer) {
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
  void add_sort(int id) {
    const Value& sort = graph_.values[id];
    add_integer_arithmetic(id, kKeyInstructions);
    const auto is_alike = [&](const Value& other) {
      return other.kind == sort.kind && other.args == sort.args && other.over == sort.over;
    };
    if (std::ranges::any_of(std::span(graph_.values).first(id), is_alike)) return;
    const int bytes = size_of(graph_.values[sort.args[0]].dtype) * (sort.kind == ValueKind::argsort ? 2 : 1);
    features_.sorts.push_back({site_of(sort.args[0]), sort.over, std::max<double>(bytes, kWordBytes)});
  }

  void add_state(int id) {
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
  double window_bytes(int window) const {
    const auto needs_words = [&](const Value& user) {
      return user.unit != Unit::f16 && user.unit != Unit::bf16 && std::ranges::count(user.args, window);
    };
    return std::ranges::any_of(graph_.values, needs_words) ? kWordBytes : kWordBytes / 2;
  }

  // Whether a product's only user adds it to something else, and gives a state's next value.
  bool continues_state(int id) const {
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

  void add_reduction(int id) {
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

  Reduction reduction_of(int id) const {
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
  void add_sources(Product::Operand& operand, int id, AxisSet axes, std::vector<char>& seen) const {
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

  int plain_load(int id, Unit unit) const {
    const Value& value = graph_.values[id];
    if (value.kind == ValueKind::map && value.op == Op::cast && unit == Unit::i8 &&
        graph_.values[value.args[0]].dtype == DType::i8)
      return plain_load(value.args[0], unit);
    const bool is_plain = value.kind == ValueKind::load && !is_mapped(id) &&
                          dtype_name(graph_.buffers[value.buffer].dtype) ==
                              (unit == Unit::tf32x3 ? dtype_name(DType::f32) : unit_name(unit));
    return is_plain ? marks_[id].access : -1;
  }

  bool is_only_summed(int id, const Product& product) const {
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
  void take_sides_of_loads(Product& product, AxisSet tiled) const {
    std::map<AxisSet, int> loads;
    for (int id : sources_of(graph_.values[product.id].args)) {
      const bool has_a_side = axes_[id] & product.over && axes_[id] & ~product.over;
      if (graph_.values[id].kind == ValueKind::load && has_a_side) loads[axes_[id]] = id;
    }
    if (loads.size() != 2) return;
    const auto operand_of = [&](int id) { return Product::Operand{axes_[id] & tiled, nest_.scope[id]}; };
    product.operands = {operand_of(loads.begin()->second), operand_of(loads.rbegin()->second)};
  }

  void take_block_scales(Product& product, const ScaledOperands& scaled) {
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

  void add_product(int id) {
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
  int preferred_rows(const Product& product) const {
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

  Features& features_;
  const KnownSizes& sizes_;
  const TBGraph& graph_;
  const Shape extents_;
  const std::vector<AxisSet> axes_, random_axes_;
  std::vector<Marks> marks_;
  std::map<int, Share> shares_;           // by axis
  std::map<int, ScaledOperands> scaled_;  // of each block-scaled product
  std::vector<char> is_product_;          // of each consumer
  Nest nest_;
  bool exact_ = false;
  std::set<std::pair<int, AxisSet>> operands_;      // with the axes that their product sums
  std::map<std::pair<int, bool>, double> touched_;  // bytes of each buffer: read, and written
};

}  // namespace

Features::Features(UnsizedProgram described, const Architecture& architecture, const KnownSizes& sizes)
    : unsized(std::move(described)), architecture(architecture) {
  FeatureFinder(*this, sizes).run();
}

}  // namespace pysuper
