#include "search/cost/counts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "search/cost/blackwell_work.h"
#include "search/cost/scans.h"
#include "search/methods/legality.h"
#include "search/methods/tensor_memory.h"

namespace pysuper {
namespace {

constexpr double kProbeRegisters = 6;  // for each search: three probes, their key and the bounds

class Counter {
 public:
  Counter(const Tiling& tiling, const Methods& methods)
      : tiling_(tiling),
        features_(tiling.features),
        graph_(features_.unsized.graph),
        config_(tiling.config),
        methods_(methods),
        warps_(config_.block_warps),
        threads_(kLanes * warps_) {}

  Usage run(const Device& device, bool is_alone) {
    usage_.warps = warps_;
    usage_.has_producer = methods_.has_producer;
    usage_.footprint = features_.footprint + features_.split_footprint * config_.splits;
    if (is_alone) usage_.schedule = choose_sharing(tiling_, device);
    if (!usage_.schedule.whole) parts_ = usage_.schedule.parts;
    usage_.blocks =
        std::max(std::round(tiling_.blocks() * features_.working_share), 1.0) * parts_ * config_.row_blocks;
    std::fill_n(scopes_.begin(), graph_.loops.size() + 1,
                Scope{.iterations = 1, .most_iterations = 1, .runs = 1, .most_runs = 1});
    for (int loop : features_.outer_first) count_iterations(loop);
    for (size_t at = 0; at < features_.accesses.size(); ++at) {
      const Access& access = features_.accesses[at];
      if (is_stepped(tiling_, access) && methods_.copies[at].is_in_shared()) {
        add_stepped_access(at);
      } else {
        access.stores ? add_store(access, methods_.footprints[at], methods_.copies[at]) : add_load(at);
      }
    }
    for (const Arithmetic& arithmetic : features_.arithmetic) add_arithmetic(arithmetic);
    for (const Reduction& reduction : features_.reductions) add_reduction(reduction);
    for (const Sort& sort : features_.sorts) add_sort(sort);
    add_staged_tiles();
    for (const State& state : features_.states) add_state(state);
    if (features_.step_axes) usage_.serial_clocks = serial_clocks(tiling_, methods_);
    usage_.unrolls_steps = config_.steps >= kUnrolledSteps && !features_.tensor_axes;
    for (size_t at = 0; at < features_.products.size(); ++at)
      add_product(features_.products[at], methods_.products[at]);
    if (config_.mma == Mma::tcgen05) usage_.tensor_columns = tensor_columns(tiling_, methods_);
    total();
    if (usage_.schedule.parts > 1) add_merge(device);
    if (is_alone) usage_.schedule = choose_schedule(tiling_, methods_, usage_.shared_bytes, device);
    const double wave = device.sms * resident_blocks({&usage_, 1}, device);
    if (is_alone && !features_.exchanged_axes)
      usage_.schedule = grouped_for_l2(tiling_, usage_.schedule, wave, device);
    usage_.traffic = traffic_of(tiling_, usage_.schedule, wave, device);
    return usage_;
  }

 private:
  struct Scope {
    double iterations, most_iterations;  // in the average block, and the longest
    double runs, most_runs;              // of its body
    Work work;                           // of one run
    double registers;
    double fragment_registers;  // of one product at a time
    double result_registers;    // of the sums that stayed in tensor memory through its loops
    double shared_bytes;
    int load_depth;
    bool prefetches, has_barrier, has_tma;
    bool threads_copy;   // into shared memory, so that each iteration has a barrier
    bool releases_late;  // its wgmmas still read a stage during the next iteration
  };

  Scope& scope(int loop) { return scopes_[loop + 1]; }
  Scope& around(int loop) { return scope(loop < 0 ? -1 : features_.parent[loop]); }
  double elements(AxisSet axes) const { return tiling_.elements(axes); }
  double warps_along(AxisSet axes) const { return tiling_.warps_along(axes); }
  bool is_in_fragments(int consumer) const { return methods_.is_in_fragments(consumer); }

  const ThreadLayout* blocked_layout(int consumer) const {
    const int blocked = consumer < 0 ? -1 : methods_.consumers[consumer].blocked;
    return blocked < 0 ? nullptr : &methods_.layouts[blocked];
  }

  // Whether two consumers can use the same registers. Those that read a step at a time must run together.
  bool share_registers(int a, int b) const {
    if (blocked_layout(a) || blocked_layout(b)) return blocked_layout(a) == blocked_layout(b);
    return !methods_.reads_steps(a) || !methods_.reads_steps(b) ||
           features_.consumers[a].level == features_.consumers[b].level;
  }

