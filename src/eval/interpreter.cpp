#include "eval/interpreter.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "eval/gaps.h"
#include "eval/sorting.h"
#include "eval/window.h"

namespace pysuper {
namespace {

constexpr int kStatementsPerPoll = 1024;

class Interpreter {
 public:
  Interpreter(const ProgramDemand& demand, Machine& machine)
      : demand_(demand),
        program_(demand.program),
        machine_(machine),
        numbers_(machine.numbers),
        window_(program_.axes, demand.axes),
        tiles_(program_.values.size()),
        previous_(program_.values.size()),
        versions_(program_.values.size()) {
    for (size_t axis = 0; axis < program_.axes.size(); ++axis) {
      const Axis& own = program_.axes[axis];
      visited_.push_back(demand.axes[axis].tiles(own.tile).list({0, own.tiles() - 1}));
    }
  }

  void run() { walk(program_.grid, {0, program_.blocks() - 1}, demand_.nest.body); }

 private:
  struct Kept {
    Extent version = -1;
    Words words;
  };

  AxisSet axes(int id) const { return demand_.value_axes[id]; }

  // Runs `body` on each demanded tile of some axes whose number, counted last axis fastest, is in
  // `iterations` and in none of the `gaps`.
  void walk(const std::vector<int>& walked, Interval iterations, const std::vector<Statement>& body,
            const Gaps& gaps = {}) {
    std::vector<size_t> counters(walked.size()), limits;
    for (int axis : walked) limits.push_back(visited_[axis].size());
    do {
      Extent iteration = 0;
      for (size_t i = 0; i < walked.size(); ++i) {
        iteration = iteration * program_.axes[walked[i]].tiles() + visited_[walked[i]][counters[i]];
      }
      if (iteration < iterations.low) continue;
      if (iteration > iterations.high) return;
      if (gaps.hide(iteration)) continue;
      for (size_t i = 0; i < walked.size(); ++i) window_.move(walked[i], visited_[walked[i]][counters[i]]);
      for (const Statement& statement : body) execute(statement);
    } while (advance(counters, limits));
  }

  void execute(const Statement& statement) {
    if (++statements_ % kStatementsPerPoll == 0) machine_.poll();
    switch (statement.kind) {
      case Statement::Kind::value: return compute(statement.id);
      case Statement::Kind::store: return store(program_.stores[statement.id]);
      case Statement::Kind::loop: return loop(statement);
    }
  }

  void loop(const Statement& statement) {
    const Loop& loop = program_.loops[statement.id];
    if (loop.is_scan()) return scan(loop, statement.body);
    for (const Statement& inner : statement.body) {
      if (inner.kind != Statement::Kind::value) continue;
      if (program_.loop_of(program_.values[inner.id].over) == statement.id) start_reduction(inner.id);
    }
    Interval iterations = bounded_iterations(program_, loop, window_.origin());
    Gaps gaps;
    for (const Limit& limit : loop.limits) {
      limit.is_bitmap ? gaps.add(program_, loop, limit, tiles_[limit.value][kPlain])
                      : narrow(iterations, loop, limit);
    }
    if (loop.split_axis >= 0) {
      iterations =
          gaps.part_of(iterations, window_.origin()[loop.split_axis], program_.axes[loop.split_axis].extent);
    }
    walk(loop.axes, iterations, statement.body, gaps);
  }

  void scan(const Loop& loop, const std::vector<Statement>& body) {
    const int axis = loop.axes[0];
    std::vector<Extent> steps = visited_[axis];
    if (program_.axes[axis].reversed) std::ranges::reverse(steps);
    for (const Carry& carry : loop.carries)
      tiles_[carry.state] = copied(program_.values[carry.state].args[0], carry.state);
    std::vector<Planes> next(loop.carries.size());
    for (Extent step : steps) {
      window_.move(axis, step);
      for (const Statement& statement : body) execute(statement);
      if (demand_.skipped_steps[axis].low <= step && step <= demand_.skipped_steps[axis].high) continue;
      for (size_t at = 0; at < next.size(); ++at)
        next[at] = copied(loop.carries[at].next, loop.carries[at].state);
      for (size_t at = 0; at < next.size(); ++at) tiles_[loop.carries[at].state] = std::move(next[at]);
    }
    for (int id = 0; id < int(program_.values.size()); ++id) {
      const Value& value = program_.values[id];
      if (value.kind != ValueKind::last || value.over != bit(axis)) continue;
      tiles_[id] = tiles_[value.args[0]];
      embed(id, tiles_[id]);
      ++versions_[id];
    }
  }

