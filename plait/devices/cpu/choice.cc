#include "plait/devices/cpu/choice.h"

#include <algorithm>

#include "plait/graph/op.h"

namespace plait::cpu {

Choice choose_method(const Graph& region, const Target& target) {
  const auto anchor = std::ranges::find_if(
      region.nodes(), [](const Node& node) { return node.is("MatMul") || node.is("Conv"); });
  if (anchor == region.nodes().end()) return {false, ""};
  const DType dtype = anchor->output()->dtype();
  if ((dtype == DType::kBFloat16 && target.has("amx-bf16")) ||
      (dtype == DType::kFloat16 && target.has("amx-fp16")))
    return {true, "oneDNN has the processor's matrix instructions for this dtype"};
  return {false, "it is as fast as oneDNN here, and fuses more"};
}

}  // namespace plait::cpu
