// The state of `usage_of`, whose parts are in several files. Nothing else includes this.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "search/cost/blackwell_work.h"
#include "search/cost/counts.h"
#include "search/cost/scans.h"
#include "search/methods/legality.h"
#include "search/methods/tensor_memory.h"

namespace pysuper {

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

  Usage run(const Device& device, bool is_alone);

 private:
  static constexpr double kProbeRegisters = 6;  // for each search: three probes, their key and the bounds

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

  const ThreadLayout* blocked_layout(int consumer) const;
  bool share_registers(int a, int b) const;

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

  bool is_swapped(int consumer) const;
  bool is_written_operand(int consumer, AxisSet axes) const;
  double per_thread(int consumer, AxisSet axes) const;
  void shorten(Scope& own, const DataBound& bound) const;
  double steps_of(int loop) const;
  void count_iterations(int loop);

  // count_accesses.cpp
  double moving(const TileFootprint& tile, double each) const;
  void add_store(const Access& store, const TileFootprint& tile, const Copy& copy);
  void add_tma_store(const Access& store, const TileFootprint& tile);
  void add_load(int at);
  void add_stepped_access(int at);
  void add_state(const State& state);
  void add_resident_load(int at);
  void hold(const Access& load, int consumer, double held, double width);
  void add_direct_load(const Access& load, const TileFootprint& tile, int consumer);
  void add_shared_read(const Access& load, const TileFootprint& tile, int consumer);
  double row_conflicts(const Access& load, const TileFootprint& tile) const;
  void add_single_reads(const Access& load, const TileFootprint& tile, int consumer);
  double pipeline_buffers(int loop);
  bool is_only_loop(int loop) const;
  bool waits_for_epilogue(const Access& load, const TileFootprint& tile) const;
  void add_staged_load(const Access& load, const TileFootprint& tile, const Copy& copy);
  void add_transpose(const Access& load, const TileFootprint& tile, const Copy& copy);
  void add_tma_load(const Access& load, const TileFootprint& tile, const Copy& copy);

  // count_reductions.cpp
  void add_arithmetic(const Arithmetic& arithmetic);
  double& pipe_of(const Reduction& reduction, Work& work) const;
  Scope& meeting(const Reduction& reduction);
  Scope& keeper(const Reduction& reduction);
  void meet_across_lanes(const Reduction& reduction, double results, double lanes);
  void meet_across_warps(const Reduction& reduction, double results, double warps);
  void add_sort(const Sort& sort);
  void add_reduction(const Reduction& reduction);
  void meet_across_cluster(const Reduction& reduction, double results);
  void add_staged_tiles();

  // count_products.cpp
  void add_product(const Product& product, const ProductMethod& method);
  void add_tensor_product(const Product& product, const ProductMethod& method);
  void add_scales(const Product& product, const ProductMethod& method);
  void add_tcgen05s(const Product& product, const ProductMethod& method);
  void add_written_operand(const Product& product, const Product::Operand& operand,
                           const MmaInstruction& instruction);
  double add_fragments(const Product& product, const Product::Operand& operand, const ProductMethod& method,
                       bool holds_a_step);
  void add_wgmmas(const Product& product, const ProductMethod& method, double flops);
  bool reads_short_rows(const Product& product) const;
  void add_tiled_product(const Product& product, double depth_threads);

  // count_totals.cpp
  void total();
  void add_merge(const Device& device);
  void count_side_passes();
  double round_trips_of(int loop);
  bool overlaps_a_loop();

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
  bool loads_apart_ = false;        // a tile outside the loops is too large to fetch beside theirs
  Usage usage_;
};

}  // namespace pysuper
