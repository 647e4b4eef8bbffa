// Slices and writes whose place comes from data.
//
// Each write says which elements it changes by reading them: it takes the slice or the gather that
// it undoes, of the elements' positions.
#include "plait/ops/writes.h"

#include <algorithm>

#include "plait/graph/element.h"
#include "plait/graph/updates.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

using loops::Register;

// The shape of the slice that the attributes describe.
Shape infer_dynamic_slice(Call& call) {
  const Ints& axes = call.axes();
  const Shape& sizes = call.get<Shape>("sizes");
  const std::string problem = cat("the index needs one entry for each of the axes ", axes);
  call.check(call.rank(1) <= 1, problem);
  call.require_equal(call.shape(1).numel(), axes.size(), problem);
  call.check(sizes.size() == axes.size(),
             cat("the sizes ", sizes, " need one entry for each of the axes ", axes));
  Shape shape = call.shape(0);
  for (size_t k = 0; k < axes.size(); ++k) {
    const std::string misfit = cat("a slice of size ", sizes[k], " does not fit on axis ", axes[k]);
    call.require_at_most(0, sizes[k], misfit);
    call.require_at_most(sizes[k], shape[axes[k]], misfit);
    shape[axes[k]] = sizes[k];
  }
  return shape;
}

// The element at `index`, once that has moved by the starts from the `k`th on.
Register shifted_element(Element& e, const Index& index, size_t k) {
  const Ints& axes = e.get<Ints>("axes");
  if (k == axes.size()) return e.load(0, index);
  const int64_t axis = axes[k];
  return e.with_start(e.load(1, Shape::filled(e.shape(1).size(), k)), e.get<Shape>("sizes")[k],
                      e.shape(0)[axis], [&](const Dim& start) {
                        return shifted_element(e, index.with(axis, index[axis] + start), k + 1);
                      });
}

Attributes slice_attributes(std::string_view function, const Operand& x, const Ints& axes,
                            const Shape& sizes) {
  return {{"axes", normalize_axes(function, axes, x)}, {"sizes", sizes}};
}

// Checks that the operand at `values` can be written to elements of `x` that form `shape`.
TensorType infer_write(Call& call, size_t values, const Shape& shape) {
  if (call.dtype(values) != call.dtype(0))
    call.fail(ErrorKind::kType, "the values must have the dtype of x");
  check_type({DType::kInt64, shape}, "what is written");
  call.require_broadcasts_to(call.shape(values), shape);
  return call.type(0);
}

std::optional<ScalarOp> combiner(std::string_view function, std::string_view reduction,
                                 DType dtype) {
  const std::optional<ScalarOp> ops[] = {
      std::nullopt, dtype.is_bool() ? ScalarOp::kMax : ScalarOp::kAdd,
      dtype.is_bool() ? ScalarOp::kMin : ScalarOp::kMul, ScalarOp::kMax, ScalarOp::kMin};
  return ops[choose(function, "reduction", reduction, {"none", "sum", "prod", "max", "min"})];
}

// `values` in the dtype of `x`. What combines with `x` follows the rule of `+=`.
Operand values_for(const OpDef& op, const Operand& x, const Operand& values, bool combines) {
  const DType from = values.dtype();
  const bool lossy =
      x.dtype().is_bool() ? !from.is_bool() : from.is_float() && !x.dtype().is_float();
  if (combines && lossy) {
    refuse(ErrorKind::kType, op.function_name(),
           cat("a write keeps its target's dtype, but the values are ", from), x);
  }
  return with_dtype(values, x.dtype());
}

Tensor apply_along(const OpDef& op, const Operand& x, const Operand& indices, const Operand& values,
                   int64_t axis, bool combines, Attributes attributes = {}) {
  attributes.set("axis", normalize_axis(op.function_name(), axis, x));
  // A list in braces would copy each operand once more, which an eager call would feel.
  Operands operands;
  operands.reserve(3);
  operands.push_back(x);
  operands.push_back(indices);
  operands.push_back(values_for(op, x, values, combines));
  return apply_op(op, operands, std::move(attributes));
}

