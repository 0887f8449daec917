#include "ir/kernel_graph.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/limits.h"

namespace pysuper {
namespace {

constexpr const char* kNodeKindNames[] = {"input",   "array",    "empty", "scalar", "iota",   "map",
                                          "reduce",  "contract", "view",  "gather", "update", "sort",
                                          "argsort", "scatter",  "state", "slice",  "scan",   "last"};
constexpr int kMostComposedTerms = 64;
constexpr Extent kMaxOrdered = 1 << 30;  // so that sums of two positions fit an int32

void require_operands(const Node& node, size_t count) {
  const std::string what = node.kind == NodeKind::map ? op_info(node.op).name : node_kind_name(node.kind);
  require(node.args.size() == count, what, " takes ", count, " operands, not ", node.args.size());
}

void check_sizes(const RunTime& run_time, const Shape& shape) {
  require(run_time.sizes.empty() || run_time.sizes.size() == shape.size(), "shape ", shape, " cannot have ",
          run_time.sizes.size(), " run-time sizes");
  require(!run_time.by_value || shape.empty(), "an array of shape ", shape, " cannot be passed by value");
}

void check_leaf(Node& node) {
  require_operands(node, 0);
  if (node.kind == NodeKind::input || node.kind == NodeKind::empty) {
    if (node.strides.empty()) node.strides = row_major(node.shape);
    check_layout(buffer_of(node));
    require(std::has_single_bit(unsigned(node.alignment)) && node.alignment >= size_of(node.dtype) &&
                node.alignment <= 16,
            "input ", node.name, ": alignment ", node.alignment,
            " is not a power of two from its item size to 16");
  } else if (node.kind == NodeKind::array) {
    require(node.data && Extent(node.data->size()) == element_count(node.shape) * size_of(node.dtype),
            "the data of constant ", node.name, " does not fill its shape ", node.shape);
  } else if (node.kind == NodeKind::iota) {
    require(node.shape.size() == 1 && !is_float(node.dtype), "an iota is a vector of integers");
  } else {
    node.scalar = is_float(node.dtype) ? Scalar{.real = node.scalar.real}
                                       : Scalar{.integer = wrap(node.scalar.integer, node.dtype)};
  }
}

bool is_identity(const Node& view, const Node& source) {
  if (view.shape != source.shape) return false;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    if (view.index[dim] != Index::axis(dim).simplify(view.shape)) return false;
  }
  return true;
}

}  // namespace

std::string node_kind_name(NodeKind kind) { return kNodeKindNames[static_cast<int>(kind)]; }

NodeKind node_kind_named(const std::string& name) {
  const auto found = std::ranges::find(kNodeKindNames, name);
  require(found != std::end(kNodeKindNames), "unknown kind of node '", name, "'");
  return static_cast<NodeKind>(found - kNodeKindNames);
}

std::size_t hash_of(const Node& node) {
  std::size_t seed = int(node.kind) << 16 | int(node.dtype) << 8 | int(node.op);
  for (Extent extent : node.shape) hash_into(seed, extent);
  for (int arg : node.args) hash_into(seed, arg);
  for (const Index& index : node.index) hash_into(seed, index.hash());
  hash_into(seed, std::bit_cast<std::uint64_t>(node.scalar.real) + node.scalar.integer);
  for (int dim : node.dims) hash_into(seed, dim);
  for (Extent stride : node.strides) hash_into(seed, stride);
  for (const std::vector<int>& labels : node.labels) {
    for (int label : labels) hash_into(seed, label);
  }
  hash_into(seed, node.alignment + 32 * (2 * node.slot + node.reversed));
  hash_into(seed, node.run_time.hash() + (node.combine ? 1 + int(*node.combine) : 0));
  if (node.data) hash_into(seed, std::hash<std::string>{}(*node.data));
  return seed;
}

bool same_node(const Node& a, const Node& b) {
  const auto fields = [](const Node& n) {
    return std::tie(n.kind, n.dtype, n.shape, n.args, n.op, n.scalar, n.dims, n.index, n.labels, n.strides,
                    n.alignment, n.combine, n.slot, n.reversed, n.run_time);
  };
  return fields(a) == fields(b) && (a.data == b.data || (a.data && b.data && *a.data == *b.data));
}

Buffer buffer_of(const Node& node) {
  const bool has_strides = node.kind == NodeKind::input || node.kind == NodeKind::empty;
  return {node.name,      node.dtype,   node.shape, has_strides ? node.strides : row_major(node.shape),
          node.alignment, node.run_time};
}

const Node& KNGraph::node(int id) const {
  require(id >= 0 && id < int(nodes_.size()), "there is no node ", id);
  return nodes_[id];
}

