#include "plait/passes/offers.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/quantized.h"
#include "plait/graph/region.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/statements.h"
#include "plait/graph/tiling.h"

namespace plait::passes {
namespace {

bool can_tile(const Node& node, const Device& device) {
  const auto is_empty = [](const Value* value) { return value->shape().numel() == 0; };
  const Processor& processor = device.info().processor;
  return node.op->tiling_rule() != nullptr && (processor.vector_bytes > 0 || processor.gpu) &&
         !device.info().literal && node.output()->dtype().is_float() && !is_empty(node.output()) &&
         std::ranges::none_of(node.inputs, is_empty) && node.op->tiling_rule()(node).has_value();
}

bool holds_packed(const Node& node) {
  const auto is_packed = [](const Value* value) { return value->dtype().is_packed(); };
  return std::ranges::any_of(node.inputs, is_packed) ||
         std::ranges::any_of(node.outputs, is_packed);
}

// A library would need the floats stored, so a template runs such a product where one can.
bool multiplies_codes(const Node& node) {
  return node.is("MatMul") && std::ranges::any_of(node.inputs, [](const Value* input) {
           return dequantizer_of(*input) != nullptr;
         });
}

// All that a device can see of the node, but for where it came from.
std::string question(const Node& node) {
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

// A node whose results have no size yet, or that works on packed elements, is offered only in
// parts.
bool is_offered(const Node& node) {
  return !must_unpack(node) && (!node.op->finds_sizes() || node.op->is_measuring());
}

// "vulkan:0" is "vulkan". A pin may come from a file, so it never loads a plugin.
bool is_other_name(const std::string& name, const Target& target) {
  const auto plugin_of = [](std::string_view device) { return device.substr(0, device.find(':')); };
  try {
    return plugin_of(name) == plugin_of(target.name) && &open_device(name) == target.device;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDevice) throw;
    return false;
  }
}

}  // namespace

bool must_unpack(const Node& node) { return !node.op->is_taking_packed() && holds_packed(node); }

std::optional<int> pinned_target(const Node& node, Targets targets) {
  if (node.device.empty()) return std::nullopt;
  auto found = std::ranges::find(targets, node.device, &Target::name);
  if (found == targets.end()) {
    found = std::ranges::find_if(
        targets, [&](const Target& target) { return is_other_name(node.device, target); });
  }
  if (found != targets.end()) return static_cast<int>(found - targets.begin());
  if (std::ranges::all_of(targets, [](const Target& one) { return one.device->info().literal; }))
    return std::nullopt;
  fail(ErrorKind::kDevice, with_origin(node.origin, node.source->function_name()),
       ": it is pinned to ", quote(node.device), ", which is not among the session's devices: ",
       join(targets, ", ", [](const Target& target) { return target.name; }));
}

void check_pins(const Graph& graph, Targets targets) {
  for (const Graph* part : with_subgraphs(graph)) {
    for (const Node& node : part->nodes()) pinned_target(node, targets);
  }
}

Placement Offers::place(const Node& node) {
  const std::optional<int> pin = pinned_target(node, targets_);
  // It runs on the host, and its bodies are placed as graphs of their own.
  if (node.op->control() != Control::kNone) return {.device = pin.value_or(0)};
  if (must_unpack(node)) return {};
  Answers& answers = answers_for(node);
  const int first = pin.value_or(0), end = pin ? *pin + 1 : static_cast<int>(targets_.size());
  for (int device = first; device < end && is_offered(node); ++device) {
    Placement placement = ask(node, device, answers).placement;
    if (placement.device < 0) continue;
    // A library is not worth a trip to another memory.
    for (int earlier = first; earlier < device; ++earlier) {
      if (memory_of(targets_, earlier) != memory_of(targets_, device) &&
          runs_expanded(node, earlier, answers))
        return {};
    }
    if (pin) {
      placement.why = "it is pinned there";
    } else if (device > 0) {
      placement.why = cat(node.op->name(), " cannot run on ", refusals(0, device, answers));
    }
    return placement;
  }
  if (node.op->decomposition()) return {};
  const bool is_part =
      node.source != node.op && node.source->function_name() != node.op->function_name();
  fail(ErrorKind::kUnsupported, with_origin(node.origin, node.op->function_name()), " giving ",
       node.output()->type, " cannot run on ", refusals(first, end, answers),
       pin ? ", to which it is pinned" : "",
       is_part ? cat("; it is part of ", node.source->function_name()) : "");
}

Placement Offers::place_in(const Node& node, int memory) {
  Answers& answers = answers_for(node);
  for (int device = 0; std::cmp_less(device, targets_.size()); ++device) {
    if (memory_of(targets_, device) != memory) continue;
    if (const Placement& placement = ask(node, device, answers).placement; placement.device >= 0)
      return placement;
  }
  return {};
}

Offers::Answers& Offers::answers_for(const Node& node) {
  return answers_.try_emplace(question(node), targets_.size()).first->second;
}

Offers::Answer& Offers::ask(const Node& node, int device, Answers& answers) const {
  std::optional<Answer>& answer = answers[device];
  if (answer) return *answer;
  const Device& asked = *targets_[device].device;
  const Claim claim = asked.claim(*extract_region(std::array{&node}, KeepConstants::kAll).graph);
  // A reshape shares its operand's memory, so no library runs it.
  if (claim.kind != Claim::Kind::kNone && node.op->is_keeping_bytes())
    return answer.emplace(Placement{device});
  const bool library =
      claim.kind == Claim::Kind::kLibrary && !(multiplies_codes(node) && can_tile(node, asked));
  const bool generated = claim.kind != Claim::Kind::kNone && !library;
  const bool tiled = generated && can_tile(node, asked);
  const bool is_primitive =
      (node.op->element_rule() || node.op->loops_rule()) && !node.op->decomposition();
  if (!library && !tiled && !(generated && is_primitive))
    return answer.emplace(Placement(), claim.reason);
  const bool channels_last = (tiled || (library && claim.channels_last)) &&
                             node.op->find_attribute("channels_last") != nullptr;
  return answer.emplace(Placement{device, library, channels_last, tiled});
}

bool Offers::runs_expanded(const Node& node, int device, Answers& answers) const {
  if (!node.op->decomposition()) return false;
  std::optional<bool>& runs = ask(node, device, answers).runs_expanded;
  if (runs) return *runs;
  try {
    partition(*extract_region(std::array{&node}, KeepConstants::kAll).graph,
              targets_.subspan(device, 1));
    return runs.emplace(true);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    return runs.emplace(false);
  }
}

std::string Offers::refusals(int first, int end, const Answers& answers) const {
  std::vector<std::string> each;
  for (int device = first; device < end; ++device) {
    const std::string reason = answers[device] ? answers[device]->refusal : "";
    each.push_back(targets_[device].name + (reason.empty() ? "" : " (" + reason + ")"));
  }
  return join(each, " or ");
}

}  // namespace plait::passes
