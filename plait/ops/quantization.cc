// Quantised weights: making them, their values, and products with them.
#include "plait/ops/quantization.h"

#include <limits>
#include <utility>

#include "plait/graph/element.h"
#include "plait/graph/quantized.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr int64_t kFewestBits = 2, kMostBits = 8;
constexpr int64_t kLargestGroup = std::numeric_limits<int32_t>::max();

// The shape of one element for each group of `shape`.
Shape groups_of(const Call& call, const Shape& shape, int64_t axis) {
  const int64_t size = call.get<int64_t>("group_size");
  call.check(size >= 0 && size <= kLargestGroup, cat("group_size must be from 1 to ", kLargestGroup,
                                                     ", or 0 for the whole axis, but is ", size));
  return shape.with(axis, size == 0 ? Dim(1) : ceil_div(shape[axis], size));
}

void check_plain(const Call& call, size_t operand, std::string_view name) {
  if (call.dtype(operand).is_packed())
    call.fail(ErrorKind::kType, cat(name, " must have a float dtype that is not packed"));
}

std::vector<TensorType> infer_quantize(Call& call) {
  const int64_t bits = call.get<int64_t>("bits");
  call.check(bits >= kFewestBits && bits <= kMostBits,
             cat("bits must be from ", kFewestBits, " to ", kMostBits, ", but is ", bits));
  check_plain(call, 0, "x");
  const bool symmetric = call.get<bool>("symmetric");
  const Shape groups = groups_of(call, call.shape(0), call.axis());
  std::vector<TensorType> results = {{qint(bits, symmetric), call.shape(0)},
                                     {call.dtype(0), groups}};
  if (!symmetric) results.push_back({results.front().dtype, groups});
  return results;
}

// A 16-bit scale rounds up, or the ends of its group would lie beyond the codes.
Tensor narrowed(const Tensor& scales, DType dtype) {
  if (scales.dtype() == dtype) return scales;
  const Tensor nearest = cast(scales, dtype);
  return where(cast(nearest, scales.dtype()) < scales,
               nextafter(nearest, std::numeric_limits<double>::infinity()), nearest);
}

// Every group's range holds 0, so zeros stay exact, and so do those that fill a short group.
std::vector<Tensor> decompose_quantize(const Application& in) {
  const Shape& shape = in[0].shape();
  const int64_t axis = in.get<int64_t>("axis"), given = in.get<int64_t>("group_size");
  const Dim size = given == 0 ? shape[axis] : Dim(given);
  const Shape groups = shape.with(axis, given == 0 ? Dim(1) : ceil_div(shape[axis], given));
  const Shape whole = shape.with(axis, groups[axis] * size), none = Shape::filled(shape.size(), 0);
  const DType dtype = in.result.dtype, exact = in[0].dtype().arithmetic();

  Tensor x = Operand(in[0]).to_tensor(exact);
  if (whole != shape) x = pad(x, none, none.with(axis, whole[axis] - shape[axis]));
  x = reshape(x,
              groups.slice(0, axis + 1).append({size}).append(shape.slice(axis + 1, shape.rank())));
  const Tensor above = maximum(max(x, axis + 1, true), 0);
  const Tensor below = abs(minimum(min(x, axis + 1, true), 0));

  const auto lowest = Scalar::lowest(dtype).as<double>(),
             highest = Scalar::highest(dtype).as<double>();
  const bool symmetric = in.get<bool>("symmetric");
  const Tensor scales = narrowed(
      symmetric ? maximum(above / highest, below / -lowest) : above / highest + below / highest,
      in[0].dtype());
  const Tensor step = Operand(scales).to_tensor(exact);
  const auto steps_in = [&](const Tensor& value) {
    return round(value / where(step == 0, 1, step));
  };
  const auto codes_of = [&](const Tensor& steps) {
    return cast(clip(steps, lowest, highest), dtype);
  };

  Tensor codes = reshape(codes_of(symmetric ? steps_in(x) : steps_in(x) + steps_in(below)), whole);
  if (whole != shape)
    codes =
        apply_op(op_named("Slice"), {codes},
                 {{"starts", none}, {"sizes", shape}, {"steps", Ints::filled(shape.size(), 1)}});
  std::vector<Tensor> results = {codes, reshape(scales, groups)};
  if (!symmetric) results.push_back(reshape(codes_of(steps_in(below)), groups));
  return results;
}

