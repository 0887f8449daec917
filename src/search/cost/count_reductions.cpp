// The work of maps, sorts and reductions, and of the meetings of their threads.
#include "search/cost/counter.h"

namespace pysuper {

void Counter::add_arithmetic(const Arithmetic& arithmetic) {
  Work& work = scope(arithmetic.scope).work;
  double each = 0;
  for_each_layout(arithmetic, [&](int consumer) { each += per_thread(consumer, arithmetic.axes) * warps_; });
  work.instructions += each * arithmetic.each.all;
  work.float_instructions += each * arithmetic.each.floats;
  work.integer_instructions += each * arithmetic.each.integers;
  work.special_instructions += each * arithmetic.each.special;
}

double& Counter::pipe_of(const Reduction& reduction, Work& work) const {
  const Value& value = graph_.values[reduction.id];
  const bool compares = value.op == Op::max || value.op == Op::min;
  return compares || !is_float(value.dtype) ? work.integer_instructions : work.float_instructions;
}

// Where the partial results of a reduction's threads meet.
Counter::Scope& Counter::meeting(const Reduction& reduction) {
  return reduction.accumulates && !reduction.followed ? around(reduction.scope) : scope(reduction.scope);
}

// An accumulator outlives its loop, and is still held while the next loop runs.
Counter::Scope& Counter::keeper(const Reduction& reduction) {
  return reduction.accumulates ? around(reduction.scope) : scope(reduction.scope);
}

void Counter::meet_across_lanes(const Reduction& reduction, double results, double lanes) {
  const double steps = results * std::log2(lanes) * warps_;
  meeting(reduction).work.instructions += kShuffleInstructions * steps;
  pipe_of(reduction, meeting(reduction).work) += steps;
}

// Each warp writes its partial results, and each thread then adds up those of its own elements.
void Counter::meet_across_warps(const Reduction& reduction, double results, double warps) {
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
void Counter::add_sort(const Sort& sort) {
  const int bits = std::bit_width(unsigned(elements(sort.over)) - 1);
  const double keys = std::ldexp(elements(sort.axes & ~sort.over), bits);
  const int held = std::min(
      std::ilogb(std::clamp(keys / std::min(threads_, kSchedulers * kLanes), kFewestHeldKeys, kMostHeldKeys)),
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

void Counter::add_reduction(const Reduction& reduction) {
  const AxisSet all = reduction.axes | reduction.over;
  const double terms = per_thread(reduction.consumer, all),
               results = per_thread(reduction.consumer, reduction.axes);
  double lanes = is_swapped(reduction.consumer) ? kFragmentRowLanes : kFragmentColumnLanes,
         warps = warps_along(reduction.over);
  if (const ThreadLayout* layout = blocked_layout(reduction.consumer)) {
    lanes = layout->lanes_along(reduction.over);
    warps = layout->warps_along(reduction.over);
  } else if (!is_in_fragments(reduction.consumer)) {
    const double sharers = std::min(elements(reduction.over), threads_ * results / elements(reduction.axes));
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
  keeper(reduction).registers += is_in_fragments(reduction.consumer) ? results : std::min(terms, 2 * results);
  meet_across_lanes(reduction, results, lanes);
  meet_across_warps(reduction, results, warps);
  if (config_.row_blocks > 1 && reduction.accumulates) meet_across_cluster(reduction, results);
}

// Each thread reads its elements from every block, between two of the cluster's barriers.
void Counter::meet_across_cluster(const Reduction& reduction, double results) {
  Scope& top = scope(-1);
  const double gathered = results * config_.row_blocks * warps_;
  top.work.wavefronts += gathered;
  top.work.instructions += kRemoteReadInstructions * gathered + 2 * kExchangeInstructions * warps_;
  top.shared_bytes += std::max<double>(kWordBytes * elements(reduction.axes), kWavefrontBytes);
}

// Two tiles share their bytes if the windows of one all come before those of the other.
void Counter::add_staged_tiles() {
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
      live += other.first <= tile.first && tile.first <= other.last ? elements(other.axes) * other.bytes : 0;
    most_bytes = std::max(most_bytes, live);
  }
  scope(-1).shared_bytes += most_bytes;
}

}  // namespace pysuper
