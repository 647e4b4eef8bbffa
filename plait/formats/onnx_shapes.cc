// Constants, shapes, and the ops that rearrange, cut and join tensors.
#include <algorithm>
#include <cstdint>

#include "plait/formats/onnx_importer.h"
#include "plait/graph/builder.h"

namespace plait::onnx {
namespace {

template <typename List>
List required(std::optional<List> list, std::string_view name) {
  if (!list) fail(ErrorKind::kValue, quote(name), " is missing");
  return std::move(*list);
}

void check_length(size_t length, size_t expected, std::string_view name) {
  if (length != expected) {
    fail(ErrorKind::kValue, "expected ", expected, " entries in ", quote(name), ", got ", length);
  }
}

Tensor constant_data(Context& c) {
  if (const auto read = c.find<TensorReader>("value")) return (*read)();
  if (const auto value = c.find<int64_t>("value_int")) return scalar_tensor(*value, DType::kInt64);
  if (const auto values = c.find<Ints>("value_ints")) return tensor<int64_t>(*values);
  if (const auto value = c.find<double>("value_float")) {
    return scalar_tensor(*value, DType::kFloat32);
  }
  if (const auto values = c.find<std::vector<float>>("value_floats")) return tensor(*values);
  c.check_all_read();
  fail(ErrorKind::kValue, R"(attribute "value" is missing)");
}

Results constant(Context& c) {
  return Tensor(GraphScope::current()->add_constant(constant_data(c)));
}

Results constant_of_shape(Context& c) {
  const Shape shape = c.dims(0, "input");
  const auto read = c.find<TensorReader>("value");
  if (!read) return ops::zeros(shape);
  const Tensor value = (*read)();
  if (value.numel() != 1) {
    fail(ErrorKind::kValue, R"(expected one element in attribute "value", got )", value.type());
  }
  return ops::full(shape, value.item(), value.dtype());
}

Operand range_bound(Context& c, size_t position, std::string_view name) {
  const Tensor& bound = c.input(position);
  if (bound.numel() != 1) {
    fail(ErrorKind::kValue, "expected one number for input ", quote(name), ", got ", bound.type());
  }
  if (bound.value()->is_constant()) return bound.value()->data.item();
  if (const auto elements = c.try_elements(position)) return elements->front();
  fail(ErrorKind::kUnsupported, "input ", quote(name), " decides a shape, so it must follow from ",
       "constants and shapes by integer arithmetic, but it depends on an input's values, ",
       "or on arithmetic on floats, which is not supported in shapes");
}

Results range(Context& c) {
  c.require("stash_type", 1);
  const DType dtype = c.inputs_of_one_dtype()[0].dtype();
  const Operand start = range_bound(c, 0, "start"), limit = range_bound(c, 1, "limit"),
                delta = range_bound(c, 2, "delta");
  if (start.if_dim() == nullptr && limit.if_dim() == nullptr) {
    return as_dtype(ops::arange(start, limit, dtype.arithmetic(), delta), dtype);
  }
  // With a named dimension, the length must follow by integer arithmetic.
  const auto whole = [&](size_t position) {
    const std::optional<Elements> elements = c.try_elements(position);
    if (!elements) {
      fail(ErrorKind::kUnsupported, "a range that follows a dimension must be of whole numbers");
    }
    return elements->front();
  };
  const Dim first = whole(0), last = whole(1), step = whole(2);
  return as_dtype(ops::arange(first, last, DType::kInt64, step), dtype);
}

Results shape(Context& c) {
  const Shape& all = c.input(0).shape();
  const int64_t rank = all.rank();
  const auto bound = [&](std::string_view name, int64_t default_value) {
    const int64_t axis = c.get(name, default_value);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const Shape part = all.slice(start, std::max(start, bound("end", rank)));
  return tensor_of(part, {DType::kInt64, {part.size()}});
}

Results size(Context& c) { return tensor_of({c.input(0).numel()}, {DType::kInt64, {}}); }

Results identity(Context& c) { return c.input(0); }

// A 0 copies the input's extent, unless "allowzero" is set.
Results reshape(Context& c) {
  const Tensor& x = c.input(0);
  Shape shape = c.dims(1, "shape");
  if (!c.flag("allowzero")) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 0) continue;
      if (axis >= x.rank()) {
        fail(ErrorKind::kValue, "shape ", shape, " copies axis ", axis, ", which ", x.type(),
             " lacks");
      }
      shape[axis] = x.shape()[axis];
    }
  }
  return ops::reshape(x, shape);
}

Results flatten(Context& c) {
  const Tensor& x = c.input(0);
  const int64_t axis = c.get<int64_t>("axis", 1) == x.rank() ? x.rank() : c.axis(1);
  return ops::reshape(x,
                      {x.shape().slice(0, axis).numel(), x.shape().slice(axis, x.rank()).numel()});
}

Results squeeze(Context& c) {
  const Tensor& x = c.input(0);
  const Ints axes = c.find_integers("axes", 1, 13).value_or(Ints());
  if (!axes.empty()) return ops::squeeze(x, axes);
  if (!x.shape().is_static()) {
    fail(ErrorKind::kUnsupported, R"(without "axes", the rank of the result depends on the sizes )",
         "of ", x.type());
  }
  return ops::squeeze(x);
}

