// The program as whole tensors. Nodes are immutable and hash-consed, and operands come before their users.
//
// A float node's dtype is the one NumPy would give it. Its value is a real number: nothing here rounds.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/index.h"
#include "ir/ops.h"

namespace pysuper {

enum class NodeKind : std::uint8_t {
  input,
  array,
  empty,
  scalar,
  iota,
  map,
  reduce,
  contract,
  view,
  gather,
  update,
  sort,
  argsort,
  scatter,
  state,
  slice,
  scan,
  last
};

std::string node_kind_name(NodeKind kind);
NodeKind node_kind_named(const std::string& name);

struct Node {
  NodeKind kind = NodeKind::scalar;
  DType dtype = DType::f32;
  Shape shape;
  std::vector<int> args;
  Op op = Op::add;            // map, reduce, scatter
  std::optional<Op> combine;  // update
  Scalar scalar;              // scalar: the value of every element
  std::vector<int> dims;      // reduce: the dimensions that it removes, ascending. Others: see below
  std::vector<Index> index;   // view: for each dimension of the source, over this node's; outside reads zero
  // contract: the labels of the first operand, the second and the result, as in einsum. A label occurs at
  // most once in each; those that the result lacks are summed.
  std::vector<std::vector<int>> labels;
  Shape strides;                      // input, empty: in elements
  int alignment = 16;                 // input, in bytes
  std::shared_ptr<std::string> data;  // array: its row-major bytes
  std::string name;                   // of an input or array; else of the composite that it came from
  int slot = 0;                       // state: tells apart those of one scan that start alike
  bool reversed = false;              // scan, last: the steps run from the last to the first
  RunTime run_time;  // a node that is not an input has only sizes, and only where they are known
};

// empty: memory that holds anything, for one update to write. No two are equal. It lies in the workspace, or
//   is the output that its update is. Only rewrites make one, and they must write all that is then read.
// iota: a vector 0, 1, 2...
// map: the operands have the node's shape, and one dtype, except for the condition of a select. A cast from
//   a float to an integer rounds toward zero.
// gather: args are a table and, for each of its dimensions, an integer tensor of the node's shape. A negative
//   index counts from the end, and one out of range reads zero.
// update: args are a table, values, and for each of `dims` an integer tensor of the values' shape. It is the
//   table after `table[index] = values`, with those integers added to the index. A place outside the table is
//   not written. With `combine`, each value is combined with what its place holds; without, no two values
//   share a place. The table is an input, an empty or an update, and is changed in its own memory.
// sort, argsort: along the one dimension in `dims`, stably, with NaN last. The positions are int32.
// scatter: args are a table, values whose rows are like the table's, and a vector of int32 or int64 that
// names
//   a row of the table for each. It is the table with each row of the values combined into that one by `op`.
//   A number outside the table, on either side, touches nothing.
//
// A recurrence is written once, for any one step. `h = first; for x in xs: h = tanh(h + x); ys.append(h)` is
//
//     h     state  first                what the step starts from
//     x     slice  xs                   xs[t], at step t
//     next  map    tanh(h + x)
//     ys    scan   steps, next, h, next
//     end   last   steps, h, h, next
//
// scan, last: args are a vector with an element for each step, a value, and then each state and its next
// value.
//   A scan stacks the value of every step along a new first dimension. A `last` is the state that it names,
//   after the last step. Those that differ only in that value are the results of one loop.
// A state, a slice and what is computed from them are in the step: they have no value outside a scan. Scans
// do not nest, so the operand of a state or of a slice is not in a step.
class KNGraph {
 public:
  // Checks the node and returns its id, or that of an equal one. Infers the shape of a map, reduce,
  // contract or gather, and every dtype that follows from the operands. Views of views are composed.
  int add(Node node);
  // Adds a checked node as it is, even beside an equal one.
  int append(Node node);
  // An output is row-major unless it has strides. An update is written into its table, and has no layout.
  void mark_output(int id, Shape strides = {}, RunTime run_time = {});

  const Node& node(int id) const;
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }

  const std::vector<Buffer>& output_buffers() const { return output_buffers_; }

  // Whether some element of a view lies outside its source.
  bool pads(const Node& view) const;

  bool is_in_step(int id) const { return in_step_.at(id); }

  // The input or empty in whose memory an update lies. Any other node is its own.
  int memory_of(int id) const;

 private:
  void infer_map(Node& node) const;
  void infer_reduce(Node& node) const;
  void infer_contract(Node& node) const;
  void infer_view(Node& node) const;
  void infer_gather(Node& node) const;
  void infer_update(Node& node) const;
  void infer_sort(Node& node) const;
  void infer_scatter(Node& node) const;
  void infer_step_input(Node& node) const;
  void infer_scan(Node& node) const;

  std::vector<Node> nodes_;
  std::vector<char> in_step_;
  std::vector<int> inputs_, outputs_;
  std::vector<Buffer> output_buffers_;
  std::unordered_multimap<std::size_t, int> interned_;
};

// Both ignore the name.
std::size_t hash_of(const Node& node);
bool same_node(const Node& a, const Node& b);

inline bool is_sort(const Node& node) {
  return node.kind == NodeKind::sort || node.kind == NodeKind::argsort;
}

inline bool is_scan(const Node& node) { return node.kind == NodeKind::scan || node.kind == NodeKind::last; }

// The loop of a scan or a last.
struct Recurrence {
  int steps = -1;
  bool reversed = false;
  std::map<int, int> next;  // of each state

  explicit Recurrence(const Node& result);
  auto operator<=>(const Recurrence&) const = default;
};

inline bool is_in_memory(const Node& node) {
  return node.kind == NodeKind::input || node.kind == NodeKind::array || node.kind == NodeKind::empty;
}

// Of a node that is in memory.
Buffer buffer_of(const Node& node);

}  // namespace pysuper