  // A value as the tile of a state.
  Planes copied(int id, int state) {
    Planes tile;
    const ValueDemand& demand = demand_.values[state];
    for (int plane = 0; plane < kPlanes; ++plane) {
      if (demand.planes[plane] && (plane == kPlain || !demand.embedded))
        tile[plane] = operand(id, plane, {axes(state)}, spares_[0]);
    }
    embed(state, tile);
    return tile;
  }

  // Fills the levels of a value whose levels are images of its plain plane.
  void embed(int id, Planes& tile) const {
    for (int level = 0; level < kLevels && demand_.values[id].embedded; ++level) {
      if (demand_.values[id].planes[level])
        numbers_[level].embed(program_.values[id].dtype, tile[level] = tile[kPlain]);
    }
  }

  void narrow(Interval& iterations, const Loop& loop, const Limit& limit) const {
    constexpr Extent kFar = Extent{1} << 40;
    Extent inner = 1, widest = limit.last ? -kFar : kFar;
    for (size_t i = 1; i < loop.axes.size(); ++i) inner *= program_.axes[loop.axes[i]].tiles();
    for (Word word : tiles_[limit.value][kPlain]) {
      const Extent value = std::clamp(Extent(word), -kFar, kFar);
      widest = limit.last ? std::max(widest, value) : std::min(widest, value);
    }
    const Axis& axis = program_.axes[loop.axes[0]];
    const Extent tile =
        std::clamp<Extent>(floor_div(widest + limit.offset, limit.divisor * axis.tile), -1, axis.tiles());
    if (limit.last) iterations.high = std::min(iterations.high, (tile + 1) * inner - 1);
    if (!limit.last) iterations.low = std::max(iterations.low, tile * inner);
  }

  void start_reduction(int id) {
    const Value& value = program_.values[id];
    for (int plane = 0; plane < kPlanes; ++plane) {
      if (!demand_.values[id].planes[plane]) continue;
      Word identity = word_of(identity_of(value.op, value.dtype), value.dtype);
      numbers_[plane].embed(value.dtype, {&identity, 1});
      tiles_[id][plane].assign(window_.size(axes(id)), identity);
    }
  }

  void compute(int id) {
    const Value& value = program_.values[id];
    const ValueDemand& demand = demand_.values[id];
    ++versions_[id];
    if (value.kind == ValueKind::state || value.kind == ValueKind::last) return;  // their loop sets them
    if (value.reduces() && program_.loop_of(value.over) < 0) start_reduction(id);
    if (value.reduces()) previous_[id] = tiles_[id];
    for (int plane = kPlain; plane >= 0; --plane) {
      if (demand.planes[plane] && (plane == kPlain || !demand.embedded))
        tiles_[id][plane] = evaluate(id, plane);
    }
    embed(id, tiles_[id]);
  }

  Words evaluate(int id, int plane) {
    const Value& value = program_.values[id];
    switch (value.kind) {
      case ValueKind::load: return load(id, plane);
      case ValueKind::map: return map(id, plane);
      case ValueKind::reduce: return reduce(id, plane);
      case ValueKind::product: return product(id, plane);
      case ValueKind::sort:
      case ValueKind::argsort: return sort(id, plane);
      case ValueKind::window: return read_window(id, plane);
      case ValueKind::running: return tiles_[value.args[0]][plane];
      case ValueKind::previous: return previous_[value.args[0]][plane];
      default: return leaf(value);
    }
  }

  Words leaf(const Value& value) const {
    if (value.kind == ValueKind::constant) {
      Words tile{word_of(value.scalar, value.dtype)};
      numbers_.plain().embed(value.dtype, tile);
      return tile;
    }
    Words tile = window_.evaluate(value.index[0]);
    if (value.kind == ValueKind::test) {
      for (Word& word : tile) word = Extent(word) >= 0;
    } else {
      numbers_.plain().map({Op::cast, DType::i64, value.dtype}, {{{tile.data()}}}, tile);
    }
    return tile;
  }

  const Words& operand(int id, int plane, std::initializer_list<AxisSet> groups, Words& spare) const {
    return window_.arrange(tiles_[id][plane], axes(id), groups, spare);
  }

