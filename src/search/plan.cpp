#include "search/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"

namespace pysuper {

Plan assemble(const KNGraph& graph, const Points& points, const std::vector<ChosenPiece>& pieces) {
  Plan plan;
  std::set<std::string> names;
  const auto add_slot = [&](Buffer buffer, const std::string& name, const char* role, int node) {
    buffer.name = name.empty() ? role : name;
    while (!names.insert(buffer.name).second) buffer.name += text("_", plan.slots.size());
    plan.slots.push_back({std::move(buffer), role, node});
    return int(plan.slots.size() - 1);
  };

  std::map<int, int> readable;  // the slot from which a stage reads each node
  for (int id : graph.inputs())
    readable[id] = add_slot(buffer_of(graph.node(id)), graph.node(id).name, "input", id);
  std::set<int> constants;
  for (const ChosenPiece& chosen : pieces) {
    for (int id : chosen.piece.sources) {
      if (graph.node(id).kind == NodeKind::array) constants.insert(id);
    }
  }
  for (int id : constants)
    readable[id] = add_slot(buffer_of(graph.node(id)), graph.node(id).name, "constant", id);
  const int first_output = plan.slots.size();
  for (int id : graph.outputs()) {
    const Node& node = graph.node(id);
    add_slot({"", node.dtype, node.shape, row_major(node.shape)},
             text("out", plan.slots.size() - first_output), "output", id);
  }

  for (const auto& [piece, stage, buffers] : pieces) {
    std::vector<int> bindings;
    for (int id : piece.sources) bindings.push_back(readable.at(id));
    for (const auto [point, output] : piece.results) {
      const int node = points[point].node;
      bindings.push_back(output >= 0
                             ? first_output + output
                             : add_slot((*buffers)[bindings.size()], text("t", node), "workspace", node));
      if (graph.node(node).kind == NodeKind::update) {
        readable[node] = readable.at(graph.memory_of(node));  // the slot that was just bound is never touched
        for (int each : points[point].outputs) plan.slots[first_output + each].same_as = readable[node];
        continue;
      }
      if (points[point].shared) readable[node] = bindings.back();  // a copy for later stages comes last
    }
    while (bindings.size() < buffers->size()) {
      const Buffer& scratch = (*buffers)[bindings.size()];
      bindings.push_back(add_slot(scratch, scratch.name, "workspace", -1));
    }
    plan.steps.push_back({stage, std::move(bindings)});
  }
  return plan;
}

}  // namespace pysuper