// An op that writes `values` at `indices` along an axis.
OpDef write_along(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x")
      .operand("indices", DTypes::kIntegers)
      .operand("values")
      .attribute("axis", int64_t{0});
}

}  // namespace

static const OpDef& detach_op =
    define(OpDef("Detach", "The value of `x`, through which no gradient flows.")
               .operand("x")
               .infer([](Call& call) { return call.type(0); })
               .view([](const ViewSite& view) { return view.index; })
               .decompose([](const Application& in) { return reshape(in[0], in.result.shape); }));

Tensor detach(const Operand& x) { return apply_op(detach_op, {x}); }
Tensor detach_(const Operand& x) { return apply_op(*detach_op.inplace(), {x}); }

static const Function& detach_function =
    expose("detach", detach, detach_, Effect::kView, detach_op.doc(), {"x"});

static const OpDef& dynamic_slice_op = define(
    OpDef("DynamicSlice",
          "`sizes[k]` elements from `index[k]` on, along each `axes[k]`. A negative start counts "
          "from the end, and a slice that leaves `x` raises. `no_overlap` changes nothing.")
        .operand("x")
        .operand("index", DTypes::kIntegers)
        .attribute("axes", AttributeKind::kInts)
        .attribute("sizes", AttributeKind::kShape)
        .infer([](Call& call) { return TensorType{call.dtype(0), infer_dynamic_slice(call)}; })
        .element([](Element& e) { return shifted_element(e, e.index(), 0); }, Cost::kFree)
        .rearranges());

Tensor dynamic_slice(const Operand& x, const Operand& index, const Ints& axes, const Shape& sizes,
                     bool /*no_overlap*/) {
  return apply_op(dynamic_slice_op, {x, index}, slice_attributes("dynamic_slice", x, axes, sizes));
}

Tensor dynamic_slice_(const Operand& x, const Operand& index, const Ints& axes, const Shape& sizes,
                      bool /*no_overlap*/) {
  return apply_op(*dynamic_slice_op.inplace(), {x, index},
                  slice_attributes("dynamic_slice_", x, axes, sizes));
}

static const Function& dynamic_slice_function =
    expose("dynamic_slice", dynamic_slice, dynamic_slice_, Effect::kView, dynamic_slice_op.doc(),
           {"x", "index", "axes", "sizes", {"no_overlap", false}});

static const OpDef& dynamic_update_op = define(
    OpDef("DynamicUpdate",
          "`x` with `t_update` in the place that `dynamic_slice` reads. `sizes` defaults to the "
          "extents of `t_update`.")
        .operand("x")
        .operand("index", DTypes::kIntegers)
        .operand("t_update")
        .attribute("axes", AttributeKind::kInts)
        .attribute("sizes", AttributeKind::kShape)
        .infer([](Call& call) { return infer_write(call, 2, infer_dynamic_slice(call)); })
        .patch([](const Application& in, const Tensor& positions) {
          return Patch{apply_op(dynamic_slice_op, {positions, in[1]}, in.attributes), in[2]};
        }));

static Tensor update_with(const OpDef& op, const Operand& x, const Operand& index,
                          const Operand& update, const Ints& axes, const Shape& sizes) {
  Attributes attributes = slice_attributes(op.function_name(), x, axes, sizes);
  if (sizes.empty() && update.rank() == x.rank())
    attributes.set("sizes", update.shape().select(attributes.get<Ints>("axes")));
  return apply_op(op, {x, index, with_dtype(update, x.dtype())}, std::move(attributes));
}

Tensor dynamic_update(const Operand& x, const Operand& index, const Operand& t_update,
                      const Ints& axes, const Shape& sizes, bool /*no_overlap*/) {
  return update_with(dynamic_update_op, x, index, t_update, axes, sizes);
}

Tensor dynamic_update_(const Operand& x, const Operand& index, const Operand& t_update,
                       const Ints& axes, const Shape& sizes, bool /*no_overlap*/) {
  return update_with(*dynamic_update_op.inplace(), x, index, t_update, axes, sizes);
}

static const Function& dynamic_update_function = expose(
    "dynamic_update", dynamic_update, dynamic_update_, Effect::kWrite, dynamic_update_op.doc(),
    {"x", "index", "t_update", "axes", {"sizes", kNone}, {"no_overlap", false}});

