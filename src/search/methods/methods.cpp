#include "search/methods/methods.h"

#include <algorithm>

#include "search/cost/scans.h"
#include "search/methods/legality.h"
#include "search/methods/overlap.h"
#include "search/methods/tensor_memory.h"

namespace pysuper {
namespace {

double tma_load_bytes(const Tiling& tiling, const Methods& methods) {
  double bytes = 0;
  for (size_t at = 0; at < methods.copies.size(); ++at) {
    const Access& load = tiling.features.accesses[at];
    const Copy& copy = methods.copies[at];
    const TileFootprint& tile = methods.footprints[at];
    if (copy.method != CopyMethod::tma || load.stores || copy.within >= 0) continue;
    bytes += (copy.prefetched ? tiling.config.stages : 1) * landing_share(tiling, methods, copy) *
             (load.block_axis < 0 ? tile.shared_bytes : tile.bytes);
  }
  return bytes;
}

double tma_store_bytes(const TileConfig& config) {
  return kStagingBuffers * kStagingRows * kWavefrontBytes * config.block_warps;
}

class MethodChooser {
 public:
  MethodChooser(const Tiling& tiling, Methods& methods)
      : tiling_(tiling), features_(tiling.features), config_(tiling.config), methods_(methods) {}

  void run() {
    methods_.products.clear();
    methods_.consumers.clear();
    methods_.layouts.clear();
    methods_.copies.assign(features_.accesses.size(), {});
    methods_.has_producer = false;
    methods_.cluster = config_.row_blocks * blocks_sharing_states(tiling_);
    for (const Product& product : features_.products) methods_.products.push_back(product_method(product));
    if (config_.mma == Mma::tcgen05) hold_invariant_operands(tiling_, methods_);
    for (const ProductMethod& product : methods_.products)
      methods_.has_producer |= product.multiply.instruction == Mma::tcgen05;
    for (const Consumer& consumer : features_.consumers) methods_.consumers.push_back(layout_of(consumer));
    // Stores go first, since one may change the layout in which its loads are read.
    for (int at = features_.accesses.size() - 1; at >= 0; --at) {
      const Copy& copy = methods_.copies[at] = features_.accesses[at].stores ? store_copy(at) : load_copy(at);
      methods_.has_producer |= copy.method == CopyMethod::tma;
      if (copy.multicast) methods_.cluster = kClusterBlocks;
    }
    if (methods_.has_producer) make_room();
    choose_overlaps(tiling_, methods_);
  }

 private:
  ProductMethod product_method(const Product& product) const {
    for (Mma kind : {config_.mma, Mma::mma_sync}) {
      const int rows = row_operand(tiling_, product, kind);
      if (rows < 0) continue;
      const MmaInstruction& instruction = *product.instruction(kind);
      ProductMethod method{.multiply = {.instruction = kind}, .instruction = &instruction, .rows = rows};
      for (int operand : {0, 1}) {
        for (CopyMethod copy : {CopyMethod::tma, CopyMethod::cp_async}) {
          method.multiply.from_shared[operand] |=
              is_readable_in_place(tiling_, product, operand, rows, instruction, copy);
        }
      }
      method.multiply.rereads = instruction.warps == 1 && must_reread(product, instruction);
      return method;
    }
    const double reuse = std::min(tiling_.elements(product.side(0) & ~product.over),
                                  tiling_.elements(product.side(1) & ~product.over));
    if (reuse < kLeastReuse || !fits_register_tiling(tiling_, product))
      return {.multiply = {.instruction = Mma::fma}};
    return {.multiply = {.instruction = Mma::tiled_fma}, .depth_threads = depth_threads(product)};
  }

