#include "search/partition/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"

namespace pysuper {
namespace {

class Assembler {
 public:
  Assembler(const ScopedGraph& scoped, const FusionRoots& roots)
      : scoped_(scoped), graph_(scoped.graph), roots_(roots) {}

  Plan run(const std::vector<ChosenPiece>& pieces) {
    for (int id : graph_.inputs()) readable_[id] = add_slot(buffer_of(graph_.node(id)), "input", id);
    for (int id : constants_of(pieces)) readable_[id] = add_slot(buffer_of(graph_.node(id)), "constant", id);
    first_output_ = plan_.slots.size();
    for (size_t output = 0; output < graph_.outputs().size(); ++output)
      add_slot(graph_.output_buffers()[output], "output", graph_.outputs()[output]);
    for (size_t output = 0; output < graph_.outputs().size(); ++output) {
      const int memory = graph_.memory_of(graph_.outputs()[output]);
      if (graph_.node(memory).kind == NodeKind::empty) readable_[memory] = first_output_ + output;
    }
    for (const ChosenPiece& chosen : pieces) add_step(chosen);
    for (Step& step : plan_.steps) {
      if (!is_external(step.composite)) continue;
      const Composite& composite = scoped_.composites[step.composite];
      for (int id : composite.inputs) step.edge.push_back(readable_.at(id));
      for (int id : composite.outputs) step.edge.push_back(readable_.at(id));
    }
    return std::move(plan_);
  }

 private:
  bool is_external(int scope) const { return scope != kNoScope && scoped_.composites[scope].is_external; }

  std::set<int> constants_of(const std::vector<ChosenPiece>& pieces) const {
    std::set<int> read;
    for (const ChosenPiece& chosen : pieces) {
      read.insert(chosen.piece.sources.begin(), chosen.piece.sources.end());
      if (!is_external(chosen.scope)) continue;
      read.insert(scoped_.composites[chosen.scope].inputs.begin(),
                  scoped_.composites[chosen.scope].inputs.end());
    }
    std::erase_if(read, [&](int id) { return graph_.node(id).kind != NodeKind::array; });
    return read;
  }

  int add_slot(Buffer buffer, const char* role, int node) {
    if (buffer.name.empty()) buffer.name = role;
    while (!names_.insert(buffer.name).second) buffer.name += text("_", plan_.slots.size());
    plan_.slots.push_back({std::move(buffer), role, node < 0 ? node : scoped_.origin[node]});
    return plan_.slots.size() - 1;
  }

  void add_step(const ChosenPiece& chosen) {
    Step& step = plan_.steps.emplace_back(Step{.stage = chosen.stage, .composite = chosen.scope});
    std::vector<int>& bindings = step.bindings;
    for (int id : chosen.piece.sources) {
      if (graph_.node(id).kind == NodeKind::empty && !readable_.contains(id))
        readable_[id] = add_slot(buffer_of(graph_.node(id)), "workspace", id);
      bindings.push_back(readable_.at(id));
      step.reads.push_back(scoped_.origin[id]);
    }
    for (const auto [number, output] : chosen.piece.results) {
      const FusionRoot& root = roots_[number];
      step.makes.push_back(scoped_.origin[root.node]);
      if (graph_.node(root.node).kind == NodeKind::update) {
        readable_[root.node] = readable_.at(graph_.memory_of(root.node));
        for (int each : root.outputs) {
          if (first_output_ + each != readable_[root.node])
            plan_.slots[first_output_ + each].same_as = readable_[root.node];
        }
        continue;
      }
      bindings.push_back(output < 0 ? add_slot(root.stored, "workspace", root.node) : first_output_ + output);
      if (root.shared && output == root.serving) readable_[root.node] = bindings.back();
    }
    while (bindings.size() < chosen.buffers->size())
      bindings.push_back(add_slot((*chosen.buffers)[bindings.size()], "workspace", -1));
  }

  const ScopedGraph& scoped_;
  const KNGraph& graph_;
  const FusionRoots& roots_;
  Plan plan_;
  std::set<std::string> names_;
  std::map<int, int> readable_;  // the slot from which a stage reads each node
  int first_output_ = 0;
};

}  // namespace

Plan assemble(const ScopedGraph& scoped, const FusionRoots& roots, const std::vector<ChosenPiece>& pieces) {
  return Assembler(scoped, roots).run(pieces);
}

}  // namespace pysuper
