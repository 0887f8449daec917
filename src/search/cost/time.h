// The modelled time of a launch: a fixed overhead, plus a smooth maximum of what each resource would take
// alone on the busiest SM, with the waits on memory that the work does not hide.
//
// Its score adds an overhead weight for each launch and each byte of device memory. Those cost the caller
// host time, workspace and L2, so a plan that has more of them must be clearly faster.
#pragma once

#include <array>
#include <span>

#include "ir/threadblock_graph.h"
#include "search/cost/reuse.h"

namespace pysuper {

// What a block does, in the executor's units.
struct Work {
  double sectors = 0;
  double wavefronts = 0;
  double instructions = 0;  // one for each warp
  double tensor_flops = 0;
  double tensor_time = 0;  // as many 16-bit flops would take as long
  double float_instructions = 0;
  double integer_instructions = 0;  // with comparisons, selects, extrema and the packing of halves
  double special_instructions = 0;  // with conversions between integers and floats

  void add(const Work& other, double times);
};

// What a block program asks of the GPU.
struct Usage {
  double blocks = 0;  // its work items, but with a shared tile beside whole ones as one
  TileSchedule schedule;
  Work work;               // of the average block
  double longest = 1;      // the longest block, over the average
  double busy_share = 1;   // of its work that is done, since stream-K's last run may be short
  double spared_wave = 0;  // the share of its last wave that stream-K saves
  double merge_round_trips = 0, merge_bytes = 0;  // of the last block of a shared tile
  double scratch_bytes = 0;                       // that stream-K needs
  double round_trips = 0;
  double store_waits = 0;                              // for TMA stores to have read their buffers
  double side_round_trips = 0, side_instructions = 0;  // those outside its main loop
  double iterations = 1;                               // of its busiest loop whose iterations overlap
  double footprint = 0;                                // bytes of device memory
  Traffic traffic;
  int warps = 1;
  bool has_producer = false;
  double instruction_share = 1;  // of the tensor cores' rate, that its slowest instruction can reach
  double barriers = 0;           // that its loops of mma.sync pass
  double exchanges = 0;          // their iterations in which lanes meet for a running value
  bool drains = false;           // a warpgroup waits for its products on each iteration
  bool in_step = false;          // and barriers keep the block's others from multiplying meanwhile
  double serial_clocks = 0;      // for which the steps of its scans wait for one another
  bool hides_epilogue = false;   // the warps that do it have no part in the next tile's products
  double tensor_columns = 0;     // of tensor memory
  bool unrolls_steps = false;
  double registers = 0;
  double spare_registers = 0;  // that the compiler takes too if it may, and that keep another block out
  double shared_bytes = 0;
  double code = 0;  // instructions in the text
};

constexpr std::array kPipeNames = {"memory",  "l2",      "shared",  "issue",  "tensor",
                                   "float32", "integer", "special", "latency"};
using Pipes = std::array<double, kPipeNames.size()>;  // microseconds

struct Cost {
  Pipes pipes;
  double microseconds;
  double score;         // what the search minimises
  double warps_per_sm;  // the occupancy, on average
  double round_trips;   // of the block that makes the most
};

// The occupancy, in blocks.
double resident_blocks(std::span<const Usage> programs, const Device& device);

Cost cost_of(std::span<const Usage> programs, const Device& device);

// No launch scores less that moves so many bytes, and so many of them through one block.
double least_score(const Device& device, double bytes = 0, double bytes_of_a_block = 0);

}  // namespace pysuper