// The codes, the scales and any zero points are the first operands, but for `x` in a product.
TensorType dequantized_type(Call& call, size_t codes) {
  const size_t scales = codes + 1, zero_points = codes + 2;
  const Shape &shape = call.shape(codes), &given = call.shape(scales);
  check_plain(call, scales, "scales");
  const int64_t axis = call.get<int64_t>("axis"), size = call.get<int64_t>("group_size");
  call.check(axis >= 0 && axis < shape.rank(), cat("codes has no axis ", axis));
  const Shape groups = groups_of(call, shape, axis);
  const std::string problem =
      cat("with ", size == 0 ? "one group" : cat("groups of ", size), " along axis ", axis,
          ", scales must be ", groups, ", or have 1 for any other extent");
  call.check(given.size() == groups.size(), problem);
  for (int i = 0; i < groups.rank(); ++i) {
    if (i == axis || given[i] != 1) call.require_equal(given[i], groups[i], problem);
  }
  if (call.count() > zero_points) {
    constexpr std::string_view kUnlike = "zero_points must have the shape of scales";
    call.check(call.rank(zero_points) == given.rank(), kUnlike);
    for (int i = 0; i < given.rank(); ++i)
      call.require_equal(call.shape(zero_points)[i], given[i], kUnlike);
  }
  return {call.dtype(scales), shape};
}

loops::Register dequantized_element(Element& e) {
  loops::Emitter& out = e.emitter();
  const DType dtype = e.dtype().arithmetic();
  const Index group = group_index(e.node(), e.index());
  loops::Register steps = out.cast(e.load(0, e.index()), dtype);
  if (e.count() > 2) steps = out.apply(ScalarOp::kSub, {steps, out.cast(e.load(2, group), dtype)});
  return out.apply(ScalarOp::kMul, {steps, e.load(1, group)});
}

TensorType infer_product(Call& call) {
  const TensorType weights = dequantized_type(call, 1);
  const Shape& x = call.shape(0);
  Shape w = weights.shape;
  call.check(x.rank() >= 2 && w.rank() >= 2, "an operand has too few axes");
  if (call.get<bool>("transposed")) std::swap(w[w.size() - 2], w.back());
  check_plain(call, 0, "x");
  call.require_equal(x.back(), w[w.size() - 2], "the inner sizes differ");
  return {plait::promote(call.dtype(0), weights.dtype).value(),
          call.broadcast(x.slice(0, x.rank() - 2), w.slice(0, w.rank() - 2))
              .append({x[x.size() - 2], w.back()})};
}

OpDef& with_weights(OpDef&& op) {
  return op.operand("codes", DTypes::kNumbers)
      .operand("scales", DTypes::kFloats)
      .operand("zero_points", DTypes::kNumbers, kOptional)
      .attribute("group_size", AttributeKind::kInt)
      .attribute("axis", AttributeKind::kInt)
      .takes_packed();
}

int64_t axis_of(std::string_view function, std::optional<int64_t> axis, const Operand& x) {
  if (x.rank() == 0) refuse(ErrorKind::kValue, function, "groups need an axis to lie along", x);
  return normalize_axis(function, axis.value_or(x.rank() == 1 ? -1 : -2), x);
}

// Records `op` on `operands` and then the parts of `weights`.
Tensor apply_to_weights(const OpDef& op, Operands operands, const Quantized& weights,
                        Attributes attributes = {}) {
  if (!weights.codes.defined() || !weights.scales.defined())
    fail(ErrorKind::kValue, op.function_name(), ": the weights need both codes and scales");
  operands.insert(operands.end(), {weights.codes, weights.scales});
  if (weights.zero_points.defined()) operands.emplace_back(weights.zero_points);
  attributes.set("group_size", weights.group_size);
  attributes.set("axis", axis_of(op.function_name(), weights.axis, weights.codes));
  return apply_op(op, operands, std::move(attributes));
}

const OpDef& quantize_op = define(
    OpDef("Quantize",
          "Codes of 2 to 8 `bits`, with a scale for each group of `group_size` along `axis`, which "
          "defaults to the one that `x @ w` sums over. A size of 0 takes the whole axis. The codes "
          "are signed if `symmetric`, and else unsigned, with zero points.")
        .operand("x", DTypes::kFloats)
        .attribute("bits", AttributeKind::kInt)
        .attribute("group_size", AttributeKind::kInt)
        .attribute("axis", AttributeKind::kInt)
        .attribute("symmetric", true)
        .takes_packed()
        .infer_list(infer_quantize)
        .decompose_list(decompose_quantize));

// It counts as free, as a cast does, so that each user computes it afresh and it is not stored.
const OpDef& dequantize_op = define(
    with_weights(OpDef("Dequantize",
                       "`(codes - zero_points) * scales`, where a scale and a zero point serve a "
                       "group of codes. It takes what `quantize` gives. In a graph, a product with "
                       "the result reads the codes themselves."))
        .infer([](Call& call) { return dequantized_type(call, 0); })
        .element(dequantized_element, Cost::kFree));

const OpDef& product_op = define(
    with_weights(std::move(OpDef("QuantizedMatMul",
                                 "`x @ dequantize(...)` as one op, which stores no float weights "
                                 "even when it runs at once. It takes what `quantize` gives.")
                               .called("quantized_matmul")
                               .operand("x", DTypes::kFloats)))
        .attribute("transposed", false)
        .infer(infer_product)
        .decompose([](const Application& in) {
          const Operands weights(in.operands.begin() + 1, in.operands.end());
          const Tensor w = apply_op(
              dequantize_op, weights,
              {{"group_size", in.get<int64_t>("group_size")}, {"axis", in.get<int64_t>("axis")}});
          return matmul(in[0], in.get<bool>("transposed") ? matrix_transpose(w) : w);
        }));

