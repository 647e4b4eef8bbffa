// Weights of a few bits: integer codes, and a scale for each group of neighbours along one axis.
//
// The parts are ordinary tensors. A product whose right operand is a `dequantize` reads the codes
// themselves, so the floats never exist. docs/quantization.md has the rules.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/ops/arguments.h"

namespace plait::ops {

inline constexpr int64_t kDefaultGroupSize = 32;

// It stands for `(codes - zero_points) * scales`.
struct Quantized {
  Tensor codes;
  // Of the rank of `codes`. Along `axis` it has an element for each group, and along each other
  // axis the extent of `codes` or 1.
  Tensor scales;
  Tensor zero_points{};  // In the shape of `scales`. If undefined, they are 0.
  // The last group may be short. With 0, the whole axis is one group.
  int64_t group_size = kDefaultGroupSize;
  // By default the one that `x @ w` sums over: the last but one, or a vector's only.
  std::optional<int64_t> axis{};
};

// Gives codes of 2 to 8 bits: signed if `symmetric`, and else unsigned, with zero points.
Quantized quantize(const Operand& x, int64_t bits = 4, int64_t group_size = kDefaultGroupSize,
                   std::optional<int64_t> axis = {}, bool symmetric = true);
// In the dtype of the scales.
Tensor dequantize(const Quantized& weights);
// `matmul(x, dequantize(weights))` as one op, which stores no floats even when it runs at once.
Tensor quantized_matmul(const Operand& x, const Quantized& weights);

}  // namespace plait::ops
