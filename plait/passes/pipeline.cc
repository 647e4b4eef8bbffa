#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "plait/graph/verifier.h"
#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

Plan fuse_and_lower(const Graph& graph, Targets targets) {
  try {
    return lower(graph, fuse(graph, targets), targets);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue) throw;
    // Index maps that were composed have outgrown the limit on expressions. Each alone may not.
    return lower(graph, fuse(graph, targets, 0), targets);
  }
}

}  // namespace

Plan compile(const Graph& source, Targets targets,
             const std::optional<std::vector<Requirement>>& ones) {
  const char* setting = std::getenv("PLAIT_VERIFY");  // NOLINT(concurrency-mt-unsafe)
  const bool verifying = setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
  GraphPtr graph;
  const auto then = [&](GraphPtr next) {
    graph = std::move(next);
    if (verifying) verify_nodes(*graph);
  };

  if (std::ranges::all_of(targets,
                          [](const Target& target) { return target.device->info().literal; })) {
    then(functionalize(source));
  } else {
    if (ones) then(specialize(source, *ones));
    then(functionalize(ones ? *graph : source));
    then(simplify(*graph));
    then(partition(*graph, targets));
    then(simplify(*graph));  // What composites expanded to.
    then(partition(*graph, targets));
    if (std::ranges::any_of(graph->nodes(),
                            [](const Node& node) { return node.placement.channels_last; })) {
      then(choose_layouts(*graph));
      then(simplify(*graph));
    }
  }
  then(isolate_outputs(*graph));
  then(partition(*graph, targets));

  Plan plan = fuse_and_lower(*graph, targets);
  schedule(plan);
  place(plan);
  for (const Step& step : plan.steps) {
    if (verifying && step.loops) loops::verify(*step.loops);
  }
  return plan;
}

}  // namespace plait::passes
