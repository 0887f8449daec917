// Runs the threads of a warp together. Threads that have diverged form paths; the path with the lowest
// address runs first, so that they meet again where their branches do.
#pragma once

#include <unordered_map>

#include "sim/counters.h"
#include "sim/memory/global_memory.h"
#include "sim/registers.h"

namespace pysuper::sim {

class Block;
class Cluster;

// A thread's local memory and its calls in progress.
struct Stack {
  struct Call {
    const CallSite* site;
    u32 callee, return_address, caller_frame;
    std::vector<std::pair<u32, u32>> saved;  // the values and undefined bits that recursion overwrites
  };
  std::vector<u8> bytes, undefined;
  std::vector<Call> calls;

  void resize(std::size_t size) {
    bytes.resize(size);
    undefined.resize(size, true);
  }
};

// One side of a warp's bulk stores: their reads of shared memory, or their writes.
struct BulkStores {
  AsyncGroups groups;
  Row agents{};  // for each thread; 0 until it needs one
};

struct Votes {
  u32 voters = 0, ayes = 0;
};

// A warp's loads from tensor memory, or its stores.
struct TensorTransfers {
  Agent agent = 0;
  u32 time = 1;
};

// The state of the Hopper and Blackwell instructions that end at a wait.
struct AsyncProxy {
  BulkStores bulk_stores[2];
  AsyncGroups wgmmas;
  std::vector<RowId> owned;  // by wgmmas in flight
  bool wgmma_fenced = false;
  TensorTransfers tensor_transfers[2];
  Row pipelines{};        // each thread's agent for tcgen05.mma and tcgen05.cp; 0 until it needs one
  u32 pipeline_time = 1;  // of those that are not yet committed
};

class Warp {
 public:
  Warp(Cluster& cluster, Block& block, u32 index);
  void start();
  // Returns whether any instruction ran.
  bool run();
  bool has_exited() const { return !registers.alive; }

  // The running instruction will run again after `wake`.
  void retry_later() { pause_ = Pause::retry; }
  // Notes what a volatile or atomic read saw. Seeing the same again is spinning, so others run first.
  void poll(const Instruction& instruction, u64 signature);
  // With `time_out`, a wait that may fail does. Returns whether any thread was asleep.
  bool wake(bool time_out);
  // For a Flow::jump.
  void send(Mask lanes, u32 address) { paths_.push_back({address, lanes}); }
  u32 address_of(const Instruction& instruction) const { return &instruction - kernel.code.data(); }
  void wait_until(u32 ready) { round_trips = std::max(round_trips, ready); }

  [[noreturn]] void fault(Defect defect, const Instruction& instruction, u32 lane, Message problem) const;
  [[noreturn]] void report_deadlock() const;

  Cluster& cluster;
  Block& block;
  const Kernel& kernel;
  BlockCounters& counters;
  const u32 index;  // in its block
  Registers registers;
  Knowledge knowledge;
  AsyncProxy proxy;
  std::array<Stack, kLanes> stacks;
  GlobalMemory::StampCache stamps;
  const Instruction* suspended_at = nullptr;  // until another warp clears it
  u32 round_trips = 0;
  Votes votes;             // of the last bar.red
  u32 cluster_phase = 0;   // how often it has arrived at the cluster's barrier
  u32 register_count = 0;  // of each thread, after a setmaxnreg
  Mask timed_out = 0;
  Mask early = 0;    // the lanes of a dependent launch that have not run griddepcontrol.wait
  Mask spoiled = 0;  // the lanes in which an input of the running effect is undefined

 private:
  enum class State : u8 { ready, gathering, asleep };
  enum class Pause : u8 { none, retry, yield };
  struct Path {
    u32 address;
    Mask lanes;
    State state = State::ready;
  };

  void run_path(u32 address, Mask lanes, u32 limit);
  Mask guarded(const Instruction& instruction, Mask lanes);
  Mask gathered(const Instruction& instruction, Mask active);
  bool gather_across_paths();
  void run_together(const std::vector<Path>& paths);
  void compute(const Instruction& instruction, Mask active);
  void compute_with_checks(const Instruction& instruction, Mask active);
  void apply(const Instruction& instruction, Mask active);
  void check_defined(const Instruction& instruction, Mask active);
  void check_not_owned(const Instruction& instruction, Mask active);
  void exit(Mask lanes);

  std::vector<Path> paths_;
  Pause pause_ = Pause::none;
  std::unordered_map<u32, u64> polls_;  // by line
};

}  // namespace pysuper::sim
