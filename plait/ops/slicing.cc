// Slices, and the views that are made of them.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

void check_slice(Call& call, const Shape& sizes) {
  const Shape& starts = call.get<Shape>("starts");
  const Ints& steps = call.get<Ints>("steps");
  const size_t rank = call.shape(0).size();
  call.check(starts.size() == rank && sizes.size() == rank && steps.size() == rank,
             "a slice needs a start, a size and a step for each axis");
  for (size_t axis = 0; axis < rank; ++axis) {
    call.check(steps[axis] != 0 && steps[axis] >= -kMaxBytes && steps[axis] <= kMaxBytes,
               "a step is 0 or too large");
    const Dim& extent = call.shape(0)[axis];
    if (starts[axis] == 0 && steps[axis] == 1) {
      call.require_at_most(sizes[axis], extent, "the slice lies outside x");
      continue;
    }
    const Dim any = plait::min(sizes[axis], 1);  // An empty slice may start anywhere.
    const Dim last = starts[axis] + (sizes[axis] - 1) * steps[axis];
    call.require_at_most(0, any * (steps[axis] > 0 ? starts[axis] : last),
                         "the slice lies outside x");
    call.require_at_most(any * ((steps[axis] > 0 ? last : starts[axis]) + 1), extent,
                         "the slice lies outside x");
  }
}

Index sliced_index(const ViewSite& view) {
  Index index = view.attributes.get<Shape>("starts");
  const Ints& steps = view.attributes.get<Ints>("steps");
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += view.index[axis] * steps[axis];
  return index;
}

Attributes slice_attributes(const Operand& x, const Bounds& start, const Bounds& stop,
                            const Ints& step, const Axes& axis) {
  const size_t count = axis ? axis->size() : std::max({start.size(), stop.size(), step.size()});
  for (const size_t given : {start.size(), stop.size(), step.size()}) {
    if (given != 0 && given != count)
      refuse(ErrorKind::kValue, "slice", "start, stop, step and axis differ in length", x);
  }
  const Ints named = axis ? normalize_axes("slice", axis, x) : Ints();
  Shape starts = Shape::filled(x.rank(), 0);
  Shape sizes = x.shape();
  Ints steps = Ints::filled(x.rank(), 1);
  for (size_t i = 0; i < count; ++i) {
    const int64_t along = axis ? named[i] : normalize_axis("slice", static_cast<int64_t>(i), x);
    const Dim& extent = x.shape()[along];
    const int64_t stride = step.empty() ? 1 : std::clamp(step[i], -kMaxBytes, kMaxBytes);
    if (stride == 0) refuse(ErrorKind::kValue, "slice", "the step cannot be 0", x);
    // Each bound is clamped only on the side that matters to a slice that is not empty, which keeps
    // symbolic sizes simple: x[1:] and x[:-1] get the same one.
    const auto bound = [&](const Bounds& bounds, const Dim& limit, bool upper) {
      if (bounds.empty() || !bounds[i]) return limit;
      const Dim resolved = resolve_bound(*bounds[i], extent);
      return upper ? plait::min(resolved, limit) : plait::max(resolved, limit);
    };
    const Dim first = stride > 0 ? bound(start, 0, false) : bound(start, extent - 1, true);
    const Dim distance =
        stride > 0 ? bound(stop, extent, true) - first : first - bound(stop, -1, false);
    const Dim size = ceil_div(plait::max(distance, 0), std::abs(stride));
    starts[along] = size == 0 ? Dim(0) : first;
    sizes[along] = size;
    steps[along] = provably_at_most(size, 1) ? 1 : stride;
  }
  Attributes attributes;  // A list in braces would copy each, which an eager slice would feel.
  attributes.reserve(3);
  attributes.emplace_back("starts", std::move(starts));
  attributes.emplace_back("sizes", std::move(sizes));
  attributes.emplace_back("steps", std::move(steps));
  return attributes;
}

TensorType infer_select(Call& call) {
  const Ints& axes = call.axes();
  const Shape& positions = call.get<Shape>("index");
  call.check(positions.size() == axes.size(), "index and axis differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& extent = call.shape(0)[axes[i]];
    const std::string problem =
        cat("index ", positions[i], " is out of range for axis ", axes[i], " of extent ", extent);
    if (provably_at_most(extent, positions[i]) || provably_at_most(positions[i], -extent - 1)) {
      call.fail(ErrorKind::kIndex, problem);
    }
    call.require_at_most(-extent, positions[i], problem);
    call.require_at_most(positions[i], extent - 1, problem);
  }
  Shape shape;
  for (int axis = 0; axis < call.rank(0); ++axis) {
    if (!axes.contains(axis)) shape.push_back(call.shape(0)[axis]);
  }
  return {call.dtype(0), shape};
}

// An entry for each axis of `source`: the selected position, or else the next of `others`.
Index interleave_selected(const Shape& source, const Attributes& attributes, const Index& others) {
  const Ints& axes = attributes.get<Ints>("axes");
  Index index;
  auto next = others.begin();
  for (int axis = 0; axis < source.rank(); ++axis) {
    const auto found = std::ranges::find(axes, axis);
    index.push_back(
        found == axes.end()
            ? *next++
            : resolve_bound(attributes.get<Shape>("index")[found - axes.begin()], source[axis]));
  }
  return index;
}

// The selection, as a slice that keeps its axes with extent 1.
Attributes selected_slice(const Application& in) {
  Shape sizes = in[0].shape();
  for (const int64_t axis : in.get<Ints>("axes")) sizes[axis] = 1;
  const Index origin = Shape::filled(in.result.shape.size(), 0);
  return {{"starts", interleave_selected(in[0].shape(), in.attributes, origin)},
          {"steps", Ints::filled(sizes.size(), 1)},
          {"sizes", sizes}};
}

