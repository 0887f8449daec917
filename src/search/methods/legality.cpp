#include "search/methods/legality.h"

#include <algorithm>

#include "search/cost/passes.h"
#include "search/cost/scans.h"
#include "search/methods/tensor_memory.h"

namespace pysuper {
namespace {

const CopyInstruction* tma_of(const Tiling& tiling) {
  return tiling.features.architecture.copy(CopyMethod::tma);
}

// The one axis of the set that has a tile, or -1.
int only_tiled(const Tiling& tiling, AxisSet axes) {
  axes = tiling.tiled(axes);
  return std::has_single_bit(axes) ? std::countr_zero(axes) : -1;
}

// Each side may be made of several axes, so that a convolution is a product.
int rows_for_one_warp(const Tiling& tiling, const Product& product, const MmaInstruction& instruction) {
  const auto share = [&](AxisSet axes) { return Extent(tiling.elements(axes) / tiling.warps_along(axes)); };
  const Extent sides[] = {share(product.side(0) & ~product.over), share(product.side(1) & ~product.over)};
  if (share(product.over) % instruction.depth != 0 || !fills_registers(tiling, product.over, instruction))
    return -1;
  for (int rows : {product.preferred_rows, 1 - product.preferred_rows}) {
    if (sides[rows] % instruction.rows == 0 && sides[1 - rows] % instruction.column_step == 0) return rows;
  }
  return -1;
}

// All the warps divide the rows. Each side may be made of several axes.
int rows_for_warpgroups(const Tiling& tiling, const Product& product, const MmaInstruction& instruction) {
  const int warps = tiling.config.block_warps, first = tiling.warps_along(product.side(1)) > 1 ? 1 : 0;
  const AxisSet rows = product.side(first), columns = product.side(1 - first);
  const Extent width = tiling.elements(columns);
  const bool fits = warps % instruction.warps == 0 && tiling.warps_along(rows) == warps &&
                    tiling.tiled(product.axes) == tiling.tiled(rows | columns) &&
                    Extent(tiling.elements(rows)) % (instruction.rows * warps / instruction.warps) == 0 &&
                    width <= instruction.most_columns && width % instruction.column_step == 0 &&
                    Extent(tiling.elements(product.over)) % instruction.depth == 0 &&
                    fills_registers(tiling, product.over, instruction);
  return fits ? first : -1;
}

// Then a row's number has each axis's coordinate in bits of its own, as an instruction counts its rows.
bool makes_plain_rows(const Tiling& tiling, AxisSet axes) {
  return std::has_single_bit(axes) || std::has_single_bit(std::uint64_t(tiling.elements(axes)));
}

// A tile of a block-scaled product has whole blocks, and each warp whole words of their scales.
bool has_whole_scales(const Tiling& tiling, const Product& product) {
  const int axis = product.block_axis;
  return tiling.tiled(product.over) == (product.within_block | bit(axis)) &&
         tiling.elements(product.within_block) ==
             product_over(product.within_block, [&](int each) { return tiling.extent(each); }) &&
         !(tiling.ragged() & product.within_block) && tiling.warps_along(product.within_block) == 1 &&
         tiling.config.tile[axis] % (tiling.config.warps[axis] * kWordBytes) == 0;
}

// A thread reads a packed word whole, and the other operand as a vector beside it. Only as mma.sync's second
// operand do that vector's registers lie in the instruction's order.
bool must_give_rows(const Tiling& tiling, const Product& product) {
  const auto extent = [&](int axis) { return tiling.extent(axis); };
  return tiling.config.mma == Mma::mma_sync && product.operands[product.preferred_rows].packed &&
         product_over(product.side(product.preferred_rows), extent) >= kLeastPackedRows;
}

}  // namespace

bool fits_cp_async(const Tiling& tiling, const TileFootprint& footprint) {
  const CopyInstruction* instruction = tiling.features.architecture.copy(CopyMethod::cp_async);
  return instruction && footprint.tiled && footprint.vector >= instruction->alignment;
}

bool fits_producer(const Tiling& tiling) {
  if (tiling.features.step_axes) return false;
  const auto is_outside = [](const Product& product) {
    return product.scope < 0 && (product.unit != Unit::scalar || (product.side(0) && product.side(1)));
  };
  const bool shares_tiles = tiling.config.splits > 1 && tiling.features.shareable_loop >= 0;
  if (shares_tiles && std::ranges::any_of(tiling.features.products, is_outside)) return false;
  const int warps = tiling.config.block_warps;
  if (!tma_of(tiling) || warps % kWarpgroupWarps != 0 || warps > kMostConsumerWarpgroups * kWarpgroupWarps)
    return false;
  return std::ranges::all_of(tiling.features.data_bounds, [&](const DataBound& bound) {
    const UnsizedProgram& unsized = tiling.features.unsized;
    const bool is_dropped = !unsized.has_tiles && !bound.is_used(unsized.graph, tiling.config);
    return is_dropped || (bound.is_plain && !tiling.tiled(bound.axes));
  });
}

bool fits_tma(const Tiling& tiling, const Access& access) {
  const CopyInstruction* instruction = tma_of(tiling);
  const AxisSet gathering = tiling.tiled(access.gathering),
                blocks = access.block_axis < 0 ? 0 : bit(access.block_axis);
  const AxisSet axes = tiling.tiled(access.axes) & ~gathering & ~blocks;
  if (!instruction || !axes || axes & ~access.box_axes || access.run_time_axes & ~axes) return false;
  if (access.gathered_dims && (access.stores || !access.has_plain_address)) return false;
  const BoxLimits& box = instruction->box;
  const int fastest = access.contiguous_axis;
  // One dimension of the map is kept for the axes that are not tiled. A wide row is cut into panels.
  if (access.box_alignment % instruction->alignment != 0 || !(axes & bit(fastest)) ||
      std::popcount(axes) + access.gathered_dims >= box.most_dimensions ||
      Extent(tiling.elements(bit(fastest) | blocks)) * access.bytes % box.least_row_bytes != 0)
    return false;
  for (AxisSet rest = axes & ~bit(fastest); rest; rest &= rest - 1) {
    if (tiling.config.tile[std::countr_zero(rest)] > box.longest_side) return false;
  }
  // Several boxes lie one after another, each of whole periods of the swizzle.
  return !gathering || (!(gathering & tiling.ragged()) && tiling.elements(gathering) <= kMostBoxes &&
                        Extent(tiling.elements(axes & ~bit(fastest))) % kSwizzleRows == 0);
}

// A TMA store writes whole vectors, so a row must end on one. It does not wait for the block's own loads.
bool fits_tma_store(const Tiling& tiling, const Access& store, const Product& product, int rows) {
  const int row = only_tiled(tiling, product.side(rows)), column = only_tiled(tiling, product.side(1 - rows));
  return row >= 0 && column >= 0 && fits_tma(tiling, store) && tma_of(tiling)->stores &&
         tiling.tiled(store.axes) == (bit(row) | bit(column)) && store.contiguous_axis == column &&
         store.bytes * kFragmentRun == kWordBytes &&
         store.row_end_multiple % tma_of(tiling)->alignment == 0 && !store.overwrites && !store.combines;
}

bool fits_cluster(const Tiling& tiling) {
  const int axis = tiling.config.cluster_axis;
  return axis >= 0 && tiling.features.architecture.cluster_blocks >= kClusterBlocks &&
         !(tiling.features.uneven_axes & bit(axis)) && Extent(tiling.tiles(axis)) % kClusterBlocks == 0 &&
         (tiling.config.mma != Mma::tcgen05 || fits_pairs(tiling));
}

bool fits_multicast(const Tiling& tiling, const Access& load) {
  if (tiling.config.mma == Mma::tcgen05) return is_halved_by_pairs(tiling, load);
  const int rows = only_tiled(tiling, load.axes & ~bit(load.contiguous_axis));
  return tma_of(tiling)->multicasts && load.scope >= 0 && !(load.axes & bit(tiling.config.cluster_axis)) &&
         rows >= 0 && tiling.config.tile[rows] % (kSwizzleRows * kClusterBlocks) == 0;
}

bool fits_within_host(const Tiling& tiling, const Access& load) {
  if (load.host < 0 || !tiling.config.tma) return false;
  const Access& host = tiling.features.accesses[load.host];
  if (host.host >= 0 || !fits_tma(tiling, host) || std::popcount(tiling.tiled(host.axes)) < 2) return false;
  const Extent width =
      aligned(tma_of(tiling)->box.most_row_bytes / host.bytes, tiling.config.tile[host.contiguous_axis]);
  return tiling.config.tile[load.contiguous_axis] % width == 0 && load.start_in_host % width == 0 &&
         !(tiling.ragged() & bit(load.contiguous_axis)) &&
         !((load.run_time_axes | host.run_time_axes) &
           (bit(load.contiguous_axis) | bit(host.contiguous_axis)));
}

bool fits_divided_loops(const Tiling& tiling) {
  const TileConfig& config = tiling.config;
  return config.row_blocks <= tiling.features.architecture.cluster_blocks && !config.tma &&
         can_divide_loops(tiling.features);
}

bool fits_scans(const Tiling& tiling) {
  const Features& features = tiling.features;
  return !tiling.tiled(features.step_axes) && (tiling.config.steps == 1 || features.stepped_axes) &&
         blocks_sharing_states(tiling) <= std::max(features.architecture.cluster_blocks, 1);
}

bool reads_shared_memory(const Architecture& architecture, Mma kind) {
  return std::ranges::any_of(
      architecture.mmas, [&](const MmaInstruction& each) { return each.kind == kind && !each.b.registers; });
}

bool has_optional_tma(const Architecture& architecture) {
  return architecture.copy(CopyMethod::tma) &&
         std::ranges::all_of(architecture.mmas, [](const MmaInstruction& each) { return each.b.registers; });
}

bool is_readable_in_place(const Tiling& tiling, const Product& product, int operand, int rows,
                          const MmaInstruction& instruction, CopyMethod method) {
  const int at = product.operands[operand].load;
  if (at < 0 || !(operand == rows ? instruction.a : instruction.b).shared) return false;
  const Access& load = tiling.features.accesses[at];
  if (load.contiguous_axis < 0) return false;
  if (product.within_block) {
    return method == CopyMethod::tma
               ? tiling.config.tma && fits_tma(tiling, load)
               : method == CopyMethod::cp_async && tiling.footprint(load).vector == kVectorBytes;
  }
  const AxisSet fastest = bit(load.contiguous_axis), depth = tiling.tiled(product.over);
  const bool is_transposed = !(depth & fastest);
  const AxisSet across = is_transposed ? depth : tiling.tiled(product.side(operand));
  const AxisSet outer = tiling.tiled(load.axes) & ~across & ~fastest;
  if (tiling.config.tile[load.contiguous_axis] * load.bytes % kSectorBytes != 0 ||
      !makes_plain_rows(tiling, across) || (is_transposed && !instruction.transposes))
    return false;
  if (outer && (is_transposed || load.consumers.size() > 1 || load.host >= 0 || tiling.tiled(load.gathering)))
    return false;
  if (operand == rows && (std::popcount(depth) > 1 || only_tiled(tiling, product.side(rows)) < 0))
    return false;
  if (method == CopyMethod::tma) return tiling.config.tma && fits_tma(tiling, load);
  return method == CopyMethod::cp_async && operand != rows && load.vector_bytes == kVectorBytes;
}

bool fills_registers(const Tiling& tiling, AxisSet axes, const MmaInstruction& instruction) {
  for (axes = tiling.tiled(axes); axes; axes &= axes - 1) {
    const int axis = std::countr_zero(axes);
    if (tiling.config.tile[axis] % (tiling.config.warps[axis] * elements_per_register(instruction)) == 0)
      return true;
  }
  return false;
}

int row_operand(const Tiling& tiling, const Product& product, Mma kind) {
  const MmaInstruction* instruction = product.instruction(kind);
  if (!instruction || tiling.tiled(product.over & (product.side(0) | product.side(1)))) return -1;
  if (product.within_block && !has_whole_scales(tiling, product)) return -1;
  if (kind == Mma::tcgen05) return rows_in_tensor_memory(tiling, product, *instruction);
  return instruction->warps == 1 ? rows_for_one_warp(tiling, product, *instruction)
                                 : rows_for_warpgroups(tiling, product, *instruction);
}

bool fits_register_tiling(const Tiling& tiling, const Product& product) {
  return tiling.tiled(product.over) && tiling.tiled(product.side(0) & ~product.over) &&
         tiling.tiled(product.side(1) & ~product.over);
}

bool is_legal(const Tiling& tiling) {
  const TileConfig& config = tiling.config;
  if ((config.row_blocks > 1 && !fits_divided_loops(tiling)) || !fits_scans(tiling)) return false;
  for (AxisSet twins : tiling.features.twin_axes) {
    const auto differs = [&](int axis) { return config.tile[axis] != config.tile[std::countr_zero(twins)]; };
    if (config.resident && std::ranges::any_of(members(twins), differs)) return false;
  }
  for (AxisSet rest = tiling.features.tensor_axes; rest; rest &= rest - 1) {
    const int axis = std::countr_zero(rest);
    if (config.warps[axis] > 1 && config.tile[axis] % config.warps[axis] != 0) return false;
  }
  if (tiling.warps_along(tiling.features.field_axes) > 1) return false;  // each would read the same integers
  if ((config.tma && !fits_producer(tiling)) || (config.cluster_axis >= 0 && !fits_cluster(tiling)))
    return false;
  return std::ranges::all_of(tiling.features.products, [&](const Product& product) {
    if (product.unit == Unit::scalar) return true;
    const int rows = row_operand(tiling, product, config.mma);
    return rows == product.preferred_rows || (rows >= 0 && !must_give_rows(tiling, product));
  });
}

}  // namespace pysuper
