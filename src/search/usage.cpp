#include "search/usage.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "search/warpgroups.h"

namespace pysuper {
namespace {

constexpr double kLanes = 32;
constexpr double kWavefrontBytes = 128;
constexpr double kBaseRegisters = 32;
constexpr double kPrologueInstructions = 40;  // of each warp
constexpr double kTripInstructions = 12;
constexpr double kBulkCopyInstructions = 24, kWgmmaInstructions = 4;
constexpr double kDrainFlops = 32 * 4096;      // that the tensor cores lose to each wait: 32 clocks
constexpr double kStagingBytesPerWarp = 4096;  // for bulk stores
constexpr int kMaskSamples = 8;

template <class Each>
double product_over(AxisSet axes, Each each) {
  double product = 1;
  for (; axes; axes &= axes - 1) product *= each(std::countr_zero(axes));
  return product;
}

class Tally {
 public:
  Tally(const Profile& profile, const Sizes& sizes)
      : profile_(profile),
        graph_(profile.skeleton.graph),
        sizes_(sizes),
        threads_(kLanes * sizes.block_warps) {
    for (size_t axis = 0; axis < graph_.axes.size(); ++axis)
      tiles_[axis] = (extent(axis) - 1) / sizes.tile[axis] + 1;
  }

  Usage run() {
    usage_.warps = sizes_.block_warps;
    usage_.warpgroups = sizes_.warpgroups;
    usage_.footprint = profile_.footprint + profile_.part_footprint * sizes_.parts;
    usage_.blocks = 1;
    for (int axis : graph_.grid) usage_.blocks *= tiles(axis);
    std::fill_n(scopes_.begin(), graph_.loops.size() + 1,
                Scope{.trips = 1, .most_trips = 1, .runs = 1, .most_runs = 1});
    for (int loop : profile_.outer_first) count_trips(loop);
    for (const Access& access : profile_.accesses) add_access(access);
    for (const Arithmetic& arithmetic : profile_.arithmetic) add_arithmetic(arithmetic);
    for (const Reduction& reduction : profile_.reductions) add_reduction(reduction);
    for (const Product& product : profile_.products) {
      product.unit == Unit::scalar ? add_scalar_product(product) : add_tensor_product(product);
    }
    total();
    return usage_;
  }

 private:
  struct Scope {
    double trips, most_trips;  // in the average block, and the longest
    double runs, most_runs;    // of its body
    Work work;                 // of one run
    double registers, shared_bytes;
    int load_depth;
    bool prefetches;
  };

  Scope& scope(int loop) { return scopes_[loop + 1]; }
  Scope& around(int loop) { return scope(loop < 0 ? -1 : profile_.parent[loop]); }
  Extent extent(int axis) const {
    return axis == profile_.skeleton.part ? sizes_.parts : graph_.axes[axis].extent;
  }
  double tiles(int axis) const { return tiles_[axis]; }
  double filled(int axis) const { return extent(axis) / tiles(axis); }
  double elements(AxisSet axes) const {
    return product_over(axes, [&](int axis) { return sizes_.tile[axis]; });
  }
  double warps_along(AxisSet axes) const {
    return product_over(axes, [&](int axis) { return sizes_.warps[axis]; });
  }

  double per_thread(const Site& site, AxisSet axes) const {
    if (!site.fragments) return std::max(1.0, elements(axes) / threads_);
    const bool plane = std::ranges::any_of(profile_.products, [&](const Product& product) {
      return bool(axes & product.side(0)) + bool(axes & product.side(1)) + bool(axes & product.over) > 1;
    });
    return std::max(1.0, elements(axes) / warps_along(axes) / (plane ? kLanes : 6));
  }

  void count_trips(int loop) {
    Scope& own = scope(loop);
    for (int axis : graph_.loops[loop].axes) own.most_trips = own.trips *= tiles(axis);
    for (const Mask& mask : profile_.skeleton.masks) {
      if (mask.loop != loop) continue;
      own.trips = own.most_trips = 0;
      for (int sample = 0; sample < kMaskSamples; ++sample) {
        const double trips = masked_trips(graph_, mask, sizes_, sample / (kMaskSamples - 1.0));
        own.trips += trips / kMaskSamples;
        own.most_trips = std::max(own.most_trips, trips);
      }
    }
    if (graph_.loops[loop].part >= 0) {
      own.trips = std::ceil(own.trips / sizes_.parts);
      own.most_trips = std::ceil(own.most_trips / sizes_.parts);
    }
    own.runs = own.trips * around(loop).runs;
    own.most_runs = own.most_trips * around(loop).most_runs;
    own.work.instructions = kTripInstructions * sizes_.block_warps;
  }

