// Ops that keep what a mask picks, or say where that is.
#include "plait/ops/counting.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

// For each axis of `shape`, where along it the row-major `positions` lie.
std::vector<Tensor> coordinates_of(const Tensor& positions, const Shape& shape) {
  std::vector<Tensor> coordinates(shape.size(), positions);
  for (int axis = shape.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = fmod(coordinates[0], shape[axis]);
    coordinates[0] = div(coordinates[0], shape[axis]);
  }
  return coordinates;
}

Tensor flat_mask(const Operand& x) { return as_vector(with_dtype(x, DType::kBool)); }

const OpDef& nonzero_op = define(
    OpDef("Nonzero",
          "For each axis, the positions along it of the elements that are not zero, in row-major "
          "order.")
        .operand("x")
        .finds_size("size")
        .infer_list([](Call& call) {
          call.check(call.rank(0) > 0, "x needs at least one axis");
          return std::vector<TensorType>(call.rank(0), {DType::kInt64, {call.get<Dim>("size")}});
        })
        .decompose_list([](const Application& in) {
          return coordinates_of(measured_repetitions(flat_mask(in[0]), in.get<Dim>("size")),
                                in[0].shape());
        }));

const OpDef& compress_op =
    define(OpDef("Compress", "The slices along `axis` for which the vector `mask` is true.")
               .operand("x")
               .operand("mask", DTypes::kBools)
               .attribute("axis", int64_t{0})
               .finds_size("size")
               .infer([](Call& call) {
                 const int64_t axis = call.axis();
                 const std::string problem = cat(
                     "the mask must be a vector with an element for each slice along axis ", axis);
                 call.check(call.rank(1) == 1, problem);
                 call.require_equal(call.shape(1)[0], call.shape(0)[axis], problem);
                 return TensorType{call.dtype(0), call.shape(0).with(axis, call.get<Dim>("size"))};
               })
               .decompose([](const Application& in) {
                 return index_select(in[0], measured_repetitions(in[1], in.get<Dim>("size")),
                                     in.get<int64_t>("axis"));
               }));

const OpDef& masked_select_op = define(
    OpDef("MaskedSelect",
          "The elements of `x` where `mask` is true, in row-major order. The two broadcast.")
        .operand("x")
        .operand("mask", DTypes::kBools)
        .finds_size("size")
        .infer([](Call& call) {
          check_type({DType::kInt64, call.broadcast_operands()}, "x broadcast with the mask");
          return TensorType{call.dtype(0), {call.get<Dim>("size")}};
        })
        .decompose([](const Application& in) {
          const std::vector<Tensor> both = broadcast_arrays(in.operands);
          return index_select(as_vector(both[0]),
                              measured_repetitions(as_vector(both[1]), in.get<Dim>("size")));
        }));

std::vector<Parameter> sized_parameters() {
  return {"x", {"size", kNone}, {"fill_value", Operand(0)}};
}

}  // namespace

std::vector<Tensor> nonzero(const Operand& x, const OptionalOperand& size,
                            const Operand& fill_value) {
  const CallSite site(x);
  if (!size) return apply_list_op(nonzero_op, {x});
  if (x.rank() == 0) refuse(ErrorKind::kValue, "nonzero", "x needs at least one axis", x);
  const Tensor found = repetitions(flat_mask(x), size_from("nonzero", "size", *size));
  const Tensor real = found < x.shape().numel();
  std::vector<Tensor> coordinates = coordinates_of(found, x.shape());
  for (Tensor& along : coordinates)
    along = where(real, along, with_dtype(fill_value, DType::kInt64));
  return coordinates;
}

Tensor flatnonzero(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  const CallSite site(x);
  return nonzero(as_vector(x), size, fill_value).front();
}

Tensor argwhere(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  const CallSite site(x);
  if (x.rank() > 0) return stack(nonzero(x, size, fill_value), 1);
  return zeros({flatnonzero(x, size, fill_value).numel(), 0}, DType::kInt64);
}

Tensor compress(const Operand& x, const Operand& mask, int64_t axis) {
  const CallSite site(x);
  return apply_op(compress_op, {x, mask}, {{"axis", normalize_axis("compress", axis, x)}});
}

Tensor masked_select(const Operand& x, const Operand& mask) {
  return apply_op(masked_select_op, {x, mask});
}

static const Function& nonzero_function =
    expose("nonzero", nonzero, cat(nonzero_op.doc(), kAboutSize), sized_parameters());
static const Function& flatnonzero_function =
    expose("flatnonzero", flatnonzero, cat("`nonzero` of the flattened `x`.", kAboutSize),
           sized_parameters());
static const Function& argwhere_function =
    expose("argwhere", argwhere,
           cat("`nonzero` as a matrix, with a row for each element that is not zero.", kAboutSize),
           sized_parameters());
static const Function& compress_function =
    expose("compress", compress,
           cat(compress_op.doc(),
               " Python also takes NumPy's `(condition, a, axis=None)`, unless `a` is a `bool` "
               "vector too."),
           {"x", "mask", {"axis", int64_t{0}}});
static const Function& masked_select_function =
    expose("masked_select", masked_select, masked_select_op.doc(), {"x", "mask"});

}  // namespace plait::ops