Results unsqueeze(Context& c) {
  return ops::unsqueeze(c.input(0), required(c.find_integers("axes", 1, 13), "axes"));
}

Results transpose(Context& c) {
  const std::optional<Ints> permutation = c.find<Ints>("perm");
  return ops::transpose(c.input(0), permutation ? Axes(*permutation) : Axes());
}

// Either side may broadcast.
Results expand(Context& c) {
  const Tensor& x = c.input(0);
  Shape shape = c.dims(1, "shape");
  shape = Shape::filled(std::max(x.rank() - shape.rank(), 0), 1).append(shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Dim& extent = shape[shape.rank() - x.rank() + axis];
    if (extent == 1 || !extent.is_static()) extent = broadcast(extent, x.shape()[axis]);
  }
  return ops::broadcast_to(x, shape);
}

Results tile(Context& c) {
  const Shape repeats = c.dims(1, "repeats");
  check_length(repeats.size(), c.input(0).rank(), "repeats");
  return ops::tile(c.input(0), repeats);
}

Results concat(Context& c) { return ops::concat(c.inputs_of_one_dtype(), c.axis()); }

Results split(Context& c) {
  const Tensor& x = c.input(0);
  const int64_t axis = c.axis(0);
  const Dim& extent = x.shape()[axis];
  const size_t count = c.output_count();
  if (count == 0) fail(ErrorKind::kValue, "expected at least one output");
  std::optional<Shape> sizes = c.find_dims("split", 1, 13);
  if (sizes) {
    check_length(sizes->size(), count, "split");
  } else if (const auto parts = c.find<int64_t>("num_outputs")) {
    if (*parts != static_cast<int64_t>(count)) {
      fail(ErrorKind::kValue, R"(attribute "num_outputs" is )", *parts, ", but there are ", count);
    }
    const Dim most = ceil_div(extent, count);
    sizes = Shape::filled(count - 1, most).append({extent - most * (count - 1)});
  } else {
    return ops::split(x, static_cast<int64_t>(count), axis);
  }
  return ops::split(x, *sizes, axis);
}

// Exporters write the limits of `int32` or `int64` for "to the end". Knowing that keeps the extent
// of a slice of `n` from becoming `min(n, 2147483647)`.
bool is_far(const Dim& bound, int sign) {
  if (!bound.is_static()) return false;
  const int64_t distance = sign > 0 ? bound.value() : -(bound.value() + 1);
  return distance == INT32_MAX || distance == INT32_MAX - 1 || distance >= INT64_MAX / 2;
}

Results slice(Context& c) {
  const Tensor& x = c.input(0);
  Bounds starts = required(c.find_dims("starts", 1, 10), "starts");
  Bounds stops = required(c.find_dims("ends", 2, 10), "ends");
  const size_t count = starts.size();
  const Ints axes = c.find_integers("axes", 3, 10).value_or(Ints::range(0, std::ssize(starts)));
  const Ints steps = c.has_input(4) ? c.integers(4, "steps") : Ints::filled(count, 1);
  check_length(stops.size(), count, "ends");
  check_length(axes.size(), count, "axes");
  check_length(steps.size(), count, "steps");
  for (size_t i = 0; i < count; ++i) {
    const Dim& extent = x.shape()[normalize_axis(axes[i], x.rank())];
    std::optional<Dim>&start = starts[i], &stop = stops[i];
    if (!extent.is_static()) {
      if (is_far(*start, 1)) start = extent;
      if (is_far(*start, -1)) start = Dim(0);
      if (is_far(*stop, 1)) stop = extent;
      if (is_far(*stop, -1)) stop = steps[i] > 0 ? std::optional(Dim(0)) : std::nullopt;
    }
    // Going backwards from before the first element, ONNX takes it where Python takes nothing.
    if (steps[i] < 0 && provably_at_most(*start, -2)) start = max(*start + extent, 0);
  }
  return count == 0 ? x : ops::slice(x, starts, stops, steps, axes);
}

Results gather(Context& c) { return ops::index_select(c.input(0), c.input(1), c.axis(0)); }

// On the other axes, the indices may cover less than the data.
Results gather_elements(Context& c) {
  Tensor x = c.input(0);
  const Tensor& indices = c.input(1);
  const int64_t axis = c.axis(0);
  if (indices.rank() != x.rank()) {
    fail(ErrorKind::kValue, "expected indices of the rank of ", x.type(), ", got ", indices.type());
  }
  const Shape covered = indices.shape().with(axis, x.shape()[axis]);
  if (covered != x.shape()) x = ops::slice(x, Shape::filled(x.rank(), 0), covered);
  return ops::take_along_axis(x, indices, axis);
}

Shape at_least_zero(Shape amounts) {
  for (Dim& amount : amounts) amount = max(amount, 0);
  return amounts;
}

