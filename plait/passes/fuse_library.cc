#include <algorithm>

#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/passes/fuse.h"

namespace plait::passes {
namespace {

// Bounds the offers for one group, each of which takes time in its size.
constexpr size_t kMostNodes = 32;

// Adds `node` to the group, if the device takes the larger region.
bool try_adding(Group& group, const Node* node, const Device& device) {
  if (group.nodes.size() >= kMostNodes) return false;
  std::vector<const Node*> nodes = group.nodes;
  nodes.insert(std::ranges::upper_bound(nodes, node->id, {}, &Node::id), node);
  Claim claim = device.claim(*extract_region(nodes, KeepConstants::kAll).graph);
  if (claim.kind != Claim::Kind::kLibrary) return false;
  group.nodes = std::move(nodes);
  group.claim = std::move(claim);
  return true;
}

}  // namespace

std::vector<Group> grow_library_groups(const Graph& graph, Targets targets,
                                       const Versions& versions) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<const Node*> last_user(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) last_user[input->id] = &node;
  }

  std::vector<Group> groups;
  std::vector<bool> taken(graph.nodes().size());
  for (const Node& anchor : graph.nodes()) {
    if (!anchor.placement.library || taken[anchor.id]) continue;
    const Device& device = *targets[anchor.placement.device].device;
    Group& group = groups.emplace_back();
    group.device = anchor.placement.device;
    const bool claimed = try_adding(group, &anchor, device);
    PLAIT_CHECK(claimed, targets[group.device].name, " claimed ", anchor.op->name(),
                " and then refused it");
    if (device.info().literal || anchor.op->is_internal()) continue;

    const auto may_come = [&](const Node& node) {
      const int other = node.placement.device;
      return other == group.device ||
             (node.device.empty() && memory_of(targets, other) == memory_of(targets, group.device));
    };
    const auto available = [&](const Node* node) {
      return node != nullptr && !taken[node->id] && may_come(*node) && !node->placement.library &&
             !node->op->is_internal() && node->op->control() == Control::kNone &&
             !node->op->finds_sizes() && node->outputs.size() == 1;
    };
    int deadline = versions.deadline(anchor);
    const bool may_grow = anchor.outputs.size() == 1 && !anchor.op->finds_sizes();
    for (const Value* result = anchor.output(); may_grow && uses[result->id] == 1;) {
      const Node* user = last_user[result->id];
      if (!available(user) || user->id > deadline || !try_adding(group, user, device)) break;
      taken[user->id] = true;
      deadline = std::min(deadline, versions.deadline(*user));
      result = user->output();
    }
    for (const Value* operand : anchor.inputs) {
      const Node* cast = operand->producer;
      if (available(cast) && uses[operand->id] == 1 &&
          cast->op->scalar_op() == loops::ScalarOp::kCast &&
          group.nodes.back()->id <= versions.deadline(*cast) && try_adding(group, cast, device))
        continue;
      while (available(operand->producer) && versions.is_folded_view(*operand->producer) &&
             (std::ranges::count(group.nodes, operand->producer) > 0 ||
              try_adding(group, operand->producer, device))) {
        operand = operand->producer->inputs.front();
      }
    }
  }
  return groups;
}

}  // namespace plait::passes
