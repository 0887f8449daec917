// A decoded kernel. Every operand is a list of rows, each 32 bits for each of 32 lanes: a 64-bit
// register is two rows, a predicate is a row of 0 or 1, and immediates and special registers are
// rows that nothing writes. `add.s64 %rd1, %rd2, 8` has four rows in and two out.
// The bits of a row above its register's width mean nothing.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "sim/floats.h"
#include "sim/ptx/syntax.h"

namespace pysuper::sim {

class Warp;
struct Instruction;

using RowId = u32;
constexpr RowId kNoRow = ~RowId{0};

// Computes all 32 lanes from registers alone; the warp restores the inactive ones.
using Compute = void (*)(const Instruction&, Row* rows);
// Anything else. It writes its results through the warp's registers, for the active lanes only.
using Effect = void (*)(Warp&, const Instruction&, Mask active);

enum class Flow : u8 {
  next,
  branch,  // to `target`
  jump,    // each lane to where the effect sends it
  exit,
};

// How undefined bits pass through a Compute.
enum class Spread : u8 {
  whole,    // any undefined input spoils the result
  moved,    // those of the `carried` inputs go where the instruction takes their bits
  bitwise,  // bit by bit
  masked,   // bit by bit, but a defined bit equal to `mode` decides the result: and, or
  halves,   // each 16-bit half on its own
  packed,   // the first input spoils the upper element, the second the lower
  dot,      // as `whole`, but of the second input only the half at bit `mode` counts
};

// Where an instruction can take a pointer, for the analysis of which arrays a kernel writes.
enum class Traffic : u8 { none, load, store, update };

enum class Order : u8 { weak, relaxed, acquire, release, acq_rel };
constexpr bool acquires(Order order) { return order == Order::acquire || order == Order::acq_rel; }
constexpr bool releases(Order order) { return order >= Order::release; }

struct Instruction {
  Compute compute = nullptr;
  Effect effect = nullptr;
  std::span<const RowId> in, out;
  RowId guard = kNoRow;
  RowId members = kNoRow;  // the lanes that must arrive before it runs
  u32 strict = 0;          // bit i: in[i] must be defined
  u32 carried = 0;         // bit i: in[i] is data, under Spread::moved
  u32 target = 0;
  u32 line = 0;
  Flow flow = Flow::next;
  Spread spread = Spread::whole;
  Traffic traffic = Traffic::none;
  bool guard_negated = false;
  bool counted = true;          // false for the helpers that some PTX instructions decode into
  bool waits = true;            // for the loads that produce its inputs
  bool owns_registers = false;  // a wgmma, which may use those of the one before it
  bool copies = false;          // a mov, which the assembler removes between registers of a wgmma

  // What follows means what the handler says it does.
  Type type, source_type, other_type;
  Space space = Space::generic;
  Order order = Order::weak;
  Rounding rounding = Rounding::nearest_even;
  bool device_scope = false, flush = false, saturate = false, relu = false;
  bool short_sums = false;  // the FP8 accumulator of Ada and Hopper
  u8 blocks = 1;            // 2 under .cta_group::2
  u8 mode = 0, variant = 0, shape[3] = {};
  u32 size = 0;
  s64 offsets[3] = {};  // of its address operands, in order
};

// The top bits of a generic address name a window: one for each state space, then one for each buffer.
constexpr u32 kWindowShift = 40;
constexpr u32 kFirstBuffer = 16;
constexpr u64 window_of(Space space) {
  return space == Space::global ? 0 : u64{static_cast<u8>(space)} << kWindowShift;
}
constexpr Space space_of(u64 address) {
  const u64 window = address >> kWindowShift;
  return window >= 1 && window <= u64(Space::constant) ? Space(window) : Space::global;
}
// In the middle of its window, so that an address just before a buffer still names that buffer.
constexpr u64 buffer_base(u64 index) { return (2 * (kFirstBuffer + index) + 1) << (kWindowShift - 1); }

// The top byte of a shared address is the rank of a block in its cluster, as on the GPU. Kernels for pairs of
// blocks rely on that: they clear its lowest bit to reach the even block.
constexpr u32 kRankShift = 24;
constexpr u64 in_block(u64 address, u32 rank) { return (address & ~u64{0xff000000}) | rank << kRankShift; }

// A stretch of a state space.
struct Extent {
  u32 offset = 0, bytes = 0;
};

// The scratch memory that the driver sets aside for cooperative groups, which read it before they write it.
constexpr Extent kReservedShared{256, 512};

struct Parameter {
  std::string name;
  Extent extent;
  bool stored_through = false;  // whether a pointer in it may reach the address of a store
};

struct GlobalVariable {
  std::string name;
  std::vector<u8> initial;
};

struct Routine {
  std::string name;
  bool defined = false;
  u32 start = 0;
  u32 frame_bytes = 0;  // local variables, and the parameters of calls
  RowId frame = kNoRow;
  std::vector<RowId> rows;
  std::vector<Extent> parameters, results;
};

struct CallSite {
  u32 caller = 0;
  std::vector<Extent> arguments, results;
};

struct Position;
struct SpecialRow {
  RowId row;
  u32 (*value)(const Position&, u32 axis);
  u32 axis;
  bool varies_by_thread;  // and then not by block
};

constexpr u32 kScratchRows = 8;

struct Kernel {
  std::string name;
  LaunchBounds bounds;
  u32 architecture = 0;  // 90 for sm_90a
  std::vector<Instruction> code;
  std::deque<std::vector<RowId>> operand_lists;  // what the spans of `code` point into
  std::vector<Routine> routines;                 // the entry first
  std::vector<CallSite> calls;
  std::vector<std::vector<u32>> jump_tables;

  bool orders_blocks = false;  // it has atomic or volatile accesses that may be to global memory

  u32 row_count = 0;
  std::array<RowId, kScratchRows> scratch;
  std::vector<std::pair<RowId, u32>> constant_rows;
  std::vector<SpecialRow> special_rows;

  std::vector<Parameter> parameters;
  u32 parameter_bytes = 0;
  std::vector<Extent> shared_variables;
  u32 dynamic_shared_start = 0;
  std::vector<u8> constant_bank;
  std::vector<GlobalVariable> globals;  // buffers 0, 1, ...
};

void decode_kernel(const Module& module, std::string_view entry, Kernel& kernel);

// Sets Parameter::stored_through.
void trace_pointers(Kernel& kernel);

}  // namespace pysuper::sim