// Does the part of the padding that is negative.
Tensor cut_ends(const Tensor& x, const Shape& before, const Shape& after) {
  if (before == at_least_zero(before) && after == at_least_zero(after)) return x;
  Shape starts, stops;
  for (int axis = 0; axis < x.rank(); ++axis) {
    starts.push_back(max(-before[axis], 0));
    stops.push_back(max(x.shape()[axis] + min(after[axis], 0), 0));
  }
  return ops::slice(x, starts, stops);
}

// Pads one axis with its own elements.
Tensor pad_from_within(const Tensor& x, int64_t axis, const Dim& before, const Dim& after,
                       std::string_view mode) {
  if (before == 0 && after == 0) return x;
  const Dim extent = x.shape()[axis];
  Tensor source = ops::arange(-before, extent + after, DType::kInt64);
  if (mode == "edge") {
    source = ops::clip(source, 0, extent - 1);
  } else if (mode == "wrap") {
    source = ops::remainder(source, extent);
  } else {
    const Dim period = 2 * extent - 2;
    source = ops::remainder(source, period);
    source = ops::minimum(source, ops::sub(period, source));
  }
  return ops::index_select(x, source, axis);
}

Results pad(Context& c) {
  Tensor x = c.input(0);
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = required(c.find_dims("pads", 1, 11), "pads");
  const Ints axes = c.has_input(3) ? c.integers(3, "axes") : Ints::range(0, x.rank());
  check_length(pads.size(), 2 * axes.size(), "pads");
  const Operand value = c.opset() < 11   ? Operand(c.get("value", 0.0))
                        : c.has_input(2) ? Operand(ops::reshape(c.input(2), {}))
                                         : Operand(false);

  Shape before = Shape::filled(x.rank(), 0), after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalize_axis(axes[i], x.rank());
    before[axis] = pads[i];
    after[axis] = pads[i + axes.size()];
  }
  // A cut may reach into constant padding at the other end, but the other modes repeat what is
  // left.
  if (mode == "constant") {
    return cut_ends(ops::pad(x, at_least_zero(before), at_least_zero(after), value), before, after);
  }
  x = cut_ends(x, before, after);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = pad_from_within(x, axis, max(before[axis], 0), max(after[axis], 0), mode);
  }
  return x;
}

Results trilu(Context& c) {
  const int64_t diagonal = c.has_input(1) ? c.integer(1, "k") : 0;
  return c.flag("upper", true) ? ops::triu(c.input(0), diagonal) : ops::tril(c.input(0), diagonal);
}

// What `DepthToSpace` and `SpaceToDepth` share.
struct Blocks {
  explicit Blocks(Context& c)
      : x(c.input(0)),
        size(c.get<int64_t>("blocksize")),
        depth_first(c.choice("mode", {"DCR", "CRD"}) == "DCR") {
    if (x.rank() != 4 || size.value() < 1) {
      fail(ErrorKind::kValue, "expected a tensor of rank 4 and a positive block size, got ",
           x.type(), " and ", size);
    }
  }

  // Takes the channels, split in three, to [batch, channel, row, block row, column, block column].
  Ints to_space() const { return depth_first ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3}; }

  Tensor x;
  Dim size;
  bool depth_first;
};

Results depth_to_space(Context& c) {
  const Blocks blocks(c);
  const Shape& from = blocks.x.shape();
  const Dim &size = blocks.size, channels = from[1] / (size * size);
  const Shape spread = {from[0], channels, from[2], size, from[3], size};
  const Tensor split =
      ops::reshape(blocks.x, spread.select(inverse_permutation(blocks.to_space())));
  return ops::reshape(ops::transpose(split, blocks.to_space()),
                      {from[0], channels, from[2] * size, from[3] * size});
}

Results space_to_depth(Context& c) {
  const Blocks blocks(c);
  const Shape& from = blocks.x.shape();
  const Dim &size = blocks.size, rows = from[2] / size, columns = from[3] / size;
  const Tensor split = ops::reshape(blocks.x, {from[0], from[1], rows, size, columns, size});
  return ops::reshape(ops::transpose(split, inverse_permutation(blocks.to_space())),
                      {from[0], from[1] * size * size, rows, columns});
}

}  // namespace

std::vector<Importer> shape_importers() {
  return {
      {"Concat", 4, concat},
      {"Constant", 1, constant},
      {"ConstantOfShape", 9, constant_of_shape},
      {"DepthToSpace", 1, depth_to_space},
      {"Expand", 8, expand},
      {"Flatten", 1, flatten},
      {"Gather", 1, gather},
      {"GatherElements", 11, gather_elements},
      {"Identity", 1, identity},
      {"Pad", 2, pad},
      {"Range", 11, range},
      {"Reshape", 5, reshape},
      {"Shape", 1, shape},
      {"Size", 1, size},
      {"Slice", 1, slice},
      {"SpaceToDepth", 1, space_to_depth},
      {"Split", 2, split},
      {"Squeeze", 1, squeeze},
      {"Tile", 6, tile},
      {"Transpose", 1, transpose},
      {"Trilu", 14, trilu},
      {"Unsqueeze", 1, unsqueeze},
  };
}

}  // namespace plait::onnx
