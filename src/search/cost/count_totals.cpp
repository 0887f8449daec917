// From the work of each scope to that of a block: sums, the merge of stream-K, and round trips.
#include "search/cost/counter.h"
#include "search/schedule/stream_k.h"

namespace pysuper {

void Counter::total() {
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
    if (own.prefetches && !own.has_tma && own.work.tensor_flops) usage_.barriers += own.runs / steps_of(loop);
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
  usage_.shared_bytes = shared_bytes + tma_bytes(tiling_, methods_);
  usage_.longest = longest / usage_.work.instructions;
  count_side_passes();
}

// Every block of a shared tile stores its partial results, and the last loads them all.
void Counter::add_merge(const Device& device) {
  double words = 0, inside = 0, rescaled = 0, registers = 0;
  const auto add = [&](const Reduction& reduction) {
    if (reduction.scope != features_.shareable_loop || !reduction.accumulates) return;
    words += partial_words(elements(reduction.axes));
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
  usage_.registers =
      std::max(usage_.registers, kBaseRegisters + registers + std::min(batch * registers, kMergeBatchWords));
  usage_.footprint += 2 * tiles * parts * inside * kWordBytes;
  usage_.merge_round_trips =
      kTicketRoundTrips + std::ceil(parts / batch) * std::ceil(registers / kMergeBatchWords);
  usage_.scratch_bytes = tiles * (parts * words * kWordBytes + sizeof(std::uint64_t));
  usage_.merge_bytes = parts * inside * kWordBytes;
  if (usage_.schedule.whole) usage_.spared_wave = 1 - std::ceil(tiles * parts / device.sms) / parts;
}

// The prologue, the epilogue and any other pass cannot hide behind the main loop.
void Counter::count_side_passes() {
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
  const Pass& main = *std::ranges::max_element(
      std::span(passes).first(count), {}, [](const Pass& pass) { return pass.sectors + pass.instructions; });
  usage_.side_instructions = usage_.work.instructions - main.instructions;
  usage_.side_round_trips = usage_.round_trips - main.round_trips;
}

double Counter::round_trips_of(int loop) {
  const Scope& own = scope(loop);
  if (loop < 0) return own.load_depth > 0 && overlaps_a_loop() ? own.load_depth - 1 : own.load_depth;
  if (!own.prefetches) return own.load_depth * own.most_iterations / steps_of(loop) * around(loop).most_runs;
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
bool Counter::overlaps_a_loop() {
  if (loads_apart_ || graph_.loops.empty()) return false;
  const int loop = features_.outer_first.back();
  // A loop that stores comes last. Unless it prefetches, its loads wait for the reductions before it.
  const auto is_its_store = [&](const Access& access) { return access.stores && access.scope == loop; };
  const auto is_outside = [](const Reduction& reduction) { return reduction.scope < 0; };
  const bool waits = !scope(loop).prefetches && std::ranges::any_of(features_.accesses, is_its_store) &&
                     std::ranges::any_of(features_.reductions, is_outside);
  return scope(loop).load_depth && !waits;
}

}  // namespace pysuper
