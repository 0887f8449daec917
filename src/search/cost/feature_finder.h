// What fills in a program's `Features`. Its parts are in several files, and nothing else includes this.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "ir/error.h"
#include "ir/nest.h"
#include "search/algebra/block_scales.h"
#include "search/cost/constants.h"
#include "search/cost/features.h"
#include "search/cost/footprint.h"
#include "search/cost/gathers.h"
#include "search/cost/idle_blocks.h"
#include "search/cost/passes.h"
#include "search/cost/pipes.h"
#include "search/cost/scans.h"
#include "search/schedule/stream_k.h"

namespace pysuper {

class FeatureFinder {
 public:
  FeatureFinder(Features& features, const KnownSizes& sizes)
      : features_(features),
        sizes_(sizes),
        graph_(features.unsized.graph),
        extents_(graph_.extents()),
        axes_(graph_.value_axes()),
        random_axes_(random_axes(graph_, axes_)),
        marks_(graph_.values.size()) {}

  void run();

 private:
  static constexpr double kFieldInstructions = 2;  // a shift and a mask
  static constexpr int kDeepestBitField = 6;       // operators between an operand and its mask

  struct Marks {
    bool after_reduction = false;
    bool needed_after_reduction = false;
    bool followed = false;
    bool is_free = false;     // part of its user's instruction
    bool in_pairs = false;    // an operand of the tensor cores that is computed two halves at a time
    bool is_address = false;  // or a part of one, or of a loop's limit
    bool is_lookup = false;   // a gather from a table that a warp holds
    bool unpacks = false;     // a step from packed integers to such an operand
    int load_depth = 0;
    int fields = 1;  // that are unpacked from each element of a load
    int access = -1;
    int own_consumer = -1;         // of a reduction
    int next_consumer = -1;        // of a state
    std::vector<int> consumers;    // that read it through maps
    bool is_late_address = false;  // of a load that is not known early, or of a loop's bounds
  };

  // A load that lacks one of the axes is read for all of a mask's rows, which may leave it whole between
  // them.
  struct Share {
    AxisSet axes;
    double share;
  };

  void find_lookups();
  bool reads_small_table(const Value& load) const;

  // Whether a value is computed wherever its user wants it, from its operands there.
  bool is_mapped(int id) const { return graph_.values[id].kind == ValueKind::map || marks_[id].is_lookup; }

  void describe_loops();
  void describe_bounds(int number);
  double positions_in_first(const Loop& loop, const Limit& limit) const;
  double expected_value(int id) const;
  void find_expected_shares();
  double expected_share(AxisSet axes, AxisSet along = ~AxisSet{0}) const;

  // feature_consumers.cpp
  std::vector<int> sources_of(std::vector<int> pending) const;
  void mark_values();
  void find_consumers();
  void find_block_scales();
  void add_consumer(Consumer consumer, const std::vector<int>& operands);
  void add_reader(int id, int consumer);
  bool is_known_early(int load) const;
  bool is_operand_at_fixed_places(int load) const;
  bool has_plain_address(int load) const;
  void find_host(Access& guest) const;

  // feature_unpacking.cpp
  bool absorbs(const Value& user, const Value& arg) const;
  bool is_shifted_power(int id) const;
  bool is_byte(int id) const;
  bool is_bit_field(int id, int depth = kDeepestBitField) const;
  bool is_unpacked(int id) const;

  bool is_small_integer(int id) const { return is_byte(id) || is_unpacked(id); }

  bool fits_half(int id) const;
  void mark_pairs(int id);
  void mark_looked_up_fields(int id, AxisSet axes, int depth = kDeepestBitField);
  void mark_unpacking(int id, AxisSet axes);

  // feature_sites.cpp
  bool is_windowed(int id) const;
  double product_of_extents(AxisSet axes) const;
  Site site_of(int id) const;
  void describe(int id);
  void add_map(int id);
  void add_integer_arithmetic(int id, double instructions);
  void add_paired_arithmetic(int id, double instructions);
  void add_arithmetic(int id, Instructions more);
  void add_lookup(int id);
  void add_load(int id);
  void add_store(int number);
  int scope_of(AxisSet axes) const;
  void add_access(Access access, int buffer);
  void add_sort(int id);
  void add_state(int id);
  double window_bytes(int window) const;
  bool continues_state(int id) const;
  void add_reduction(int id);
  Reduction reduction_of(int id) const;
  void add_sources(Product::Operand& operand, int id, AxisSet axes, std::vector<char>& seen) const;
  int plain_load(int id, Unit unit) const;
  bool is_only_summed(int id, const Product& product) const;
  void take_sides_of_loads(Product& product, AxisSet tiled) const;
  void take_block_scales(Product& product, const ScaledOperands& scaled);
  void add_product(int id);
  int preferred_rows(const Product& product) const;

  Features& features_;
  const KnownSizes& sizes_;
  const TBGraph& graph_;
  const Shape extents_;
  const std::vector<AxisSet> axes_, random_axes_;
  std::vector<Marks> marks_;
  std::map<int, Share> shares_;           // by axis
  std::map<int, ScaledOperands> scaled_;  // of each block-scaled product
  std::vector<char> is_product_;          // of each consumer
  Nest nest_;
  bool exact_ = false;
  std::set<std::pair<int, AxisSet>> operands_;      // with the axes that their product sums
  std::map<std::pair<int, bool>, double> touched_;  // bytes of each buffer: read, and written
};

}  // namespace pysuper