  // Whether an operand from outside the product's loop would not fit beside the loop's accumulators.
  bool must_reread(const Product& product, const MmaInstruction& instruction) const {
    const auto per_thread = [&](AxisSet axes) {
      return tiling_.elements(axes) / tiling_.warps_along(axes) / kLanes;
    };
    const auto invariant_words = [&](const Product& own) {
      double words = 0;
      for (const Product::Operand& operand : own.operands) {
        if (operand.scope != own.scope && operand.load >= 0)
          words += per_thread(operand.axes) / elements_per_register(instruction);
      }
      return own.unit == Unit::tf32x3 ? 3 * words : words;  // with its halves
    };
    double held = invariant_words(product);
    if (held == 0 || held > kMostHeldOperandWords) return held > 0;
    for (const Product& other : features_.products) {
      if (other.scope != product.scope) continue;
      held += per_thread(other.axes) +
              (features_.step_axes && other.id < product.id ? invariant_words(other) : 0);
    }
    return held > kMostHeldRegisters;
  }

  // Threads divide a deep sum among them, so that each holds a larger block of results.
  int depth_threads(const Product& product) const {
    const double share = tiling_.elements(product.axes) / (kLanes * config_.block_warps);
    const Extent depth = tiling_.elements(product.over);
    const double deep =
        product_over(product.over, [&](int axis) { return tiling_.extent(axis); }) / kLeastDepth;
    const double most = std::min({kMostSums / share, std::max(deep, 1 / share), double(depth & -depth)});
    return std::bit_floor(unsigned(std::max(most, 1.0)));
  }

  ConsumerLayout layout_of(const Consumer& consumer) {
    ConsumerLayout layout = terms_layout(consumer);
    double warps = tiling_.warps_along(consumer.over);
    if (layout.blocked >= 0) {
      warps = methods_.layouts[layout.blocked].warps_along(consumer.over);
    } else if (layout.product == consumer.product && !methods_.products[layout.product].instruction) {
      warps = std::min(methods_.products[layout.product].depth_threads, config_.block_warps);
    }
    layout.ends_in_shared = warps > 1 && !consumer.followed;
    return layout;
  }

  ConsumerLayout terms_layout(const Consumer& consumer) {
    if (consumer.product >= 0 && methods_.products[consumer.product].multiply.instruction != Mma::fma)
      return {.product = consumer.product};
    const AxisSet axes = tiling_.tiled(consumer.axes);
    for (int source : consumer.sources) {
      const Consumer& reduction = features_.consumers[source];
      const ConsumerLayout& layout = methods_.consumers[source];
      if (tiling_.tiled(reduction.axes & ~reduction.over) == axes && !layout.ends_in_shared)
        return {.product = layout.product, .blocked = layout.blocked, .is_inherited = true};
    }
    if (consumer.beside >= 0 && tiling_.warps_along(axes) == config_.block_warps) {
      const int product = features_.consumers[consumer.beside].product;
      const auto has_the_axes = [&](const Product::Operand& each) {
        return tiling_.tiled(each.axes) == axes;
      };
      if (methods_.products[product].instruction &&
          std::ranges::any_of(features_.products[product].operands, has_the_axes))
        return {.product = product};
    }
    for (size_t earlier = 0; earlier < methods_.consumers.size(); ++earlier) {
      const ConsumerLayout& layout = methods_.consumers[earlier];
      if (layout.blocked >= 0 && methods_.layouts[layout.blocked].axes == axes)
        return {.blocked = layout.blocked};
    }
    return blocked(coalesced_layout(tiling_, methods_.footprints, axes));
  }

  ConsumerLayout blocked(const ThreadLayout& layout) {
    methods_.layouts.push_back(layout);
    return {.blocked = int(methods_.layouts.size()) - 1};
  }

  // Whether a consumer's layout asks for `waste` times the sectors that the tile has, and `spare` more.
  bool is_wasteful(int at, int consumer, double waste, double spare) const {
    const Access& access = features_.accesses[at];
    const TileFootprint& footprint = methods_.footprints[at];
    const double most = std::max(waste * footprint.whole_sectors, footprint.whole_sectors + spare);
    if (footprint.elements < most) return false;
    const int blocked = methods_.consumers[consumer].blocked;
    return most <= (blocked >= 0
                        ? sectors_in(access, footprint, methods_.layouts[blocked])
                        : sectors_in(access, footprint, layout_for(tiling_, methods_, consumer, access)));
  }

