#include "ir/architecture.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "ir/error.h"
#include "ir/names.h"

namespace pysuper {
namespace {

constexpr const char* kUnitNames[] = {"scalar",      "float16", "bfloat16", "tf32",  "int8", "float8_e4m3fn",
                                      "float8_e5m2", "3xtf32",  "mxfp8",    "mxfp4", "nvfp4"};
constexpr const char* kCopyMethodNames[] = {"",       "parameter", "registers", "shuffle",
                                            "staged", "cp.async",  "tma"};
constexpr const char* kMmaNames[] = {"", "fma", "tiled_fma", "mma.sync", "wgmma", "tcgen05"};

constexpr CopyInstruction kCpAsync{.method = CopyMethod::cp_async, .alignment = 4};
// The copy itself needs only sm_90, but its producer warp gives up registers by setmaxnreg.
constexpr CopyInstruction kTma{
    .method = CopyMethod::tma,
    .alignment = 16,
    .box = {.most_dimensions = 5, .longest_side = 256, .least_row_bytes = 32, .most_row_bytes = 128},
    .stores = true,
    .multicasts = true,
    .suffix = "a",
};

constexpr MmaInstruction mma_sync_row(Unit unit, int depth, double share = 1) {
  return {.kind = Mma::mma_sync,
          .unit = unit,
          .warps = 1,
          .rows = 16,
          .column_step = 8,
          .most_columns = 8,
          .depth = depth,
          .a = {.registers = true},
          .b = {.registers = true},
          .rate = depth / 16.0 / (unit == Unit::tf32x3 ? kSplitProducts : 1),
          .share = share};
}

constexpr MmaInstruction wgmma_row(Unit unit, int depth, int column_step) {
  return {.kind = Mma::wgmma,
          .unit = unit,
          .warps = 4,
          .rows = 64,
          .column_step = column_step,
          .most_columns = 256,
          .depth = depth,
          .a = {.registers = true, .shared = true},
          .b = {.shared = true},
          .transposes = unit == Unit::f16 || unit == Unit::bf16,
          .rate = depth / 16.0,
          .suffix = "a"};
}

constexpr std::array kAmpereCopies{kCpAsync};
constexpr std::array kAmpereMmas{
    mma_sync_row(Unit::f16, 16), mma_sync_row(Unit::bf16, 16),  mma_sync_row(Unit::tf32, 8),
    mma_sync_row(Unit::i8, 32),  mma_sync_row(Unit::tf32x3, 8),
};

// On these and on Ada, three TF32 products are slower than one by multiply-adds.
constexpr std::array kConsumerAmpereMmas{
    mma_sync_row(Unit::f16, 16),
    mma_sync_row(Unit::bf16, 16),
    mma_sync_row(Unit::tf32, 8),
    mma_sync_row(Unit::i8, 32),
};

constexpr std::array kAdaMmas{
    mma_sync_row(Unit::f16, 16), mma_sync_row(Unit::bf16, 16), mma_sync_row(Unit::tf32, 8),
    mma_sync_row(Unit::i8, 32),  mma_sync_row(Unit::e4m3, 32), mma_sync_row(Unit::e5m2, 32),
};

constexpr double kHopperMmaSyncShare = 0.63;  // a guess: no script here fits it
constexpr std::array kHopperCopies{kCpAsync, kTma};
// FP8 has no mma.sync row, since the assembler would turn it into conversions and float16 products.
constexpr std::array kHopperMmas{
    mma_sync_row(Unit::f16, 16, kHopperMmaSyncShare),
    mma_sync_row(Unit::bf16, 16, kHopperMmaSyncShare),
    mma_sync_row(Unit::tf32, 8, kHopperMmaSyncShare),
    mma_sync_row(Unit::i8, 32, kHopperMmaSyncShare),
    mma_sync_row(Unit::tf32x3, 8, kHopperMmaSyncShare),
    wgmma_row(Unit::f16, 16, 8),
    wgmma_row(Unit::bf16, 16, 8),
    wgmma_row(Unit::tf32, 8, 8),
    wgmma_row(Unit::i8, 32, 16),
    wgmma_row(Unit::e4m3, 32, 8),
    wgmma_row(Unit::e5m2, 32, 8),
};

constexpr MmaInstruction tcgen05_row(Unit unit, int depth) {
  const bool is_scaled = unit >= Unit::mxfp8;
  return {.kind = Mma::tcgen05,
          .unit = unit,
          .warps = 4,
          .rows = is_scaled ? 128 : 64,
          .column_step = is_scaled ? 32 : 16,
          .most_columns = 256,
          .depth = depth,
          .a = {.registers = !is_scaled, .shared = true},
          .b = {.shared = true},
          .transposes = !is_scaled && unit != Unit::tf32,
          .rate = depth / 16.0,
          .suffix = "a"};
}

// The published rates are those of tcgen05. mma.sync is taken to do what it does on an A100, 2048 operations
// a clock on each SM. On FP8 it is float16 products, as on Hopper.
constexpr double kBlackwellMmaSyncShare = 0.25;
template <class... Integers>
constexpr auto blackwell_mmas(Integers... integer_rows) {
  return std::array{
      mma_sync_row(Unit::f16, 16, kBlackwellMmaSyncShare),
      mma_sync_row(Unit::bf16, 16, kBlackwellMmaSyncShare),
      mma_sync_row(Unit::tf32, 8, kBlackwellMmaSyncShare),
      mma_sync_row(Unit::tf32x3, 8, kBlackwellMmaSyncShare),
      tcgen05_row(Unit::f16, 16),
      tcgen05_row(Unit::bf16, 16),
      tcgen05_row(Unit::tf32, 8),
      tcgen05_row(Unit::e4m3, 32),
      tcgen05_row(Unit::e5m2, 32),
      tcgen05_row(Unit::mxfp8, 32),
      tcgen05_row(Unit::mxfp4, 64),
      tcgen05_row(Unit::nvfp4, 64),
      integer_rows...,
  };
}
constexpr auto kBlackwellMmas =
    blackwell_mmas(mma_sync_row(Unit::i8, 32, kBlackwellMmaSyncShare), tcgen05_row(Unit::i8, 32));
// A B300 has that much of a B200's int8, and none of it in tcgen05.
constexpr auto kBlackwellUltraMmas = blackwell_mmas(mma_sync_row(Unit::i8, 32, 1.0 / 30));

constexpr MmaInstruction scaled_mma_sync_row(Unit unit, int depth) {
  MmaInstruction row = mma_sync_row(unit, depth);
  row.suffix = "a";
  return row;
}

constexpr CopyInstruction kLoneTma{
    .method = kTma.method, .alignment = kTma.alignment, .box = kTma.box, .suffix = "a"};
constexpr std::array kConsumerBlackwellCopies{kCpAsync, kLoneTma};
constexpr std::array kConsumerBlackwellMmas{
    mma_sync_row(Unit::f16, 16),          mma_sync_row(Unit::bf16, 16),
    mma_sync_row(Unit::tf32, 8),          mma_sync_row(Unit::i8, 32),
    mma_sync_row(Unit::e4m3, 32),         mma_sync_row(Unit::e5m2, 32),
    scaled_mma_sync_row(Unit::mxfp8, 32), scaled_mma_sync_row(Unit::mxfp4, 64),
    scaled_mma_sync_row(Unit::nvfp4, 64),
};

constexpr Architecture consumer_blackwell(int capability) {
  return {.capability = capability,
          .copies = kConsumerBlackwellCopies,
          .mmas = kConsumerBlackwellMmas,
          .ptx_minor = 8,
          .blocks_per_sm = 24,
          .cluster_blocks = 8,
          .dependent_launch = true};
}

constexpr Architecture kArchitectures[] = {
    {.capability = 80, .copies = kAmpereCopies, .mmas = kAmpereMmas},
    {.capability = 86, .copies = kAmpereCopies, .mmas = kConsumerAmpereMmas, .blocks_per_sm = 16},
    {.capability = 89, .copies = kAmpereCopies, .mmas = kAdaMmas, .ptx_minor = 1, .blocks_per_sm = 24},
    {.capability = 90,
     .copies = kHopperCopies,
     .mmas = kHopperMmas,
     .ptx_minor = 1,
     .cluster_blocks = 8,
     .dependent_launch = true},
    {.capability = 100,
     .copies = kHopperCopies,
     .mmas = kBlackwellMmas,
     .ptx_minor = 8,
     .cluster_blocks = 8,
     .dependent_launch = true},
    {.capability = 103,
     .copies = kHopperCopies,
     .mmas = kBlackwellUltraMmas,
     .ptx_minor = 8,
     .cluster_blocks = 8,
     .dependent_launch = true},
    consumer_blackwell(120),
    consumer_blackwell(121),
};

bool is_inherited(const Architecture& architecture) {
  const auto is_portable = [](const auto& instruction) { return *instruction.suffix == '\0'; };
  return std::ranges::all_of(architecture.copies, is_portable) &&
         std::ranges::all_of(architecture.mmas, is_portable);
}

}  // namespace

std::string unit_name(Unit unit) { return kUnitNames[int(unit)]; }
Unit unit_named(const std::string& name) { return named<Unit>(kUnitNames, name, "unit"); }
std::string copy_method_name(CopyMethod method) { return kCopyMethodNames[int(method)]; }
CopyMethod copy_method_named(const std::string& name) {
  return named<CopyMethod>(kCopyMethodNames, name, "method");
}
std::string mma_name(Mma kind) { return kMmaNames[int(kind)]; }
Mma mma_named(const std::string& name) { return named<Mma>(kMmaNames, name, "instruction"); }

const CopyInstruction* Architecture::copy(CopyMethod method) const {
  const auto found = std::ranges::find(copies, method, &CopyInstruction::method);
  return found == copies.end() ? nullptr : &*found;
}

const MmaInstruction* Architecture::mma(Mma kind, Unit unit) const {
  const auto found = std::ranges::find_if(
      mmas, [&](const MmaInstruction& each) { return each.kind == kind && each.unit == unit; });
  return found == mmas.end() ? nullptr : &*found;
}

bool Architecture::has(Unit unit) const { return std::ranges::count(mmas, unit, &MmaInstruction::unit); }

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& architecture_of(int capability) {
  for (const Architecture& each : kArchitectures | std::views::reverse) {
    if (each.capability == capability || (each.capability < capability && is_inherited(each))) return each;
  }
  fail("pysuper needs sm_", kArchitectures[0].capability, " or later, not sm_", capability);
}

}  // namespace pysuper
