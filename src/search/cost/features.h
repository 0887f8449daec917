// What is known of an unsized program before it has tiles, arranged so that choosing the methods for one
// TileConfig and costing them takes a microsecond or two.
#pragma once

#include <vector>

#include "search/cost/access.h"
#include "search/cost/staged_windows.h"
#include "search/schedule/data_bounds.h"
#include "search/schedule/roles.h"
#include "search/tiling/tile_config.h"

namespace pysuper {

// A reduction, a product or a store. Each has a thread layout, in which it computes the maps that it needs.
struct Consumer {
  AxisSet axes = 0;          // of its terms, or of what it stores
  AxisSet over = 0;          // that it reduces
  bool followed = false;     // its running value is needed on each iteration
  int level = 0;             // the most reductions in a row that its operands need
  int product = -1;          // in Features::products, if it is one
  int store = -1;            // in Features::accesses, if it is one
  int beside = -1;           // the consumer of a product that sums the same axes of a load that this reads
  std::vector<int> sources;  // the consumers whose results its operands are maps of
};

// A tile in the unsized program.
struct Site {
  AxisSet axes = 0;
  int scope = -1;              // the loop that holds it
  std::vector<int> consumers;  // that read it through maps, products first. A store is its own.
};

struct Access : Site, AddressPattern {
  int id = 0;  // of the value, or of the store
  bool stores = false;
  bool by_value = false;
  bool is_table = false;    // a warp holds it all, and looks it up by shuffles
  double all_bytes = 0;     // of every point of its axes
  double buffer_bytes = 0;  // of the whole buffer

  // Of a load.
  bool held = false;                   // it is needed again after a reduction
  bool is_known_early = false;         // its address needs nothing that its loop reduces or gathers
  bool is_prefetched_address = false;  // it only gives addresses, to loads that are known early
  AxisSet random_axes = ~AxisSet{0};   // see cost/gathers.h
  double unmasked = 1;                 // the share of a whole axis that a gather is expected to read
  bool has_plain_address = true;       // its address needs no reduction, so one thread can find it
  int host = -1;                       // an access whose whole rows hold this one's,
  Extent start_in_host = 0;            // from this element on
  int first_pass = -1;                 // if several loops read its tiles, the access of the first (passes.h)
  int block_axis = -1;                 // of block-scaled elements: it continues the contiguous axis's row
  int depth = 1;                       // loads in a row that it ends, as a gather does

  bool overwrites = false;  // a store goes to a buffer that the program loads
  bool combines = false;
};

// The instructions for one element, and those of them that each pipe runs.
struct Instructions {
  double all = 0, floats = 0, integers = 0, special = 0;
};

struct Arithmetic : Site {
  Instructions each;
};

struct Reduction : Site {
  int id = 0;         // of the value
  int consumer = -1;  // that it is
  AxisSet over = 0;
  bool accumulates = false;   // in a loop
  bool is_broadcast = false;  // its result is used along more axes than it has
  bool followed = false;      // needed on each iteration
  int serial_in = -1;         // the scan whose next step waits for it
};

struct Product : Reduction {
  struct Operand {
    AxisSet axes = 0;
    int scope = -1;
    double staged_bytes = 0;  // read from shared memory for each element
    int broadcasts = 0;       // loads that lack some of its axes, such as a gain
    bool computed = false;
    bool packed = false;    // it is unpacked from integers that each hold several terms of the depth
    bool windowed = false;  // reads overlapping windows, which are not zero past the extents of their axes
    bool repeated = false;  // an earlier product has it in registers
    int load = -1;          // the access, if memory holds it in the unit's type
  };

  std::array<Operand, 2> operands;
  Unit unit = Unit::scalar;
  bool rescaled = false;
  AxisSet within_block = 0;  // if it is block-scaled; each operand's load is then that of its elements
  int block_axis = -1;
  bool is_run = false;           // it is only added, perhaps scaled, to a sum that its loop accumulates
  bool continues_state = false;  // it is only added to a state, which is its accumulator
  int preferred_rows = 0;        // the operand that gives mma.sync its rows, if its tile allows
  std::array<const MmaInstruction*, kMmaKinds> instructions{};  // null where the GPU has none for its unit

  const MmaInstruction* instruction(Mma kind) const { return instructions[size_t(kind)]; }
  AxisSet side(int which) const { return operands[which].axes & ~operands[1 - which].axes; }
};

// Its site is that of its operand.
struct Sort : Site {
  AxisSet over = 0;
  double key_bytes = 0;
};

// The state of a scan. Its own consumer computes its next value.
struct State : Site {
  int consumer = -1;
  std::vector<Site> windows;  // if it has any, each step writes it to shared memory
  double window_bytes = 0;    // of an element there
};

// A loop's bound that is data.
struct DataBound {
  AxisSet axes = 0;
  bool is_plain = false;  // it is a map of loads that gather nothing
  int loop = -1;
  Limit limit;
  double expected = -1;  // positions of the loop's first axis that it leaves on average, if the program says,
  double most = -1;      // and to the block that has the most

  bool is_used(const TBGraph& graph, const TileConfig& config) const {
    return is_usable(graph, graph.loops[loop], limit, axes, config);
  }
};

struct Features {
  // Throws Infeasible.
  Features(UnsizedProgram unsized, const Architecture& architecture, const KnownSizes& sizes);

  UnsizedProgram unsized;
  const Architecture& architecture;
  std::vector<int> parent;       // of each loop
  std::vector<int> outer_first;  // the loops
  std::vector<char> innermost;   // of each loop
  std::vector<char> bounded;     // of each loop: whether masks skip some of its iterations
  int shareable_loop = -1;       // by stream-K
  std::vector<DataBound> data_bounds;
  std::vector<Access> accesses;
  std::vector<Arithmetic> arithmetic;
  std::vector<Reduction> reductions;
  std::vector<Product> products;
  std::vector<StagedTile> staged_tiles;
  std::vector<Sort> sorts;
  std::vector<State> states;
  std::vector<double>
      chain_clocks;  // of each scan: the latency of the maps between a state and its next value
  std::vector<Consumer> consumers;  // each after its sources
  std::vector<AxisSet> twin_axes;   // each set walks the same row, in different loops
  AxisSet whole = 0;
  AxisSet reduced = 0;
  AxisSet tensor_axes = 0;
  AxisSet step_axes = 0;       // of its scans
  AxisSet stepped_axes = 0;    // those whose tiles in shared memory can hold several steps
  AxisSet exchanged_axes = 0;  // of the grid, along which blocks read each other's states
  AxisSet field_axes = 0;      // that count the bit fields of a packed operand's integers
  AxisSet uneven_axes = 0;     // along which neighbouring blocks may make different iterations
  double footprint = 0;        // without the stores of split-K,
  double split_footprint = 0;  // which take this much for each split
  double read_footprint = 0;
  double working_share = 1;  // of the grid's blocks; see cost/idle_blocks.h

  bool is_in_innermost_loop(const Site& site) const { return site.scope >= 0 && innermost[site.scope]; }
};

}  // namespace pysuper
