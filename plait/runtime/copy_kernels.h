// The kernels that copy elements within a device's memory, where they are not neighbours.
#pragma once

#include "plait/graph/tensor.h"

namespace plait {

// As `Executor::copy_strided` and `Executor::copy_listed`.
void launch_strided_copy(const Tensor& from, const Tensor& to);
void launch_listed_copy(const Tensor& from, const Tensor& to, const Tensor& pairs);

}  // namespace plait
