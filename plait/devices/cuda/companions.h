// Small kernels that do what a library leaves undone. Each has the sizes of the problem's region.
#pragma once

#include "plait/devices/common/problem.h"
#include "plait/devices/cuda/plan.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cuda {

// Applies the epilogue to the result, in place. Its buffers are the bias and the residual, where
// there are those, and then the result.
loops::Kernel epilogue_kernel(const common::Problem& problem, const Epilogue& epilogue,
                              int size_count, const Gpu& gpu);

// From a convolution's weights to the same with their channels last.
loops::Kernel weights_kernel(const common::Problem& problem, int size_count, const Gpu& gpu);

// From attention's mask, at its first element, to its `additive_mask`. A row that hides every key
// becomes NaN, which is what such a query must give. No element is left so low that a library's
// softmax could overflow on it.
loops::Kernel mask_kernel(const common::Problem& problem, int size_count, const Gpu& gpu);

}  // namespace plait::cuda
