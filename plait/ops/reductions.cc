// Reductions. Each takes the axes to reduce, or all of them, and may keep them with extent 1.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

Shape reduced_shape(const Shape& shape, const Ints& axes, bool keepdims) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (keepdims || !axes.contains(axis))
      result.push_back(axes.contains(axis) ? Dim(1) : shape[axis]);
  }
  return result;
}

TensorType infer_reduction(Call& call) {
  return {call.dtype(0), reduced_shape(call.shape(0), call.axes(), call.get<bool>("keepdims"))};
}

OpDef reduction(std::string name, std::string function, std::string doc, DTypes dtypes) {
  return OpDef(std::move(name), std::move(doc))
      .called(std::move(function))
      .operand("x", dtypes)
      .attribute("axes", AttributeKind::kInts)
      .attribute("keepdims", false)
      .infer(infer_reduction);
}

OpDef::ElementRule combining_with(ScalarOp op) {
  return [op](Element& e) {
    const Ints& axes = e.get<Ints>("axes");
    Index index;
    auto next = e.index().begin();
    for (int axis = 0; axis < e.shape(0).rank(); ++axis) {
      index.push_back(axes.contains(axis) && !e.get<bool>("keepdims") ? Dim(0) : *next++);
    }
    return e.reduce(op, e.dtype().arithmetic(), e.shape(0).select(axes), [&](const Index& inner) {
      for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = inner[i];
      return e.load(0, index);
    });
  };
}

// With no graph open, each op stores its result. As one op, a cast fuses into its reduction.
const OpDef& cast_and_reduce_op = define(
    reduction("CastAndReduce", "reduce", "The op `reduction` of `x`, after two casts.",
              DTypes::kAny)
        .internal()
        .takes_packed()
        .attribute("correction", 0.0)
        .attribute("reduction", AttributeKind::kString)
        .attribute("first", AttributeKind::kDType)
        .attribute("dtype", AttributeKind::kDType)
        .infer([](Call& call) {
          return TensorType{call.get<DType>("dtype"), infer_reduction(call).shape};
        })
        .decompose([](const Application& in) {
          const OpDef& op = op_named(in.get<std::string>("reduction"));
          Attributes own = in.attributes;
          std::erase_if(own, [&](const auto& entry) { return !op.find_attribute(entry.first); });
          const Operand first = with_dtype(in[0], in.get<DType>("first"));
          return apply_op(op, {with_dtype(first, in.result.dtype)}, std::move(own));
        }));

// `x`, to be cast to `first` and then to `dtype`.
struct Terms {
  const Operand& x;
  DType first, dtype;
};

Terms as(const Operand& x, DType dtype) { return {x, dtype, dtype}; }

// A total would seldom fit a packed dtype.
Terms as_floats(const Operand& x) {
  if (!x.dtype().is_float()) return as(x, DType::kFloat32);
  return as(x, x.dtype().is_packed() ? x.dtype().arithmetic() : x.dtype());
}

Terms widen_integers(const Operand& x) {
  if (x.dtype().is_float()) return as_floats(x);
  return as(x, x.dtype().is_unsigned() ? DType::kUInt64 : DType::kInt64);
}

Tensor reduce(const OpDef& op, const Terms& terms, const Axes& axis, bool keepdims,
              Attributes attributes = {}) {
  const auto& [x, first, dtype] = terms;
  Ints axes = normalize_axes(op.function_name(), axis, x);
  std::ranges::sort(axes);
  attributes.set("axes", axes);
  attributes.set("keepdims", keepdims);
  const bool at_once =
      x.if_tensor() != nullptr && x.if_tensor()->has_data() && GraphScope::current() == nullptr;
  if (first == x.dtype() && dtype == first) return apply_op(op, {x}, std::move(attributes));
  if (!at_once)
    return apply_op(op, {with_dtype(with_dtype(x, first), dtype)}, std::move(attributes));
  attributes.set("reduction", op.name());
  attributes.set("first", first);
  attributes.set("dtype", dtype);
  return apply_op(cast_and_reduce_op, {x}, std::move(attributes));
}