  void add_access(const Access& access) {
    double run = access.bytes, rows = 1;  // the tile, as rows of contiguous bytes
    bool contiguous = true;
    AxisSet scattered = access.axes;
    for (const auto [axis, stride] : access.steps) {
      scattered &= ~bit(axis);
      contiguous &= stride <= std::max(run, 16.0);
      if (contiguous) run += stride * (filled(axis) - 1);
      if (!contiguous) rows *= filled(axis);
    }
    rows *= product_over(scattered, [&](int axis) { return filled(axis); });
    const bool dense = !access.steps.empty() && access.steps[0].stride == access.bytes;
    const unsigned row_bytes = dense ? sizes_.tile[access.steps[0].axis] * access.bytes : access.bytes;
    const double vector = std::min<unsigned>(access.alignment, row_bytes & -row_bytes);
    const double bytes = elements(access.axes) * access.bytes;
    const double requests = std::max(bytes / vector / kLanes, 1.0);

    Scope& own = scope(access.scope);
    if (is_boxed(access, sizes_) && !access.stores && (access.staged || access.scope >= 0))
      return add_bulk_load(access, rows * std::ceil(run / 32), bytes);
    own.work.sectors +=
        rows * (std::ceil(run / 32) + (access.alignment < 16 ? std::ceil(run / vector / kLanes) : 0));
    own.work.instructions += std::max<double>(requests, sizes_.block_warps) * (vector < 4 ? 4 : 3);
    if (access.stores) {
      if (sizes_.warpgroups && access.fragments) reserved_bytes_ += staging_bytes(access, bytes);
      own.work.instructions += access.bytes < 4 ? elements(access.axes) / kLanes / 2 : 0;
      own.work.wavefronts += access.fragments ? 2 * bytes / kWavefrontBytes : 0;
      return;
    }
    const bool pipelined = access.scope >= 0 && profile_.innermost[access.scope];
    own.load_depth = std::max(own.load_depth, access.depth);
    if (access.staged) {
      own.work.wavefronts += std::max(requests, bytes / kWavefrontBytes);
      own.shared_bytes += bytes * (pipelined ? sizes_.stages : 1);
      own.prefetches |= pipelined && vector >= 4;
      own.registers += vector < 4 ? elements(access.axes) / threads_ : 1;
    } else {
      const double each = access.held ? 4 : std::max<double>(access.bytes, 4 * access.bytes / vector);
      const double registers = per_thread(access, access.axes) * each / 4;
      own.registers += access.fragments && access.scope < 0 ? std::min(registers, 16.0) : registers + 2;
    }
  }

  // Results leave a panel at a time if their rows lie along memory; otherwise the whole tile is rearranged.
  double staging_bytes(const Access& store, double bytes) const {
    const bool along_rows = !store.steps.empty() && sizes_.warps[store.steps[0].axis] == 1;
    if (along_rows && store.bytes >= 4) return 0;
    return along_rows && is_boxed(store, sizes_) ? kStagingBytesPerWarp * sizes_.block_warps : bytes;
  }

  void add_bulk_load(const Access& access, double sectors, double bytes) {
    const bool is_shared = sizes_.paired >= 0 && access.scope >= 0 && !(access.axes & bit(sizes_.paired));
    const bool pipelined = access.scope >= 0 && profile_.innermost[access.scope];
    Scope& own = scope(access.scope);
    own.work.sectors += sectors / (is_shared ? 2 : 1);
    own.work.wavefronts += bytes / kWavefrontBytes * (access.staged ? 1 : 2);
    own.work.instructions += kBulkCopyInstructions;
    own.load_depth = std::max(own.load_depth, 1);
    own.prefetches |= pipelined;
    reserved_bytes_ += bytes * (pipelined ? sizes_.stages : 1);
  }