  Copy store_copy(int at) {
    const Access& store = features_.accesses[at];
    const TileFootprint& footprint = methods_.footprints[at];
    ConsumerLayout& layout = methods_.consumers[store.consumers[0]];
    if (is_stepped(tiling_, store)) {
      const double direct =
          sectors_in(store, footprint, layout_for(tiling_, methods_, store.consumers[0], store));
      const bool pays =
          direct * config_.steps >= kStoreWaste * stepped_footprint(tiling_, store).whole_sectors;
      return {.method = pays ? CopyMethod::staged : CopyMethod::registers};
    }
    if (layout.product >= 0) {
      const ProductMethod& product = methods_.products[layout.product];
      if (product.multiply.instruction >= Mma::wgmma &&
          fits_tma_store(tiling_, store, features_.products[layout.product], product.rows))
        return {.method = CopyMethod::tma};
    }
    if (!is_wasteful(at, store.consumers[0], kStoreWaste, kStoreSpareSectors))
      return {.method = CopyMethod::registers};
    if (layout.is_inherited || footprint.form == TileFootprint::Form::run)
      return {.method = CopyMethod::staged};
    layout = blocked(own_layout(tiling_, store, footprint));
    return {.method = CopyMethod::registers, .own_layout = true};
  }

  // TMA loads keep their buffers to the end. Where they leave no room, stores go straight from registers.
  // They also do beside scales, whose way to tensor memory makes shared memory the busiest resource.
  void make_room() {
    const double bytes = tma_load_bytes(tiling_, methods_) + tma_store_bytes(config_);
    const bool relays_scales =
        config_.mma == Mma::tcgen05 && std::ranges::any_of(features_.products, &Product::within_block);
    if ((bytes <= kMostSharedBytes - kSpareSharedBytes && !relays_scales) || config_.stages > 2) return;
    for (size_t at = 0; at < features_.accesses.size(); ++at) {
      if (features_.accesses[at].stores && methods_.copies[at].is_in_shared())
        methods_.copies[at] = {.method = CopyMethod::registers};
    }
  }

  bool is_read_in_place(int at) const {
    for (size_t number = 0; number < features_.products.size(); ++number) {
      for (int operand : {0, 1}) {
        if (features_.products[number].operands[operand].load == at &&
            methods_.products[number].multiply.from_shared[operand])
          return true;
      }
    }
    return false;
  }

