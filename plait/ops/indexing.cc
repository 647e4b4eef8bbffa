// Ops whose indices come from data. A negative one counts from the end; one out of range faults.
#include "plait/graph/element.h"
#include "plait/graph/updates.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {

static const OpDef& index_select_op = define(
    OpDef("IndexSelect",
          "Picks slices along `axis`, which the axes of `indices` replace. A negative index counts "
          "from the end.")
        .operand("x")
        .operand("indices", DTypes::kIntegers)
        .attribute("axis", int64_t{0})
        .infer([](Call& call) {
          const Shape& shape = call.shape(0);
          const int64_t axis = call.axis();
          return TensorType{call.dtype(0), shape.slice(0, axis)
                                               .append(call.shape(1))
                                               .append(shape.slice(axis + 1, shape.rank()))};
        })
        .element(
            [](Element& e) {
              const Index& index = e.index();
              const auto axis = e.get<int64_t>("axis");
              const int64_t end = axis + e.shape(1).rank();
              return e.with_index(e.load(1, index.slice(axis, end)), e.shape(0)[axis],
                                  [&](const Dim& picked) {
                                    return e.load(0, index.slice(0, axis).append({picked}).append(
                                                         index.slice(end, index.rank())));
                                  });
            },
            Cost::kCheap));

Tensor index_select(const Operand& x, const Operand& indices, int64_t axis) {
  return apply_op(index_select_op, {x, indices},
                  {{"axis", normalize_axis("index_select", axis, x)}});
}

static const Function& index_select_function = expose(
    "index_select", static_cast<Tensor (*)(const Operand&, const Operand&, int64_t)>(index_select),
    index_select_op.doc(), {"x", Parameter("indices").also("index"), {"axis", int64_t{0}}});

static TensorType infer_index_range(Call& call) {
  const Dim& extent = call.shape(0)[call.axis()];
  for (const char* name : {"start", "stop"}) {
    const Dim& bound = call.get<Dim>(name);
    const std::string problem =
        cat("the range's ", name, ", ", bound, ", is out of range for an axis of extent ", extent);
    const int64_t limit = extent.is_static() ? extent.value() : kMaxBytes - 1;
    if (bound.is_static() && (bound.value() < -limit || bound.value() > limit))
      call.fail(ErrorKind::kIndex, problem);
    call.require_at_most(bound, extent, problem);
    call.require_at_most(-extent, bound, problem);
  }
  const Dim span =
      resolve_bound(call.get<Dim>("stop"), extent) - resolve_bound(call.get<Dim>("start"), extent);
  const Dim count = provably_at_most(0, span) ? span : plait::max(span, 0);
  return {call.dtype(0), call.shape(0).with(call.axis(), count)};
}

static const OpDef& index_range_op = define(
    OpDef(
        "IndexRange",
        "The slices from `start` up to `stop` along `axis`. A negative bound counts from the end, "
        "and one beyond the axis raises.")
        .called("index_select")
        .operand("x")
        .attribute("start", AttributeKind::kDim)
        .attribute("stop", AttributeKind::kDim)
        .attribute("axis", int64_t{0})
        .infer(infer_index_range)
        .decompose([](const Application& in) {
          const auto axis = in.get<int64_t>("axis");
          const Dim first = resolve_bound(in.get<Dim>("start"), in[0].shape()[axis]);
          return window(in[0], first, in.result.shape[axis], axis);
        }));

Tensor index_select(const Operand& x, const IndexRange& range, int64_t axis) {
  const CallSite site(x);
  axis = normalize_axis("index_select", axis, x);
  const Dim& extent = x.shape()[axis];
  // An op that runs at once would compile again for each negative bound.
  const auto from_start = [&](const Dim& bound) {
    const bool within = bound.is_static() && extent.is_static() && bound.value() >= -extent.value();
    return within && bound.value() < 0 ? bound + extent : bound;
  };
  return apply_op(
      index_range_op, {x},
      {{"start", from_start(range.start)}, {"stop", from_start(range.stop)}, {"axis", axis}});
}