Tensor reduce(const OpDef& op, const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(op, as(x, x.dtype()), axis, keepdims);
}

Dim count_reduced(const Application& in) {
  return in[0].shape().select(in.get<Ints>("axes")).numel();
}

const Function& expose_reduction(const char* name,
                                 Tensor (*function)(const Operand&, const Axes&, bool),
                                 std::string doc) {
  return expose(name, function, std::move(doc), {"x", {"axis", kNone}, {"keepdims", false}});
}

// With `dtype`, the elements are cast to it first, and the result has it.
template <Tensor (*kReduction)(const Operand&, const Axes&, bool)>
const Function& expose_accumulation(const char* name, std::string doc) {
  return expose(
      name,
      +[](const Operand& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
        if (!dtype) return kReduction(x, axis, keepdims);
        return Operand(kReduction(with_dtype(x, *dtype), axis, keepdims)).to_tensor(*dtype);
      },
      std::move(doc), {"x", {"axis", kNone}, {"keepdims", false}, {"dtype", kNone}});
}

// A composite that is `after` of the sum of `before` of each element. Either may be null.
OpDef summing(std::string name, std::string function, std::string doc, DTypes dtypes,
              Tensor (*before)(const Operand&), Tensor (*after)(const Operand&)) {
  return reduction(std::move(name), std::move(function), std::move(doc), dtypes)
      .decompose(widened([=](const Application& in) {
        const Tensor total =
            sum(before ? before(in[0]) : in[0], in.get<Ints>("axes"), in.get<bool>("keepdims"));
        return after ? after(total) : total;
      }));
}

}  // namespace

static const OpDef& sum_op =
    define(reduction("ReduceSum", "sum",
                     "The sum along `axis`, or of everything. Integers and `bool` give 64 bits.",
                     DTypes::kNumbers)
               .element(combining_with(ScalarOp::kAdd), Cost::kReduction));
static const OpDef& prod_op = define(
    reduction("ReduceProd", "prod",
              "The product along `axis`, or of everything. Integers and `bool` give 64 bits.",
              DTypes::kNumbers)
        .element(combining_with(ScalarOp::kMul), Cost::kReduction));
static const OpDef& max_op = define(reduction("ReduceMax", "max",
                                              "The greatest element along `axis`, or NaN if there "
                                              "is one. With none, -inf or the lowest integer.",
                                              DTypes::kAny)
                                        .picks_extremes()
                                        .element(combining_with(ScalarOp::kMax), Cost::kReduction));
static const OpDef& min_op = define(reduction("ReduceMin", "min",
                                              "The least element along `axis`, or NaN if there is "
                                              "one. With none, inf or the highest integer.",
                                              DTypes::kAny)
                                        .picks_extremes()
                                        .element(combining_with(ScalarOp::kMin), Cost::kReduction));

Tensor sum(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(sum_op, widen_integers(x), axis, keepdims);
}
Tensor prod(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(prod_op, widen_integers(x), axis, keepdims);
}
Tensor max(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(max_op, x, axis, keepdims);
}
Tensor min(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(min_op, x, axis, keepdims);
}
Tensor any(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(max_op, as(x, DType::kBool), axis, keepdims);
}
Tensor all(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(min_op, as(x, DType::kBool), axis, keepdims);
}

static const Function& sum_function = expose_accumulation<sum>("sum", sum_op.doc());
static const Function& prod_function = expose_accumulation<prod>("prod", prod_op.doc());
static const Function& max_function = expose_reduction("max", max, max_op.doc());
static const Function& min_function = expose_reduction("min", min, min_op.doc());
static const Function& any_function =
    expose_reduction("any", any, "Whether any element along `axis` is nonzero.");
static const Function& all_function =
    expose_reduction("all", all, "Whether every element along `axis` is nonzero.");

static const OpDef& mean_op = define(
    reduction("Mean", "mean", "The mean along `axis`, or of everything. Integers give `float32`.",
              DTypes::kFloats)
        .decompose(widened([](const Application& in) {
          return sum(in[0], in.get<Ints>("axes"), in.get<bool>("keepdims")) / count_reduced(in);
        })));