  Copy load_copy(int at) const {
    const Access& load = features_.accesses[at];
    const TileFootprint& footprint = methods_.footprints[at];
    if (load.by_value) return {.method = CopyMethod::parameter};
    if (load.is_table) return {.method = CopyMethod::shuffle};
    if (is_stepped(tiling_, load)) {
      return {.method = fits_cp_async(tiling_, stepped_footprint(tiling_, load)) ? CopyMethod::cp_async
                                                                                 : CopyMethod::staged,
              .prefetched = config_.stages > 1};
    }
    if (load.is_prefetched_address) return {.method = CopyMethod::registers};
    if (config_.resident && load.first_pass >= 0 && footprint.tiled) {
      return {.method = fits_cp_async(tiling_, footprint) ? CopyMethod::cp_async : CopyMethod::staged,
              .resident = true};
    }
    const auto any_consumer = [&](auto holds) { return std::ranges::any_of(load.consumers, holds); };
    const bool is_operand = any_consumer([&](int each) { return methods_.reads_steps(each); });
    const bool prefetched = config_.stages > 1 && features_.is_in_innermost_loop(load) && load.is_known_early;
    const bool may_wait_in_registers = (config_.tma || features_.step_axes) && prefetched && !is_operand &&
                                       load.depth == 1 && !load.consumers.empty();
    if (!footprint.tiled) return {.method = CopyMethod::registers, .prefetched = may_wait_in_registers};
    if (features_.step_axes && prefetched && !is_operand && !fits_cp_async(tiling_, footprint))
      return {.method = CopyMethod::staged, .prefetched = true};
    if (config_.tma && (is_operand || prefetched) && fits_tma(tiling_, load)) {
      if (fits_within_host(tiling_, load) && load_copy(load.host).method == CopyMethod::tma)
        return {
            .method = CopyMethod::tma, .prefetched = prefetched, .within = features_.accesses[load.host].id};
      return {.method = CopyMethod::tma,
              .prefetched = prefetched,
              .multicast = config_.cluster_axis >= 0 && fits_multicast(tiling_, load)};
    }
    if (is_read_in_place(at)) return {.method = CopyMethod::cp_async, .prefetched = prefetched};
    const bool is_asynchronous = fits_cp_async(tiling_, footprint);
    const auto is_uncoalesced = [&](int each) {
      return is_wasteful(at, each, kLoadWaste, kLoadSpareSectors);
    };
    // The barrier that publishes a staged vector would keep the warpgroups from taking turns.
    if (may_wait_in_registers && config_.tma && config_.mma != Mma::tcgen05 &&
        std::has_single_bit(footprint.tiled) && footprint.elements <= kLanes * config_.block_warps)
      return {.method = CopyMethod::registers, .prefetched = true};
    if (!is_operand && !(prefetched && is_asynchronous) && !any_consumer(is_uncoalesced))
      return {.method = CopyMethod::registers};
    return {.method = is_asynchronous ? CopyMethod::cp_async : CopyMethod::staged,
            .prefetched = prefetched,
            .transposed = is_operand && any_consumer([&](int each) { return pays_to_transpose(at, each); })};
  }

  // Only if the elements of a register can then be neighbours, and each is read several times.
  bool pays_to_transpose(int at, int consumer) const {
    if (!is_read_singly(tiling_, methods_, at, consumer)) return false;
    const Access& load = features_.accesses[at];
    const TileFootprint& footprint = methods_.footprints[at];
    const int product = features_.consumers[consumer].product;
    const MmaInstruction* instruction = methods_.products[product].instruction;
    if (!instruction) return true;
    const double rereads = footprint.elements * config_.block_warps / tiling_.warps_along(load.axes);
    return rereads * load.bytes >= kLeastRereads * footprint.bytes &&
           fills_registers(tiling_,
                           features_.products[product].over & footprint.tiled & ~footprint.window_axes,
                           *instruction);
  }

