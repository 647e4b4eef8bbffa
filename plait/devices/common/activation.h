// Tells the activations that libraries have from the elementwise ops that spell them.
#pragma once

#include <cstdint>
#include <numbers>
#include <optional>
#include <span>

#include "plait/graph/graph.h"

namespace plait::common {

enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };

// GELU is `x * (1 + tanh(kGeluLinear * x + kGeluCubic * x^3)) / 2` in that form.
inline constexpr double kGeluLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = kGeluLinear * 0.044715;

// What the last of `nodes` is as a function of `x`, however that is arranged. They are in program
// order, and use only `x`, each other and constants.
std::optional<Activation> recognize_activation(const Value& x, std::span<const Node* const> nodes);

}  // namespace plait::common