Tensor mean(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(mean_op, as_floats(x), axis, keepdims);
}

static const Function& mean_function = expose_reduction("mean", mean, mean_op.doc());

static const OpDef& var_op = define(
    reduction(
        "Var", "var",
        "The variance along `axis`: the squared deviations over their count less `correction`.",
        DTypes::kFloats)
        .attribute("correction", 0.0)
        .decompose(widened([](const Application& in) {
          const Ints& axes = in.get<Ints>("axes");
          const Tensor count = Operand(count_reduced(in)).to_tensor(in[0].dtype());
          return sum(square(in[0] - mean(in[0], axes, true)), axes, in.get<bool>("keepdims")) /
                 maximum(count - in.get<double>("correction"), 0);
        })));

Tensor var(const Operand& x, const Axes& axis, bool keepdims, double correction) {
  return reduce(var_op, as_floats(x), axis, keepdims, {{"correction", correction}});
}

static const Function& var_function = expose(
    "var", var, var_op.doc(), {"x", {"axis", kNone}, {"keepdims", false}, {"correction", 0.0}});

Tensor std(const Operand& x, const Axes& axis, bool keepdims, double correction) {
  const CallSite site(x);
  const DType dtype = as_floats(x).dtype;
  const Ints axes = normalize_axes("std", axis, x);
  // A 16-bit variance may overflow where its root does not.
  const Tensor variance =
      reduce(var_op, as(x, dtype.arithmetic()), axes, keepdims, {{"correction", correction}});
  return Operand(sqrt(variance)).to_tensor(dtype);
}

static const Function& std_function =
    expose("std", std, "The square root of `var`.",
           {"x", {"axis", kNone}, {"keepdims", false}, {"correction", 0.0}});

static const OpDef& l1_op = define(
    summing("L1", "l1", "The sum of the magnitudes along `axis`.", DTypes::kNumbers, abs, nullptr));
static const OpDef& l2_op =
    define(summing("L2", "l2", "The square root of `sumsquare`.", DTypes::kFloats, square, sqrt));
static const OpDef& logsum_op = define(
    summing("Logsum", "logsum", "`log(sum(x))` along `axis`.", DTypes::kFloats, nullptr, log));
static const OpDef& sumsquare_op =
    define(summing("Sumsquare", "sumsquare", "The sum of the squares along `axis`.",
                   DTypes::kNumbers, square, nullptr));

Tensor l1(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(l1_op, widen_integers(x), axis, keepdims);
}
Tensor l2(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(l2_op, as_floats(x), axis, keepdims);
}
Tensor logsum(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(logsum_op, as_floats(x), axis, keepdims);
}
Tensor sumsquare(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(sumsquare_op, widen_integers(x), axis, keepdims);
}
Tensor count_nonzero(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(sum_op, Terms{x, DType::kBool, DType::kInt64},
                normalize_axes("count_nonzero", axis, x), keepdims);
}

static const OpDef& median_op = define(
    reduction(
        "Median", "median",
        "The middle element along `axis`, or the lower of the middle two, or NaN if there is one.",
        DTypes::kAny)
        .infer([](Call& call) {
          call.require_at_most(1, call.shape(0).select(call.axes()).numel(), "the axis is empty");
          return infer_reduction(call);
        })
        .decompose([](const Application& in) {
          const Tensor& x = in[0];
          const Ints& axes = in.get<Ints>("axes");
          const Ints kept = other_axes(x.rank(), axes);
          const Dim count = count_reduced(in);
          const Tensor sorted = sort(reshape(transpose(x, Shape(kept).append(axes).sizes()),
                                             x.shape().select(kept).append({count})));
          Tensor middle = select(sorted, {(count - 1) / 2}, -1);
          if (x.dtype().is_float()) {
            const Tensor greatest = select(sorted, {-1}, -1);
            middle = where(isnan(greatest), greatest, middle);
          }
          return reshape(middle, in.result.shape);
        }));