  Words map(int id, int plane) {
    const Value& value = program_.values[id];
    const int source = operand_plane(demand_, id, plane);
    Operands operands;
    for (size_t i = 0; i < value.args.size(); ++i) {
      const int arg = value.args[i];
      operands[i].words = operand(arg, source, {axes(id)}, spares_[i]).data();
      if (source == kPlain || !reads_plain(demand_, id, arg)) continue;
      operands[i].plain = operand(arg, kPlain, {axes(id)}, plain_spares_[i]).data();
    }
    Words tile(window_.size(axes(id)));
    if (plane == kPlain && source != kPlain) {
      numbers_.level(0).decide(operation_of(program_, value), operands, tile);
    } else {
      numbers_[plane].map(operation_of(program_, value), operands, tile);
    }
    return tile;
  }

  // A reduction's accumulator, ready for this iteration's terms.
  Words carried(int id, int plane) {
    const Value& value = program_.values[id];
    if (value.rescale < 0) return std::move(tiles_[id][plane]);
    const Words &total = tiles_[id][plane], &factor = operand(value.rescale, plane, {axes(id)}, spares_[0]);
    Words scaled(total.size());
    numbers_[plane].map({Op::mul, value.dtype, value.dtype}, {{{total.data()}, {factor.data()}}}, scaled);
    return scaled;
  }

  // A store may need more of an axis than the terms that are sampled. Those others then count as the
  // identity. The tile's fastest axes are the reduction's.
  const Words& sampled_terms(const Words& tile, const Value& reduction, int plane, Words& spare) {
    const Words* terms = &tile;
    for (AxisSet rest = reduction.over; rest; rest &= rest - 1) {
      const int axis = std::countr_zero(rest);
      if (demand_.axes[axis].size() == demand_.terms[axis].size()) continue;
      Sum along{Words(window_.size(reduction.over)), reduction.over};
      add_to(along, window_.evaluate(Index::axis(axis)), bit(axis));
      Word identity = word_of(identity_of(reduction.op, reduction.dtype), reduction.dtype);
      numbers_[plane].embed(reduction.dtype, {&identity, 1});
      terms = &(spare = *terms);
      for (size_t at = 0; at < spare.size(); ++at) {
        if (demand_.terms[axis].rank(along.tile[at % along.tile.size()]) < 0) spare[at] = identity;
      }
    }
    return *terms;
  }

  Words reduce(int id, int plane) {
    const Value& value = program_.values[id];
    Words totals = carried(id, plane);
    const Words& all = operand(value.args[0], plane, {axes(id), value.over}, spares_[0]);
    const std::span terms = sampled_terms(all, value, plane, spares_[0]);
    const size_t count = window_.size(value.over);
    for (size_t i = 0; i < totals.size(); ++i) {
      totals[i] = numbers_[plane].fold(value.op, value.dtype, totals[i], terms.subspan(i * count, count));
    }
    return totals;
  }

  Words sort(int id, int plane) {
    const Value& value = program_.values[id];
    const int arg = value.args[0], source = operand_plane(demand_, id, plane);
    const AxisSet rows = axes(arg) & ~value.over;
    const size_t length = window_.size(value.over);
    Words sorted;
    sorted = operand(arg, source, {rows, value.over}, sorted);
    Words starts(window_.size(rows));
    for (size_t row = 0; row < starts.size(); ++row) {
      const std::span words(&sorted[starts[row] = row * length], length);
      if (plane != kPlain) {
        hash_sorted(value.kind, numbers_.level(plane), words);
      } else if (source == kPlain) {
        sort_plain(value.kind, program_.values[arg].dtype, words);
      } else {
        order_field_elements(words);
      }
    }
    Sum places{window_.evaluate(value.index[0]), value.index[0].axes()};
    for (Word& rank : places.tile) rank = std::min<Word>(rank, length - 1);
    add_to(places, starts, rows);
    for (Word& place : places.tile) place = sorted[place];
    return std::move(places.tile);
  }

  Words read_window(int id, int plane) {
    const Value& value = program_.values[id];
    const AxisSet rows = axes(value.args[0]) & ~value.over;
    const Words& source = operand(value.args[0], plane, {rows, value.over}, spares_[0]);
    const std::vector<int> over = members(value.over);
    Sum places;
    size_t stride = 1;
    for (size_t i = over.size(); i-- > 0; stride *= window_.size(bit(over[i]))) {
      Words offsets = window_.evaluate(value.index[i]);
      for (Word& position : offsets)
        position = std::max<Extent>(demand_.axes[over[i]].rank(position), 0) * stride;
      add_to(places, offsets, value.index[i].axes());
    }
    Words starts(window_.size(rows));
    for (size_t row = 0; row < starts.size(); ++row) starts[row] = row * stride;
    add_to(places, starts, rows);
    for (Word& place : places.tile) place = source.at(place);
    return std::move(places.tile);
  }