static OpDef scattering_op(std::string name, std::string doc) {
  return write_along(std::move(name), std::move(doc))
      .attribute("reduction", std::string("none"))
      .infer([](Call& call) {
        const int64_t axis = call.axis();
        combiner("scatter", call.get<std::string>("reduction"), call.dtype(0));
        call.check(call.rank(1) == call.rank(0), "indices must have the rank of x");
        for (int other = 0; other < call.rank(0); ++other) {
          if (other == axis) continue;
          call.require_at_most(call.shape(1)[other], call.shape(0)[other],
                               cat("indices is longer than x on axis ", other));
        }
        return infer_write(call, 2, call.shape(1));
      })
      .patch([](const Application& in, const Tensor& positions) {
        const auto axis = in.get<int64_t>("axis");
        const size_t rank = in[0].shape().size();
        const Tensor reached = apply_op(op_named("Slice"), {positions},
                                        {{"starts", Shape::filled(rank, 0)},
                                         {"sizes", in[1].shape().with(axis, in[0].shape()[axis])},
                                         {"steps", Ints::filled(rank, 1)}});
        return Patch{take_along_axis(reached, in[1], axis), in[2], axis,
                     combiner("scatter", in.get<std::string>("reduction"), in.result.dtype)};
      });
}

static const OpDef& scatter_op = define(scattering_op(
    "Scatter",
    "`x` with each of `values` at its own position, but moved along `axis` to its index. `indices` "
    "has the rank of `x`. With `reduction` \"none\" the last write wins; \"sum\", \"prod\", "
    "\"max\" and \"min\" combine with what is there."));
// An op of its own, so that its errors have the name that the user wrote.
static const OpDef& scatter_reduce_op =
    define(scattering_op("ScatterReduce", "`Scatter`, for `scatter_reduce`.").without_twin());

// Plait's name for a reduction that PyTorch calls otherwise.
static std::string usual_name(const std::string& reduction) {
  if (reduction == "add") return "sum";
  if (reduction == "mul" || reduction == "multiply") return "prod";
  return reduction == "amax" || reduction == "amin" ? reduction.substr(1) : reduction;
}

static Tensor scatter_with(const OpDef& op, const Operand& x, const Operand& indices,
                           const Operand& values, int64_t axis, const std::string& reduction) {
  Attributes attributes;
  attributes.reserve(2);  // With room for the axis.
  attributes.emplace_back("reduction", usual_name(reduction));
  return apply_along(op, x, indices, values, axis, reduction != "none", std::move(attributes));
}

Tensor scatter(const Operand& x, const Operand& indices, const Operand& values, int64_t axis,
               const std::string& reduction) {
  return scatter_with(scatter_op, x, indices, values, axis, reduction);
}

Tensor scatter_(const Operand& x, const Operand& indices, const Operand& values, int64_t axis,
                const std::string& reduction) {
  return scatter_with(*scatter_op.inplace(), x, indices, values, axis, reduction);
}

static const Function& scatter_function =
    expose("scatter", scatter, scatter_, Effect::kWrite, scatter_op.doc(),
           {"x",
            Parameter("indices").also("index"),
            Parameter("values").also("src"),
            {"axis", int64_t{0}},
            Parameter("reduction", std::string("none")).also("reduce")});