  void add_arithmetic(const Arithmetic& arithmetic) {
    Work& work = scope(arithmetic.scope).work;
    const double each = per_thread(arithmetic, arithmetic.axes) * sizes_.block_warps;
    work.instructions += each * arithmetic.instructions;
    work.float_instructions += each * arithmetic.floats;
    work.special_instructions += each * arithmetic.special;
  }

  // Where the partial results of a reduction's threads meet, and where they are kept until then.
  Scope& meeting(const Reduction& reduction) {
    return reduction.accumulates && !reduction.followed ? around(reduction.scope) : scope(reduction.scope);
  }

  void meet_across_warps(const Reduction& reduction, double results, double warps) {
    if (warps <= 1) return;
    Scope& own = meeting(reduction);
    const double words = elements(reduction.axes) * warps;
    own.work.wavefronts += 2 * std::max<double>(words / kLanes, sizes_.block_warps);
    own.work.instructions += (3 * results + 10) * sizes_.block_warps;
    exchange_bytes_ = std::max(exchange_bytes_, 4 * words);
  }

  void add_reduction(const Reduction& reduction) {
    const double terms = per_thread(reduction, reduction.axes | reduction.over);
    const double results = per_thread(reduction, reduction.axes);
    const double sharers = std::min(elements(reduction.over), threads_ * results / elements(reduction.axes));
    Scope& own = scope(reduction.scope);
    own.work.instructions += terms * sizes_.block_warps;
    own.work.float_instructions += terms * sizes_.block_warps;
    own.registers += reduction.fragments ? results : std::min(terms, 4 * results);
    const double shuffles = results * (reduction.fragments ? 2 : std::log2(std::min(sharers, kLanes)));
    meeting(reduction).work.instructions += 2 * shuffles * sizes_.block_warps;
    meeting(reduction).work.wavefronts += shuffles * sizes_.block_warps / 2;
    meet_across_warps(reduction, results,
                      reduction.fragments ? warps_along(reduction.over) : sharers / kLanes);
  }

  void add_tensor_product(const Product& product) {
    const AxisSet all = product.axes | product.over;
    const double flops = 2 * elements(all) / warps_along(all) * sizes_.block_warps;
    const double slowness = 16.0 / product.depth_multiple();
    const double accumulators = elements(product.axes) / warps_along(product.axes) / kLanes;
    Scope& own = scope(product.scope);
    own.work.tensor_flops += flops;
    own.work.tensor_time += flops * slowness;
    own.work.instructions +=
        sizes_.warpgroups ? add_wgmmas(product, flops * slowness) : flops * slowness / 4096;
    if (product.rescaled) own.work.instructions += accumulators * sizes_.block_warps;
    own.registers += accumulators;
    const double steps = elements(product.over) / warps_along(product.over) / product.depth_multiple();
    for (int which : {0, 1}) {
      const Product::Operand& operand = product.operands[which];
      if (operand.repeated || is_read_in_place(profile_, product, which, sizes_)) continue;
      const double each = elements(operand.axes) / warps_along(operand.axes);  // for one warp
      const double wavefronts = each * operand.staged_bytes / kWavefrontBytes * sizes_.block_warps;
      Scope& home = scope(operand.scope);
      home.work.wavefronts += wavefronts;
      home.work.instructions +=
          wavefronts / 2 + (operand.computed ? each / kLanes / 2 * sizes_.block_warps : 0);
      const double registers = each * slowness / kLanes / 2;
      const bool streams = operand.scope == product.scope && operand.staged_bytes && !sizes_.warpgroups;
      own.registers += streams ? std::min(registers / steps * (operand.computed ? 2 : 1.5), 32.0) : registers;
    }
    meet_across_warps(product, accumulators, warps_along(product.over));
  }

