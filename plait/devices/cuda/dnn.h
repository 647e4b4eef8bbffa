// Convolutions and attention through cuDNN's graph API. This header hides its own.
#pragma once

#include <memory>
#include <string>

#include "plait/devices/cuda/driver.h"
#include "plait/devices/cuda/forms.h"
#include "plait/devices/cuda/plan.h"

namespace plait::cuda {

// Thread-safe.
class Dnn {
 public:
  struct State;

  // Throws `kDevice` if it is not installed.
  explicit Dnn(Context& context);
  ~Dnn();

  static std::string description();
  // These throw `Declined`.
  std::shared_ptr<const Plan> plan(const Convolution& form, const Request& request);
  std::shared_ptr<const Plan> plan(const Attention& form, const Request& request);

 private:
  std::unique_ptr<State> state_;
};

}  // namespace plait::cuda
