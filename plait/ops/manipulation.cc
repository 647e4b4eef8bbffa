// Rearrangements, differences and products that are a few calls of other builders.
#include <algorithm>

#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

Ints last_two_swapped(const Operand& x) {
  if (x.rank() < 2) refuse(ErrorKind::kValue, "matrix_transpose", "x needs at least two axes", x);
  Ints permutation = Ints::range(0, x.rank());
  std::swap(permutation[x.rank() - 2], permutation[x.rank() - 1]);
  return permutation;
}

Ints moving(const Operand& x, const Ints& source, const Ints& destination) {
  if (source.size() != destination.size()) {
    refuse(ErrorKind::kValue, "moveaxis",
           cat("source ", source, " and destination ", destination, " differ in length"), x);
  }
  const Ints from = normalize_axes("moveaxis", source, x);
  const Ints to = normalize_axes("moveaxis", destination, x);
  Ints permutation = other_axes(x.rank(), from);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto found = std::ranges::find(to, axis);
    if (found != to.end()) permutation.insert(permutation.begin() + axis, from[found - to.begin()]);
  }
  return permutation;
}

std::vector<Tensor> unstack_with(Tensor (*pick)(const Operand&, const Shape&, const Axes&),
                                 const Operand& x, int64_t axis) {
  constexpr int64_t kMostParts = 1 << 20;
  axis = normalize_axis("unstack", axis, x);
  const Dim& extent = x.shape()[axis];
  if (!extent.is_static() || extent > kMostParts) {
    refuse(ErrorKind::kValue, "unstack",
           cat("axis ", axis, " needs a static extent of at most ", kMostParts), x);
  }
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < extent.value(); ++i) parts.push_back(pick(x, {i}, axis));
  return parts;
}

const Ints& checked_strides(const Operand& x, const Ints& strides) {
  if (std::ssize(strides) != x.rank() ||
      std::ranges::any_of(strides, [](int64_t s) { return s < 1; })) {
    refuse(ErrorKind::kValue, "subsample",
           cat("strides needs a positive entry for each axis, but is ", strides), x);
  }
  return strides;
}

// `y`, whose extent on `y_axis` is that of `x` on `x_axis`. Where that is not evident, a reshape
// has each run check it.
Operand matched(std::string_view function, const Operand& x, int64_t x_axis, const Operand& y,
                int64_t y_axis) {
  const Dim& wanted = x.shape()[x_axis];
  const Dim& given = y.shape()[y_axis];
  if (wanted == given) return y;
  if (wanted.is_static() && given.is_static()) {
    refuse(
        ErrorKind::kValue, function,
        cat("axis ", x_axis, " of x has size ", wanted, ", but axis ", y_axis, " of y has ", given),
        x);
  }
  return reshape(y, y.shape().with(y_axis, wanted));
}

}  // namespace

Tensor expand_dims(const Operand& x, const Ints& axis) { return unsqueeze(x, axis); }
Tensor expand_dims_(const Operand& x, const Ints& axis) { return unsqueeze_(x, axis); }
Tensor matrix_transpose(const Operand& x) { return transpose(x, last_two_swapped(x)); }
Tensor matrix_transpose_(const Operand& x) { return transpose_(x, last_two_swapped(x)); }
Tensor moveaxis(const Operand& x, const Ints& source, const Ints& destination) {
  return transpose(x, moving(x, source, destination));
}
Tensor moveaxis_(const Operand& x, const Ints& source, const Ints& destination) {
  return transpose_(x, moving(x, source, destination));
}
std::vector<Tensor> unstack(const Operand& x, int64_t axis) {
  return unstack_with(select, x, axis);
}
std::vector<Tensor> unstack_(const Operand& x, int64_t axis) {
  return unstack_with(select_, x, axis);
}
Tensor subsample(const Operand& x, const Ints& strides) {
  return slice(x, {}, {}, checked_strides(x, strides));
}
Tensor subsample_(const Operand& x, const Ints& strides) {
  return slice_(x, {}, {}, checked_strides(x, strides));
}

static const Function& expand_dims_function =
    expose("expand_dims", expand_dims, expand_dims_, Effect::kView,
           "`unsqueeze`, with a default axis.", {"x", {"axis", Ints(0)}});
static const Function& matrix_transpose_function =
    expose("matrix_transpose", matrix_transpose, matrix_transpose_, Effect::kView,
           "Swaps the last two axes.", {"x"});