  // An operand from outside a scan, such as its weights, is laid out and rounded once for all the steps.
  const Word* factor(int id, int side, int plane, std::initializer_list<AxisSet> groups) {
    const Value& product = program_.values[id];
    const int arg = product.args[side], scope = demand_.nest.scope[id];
    const bool is_invariant = scope >= 0 && program_.loops[scope].is_scan() && demand_.nest.scope[arg] < 0 &&
                              !(product.over & ~axes(arg));
    Kept* const kept = is_invariant ? &kept_[{id, side, plane}] : nullptr;
    if (kept && std::exchange(kept->version, versions_[arg]) == versions_[arg]) return kept->words.data();
    Words& spare = kept ? kept->words : spares_[side];
    const Words& tile = sampled_terms(operand(arg, plane, groups, spare), product, plane, spare);
    const Value& source = program_.values[arg];
    const bool keeps_its_format = is_float8(product.unit) && source.kind == ValueKind::load &&
                                  is_float8(program_.buffers[source.buffer].dtype);
    const bool rounds = plane == kPlain && product.unit != Unit::scalar && !keeps_its_format;
    if (!rounds && !kept) return tile.data();
    spare = tile;
    if (rounds) numbers_.plain().round_for_unit(product.unit, source.dtype, spare);
    return spare.data();
  }

  Words product(int id, int plane) {
    const Value& value = program_.values[id];
    const AxisSet left = axes(value.args[0]), right = axes(value.args[1]);
    const AxisSet m = axes(id) & left & ~right, n = axes(id) & right & ~left, batch = axes(id) & ~m & ~n;
    const Words before = carried(id, plane);
    Words totals;
    totals = window_.arrange(before, axes(id), {batch, m, n}, totals);
    const Word* a = factor(id, 0, plane, {batch, m, value.over});
    const Word* b = factor(id, 1, plane, {batch, n, value.over});
    const bool sums_plainly =
        is_float8(value.unit) && !has_short_sums(value.multiply.instruction, value.unit);
    const Unit adder = sums_plainly ? Unit::scalar : value.unit;
    const size_t rows = window_.size(m), columns = window_.size(n), depth = window_.size(value.over);
    for (size_t row = 0; row * columns < totals.size(); ++row) {
      const std::span sums(&totals[row * columns], columns);
      const std::span left(a + row * depth, depth);
      const Word* right = b + row / rows * columns * depth;
      plane == kPlain ? numbers_.plain().dot_on(adder, value.dtype, sums, left, right)
                      : numbers_[plane].dot(value.dtype, sums, left, right);
    }
    return window_.restore(totals, {batch, m, n});
  }

  struct Sum {
    Words tile{0};
    AxisSet axes = 0;
  };

  void add_to(Sum& sum, const Words& tile, AxisSet tile_axes) {
    const AxisSet both = sum.axes | tile_axes;
    Words spread;
    if (&window_.arrange(sum.tile, sum.axes, {both}, spread) == &spread) sum.tile = std::move(spread);
    const Words& added = window_.arrange(tile, tile_axes, {both}, spares_[2]);
    for (size_t i = 0; i < added.size(); ++i) sum.tile[i] += added[i];
    sum.axes = both;
  }

  // The addresses of an access. Dimensions that a load gathers by an unknown index are left out.
  Sum addresses(const Tensor& tensor, const std::vector<Index>& index, const Value& load = {}) {
    Sum sum;
    for (int dim = 0; dim < int(index.size()); ++dim) {
      Sum positions{window_.evaluate(index[dim]), index[dim].axes()};
      if (const auto at = std::ranges::find(load.gathered, dim); at != load.gathered.end()) {
        const int arg = load.args[at - load.gathered.begin()];
        if (!demand_.values[arg].known()) continue;
        add_to(positions, tiles_[arg][kPlain], axes(arg));
      }
      tensor.locate(dim, positions.tile);
      add_to(sum, positions.tile, positions.axes);
    }
    return sum;
  }

  Words load(int id, int plane) {
    const Value& value = program_.values[id];
    const Tensor& tensor = *machine_.tensors[value.buffer];
    Sum sum = addresses(tensor, value.index, value);
    if (std::ranges::any_of(value.args, [&](int arg) { return !demand_.values[arg].known(); })) {
      return hashed_gather(id, plane, sum);
    }
    tensor.read(plane, sum.tile);
    return std::move(sum.tile);
  }

