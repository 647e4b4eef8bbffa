// An op reads all its operands before it writes. A kernel that works in place does so only if its
// addresses allow, and otherwise some of its work must be stored first. The cheapest cut is tried
// first, and the pipeline comes back until no hazard is left.
#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "plait/codegen/hazards.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"
#include "plait/passes/lower.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

// An operand of a node, as their two positions.
using Edge = std::pair<int, size_t>;

struct Cut {
  const Node* write;
  bool forced;
};

bool has_hazard(const Step& step, const Node& root) {
  if (!root.op->is_overwriting()) return false;
  if (!step.loops)
    return std::ranges::count(root.inputs, holder_of(root.inputs.front()), holder_of) > 1;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] == step.overwrites.front() &&
        !codegen::can_overwrite(*step.loops, static_cast<int>(i)))
      return true;
  }
  return false;
}

void choose_cuts(const Group& group, std::map<Edge, Cut>& cuts) {
  const Node& root = *group.nodes.back();
  const Value* base = holder_of(root.inputs.front());
  std::unordered_set<const Value*> computed;  // Within the kernel, from the base.
  const auto reads_base = [&](const Value* value) {
    return computed.contains(value) || holder_of(value) == base;
  };
  for (const Node* node : group.nodes) {
    if (std::ranges::any_of(node->inputs, reads_base)) computed.insert(node->output());
  }
  // Cuts below the last nodes that pass `test`, and tells whether there are any.
  const auto cut_below = [&](bool forced, const auto& test) {
    const size_t before = cuts.size();
    std::unordered_set<const Node*> reached = {&root};
    for (const Node* node : std::views::reverse(group.nodes)) {
      for (size_t i = node == &root ? 1 : 0; reached.contains(node) && i < node->inputs.size();
           ++i) {
        const Value* operand = node->inputs[i];
        if (!reads_base(operand)) continue;
        if (test(operand)) {
          cuts[{node->id, i}] = {&root, forced && root.source->effect() == Effect::kWrite};
        } else {
          reached.insert(operand->producer);
        }
      }
    }
    return cuts.size() > before;
  };
  const auto is_inside = [&](const Value* value) {
    return computed.contains(value) && holder_of(value) != base;
  };
  // The result of an ordinary op had memory of its own as written, so storing it is no copy.
  const auto is_ordinary = [&](const Value* value) {
    return is_inside(value) && value->producer->source->effect() == Effect::kPure &&
           !value->producer->op->view_map();
  };
  const double written = root.op->domain(root).extents.numel().estimate();
  const auto is_small = [&](const Value* value) {
    return is_inside(value) && value->shape().numel().estimate() < written;
  };
  if (!cut_below(false, is_ordinary) && !cut_below(true, is_small)) cut_below(true, reads_base);
}

}  // namespace

GraphPtr separate_hazards(const Graph& graph, const std::vector<Group>& groups, const Plan& plan) {
  std::map<Edge, Cut> cuts;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (has_hazard(plan.steps[i], *groups[i].nodes.back())) choose_cuts(groups[i], cuts);
  }
  if (cuts.empty()) return nullptr;

  Rewriter rewriter(graph);
  std::map<std::pair<const Node*, const Value*>, Tensor> stored;
  return rewriter.run([&](const Node& node) {
    std::vector<Tensor> operands = rewriter.operands(node);
    for (auto cut = cuts.lower_bound({node.id, 0});
         cut != cuts.end() && cut->first.first == node.id; ++cut) {
      const auto& [write, forced] = cut->second;
      const size_t position = cut->first.second;
      Tensor& copy = stored[{write, node.inputs[position]}];
      const OriginScope origin(Provenance{write->origin, write->source});
      if (!copy.defined())
        copy = snapshot(operands[position],
                        forced ? describe(*write) + " reads elements that it also overwrites" : "");
      operands[position] = copy;
    }
    rewriter.copy(node, operands);
  });
}

}  // namespace plait::passes