  // Visits a consumer for each time that the tile is loaded or computed, or -1 if it has none.
  template <class Visit>
  void for_each_layout(const Site& site, Visit visit) const {
    if (site.consumers.empty()) return visit(-1);
    for (auto at = site.consumers.begin(); at != site.consumers.end(); ++at) {
      if (std::none_of(site.consumers.begin(), at,
                       [&](int earlier) { return share_registers(earlier, *at); }))
        visit(*at);
    }
  }

  // Whether a consumer works in the fragments of a product whose tiles made it exchange rows and columns.
  bool is_swapped(int consumer) const {
    const int number = methods_.consumers[consumer].product;
    return is_in_fragments(consumer) && methods_.products[number].instruction->warps == 1 &&
           methods_.products[number].rows != features_.products[number].preferred_rows;
  }

  // Whether a tile is the size of a second operand that all the threads write to shared memory.
  bool is_written_operand(int consumer, AxisSet axes) const {
    const int number = methods_.consumers[consumer].product;
    const ProductMethod& method = methods_.products[number];
    return method.writes_second() && methods_.reads_steps(consumer) &&
           tiling_.tiled(axes) == tiling_.tiled(features_.products[number].operands[1 - method.rows].axes);
  }

  // The elements that each thread holds of a tile with these axes.
  double per_thread(int consumer, AxisSet axes) const {
    if (const ThreadLayout* layout = blocked_layout(consumer))
      return elements(axes) / (layout->lanes_along(axes) * layout->warps_along(axes));
    if (!is_in_fragments(consumer)) return std::max(1.0, elements(axes) / threads_);
    if (is_written_operand(consumer, axes)) return std::max(1.0, elements(axes) / threads_);
    const bool is_plane = std::ranges::any_of(features_.products, [&](const Product& product) {
      const std::array sides{product.side(0), product.side(1), product.over};
      return std::ranges::count_if(sides, [&](AxisSet side) { return axes & side; }) > 1;
    });
    return std::max(1.0, elements(axes) / (warps_along(axes) * (is_plane               ? kLanes
                                                                : is_swapped(consumer) ? kFragmentColumnLanes
                                                                                       : kRowSharers)));
  }

  // A block walks as far as the widest of its limits, which vary as counts of random events do.
  void shorten(Scope& own, const DataBound& bound) const {
    const std::vector<int>& walked = graph_.loops[bound.loop].axes;
    const double tile = config_.tile[walked[0]];
    const double inner =
        product_over(set_of(walked) & ~bit(walked[0]), [&](int axis) { return tiling_.tiles(axis); });
    const double most = bound.most >= 0 ? bound.most : std::max(2 * bound.expected, kLeastLongestRun);
    double widest = bound.expected + std::sqrt(2 * bound.expected * std::log(elements(bound.axes)));
    if (bound.most >= 0) widest = std::min(widest, most);
    const double ragged = bound.limit.is_bitmap ? 0 : std::min(widest, 0.5);  // of the last tile
    own.most_iterations =
        std::min(own.most_iterations,
                 std::ceil(inner * (bound.limit.is_bitmap ? most / tile : std::ceil(most / tile))));
    own.iterations = std::min(own.iterations, inner * (widest / tile + ragged));
    if (bound.most >= 0) own.iterations = std::min(own.iterations, own.most_iterations);
  }

  // The iterations of a loop that one tile in shared memory serves.
  double steps_of(int loop) const {
    return loop >= 0 && features_.stepped_axes & bit(graph_.loops[loop].axes[0]) ? config_.steps : 1;
  }

