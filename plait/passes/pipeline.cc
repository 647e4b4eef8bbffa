// The passes, in order.
#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/verifier.h"
#include "plait/passes/lower.h"
#include "plait/passes/schedule_kernels.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

bool is_verifying() {
  const char* setting = std::getenv("PLAIT_VERIFY");  // NOLINT(concurrency-mt-unsafe)
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

bool are_literal(Targets targets) {
  return std::ranges::all_of(targets,
                             [](const Target& target) { return target.device->info().literal; });
}

GraphPtr verified(GraphPtr graph) {
  if (is_verifying()) verify_nodes(*graph);
  return graph;
}

template <typename Test>
bool any_node(const Graph& graph, Test test) {
  return std::ranges::any_of(graph.nodes(), test);
}

// Gives a graph with every node placed, in which each write can happen in place.
Body optimize(Body source, Targets targets) {
  GraphPtr graph;
  const auto then = [&](GraphPtr next) { graph = verified(std::move(next)); };
  // Tells whether some composite had to expand.
  const auto then_partition = [&] {
    if (place_nodes(*graph, targets)) return false;
    then(partition(*graph, targets));
    return true;
  };
  then(are_literal(targets) ? partition(*source, targets) : simplify(*source));
  source = nullptr;
  if (are_literal(targets)) {
    then(remove_dead_code(*graph));
  } else {
    if (any_node(*graph, [](const Node& node) { return node.is("Softmax"); }))
      then(recognize_attention(*graph));
    if (then_partition()) {
      then(simplify(*graph));
      then_partition();
    }
    if (any_node(*graph, [](const Node& node) { return node.is("IndexSelect"); })) {
      then(compose_gathers(*graph));
      then_partition();
    }
    settle_nodes(*graph, targets, true);
    if (any_node(*graph, [](const Node& node) { return node.placement.channels_last; })) {
      then(choose_layouts(*graph));
      then(simplify(*graph));
      then_partition();
      settle_nodes(*graph, targets, true);
    }
  }
  if (any_node(*graph,
               [](const Node& node) { return node.op->control() == Control::kConditional; }))
    then(simplify_branches(*graph));
  if (has_writes(*graph)) {
    if (any_node(*graph, [](const Node& node) { return node.is("Clone"); }))
      then(drop_needless_clones(*graph));
    then(merge_overwrites(*graph));
    then(anchor_updates(*graph));
  }
  if (any_node(*graph, [](const Node& node) { return node.is("Concat"); }))
    then(split_concats(*graph));
  then(order_writes(*graph));
  then_partition();
  settle_nodes(*graph, targets, false);
  return graph;
}

void refuse_forced_copies(const Plan& plan) {
  for (const Step& step : plan.steps) {
    if (!step.forced || !is_users_write(step.provenance)) continue;
    fail(ErrorKind::kValue, "require_inplace: ", step.provenance.source->function_name(),
         " needs a copy of ", plan.values[step.outputs.front()].type, ": ", step.reason);
  }
}

// Index maps that were composed may outgrow the limit on expressions, where each alone would not.
void stop_fusing(const Error& error, int& depth) {
  if (error.kind() != ErrorKind::kValue || std::exchange(depth, 0) == 0) throw Error(error);
}

Plan plan_pure(Body graph, const FoundSizes& found, Targets targets, const CompileOptions& options,
               int fusion_depth) {
  graph = optimize(std::move(graph), targets);
  Plan plan;
  std::vector<Group> groups;
  for (int depth = fusion_depth;;) {
    try {
      groups = fuse(*graph, targets, depth);
      plan = lower(*graph, groups);
      const GraphPtr separated = separate_hazards(*graph, groups, plan);
      if (separated == nullptr) break;
      const GraphPtr placed = verified(partition(*separated, targets));
      settle_nodes(*placed, targets, false);
      graph = placed;
    } catch (const Error& error) {
      stop_fusing(error, depth);
    }
  }
  if (options.require_inplace) refuse_forced_copies(plan);
  plan_bodies(plan, groups, found, [&](Body body) {
    return plan_pure(std::move(body), found, targets, options, fusion_depth);
  });
  return plan;
}

// Puts the steps in order and the values in memory, from the innermost body out.
void arrange(Plan& plan, const FoundSizes& found, const CompileOptions& options) {
  for (Step& step : plan.steps) {
    for (Plan& body : step.bodies) arrange(body, found, options);
  }
  adopt_bodies(plan, found);
  if (options.reuse_memory) forward_results(plan);
  schedule(plan);
  if (options.reuse_memory) reuse_memory(plan);
  place(plan, options.reuse_memory);
}

Plan plan_source(const Graph& source, Targets targets, const CompileOptions& options,
                 int fusion_depth) {
  const OnDevice unpinned(nullptr);
  check_pins(source, targets);
  GraphPtr graph;
  const auto current = [&]() -> const Graph& { return graph != nullptr ? *graph : source; };
  if (source.depth() > 0) graph = verified(inline_calls(source));
  if (options.ones && !are_literal(targets)) graph = verified(specialize(current(), *options.ones));
  graph = verified(functionalize(current()));
  const FoundSizes found(*graph);
  Plan plan = plan_pure(std::move(graph), found, targets, options, fusion_depth);
  add_transfers(plan, targets);
  arrange(plan, found, options);
  return plan;
}

}  // namespace

Plan plan_portable(const Graph& source, Targets targets, const CompileOptions& options) {
  return plan_source(source, targets, options, kFusionDepth);
}

Plan compile(const Graph& source, Targets targets, const CompileOptions& options) {
  for (int depth = kFusionDepth;;) {
    Plan plan = plan_source(source, targets, options, depth);
    check_plan(plan, targets);
    try {
      schedule_kernels(plan, targets, is_verifying());
      return plan;
    } catch (const Error& error) {
      stop_fusing(error, depth);
    }
  }
}

}  // namespace plait::passes
