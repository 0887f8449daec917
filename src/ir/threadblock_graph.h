// What the blocks of one program do. Every value is a tile: it has an element for each point of the current
// tiles of its axes, and operands broadcast by axis.
//
// y = x @ w, with m and n on the grid and k in a loop:
//
//     for k:
//       v0 = x[m, k]
//       v1 = w[k, n]
//       v2 += v0 * v1 over k
//     y[m, n] = v2
//
// A tile may reach past an axis's extent. Values there are unspecified; reductions and stores ignore them.
// The order of statements is not stored: it follows from what each value needs (nest.h).
//
// A program also records how it is to run: each load's and store's Copy, each product's instruction, the
// depth of its software pipeline, and its TileSchedule. None of those changes its meaning. The search chooses
// them (search/methods), and the code generator obeys or refuses.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/architecture.h"
#include "ir/index.h"
#include "ir/ops.h"

namespace pysuper {

// An axis is on the grid, or in one loop, or else whole: then one tile covers it.
struct Axis {
  std::string name;
  Extent extent = 1;
  Extent tile = 1;        // a power of two, times 1, 3, 5 or 7
  int warps = 1;          // among how many warps the tensor-core products that have this axis divide its tile
  bool reversed = false;  // on the grid: the last tile's blocks come first; of a scan: its steps run backward

  Extent tiles() const { return ceil_div(extent, tile); }
};

enum class ValueKind : std::uint8_t {
  load,      // buffer[index], or zero outside its shape; args[i] is added to the index of gathered[i]
  constant,  // scalar
  position,  // index[0]
  test,      // index[0] >= 0
  map,       // op(args)
  reduce,    // op over the axes `over` of args[0]
  product,   // the sum over the axes `over` of args[0] * args[1]
  running,   // inside its loop, the reduction args[0] so far, this iteration included
  previous,  // the same before this iteration: the identity, on the first
  sort,      // of args[0] along the one whole axis `over`, the element of rank index[0]; NaN is last
  argsort,   // its position; equal elements keep their order. A rank outside the axis gives any value.
  window,    // args[0] at index[i] along the ith of the whole axes `over`; it passes through shared memory
  state,  // what a scan's step starts from: args[0], and then its next value (Loop). `index` lists its axes.
  last,   // the state args[0] after the loop that walks `over`
};

std::string value_kind_name(ValueKind kind);
ValueKind value_kind_named(const std::string& name);

// How a load or a store moves its tile.
struct Copy {
  CopyMethod method = CopyMethod::undecided;
  // A load is in its loop's software pipeline. Unless it is asynchronous, it waits in registers.
  bool prefetched = false;
  bool transposed = false;  // a load is copied again inside shared memory, to suit the product that reads it
  bool multicast = false;   // each block of a cluster loads a share of the tile, for all
  bool own_layout = false;  // a store's value is computed in the layout that suits the store's addresses
  int within = -1;          // a load is not copied, but read inside this other load's tile
  bool resident = false;    // all the tiles that a load's loop walks stay in shared memory, for later loops

  bool is_in_shared() const { return method >= CopyMethod::staged; }
  bool operator==(const Copy&) const = default;
};

// How a product is computed.
struct Multiply {
  Mma instruction = Mma::undecided;
  std::array<bool, 2> from_shared{};  // the instruction reads that operand from shared memory by itself
  // It runs one step behind its operands, so its last step falls in the next iteration, or after the loop.
  // For mma.sync that hides the reads after a barrier. A step of wgmma is a whole iteration.
  bool delayed = false;
  bool in_turns = false;  // ping-pong: the block's warpgroups issue it one after another
  bool rereads = false;   // an operand from outside its loop stays in shared memory, to spare registers

  bool operator==(const Multiply&) const = default;
};

struct Value {
  ValueKind kind = ValueKind::constant;
  DType dtype = DType::f32;  // every float is float32: loads widen and stores round
  std::vector<int> args;     // earlier values
  Op op = Op::add;
  Scalar scalar;
  int buffer = -1;
  std::vector<Index> index;
  std::vector<int> gathered;  // dimensions of the buffer
  // Those of a reduction's axes that are not whole are exactly the axes of one loop. It accumulates on each
  // iteration, and its result exists after the loop. Its operands, between them, have all of these axes.
  AxisSet over = 0;
  Unit unit = Unit::scalar;
  int rescale = -1;   // multiplies a sum's accumulator on each iteration, before the tile is added
  Copy copy;          // of a load
  Multiply multiply;  // of a product

  bool reduces() const { return kind == ValueKind::reduce || kind == ValueKind::product; }
  bool sorts() const { return kind == ValueKind::sort || kind == ValueKind::argsort; }
  bool follows() const { return kind == ValueKind::running || kind == ValueKind::previous; }
  std::vector<int> operands() const;  // args and rescale
  bool operator==(const Value&) const = default;
};

// A bound that is data: the position `(value + offset) // divisor`, at its widest over the value's tile.
//
// Or it is a bitmap of gaps, an int64. If a loop's tiles have n elements, iteration i is skipped where bit
// `(n * i + offset) // divisor` is set all over the value's tile.
struct Limit {
  static constexpr int kBits = 64;

  int value = -1;  // an integer that exists before the loop
  Extent offset = 0, divisor = 1;
  bool last = true;  // else it is a first position
  bool is_bitmap = false;
};

struct Carry {
  int state = -1;
  int next = -1;  // it may come later in the program