static const OpDef& take_along_axis_op = define(
    OpDef("TakeAlongAxis",
          "Picks one element along `axis` for each of `indices`, which has the rank of `x`. The "
          "other axes broadcast.")
        .operand("x")
        .operand("indices", DTypes::kIntegers)
        .attribute("axis", int64_t{0})
        .infer([](Call& call) {
          call.check(call.rank(0) == call.rank(1), "the ranks differ");
          return TensorType{call.dtype(0),
                            call.broadcast(call.shape(0).with(call.axis(), 1), call.shape(1))};
        })
        .element(
            [](Element& e) {
              const auto axis = e.get<int64_t>("axis");
              const Index index =
                  broadcast_index(e.index(), e.shape(0).with(axis, 1), e.node().output()->shape());
              return e.with_index(e.load_broadcast(1), e.shape(0)[axis], [&](const Dim& picked) {
                return e.load(0, index.with(axis, picked));
              });
            },
            Cost::kCheap));

Tensor take_along_axis(const Operand& x, const Operand& indices, int64_t axis) {
  return apply_op(take_along_axis_op, {x, indices},
                  {{"axis", normalize_axis("take_along_axis", axis, x)}});
}

static const Function& take_along_axis_function =
    expose("take_along_axis", take_along_axis, take_along_axis_op.doc(),
           {"x", "indices", {"axis", int64_t{-1}}});

static const OpDef& onehot_op = define(
    OpDef("Onehot",
          "Adds `axis`, of `num_classes` elements: `values[1]` at the position that `x` gives, and "
          "`values[0]` elsewhere. `values` defaults to `float32` 0 and 1.")
        .operand("x", DTypes::kIntegers)
        .operand("values")
        .attribute("num_classes", AttributeKind::kDim)
        .attribute("axis", int64_t{0})
        .infer([](Call& call) {
          const auto axis = call.get<int64_t>("axis");
          constexpr std::string_view kPair = "values must be a vector of two elements";
          call.check(axis >= 0 && axis <= call.rank(0), cat("there is no axis ", axis));
          call.check(call.rank(1) == 1, kPair);
          call.require_equal(call.shape(1)[0], 2, kPair);
          Shape shape = call.shape(0);
          shape.insert(shape.begin() + axis, call.get<Dim>("num_classes"));
          return TensorType{call.dtype(1), shape};
        })
        .decompose([](const Application& in) {
          const auto axis = in.get<int64_t>("axis");
          const Tensor hot = index_select(positions_in({in.result.shape[axis]}), in[0]);
          return where(unsqueeze(hot, axis) == positions(in.result.shape, axis), select(in[1], {1}),
                       select(in[1], {0}));
        }));

static Tensor mark_classes(std::string_view function, const Operand& x, const Operand& num_classes,
                           const Operand& values, int64_t axis) {
  if (!x.dtype().is_integer())
    refuse(ErrorKind::kType, function, "the dtype of x must be an integer", x);
  return apply_op(onehot_op, {x, values},
                  {{"num_classes", size_from(function, "num_classes", num_classes)},
                   {"axis", normalize_axis(function, axis, x, x.rank() + 1)}});
}

Tensor onehot(const Operand& x, const Operand& num_classes, const OptionalOperand& values,
              int64_t axis) {
  const CallSite site(x);
  return mark_classes("onehot", x, num_classes, values ? *values : arange(0, 2, DType::kFloat32),
                      axis);
}

Tensor one_hot(const Operand& x, const Operand& num_classes, DType dtype, int64_t axis) {
  const CallSite site(x);
  return mark_classes("one_hot", x, num_classes, arange(0, 2, dtype), axis);
}

static const Function& onehot_function =
    expose("onehot", onehot, onehot_op.doc(),
           {"x", "num_classes", {"values", kNone}, {"axis", int64_t{-1}}});
static const Function& one_hot_function =
    expose("one_hot", one_hot, "`onehot` with 0 and 1 in `dtype`.",
           {"x", "num_classes", {"dtype", DType::kInt64}, {"axis", int64_t{-1}}});

}  // namespace plait::ops