  const Tiling& tiling_;
  const Features& features_;
  const TileConfig& config_;
  Methods& methods_;
};

}  // namespace

void choose_methods(const Tiling& tiling, Methods& methods, AxisSet resized) {
  const std::vector<Access>& accesses = tiling.features.accesses;
  methods.footprints.resize(accesses.size());
  for (size_t at = 0; at < accesses.size(); ++at) {
    if (!accesses[at].axes || accesses[at].axes & resized)
      methods.footprints[at] = tiling.footprint(accesses[at]);
  }
  MethodChooser(tiling, methods).run();
}

double tma_bytes(const Tiling& tiling, const Methods& methods) {
  if (!methods.has_producer) return 0;
  bool stores = false;
  for (size_t at = 0; at < methods.copies.size(); ++at)
    stores |= tiling.features.accesses[at].stores && methods.copies[at].method == CopyMethod::tma;
  return tma_load_bytes(tiling, methods) + (stores ? tma_store_bytes(tiling.config) : 0);
}

double landing_share(const Tiling& tiling, const Methods& methods, const Copy& copy) {
  return tiling.config.mma == Mma::tcgen05 && copy.multicast ? 1.0 / methods.cluster : 1;
}

bool is_read_singly(const Tiling& tiling, const Methods& methods, int access, int consumer) {
  const int number = tiling.features.consumers[consumer].product;
  if (number < 0 || !methods.reads_steps(consumer)) return false;
  const Access& load = tiling.features.accesses[access];
  const TileFootprint& footprint = methods.footprints[access];
  const Product& product = tiling.features.products[number];
  const ProductMethod& method = methods.products[number];
  if (!method.instruction) return footprint.form == TileFootprint::Form::run;
  if (product.within_block) return false;
  if (method.instruction->b.shared && !(load.axes & product.side(method.rows))) return false;
  const int fastest = load.fastest_among(footprint.tiled);
  if (elements_per_register(*method.instruction) == 1 || fastest < 0) return false;
  if (footprint.form == TileFootprint::Form::window && footprint.row_axes) return true;
  const int share = tiling.config.tile[fastest] / tiling.config.warps[fastest];
  if (product.over & bit(fastest)) return share % kFragmentRun != 0;
  // ldmatrix transposes whole rows of 16-bit elements. Of bytes, a thread can take two neighbouring rows.
  if (load.bytes * kFragmentRun == kWordBytes) return share % kFragmentRowLanes != 0;
  return load.bytes == 1 && !(product.side(method.rows) & bit(fastest));
}

ThreadLayout layout_for(const Tiling& tiling, const Methods& methods, int consumer, const Access& access) {
  const ConsumerLayout& layout = methods.consumers[consumer];
  if (layout.blocked >= 0) return methods.layouts[layout.blocked];
  const Product& product = tiling.features.products[layout.product];
  const ProductMethod& method = methods.products[layout.product];
  return accumulator_layout(tiling, access, product.side(method.rows), product.side(1 - method.rows),
                            method.instruction != nullptr);
}

TileSchedule choose_sharing(const Tiling& tiling, const Device& device) {
  if (tiling.config.splits == 1 || tiling.features.shareable_loop < 0) return {};
  const Extent tiles = tiling.blocks(), wave = device.sms, whole = tiles / wave * wave;
  constexpr Extent kMostSharedWaves = 8;  // past which a long tile no longer outlasts the others
  // Where data gives a few tiles far longer loops than the rest, any wave may end in one.
  const bool has_lengths = tiling.features.tensor_axes &&
                           std::ranges::any_of(tiling.features.data_bounds, [](const DataBound& bound) {
                             return bound.most > 2 * bound.expected && bound.expected >= 0;
                           });
  if (has_lengths && tiles <= kMostSharedWaves * wave) return {.parts = tiling.config.splits};
  const bool splits_a_cluster = tiling.config.cluster_axis >= 0 && whole % kClusterBlocks != 0;
  if (whole == tiles || splits_a_cluster || (whole > 0 && tiling.features.uneven_axes)) return {};
  return {.parts = tiling.config.splits, .whole = whole};
}

// A persistent block's next loads hide behind its epilogue. Blocks that share an SM hide each other's anyway,
// and uneven ones are better scheduled by the hardware.
TileSchedule choose_schedule(const Tiling& tiling, const Methods& methods, double shared_bytes,
                             const Device& device) {
  if (tiling.config.row_blocks > 1) return {.kind = TileSchedule::Kind::clustered};
  TileSchedule schedule = choose_sharing(tiling, device);
  if (!methods.has_producer || tiling.blocks() <= device.sms || device.sms < methods.cluster) return schedule;
  const Features& features = tiling.features;
  const bool is_alone = tiling.config.block_warps > kWarpgroupWarps || tiling.config.mma == Mma::tcgen05 ||
                        2 * shared_bytes > device.shared_per_block();
  const auto is_kept = [&](const DataBound& bound) {
    return bound.is_used(features.unsized.graph, tiling.config);
  };
  const bool is_even =
      std::ranges::count(features.bounded, true) == 0 && std::ranges::none_of(features.data_bounds, is_kept);
  if (!is_alone || !is_even) return schedule;
  schedule.kind = TileSchedule::Kind::persistent;
  schedule.blocks = int(device.sms) / methods.cluster * methods.cluster;
  return schedule;
}

}  // namespace pysuper