  bool operator==(const Carry&) const = default;
};

// Walks the tiles of its axes, the last fastest.
//
// A loop that carries state is a scan. It has one axis, with a tile of 1, and no bounds. After each step, all
// its states take their next values at once:
//
//     for t:
//       v1 = state(0) over t, m, then v3
//       v2 = x[t, m]
//       v3 = add(v1, v2)
//       y[t, m] = v3
//
// A step reads other elements of a state through a window. Such a window may be over axes of the grid, whose
// blocks then form a cluster. It may also leave the state, and gives any value there.
struct Loop {
  std::vector<int> axes;
  // A loop of one axis skips the tiles that lie wholly before any of `first` or after any of `last`. These
  // are positions on that axis, as functions of the first position of other axes' current tiles.
  std::vector<Index> first, last;
  // Split-K: a grid axis with tile 1, or -1. The iterations are cut into as many equal runs, rounded up, as
  // its extent, and a block walks only its own run, which may be empty. The loop's results then have this
  // axis.
  int split_axis = -1;
  // Positions that widen the bounds to reach them, after being clamped to the axis. A union of masks needs
  // these.
  std::vector<Index> kept;
  // These narrow what is left, along the first of any number of axes. A split shares what they leave.
  std::vector<Limit> limits;
  std::vector<Carry> carries;
  int steps = 1;  // of a scan, a method: a tile in shared memory holds what so many steps load or store

  bool is_scan() const { return !carries.empty(); }
  AxisSet bounding_axes() const;
};

// The points of a store whose position is `size` or more have no place.
struct Edge {
  Index position;
  std::string size;  // as in RunTime
};

// buffer[index] = value, at each point of its axes. If it lacks a grid axis, that axis's first tile writes
// it, but inside a split loop each block writes its own run. A place outside the buffer is not written.
struct Store {
  int buffer = -1;
  std::vector<Index> index;
  int value = -1;
  std::vector<int> args;       // integers; args[i] is added to the index of scattered[i]
  std::vector<int> scattered;  // dimensions of the buffer
  AxisSet over = 0;            // its axes that the index lacks
  std::optional<Op> combine;   // then buffer[index] = combine(buffer[index], value), and places may repeat
  std::vector<Edge> edges;     // they let a block that has only such points return at once
  Copy copy;

  AxisSet axes() const;
  std::vector<int> operands() const;  // the value and args
  // With axis i replaced by `replacements[i]`. It keeps its points, even if the index comes to lack an axis.
  Store substituted(const std::vector<Index>& replacements, const Shape& extents) const;
};

// Which blocks compute which tiles of the grid.
//
// Blocks may be grouped, so that those which run together share their loads in L2. Call the tiles of
// `row_axis` rows, and those of all the later grid axes together columns. Blocks then walk down the rows of
// `group` columns before they start on the next. For 3 rows and 5 columns in groups of 2:
//
//     0 1 6  7  12
//     2 3 8  9  13
//     4 5 10 11 14
//
// Stream-K: each tile after the first `whole` is shared by `parts` blocks, which take equal runs of the
// outermost loop. Each leaves its partial results in a buffer, and takes a ticket. The last to do so merges
// them all, in the order of the runs, and goes on to the stores. For 5 tiles, of which 3 are whole:
//
//     tile     0  1  2  3    4
//     blocks   0  1  2  3 5  4 6
struct TileSchedule {
  enum class Kind : std::uint8_t {
    plain,       // a block for each tile, in the grid's order
    persistent,  // `blocks` of them each take every so many tiles, and their pipelines run on between tiles
    clustered,   // each tile has a cluster, whose blocks take equal runs of every loop
  };

  Kind kind = Kind::plain;
  int blocks = 0;
  int row_axis = -1;
  int group = 0;  // or 0, if they are not grouped
  int parts = 1;
  Extent whole = 0;
  int partials = -1, tickets = -1;  // scratch buffers, which may hold anything beforehand

  bool operator==(const TileSchedule&) const = default;
};

std::string schedule_name(TileSchedule::Kind kind);
TileSchedule::Kind schedule_named(const std::string& name);

struct TBGraph {
  std::vector<Buffer> buffers;  // shared by all the programs of a stage
  std::vector<Axis> axes;
  std::vector<int> grid;  // its tiles are numbered with the last axis fastest
  std::vector<Loop> loops;
  std::vector<Value> values;
  std::vector<Store> stores;
  int warps = 4;    // a multiple of the product of the axes' warps
  int stages = 1;   // the depth of the innermost loops' software pipelines
  int cluster = 1;  // so many neighbouring blocks share their multicast loads
  TileSchedule schedule;

  Shape extents() const;
  Extent blocks() const;               // the tiles of its grid
  Extent work_items() const;           // the same, with each part of a shared tile counted
  Extent columns() const;              // of a grouped schedule
  Extent tile_of(Extent block) const;  // its number in the grid
  bool loads(int buffer) const;
  bool is_decided() const;                  // every load, store and product has its method
  int loop_of(AxisSet axes) const;          // a loop that walks one of them, or -1
  AxisSet exchanged_axes() const;           // of the grid: those along which windows read other blocks' tiles
  std::vector<AxisSet> value_axes() const;  // the axes of each value
  void validate() const;
};

AxisSet axes_of(const std::vector<Index>& index);

}  // namespace pysuper
