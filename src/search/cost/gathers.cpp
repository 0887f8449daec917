#include "search/cost/gathers.h"

namespace pysuper {
namespace {

// What an integer owes to data.
struct Dependence {
  AxisSet loaded = 0;  // along these it varies with loaded values
  bool has_data = false;
  bool is_chosen = false;  // data chooses between its values
};

}  // namespace

std::vector<AxisSet> random_axes(const TBGraph& graph, const std::vector<AxisSet>& value_axes) {
  std::vector<Dependence> all;
  std::vector<AxisSet> random;
  for (const Value& value : graph.values) {
    const bool selects = value.kind == ValueKind::map && value.op == Op::select;
    Dependence own{.is_chosen = selects && all[value.args[0]].has_data};
    for (size_t at = 0; at < value.args.size(); ++at) {
      const Dependence& arg = all[value.args[at]];
      own.has_data |= arg.has_data;
      own.is_chosen |= arg.is_chosen;
      if (!selects || at > 0) own.loaded |= arg.loaded;
    }
    const bool loads = value.kind == ValueKind::load;
    AxisSet along = 0;
    for (int arg : value.args) along |= value_axes[arg];
    const bool is_probe = loads && own.is_chosen && along & ~own.loaded && !(axes_of(value.index) & ~along);
    random.push_back(is_probe ? own.loaded | axes_of(value.index) : ~AxisSet{0});
    if (value.over || (loads && !graph.buffers[value.buffer].run_time.by_value))
      own = {.loaded = value_axes[all.size()], .has_data = true};
    all.push_back(own);
  }
  return random;
}

}  // namespace pysuper