// An op that runs at once would copy codes that are a transposed alias, so it is given their
// source.
Tensor multiply_matrices(const Operand& x, Quantized weights) {
  const auto can_turn = [&](const Tensor& part) {
    return part.has_data() && part.rank() >= 2 && part.rank() == weights.codes.rank();
  };
  if (GraphScope::current() != nullptr || !can_turn(weights.codes) || !can_turn(weights.scales) ||
      (weights.zero_points.defined() && !can_turn(weights.zero_points)) ||
      weights.codes.is_contiguous() || !matrix_transpose_(weights.codes).is_contiguous())
    return apply_to_weights(product_op, {x}, weights);
  const int64_t last = weights.codes.rank() - 1;
  const int64_t axis = axis_of(product_op.function_name(), weights.axis, weights.codes);
  weights.axis = axis < last - 1 ? axis : 2 * last - 1 - axis;
  for (Tensor* part : {&weights.codes, &weights.scales, &weights.zero_points}) {
    if (part->defined()) *part = matrix_transpose_(*part);
  }
  return apply_to_weights(product_op, {x}, weights, {{"transposed", true}});
}

}  // namespace

Quantized quantize(const Operand& x, int64_t bits, int64_t group_size, std::optional<int64_t> axis,
                   bool symmetric) {
  const int64_t along = axis_of("quantize", axis, x);
  // Filling out a group that is longer than the axis would be wasted work.
  const Dim& extent = x.shape()[along];
  const bool is_whole =
      extent.is_static() && extent > 0 && extent < group_size && group_size <= kLargestGroup;
  std::vector<Tensor> parts = apply_list_op(quantize_op, {x},
                                            {{"bits", bits},
                                             {"group_size", is_whole ? 0 : group_size},
                                             {"axis", along},
                                             {"symmetric", symmetric}});
  parts.resize(3);
  return {parts[0], parts[1], parts[2], group_size, along};
}

Tensor dequantize(const Quantized& weights) { return apply_to_weights(dequantize_op, {}, weights); }

Tensor quantized_matmul(const Operand& x, const Quantized& weights) {
  const CallSite site(x);
  if (weights.codes.defined() && weights.codes.rank() == 1) return matmul(x, dequantize(weights));
  const bool is_cast = (!x.dtype().is_float() || x.dtype().is_packed()) && weights.scales.defined();
  const Operand floats = is_cast ? with_dtype(x, weights.scales.dtype()) : x;
  if (x.rank() != 1) return multiply_matrices(floats, weights);
  return squeeze(multiply_matrices(unsqueeze(floats, 0), weights), -2);
}

namespace {

// Other languages pass the parts one by one.

Quantized record_of(const Operand& codes, const Operand& scales, const OptionalOperand& zero_points,
                    int64_t group_size, std::optional<int64_t> axis) {
  return {codes.to_tensor(), scales.to_tensor(), zero_points ? zero_points->to_tensor() : Tensor(),
          group_size, axis};
}

std::vector<Tensor> quantize_to_parts(const Operand& x, int64_t bits, int64_t group_size,
                                      std::optional<int64_t> axis, bool symmetric) {
  const Quantized weights = quantize(x, bits, group_size, axis, symmetric);
  if (symmetric) return {weights.codes, weights.scales};
  return {weights.codes, weights.scales, weights.zero_points};
}

Tensor dequantize_parts(const Operand& codes, const Operand& scales,
                        const OptionalOperand& zero_points, int64_t group_size,
                        std::optional<int64_t> axis) {
  return dequantize(record_of(codes, scales, zero_points, group_size, axis));
}

Tensor multiply_by_parts(const Operand& x, const Operand& codes, const Operand& scales,
                         const OptionalOperand& zero_points, int64_t group_size,
                         std::optional<int64_t> axis) {
  return quantized_matmul(x, record_of(codes, scales, zero_points, group_size, axis));
}

const Function& quantize_function = expose("quantize", quantize_to_parts, quantize_op.doc(),
                                           {"x",
                                            {"bits", int64_t{4}},
                                            {"group_size", kDefaultGroupSize},
                                            {"axis", kNone},
                                            {"symmetric", true}});
const Function& dequantize_function = expose("dequantize", dequantize_parts, dequantize_op.doc(),
                                             {"codes",
                                              "scales",
                                              {"zero_points", kNone},
                                              {"group_size", kDefaultGroupSize},
                                              {"axis", kNone}});
const Function& product_function = expose("quantized_matmul", multiply_by_parts, product_op.doc(),
                                          {"x",
                                           "codes",
                                           "scales",
                                           {"zero_points", kNone},
                                           {"group_size", kDefaultGroupSize},
                                           {"axis", kNone}});

}  // namespace
}  // namespace plait::ops