  void count_iterations(int loop) {
    Scope& own = scope(loop);
    for (int axis : graph_.loops[loop].axes) own.iterations *= tiling_.tiles(axis);
    own.most_iterations = own.iterations;
    for (const Mask& mask : features_.unsized.masks) {
      if (mask.loop != loop) continue;
      const Iterations masked = masked_iterations(graph_, mask, config_, kMaskSamples);
      own.iterations = masked.mean;
      own.most_iterations = masked.most;
    }
    double unsplit = 0;  // a split gains nothing on a loop that is usually short
    for (const DataBound& bound : features_.data_bounds) {
      if (bound.loop != loop || bound.expected < 0 || !bound.is_used(graph_, config_)) continue;
      shorten(own, bound);
      if (std::max(2 * bound.expected, bound.most) <= kLeastLongestRun) unsplit = own.most_iterations;
    }
    const int split_axis = graph_.loops[loop].split_axis;
    if (split_axis >= 0 || (parts_ > 1 && loop == features_.shareable_loop)) {
      const double even = own.iterations / config_.splits;
      own.iterations = std::ceil(even);
      if (split_axis < 0 && even > 0) usage_.busy_share = even / own.iterations;
      own.most_iterations = std::max(std::ceil(own.most_iterations / config_.splits), unsplit);
    }
    if (config_.row_blocks > 1)
      own.iterations = own.most_iterations = std::ceil(own.iterations / config_.row_blocks);
    own.runs = own.iterations * around(loop).runs;
    own.most_runs = own.most_iterations * around(loop).most_runs;
    own.work.instructions = kIterationInstructions * warps_ / std::min(steps_of(loop), kUnrolledSteps);
  }

  // The instructions that move a tile with every thread in its own place.
  double moving(const TileFootprint& tile, double each) const {
    const double requests = std::ceil(tile.bytes / (tile.vector * kLanes));
    return requests * (each + (tile.ragged ? kGuardInstructions : 0)) + kSkipInstructions * warps_;
  }

