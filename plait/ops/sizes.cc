#include "plait/ops/sizes.h"

#include "plait/graph/builder.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/ops/definition.h"
#include "plait/ops/ops.h"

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

Dim measure(const Operand& count) {
  const CallSite site(count);
  const Dim elements = count.shape().numel();
  if (!count.dtype().is_integer() || (elements.is_static() && elements != 1)) {
    refuse(count.dtype().is_integer() ? ErrorKind::kValue : ErrorKind::kType, "measure",
           "count must be one integer", count);
  }
  const Tensor* tensor = count.if_tensor();
  if (tensor == nullptr || GraphScope::current() == nullptr)
    return size_from("measure", "count", count);
  // A count beyond `int64` would wrap, and be called negative.
  const Tensor bounded = count.dtype() == DType::kUInt64 ? minimum(count, INT64_MAX) : *tensor;
  const Tensor wide = Operand(bounded).to_tensor(DType::kInt64);
  const Dim size = GraphScope::new_size("size");
  measure_as(wide.rank() == 0 ? wide : reshape(wide, {}), size);
  return size;
}

Tensor first_slices(const Tensor& x, const Dim& count) { return window(x, 0, count); }

Tensor window(const Tensor& x, const Dim& first, const Dim& count, int64_t axis) {
  return apply_op(op_named("Slice"), {x},
                  {{"starts", Shape::filled(x.rank(), 0).with(axis, first)},
                   {"sizes", x.shape().with(axis, count)},
                   {"steps", Ints::filled(x.rank(), 1)}});
}

}  // namespace plait::ops