bool KNGraph::pads(const Node& view) const {
  if (element_count(view.shape) == 0) return false;
  const Shape& source = node(view.args[0]).shape;
  for (size_t dim = 0; dim < source.size(); ++dim) {
    if (!view.index[dim].within(source[dim], view.shape)) return true;
  }
  return false;
}

void KNGraph::infer_map(Node& map) const {
  const OpInfo& op = op_info(map.op);
  require_operands(map, op.arity);
  const Node& last = node(map.args.back());
  for (size_t i = 0; i < map.args.size(); ++i) {
    const Node& arg = node(map.args[i]);
    const DType wanted = i == 0 && map.op == Op::select ? DType::boolean : last.dtype;
    require(arg.shape == last.shape, op.name, ": shapes ", arg.shape, " and ", last.shape, " differ");
    require(arg.dtype == wanted, op.name, ": an operand is ", dtype_name(arg.dtype), ", not ",
            dtype_name(wanted));
  }
  require(is_float(last.dtype) ? op.real != nullptr : op.integer != nullptr, op.name, " does not take ",
          dtype_name(last.dtype));
  map.shape = last.shape;
  require(!op.bit_cast || is_float(last.dtype) || last.dtype == DType::u32, op.name, " does not take ",
          dtype_name(last.dtype));
  if (map.op != Op::cast) map.dtype = op.result(last.dtype);
  if (op.commutative) std::ranges::sort(map.args);
}

void KNGraph::infer_reduce(Node& reduce) const {
  require_operands(reduce, 1);
  require(is_reduction(reduce.op), op_info(reduce.op).name, " is not a reduction");
  const Node& source = node(reduce.args[0]);
  std::ranges::sort(reduce.dims);
  reduce.dtype = source.dtype;
  reduce.shape.clear();
  for (int dim = 0; dim < int(source.shape.size()); ++dim) {
    if (!std::ranges::binary_search(reduce.dims, dim)) reduce.shape.push_back(source.shape[dim]);
  }
  require(reduce.shape.size() + reduce.dims.size() == source.shape.size(), "cannot reduce dimensions ",
          reduce.dims, " of shape ", source.shape);
}

void KNGraph::infer_contract(Node& contract) const {
  require_operands(contract, 2);
  require(contract.labels.size() == 3, "a contraction has three lists of labels");
  const Node &a = node(contract.args[0]), &b = node(contract.args[1]);
  require(a.dtype == b.dtype, "contract: dtypes ", dtype_name(a.dtype), " and ", dtype_name(b.dtype),
          " differ");
  for (const auto& labels : contract.labels) {
    require(std::popcount(set_of(labels)) == int(labels.size()), "contract: a label repeats in ", labels);
  }
  std::map<int, Extent> extents;
  for (int side : {0, 1}) {
    const Shape& shape = (side ? b : a).shape;
    const auto& labels = contract.labels[side];
    require(labels.size() == shape.size(), "contract: labels ", labels, " do not fit shape ", shape);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      require(extents.emplace(labels[dim], shape[dim]).first->second == shape[dim], "contract: shapes ",
              a.shape, " and ", b.shape, " disagree on label ", labels[dim]);
    }
  }
  contract.dtype = a.dtype;
  contract.shape.clear();
  for (int label : contract.labels[2]) {
    require(extents.contains(label), "contract: no operand has label ", label);
    contract.shape.push_back(extents[label]);
  }
}

void KNGraph::infer_view(Node& view) const {
  require_operands(view, 1);
  const Node& source = node(view.args[0]);
  require(view.index.size() == source.shape.size(), "a view of shape ", source.shape, " needs ",
          source.shape.size(), " indices, not ", view.index.size());
  view.dtype = source.dtype;
  for (Index& index : view.index) {
    if (index.axes() >> view.shape.size()) fail("index ", index.format(), " does not fit shape ", view.shape);
    check_terms(index);
    index = index.simplify(view.shape);
    check_reach(index, view.shape);
  }
  if (pads(view)) return;
  if (source.kind == NodeKind::scalar) {
    view = {.dtype = source.dtype, .shape = view.shape, .scalar = source.scalar};
  } else if (source.kind == NodeKind::view) {
    if (auto index = composed(source.index, view.index, view.shape, kMostComposedTerms)) {
      view.index = *index;
      view.args = source.args;
    }
  }
}

void KNGraph::infer_gather(Node& gather) const {
  require(gather.args.size() >= 2, "a gather takes a table and its indices");
  const Node& table = node(gather.args[0]);
  require_operands(gather, 1 + table.shape.size());
  gather.dtype = table.dtype;
  gather.shape = node(gather.args[1]).shape;
  for (size_t i = 1; i < gather.args.size(); ++i) {
    const Node& index = node(gather.args[i]);
    require(!is_float(index.dtype) && index.dtype != DType::boolean, "gather: an index is ",
            dtype_name(index.dtype), ", not an integer");
    require(index.shape == gather.shape, "gather: index shapes ", index.shape, " and ", gather.shape,
            " differ");
  }
}

