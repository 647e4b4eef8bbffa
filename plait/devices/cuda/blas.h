// Matrix products through cuBLASLt. This header hides its own.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "plait/devices/cuda/driver.h"
#include "plait/devices/cuda/forms.h"
#include "plait/devices/cuda/plan.h"

struct cublasLtContext;

namespace plait::cuda {

// Thread-safe.
class Blas {
 public:
  // Throws `kDevice` if it is not installed.
  explicit Blas(Context& context);

  static std::string description();
  // An epilogue may not have both a bias and a scale. Throws `Declined`.
  std::shared_ptr<const Plan> plan(const Product& product, const Request& request);

 private:
  Context& context_;
  std::once_flag created_;
  cublasLtContext* handle_ = nullptr;
};

}  // namespace plait::cuda