Tensor median(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(median_op, x, axis, keepdims);
}

static const Function& l1_function = expose_reduction("l1", l1, l1_op.doc());
static const Function& l2_function = expose_reduction("l2", l2, l2_op.doc());
static const Function& logsum_function = expose_reduction("logsum", logsum, logsum_op.doc());
static const Function& sumsquare_function =
    expose_reduction("sumsquare", sumsquare, sumsquare_op.doc());
static const Function& count_nonzero_function = expose_reduction(
    "count_nonzero", count_nonzero, "How many elements along `axis` are not zero, as `int64`.");
static const Function& median_function = expose_reduction("median", median, median_op.doc());

static const OpDef& logsumexp_op =
    define(reduction("Logsumexp", "logsumexp", "`log(sum(exp(x)))` along `axis`, without overflow.",
                     DTypes::kFloats)
               .decompose(widened([](const Application& in) {
                 const Ints& axes = in.get<Ints>("axes");
                 const Tensor greatest = max(in[0], axes, true);
                 const Tensor shift = where(isfinite(greatest), greatest, 0);
                 return reshape(log(sum(exp(in[0] - shift), axes, true)) + shift, in.result.shape);
               })));

Tensor logsumexp(const Operand& x, const Axes& axis, bool keepdims) {
  return reduce(logsumexp_op, as_floats(x), axis, keepdims);
}

static const Function& logsumexp_function =
    expose_reduction("logsumexp", logsumexp, logsumexp_op.doc());

namespace {

OpDef position_op(std::string name, std::string doc,
                  Tensor (*extreme)(const Operand&, const Axes&, bool)) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x")
      .attribute("axis", int64_t{0})
      .attribute("keepdims", false)
      .infer([](Call& call) {
        call.require_at_most(1, call.shape(0)[call.axis()], "the axis is empty");
        return TensorType{DType::kInt64,
                          reduced_shape(call.shape(0), call.axis(), call.get<bool>("keepdims"))};
      })
      .decompose([extreme](const Application& in) {
        const Tensor& x = in[0];
        const auto axis = in.get<int64_t>("axis");
        Tensor found = x == extreme(x, axis, true);
        if (x.dtype().is_float()) found = found | isnan(x);
        return min(where(found, positions(x.shape(), axis), x.shape()[axis] - 1), axis,
                   in.get<bool>("keepdims"));
      });
}

// PopXL's default is axis 0. None gives NumPy's.
std::vector<Parameter> position_parameters() {
  return {"x", Parameter("axis", int64_t{0}).also("dim").or_none(),
          Parameter("keepdims", false).also("keepdim")};
}

Tensor find_position(const OpDef& op, const Operand& x, std::optional<int64_t> axis,
                     bool keepdims) {
  if (axis)
    return apply_op(
        op, {x}, {{"axis", normalize_axis(op.function_name(), *axis, x)}, {"keepdims", keepdims}});
  const CallSite site(x);
  const Tensor position = apply_op(op, {flatten(x)});
  return keepdims ? reshape(position, Shape::filled(x.rank(), 1)) : position;
}

}  // namespace

static const OpDef& argmax_op =
    define(position_op("Argmax",
                       "The first position of the greatest element or of NaN, along `axis`, or if "
                       "that is None, in the flattened tensor.",
                       max));
static const OpDef& argmin_op = define(position_op(
    "Argmin",
    "The first position of the least element or of NaN, along `axis`, or if that is None, "
    "in the flattened tensor.",
    min));

Tensor argmax(const Operand& x, std::optional<int64_t> axis, bool keepdims) {
  return find_position(argmax_op, x, axis, keepdims);
}
Tensor argmin(const Operand& x, std::optional<int64_t> axis, bool keepdims) {
  return find_position(argmin_op, x, axis, keepdims);
}

static const Function& argmax_function =
    expose("argmax", argmax, argmax_op.doc(), position_parameters());
static const Function& argmin_function =
    expose("argmin", argmin, argmin_op.doc(), position_parameters());

}  // namespace plait::ops
