// What a library has made ready for one form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "plait/core/processor.h"
#include "plait/devices/common/activation.h"
#include "plait/devices/cuda/work.h"

namespace plait::cuda {

// A plan's words are these addresses. Attention has its query and key in the first two.
enum Slot : uint8_t { kX, kW, kValue, kMask, kBias, kResidual, kY, kWorkspace, kSlotCount };

// Every address is a multiple of the first, and that of the workspace of the second.
inline constexpr uint64_t kOperandAlignment = 16, kWorkspaceAlignment = 256;

// y = activation((product + bias + residual) * scale)
struct Epilogue {
  bool operator==(const Epilogue&) const = default;

  bool bias = false, residual = false;
  float scale = 1;
  common::Activation activation = common::Activation::kNone;
};

// All that a plan depends on, but for the form.
struct Request {
  DType dtype;
  Precision precision;
  Epilogue epilogue;
  bool sizes_vary;  // Other sizes are likely to follow.
};

class Plan : public Work {
 public:
  std::string name;  // For people: "cuDNN's engine 41".
  // Plans with the same text here run the same code. Empty if that cannot be told.
  std::string code;
  size_t workspace_bytes = 0;
};

}  // namespace plait::cuda