  void add_store(const Access& store, const TileFootprint& tile, const Copy& copy) {
    Scope& own = scope(store.scope);
    const double each = per_thread(store.consumers[0], store.axes) * warps_;
    scope(-1).work.instructions += kAddressInstructions * warps_;
    own.work.sectors += tile.sectors / parts_;
    own.work.instructions += each * (store.bytes < kWordBytes ? kPairedInstructions : 1);
    if (copy.is_in_shared()) own.work.wavefronts += 2 * tile.bytes / kWavefrontBytes;  // a write and a read
    if (copy.method == CopyMethod::tma) return add_tma_store(store, tile);
    if (copy.method == CopyMethod::registers && methods_.has_producer &&
        is_in_fragments(store.consumers[0])) {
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
  void add_tma_store(const Access& store, const TileFootprint& tile) {
    const Extent row = aligned(kWavefrontBytes, Extent(config_.tile[store.contiguous_axis]) * store.bytes);
    const double panels = tile.bytes / (kStagingRows * row);
    scope(store.scope).work.instructions +=
        kMatrixReadInstructions * tile.bytes / (kMatricesPerRead * kWavefrontBytes) +
        kTmaInstructions * panels + kSwizzleInstructions * warps_;
    staging_bytes_ = kStagingBuffers * kStagingRows * kWavefrontBytes * warps_;
    usage_.store_waits += std::ceil(panels / (kStagingBuffers * warps_));
  }

  void add_load(int at) {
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
  void add_stepped_access(int at) {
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
  void add_state(const State& state) {
    const double held = per_thread(state.consumer, state.axes);
    scope(-1).registers += held;
    if (state.windows.empty()) return;
    Work& work = scope(state.scope).work;
    scope(-1).shared_bytes += 2 * elements(state.axes) * methods_.cluster * state.window_bytes;
    work.wavefronts += held * methods_.cluster * warps_;
    work.instructions +=
        (kPartialWriteInstructions * held * methods_.cluster + kExchangeInstructions) * warps_;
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
  void add_resident_load(int at) {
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
  void hold(const Access& load, int consumer, double held, double width) {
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

  void add_direct_load(const Access& load, const TileFootprint& tile, int consumer) {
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
    work.instructions += requests * (kAccessInstructions +
                                     (guards ? kGuardInstructions + width * load.bytes / kWordBytes : 0));
    loads_apart_ |= load.scope < 0 && held * load.bytes > kHoistedThreadBytes;
    hold(load, consumer, held, width);
  }

  // From a staged tile, for a consumer that is no product. Products count their own reads.
  void add_shared_read(const Access& load, const TileFootprint& tile, int consumer) {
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
  double row_conflicts(const Access& load, const TileFootprint& tile) const {
    if (tile.form != TileFootprint::Form::run) return 1;
    for (const auto [axis, stride, dim] : load.steps) {
      if (tile.row_axes & ~features_.reduced & bit(axis))
        return std::max<double>(1, aligned(kWavefrontBytes, stride) / kVectorBytes);
    }
    return 1;
  }

  // What they take beyond the whole words that the product counts.
  void add_single_reads(const Access& load, const TileFootprint& tile, int consumer) {
    Work& work = scope(load.scope).work;
    const double reads = per_thread(consumer, load.axes) * warps_;
    work.wavefronts += reads * (row_conflicts(load, tile) - double(load.bytes) / kWordBytes);
    work.instructions += reads * kSingleReadInstructions;
  }

  // A short loop needs no more buffers than it has iterations, unless its pipeline runs on.
  double pipeline_buffers(int loop) {
    const bool runs_on = features_.parent[loop] >= 0 && !features_.bounded[loop] && is_only_loop(loop);
    return runs_on ? config_.stages : std::min<double>(config_.stages, scope(loop).most_iterations);
  }

  bool is_only_loop(int loop) const {
    return std::ranges::count(features_.parent, features_.parent[loop]) == 1;
  }

  // A large tile that is read only after the loops is fetched then, into the memory that they used.
  bool waits_for_epilogue(const Access& load, const TileFootprint& tile) const {
    const auto is_after_loops = [&](int number) {
      const Consumer& consumer = features_.consumers[number];
      if (consumer.sources.empty()) return false;
      if (consumer.product >= 0) return features_.products[consumer.product].scope < 0;
      return consumer.store >= 0 && features_.accesses[consumer.store].scope < 0;
    };
    return load.scope < 0 && tile.bytes > kHoistedBytes && !graph_.loops.empty() &&
           std::ranges::all_of(load.consumers, is_after_loops);
  }

  void add_staged_load(const Access& load, const TileFootprint& tile, const Copy& copy) {
    Scope& own = scope(load.scope);
    const bool is_asynchronous = copy.method == CopyMethod::cp_async;
    const bool is_pipelined = is_asynchronous && copy.prefetched;
    const double passes = tile.bytes / std::min(tile.vector * kLanes, kWavefrontBytes);
    scope(-1).work.instructions += 2 * kSwizzleInstructions * warps_;
    own.threads_copy = true;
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
  void add_transpose(const Access& load, const TileFootprint& tile, const Copy& copy) {
    Scope& own = scope(load.scope);
    const double words = tile.bytes / kWavefrontBytes;  // of all the lanes of a warp
    own.work.wavefronts += (kTransposeWavefronts + row_conflicts(load, tile) - 1) * words;
    own.work.instructions += kTransposeInstructions * words;
    own.shared_bytes +=
        std::max(0.0, kTransposedGrowth * tile.bytes - (copy.prefetched ? 0 : tile.shared_bytes));
    own.fragment_registers = std::max(own.fragment_registers, words / warps_);
  }

  void add_tma_load(const Access& load, const TileFootprint& tile, const Copy& copy) {
    Scope& own = scope(load.scope);
    if (copy.within >= 0) return;
    const double buffers = copy.prefetched ? config_.stages : 1;
    own.work.sectors += copy.multicast ? tile.sectors / methods_.cluster : tile.sectors;
    const bool has_issuers = config_.mma == Mma::tcgen05;
    const double share = has_issuers && copy.multicast ? 1.0 / methods_.cluster : 1;
    own.work.wavefronts += share * tile.bytes / kWavefrontBytes;
    own.work.instructions += kTmaInstructions * elements(load.gathering);
    if (!std::exchange(own.has_tma, true))
      own.work.instructions += kConsumerInstructions * (has_issuers ? 1 : warps_);
    own.prefetches |= copy.prefetched;
    tma_bytes_ += buffers * share * (load.block_axis < 0 ? tile.shared_bytes : tile.bytes);
  }

  void add_arithmetic(const Arithmetic& arithmetic) {
    Work& work = scope(arithmetic.scope).work;
    double each = 0;
    for_each_layout(arithmetic,
                    [&](int consumer) { each += per_thread(consumer, arithmetic.axes) * warps_; });
    work.instructions += each * arithmetic.each.all;
    work.float_instructions += each * arithmetic.each.floats;
    work.integer_instructions += each * arithmetic.each.integers;
    work.special_instructions += each * arithmetic.each.special;
  }

  double& pipe_of(const Reduction& reduction, Work& work) const {
    const Value& value = graph_.values[reduction.id];
    const bool compares = value.op == Op::max || value.op == Op::min;
    return compares || !is_float(value.dtype) ? work.integer_instructions : work.float_instructions;
  }

  // Where the partial results of a reduction's threads meet.
  Scope& meeting(const Reduction& reduction) {
    return reduction.accumulates && !reduction.followed ? around(reduction.scope) : scope(reduction.scope);
  }

  // An accumulator outlives its loop, and is still held while the next loop runs.
  Scope& keeper(const Reduction& reduction) {
    return reduction.accumulates ? around(reduction.scope) : scope(reduction.scope);
  }

  void meet_across_lanes(const Reduction& reduction, double results, double lanes) {
    const double steps = results * std::log2(lanes) * warps_;
    meeting(reduction).work.instructions += kShuffleInstructions * steps;
    pipe_of(reduction, meeting(reduction).work) += steps;
  }

  // Each warp writes its partial results, and each thread then adds up those of its own elements.
  void meet_across_warps(const Reduction& reduction, double results, double warps) {
    if (warps <= 1) return;
    Scope& own = meeting(reduction);
    own.has_barrier = true;
    const bool keeps_layout = reduction.followed || reduction.is_broadcast;
    double gathered = warps * (keeps_layout ? results : std::ceil(elements(reduction.axes) / threads_));
    if (!reduction.accumulates && reduction.scope >= 0) {  // on each iteration, each user gathers for itself
      double wanted = 0;
      for_each_layout(reduction, [&](int consumer) { wanted += per_thread(consumer, reduction.axes); });
      gathered = std::max(gathered, warps * wanted);
      own.work.wavefronts += (kExchangeConflicts - 1) * (results + gathered) * warps_;
    }
    own.work.wavefronts += (results + gathered) * warps_;
    pipe_of(reduction, own.work) += gathered * warps_;
    own.work.instructions +=
        (kPartialWriteInstructions * results + kPartialReadInstructions * gathered + kExchangeInstructions) *
        warps_;
    scope(-1).work.instructions +=
        2 * (is_in_fragments(reduction.consumer) ? kSwizzleInstructions : kAddressInstructions) * warps_;
    const double bytes = std::max<double>(kWordBytes * elements(reduction.axes) * warps, kWavefrontBytes);
    const bool is_last =
        &own == &scope(-1) && (reduction.accumulates || graph_.loops.empty()) && !config_.resident;
    (is_last ? exchange_bytes_ : own.shared_bytes) += bytes;
  }

  // Each pass through shared memory makes the comparisons along as many bits as number a thread's keys.
  void add_sort(const Sort& sort) {
    const int bits = std::bit_width(unsigned(elements(sort.over)) - 1);
    const double keys = std::ldexp(elements(sort.axes & ~sort.over), bits);
    const int held = std::min(std::ilogb(std::clamp(keys / std::min(threads_, kSchedulers * kLanes),
                                                    kFewestHeldKeys, kMostHeldKeys)),
                              bits);
    double passes = 1;
    for (int level = held + 1; level <= bits; ++level) passes += ceil_div(level, held);
    const double words = sort.key_bytes / kWordBytes, rows = std::max(keys / kLanes, std::ldexp(1.0, held));
    Scope& own = scope(sort.scope);
    own.has_barrier = true;
    own.shared_bytes += keys * sort.key_bytes;
    own.fragment_registers = std::max(own.fragment_registers, std::ldexp(words + 1, held));
    own.work.wavefronts += 2 * (passes + 1) * rows * words;
    const double comparing = rows * (2 * words - 1) * bits * (bits + 1) / 2;
    const double network = rows * kSortPassInstructions * passes + comparing;
    own.work.instructions += rows * kKeyInstructions + network;
    usage_.code -= network / warps_;  // its passes are loops, whose length no tile changes
    own.work.integer_instructions += comparing;
  }

  void add_reduction(const Reduction& reduction) {
    const AxisSet all = reduction.axes | reduction.over;
    const double terms = per_thread(reduction.consumer, all),
                 results = per_thread(reduction.consumer, reduction.axes);
    double lanes = is_swapped(reduction.consumer) ? kFragmentRowLanes : kFragmentColumnLanes,
           warps = warps_along(reduction.over);
    if (const ThreadLayout* layout = blocked_layout(reduction.consumer)) {
      lanes = layout->lanes_along(reduction.over);
      warps = layout->warps_along(reduction.over);
    } else if (!is_in_fragments(reduction.consumer)) {
      const double sharers =
          std::min(elements(reduction.over), threads_ * results / elements(reduction.axes));
      lanes = std::min<double>(sharers, kLanes);
      warps = sharers / kLanes;
    }
    Scope& own = scope(reduction.scope);
    if (reduction.followed && is_in_fragments(reduction.consumer) && !methods_.has_producer)
      usage_.exchanges = std::max(usage_.exchanges, own.runs);
    if (features_.consumers[reduction.consumer].beside >= 0 && !is_in_fragments(reduction.consumer)) {
      // It passes its results on to the layout of the product beside it.
      meeting(reduction).work.wavefronts +=
          elements(reduction.axes) / kFragmentRowLanes * (1 + warps_ / warps_along(reduction.axes));
    }
    own.work.instructions += terms * warps_;
    pipe_of(reduction, own.work) += terms * warps_;
    keeper(reduction).registers +=
        is_in_fragments(reduction.consumer) ? results : std::min(terms, 2 * results);
    meet_across_lanes(reduction, results, lanes);
    meet_across_warps(reduction, results, warps);
    if (config_.row_blocks > 1 && reduction.accumulates) meet_across_cluster(reduction, results);
  }

  // Each thread reads its elements from every block, between two of the cluster's barriers.
  void meet_across_cluster(const Reduction& reduction, double results) {
    Scope& top = scope(-1);
    const double gathered = results * config_.row_blocks * warps_;
    top.work.wavefronts += gathered;
    top.work.instructions += kRemoteReadInstructions * gathered + 2 * kExchangeInstructions * warps_;
    top.shared_bytes += std::max<double>(kWordBytes * elements(reduction.axes), kWavefrontBytes);
  }

  // Two tiles share their bytes if the windows of one all come before those of the other.
  void add_staged_tiles() {
    const auto warps_of = [&](AxisSet axes) { return std::max(elements(axes) / kLanes, warps_); };
    double most_bytes = 0;
    for (const StagedTile& tile : features_.staged_tiles) {
      const double words = std::max(1.0, double(tile.bytes) / kWordBytes);
      Scope& own = scope(tile.scope);
      own.has_barrier = true;
      own.work.instructions += warps_of(tile.axes) + kAddressInstructions * warps_;
      own.work.wavefronts += warps_of(tile.axes) * words;
      own.fragment_registers = std::max(own.fragment_registers, words * elements(tile.axes) / threads_);
      for (const WindowRead& read : tile.reads) {
        scope(read.scope).work.instructions += warps_of(read.axes) * read.reads;
        scope(read.scope).work.wavefronts += warps_of(read.axes) * read.wavefronts * words;
      }
      double live = 0;
      for (const StagedTile& other : features_.staged_tiles)
        live +=
            other.first <= tile.first && tile.first <= other.last ? elements(other.axes) * other.bytes : 0;
      most_bytes = std::max(most_bytes, live);
    }
    scope(-1).shared_bytes += most_bytes;
  }

  void add_product(const Product& product, const ProductMethod& method) {
    if (method.instruction && product.within_block) add_scales(product, method);
    if (method.multiply.instruction == Mma::tcgen05) return add_tcgen05s(product, method);
    if (method.instruction) return add_tensor_product(product, method);
    method.multiply.instruction == Mma::tiled_fma ? add_tiled_product(product, method.depth_threads)
                                                  : add_reduction(product);
  }

  void add_tensor_product(const Product& product, const ProductMethod& method) {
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
      if (operand.repeated || method.multiply.from_shared[which]) continue;
      if (which != method.rows && method.writes_second()) {
        add_written_operand(product, operand, instruction);
      } else {
        streamed += add_fragments(product, operand, method, holds_a_step);
      }
    }
    own.fragment_registers = std::max(own.fragment_registers, streamed);
    meet_across_warps(product, accumulators, warps_along(product.over));
  }

  void add_scales(const Product& product, const ProductMethod& method) {
    const ScaleWork scales = scale_work(tiling_, product, method);
    Scope& own = scope(product.scope);
    own.work.add(scales.work, 1);
    own.registers += scales.registers;
    own.shared_bytes += scales.shared_bytes;
  }

  void add_tcgen05s(const Product& product, const ProductMethod& method) {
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
  void add_written_operand(const Product& product, const Product::Operand& operand,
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
    own.work.wavefronts +=
        words / kLanes +
        std::max(single_reads, elements(operand.axes) * operand.staged_bytes / kWavefrontBytes);
    own.work.instructions += kRelayInstructions * words / kLanes + kSingleReadInstructions * single_reads;
    own.shared_bytes += words * kWordBytes;
    own.fragment_registers = std::max(own.fragment_registers, elements(operand.axes) / threads_);
    own.threads_copy = true;
    usage_.in_step |= operand.scope == product.scope;
  }

  // Brings an operand to registers. Returns those that it takes only while the product runs.
  double add_fragments(const Product& product, const Product::Operand& operand, const ProductMethod& method,
                       bool holds_a_step) {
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
    const bool is_used_once = !operand.computed &&
                              elements(across) / warps_along(across) <= instruction.rows &&
                              operand.axes == product.operands[1 - method.rows].axes;
    if (streams) {
      return halves + std::min(per_step * (operand.computed ? kComputedSteps : kLoadedSteps),
                               is_used_once ? kSingleUseRegisters : kMostStreamedRegisters);
    }
    // A map of another product's results takes their place, a step at a time.
    if (is_transient) return halves + (sources.empty() ? registers : per_step);
    scope(product.scope).registers += registers;
    return 0;
  }

  void add_wgmmas(const Product& product, const ProductMethod& method, double flops) {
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
  bool reads_short_rows(const Product& product) const {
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
  void add_tiled_product(const Product& product, double depth_threads) {
    const double results = std::max(1.0, elements(product.axes) / threads_ * depth_threads);
    const double steps = results * elements(product.over) / depth_threads * warps_;
    const double depth_warps = std::min(depth_threads, warps_);
    const double shorter =
        std::min({std::sqrt(results), elements(product.side(0)), elements(product.side(1))});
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

  void total() {
    scope(-1).work.instructions += kPrologueInstructions * warps_;
    const double base_registers = kBaseRegisters + (features_.tensor_axes ? kTensorRegisters : 0);
    double longest = 0, shared_bytes = std::max({exchange_bytes_, epilogue_bytes_, epilogue_load_bytes_});
    for (int loop = -1; loop < int(graph_.loops.size()); ++loop) {
      const Scope& own = scope(loop);
      usage_.work.add(own.work, own.runs);
      longest += own.work.instructions * own.most_runs;
      usage_.code += own.work.instructions / warps_;
      if (!config_.resident && (own.prefetches || !own.has_barrier))
        usage_.iterations = std::max(usage_.iterations, own.runs / steps_of(loop));
      if (own.prefetches && !own.has_tma && own.work.tensor_flops)
        usage_.barriers += own.runs / steps_of(loop);
      usage_.round_trips += round_trips_of(loop);
      double registers = scope(-1).registers + own.fragment_registers + own.result_registers,
             live_bytes = scope(-1).shared_bytes;
      for (int outer = loop; outer >= 0; outer = features_.parent[outer]) {
        registers += scope(outer).registers;
        live_bytes += scope(outer).shared_bytes;
      }
      usage_.registers = std::max(usage_.registers, base_registers + registers);
      shared_bytes = std::max(shared_bytes, live_bytes);
    }
    usage_.shared_bytes = shared_bytes + tma_bytes_ + staging_bytes_;
    usage_.longest = longest / usage_.work.instructions;
    count_side_passes();
  }

  // Every block of a shared tile stores its partial results, and the last loads them all.
  void add_merge(const Device& device) {
    double words = 0, inside = 0, rescaled = 0, registers = 0;
    const auto add = [&](const Reduction& reduction) {
      if (reduction.scope != features_.shareable_loop || !reduction.accumulates) return;
      words += elements(reduction.axes);
      rescaled += graph_.values[reduction.id].rescale >= 0;
      inside += product_over(reduction.axes, [&](int axis) { return tiling_.filled(axis); });
      registers += methods_.consumers[reduction.consumer].ends_in_shared
                       ? std::ceil(elements(reduction.axes) / threads_)
                       : per_thread(reduction.consumer, reduction.axes);
    };
    std::ranges::for_each(features_.reductions, add);
    std::ranges::for_each(features_.products, add);
    const double parts = usage_.schedule.parts, tiles = tiling_.blocks() - usage_.schedule.whole;
    const double loaded = registers + rescaled;  // a rescaled sum loads its extremum too
    const double batch = std::min(parts, std::max(1.0, std::floor(kMergeBatchWords / loaded)));
    const Work merge{.sectors = 2 * inside * kWordBytes / kSectorBytes,
                     .instructions = (kTicketInstructions + kRescaledMergeInstructions * rescaled +
                                      2 * kMergeInstructions * registers) *
                                     warps_};
    usage_.work.add(merge, tiles * parts / usage_.blocks);
    usage_.code += kTicketInstructions + kMergeInstructions * registers * (1 + batch);
    usage_.registers = std::max(usage_.registers,
                                kBaseRegisters + registers + std::min(batch * registers, kMergeBatchWords));
    usage_.footprint += 2 * tiles * parts * inside * kWordBytes;
    usage_.merge_round_trips =
        kTicketRoundTrips + std::ceil(parts / batch) * std::ceil(registers / kMergeBatchWords);
    usage_.scratch_bytes = tiles * (parts * words * kWordBytes + sizeof(std::uint64_t));
    usage_.merge_bytes = parts * inside * kWordBytes;
    if (usage_.schedule.whole) usage_.spared_wave = 1 - std::ceil(tiles * parts / device.sms) / parts;
  }

  // The prologue, the epilogue and any other pass cannot hide behind the main loop.
  void count_side_passes() {
    struct Pass {
      double sectors, instructions, round_trips;
    };
    const size_t count = graph_.loops.size();
    if (count == 0) return;
    std::array<Pass, kMostAxes> passes;
    std::fill_n(passes.begin(), count, Pass{});
    for (int loop = 0; loop < int(count); ++loop) {
      int outermost = loop;
      while (features_.parent[outermost] >= 0) outermost = features_.parent[outermost];
      passes[outermost].sectors += scope(loop).work.sectors * scope(loop).runs;
      passes[outermost].instructions += scope(loop).work.instructions * scope(loop).runs;
      passes[outermost].round_trips += round_trips_of(loop);
    }
    const Pass& main = *std::ranges::max_element(std::span(passes).first(count), {}, [](const Pass& pass) {
      return pass.sectors + pass.instructions;
    });
    usage_.side_instructions = usage_.work.instructions - main.instructions;
    usage_.side_round_trips = usage_.round_trips - main.round_trips;
  }

  double round_trips_of(int loop) {
    const Scope& own = scope(loop);
    if (loop < 0) return own.load_depth > 0 && overlaps_a_loop() ? own.load_depth - 1 : own.load_depth;
    if (!own.prefetches)
      return own.load_depth * own.most_iterations / steps_of(loop) * around(loop).most_runs;
    const double in_a_row = (is_only_loop(loop) ? own.most_runs : own.most_iterations) / steps_of(loop);
    const double restarts = is_only_loop(loop) ? 1 : around(loop).most_runs;
    // Under cp.async, or wgmmas that overlap, the stage that is being read is refilled an iteration later.
    double waits = in_a_row / (own.has_tma ? config_.stages : config_.stages - 1);
    // A producer waits for each iteration's addresses.
    if (own.has_tma && own.load_depth > 1) return in_a_row * restarts * (own.load_depth - 1) + 1;
    if (own.releases_late && !usage_.drains) waits = std::max(1.0, in_a_row - 1) / (config_.stages - 1);
    return own.load_depth * std::ceil(waits) * restarts;
  }

  // Whether the loads outside the loops are issued together with a loop's first.
  bool overlaps_a_loop() {
    if (loads_apart_ || graph_.loops.empty()) return false;
    const int loop = features_.outer_first.back();
    // A loop that stores comes last. Unless it prefetches, its loads wait for the reductions before it.
    const auto is_its_store = [&](const Access& access) { return access.stores && access.scope == loop; };
    const auto is_outside = [](const Reduction& reduction) { return reduction.scope < 0; };
    const bool waits = !scope(loop).prefetches && std::ranges::any_of(features_.accesses, is_its_store) &&
                       std::ranges::any_of(features_.reductions, is_outside);
    return scope(loop).load_depth && !waits;
  }

  const Tiling& tiling_;
  const Features& features_;
  const TBGraph& graph_;
  const TileConfig& config_;
  const Methods& methods_;
  const double warps_, threads_;
  std::array<Scope, kMostAxes + 1> scopes_;
  double parts_ = 1;                // of each tile, if stream-K shares them all
  double exchange_bytes_ = 0;       // of the partial results that take the tiles' place at the end
  double epilogue_bytes_ = 0;       // of a staged store, likewise
  double epilogue_load_bytes_ = 0;  // of the loads that wait for the epilogue, likewise
  double tma_bytes_ = 0;            // of TMA loads, which keep them all through the kernel
  double staging_bytes_ = 0;        // of TMA stores, likewise
  bool loads_apart_ = false;        // a tile outside the loops is too large to fetch beside theirs
  Usage usage_;
};

}  // namespace

Usage usage_of(const Tiling& tiling, const Methods& methods, const Device& device, bool is_alone) {
  return Counter(tiling, methods).run(device, is_alone);
}

}  // namespace pysuper
