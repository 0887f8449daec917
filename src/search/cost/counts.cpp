#include "search/cost/counts.h"

#include "search/cost/counter.h"

namespace pysuper {

Usage Counter::run(const Device& device, bool is_alone) {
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

const ThreadLayout* Counter::blocked_layout(int consumer) const {
  const int blocked = consumer < 0 ? -1 : methods_.consumers[consumer].blocked;
  return blocked < 0 ? nullptr : &methods_.layouts[blocked];
}

// Whether two consumers can use the same registers. Those that read a step at a time must run together.
bool Counter::share_registers(int a, int b) const {
  if (blocked_layout(a) || blocked_layout(b)) return blocked_layout(a) == blocked_layout(b);
  return !methods_.reads_steps(a) || !methods_.reads_steps(b) ||
         features_.consumers[a].level == features_.consumers[b].level;
}

// Whether a consumer works in the fragments of a product whose tiles made it exchange rows and columns.
bool Counter::is_swapped(int consumer) const {
  const int number = methods_.consumers[consumer].product;
  return is_in_fragments(consumer) && methods_.products[number].instruction->warps == 1 &&
         methods_.products[number].rows != features_.products[number].preferred_rows;
}

// Whether a tile is the size of a second operand that all the threads write to shared memory.
bool Counter::is_written_operand(int consumer, AxisSet axes) const {
  const int number = methods_.consumers[consumer].product;
  const ProductMethod& method = methods_.products[number];
  return method.writes_second() && methods_.reads_steps(consumer) &&
         tiling_.tiled(axes) == tiling_.tiled(features_.products[number].operands[1 - method.rows].axes);
}

// The elements that each thread holds of a tile with these axes.
double Counter::per_thread(int consumer, AxisSet axes) const {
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
void Counter::shorten(Scope& own, const DataBound& bound) const {
  const std::vector<int>& walked = graph_.loops[bound.loop].axes;
  const double tile = config_.tile[walked[0]];
  const double inner =
      product_over(set_of(walked) & ~bit(walked[0]), [&](int axis) { return tiling_.tiles(axis); });
  const double most = bound.most >= 0 ? bound.most : std::max(2 * bound.expected, kLeastLongestRun);
  double widest = bound.expected + std::sqrt(2 * bound.expected * std::log(elements(bound.axes)));
  if (bound.most >= 0) widest = std::min(widest, most);
  const double ragged = bound.limit.is_bitmap ? 0 : std::min(widest, 0.5);  // of the last tile
  own.most_iterations = std::min(
      own.most_iterations, std::ceil(inner * (bound.limit.is_bitmap ? most / tile : std::ceil(most / tile))));
  own.iterations = std::min(own.iterations, inner * (widest / tile + ragged));
  if (bound.most >= 0) own.iterations = std::min(own.iterations, own.most_iterations);
}

// The iterations of a loop that one tile in shared memory serves.
double Counter::steps_of(int loop) const {
  return loop >= 0 && features_.stepped_axes & bit(graph_.loops[loop].axes[0]) ? config_.steps : 1;
}

void Counter::count_iterations(int loop) {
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

Usage usage_of(const Tiling& tiling, const Methods& methods, const Device& device, bool is_alone) {
  return Counter(tiling, methods).run(device, is_alone);
}

}  // namespace pysuper
