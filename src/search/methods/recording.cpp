#include "search/methods/recording.h"

#include <algorithm>
#include <climits>

#include "ir/error.h"
#include "search/cost/counts.h"
#include "search/cost/passes.h"
#include "search/cost/scans.h"
#include "search/methods/legality.h"
#include "search/methods/overlap.h"
#include "search/schedule/stream_k.h"

namespace pysuper {
namespace {

Features features_of(const TBGraph& program, const Architecture& architecture, const KnownSizes& sizes) {
  require(program.axes.size() <= kMostAxes, "a block program has over ", kMostAxes, " axes");
  return Features({.graph = program, .has_tiles = true}, architecture, sizes);
}

TileConfig config_of(const TBGraph& program) {
  TileConfig config{.block_warps = program.warps, .stages = program.stages};
  for (size_t axis = 0; axis < program.axes.size(); ++axis) {
    require(program.axes[axis].tile <= INT_MAX, "a tile of ", program.axes[axis].tile,
            " elements is too long");
    config.tile[axis] = program.axes[axis].tile;
    config.warps[axis] = program.axes[axis].warps;
  }
  for (const Loop& loop : program.loops) config.steps = std::max(config.steps, loop.steps);
  if (program.exchanged_axes()) return config;
  for (int axis : program.grid) {  // neighbouring blocks lie along the last axis that has several
    if (program.cluster == kClusterBlocks && program.axes[axis].tiles() > 1) config.cluster_axis = axis;
  }
  return config;
}

// Returns whether it has a producer warp.
bool choose_for(TBGraph& program, const Device& device, const KnownSizes& sizes, Mma mma, bool is_alone) {
  const Features features = features_of(program, *device.architecture, sizes);
  TileConfig config = config_of(program);
  const Tiling tiling(features, config);
  config.mma = mma;
  config.tma = reads_shared_memory(*device.architecture, mma) && fits_producer(tiling);
  if (!is_alone || !config.tma || !fits_cluster(tiling)) config.cluster_axis = -1;
  Methods methods;
  choose_methods(tiling, methods);
  TileSchedule schedule = usage_of(tiling, methods, device, is_alone).schedule;
  schedule.row_axis = program.schedule.row_axis;  // each block keeps its tile
  schedule.group = program.schedule.group;
  record_methods(features, methods, schedule, program);
  return methods.has_producer;
}

class Checker {
 public:
  Checker(const TBGraph& program, const Architecture& architecture, const KnownSizes& sizes)
      : program_(program),
        features_(features_of(program, architecture, sizes)),
        config_(config_of(program)),
        tiling_(features_, config_) {
    if (is_clustered()) config_.row_blocks = program.cluster;
    config_.tma = std::ranges::any_of(
        features_.accesses, [&](const Access& each) { return copy_of(each).method == CopyMethod::tma; });
    for (const Value& value : program.values) config_.mma = std::max(config_.mma, value.multiply.instruction);
    config_.tma |= config_.mma == Mma::tcgen05;
  }

  // Throws Error.
  void run() const {
    require(!config_.tma || features_.architecture.copy(CopyMethod::tma), "the GPU has no TMA");
    require(!config_.tma || fits_producer(tiling_), "a block of ", config_.block_warps,
            " warps with these loop bounds cannot have a producer warp");
    require(is_clustered() ? fits_divided_loops(tiling_)
                           : program_.cluster == blocks_sharing_states(tiling_) || fits_cluster(tiling_),
            "its blocks cannot form clusters of ", program_.cluster);
    require(program_.schedule.blocks % program_.cluster == 0, "its persistent blocks are not whole clusters");
    require(program_.schedule.kind != TileSchedule::Kind::persistent || config_.tma,
            "only blocks with a producer warp can be persistent");
    require(is_clustered() || (program_.schedule.group % program_.cluster == 0 &&
                               (!program_.schedule.group || program_.columns() % program_.cluster == 0)),
            "its groups of blocks are not whole clusters");
    const auto has_its_steps = [&](const Loop& loop) {
      return loop.steps == (features_.stepped_axes & bit(loop.axes[0]) ? config_.steps : 1);
    };
    require(fits_scans(tiling_) && std::ranges::all_of(program_.loops, has_its_steps),
            "its scans cannot take ", config_.steps, " steps to a tile in clusters of ", program_.cluster);
    if (program_.schedule.parts > 1) check_sharing();
    for (const Product& product : features_.products) check_product(product);
    check_overlaps();
    for (const Access& access : features_.accesses) {
      const int buffer =
          access.stores ? program_.stores[access.id].buffer : program_.values[access.id].buffer;
      require(access.stores ? can_store(access) : can_load(access), "the ",
              access.stores ? "store to " : "load of ", program_.buffers[buffer].name, " cannot be done by '",
              copy_method_name(copy_of(access).method), "' as it is recorded");
    }
  }