Tensor scatter_reduce(const Operand& data, const Operand& indices, const std::string& reduction,
                      const OptionalOperand& initial_values, int64_t axis,
                      const OptionalOperand& axis_size) {
  constexpr std::string_view kFunction = "scatter_reduce";
  const CallSite site(data);
  const std::string how = usual_name(reduction);
  choose(kFunction, "reduction", how, {"none", "sum", "mean", "prod", "max", "min"});
  axis = normalize_axis(kFunction, axis, data);
  if (!initial_values && !axis_size)
    refuse(ErrorKind::kValue, kFunction, "needs initial_values or axis_size", data);

  Shape spread = indices.shape();
  if (spread.rank() == 1) spread = Shape::filled(data.rank(), 1).with(axis, spread[0]);
  const auto may_broadcast = [](const Dim& from, const Dim& to) {
    return !from.is_static() || !to.is_static() || from == 1 || from == to;
  };
  if (!std::ranges::equal(spread, data.shape(), may_broadcast)) {
    refuse(ErrorKind::kValue, kFunction,
           cat("indices must have the shape of the data, or be a vector along the axis, but is ",
               indices.shape()),
           data);
  }
  const Tensor given = spread == indices.shape() ? indices.to_tensor() : reshape(indices, spread);
  const auto given_as = [&](const Shape& shape) {
    return shape == spread ? given : broadcast_to(given, shape);
  };
  const Tensor places = given_as(data.shape());
  const Shape shape = axis_size
                          ? data.shape().with(axis, size_from(kFunction, "axis_size", *axis_size))
                          : initial_values->shape();
  OptionalOperand start = initial_values;
  if (start && axis_size) start = broadcast_to(*start, shape);
  const auto write = [&](const Operand& x, const Operand& at, const Operand& values,
                         const std::string& combining) {
    return scatter_with(scatter_reduce_op, x, at, values, axis, combining);
  };
  // Writes `value` into zeros once for each index, which may stand for a whole slice.
  const auto mark = [&](DType dtype, const Operand& value, const std::string& combining) {
    if (!axis_size) return write(zeros(shape, dtype), places, value, combining);
    return write(zeros(spread.with(axis, shape[axis]), dtype),
                 given_as(spread.with(axis, data.shape()[axis])), value, combining);
  };

  if (how == "mean") {
    const DType held = start ? start->dtype() : data.dtype();
    const DType dtype = held.is_float() ? held : DType::kFloat32;
    const DType wide = dtype.arithmetic();
    const Tensor sums =
        write(start ? start->to_tensor(wide) : zeros(shape, wide), places, data, "sum");
    const Tensor counts = mark(DType::kInt64, 1, "sum");
    return Operand(sums / (start ? counts + 1 : maximum(counts, 1))).to_tensor(dtype);
  }
  if (start) return write(*start, places, data, how);
  const DType dtype = data.dtype();
  if (how != "max" && how != "min")
    return write(full(shape, how == "prod" ? 1 : 0, dtype), places, data, how);
  // The places that anything reaches start neutral.
  const Tensor neutral =
      mark(dtype, how == "max" ? Scalar::lowest(dtype) : Scalar::highest(dtype), "none");
  return write(neutral.shape() == shape ? neutral : broadcast_to(neutral, shape), places, data,
               how);
}

static const Function& scatter_reduce_function = expose(
    "scatter_reduce", scatter_reduce,
    "Scatters `data` with a `reduction` of `scatter`, or \"mean\", into `initial_values`, which a "
    "mean counts, or else into `axis_size` empty places, which give 0 (1 for \"prod\") if nothing "
    "reaches them. `indices` has the shape of `data`, or is a vector along `axis`. PyTorch's names "
    "for the reductions work too, and in Python its `(x, dim, index, src, reduce, include_self)`.",
    {Parameter("data").also("src"),
     Parameter("indices").also("index"),
     Parameter("reduction").also("reduce"),
     {"initial_values", kNone},
     {"axis", int64_t{0}},
     Parameter("axis_size", kNone).also("dim_size")});

static OpDef slices_op(std::string name, std::string doc, const std::string& reduction) {
  return write_along(std::move(name), std::move(doc))
      .infer([](Call& call) {
        const Shape& shape = call.shape(0);
        const int64_t axis = call.axis();
        return infer_write(
            call, 2,
            shape.slice(0, axis).append(call.shape(1)).append(shape.slice(axis + 1, shape.rank())));
      })
      .patch([reduction](const Application& in, const Tensor& positions) {
        const auto axis = in.get<int64_t>("axis");
        return Patch{index_select(positions, in[1], axis), in[2],
                     Ints::range(axis, axis + in[1].rank()),
                     combiner("index_add", reduction, in.result.dtype)};
      });
}

static const OpDef& index_add_op = define(slices_op(
    "IndexAdd",
    "`x` with `values` added to the slices that `index_select` picks, once for each index.",
    "sum"));
