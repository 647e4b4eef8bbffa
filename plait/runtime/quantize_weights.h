// Replaces the weights of a graph's products with quantised ones, and measures what that costs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/ops/quantization.h"
#include "plait/runtime/session.h"

namespace plait {

// As for `ops::quantize`. Groups lie along the axis that a product sums over.
struct QuantizeOptions {
  int64_t bits = 4;
  int64_t group_size = ops::kDefaultGroupSize;
  bool symmetric = true;
};

// How far a tensor is from the one that it stands for.
struct Deviation {
  std::string name;
  TensorType type;
  double max_error = 0;
  double rms_error = 0;
  double relative_error = 0;  // The error's root mean square over that of the original.
};

struct QuantizedIr {
  struct Weight : Deviation {
    int64_t axis = 0;
    int64_t bytes_before = 0, bytes_after = 0;
  };
  // A weight that stays as it is.
  struct Kept {
    std::string name;
    TensorType type;
    std::string reason;
  };

  Ir ir;
  std::vector<Weight> weights;
  std::vector<Kept> kept;
  int64_t bytes_before = 0, bytes_after = 0;  // Of all constants and variables.
};

// A *weight* is a float constant, or a variable that the graph does not write, which is an operand
// of a product, at any depth of subgraphs and through transposes and casts. `ir` is unchanged.
QuantizedIr quantize_weights(const Ir& ir, const QuantizeOptions& options = {});

// Runs both graphs on copies of `inputs`, and compares each output of `changed` with `original`'s.
std::vector<Deviation> compare_outputs(const Ir& original, const Ir& changed,
                                       const TensorMap& inputs,
                                       const std::vector<std::string>& devices = {"cpu"},
                                       const SessionOptions& options = {});

}  // namespace plait
