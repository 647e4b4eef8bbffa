// Kernels of Plait's own writing.
#pragma once

#include <span>
#include <string>

#include "plait/devices/common/routes.h"
#include "plait/devices/cuda/stream.h"
#include "plait/devices/device.h"

namespace plait::cuda {

class Generated final : public CompiledKernel {
 public:
  // `kernel` has methods.
  Generated(Resources& resources, const loops::Kernel& kernel);

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override;
  // For one that has no sizes: compiles it now.
  void build() const;

 private:
  Resources& resources_;
  common::Routes routes_;
};

}  // namespace plait::cuda