  // Counts what they read from shared memory, and returns the instructions that issue them.
  double add_wgmmas(const Product& product, double flops) {
    const int first = row_operand(product, sizes_);
    const bool in_place = is_read_in_place(profile_, product, first, sizes_);
    const double columns = elements(product.side(1 - first)), wgmmas = flops / (2 * 64 * 16 * columns);
    scope(product.scope).work.wavefronts += wgmmas * (columns + (in_place ? 64 : 0)) * 32 / kWavefrontBytes;
    if (!in_place || !product.accumulates || product.rescaled) {
      usage_.drains = true;
      scope(product.scope).work.tensor_time += kDrainFlops * sizes_.block_warps / kWarpgroupWarps;
    }
    return wgmmas * kWarpgroupWarps * kWgmmaInstructions;
  }

  // Each thread holds a square of results, and reads a row and a column of operands for each step.
  void add_scalar_product(const Product& product) {
    const double results = std::max(1.0, elements(product.axes) / threads_);
    const double steps = results * elements(product.over) * sizes_.block_warps;
    const double shorter =
        std::min({std::sqrt(results), elements(product.side(0)), elements(product.side(1))});
    const double reads = steps * (1 / shorter + shorter / results);
    Scope& own = scope(product.scope);
    own.work.instructions += steps + reads / 2;
    own.work.float_instructions += steps;
    own.work.wavefronts += reads / 2;
    own.registers += results + 2 * (shorter + results / shorter);
    for (const Product::Operand& operand : product.operands) {
      if (operand.computed) scope(operand.scope).shared_bytes += 4 * elements(operand.axes);
    }
  }

  void total() {
    scope(-1).work.instructions += kPrologueInstructions * sizes_.block_warps;
    double longest = 0;
    for (int loop = -1; loop < int(graph_.loops.size()); ++loop) {
      const Scope& own = scope(loop);
      usage_.work.add(own.work, own.runs);
      longest += own.work.instructions * own.most_runs;
      usage_.code += own.work.instructions / sizes_.block_warps;
      usage_.trips = std::max(usage_.trips, own.runs);
      usage_.round_trips += round_trips_of(loop);
      double registers = scope(-1).registers, shared_bytes = scope(-1).shared_bytes;
      for (int outer = loop; outer >= 0; outer = profile_.parent[outer]) {
        registers += scope(outer).registers;
        shared_bytes += scope(outer).shared_bytes;
      }
      usage_.registers = std::max(usage_.registers, kBaseRegisters + registers);
      usage_.shared_bytes = std::max(usage_.shared_bytes, shared_bytes + exchange_bytes_ + reserved_bytes_);
    }
    usage_.longest = longest / usage_.work.instructions;
    count_side_passes();
  }

  // What comes before or after the main loop cannot hide behind it.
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
      while (profile_.parent[outermost] >= 0) outermost = profile_.parent[outermost];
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
    const double in_flight = own.prefetches ? std::max(1, sizes_.stages - !sizes_.warpgroups) : 1;
    return std::ceil(own.most_trips / in_flight) * around(loop).most_runs * own.load_depth;
  }

  const Profile& profile_;
  const TBGraph& graph_;
  const Sizes& sizes_;
  const double threads_;
  std::array<double, kMostAxes> tiles_;
  std::array<Scope, kMostAxes + 1> scopes_;
  double exchange_bytes_ = 0;
  double reserved_bytes_ = 0;  // for bulk copies, all through the kernel
  Usage usage_;
};

}  // namespace

bool fits_tensor_cores(const Profile& profile, const Sizes& sizes) {
  if (sizes.warpgroups && !fits_warpgroups(profile, sizes)) return false;
  for (int axis = 0; profile.tensor_axes >> axis; ++axis) {
    if (sizes.tile[axis] % sizes.warps[axis]) return false;
  }
  const auto share = [&](AxisSet axes) {
    return Extent(product_over(axes, [&](int axis) { return sizes.tile[axis] / sizes.warps[axis]; }));
  };
  return std::ranges::all_of(profile.products, [&](const Product& product) {
    if (product.unit == Unit::scalar) return true;
    const Extent m = share(product.side(0)), n = share(product.side(1));
    return share(product.over) % product.depth_multiple() == 0 && m % 8 == 0 && n % 8 == 0 &&
           (m % 16 == 0 || n % 16 == 0);
  });
}

Usage usage_of(const Profile& profile, const Sizes& sizes) { return Tally(profile, sizes).run(); }

}  // namespace pysuper