static const Function& moveaxis_function =
    expose("moveaxis", moveaxis, moveaxis_, Effect::kView,
           "Moves each axis of `source` to its place in `destination`. The rest keep their order.",
           {"x", "source", "destination"});
static const Function& unstack_function =
    expose("unstack", unstack, unstack_, Effect::kView,
           "The slices along `axis`, whose extent must be static.", {"x", {"axis", int64_t{0}}});
static const Function& subsample_function =
    expose("subsample", subsample, subsample_, Effect::kView,
           "Every `strides[k]`th element of each axis k.", {"x", "strides"});

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    shape = Shape::filled(std::max(tensor.rank() - shape.rank(), 0), 1).append(shape);
    auto extent = shape.end() - tensor.rank();
    for (const Dim& other : tensor.shape()) {
      if (extent->is_static() && other.is_static() && *extent != 1 && other != 1 &&
          *extent != other) {
        refuse(ErrorKind::kValue, "broadcast_arrays",
               cat("the sizes ", *extent, " and ", other, " do not broadcast"), tensor);
      }
      *extent = broadcast(*extent, other);
      ++extent;
    }
  }
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) results.push_back(broadcast_to(tensor, shape));
  return results;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, const std::string& indexing) {
  const bool cartesian = choose("meshgrid", "indexing", indexing, {"xy", "ij"}) == 0;
  Ints axes = Ints::range(0, std::ssize(tensors));
  if (cartesian && axes.size() > 1) std::swap(axes[0], axes[1]);
  Shape shape;
  for (const int64_t axis : axes) {
    if (tensors[axis].rank() != 1)
      refuse(ErrorKind::kValue, "meshgrid", "each tensor needs one axis", tensors[axis]);
    shape.push_back(tensors[axis].shape()[0]);
  }
  std::vector<Tensor> grids;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Shape line = Shape::filled(axes.size(), 1).with(axes[i], shape[axes[i]]);
    grids.push_back(broadcast_to(reshape(tensors[i], line), shape));
  }
  return grids;
}

Tensor roll(const Operand& x, const Shape& shift, const Axes& axis) {
  const CallSite site(x);
  const Ints axes = axis.value_or(Ints(0));
  if (shift.size() != 1 && shift.size() != axes.size()) {
    refuse(ErrorKind::kValue, "roll",
           cat("shift needs one entry, or one for each of axis, but is ", shift), x);
  }
  if (!axis) return reshape(roll(flatten(x), shift, 0), x.shape());
  if (axes.empty()) return clone(x);
  Tensor result = x.to_tensor();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t along = normalize_axis("roll", axes[i], x);
    const Dim& extent = x.shape()[along];
    // The indices that this makes negative count from the end.
    const Dim distance = shift[shift.size() == 1 ? 0 : i] % plait::max(extent, 1);
    if (result.dtype().shares_words()) {
      // A gather would move each element by itself, where slices move whole words.
      const Dim cut = extent - distance;
      result =
          concat({slice(result, {cut}, {}, {}, along), slice(result, {}, {cut}, {}, along)}, along);
      continue;
    }
    result = index_select(result, arange(0, extent, DType::kInt64) - distance, along);
  }
  return result;
}

Tensor diff(const Operand& x, int64_t axis, int64_t n, const OptionalOperand& prepend,
            const OptionalOperand& append) {
  constexpr int64_t kHighestOrder = 1 << 12;
  const CallSite site(x);
  axis = normalize_axis("diff", axis, x);
  if (n < 0 || n > kHighestOrder)
    refuse(ErrorKind::kValue, "diff", cat("n must be from 0 to ", kHighestOrder, ", but is ", n),
           x);
  Operands parts = {x};
  if (prepend) parts.insert(parts.begin(), *prepend);
  if (append) parts.push_back(*append);
  std::vector<Tensor> joined;
  for (const Operand& part : promote("diff", parts, Promotion::kCommon)) {
    joined.push_back(part.rank() == 0 ? broadcast_to(part, x.shape().with(axis, 1))
                                      : part.to_tensor());
  }
  Tensor result = joined.size() == 1 && n > 0 ? joined[0] : concat(joined, axis);
  for (int64_t i = 0; i < n; ++i) {
    const Tensor later = slice(result, 1, {}, {}, axis);
    const Tensor earlier = slice(result, {}, -1, {}, axis);
    result = result.dtype().is_bool() ? later != earlier : later - earlier;
  }
  return result;
}

