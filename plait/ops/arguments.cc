#include "plait/ops/arguments.h"

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait {
namespace {

const OpDef& size_op = define(
    OpDef("Size", "The value of a dimension.")
        .attribute("value", AttributeKind::kDim)
        .infer([](Call&) { return TensorType{DType::kInt64, {}}; })
        .element([](Element& e) { return e.emitter().index(e.get<Dim>("value")); }, Cost::kFree));

}  // namespace

Operand::Operand(const Dim& dim, Location location) : value_(dim), location_(location) {
  if (dim.is_static()) value_ = Scalar(dim.value());
}

DType Operand::dtype() const {
  if (const Tensor* tensor = if_tensor()) return tensor->dtype();
  const Scalar* number = if_scalar();
  if (number == nullptr) return DType::kInt64;
  if (!number->is_integer()) return number->is_bool() ? DType::kBool : DType::kFloat32;
  return number->fits(DType::kInt32)   ? DType::kInt32
         : number->fits(DType::kInt64) ? DType::kInt64
                                       : DType::kUInt64;
}

const Shape& Operand::shape() const {
  static const Shape* const rank_zero = new Shape();
  return if_tensor() != nullptr ? if_tensor()->shape() : *rank_zero;
}

Tensor Operand::to_tensor(DType dtype) const {
  if (const Scalar* number = if_scalar()) {
    if (number->is_integer() && dtype.is_integer() && !number->fits(dtype)) {
      fail(ErrorKind::kValue, *number, " does not fit in ", dtype);
    }
    Tensor data = scalar_tensor(*number, dtype);
    if (Graph* graph = GraphScope::current()) data = Tensor(graph->add_constant(data));
    return data;
  }
  Tensor tensor =
      if_tensor() != nullptr ? *if_tensor() : ops::apply_op(size_op, {}, {{"value", *if_dim()}});
  if (tensor.dtype() != dtype) tensor = ops::cast(Operand(tensor, location_), dtype);
  return tensor;
}

}  // namespace plait
