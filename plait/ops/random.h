// Random numbers, from the Threefry-2x32 generator. Each element is a function of the seed, of a
// counter and of its own position, so it is the same on every device and for any thread count.
//
// In a graph, each op has a counter of its own: a variable that advances whenever the op runs. With
// no graph open, the process has one. A seed is a `uint32[2]` tensor, or an integer of rank 0.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// From `low` up to but without `high`.
Tensor random_uniform(const Operand& seed, const Shape& shape, double low = 0, double high = 1,
                      DType dtype = DType::kFloat32);
Tensor random_normal(const Operand& seed, const Shape& shape, double mean = 0, double deviation = 1,
                     DType dtype = DType::kFloat32);
// Zeroes each element with probability `p`, and divides the others by `1 - p`.
Tensor dropout(const Operand& x, const Operand& seed, double p);
Tensor dropout_(const Operand& x, const Operand& seed, double p);
// The same with a mask of `shape`, which broadcasts to `x`.
Tensor shaped_dropout(const Operand& x, const Operand& seed, const Shape& shape,
                      double ratio = 0.5);

// These use no counter: the same arguments give the same result.

// One block of the generator, as `uint64`. The first word of each is its low half.
Tensor threefry(const Operand& key, const Operand& counter);
// Another seed for each integer `modifier`.
Tensor create_random_seed(const Operand& seed, const Operand& modifier);
std::vector<Tensor> split_random_seed(const Operand& seed, int64_t n = 2);

}  // namespace plait::ops
