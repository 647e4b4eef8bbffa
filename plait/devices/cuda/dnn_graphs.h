// Convolutions and attention as cuDNN's operations. Its engines know these very patterns.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "plait/devices/cuda/dnn_api.h"
#include "plait/devices/cuda/forms.h"
#include "plait/devices/cuda/plan.h"

namespace plait::cuda::dnn {

struct Operations {
  std::vector<Descriptor> list;
  // By the tensors' ids: those in the device's memory, and the numbers that the host passes.
  std::vector<std::pair<int64_t, Slot>> slots;
  std::vector<std::pair<int64_t, float>> numbers;
};

// The epilogue may have no scale, and no activation but a ReLU.
Operations operations_for(const Convolution& form, const Request& request);
Operations operations_for(const Attention& form, const Request& request);

}  // namespace plait::cuda::dnn