static const OpDef& index_copy_op = define(slices_op(
    "IndexCopy",
    "`x` with `values` in place of the slices that `index_select` picks. The last write wins.",
    "none"));

Tensor index_add(const Operand& x, const Operand& indices, const Operand& values, int64_t axis) {
  return apply_along(index_add_op, x, indices, values, axis, true);
}
Tensor index_add_(const Operand& x, const Operand& indices, const Operand& values, int64_t axis) {
  return apply_along(*index_add_op.inplace(), x, indices, values, axis, true);
}
Tensor index_copy(const Operand& x, const Operand& indices, const Operand& values, int64_t axis) {
  return apply_along(index_copy_op, x, indices, values, axis, false);
}
Tensor index_copy_(const Operand& x, const Operand& indices, const Operand& values, int64_t axis) {
  return apply_along(*index_copy_op.inplace(), x, indices, values, axis, false);
}

static const Function& index_add_function =
    expose("index_add", index_add, index_add_, Effect::kWrite, index_add_op.doc(),
           {"x", "indices", "values", {"axis", int64_t{0}}});
static const Function& index_copy_function =
    expose("index_copy", index_copy, index_copy_, Effect::kWrite, index_copy_op.doc(),
           {"x", "indices", "values", {"axis", int64_t{0}}});

static TensorType infer_index_put(Call& call) {
  const int indexed = static_cast<int>(call.count()) - 2;
  call.check(indexed <= call.rank(0), "there are more indices than axes");
  Shape shape = call.shape(2);
  for (size_t k = 3; k < call.count(); ++k) shape = call.broadcast(shape, call.shape(k));
  return infer_write(call, 1, shape.append(call.shape(0).slice(indexed, call.rank(0))));
}

static Patch patch_at_indices(const Application& in, const Tensor& positions) {
  const Shape& shape = in[0].shape();
  const int indexed = static_cast<int>(in.operands.size()) - 2;
  Tensor rows = positions;
  Tensor row = in[2];
  if (indexed > 1) {
    // The indexed axes become one. Each index is checked against its own axis on the way.
    const auto checked = [&](int axis) {
      return index_select(positions_in({shape[axis]}), in[2 + axis]);
    };
    row = checked(0);
    for (int axis = 1; axis < indexed; ++axis) row = row * shape[axis] + checked(axis);
    rows =
        reshape(positions,
                Shape{shape.slice(0, indexed).numel()}.append(shape.slice(indexed, shape.rank())));
  }
  return {index_select(rows, row), in[1], Ints::range(0, row.rank()),
          combiner("index_put", in.get<bool>("accumulate") ? "sum" : "none", in.result.dtype)};
}

static const OpDef& index_put_op = define(
    OpDef("IndexPut",
          "`x` after NumPy's `x[i, j...] = values`, for a list of integer arrays on the leading "
          "axes. The last write wins, or with `accumulate`, each adds to what is there.")
        .operand("x")
        .operand("values")
        .operand("indices", DTypes::kIntegers, OperandDef::Count::kVariadic)
        .attribute("accumulate", false)
        .infer(infer_index_put)
        .patch(patch_at_indices));

static Tensor put_with(const OpDef& op, const Operand& x, const std::vector<Tensor>& indices,
                       const Operand& values, bool accumulate) {
  if (indices.empty())
    refuse(ErrorKind::kValue, op.function_name(), "needs at least one array of indices", x);
  Operands operands = {x, values_for(op, x, values, accumulate)};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return apply_op(op, operands, {{"accumulate", accumulate}});
}

Tensor index_put(const Operand& x, const std::vector<Tensor>& indices, const Operand& values,
                 bool accumulate) {
  return put_with(index_put_op, x, indices, values, accumulate);
}

Tensor index_put_(const Operand& x, const std::vector<Tensor>& indices, const Operand& values,
                  bool accumulate) {
  return put_with(*index_put_op.inplace(), x, indices, values, accumulate);
}

static const Function& index_put_function =
    expose("index_put", index_put, index_put_, Effect::kWrite, index_put_op.doc(),
           {"x", "indices", "values", {"accumulate", false}});

}  // namespace plait::ops
