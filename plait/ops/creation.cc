// Making, copying and converting tensors.
#include <algorithm>
#include <cmath>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {

static const OpDef& clone_op =
    define(OpDef("Clone", "A copy of `x` that shares nothing with it.")
               .operand("x")
               .takes_packed()
               .infer([](Call& call) { return call.type(0); })
               .element([](Element& e) { return e.load(0, e.index()); }, Cost::kFree));

Tensor clone(const Operand& x) { return apply_op(clone_op, {x}); }

static const Function& clone_function = expose("clone", clone, clone_op.doc(), {"x"});

// Only a graph's values have names.
static Tensor named(Tensor tensor, const std::optional<std::string>& name) {
  if (name && tensor.value() != nullptr) GraphScope::current()->set_name(tensor.value(), *name);
  return tensor;
}

Tensor identity(const Operand& x, const std::optional<std::string>& output_name) {
  return named(clone(x), output_name);
}

static const Function& identity_function =
    expose("identity", identity, "`clone`. In a graph, the result is called `output_name`.",
           {"x", {"output_name", kNone}});

static const OpDef& cast_op = define(
    OpDef("Cast",
          "`x` in another dtype. Integers wrap; a float becomes an integer by truncating and "
          "saturating, or wrapping if that is packed, and NaN gives 0.")
        .operand("x")
        .attribute("dtype", AttributeKind::kDType)
        .infer([](Call& call) { return TensorType{call.get<DType>("dtype"), call.shape(0)}; })
        .scalar(ScalarOp::kCast)
        .takes_packed()
        .without_twin()
        .element(
            [](Element& e) {
              loops::Emitter& out = e.emitter();
              return out.cast(out.cast(e.load(0, e.index()), e.dtype()), e.dtype().arithmetic());
            },
            Cost::kFree));

Tensor cast(const Operand& x, DType dtype) {
  // A float keeps all its digits until this cast.
  const bool exact = x.if_scalar() != nullptr && x.if_scalar()->is_float();
  return apply_op(cast_op, {exact ? with_dtype(x, DType::kFloat64) : x}, {{"dtype", dtype}});
}

static const Function& cast_function =
    expose("cast", cast, cast_op.doc(), {"x", Parameter("dtype").also("data_type")});

static const OpDef& copy_op = define(
    OpDef("Copy",
          "Overwrites `x` with `source`, cast and broadcast to suit, and returns an alias of `x`.")
        .operand("x")
        .operand("source")
        .takes_packed()
        .elementwise()
        .decompose([](const Application& in) { return broadcast_to(in[1], in.result.shape); }));

Tensor copy_(const Operand& x, const Operand& source) {
  return apply_op(*copy_op.inplace(), {x, with_dtype(source, x.dtype())});
}

Tensor fill_(const Operand& x, const Operand& value) { return copy_(x, value); }

static const Function& copy_function = expose("copy_", copy_, copy_op.doc(), {"x", "source"});
static const Function& fill_function =
    expose("fill_", fill_, "Sets every element of `x` to `value`, and returns an alias of `x`.",
           {"x", "value"});

static Tensor filled(std::string_view function, const Shape& shape, const Operand& value,
                     DType dtype) {
  if (std::ranges::any_of(shape, [](const Dim& dim) { return dim.is_static() && dim < 0; })) {
    fail(ErrorKind::kValue, with_origin(OriginScope::provenance().origin, function), ": the shape ",
         shape, " has a negative extent");
  }
  return broadcast_to(with_dtype(value, dtype), shape);
}

Tensor full(const Shape& shape, const Operand& value, std::optional<DType> dtype) {
  return filled("full", shape, value, dtype.value_or(value.dtype()));
}

