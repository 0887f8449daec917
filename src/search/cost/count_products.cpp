// The work of products, on each kind of instruction.
#include "search/cost/counter.h"

namespace pysuper {

constexpr int kMostStreamedVectors = 3;

void Counter::add_product(const Product& product, const ProductMethod& method) {
  if (method.instruction && product.within_block) add_scales(product, method);
  if (method.multiply.instruction == Mma::tcgen05) return add_tcgen05s(product, method);
  if (method.instruction) return add_tensor_product(product, method);
  method.multiply.instruction == Mma::tiled_fma ? add_tiled_product(product, method.depth_threads)
                                                : add_reduction(product);
}

void Counter::add_tensor_product(const Product& product, const ProductMethod& method) {
  const MmaInstruction& instruction = *method.instruction;
  const AxisSet all = product.axes | product.over;
  const double flops = 2 * elements(all) / warps_along(all) * warps_;
  const double accumulators = elements(product.axes) / warps_along(product.axes) / kLanes;
  Scope& own = scope(product.scope);
  const bool splits = product.unit == Unit::tf32x3;
  const double passes = splits ? kSplitProducts : 1;
  own.work.tensor_flops += passes * flops;
  own.work.tensor_time += flops / instruction.rate;
  usage_.instruction_share = std::min(usage_.instruction_share, instruction.share);
  if (instruction.b.shared) {
    add_wgmmas(product, method, flops);
  } else {
    own.work.instructions +=
        passes * flops / (2 * instruction.rows * instruction.column_step * instruction.depth);
  }
  if (splits) {  // each instruction's sums are added outside the tensor cores
    const double additions = flops / (2 * kLanes * instruction.depth);
    own.work.instructions += additions;
    own.work.float_instructions += additions;
  }
  const bool holds_a_step = method.multiply.delayed && !instruction.b.shared;
  if (holds_a_step) {  // the first iteration multiplies zeros
    const double step = flops * instruction.depth * warps_along(product.over) / elements(product.over);
    own.work.instructions += kDelayedStepInstructions * flops / step * warps_;
    keeper(product).work.tensor_flops += passes * step;
    keeper(product).work.tensor_time += step / instruction.rate;
  }
  if (product.rescaled) own.work.instructions += accumulators * warps_;
  if (product.accumulates) keeper(product).work.instructions += accumulators * warps_;  // to clear them
  // A run is summed a band of rows at a time, in registers that the epilogue's loads take afterwards. It
  // has no fragments to address.
  const bool is_banded = product.is_run && method.multiply.from_shared[method.rows];
  const double band = elements(product.side(1 - method.rows)) * kStagingRows / kLanes;
  if (!is_banded && !product.continues_state) keeper(product).registers += accumulators;
  double streamed = is_banded ? band - kMostEpilogueRegisters - kTensorRegisters : 0;
  if (splits) streamed += std::min(kSplitSums * accumulators, product.rescaled ? kMostSums / 2 : kMostSums);
  for (int which : {0, 1}) {
    const Product::Operand& operand = product.operands[which];
    // Each batch of wgmmas reads its gathered rows anew.
    const bool is_read_again = instruction.b.shared && which == method.rows && features_.working_share < 1;
    if ((operand.repeated && !is_read_again) || method.multiply.from_shared[which]) continue;
    if (which != method.rows && method.writes_second()) {
      add_written_operand(product, operand, instruction);
    } else {
      streamed += add_fragments(product, operand, method, holds_a_step);
    }
  }
  own.fragment_registers = std::max(own.fragment_registers, streamed);
  meet_across_warps(product, accumulators, warps_along(product.over));
}

void Counter::add_scales(const Product& product, const ProductMethod& method) {
  const ScaleWork scales = scale_work(tiling_, product, method);
  Scope& own = scope(product.scope);
  own.work.add(scales.work, 1);
  own.registers += scales.registers;
  own.shared_bytes += scales.shared_bytes;
}

void Counter::add_tcgen05s(const Product& product, const ProductMethod& method) {
  const bool stays = product.accumulates && !product.followed;
  const double accumulators = elements(product.axes) / threads_;
  Scope &own = scope(product.scope), &reader = stays ? keeper(product) : own;
  own.work.add(issuing_work(tiling_, product, method, methods_.cluster), 1);
  own.releases_late = true;
  reader.work.add(handover_work(tiling_, elements(product.axes)), 1);
  const bool is_in_place = method.multiply.from_shared[0] && method.multiply.from_shared[1];
  (stays ? reader.result_registers : own.registers) +=
      product.is_run && is_in_place ? std::min(accumulators, kRunRegisters) : accumulators;
  if (product.followed) keeper(product).registers += accumulators;
  if (product.rescaled) own.work.instructions += accumulators * warps_;
  usage_.hides_epilogue = (&product == &features_.products[0] || usage_.hides_epilogue) && stays &&
                          is_in_place && !product.within_block && !own.threads_copy;
  for (int which : {0, 1}) {
    const Product::Operand& operand = product.operands[which];
    const double words = elements(operand.axes) / elements_per_register(*method.instruction);
    if (method.multiply.from_shared[which]) {  // the threads wait for a product that reads their copies
      if (methods_.copies[operand.load].method != CopyMethod::tma) usage_.drains = usage_.in_step = true;
    } else if (!operand.repeated && which == method.rows) {
      add_fragments(product, operand, method, false);
      scope(operand.scope).work.add(handover_work(tiling_, words), 1);
    } else if (which != method.rows) {
      add_written_operand(product, operand, *method.instruction);
      if (operand.scope == product.scope) own.shared_bytes += words * kWordBytes;  // its second slot
    }
  }
}

// Each thread gathers runs of the depth, and writes them where wgmma reads them.
void Counter::add_written_operand(const Product& product, const Product::Operand& operand,
                                  const MmaInstruction& instruction) {
  const double words = elements(operand.axes) / elements_per_register(instruction);
  const auto is_along_depth = [&](const Access& load) {
    return load.axes != operand.axes || load.stores ||
           (load.contiguous_axis >= 0 && product.over & bit(load.contiguous_axis) &&
            load.vector_bytes == kVectorBytes);
  };
  const double single_reads =
      std::ranges::all_of(features_.accesses, is_along_depth) ? 0 : elements(operand.axes) / kLanes;
  Scope& own = scope(operand.scope);
  own.work.wavefronts += words / kLanes + std::max(single_reads, elements(operand.axes) *
                                                                     operand.staged_bytes / kWavefrontBytes);
  own.work.instructions += kRelayInstructions * words / kLanes + kSingleReadInstructions * single_reads;
  own.shared_bytes += words * kWordBytes;
  own.fragment_registers = std::max(own.fragment_registers, elements(operand.axes) / threads_);
  own.threads_copy = true;
  usage_.in_step |= operand.scope == product.scope;
}

// Brings an operand to registers. Returns those that it takes only while the product runs.
double Counter::add_fragments(const Product& product, const Product::Operand& operand,
                              const ProductMethod& method, bool holds_a_step) {
  const MmaInstruction& instruction = *method.instruction;
  const int read_in = method.multiply.rereads && operand.load >= 0 ? product.scope : operand.scope;
  const double each = elements(operand.axes) / warps_along(operand.axes);  // for one warp
  const double depth = elements(product.over) / warps_along(product.over);
  const double broadcast_bytes = operand.broadcasts * kVectorBytes * depth;
  const double wavefronts = (each * operand.staged_bytes + broadcast_bytes) / kWavefrontBytes * warps_;
  const double registers = each * kSectorBytes / instruction.depth / kWordBytes / kLanes;
  const double per_step = registers * instruction.depth / depth;
  // An instruction that runs asynchronously needs a whole iteration's registers at once.
  const bool is_transient = read_in == product.scope && instruction.warps == 1;
  const bool streams = is_transient && operand.staged_bytes;
  const double matrices = streams && per_step < kMatricesPerRead ? kMatricesPerRead / 2 : kMatricesPerRead;
  const bool is_masked = operand.windowed && (product.over & tiling_.ragged());
  const double packing = product.unit == Unit::tf32                         ? 1
                         : operand.computed && product.unit != Unit::tf32x3 ? kPairedInstructions
                                                                            : 0;
  Work& work = scope(read_in).work;
  const std::vector<int>& sources = features_.consumers[product.consumer].sources;
  if (!operand.staged_bytes && std::ranges::any_of(sources, [&](int each) { return is_swapped(each); }))
    work.instructions += registers * warps_;  // movmatrix
  work.wavefronts += is_masked ? 2 * wavefronts : wavefronts;
  work.instructions += kMatrixReadInstructions * wavefronts / matrices +
                       each / kLanes * warps_ * (is_masked ? kMaskedOperandInstructions : packing);
  loads_apart_ |= product.scope < 0 && elements(operand.axes) * operand.staged_bytes > kHoistedBytes;
  work.integer_instructions += each / kLanes * warps_ * packing;
  double halves = 0;  // the registers of a step's
  if (product.unit == Unit::tf32x3) {
    work.instructions += kSplitInstructions * registers * warps_;
    work.float_instructions += registers * warps_;
    work.integer_instructions += (kSplitInstructions - 1) * registers * warps_;
    halves = std::min(2 * per_step, kMostHalfRegisters);
    if (!is_transient) scope(product.scope).registers += 2 * registers;
  }
  if (holds_a_step) return halves + 2 * per_step;
  // The assembler starts all of such an iteration's reads at once.
  if (halves && streams && product.accumulates && !product.rescaled) return halves + registers;
  const AxisSet across = product.axes & ~operand.axes;
  const bool is_used_once = !operand.computed && elements(across) / warps_along(across) <= instruction.rows &&
                            operand.axes == product.operands[1 - method.rows].axes;
  if (streams) {
    return halves + std::min(per_step * (operand.computed ? kComputedSteps : kLoadedSteps),
                             is_used_once ? kSingleUseRegisters : kMostStreamedRegisters);
  }
  // A map of another product's results takes their place, a step at a time.
  if (is_transient) return halves + (sources.empty() ? registers : per_step);
  scope(product.scope).registers += registers;
  // The assembler reads a few vectors along the depth piece by piece beside such results, but not many.
  const bool holds_vectors = !sources.empty() && operand.broadcasts > kMostStreamedVectors;
  return holds_vectors ? operand.broadcasts * depth / kFragmentColumnLanes : 0;
}

void Counter::add_wgmmas(const Product& product, const ProductMethod& method, double flops) {
  const MmaInstruction& instruction = *method.instruction;
  const bool is_in_place = method.multiply.from_shared[method.rows];
  const double columns = elements(product.side(1 - method.rows));
  const double count = flops / (2 * instruction.rows * instruction.depth * columns);
  Work& work = scope(product.scope).work;
  work.wavefronts +=
      count * (columns + (is_in_place ? instruction.rows : 0)) * kSectorBytes / kWavefrontBytes;
  work.instructions += count * instruction.warps * kWgmmaInstructions;
  usage_.in_step |= scope(product.scope).threads_copy;
  if (is_in_place && product.accumulates && !product.rescaled && !method.writes_second() &&
      methods_.copies[product.operands[1 - method.rows].load].method == CopyMethod::tma) {
    scope(product.scope).releases_late = true;
  } else {
    usage_.drains = true;
    work.tensor_time += kDrainFlops * warps_ / instruction.warps;
  }
}

// A window's padding suits lanes that lie along one row, or down a column. Those of a few rows conflict.
bool Counter::reads_short_rows(const Product& product) const {
  for (size_t at = 0; at < features_.accesses.size(); ++at) {
    const Access& load = features_.accesses[at];
    const TileFootprint& tile = methods_.footprints[at];
    if (tile.form != TileFootprint::Form::window || !std::ranges::count(load.consumers, product.consumer))
      continue;
    if (tile.row_axes && elements(tile.row_axes & product.axes) * load.bytes < kWavefrontBytes) return true;
  }
  return false;
}

// Each thread holds a square of results, and reads a row and a column of operands for each step.
void Counter::add_tiled_product(const Product& product, double depth_threads) {
  const double results = std::max(1.0, elements(product.axes) / threads_ * depth_threads);
  const double steps = results * elements(product.over) / depth_threads * warps_;
  const double depth_warps = std::min(depth_threads, warps_);
  const double shorter = std::min({std::sqrt(results), elements(product.side(0)), elements(product.side(1))});
  const double reads = steps * (1 / shorter + shorter / results);
  Scope& own = scope(product.scope);
  own.work.instructions += steps + reads * kScalarReadInstructions;
  own.work.float_instructions += steps;
  own.work.wavefronts += reads * (reads_short_rows(product) ? kShortRowConflicts : 1);
  own.registers += kScalarStep * (shorter + results / shorter);
  keeper(product).registers += results;
  meet_across_lanes(product, results, depth_threads / depth_warps);
  meet_across_warps(product, results, depth_warps);
  for (const Product::Operand& operand : product.operands) {
    if (operand.computed && !operand.staged_bytes)
      scope(operand.scope).shared_bytes += kWordBytes * elements(operand.axes);
  }
}

}  // namespace pysuper
