// The work of loads and stores, and the memory that their tiles take.
#include "search/cost/counter.h"

namespace pysuper {

// The instructions that move a tile with every thread in its own place.
double Counter::moving(const TileFootprint& tile, double each) const {
  const double requests = std::ceil(tile.bytes / (tile.vector * kLanes));
  return requests * (each + (tile.ragged ? kGuardInstructions : 0)) + kSkipInstructions * warps_;
}

void Counter::add_store(const Access& store, const TileFootprint& tile, const Copy& copy) {
  Scope& own = scope(store.scope);
  const double each = per_thread(store.consumers[0], store.axes) * warps_;
  scope(-1).work.instructions += kAddressInstructions * warps_;
  own.work.sectors += tile.sectors / parts_;
  own.work.instructions += each * (store.bytes < kWordBytes ? kPairedInstructions : 1);
  if (copy.is_in_shared()) own.work.wavefronts += 2 * tile.bytes / kWavefrontBytes;  // a write and a read
  if (copy.method == CopyMethod::tma) return add_tma_store(store, tile);
  if (copy.method == CopyMethod::registers && methods_.has_producer && is_in_fragments(store.consumers[0])) {
    const ThreadLayout layout = layout_for(tiling_, methods_, store.consumers[0], store);
    own.work.sectors += std::max(0.0, sectors_in(store, tile, layout) - tile.whole_sectors) / parts_;
  }
  own.work.instructions += moving(tile, kAccessInstructions);
  if (copy.method != CopyMethod::staged) return;
  own.work.instructions += each * kStagedStoreInstructions + 2 * kSwizzleInstructions * warps_;
  if (store.scope < 0) {
    epilogue_bytes_ = std::max(epilogue_bytes_, tile.shared_bytes);
  } else {
    own.shared_bytes += tile.shared_bytes;
  }
}

// Each warp passes its rows through its buffers by stmatrix, a panel at a time.
void Counter::add_tma_store(const Access& store, const TileFootprint& tile) {
  const Extent row = aligned(kWavefrontBytes, Extent(config_.tile[store.contiguous_axis]) * store.bytes);
  const double panels = tile.bytes / (kStagingRows * row);
  scope(store.scope).work.instructions +=
      kMatrixReadInstructions * tile.bytes / (kMatricesPerRead * kWavefrontBytes) +
      kTmaInstructions * panels + kSwizzleInstructions * warps_;
  usage_.store_waits += std::ceil(panels / (kStagingBuffers * warps_));
}

void Counter::add_load(int at) {
  const Access& load = features_.accesses[at];
  const TileFootprint& tile = methods_.footprints[at];
  const Copy& copy = methods_.copies[at];
  if (copy.method == CopyMethod::parameter) return;
  if (copy.resident) return add_resident_load(at);
  Scope& own = scope(load.scope);
  own.load_depth = std::max(own.load_depth, load.depth);
  if (copy.method != CopyMethod::tma) scope(-1).work.instructions += kAddressInstructions * warps_;
  if (!copy.is_in_shared())
    return for_each_layout(load, [&](int consumer) { add_direct_load(load, tile, consumer); });
  copy.method == CopyMethod::tma ? add_tma_load(load, tile, copy) : add_staged_load(load, tile, copy);
  if (copy.transposed) add_transpose(load, tile, copy);
  for_each_layout(load, [&](int consumer) {
    const bool is_operand =
        consumer >= 0 && features_.consumers[consumer].product >= 0 && methods_.reads_steps(consumer);
    if (!is_operand) {
      add_shared_read(load, tile, consumer);
    } else if (!copy.transposed && is_read_singly(tiling_, methods_, at, consumer)) {
      add_single_reads(load, tile, consumer);
    }
  });
}

// The tile of several steps is copied at once, and each step reads or writes its own part.
void Counter::add_stepped_access(int at) {
  const Access& access = features_.accesses[at];
  const Copy& copy = methods_.copies[at];
  const TileFootprint all = stepped_footprint(tiling_, access);
  Scope& own = scope(access.scope);
  const Work before = std::exchange(own.work, {});
  scope(-1).work.instructions += kAddressInstructions * warps_;
  if (access.stores) {
    own.work = {.sectors = all.sectors,
                .wavefronts = all.bytes / std::min(all.vector * kLanes, kWavefrontBytes),
                .instructions = moving(all, kStagingInstructions) + kExchangeInstructions * warps_};
    own.shared_bytes += all.shared_bytes;
    own.fragment_registers = std::max(
        own.fragment_registers, all.bytes / all.vector / threads_ * std::max(1, all.vector / kWordBytes));
  } else {
    own.load_depth = std::max(own.load_depth, 1);
    add_staged_load(access, all, copy);
  }
  usage_.code += own.work.instructions / warps_;
  const Work copying = std::exchange(own.work, {});
  for_each_layout(access, [&](int consumer) {
    if (consumer < 0 || !methods_.reads_steps(consumer))
      add_shared_read(access, methods_.footprints[at], consumer);
  });
  own.work.wavefronts *= step_conflicts(tiling_, access);
  if (access.stores) own.work.instructions *= kPartialWriteInstructions;
  own.work.add(before, 1);
  own.work.add(copying, 1.0 / config_.steps);
}

// Its windows read one of two copies in shared memory, to which each block of the cluster writes its part.
void Counter::add_state(const State& state) {
  const double held = per_thread(state.consumer, state.axes);
  scope(-1).registers += held;
  if (state.windows.empty()) return;
  Work& work = scope(state.scope).work;
  scope(-1).shared_bytes += 2 * elements(state.axes) * methods_.cluster * state.window_bytes;
  work.wavefronts += held * methods_.cluster * warps_;
  work.instructions += (kPartialWriteInstructions * held * methods_.cluster + kExchangeInstructions) * warps_;
  for (const Site& window : state.windows) {
    for_each_layout(window, [&](int consumer) {
      if (consumer >= 0 && methods_.reads_steps(consumer)) return;
      const double words = per_thread(consumer, window.axes);
      scope(window.scope).work.add({.wavefronts = words, .instructions = words}, warps_);
      scope(window.scope).registers += words;
    });
  }
}

// The first pass's load copies the block's whole run, and waits for it once if it is asynchronous.
void Counter::add_resident_load(int at) {
  const Access& load = features_.accesses[at];
  const TileFootprint& tile = methods_.footprints[at];
  for_each_layout(load, [&](int consumer) { add_shared_read(load, tile, consumer); });
  if (load.first_pass != at) return;
  const double all =
      product_over(set_of(graph_.loops[load.scope].axes), [&](int axis) { return tiling_.tiles(axis); });
  const double tiles = all / config_.row_blocks;
  const bool is_asynchronous = methods_.copies[at].method == CopyMethod::cp_async;
  Scope& top = scope(-1);
  top.work.sectors += tiles * tile.sectors;
  top.work.wavefronts += tiles * tile.bytes / std::min(tile.vector * kLanes, kWavefrontBytes);
  top.work.instructions +=
      kAddressInstructions * warps_ +
      tiles * (moving(tile, is_asynchronous ? kCpAsyncInstructions : kStagingInstructions) +
               kIterationInstructions * warps_);
  top.shared_bytes += std::ceil(tiles) * tile.shared_bytes;
  top.load_depth = is_asynchronous ? std::max(top.load_depth, 1) : top.load_depth + int(std::ceil(tiles));
  loads_apart_ = true;
}

// The registers for a load's elements, of which a thread holds `held` and moves `width` at a time.
void Counter::hold(const Access& load, int consumer, double held, double width) {
  const double each = load.held ? kWordBytes : std::max<double>(load.bytes, kWordBytes / width);
  const double registers = held * each / kWordBytes;
  if (~load.random_axes) {  // a search holds one step's probes at a time
    double& transient = scope(load.scope).fragment_registers;
    transient = std::max(transient, kProbeRegisters * registers);
    return;
  }
  const bool is_streamed = is_in_fragments(consumer) && load.scope < 0;
  scope(load.scope).registers +=
      is_streamed ? std::min(registers, kMostEpilogueRegisters) : registers + kPointerRegisters;
}

void Counter::add_direct_load(const Access& load, const TileFootprint& tile, int consumer) {
  Work& work = scope(load.scope).work;
  const ThreadLayout* layout = blocked_layout(consumer);
  const double held = per_thread(consumer, load.axes);
  const double width =
      layout ? vector_width(load, tile, *layout) : std::min<double>(tile.box_vector / load.bytes, held);
  const double requests = held / width * warps_;
  double sectors = tile.sectors;
  if (layout) {
    const double copies = warps_ / layout->warps_along(load.axes);  // warps that load the same elements
    sectors *= copies * std::max(1.0, sectors_in(load, tile, *layout) / tile.whole_sectors);
  }
  if (~load.random_axes && !tiling_.tiled(load.axes & load.random_axes))
    sectors = std::min(sectors, requests * width * load.bytes);
  work.sectors += std::max(sectors, requests * load.inside) * load.unmasked;
  const bool guards = tile.ragged && load.scope < 0;
  work.instructions +=
      requests * (kAccessInstructions + (guards ? kGuardInstructions + width * load.bytes / kWordBytes : 0));
  loads_apart_ |= load.scope < 0 && held * load.bytes > kHoistedThreadBytes;
  hold(load, consumer, held, width);
}

// From a staged tile, for a consumer that is no product. Products count their own reads.
void Counter::add_shared_read(const Access& load, const TileFootprint& tile, int consumer) {
  Work& work = scope(load.scope).work;
  const ThreadLayout* layout = blocked_layout(consumer);
  const double held = per_thread(consumer, load.axes);
  const bool is_window = tile.bytes < tile.elements * load.bytes;
  double run = layout ? layout->run : kFragmentRun;
  if (is_window || (layout && layout->run_axis != load.fastest_among(tile.tiled))) run = 1;
  const double reads = held / std::min(run, held) * warps_ * (is_window ? kWindowReadShare : 1);
  work.wavefronts += reads * std::max(1.0, run * load.bytes / kWordBytes);
  work.instructions += reads * (is_in_fragments(consumer) ? kMatrixReadInstructions / kMatricesPerRead : 1);
  loads_apart_ |= load.scope < 0 && tile.bytes > kHoistedBytes;
  if (!is_window && !(consumer >= 0 && methods_.reads_steps(consumer))) hold(load, consumer, held, run);
}

// Of a product's reads down the rows of a tile. Rows that are joined into one run have no padding between.
double Counter::row_conflicts(const Access& load, const TileFootprint& tile) const {
  if (tile.form != TileFootprint::Form::run) return 1;
  for (const auto [axis, stride, dim] : load.steps) {
    if (tile.row_axes & ~features_.reduced & bit(axis))
      return std::max<double>(1, aligned(kWavefrontBytes, stride) / kVectorBytes);
  }
  return 1;
}

// What they take beyond the whole words that the product counts.
void Counter::add_single_reads(const Access& load, const TileFootprint& tile, int consumer) {
  Work& work = scope(load.scope).work;
  const double reads = per_thread(consumer, load.axes) * warps_;
  work.wavefronts += reads * (row_conflicts(load, tile) - double(load.bytes) / kWordBytes);
  work.instructions += reads * kSingleReadInstructions;
}

// A short loop needs no more buffers than it has iterations, unless its pipeline runs on.
double Counter::pipeline_buffers(int loop) {
  const bool runs_on = features_.parent[loop] >= 0 && !features_.bounded[loop] && is_only_loop(loop);
  return runs_on ? config_.stages : std::min<double>(config_.stages, scope(loop).most_iterations);
}

bool Counter::is_only_loop(int loop) const {
  return std::ranges::count(features_.parent, features_.parent[loop]) == 1;
}

// A large tile that is read only after the loops is fetched then, into the memory that they used.
bool Counter::waits_for_epilogue(const Access& load, const TileFootprint& tile) const {
  const auto is_after_loops = [&](int number) {
    const Consumer& consumer = features_.consumers[number];
    if (consumer.sources.empty()) return false;
    if (consumer.product >= 0) return features_.products[consumer.product].scope < 0;
    return consumer.store >= 0 && features_.accesses[consumer.store].scope < 0;
  };
  return load.scope < 0 && tile.bytes > kHoistedBytes && !graph_.loops.empty() &&
         std::ranges::all_of(load.consumers, is_after_loops);
}

void Counter::add_staged_load(const Access& load, const TileFootprint& tile, const Copy& copy) {
  Scope& own = scope(load.scope);
  const bool is_asynchronous = copy.method == CopyMethod::cp_async;
  const bool is_pipelined = is_asynchronous && copy.prefetched;
  const double passes = tile.bytes / std::min(tile.vector * kLanes, kWavefrontBytes);
  scope(-1).work.instructions += 2 * kSwizzleInstructions * warps_;
  own.threads_copy = true;
  if (features_.working_share < 1) usage_.spare_registers = kPlacedRegisters;
  own.work.sectors += tile.sectors;
  own.work.instructions += moving(tile, is_asynchronous ? kCpAsyncInstructions : kStagingInstructions);
  own.work.wavefronts +=
      std::max(passes, 1.0) * (tile.form == TileFootprint::Form::box ? 1 : kWindowConflicts);
  if (waits_for_epilogue(load, tile)) {
    epilogue_load_bytes_ += tile.shared_bytes;
  } else {
    own.shared_bytes += tile.shared_bytes * (is_pipelined ? pipeline_buffers(load.scope) : 1);
  }
  if (is_pipelined && !std::exchange(own.prefetches, true))
    own.work.instructions += kPipelineInstructions * warps_;
  own.registers += is_asynchronous ? kPointerRegisters : tile.bytes / load.bytes / threads_;
}

// It passes through registers, so the copy can take the place of a tile that is in no pipeline.
void Counter::add_transpose(const Access& load, const TileFootprint& tile, const Copy& copy) {
  Scope& own = scope(load.scope);
  const double words = tile.bytes / kWavefrontBytes;  // of all the lanes of a warp
  own.work.wavefronts += (kTransposeWavefronts + row_conflicts(load, tile) - 1) * words;
  own.work.instructions += kTransposeInstructions * words;
  own.shared_bytes +=
      std::max(0.0, kTransposedGrowth * tile.bytes - (copy.prefetched ? 0 : tile.shared_bytes));
  own.fragment_registers = std::max(own.fragment_registers, words / warps_);
}

void Counter::add_tma_load(const Access& load, const TileFootprint& tile, const Copy& copy) {
  Scope& own = scope(load.scope);
  if (copy.within >= 0) return;
  own.work.sectors += copy.multicast ? tile.sectors / methods_.cluster : tile.sectors;
  const bool has_issuers = config_.mma == Mma::tcgen05;
  own.work.wavefronts += landing_share(tiling_, methods_, copy) * tile.bytes / kWavefrontBytes;
  own.work.instructions += kTmaInstructions * elements(load.gathering);
  if (!std::exchange(own.has_tma, true))
    own.work.instructions += kConsumerInstructions * (has_issuers ? 1 : warps_);
  own.prefetches |= copy.prefetched;
}

}  // namespace pysuper
