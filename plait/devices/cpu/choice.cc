#include "plait/devices/cpu/choice.h"

#include <algorithm>

#include "plait/graph/op.h"

namespace plait::cpu {
namespace {

// A product of this few rows waits for its weights, however it multiplies.
constexpr int64_t kFewRows = 4;
// A template's threads share out results, and this many make only a tile or two.
constexpr int64_t kSmallResult = 512, kLongSum = 8192;

bool leaves_lanes_idle(const Node& convolution) {
  constexpr int64_t kFewChannels = 4, kManyChannels = 16;
  const Shape& weights = convolution.inputs[1]->shape();
  if (convolution.attributes.get<int64_t>("groups") > 1)
    return weights[1] == 1 && provably_at_most(weights[0], kFewChannels);
  return weights[0] == 1 && provably_at_most(kManyChannels, weights[1]);
}

}  // namespace

Choice choose_method(const Graph& region, const Target& target) {
  const auto anchor = std::ranges::find_if(
      region.nodes(), [](const Node& node) { return node.is("MatMul") || node.is("Conv"); });
  if (anchor == region.nodes().end()) return {false, ""};
  const DType dtype = anchor->output()->dtype();
  if ((dtype == DType::kBFloat16 && target.has("amx-bf16")) ||
      (dtype == DType::kFloat16 && target.has("amx-fp16")))
    return {true, "oneDNN has the processor's matrix instructions for this dtype"};
  const Shape &weights = anchor->inputs[1]->shape(), &result = anchor->output()->shape();
  const bool is_product = anchor->is("MatMul");
  const bool has_few_rows = is_product && provably_at_most(result[result.size() - 2], kFewRows) &&
                            provably_at_most(result.slice(0, result.rank() - 2).numel(), 1);
  if (dtype == DType::kBFloat16 && target.has("avx512bf16") && !has_few_rows)
    return {true, "oneDNN multiplies pairs of this dtype in one instruction"};
  if (is_product && dtype == DType::kFloat32 && result.back() != 1 &&
      provably_at_most(result.numel(), kSmallResult) &&
      provably_at_most(kLongSum, weights[weights.size() - 2]))
    return {true, "oneDNN shares out a long sum that has few results"};
  if (!is_product && dtype == DType::kFloat32 && leaves_lanes_idle(*anchor))
    return {true, "its few output channels would leave most of a tile's lanes idle"};
  return {false, "generated code is as fast as oneDNN here, and fuses more"};
}

}  // namespace plait::cpu
