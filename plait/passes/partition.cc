#include <algorithm>
#include <array>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

// With a device of -1 if none claims the node, and then `reasons` has their answers.
Placement offer(const Node& node, Targets targets, std::vector<std::string>& reasons) {
  if (node.op->control() != Control::kNone) return {.device = 0};  // It runs on the host.
  const Region region = extract_region(std::array{&node}, KeepConstants::kAll);
  for (size_t i = 0; i < targets.size(); ++i) {
    const Claim claim = targets[i].device->claim(*region.graph);
    // A reshape shares its operand's memory, so no library runs it.
    if (claim.kind != Claim::Kind::kNone && node.op->is_keeping_bytes())
      return {static_cast<int>(i)};
    const bool library = claim.kind == Claim::Kind::kLibrary;
    if (library || (claim.kind == Claim::Kind::kGenerated && node.op->element_rule())) {
      return {
          static_cast<int>(i), library,
          library && claim.channels_last && node.op->find_attribute("channels_last") != nullptr};
    }
    reasons.push_back(targets[i].name + (claim.reason.empty() ? "" : " (" + claim.reason + ")"));
  }
  return {};
}

bool is_placed(const Node& node) { return node.placement.device >= 0; }

// Places what it can and expands the rest by one level.
GraphPtr place_or_expand(const Graph& graph, Targets targets) {
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    std::vector<std::string> reasons;
    const Placement placement = is_placed(node) ? node.placement : offer(node, targets, reasons);
    if (placement.device >= 0) {
      rewriter.copy(node);
      rewriter.graph().set_placement(rewriter.graph().nodes().back(), placement);
    } else if (const OpDef::Decomposition& decompose = node.op->decomposition()) {
      rewriter.map(node.output(),
                   decompose({rewriter.operands(node), node.attributes, node.output()->type}));
    } else {
      fail(ErrorKind::kUnsupported, with_origin(node.origin, node.op->function_name()), " giving ",
           node.output()->type, " cannot run on ", join(reasons, " or "));
    }
  });
}

}  // namespace

GraphPtr partition(const Graph& graph, Targets targets) {
  GraphPtr result = place_or_expand(graph, targets);
  while (!std::ranges::all_of(result->nodes(), is_placed))
    result = place_or_expand(*result, targets);
  return result;
}

}  // namespace plait::passes
