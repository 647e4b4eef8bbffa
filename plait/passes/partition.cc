#include <algorithm>
#include <array>
#include <string>
#include <unordered_map>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/quantized.h"
#include "plait/graph/region.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/tiling.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

bool can_tile(const Node& node, const Device& device) {
  const auto is_empty = [](const Value* value) { return value->shape().numel() == 0; };
  return node.op->tiling_rule() != nullptr && device.info().processor.vector_bytes > 0 &&
         !device.info().literal && node.output()->dtype().is_float() && !is_empty(node.output()) &&
         std::ranges::none_of(node.inputs, is_empty) && node.op->tiling_rule()(node).has_value();
}

bool holds_packed(const Node& node) {
  const auto is_packed = [](const Value* value) { return value->dtype().is_packed(); };
  return std::ranges::any_of(node.inputs, is_packed) ||
         std::ranges::any_of(node.outputs, is_packed);
}

bool must_unpack(const Node& node) { return !node.op->is_taking_packed() && holds_packed(node); }

// The node in plain dtypes, between casts. Those fuse, so nothing is stored unpacked for them.
std::vector<Tensor> run_unpacked(const Node& node, std::vector<Tensor> operands) {
  for (Tensor& operand : operands) {
    if (operand.dtype().is_packed()) operand = ops::cast(operand, operand.dtype().arithmetic());
  }
  Attributes attributes = node.attributes;
  for (auto& [name, value] : attributes) {
    if (auto* dtype = std::get_if<DType>(&value); dtype != nullptr && dtype->is_packed())
      *dtype = dtype->arithmetic();
  }
  std::vector<Tensor> results = record(*node.op, operands, std::move(attributes));
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = node.outputs[i]->dtype();
    if (results[i].dtype() == dtype) continue;
    if (node.op->is_picking_extremes())
      results[i] = ops::clip(results[i], Scalar::lowest(dtype), Scalar::highest(dtype));
    results[i] = ops::cast(results[i], dtype);
  }
  return results;
}

// A library would need the floats stored, so a template runs such a product where one can.
bool multiplies_codes(const Node& node) {
  return node.is("MatMul") && std::ranges::any_of(node.inputs, [](const Value* input) {
           return dequantizer_of(*input) != nullptr;
         });
}

// With a device of -1 if none claims the node, and then `reasons` has their answers.
Placement offer(const Node& node, Targets targets, std::vector<std::string>& reasons) {
  if (node.op->control() != Control::kNone) return {.device = 0};  // It runs on the host.
  if (must_unpack(node)) return {};
  if (node.op->finds_sizes() && !node.op->is_measuring())
    return {};  // Its results have no size yet.
  const Region region = extract_region(std::array{&node}, KeepConstants::kAll);
  for (size_t i = 0; i < targets.size(); ++i) {
    const Claim claim = targets[i].device->claim(*region.graph);
    // A reshape shares its operand's memory, so no library runs it.
    if (claim.kind != Claim::Kind::kNone && node.op->is_keeping_bytes())
      return {static_cast<int>(i)};
    const bool library = claim.kind == Claim::Kind::kLibrary &&
                         !(multiplies_codes(node) && can_tile(node, *targets[i].device));
    const bool generated = claim.kind != Claim::Kind::kNone && !library;
    const bool tiled = generated && can_tile(node, *targets[i].device);
    const bool is_primitive =
        (node.op->element_rule() || node.op->loops_rule()) && !node.op->decomposition();
    if (library || tiled || (generated && is_primitive)) {
      const bool channels_last = (tiled || (library && claim.channels_last)) &&
                                 node.op->find_attribute("channels_last") != nullptr;
      return {static_cast<int>(i), library, channels_last, tiled};
    }
    reasons.push_back(targets[i].name + (claim.reason.empty() ? "" : " (" + claim.reason + ")"));
  }
  return {};
}

bool is_placed(const Node& node) { return node.placement.device >= 0; }

// The answers for the nodes of one graph. Large graphs repeat themselves, so each question is put
// to the devices once.
class Offers {
 public:
  explicit Offers(Targets targets) : targets_(targets) {}

  Placement place(const Node& node) {
    if (is_placed(node)) return node.placement;
    const auto [entry, added] = answers_.try_emplace(question(node));
    std::vector<std::string> reasons;
    if (added) entry->second = offer(node, targets_, reasons);
    if (entry->second.device < 0 && !node.op->decomposition() && !must_unpack(node)) {
      fail(ErrorKind::kUnsupported, with_origin(node.origin, node.op->function_name()), " giving ",
           node.output()->type, " cannot run on ", join(reasons, " or "));
    }
    return entry->second;
  }

 private:
  // All that a device can see of the node, but for where it came from.
  static std::string question(const Node& node) {
    constexpr size_t kMostOperands = 16;  // Finding those that repeat takes quadratic time.
    if (node.inputs.size() > kMostOperands) return std::to_string(node.id);
    std::string text = node.op->name() + (multiplies_codes(node) ? " of codes" : "");
    for (const Value* input : node.inputs) {
      text += ' ';
      text += std::to_string(std::ranges::find(node.inputs, input) - node.inputs.begin());
      text += input->is_constant() ? '#' + std::to_string(input->id)
                                   : input->dtype().short_name() + to_string(input->shape());
    }
    for (const auto& [name, value] : node.attributes) text += ' ' + to_string(value);
    return text;
  }

  Targets targets_;
  std::unordered_map<std::string, Placement> answers_;
};

// Places what it can and expands the rest by one level.
GraphPtr place_or_expand(const Graph& graph, Targets targets) {
  Offers offers(targets);
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (const Placement placement = offers.place(node); placement.device >= 0) {
      rewriter.copy(node);
      rewriter.graph().set_placement(rewriter.graph().nodes().back(), placement);
    } else {
      const std::vector<Tensor> results =
          must_unpack(node) ? run_unpacked(node, rewriter.operands(node))
                            : node.op->decomposition()(
                                  {rewriter.operands(node), node.attributes, node.output()->type});
      PLAIT_CHECK(results.size() == node.outputs.size(), node.op->name());
      for (size_t i = 0; i < results.size(); ++i) rewriter.map(node.outputs[i], results[i]);
    }
  });
}

}  // namespace

bool place_nodes(Graph& graph, Targets targets) {
  Offers offers(targets);
  for (const Node& node : graph.nodes()) {
    if (!is_placed(node)) graph.set_placement(node, offers.place(node));
  }
  return std::ranges::all_of(graph.nodes(), is_placed);
}

GraphPtr partition(const Graph& graph, Targets targets) {
  GraphPtr result = place_or_expand(graph, targets);
  while (!place_nodes(*result, targets)) result = place_or_expand(*result, targets);
  return result;
}

}  // namespace plait::passes