  // An unknown index could choose any element, so the result is a hash of it and of them all.
  Words hashed_gather(int id, int plane, const Sum& starts) {
    const Value& value = program_.values[id];
    Words tile;
    tile = window_.arrange(starts.tile, starts.axes, {axes(id)}, tile);
    for (Word& word : tile) word = digest(id, plane, word);
    for (size_t i = 0; i < value.args.size(); ++i) {
      if (demand_.values[value.args[i]].known()) continue;
      const Words& index = operand(value.args[i], 0, {axes(id)}, spares_[0]);
      for (size_t at = 0; at < tile.size(); ++at)
        tile[at] = numbers_.level(plane).random(keyed(tile[at], index[at]));
    }
    return tile;
  }

  Word digest(int id, int plane, Word start) {
    const auto [entry, is_new] = digests_.try_emplace({id, plane, start});
    if (!is_new) return entry->second;
    const Value& value = program_.values[id];
    const Tensor& tensor = *machine_.tensors[value.buffer];
    Words elements{start};
    for (size_t i = 0; i < value.args.size(); ++i) {
      if (demand_.values[value.args[i]].known()) continue;
      Words offsets(machine_.buffers[value.buffer].shape[value.gathered[i]]), wider;
      std::iota(offsets.begin(), offsets.end(), 0);
      tensor.locate(value.gathered[i], offsets);
      for (Word address : elements) {
        for (Word offset : offsets) wider.push_back(address + offset);
      }
      elements = std::move(wider);
    }
    tensor.read(plane, elements);
    return entry->second = std::accumulate(elements.begin(), elements.end(), Word{0}, keyed);
  }

  void store(const Store& store) {
    const AxisSet writers = store.axes() | splits_around(program_, store);
    for (int axis : program_.grid) {
      if (!(writers & bit(axis)) && window_.origin()[axis] != 0) return;
    }
    if (const auto log = machine_.logs.find(store.buffer); log != machine_.logs.end())
      return store_in(log->second, store);
    auto& tensor = static_cast<StoredTensor&>(*machine_.tensors[store.buffer]);
    const Sum sum = addresses(tensor, store.index);
    for (int plane = 0; plane < kPlanes; ++plane) {
      if (machine_.demand.buffers[store.buffer].planes[plane])
        tensor.write(plane, sum.tile, stored_words(store, plane));
    }
  }

  const Words& stored_words(const Store& store, int plane) {
    Words& tile = spares_[0] = operand(store.value, plane, {store.axes()}, spares_[0]);
    if (plane == kPlain) numbers_.plain().round_for_store(machine_.buffers[store.buffer].dtype, tile);
    return tile;
  }

  void store_in(WriteLog& log, const Store& store) {
    const auto at_each_point = [&](const Index& index) {
      Sum sum{Words(window_.size(store.axes())), store.axes()};
      add_to(sum, window_.evaluate(index), index.axes());
      return sum;
    };
    std::vector<Words> positions;
    for (int dim = 0; dim < int(store.index.size()); ++dim) {
      Sum sum = at_each_point(store.index[dim]);
      for (size_t i = 0; i < store.args.size(); ++i) {
        if (store.scattered[i] == dim) add_to(sum, tiles_[store.args[i]][kPlain], axes(store.args[i]));
      }
      positions.push_back(std::move(sum.tile));
    }
    std::vector<char> taken(window_.size(store.axes()), true);  // another store may need more of an axis
    for (int axis : members(free_axes(store) | (store.axes() & program_.exchanged_axes()))) {
      const Words along = at_each_point(Index::axis(axis)).tile;
      for (size_t at = 0; at < taken.size(); ++at) taken[at] &= demand_.terms[axis].rank(along[at]) >= 0;
    }
    log.write(store, positions, stored_words(store, log.plane()), taken);
  }

  const ProgramDemand& demand_;
  const TBGraph& program_;
  Machine& machine_;
  const Numbers& numbers_;
  Window window_;
  std::vector<std::vector<Extent>> visited_;        // the tiles of each axis that hold a demanded position
  std::vector<Planes> tiles_, previous_;            // by value
  std::vector<Extent> versions_;                    // how often each has been computed
  std::map<std::tuple<int, int, int>, Kept> kept_;  // by product, side and plane
  std::array<Words, 3> spares_, plain_spares_;
  std::map<std::tuple<int, int, Word>, Word> digests_;
  Extent statements_ = 0;
};

}  // namespace

void interpret(const ProgramDemand& program, Machine& machine) { Interpreter(program, machine).run(); }

}  // namespace pysuper
