#include "plait/ops/sizes.h"

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"

namespace plait::ops {

Dim size_from(std::string_view function, std::string_view parameter, const Operand& size) {
  if (const Dim* dim = size.if_dim()) return *dim;
  const auto refuse_size = [&](ErrorKind kind, const auto& given) {
    fail(kind, with_origin(OriginScope::provenance().origin,
                           cat(function, ": ", parameter,
                               " must be a dimension, or an integer from "
                               "0 up that is known before the graph runs, but is ",
                               given)));
  };
  Tensor data = size.if_tensor() != nullptr ? *size.if_tensor()
                                            : scalar_tensor(*size.if_scalar(), size.dtype());
  if (data.value() != nullptr && data.value()->is_constant()) data = data.value()->data;
  if (!data.has_data() || data.numel() != 1) refuse_size(ErrorKind::kType, data.type());
  const Scalar number = data.item();
  if (!number.is_integer()) refuse_size(ErrorKind::kType, number);
  if (number.as<double>() < 0 || number.as<double>() > kMaxBytes)
    refuse_size(ErrorKind::kValue, number);
  return number.as<int64_t>();
}

}  // namespace plait::ops
