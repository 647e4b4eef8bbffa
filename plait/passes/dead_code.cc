#include <algorithm>
#include <ranges>

#include "plait/graph/data_sizes.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"

namespace plait::passes {

GraphPtr remove_dead_code(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  const auto is_live = [&](const Node& node) {
    return node.speaks ||
           std::ranges::any_of(node.outputs, [&](const Value* value) { return needed[value->id]; });
  };
  const std::vector<std::vector<const Node*>> finders = finders_needed(graph);
  for (const Output& output : graph.outputs()) needed[output.value->id] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!is_live(node)) continue;
    for (const Value* input : node.inputs) needed[input->id] = true;
    if (finders.empty()) continue;
    for (const Node* finder : finders[node.id]) needed[finder->output()->id] = true;
  }
  if (std::ranges::all_of(graph.nodes(), is_live) &&
      std::ranges::all_of(graph.constants(), [&](const Value* value) { return needed[value->id]; }))
    return std::const_pointer_cast<Graph>(graph.shared_from_this());
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (is_live(node)) rewriter.copy(node);
  });
}

}  // namespace plait::passes
