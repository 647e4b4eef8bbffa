// A branch copies each of its results out. That is needless for one that nothing uses, and for one
// that both branches make by changing parts of the same argument, which can be done in place.
#include <algorithm>
#include <utility>

#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

int patched_argument(const Node& conditional, size_t result);

// The value that `value` is, but for some elements.
const Value* unpatched(const Value* value) {
  while (const Node* node = value->producer) {
    if (node->op->patch_rule() || node->is("Clone")) {
      value = node->inputs.front();
    } else if (const Value* previous = previous_version(value)) {
      value = previous;
    } else if (node->op->control() == Control::kConditional) {
      const int argument = patched_argument(*node, value->id - node->outputs.front()->id);
      if (argument < 0) break;
      value = node->inputs[node->op->first_argument() + argument];
    } else {
      break;
    }
  }
  return value;
}

// The position of the argument that both branches patch to give a result, or -1.
int patched_argument(const Node& conditional, size_t result) {
  Ints arguments;
  for (const Body& branch : bodies_of(conditional.attributes)) {
    const Value* value = branch->outputs()[result].value;
    const Value* origin = unpatched(value);
    if (origin->kind != Value::Kind::kInput || origin->type != value->type) return -1;
    arguments.push_back(origin->id);
  }
  return arguments.front() == arguments.back() ? static_cast<int>(arguments.front()) : -1;
}

struct Result {
  size_t position;
  int argument;  // That it updates, or -1.
};

Body with_results(const Graph& branch, const std::vector<Result>& results) {
  Rewriter rewriter(branch);
  for (const Node& node : branch.nodes()) {
    const OriginScope origin(node);
    rewriter.copy(node);
  }
  for (const auto& [position, argument] : results) {
    Output output = branch.outputs()[position];
    if (argument >= 0) output.target = branch.inputs()[argument];
    rewriter.add_output(output, rewriter[output.value]);
  }
  return rewriter.graph().shared_from_this();
}

void add_conditional(const Node& node, const std::vector<int>& uses, Rewriter& rewriter) {
  const size_t first = node.op->first_argument();
  std::vector<bool> updated(node.inputs.size());
  for (const Tie& tie : ties_of(node)) updated[tie.operand] = true;
  std::vector<Tensor> operands = rewriter.operands(node);
  std::vector<Result> results;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (const int operand = overwritten_operand(node, i); operand >= 0) {
      results.push_back({i, operand - static_cast<int>(first)});
    } else if (uses[node.outputs[i]->id] > 0) {
      const int argument = patched_argument(node, i);
      const bool in_place = argument >= 0 && !updated[first + argument];
      results.push_back({i, in_place ? argument : -1});
      if (!in_place) continue;
      updated[first + argument] = true;
      operands[first + argument] = ops::clone(operands[first + argument]);
    }
  }
  std::ranges::stable_partition(results, [](const Result& result) { return result.argument < 0; });
  Attributes branches = node.attributes;
  for (auto& [name, branch] : branches) branch = with_results(*std::get<Body>(branch), results);
  const std::vector<Tensor> values = record(*node.op, operands, std::move(branches));
  for (size_t i = 0; i < results.size(); ++i)
    rewriter.map(node.outputs[results[i].position], values[i]);
}

}  // namespace

GraphPtr simplify_branches(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (node.op->control() != Control::kConditional) return rewriter.copy(node);
    add_conditional(node, uses, rewriter);
  });
}

}  // namespace plait::passes