static const Function& broadcast_arrays_function =
    expose("broadcast_arrays", broadcast_arrays, "Each of `tensors`, broadcast to one shape.",
           {"tensors"});
static const Function& meshgrid_function = expose(
    "meshgrid", meshgrid,
    "Each of the vectors, repeated along the axes of the others. `indexing` is `ij`, or `xy` "
    "to swap the first two axes.",
    {"tensors", {"indexing", std::string("xy")}});
static const Function& roll_function =
    expose("roll", roll,
           "Moves the elements `shift` places along `axis`, or in row-major order, wrapping round.",
           {"x", "shift", {"axis", kNone}});
static const Function& diff_function = expose(
    "diff", diff,
    "Each element less the one before it along `axis`, `n` times over, after joining `prepend` and "
    "`append` to `x`.",
    {"x", {"axis", int64_t{-1}}, {"n", int64_t{1}}, {"prepend", kNone}, {"append", kNone}});

Tensor tensordot(const Operand& x, const Operand& y, const Ints& x_axes, const Ints& y_axes) {
  const CallSite site(x);
  if (x_axes.size() != y_axes.size()) {
    refuse(ErrorKind::kValue, "tensordot",
           cat("the axes ", x_axes, " and ", y_axes, " differ in number"), x);
  }
  const Ints x_summed = normalize_axes("tensordot", x_axes, x);
  const Ints y_summed = normalize_axes("tensordot", y_axes, y);
  Operands both = promote("tensordot", {x, y}, Promotion::kCommon);
  if (both[0].dtype().is_bool()) refuse(ErrorKind::kType, "tensordot", "needs numbers", x);
  for (size_t i = 0; i < x_summed.size(); ++i)
    both[1] = matched("tensordot", x, x_summed[i], both[1], y_summed[i]);
  const auto matrix = [](const Operand& operand, const Ints& rows, const Ints& columns) {
    return reshape(transpose(operand, Shape(rows).append(columns).sizes()),
                   {operand.shape().select(rows).numel(), operand.shape().select(columns).numel()});
  };
  const Ints x_kept = other_axes(x.rank(), x_summed);
  const Ints y_kept = other_axes(y.rank(), y_summed);
  const Tensor left = matrix(both[0], x_kept, x_summed);
  return reshape(matmul(left, matrix(both[1], y_summed, y_kept)),
                 x.shape().select(x_kept).append(y.shape().select(y_kept)));
}

Tensor tensordot(const Operand& x, const Operand& y, int64_t count) {
  if (const int most = std::min(x.rank(), y.rank()); count < 0 || count > most) {
    refuse(ErrorKind::kValue, "tensordot",
           cat("the number of axes must be from 0 to ", most, ", but is ", count), x);
  }
  return tensordot(x, y, Ints::range(x.rank() - count, x.rank()), Ints::range(0, count));
}

Tensor vecdot(const Operand& x, const Operand& y, int64_t axis) {
  const CallSite site(x);
  const int64_t x_axis = normalize_axis("vecdot", axis, x);
  const int64_t y_axis = normalize_axis("vecdot", axis, y);
  const DType dtype = promoted_dtype("vecdot", {x, y}, Promotion::kCommon);
  if (dtype.is_bool()) refuse(ErrorKind::kType, "vecdot", "needs numbers", x);
  const Tensor left = moveaxis(with_dtype(x, dtype.arithmetic()), x_axis, -1);
  const Tensor right = moveaxis(matched("vecdot", x, x_axis, y, y_axis), y_axis, -1);
  return Operand(sum(left * right, -1)).to_tensor(dtype);
}

static const Function& tensordot_function =
    expose("tensordot",
           +[](const Operand& x, const Operand& y, const Ints& axes, const Axes& y_axes) {
             if (y_axes) return tensordot(x, y, axes, *y_axes);
             if (axes.size() == 1) return tensordot(x, y, axes[0]);
             refuse(ErrorKind::kValue, "tensordot",
                    cat("axes must be a number or a pair of lists, but is ", axes), x);
           },
           "Sums products over the last `axes` axes of `x` and the first of `y`, or over `axes` of "
           "`x` and "
           "`y_axes` of `y`. In Python, `axes` may be the pair of those lists.",
           {"x", "y", {"axes", Ints(2)}, {"y_axes", kNone}});
static const Function& vecdot_function =
    expose("vecdot", vecdot, "The dot product along `axis`. The other axes broadcast.",
           {"x", "y", {"axis", int64_t{-1}}});

}  // namespace plait::ops
