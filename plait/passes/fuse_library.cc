#include <algorithm>
#include <map>
#include <utility>

#include "plait/codegen/tiles/templates.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/graph/tiling.h"
#include "plait/passes/fuse.h"

namespace plait::passes {
namespace {

// Bounds the offers for one group, each of which takes time in its size.
constexpr size_t kMostNodes = 32, kMostInActivation = 16;

// Adds `more` to the group, if the device takes the larger region.
bool try_adding(Group& group, const std::vector<const Node*>& more, const Device& device) {
  if (group.nodes.size() + more.size() > kMostNodes) return false;
  std::vector<const Node*> nodes = group.nodes;
  for (const Node* node : more)
    nodes.insert(std::ranges::upper_bound(nodes, node->id, {}, &Node::id), node);
  Claim claim = device.claim(*extract_region(nodes, KeepConstants::kAll).graph);
  if (claim.kind != Claim::Kind::kLibrary) return false;
  group.nodes = std::move(nodes);
  group.claim = std::move(claim);
  return true;
}

// What a backed group's loops need: their order, and the node that a template can run.
void back_with_loops(Group& group, const Node& anchor) {
  const Node& root = *group.nodes.back();
  group.nest.order = Ints::range(0, root.op->domain(root).extents.rank());
  const std::span after(std::ranges::find(group.nodes, &anchor) + 1, group.nodes.end());
  if (anchor.op->tiling_rule() != nullptr && anchor.op->tiling_rule()(anchor) &&
      (after.empty() || codegen::can_follow(anchor, after)))
    group.anchor = &anchor;
}

}  // namespace

std::vector<Group> grow_library_groups(const Graph& graph, Targets targets,
                                       const Versions& versions) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<std::vector<const Node*>> users(graph.values().size());  // One for each use.
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) users[input->id].push_back(&node);
  }

  std::vector<Group> groups;
  std::vector<bool> taken(graph.nodes().size());
  for (const Node& anchor : graph.nodes()) {
    if (!anchor.placement.library || taken[anchor.id]) continue;
    const Device& device = *targets[anchor.placement.device].device;
    Group& group = groups.emplace_back();
    group.device = anchor.placement.device;
    const bool claimed = try_adding(group, {&anchor}, device);
    PLAIT_CHECK(claimed, targets[group.device].name, " claimed ", anchor.op->name(),
                " and then refused it");
    const bool may_grow = !device.info().literal && !anchor.op->is_internal();

    const auto may_come = [&](const Node& node) {
      const int other = node.placement.device;
      return other == group.device ||
             (node.device.empty() && memory_of(targets, other) == memory_of(targets, group.device));
    };
    const auto available = [&](const Node* node) {
      return may_grow && node != nullptr && !taken[node->id] && may_come(*node) &&
             !node->placement.library && !node->op->is_internal() &&
             node->op->control() == Control::kNone && !node->op->finds_sizes() &&
             node->outputs.size() == 1;
    };
    // An activation may use its operand several times, and make sense only whole. So the nodes
    // that follow are offered whenever the latest one's result is all that is left to use.
    int deadline = versions.deadline(anchor);
    std::vector<const Node*> offered;
    std::map<int, const Node*> waiting;  // By id.
    for (const Node* last = &anchor; last->outputs.size() == 1 && !last->op->finds_sizes();) {
      const std::vector<const Node*>& next = users[last->output()->id];
      if (next.empty() || std::cmp_not_equal(next.size(), uses[last->output()->id])) break;
      for (const Node* user : next) waiting.emplace(user->id, user);
      last = waiting.extract(waiting.begin()).mapped();
      if (!available(last) || last->id > deadline) break;
      deadline = std::min(deadline, versions.deadline(*last));
      offered.push_back(last);
      if (waiting.empty() && try_adding(group, offered, device)) {
        for (const Node* node : std::exchange(offered, {})) taken[node->id] = true;
      } else if (!last->op->is_elementwise() || offered.size() == kMostInActivation) {
        break;
      }
    }
    for (const Value* operand : anchor.inputs) {
      const Node* cast = operand->producer;
      if (available(cast) && uses[operand->id] == 1 &&
          cast->op->scalar_op() == loops::ScalarOp::kCast &&
          group.nodes.back()->id <= versions.deadline(*cast) && try_adding(group, {cast}, device))
        continue;
      while (available(operand->producer) && versions.is_folded_view(*operand->producer) &&
             (std::ranges::count(group.nodes, operand->producer) > 0 ||
              try_adding(group, {operand->producer}, device))) {
        operand = operand->producer->inputs.front();
      }
    }
    if (group.claim.backed) back_with_loops(group, anchor);
  }
  return groups;
}

}  // namespace plait::passes
