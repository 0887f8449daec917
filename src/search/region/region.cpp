#include "search/region/region.h"

#include <algorithm>
#include <bit>
#include <set>

namespace pysuper {
namespace {

constexpr int kMaxTerms = 6000;

std::size_t hash_of(const Value& value) {
  std::size_t seed = int(value.kind) << 16 | int(value.dtype) << 8 | int(value.op);
  for (int arg : value.args) hash_into(seed, arg);
  for (const Index& index : value.index) hash_into(seed, index.hash());
  hash_into(seed, std::bit_cast<std::uint64_t>(value.scalar.real) + value.scalar.integer);
  hash_into(seed, value.over * 31 + value.buffer);
  hash_into(seed, value.rescale * 8 + int(value.unit));
  return seed;
}

// A padded load that can only miss its buffer.
bool always_outside(const Value& load, const Buffer& buffer, const Shape& extents) {
  for (size_t dim = 0; dim < load.index.size(); ++dim) {
    if (buffer.shape[dim] == 0) return true;
    if (std::ranges::count(load.gathered, int(dim))) continue;
    const Interval span = load.index[dim].range(extents);
    if (span.high < 0 || span.low >= buffer.shape[dim]) return true;
  }
  return false;
}

std::vector<int> operands_of(const std::vector<Store>& stores) {
  std::vector<int> all;
  for (const Store& store : stores) {
    all.push_back(store.value);
    all.insert(all.end(), store.args.begin(), store.args.end());
  }
  return all;
}

}  // namespace

double Region::volume(AxisSet set) const {
  double points = 1;
  for (; set; set &= set - 1) points *= extents[std::countr_zero(set)];
  return points;
}

int Region::add_axis(Extent extent) {
  if (extents.size() >= kMaxAxes) throw Infeasible{};
  extents.push_back(extent);
  return extents.size() - 1;
}

int Region::intern(Value value) {
  const std::size_t hash = hash_of(value);
  for (auto [at, end] = interned_.equal_range(hash); at != end; ++at) {
    if (values_[at->second] == value) return at->second;
  }
  if (size() >= kMaxTerms) throw Infeasible{};
  AxisSet own = axes_of(value.index);
  for (int arg : value.args) own |= axes_[arg];
  if (value.kind == ValueKind::running || value.kind == ValueKind::previous)
    own |= values_[value.args[0]].over;
  axes_.push_back(own & ~value.over);
  values_.push_back(std::move(value));
  interned_.emplace(hash, size() - 1);
  return size() - 1;
}

int Region::add(Value value) {
  for (Index& index : value.index) index = index.simplify(extents);
  switch (value.kind) {
    case ValueKind::map: return add_map(std::move(value));
    case ValueKind::reduce: return add_reduce(std::move(value));
    case ValueKind::load:
      if (always_outside(value, buffers[value.buffer], extents)) return intern({.dtype = value.dtype});
      break;
    case ValueKind::sort:
    case ValueKind::argsort:
      if (std::popcount(value.over) > 1 || value.over & value.index[0].axes()) throw Infeasible{};
      if (value.over & axes_[value.args[0]]) break;
      return value.kind == ValueKind::sort ? value.args[0] : position(value.index[0], value.dtype);
    case ValueKind::position:
      if (!value.index[0].axes()) return integer(value.index[0].constant(), value.dtype);
      break;
    case ValueKind::test:
      if (const Interval span = value.index[0].range(extents); span.low >= 0 || span.high < 0) {
        return integer(span.low >= 0, DType::boolean);
      }
      break;
    default: break;
  }
  return intern(std::move(value));
}

int Region::add_map(Value value) {
  if (value.op == Op::cast && values_[value.args[0]].dtype == value.dtype) return value.args[0];
  if (const auto folded = fold_positions(value)) return *folded;
  if (const auto folded = fold_logic(value)) return *folded;
  if (op_info(value.op).commutative) std::ranges::sort(value.args);
  return intern(std::move(value));
}

// `id op id op ...`, by doubling.
int Region::repeat(Op op, int id, Extent times) {
  const DType dtype = values_[id].dtype;
  if (times == 1 || op == Op::max || op == Op::min || dtype == DType::boolean) return id;
  if (op == Op::add) return map(Op::mul, {id, is_float(dtype) ? real(times) : integer(times, dtype)});
  const int even = repeat(op, map(op, {id, id}), times / 2);
  return times % 2 ? map(op, {even, id}) : even;
}

int Region::add_reduce(Value value) {
  const AxisSet missing = value.over & ~axes_[value.args[0]];
  const Op op = value.op;
  value.over &= ~missing;
  const int arg = value.args[0];
  return repeat(op, value.over ? intern(std::move(value)) : arg, Extent(volume(missing)));
}

int Region::real(double number) { return intern({.scalar = {.real = number}}); }

int Region::integer(std::int64_t number, DType dtype) {
  return intern({.dtype = dtype, .scalar = {.integer = wrap(number, dtype)}});
}

int Region::load(int buffer, std::vector<Index> index) {
  const DType stored = buffers[buffer].dtype;
  return add({.kind = ValueKind::load,
              .dtype = is_float(stored) ? DType::f32 : stored,
              .buffer = buffer,
              .index = std::move(index)});
}

int Region::position(const Index& index, DType dtype) {
  return add({.kind = ValueKind::position, .dtype = dtype, .index = {index}});
}

int Region::test(const Index& index) {
  return add({.kind = ValueKind::test, .dtype = DType::boolean, .index = {index}});
}

int Region::map(Op op, std::vector<int> args) {
  const DType dtype = op_info(op).result(values_[args.back()].dtype);
  return add({.kind = ValueKind::map, .dtype = dtype, .args = std::move(args), .op = op});
}

int Region::cast(int id, DType dtype) {
  return add(
      {.kind = ValueKind::map, .dtype = is_float(dtype) ? DType::f32 : dtype, .args = {id}, .op = Op::cast});
}

int Region::reduce(Op op, int arg, AxisSet over, Unit unit) {
  return add({.kind = ValueKind::reduce,
              .dtype = values_[arg].dtype,
              .args = {arg},
              .op = op,
              .over = over,
              .unit = unit});
}

bool Region::is_real(int id, double number) const {
  const Value& value = values_[id];
  return value.kind == ValueKind::constant && is_float(value.dtype) && value.scalar.real == number;
}

bool Region::is_matrix_product(int id) const {
  if (!is_reduce(id, Op::add) || values_[id].args.size() > 1 || !is_map(values_[id].args[0], Op::mul))
    return false;
  const std::vector<int>& operands = values_[values_[id].args[0]].args;
  const AxisSet tiled = ~step_axes() | values_[id].over;
  const AxisSet a = axes_[operands[0]] & tiled, b = axes_[operands[1]] & tiled;
  return (a & ~b) && (b & ~a) && !(values_[id].over & (a ^ b)) && values_[id].dtype != DType::boolean;
}

std::vector<int> Region::reachable(const std::vector<int>& roots) const {
  std::vector<char> wanted(size());
  for (int root : roots) wanted[root] = true;
  std::vector<int> found;
  for (int id = size() - 1; id >= 0; --id) {
    if (!wanted[id]) continue;
    found.push_back(id);
    for (int arg : values_[id].args) wanted[arg] = true;
    if (values_[id].rescale >= 0) wanted[values_[id].rescale] = true;
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<int> Region::needed_by(const std::vector<Store>& wanted) const {
  std::vector<int> roots = operands_of(wanted), found = reachable(roots);
  for (std::set<int> seen; !carries.empty(); found = reachable(roots)) {
    const size_t known = seen.size();
    for (int id : found) {
      if (!reads_state(values_[id])) continue;
      const Carried& own = carried(id);
      if (seen.insert(own.state).second) roots.insert(roots.end(), {own.state, own.first, own.next});
    }
    if (seen.size() == known) break;
  }
  return found;
}

std::vector<int> Region::live() const { return needed_by(stores); }

AxisSet Region::step_axes() const {
  AxisSet all = 0;
  for (const auto& [number, own] : carries) all |= step_of(own).axes();
  return all;
}

AxisSet Region::state_axes() const {
  AxisSet all = 0;
  for (const auto& [number, own] : carries) all |= axes_[own.state];
  return all;
}

std::vector<int> Region::loads_of(int buffer) const {
  std::vector<int> found = live();
  std::erase_if(found,
                [&](int id) { return values_[id].kind != ValueKind::load || values_[id].buffer != buffer; });
  return found;
}

std::vector<int> Region::slowest_first(const Store& store, AxisSet axes) const {
  const Index offset = offset_of(buffers[store.buffer], store.index, extents);
  std::vector<int> sorted = members(axes);
  std::ranges::stable_sort(sorted, std::greater{}, [&](int axis) {
    return std::pair(bool(store.over & bit(axis)), offset.coefficient(axis));
  });
  return sorted;
}

std::vector<int> Region::reductions() const {
  std::vector<int> found = live();
  std::erase_if(found, [&](int id) { return values_[id].kind != ValueKind::reduce; });
  return found;
}

AxisSet Region::stored_axes() const {
  AxisSet all = 0;
  for (const Store& store : stores) all |= store.axes();
  return all;
}

int Rewriter::operator()(int id) {
  if (const auto found = done_.find(id); found != done_.end()) return found->second;
  const std::optional<int> replaced = replacement_(id);
  const int result = replaced ? *replaced : rebuilt(id);
  return done_[id] = result;
}

int Rewriter::rebuilt(int id) {
  Value value = region_[id];
  for (int& arg : value.args) arg = (*this)(arg);
  if (value.rescale >= 0) value.rescale = (*this)(value.rescale);
  return value == region_[id] ? id : region_.add(std::move(value));
}

void Rewriter::rewrite_stores() {
  for (Store& store : region_.stores) {
    store.value = (*this)(store.value);
    for (int& arg : store.args) arg = (*this)(arg);
  }
  for (auto& [number, carried] : region_.carries) {
    carried.first = (*this)(carried.first);
    carried.next = (*this)(carried.next);
  }
}

namespace {

Region copy_terms(const Region& region, const std::vector<int>& terms, std::vector<Store> stores,
                  const Shape& extents, const std::vector<Index>& replacements) {
  Region copy;
  copy.buffers = region.buffers;
  copy.extents = extents;
  std::vector<int> moved(region.size());
  for (int id : terms) {
    Value value = region[id];
    for (int& arg : value.args) arg = moved[arg];
    if (value.rescale >= 0) value.rescale = moved[value.rescale];
    for (Index& index : value.index) index = index.substitute(replacements);
    value.over = 0;
    for (int axis : members(region[id].over)) value.over |= replacements[axis].axes();
    moved[id] = copy.add(std::move(value));
  }
  for (Store& store : stores) {
    store = store.substituted(replacements, extents);
    store.value = moved[store.value];
    for (int& arg : store.args) arg = moved[arg];
  }
  copy.stores = std::move(stores);
  for (auto [number, carried] : region.carries) {
    if (!std::ranges::binary_search(terms, carried.state)) continue;
    for (int* term : {&carried.state, &carried.first, &carried.next}) *term = moved[*term];
    copy.carries[number] = std::move(carried);
  }
  return copy;
}

}  // namespace

Region remap(const Region& region, const Shape& extents, const std::vector<Index>& replacements) {
  return copy_terms(region, region.live(), region.stores, extents, replacements);
}

Region extract(const Region& region, const std::vector<Store>& stores) {
  AxisSet used = 0;
  for (const Store& store : stores) used |= store.axes();
  const std::vector<int> terms = region.needed_by(stores);
  for (int id : terms) used |= region.axes(id);
  Shape extents;
  std::vector<Index> replacements(region.extents.size());
  for (int axis : members(used)) {
    replacements[axis] = Index::axis(extents.size());
    extents.push_back(region.extents[axis]);
  }
  return copy_terms(region, terms, stores, extents, replacements);
}

std::size_t hash_of(const Region& region) {
  std::size_t seed = 1;
  for (Extent extent : region.extents) hash_into(seed, extent);
  for (int id : region.live()) hash_into(seed, hash_of(region[id]));
  for (const Store& store : region.stores) hash_into(seed, store.value * 1024 + store.buffer);
  for (const auto& [number, carried] : region.carries) hash_into(seed, carried.next * 1024 + carried.first);
  return seed;
}

}  // namespace pysuper
