#include "search/methods/tensor_memory.h"

#include <algorithm>
#include <cmath>

#include "search/methods/legality.h"

namespace pysuper {
namespace {

// The access of the operand that gives a product its columns, or -1.
int second_load(const Tiling& tiling, const Product& product) {
  const int rows = row_operand(tiling, product, Mma::tcgen05);
  return rows < 0 ? -1 : product.operands[1 - rows].load;
}

// Along the slowest axis of its columns.
bool has_halves(const Tiling& tiling, const Access& load, AxisSet columns) {
  int slowest = -1;
  for (const Access::Step& step : load.steps) {
    if (tiling.tiled(columns) & bit(step.axis)) slowest = step.axis;
  }
  if (slowest < 0 || Extent(tiling.elements(columns)) % kPairColumnStep != 0) return false;
  const int tile = tiling.config.tile[slowest];
  return tile % 2 == 0 && (slowest != load.contiguous_axis || tile / 2 * load.bytes % kSectorBytes == 0);
}

bool can_pair(const Tiling& tiling, const Product& product) {
  const int at = second_load(tiling, product);
  if (at < 0) return false;
  const std::vector<Access>& accesses = tiling.features.accesses;
  const Access& load = accesses[at];
  const int rows = product.operands[0].load == at ? 1 : 0;
  return Extent(tiling.elements(product.side(rows))) % kTensorLanes == 0 &&
         !(load.axes & bit(tiling.config.cluster_axis)) && load.consumers.size() == 1 && load.host < 0 &&
         !std::ranges::count(accesses, at, &Access::host) && !tiling.tiled(load.gathering) &&
         is_readable_in_place(tiling, product, 1 - rows, rows, *product.instruction(Mma::tcgen05),
                              CopyMethod::tma) &&
         has_halves(tiling, load, product.side(1 - rows));
}

}  // namespace

int rows_in_tensor_memory(const Tiling& tiling, const Product& product, const MmaInstruction& instruction) {
  const int warps = tiling.config.block_warps, first = tiling.warps_along(product.side(1)) > 1 ? 1 : 0;
  const AxisSet rows = tiling.tiled(product.side(first)), columns = tiling.tiled(product.side(1 - first));
  const Extent height = tiling.elements(rows), width = tiling.elements(columns);
  const bool has_lanes = warps == instruction.warps
                             ? height == instruction.rows || height % kTensorLanes == 0
                             : warps == 2 * instruction.warps && height % kTensorLanes == 0;
  const bool fits = has_lanes && tiling.warps_along(rows) == warps &&
                    tiling.tiled(product.axes) == (rows | columns) && width <= instruction.most_columns &&
                    width % instruction.column_step == 0 &&
                    Extent(tiling.elements(product.over)) % instruction.depth == 0 &&
                    fills_registers(tiling, product.over, instruction) && fits_producer(tiling);
  if (!fits || !product.within_block) return fits ? first : -1;
  for (int operand : {0, 1}) {
    const auto lands_in_place = [&](CopyMethod method) {
      return is_readable_in_place(tiling, product, operand, first, instruction, method);
    };
    if (!lands_in_place(CopyMethod::tma) && !lands_in_place(CopyMethod::cp_async)) return -1;
  }
  return std::has_single_bit(rows) && std::has_single_bit(columns) ? first : -1;
}

bool fits_pairs(const Tiling& tiling) {
  return std::ranges::all_of(tiling.features.products, [&](const Product& product) {
    return product.unit == Unit::scalar || can_pair(tiling, product);
  });
}

bool is_halved_by_pairs(const Tiling& tiling, const Access& load) {
  return std::ranges::any_of(tiling.features.products, [&](const Product& product) {
    return second_load(tiling, product) == &load - tiling.features.accesses.data();
  });
}

double scale_words(const Tiling& tiling, const Product& product) {
  const auto chunks = [&](int side) { return std::ceil(tiling.elements(product.side(side)) / kTensorLanes); };
  return (chunks(0) + chunks(1)) * kTensorLanes * tiling.config.tile[product.block_axis] / kWordBytes;
}

double tensor_columns(const Tiling& tiling, const Methods& methods) {
  double columns = 0;
  for (size_t at = 0; at < methods.products.size(); ++at) {
    const Product& product = tiling.features.products[at];
    const ProductMethod& method = methods.products[at];
    if (method.multiply.instruction != Mma::tcgen05) continue;
    const double height = tiling.elements(product.side(method.rows));
    const double width = tiling.elements(product.side(1 - method.rows));
    const double matrices = std::ceil(height / kTensorLanes);
    columns += matrices * width;
    if (!method.multiply.from_shared[method.rows])
      columns += matrices * tiling.elements(product.over) / elements_per_register(*method.instruction);
    if (product.within_block) columns += scale_words(tiling, product) / kLanes;  // every 32 lanes have a copy
  }
  return columns;
}

void hold_invariant_operands(const Tiling& tiling, Methods& methods) {
  for (size_t at = 0; at < methods.products.size(); ++at) {
    const Product& product = tiling.features.products[at];
    ProductMethod& method = methods.products[at];
    bool& from_shared = method.multiply.from_shared[method.rows];
    if (method.multiply.instruction != Mma::tcgen05 || !method.instruction->a.registers || !from_shared ||
        product.operands[method.rows].scope == product.scope)
      continue;
    from_shared = false;
    from_shared = tensor_columns(tiling, methods) > kTensorColumns;
  }
}

}  // namespace pysuper