Tensor zeros(const Shape& shape, DType dtype) { return filled("zeros", shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return filled("ones", shape, 1, dtype); }

Tensor full_like(const Operand& x, const Operand& value, std::optional<DType> dtype) {
  const CallSite site(x);
  std::optional<OnDevice> beside;
  if (const Tensor* model = x.if_tensor(); GraphScope::current() == nullptr &&
                                           OnDevice::current() == nullptr && model != nullptr &&
                                           model->has_data() && !model->is_on_host())
    beside.emplace(model->device());
  return full(x.shape(), value, dtype.value_or(x.dtype()));
}

Tensor zeros_like(const Operand& x, std::optional<DType> dtype) { return full_like(x, 0, dtype); }
Tensor ones_like(const Operand& x, std::optional<DType> dtype) { return full_like(x, 1, dtype); }

Tensor init(const Shape& shape, DType dtype, const std::optional<std::string>& name,
            const std::string& init_type) {
  choose("init", "init_type", init_type, {"zero", "undef"});
  return named(zeros(shape, dtype), name);
}

static Parameter float_dtype_parameter() { return Parameter("dtype", DType::kFloat32).or_none(); }

static const Function& init_function =
    expose("init", init, "`zeros`, whether `init_type` is `zero` or `undef`.",
           {"shape", "dtype", {"name", kNone}, {"init_type", std::string("zero")}});
static const Function& full_function =
    expose("full", full, "A tensor of `shape` with every element `value`.",
           {"shape", Parameter("value").also("fill_value"), {"dtype", kNone}});
static const Function& zeros_function =
    expose("zeros", zeros, "A tensor of zeros.", {"shape", float_dtype_parameter()});
static const Function& ones_function =
    expose("ones", ones, "A tensor of ones.", {"shape", float_dtype_parameter()});
static const Function& full_like_function =
    expose("full_like", full_like, "`full` with the shape and dtype of `x`.",
           {"x", Parameter("value").also("fill_value"), {"dtype", kNone}});
static const Function& zeros_like_function = expose(
    "zeros_like", zeros_like, "Zeros with the shape and dtype of `x`.", {"x", {"dtype", kNone}});
static const Function& ones_like_function = expose(
    "ones_like", ones_like, "Ones with the shape and dtype of `x`.", {"x", {"dtype", kNone}});

static const OpDef& iota_op = define(
    OpDef("Iota", "0, 1, 2... up to `count`.")
        .called("arange")
        .attribute("count", AttributeKind::kDim)
        .infer([](Call& call) { return TensorType{DType::kInt64, {call.get<Dim>("count")}}; })
        .element([](Element& e) { return e.emitter().index(e.index()[0]); }, Cost::kFree));

static const OpDef& arange_op =
    define(OpDef("Arange", "`count` integers from `start` on, `step` or else 1 apart, in `dtype`.")
               .operand("start", DTypes::kIds)
               .operand("step", DTypes::kIds, kOptional)
               .attribute("count", AttributeKind::kDim)
               .attribute("dtype", AttributeKind::kDType)
               .infer([](Call& call) {
                 for (size_t i = 0; i < call.count(); ++i)
                   call.check(call.rank(i) == 0, "the start and the step must have rank 0");
                 return TensorType{call.get<DType>("dtype"), {call.get<Dim>("count")}};
               })
               .decompose([](const Application& in) {
                 Tensor steps = apply_op(iota_op, {}, {{"count", in.get<Dim>("count")}});
                 if (in.operands.size() > 1) steps = steps * in[1];
                 return Operand(steps + in[0]).to_tensor(in.result.dtype);
               }));

namespace {

Dim count_steps(const Operand& start, const Operand& stop, const Operand& step, bool whole) {
  if (whole) {
    const auto to_dim = [](const Operand& bound) {
      return bound.if_dim() != nullptr ? *bound.if_dim() : Dim(bound.if_scalar()->as<int64_t>());
    };
    // The distance between the bounds of an empty range may not fit in an `int64`.
    const Dim first = to_dim(start), last = to_dim(stop), stride = to_dim(step);
    if (first.is_static() && last.is_static() && stride.is_static() &&
        (stride.value() > 0 ? last.value() <= first.value() : last.value() >= first.value()))
      return 0;
    return plait::max(-((first - last) / stride), 0);
  }
  if (start.if_scalar() == nullptr || stop.if_scalar() == nullptr || step.if_scalar() == nullptr) {
    fail(ErrorKind::kType, "arange: with a named dimension, the other bounds must be integers");
  }
  const double span = stop.if_scalar()->as<double>() - start.if_scalar()->as<double>();
  const double count = std::ceil(span / step.if_scalar()->as<double>());
  if (!std::isfinite(count))
    fail(ErrorKind::kValue, "arange: the bounds and the step must be finite");
  return Scalar(std::max(count, 0.0)).as<int64_t>();
}

// A cast would wrap them. Of `count` integers, the first and the last are the extremes.
void check_steps_fit(const Operand& start, const Operand& step, const Dim& count, DType dtype) {
  if (!dtype.is_integer() || !count.is_static() || count == 0) return;
  if (start.if_scalar() == nullptr || step.if_scalar() == nullptr) return;
  const auto first = start.if_scalar()->as<int64_t>();
  const auto last = static_cast<int64_t>(first + static_cast<uint64_t>(count.value() - 1) *
                                                     step.if_scalar()->as<int64_t>());
  for (const int64_t value : {first, last}) {
    if (!Scalar(value).fits(dtype))
      fail(ErrorKind::kValue, "arange: ", value, " does not fit in ", dtype);
  }
}

}  // namespace

Tensor arange(const Operand& start, const OptionalOperand& stop, std::optional<DType> dtype,
              const Operand& step) {
  if (!stop) return arange({0, start.location()}, start, dtype, step);
  const CallSite site(start);
  const Operands bounds = {start, *stop, step};
  if (std::ranges::any_of(bounds, &Operand::if_tensor)) {
    fail(ErrorKind::kType,
         "arange: the bounds and the step must be numbers or dimensions, not tensors");
  }
  const auto equals = [](const Operand& bound, double value) {
    return bound.if_scalar() != nullptr && bound.if_scalar()->as<double>() == value;
  };
  if (equals(step, 0)) fail(ErrorKind::kValue, "arange: the step cannot be 0");
  const DType natural = promoted_dtype("arange", bounds, Promotion::kCommon);
  if (natural == DType::kUInt64) fail(ErrorKind::kValue, "arange: the bounds must fit in int64");
  const Dim count = count_steps(start, *stop, step, !natural.is_float());
  const DType result = dtype.value_or(natural);
  if (!natural.is_float()) {
    check_steps_fit(start, step, count, result);
    if (equals(start, 0) && equals(step, 1) && result == DType::kInt64)
      return apply_op(iota_op, {}, {{"count", count}});
    const DType wide = natural == DType::kInt32 ? natural : DType::kInt64;
    Operands operands = {with_dtype(start, wide)};
    if (!equals(step, 1)) operands.push_back(with_dtype(step, wide));
    return apply_op(arange_op, operands, {{"count", count}, {"dtype", result}});
  }
  Tensor values = cast(apply_op(iota_op, {}, {{"count", count}}), DType::kFloat64);
  if (!equals(step, 1)) values = values * step;
  if (!equals(start, 0)) values = values + start;
  return Operand(values).to_tensor(result);
}

static const Function& arange_function = expose(
    "arange", arange,
    "The numbers from `start` up to but without `stop`, `step` apart. Without `stop`, from 0 up to "
    "`start`. Integers give `int32`, floats `float32` and dimensions `int64`, unless `dtype` is "
    "given.",
    {"start", {"stop", kNone}, {"dtype", kNone}, {"step", Operand(1)}});

Tensor linspace(const Operand& start, const Operand& stop, const Operand& num,
                std::optional<DType> dtype, bool endpoint) {
  const CallSite site(start);
  if (start.rank() != 0 || stop.rank() != 0) {
    fail(ErrorKind::kValue, "linspace: the bounds must have rank 0, but have shapes ",
         start.shape(), " and ", stop.shape());
  }
  const Dim count = size_from("linspace", "num", num);
  const Dim gaps = plait::max(endpoint ? count - 1 : count, 1);
  const Tensor first = start.to_tensor(DType::kFloat64);
  const Tensor last = stop.to_tensor(DType::kFloat64);
  const Tensor i = arange(0, count, DType::kInt64);
  const Tensor values = where(i == gaps, last, (last - first) / gaps * i + first);
  const DType result = dtype.value_or(promoted_dtype("linspace", {start, stop}, Promotion::kFloat));
  return Operand(result.is_integer() ? floor(values) : values).to_tensor(result);
}

Tensor eye(const Operand& n_rows, const OptionalOperand& n_cols, int64_t k, DType dtype) {
  const CallSite site(n_rows);
  const Dim rows = size_from("eye", "n_rows", n_rows);
  const Shape shape = {rows, n_cols ? size_from("eye", "n_cols", *n_cols) : rows};
  const Tensor row = positions(shape, 0);
  return Operand(positions(shape, 1) - row == k).to_tensor(dtype);
}

static const Function& linspace_function = expose(
    "linspace", linspace,
    "`num` evenly spaced numbers from `start` to `stop`, which is one of them if `endpoint`.",
    {"start", "stop", "num", {"dtype", kNone}, {"endpoint", true}});
static const Function& eye_function =
    expose("eye", eye, "A matrix with ones on the diagonal `k` places above the main one.",
           {"n_rows", {"n_cols", kNone}, {"k", int64_t{0}}, float_dtype_parameter()});

}  // namespace plait::ops