void KNGraph::infer_update(Node& update) const {
  require_operands(update, 2 + update.dims.size());
  const Node &table = node(update.args[0]), &values = node(update.args[1]);
  require(table.kind == NodeKind::input || table.kind == NodeKind::empty || table.kind == NodeKind::update,
          "only an input, or an update of one, can be updated");
  require(values.dtype == table.dtype, "update: the values are ", dtype_name(values.dtype), ", not ",
          dtype_name(table.dtype));
  require(update.index.size() == table.shape.size(), "an update of shape ", table.shape, " needs ",
          table.shape.size(), " indices, not ", update.index.size());
  for (Index& index : update.index) {
    require(index.axes() >> values.shape.size() == 0, "index ", index.format(), " does not fit shape ",
            values.shape);
    index = index.simplify(values.shape);
  }
  for (size_t i = 0; i < update.dims.size(); ++i) {
    const Node& place = node(update.args[2 + i]);
    require(size_t(update.dims[i]) < table.shape.size() && (i == 0 || update.dims[i - 1] < update.dims[i]),
            "update: ", update.dims, " are not ascending dimensions of shape ", table.shape);
    require(!is_float(place.dtype) && place.dtype != DType::boolean && place.shape == values.shape,
            "update: a place must be integers of shape ", values.shape);
  }
  if (update.combine) check_combiner(*update.combine, table.dtype);
  update.dtype = table.dtype;
  update.shape = table.shape;
}

void KNGraph::infer_sort(Node& sort) const {
  require_operands(sort, 1);
  const Node& source = node(sort.args[0]);
  require(sort.dims.size() == 1 && size_t(sort.dims[0]) < source.shape.size(), "cannot sort dimensions ",
          sort.dims, " of shape ", source.shape);
  require(source.shape[sort.dims[0]] < kMaxOrdered, "cannot sort ", source.shape[sort.dims[0]],
          " elements; the limit is 2^30");
  sort.dtype = sort.kind == NodeKind::sort ? source.dtype : DType::i32;
  sort.shape = source.shape;
}

void KNGraph::infer_scatter(Node& scatter) const {
  require_operands(scatter, 3);
  require(is_reduction(scatter.op), op_info(scatter.op).name, " is not a reduction");
  const Node &table = node(scatter.args[0]), &values = node(scatter.args[1]), &ids = node(scatter.args[2]);
  require(values.dtype == table.dtype, "scatter: the values are ", dtype_name(values.dtype), ", not ",
          dtype_name(table.dtype));
  require((ids.dtype == DType::i32 || ids.dtype == DType::i64) && ids.shape.size() == 1,
          "scatter: the places must be a vector of int32 or int64");
  require(!table.shape.empty(), "scatter: the table has no rows");
  Shape wanted = table.shape;
  wanted[0] = ids.shape[0];
  require(values.shape == wanted, "scatter: the values have shape ", values.shape, ", not ", wanted);
  require(std::max(table.shape[0], wanted[0]) < kMaxOrdered, "cannot scatter ", wanted[0], " rows among ",
          table.shape[0], "; the limit of each is 2^30");
  scatter.dtype = table.dtype;
  scatter.shape = table.shape;
}

void KNGraph::infer_step_input(Node& input) const {
  require_operands(input, 1);
  const Node& source = node(input.args[0]);
  require(!is_in_step(input.args[0]), "scans do not nest: the operand of a ", node_kind_name(input.kind),
          " cannot be a value of a step");
  input.dtype = source.dtype;
  input.shape = source.shape;
  if (input.kind == NodeKind::state) return;
  require(!source.shape.empty(), "an array of shape () has no slice for each step");
  input.shape.erase(input.shape.begin());
}

