// What each generation of GPU can do, as data: its copy and MMA instructions, and its limits.
//
// The search chooses among an architecture's rows and records its choices in the block program. The code
// generator has an emitter for each kind of row. The figures are those of NVIDIA's PTX manual and CUDA
// programming guide, except where a comment says otherwise.
#pragma once

#include <span>
#include <string>

#include "ir/types.h"

namespace pysuper {

// Where a product runs. The tensor cores round both operands to the unit's type. Under 3xTF32 they take each
// float32 as a high and a low TF32, in three products (search/algebra/split_operands.h).
// A block-scaled unit rounds nothing: each operand is a load of narrow elements times a load of their scales
// (search/algebra/block_scales.h).
enum class Unit : std::uint8_t { scalar, f16, bf16, tf32, i8, e4m3, e5m2, tf32x3, mxfp8, mxfp4, nvfp4 };
constexpr int kSplitProducts = 3;
inline bool is_float8(Unit unit) { return unit == Unit::e4m3 || unit == Unit::e5m2; }
inline bool is_block_scaled(Unit unit) { return unit >= Unit::mxfp8; }

// How a tile moves between global memory and the threads.
enum class CopyMethod : std::uint8_t {
  undecided,
  parameter,  // it does not: the kernel takes the number by value
  registers,  // straight to or from the registers of the threads that use it
  shuffle,    // of a gather from a small table: each lane of a warp holds one entry in a register
  staged,     // through shared memory, by ordinary loads and stores
  cp_async,   // into shared memory, asynchronously, with each thread copying vectors
  tma,        // as a box of a tensor map. A producer warp starts such loads: warp specialization.
};

// How a product is computed.
enum class Mma : std::uint8_t {
  undecided,
  fma,        // multiply-adds, laid out as any other reduction
  tiled_fma,  // multiply-adds, with a block of results in each thread: register tiling
  mma_sync,
  wgmma,
  tcgen05,  // one thread issues it, and its accumulators lie in tensor memory
};
constexpr size_t kMmaKinds = size_t(Mma::tcgen05) + 1;

// Such an accumulator keeps so many bits below the leading one of the largest addend, and of the sum, and
// drops the rest (measured by Xie et al., MMA-Sim, arXiv 2511.10909).
constexpr int kShortFractionBits = 13;
inline bool has_short_sums(Mma kind, Unit unit) { return is_float8(unit) && kind != Mma::tcgen05; }

std::string unit_name(Unit unit);
Unit unit_named(const std::string& name);
std::string copy_method_name(CopyMethod method);  // empty if it is undecided
CopyMethod copy_method_named(const std::string& name);
std::string mma_name(Mma kind);  // likewise
Mma mma_named(const std::string& name);

// The limits of a tensor map's box.
struct BoxLimits {
  int most_dimensions = 0;
  int longest_side = 0;     // in elements
  int least_row_bytes = 0;  // the narrowest swizzle
  int most_row_bytes = 0;   // the widest
};

struct CopyInstruction {
  CopyMethod method;
  int alignment;  // in bytes: of each vector that it moves, or of a tensor map's address and strides
  BoxLimits box;
  bool stores = false;      // it copies out of shared memory too
  bool multicasts = false;  // one copy can fill the shared memory of each block of a cluster
  const char* suffix = "";  // that the target needs, as in sm_90a. Such code runs on no other generation.
};

// Where an instruction can take an operand from.
struct Sources {
  bool registers = false;  // for tcgen05, by way of tensor memory
  bool shared = false;     // in place, as a TMA load left it
};

// d += a @ b, where a is `rows` by `depth`, and b is `depth` by a multiple of `column_step`.
struct MmaInstruction {
  Mma kind;
  Unit unit;
  int warps;  // that issue it together, or that read its results
  int rows;   // the fewest, if it has several shapes
  int column_step;
  int most_columns;
  int depth;
  Sources a, b;
  bool transposes = false;  // an operand in shared memory need not have its depth contiguous
  double rate = 1;          // of the unit, as a multiple of the GPU's 16-bit peak
  double share = 1;         // of that rate, which this instruction can reach
  const char* suffix = "";
};

struct Architecture {
  int capability;  // 80 for sm_80
  std::span<const CopyInstruction> copies;
  std::span<const MmaInstruction> mmas;
  int ptx_major = 8, ptx_minor = 0;  // the oldest PTX in which its kernels can be written
  int registers_per_sm = 65536;
  int registers_per_thread = 255;
  int blocks_per_sm = 32;
  int reserved_shared_bytes = 1024;  // of each block, for the system
  int cluster_blocks = 1;            // the most in a cluster
  bool dependent_launch = false;     // programmatic dependent launch, with griddepcontrol

  // Null if it has no such instruction.
  const CopyInstruction* copy(CopyMethod method) const;
  const MmaInstruction* mma(Mma kind, Unit unit) const;
  bool has(Unit unit) const;
};

std::span<const Architecture> architectures();  // oldest first

// A GPU that has no row takes the latest earlier one whose instructions need no suffix.
const Architecture& architecture_of(int capability);

}  // namespace pysuper
