// Plain arrays that stand for packed tensors, where NumPy or a file has no such dtype. A packed
// tensor goes out as its `arithmetic()`. Coming in, a number is rounded, but is never wrapped.
#pragma once

#include <optional>
#include <string_view>

#include "plait/graph/tensor.h"

namespace plait {

// Whether `packed` is packed, and takes numbers of the plain dtype `given` without dropping a
// fraction that it could not round.
bool can_stand_for(DType given, DType packed);

// Throws, about `what`, if the packed `dtype` has no value near `number`.
void check_fits(const Scalar& number, DType dtype, std::string_view what);

// `given`, which can stand for `dtype`, as that. Throws unless each element fits.
Tensor pack_checked(const Tensor& given, DType dtype, std::string_view what);

// The same if a dtype is `expected` that `given` can stand for, and else `given` as it is.
Tensor pack_if_expected(const Tensor& given, std::optional<DType> expected, std::string_view what);

}  // namespace plait