Attributes select_attributes(const Operand& x, const Shape& index, const Axes& axis) {
  return {{"index", index},
          {"axes", normalize_axes("select", axis ? *axis : Ints::range(0, index.rank()), x)}};
}

Attributes flip_attributes(const Operand& x, const Axes& axis) {
  const Ints axes = normalize_axes("flip", axis, x);
  return slice_attributes(x, {}, {}, Ints::filled(axes.size(), -1), axes);
}

}  // namespace

Dim resolve_bound(const Dim& bound, const Dim& extent) {
  if (bound.is_static() && bound.value() >= kMaxBytes) return extent;
  if (bound.is_static() && bound.value() <= -kMaxBytes) return -1;
  if (provably_at_most(0, bound)) return bound;
  return bound + extent * plait::min(plait::max(-bound, 0), 1);
}

static const OpDef& slice_op = define(
    OpDef("Slice",
          "Python's `start:stop:step` on each of `axis`, which defaults to the leading axes. "
          "Negative bounds count from the end, and bounds are clamped.")
        .operand("x")
        .attribute("starts", AttributeKind::kShape)
        .attribute("sizes", AttributeKind::kShape)
        .attribute("steps", AttributeKind::kInts)
        .infer([](Call& call) {
          check_slice(call, call.get<Shape>("sizes"));
          return TensorType{call.dtype(0), call.get<Shape>("sizes")};
        })
        .view(sliced_index));

Tensor slice(const Operand& x, const Bounds& start, const Bounds& stop, const Ints& step,
             const Axes& axis) {
  return apply_op(slice_op, {x}, slice_attributes(x, start, stop, step, axis));
}

Tensor slice_(const Operand& x, const Bounds& start, const Bounds& stop, const Ints& step,
              const Axes& axis) {
  return apply_op(*slice_op.inplace(), {x}, slice_attributes(x, start, stop, step, axis));
}

static const OpDef& select_op =
    define(OpDef("Select",
                 "Python's integer subscripts: the position `index` on each of `axis`, which "
                 "defaults to the leading axes and which the result lacks.")
               .operand("x")
               .attribute("index", AttributeKind::kShape)
               .attribute("axes", AttributeKind::kInts)
               .infer(infer_select)
               .view([](const ViewSite& view) {
                 return interleave_selected(view.source, view.attributes, view.index);
               })
               .decompose([](const Application& in) {
                 return reshape(apply_op(slice_op, {in[0]}, selected_slice(in)), in.result.shape);
               }));

Tensor select(const Operand& x, const Shape& index, const Axes& axis) {
  return apply_op(select_op, {x}, select_attributes(x, index, axis));
}

Tensor select_(const Operand& x, const Shape& index, const Axes& axis) {
  return apply_op(*select_op.inplace(), {x}, select_attributes(x, index, axis));
}

Tensor flip(const Operand& x, const Axes& axis) {
  return apply_op(slice_op, {x}, flip_attributes(x, axis));
}

Tensor flip_(const Operand& x, const Axes& axis) {
  return apply_op(*slice_op.inplace(), {x}, flip_attributes(x, axis));
}

static std::vector<Tensor> split_with(const OpDef& op, const Operand& x, const Splits& splits,
                                      int64_t axis) {
  constexpr int64_t kMostParts = 1 << 20;
  axis = normalize_axis("split", axis, x);
  const Dim& extent = x.shape()[axis];
  const std::optional<int64_t> count = splits.parts;
  if (count && (*count < 1 || *count > kMostParts)) {
    refuse(ErrorKind::kValue, "split", cat("cannot make ", *count, " parts"), x);
  }
  const Shape sizes = count ? Shape::filled(*count, extent / *count) : splits.sizes;
  Dim total = 0;
  for (const Dim& size : sizes) total += size;
  if (total.is_static() && extent.is_static() && total != extent) {
    refuse(ErrorKind::kValue, "split", cat("parts of sizes ", sizes, " do not make up axis ", axis),
           x);
  }
  // Where sizes are named, a reshape has each run check that the parts make up the whole.
  const auto check = op.effect() == Effect::kView ? reshape_ : reshape;
  const Operand whole =
      total == extent ? x : Operand(check(x, x.shape().with(axis, total)), x.location());
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(apply_op(op, {whole},
                             {{"starts", Shape::filled(x.rank(), 0).with(axis, start)},
                              {"sizes", x.shape().with(axis, size)},
                              {"steps", Ints::filled(x.rank(), 1)}}));
    start += size;
  }
  return parts;
}

std::vector<Tensor> split(const Operand& x, const Splits& splits, int64_t axis) {
  return split_with(slice_op, x, splits, axis);
}

std::vector<Tensor> split_(const Operand& x, const Splits& splits, int64_t axis) {
  return split_with(*slice_op.inplace(), x, splits, axis);
}

static const Function& slice_function =
    expose("slice", slice, slice_, Effect::kView, slice_op.doc(),
           {"x", {"start", kNone}, {"stop", kNone}, {"step", kNone}, {"axis", kNone}});
static const Function& select_function = expose("select", select, select_, Effect::kView,
                                                select_op.doc(), {"x", "index", {"axis", kNone}});
static const Function& flip_function = expose(
    "flip", flip, flip_, Effect::kView, "Reverses `axis`, or every axis.", {"x", {"axis", kNone}});
static const Function& split_function = expose(
    "split", split, split_, Effect::kView,
    "Cuts `x` along `axis`. `splits` is the number of equal parts, or the size of each part.",
    {"x", "splits", {"axis", int64_t{0}}});

}  // namespace plait::ops