 private:
  bool is_clustered() const { return program_.schedule.kind == TileSchedule::Kind::clustered; }

  const Copy& copy_of(const Access& access) const {
    return access.stores ? program_.stores[access.id].copy : program_.values[access.id].copy;
  }

  void check_sharing() const {
    require(features_.shareable_loop >= 0, "it has no loop that stream-K can share");
    require(program_.schedule.whole % program_.cluster == 0, "its whole tiles are not whole clusters");
    require(has_stream_k_buffers(program_, program_.buffers), "its buffers do not suit stream-K");
  }

  void check_product(const Product& product) const {
    const Multiply& multiply = program_.values[product.id].multiply;
    const MmaInstruction* instruction = product.instruction(multiply.instruction);
    const int rows = row_operand(tiling_, product, multiply.instruction);
    const bool fits = multiply.instruction == Mma::fma || rows >= 0 ||
                      (multiply.instruction == Mma::tiled_fma && fits_register_tiling(tiling_, product));
    require(fits, "value ", product.id, " does not fit ", mma_name(multiply.instruction), " on this GPU");
    for (int operand : {0, 1}) {
      const int load = product.operands[operand].load;
      const bool is_in_place = instruction && load >= 0 && !copy_of(features_.accesses[load]).transposed &&
                               is_readable_in_place(tiling_, product, operand, rows, *instruction,
                                                    copy_of(features_.accesses[load]).method);
      require(!multiply.from_shared[operand] || is_in_place, "value ", product.id, " cannot take operand ",
              operand, " from shared memory");
      if (multiply.instruction != Mma::tcgen05) continue;
      const bool is_halved = program_.cluster > 1 && operand != rows;
      require(multiply.from_shared[operand] || (!is_halved && !product.within_block), "value ", product.id,
              " must take operand ", operand, " from shared memory");
      require(!is_halved || copy_of(features_.accesses[load]).multicast,
              "a pair of blocks must share operand ", operand, " of value ", product.id);
    }
  }

  void check_overlaps() const {
    Methods methods{.has_producer = config_.tma};
    for (const Access& access : features_.accesses) methods.copies.push_back(copy_of(access));
    for (const Product& product : features_.products) {
      const Multiply& multiply = program_.values[product.id].multiply;
      methods.products.push_back({.multiply = multiply,
                                  .instruction = product.instruction(multiply.instruction),
                                  .rows = row_operand(tiling_, product, multiply.instruction)});
    }
    for (int at = 0; at < int(methods.products.size()); ++at) {
      const Multiply& multiply = methods.products[at].multiply;
      const int id = features_.products[at].id;
      require(!multiply.delayed || can_delay(tiling_, methods, at), "value ", id, " cannot be delayed");
      require(!multiply.in_turns || can_take_turns(tiling_, methods, at),
              "warpgroups cannot take turns at value ", id);
    }
  }