void KNGraph::infer_scan(Node& scan) const {
  const std::string what = node_kind_name(scan.kind);
  require(scan.args.size() >= 2 && scan.args.size() % 2 == 0, "a ", what,
          " takes its steps, a value, and each state with its next value");
  const Recurrence loop(scan);
  const Node &steps = node(loop.steps), &value = node(scan.args[1]);
  require(steps.shape.size() == 1 && !is_in_step(loop.steps), what, ": the steps must be a vector");
  require(2 * loop.next.size() + 2 == scan.args.size(), what, ": a state has two next values");
  require(scan.kind == NodeKind::scan || loop.next.contains(scan.args[1]), "last: node ", scan.args[1],
          " is none of its states");
  std::set<int> waiting{scan.args[1]};
  for (const auto& [state, next] : loop.next) {
    const Node &before = node(state), &after = node(next);
    require(before.kind == NodeKind::state, what, ": node ", state, " is not a state");
    require(before.shape == after.shape && before.dtype == after.dtype, what, ": a state is ",
            dtype_name(before.dtype), before.shape, " but its next value is ", dtype_name(after.dtype),
            after.shape);
    waiting.insert(next);
  }
  while (!waiting.empty()) {
    const int id = waiting.extract(std::prev(waiting.end())).value();
    const Node& own = node(id);
    if (own.kind == NodeKind::state) {
      require(loop.next.contains(id), what, ": its step reads state ", id, ", which it does not carry");
    } else if (own.kind == NodeKind::slice) {
      const Extent length = node(own.args[0]).shape[0];
      require(length == steps.shape[0], what, ": it has ", steps.shape[0], " steps, but slices an array of ",
              length);
    } else if (is_in_step(id)) {
      waiting.insert(own.args.begin(), own.args.end());
    }
  }
  scan.dtype = value.dtype;
  scan.shape = value.shape;
  if (scan.kind == NodeKind::scan) scan.shape.insert(scan.shape.begin(), steps.shape[0]);
}

Recurrence::Recurrence(const Node& result) : steps(result.args[0]), reversed(result.reversed) {
  for (size_t at = 2; at < result.args.size(); at += 2) next[result.args[at]] = result.args[at + 1];
}

int KNGraph::memory_of(int id) const {
  while (node(id).kind == NodeKind::update) id = node(id).args[0];
  return id;
}

int KNGraph::add(Node added) {
  check_shape(added.shape);
  switch (added.kind) {
    case NodeKind::map: infer_map(added); break;
    case NodeKind::reduce: infer_reduce(added); break;
    case NodeKind::contract: infer_contract(added); break;
    case NodeKind::view: infer_view(added); break;
    case NodeKind::gather: infer_gather(added); break;
    case NodeKind::update: infer_update(added); break;
    case NodeKind::sort:
    case NodeKind::argsort: infer_sort(added); break;
    case NodeKind::scatter: infer_scatter(added); break;
    case NodeKind::state:
    case NodeKind::slice: infer_step_input(added); break;
    case NodeKind::scan:
    case NodeKind::last: infer_scan(added); break;
    default: check_leaf(added);
  }
  if (added.kind == NodeKind::update || added.kind == NodeKind::scatter) {
    require(std::ranges::none_of(added.args, [&](int arg) { return is_in_step(arg); }),
            "the step of a scan cannot write at places that are data, or into an argument; use np.where");
  }
  check_shape(added.shape);
  if (added.args.size() == 1) {
    const Node& source = node(added.args[0]);
    if ((added.kind == NodeKind::view && is_identity(added, source)) ||
        (added.kind == NodeKind::reduce && added.dims.empty()) ||
        (added.kind == NodeKind::map && added.op == Op::cast && added.dtype == source.dtype)) {
      return added.args[0];
    }
  }

  require(nodes_.size() < kMaxNodes, "the graph is over the limit of ", kMaxNodes,
          " nodes; optimize it in parts");
  check_sizes(added.run_time, added.shape);
  if (added.kind != NodeKind::input && added.kind != NodeKind::empty) {
    const std::size_t hash = hash_of(added);
    for (auto [at, end] = interned_.equal_range(hash); at != end; ++at) {
      if (same_node(nodes_[at->second], added)) return at->second;
    }
    interned_.emplace(hash, nodes_.size());
  }
  return append(std::move(added));
}

int KNGraph::append(Node node) {
  if (node.kind == NodeKind::input) inputs_.push_back(nodes_.size());
  const bool follows_step = std::ranges::any_of(node.args, [&](int arg) { return is_in_step(arg); });
  in_step_.push_back(node.kind == NodeKind::state || node.kind == NodeKind::slice ||
                     (follows_step && !is_scan(node)));
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

void KNGraph::mark_output(int id, Shape strides, RunTime run_time) {
  const Node& output = node(id);
  require(!is_in_step(id), "a value of a scan's step is used outside it; return it from the step");
  if (strides.empty()) strides = row_major(output.shape);
  require(strides.size() == output.shape.size(), "an output of shape ", output.shape, " cannot have strides ",
          strides);
  check_sizes(run_time, output.shape);
  output_buffers_.push_back({.name = text("out", outputs_.size()),
                             .dtype = output.dtype,
                             .shape = output.shape,
                             .strides = std::move(strides),
                             .run_time = std::move(run_time)});
  outputs_.push_back(id);
}

}  // namespace pysuper