  bool can_load(const Access& load) const {
    const Copy& copy = copy_of(load);
    const bool can_prefetch =
        config_.stages > 1 && features_.is_in_innermost_loop(load) && load.is_known_early;
    if (copy.own_layout || (copy.prefetched && !can_prefetch)) return false;
    if (copy.transposed && !copy.is_in_shared()) return false;
    if (copy.prefetched && !copy.is_in_shared() && (load.by_value || load.depth > 1)) return false;
    const bool is_plain = copy == Copy{.method = copy.method, .resident = true} && copy.is_in_shared();
    if (copy.resident && !(is_plain && !config_.tma && can_be_resident(features_, load))) return false;
    if ((copy.multicast || copy.within >= 0) && copy.method != CopyMethod::tma) return false;
    if (copy.within >= 0) {
      if (!fits_within_host(tiling_, load) || copy.multicast) return false;
      const Access& host = features_.accesses[load.host];
      if (copy.within != host.id || copy_of(host).method != CopyMethod::tma) return false;
    }
    if (is_stepped(tiling_, load)) {
      return !copy.transposed && (copy.method == CopyMethod::staged ||
                                  (copy.method == CopyMethod::cp_async &&
                                   fits_cp_async(tiling_, stepped_footprint(tiling_, load))));
    }
    switch (copy.method) {
      case CopyMethod::parameter: return load.by_value;
      case CopyMethod::shuffle: return load.is_table && !copy.prefetched;
      case CopyMethod::registers: return !load.by_value;
      case CopyMethod::staged: return tiling_.tiled(load.axes);
      case CopyMethod::cp_async: return fits_cp_async(tiling_, tiling_.footprint(load));
      case CopyMethod::tma:  // the loads of one loop share its stages
        return fits_tma(tiling_, load) && copy.prefetched == can_prefetch &&
               (!copy.multicast || (program_.cluster > 1 && fits_multicast(tiling_, load)));
      default: return false;
    }
  }

  bool can_store(const Access& store) const {
    const Copy& copy = copy_of(store);
    if (copy.prefetched || copy.transposed || copy.multicast || copy.resident || copy.within >= 0)
      return false;
    const auto makes_its_rows = [&](const Product& product) {
      const Mma kind = program_.values[product.id].multiply.instruction;
      return kind >= Mma::wgmma &&
             fits_tma_store(tiling_, store, product, row_operand(tiling_, product, kind));
    };
    switch (copy.method) {
      case CopyMethod::registers: return true;
      case CopyMethod::staged:
        return !copy.own_layout && (tiling_.tiled(store.axes) || is_stepped(tiling_, store));
      case CopyMethod::tma:
        return !copy.own_layout && std::ranges::any_of(features_.products, makes_its_rows);
      default: return false;
    }
  }

  const TBGraph& program_;
  const Features features_;
  TileConfig config_;
  const Tiling tiling_;
};

}  // namespace

void record_methods(const Features& features, const Methods& methods, const TileSchedule& schedule,
                    TBGraph& graph) {
  for (size_t at = 0; at < features.accesses.size(); ++at) {
    const Access& access = features.accesses[at];
    (access.stores ? graph.stores[access.id].copy : graph.values[access.id].copy) = methods.copies[at];
  }
  for (size_t at = 0; at < features.products.size(); ++at)
    graph.values[features.products[at].id].multiply = methods.products[at].multiply;
  graph.cluster = methods.cluster;
  graph.schedule = schedule;
}

std::vector<TBGraph> with_methods(std::vector<TBGraph> programs, const Device& device,
                                  const KnownSizes& sizes, Mma mma) {
  size_t producers = 0;
  for (TBGraph& program : programs) {
    if (choose_for(program, device, sizes, mma, programs.size() == 1)) ++producers;
  }
  // The programs of a launch have equal blocks, so all have a producer warp or none has.
  if (producers == 0 || producers == programs.size()) return programs;
  return with_methods(std::move(programs), device, sizes, Mma::mma_sync);
}

std::string why_illegal(const TBGraph& program, const Architecture& architecture, const KnownSizes& sizes) {
  try {
    Checker(program, architecture, sizes).run();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace pysuper
