// Views that change a tensor's shape or the order of its axes.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

std::string as_tuple(const Shape& shape) {
  return cat('(', join(shape), shape.size() == 1 ? ",)" : ")");
}

TensorType infer_reshape(Call& call) {
  const Shape& given = call.get<Shape>("shape");
  const Dim count = call.shape(0).numel();
  if (std::ranges::count(given, Dim(-1)) > 1) {
    call.fail(ErrorKind::kValue,
              cat("Reshape shape can contain at most one '-1' value, but is ", as_tuple(given)));
  }
  Dim known = 1;
  for (const Dim& dim : given) {
    if ((dim.is_static() && dim.value() < -1) || (dim == 0 && provably_at_most(1, count))) {
      call.fail(ErrorKind::kValue,
                cat("Invalid shape value in reshape: ", dim, " in ", as_tuple(given)));
    }
    if (dim != -1) known *= dim;
  }
  Shape shape = given;
  if (const auto unknown = std::ranges::find(shape, Dim(-1)); unknown != shape.end()) {
    if (known == 0)
      call.fail(ErrorKind::kValue, cat("the -1 in ", as_tuple(given), " could be any size"));
    *unknown = count / known;
  }
  if (shape.numel() != count) {
    call.require_equal(count, shape.numel(),
                       cat(count, " elements do not fill the shape ", as_tuple(given)));
  }
  return {call.dtype(0), shape};
}

// Leading and trailing axes that the two shapes share keep their indices, with no arithmetic.
Index reshaped_index(const ViewSite& view) {
  const Shape& from = view.source;
  const Shape& to = view.result;
  const int common = std::min(from.rank(), to.rank());
  int lead = 0;
  int trail = 0;
  while (lead < common && from[lead] == to[lead]) ++lead;
  while (lead + trail < common && from[from.rank() - 1 - trail] == to[to.rank() - 1 - trail])
    ++trail;
  const int end = to.rank() - trail;
  const Dim offset = flatten_index(view.index.slice(lead, end), to.slice(lead, end));
  return view.index.slice(0, lead)
      .append(unflatten_index(offset, from.slice(lead, from.rank() - trail)))
      .append(view.index.slice(end, to.rank()));
}

Shape squeezed_shape(const Operand& x, const Axes& axis) {
  const Ints axes = normalize_axes("squeeze", axis, x);
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    const Dim& dim = x.shape()[i];
    if (!axes.contains(i) || (!axis && dim != 1)) {
      shape.push_back(dim);
    } else if (dim.is_static() && dim != 1) {
      refuse(ErrorKind::kValue, "squeeze", cat("axis ", i, " has extent ", dim, ", not 1"), x);
    }
  }
  return shape;
}

Shape unsqueezed_shape(const Operand& x, const Ints& axis) {
  const int rank = x.rank() + static_cast<int>(axis.size());
  const Ints axes = normalize_axes("unsqueeze", axis, x, rank);
  Shape shape;
  auto next = x.shape().begin();
  for (int i = 0; i < rank; ++i) shape.push_back(axes.contains(i) ? Dim(1) : *next++);
  return shape;
}

Attributes transpose_attributes(const Operand& x, const Axes& permutation) {
  Ints axes = normalize_axes("transpose", permutation, x);
  if (!permutation) std::ranges::reverse(axes);
  return {{"permutation", axes}};
}

}  // namespace

static const OpDef& reshape_op = define(
    OpDef("Reshape",
          "The elements of `x`, in row-major order, in a new shape. One extent may be -1, and is "
          "inferred.")
        .operand("x")
        .attribute("shape", AttributeKind::kShape)
        .infer(infer_reshape)
        .view(reshaped_index)
        .keeps_bytes());

Tensor reshape(const Operand& x, const Shape& shape) {
  return apply_op(reshape_op, {x}, {{"shape", shape}});
}
Tensor reshape_(const Operand& x, const Shape& shape) {
  return apply_op(*reshape_op.inplace(), {x}, {{"shape", shape}});
}
Tensor flatten(const Operand& x) { return reshape(x, {-1}); }
Tensor flatten_(const Operand& x) { return reshape_(x, {-1}); }
Tensor squeeze(const Operand& x, const Axes& axis) { return reshape(x, squeezed_shape(x, axis)); }
Tensor squeeze_(const Operand& x, const Axes& axis) { return reshape_(x, squeezed_shape(x, axis)); }
Tensor unsqueeze(const Operand& x, const Ints& axis) {
  return reshape(x, unsqueezed_shape(x, axis));
}
Tensor unsqueeze_(const Operand& x, const Ints& axis) {
  return reshape_(x, unsqueezed_shape(x, axis));
}

static const Function& reshape_function =
    expose("reshape", reshape, reshape_, Effect::kView, reshape_op.doc(), {"x", "shape"});
static const Function& flatten_function =
    expose("flatten", flatten, flatten_, Effect::kView, "`reshape` to one axis.", {"x"});
static const Function& squeeze_function =
    expose("squeeze", squeeze, squeeze_, Effect::kView,
           "Drops `axis`, whose extent must be 1. Without it, drops every axis whose extent is "
           "statically 1.",
           {"x", Parameter("axis", kNone).also("axes")});
static const Function& unsqueeze_function =
    expose("unsqueeze", unsqueeze, unsqueeze_, Effect::kView,
           "Adds axes of extent 1, at the positions `axis` of the result.", {"x", "axis"});

static const OpDef& transpose_op = define(
    OpDef("Transpose",
          "Axis k of the result is axis `permutation[k]` of `x`. Without `permutation`, "
          "reverses the axes.")
        .operand("x")
        .attribute("permutation", AttributeKind::kInts)
        .infer([](Call& call) {
          const Ints& permutation = call.axes("permutation");
          if (permutation.size() != call.shape(0).size()) {
            call.fail(ErrorKind::kValue,
                      cat("the permutation ", permutation, " must name every axis"));
          }
          return TensorType{call.dtype(0), call.shape(0).select(permutation)};
        })
        .view([](const ViewSite& view) {
          return view.index.select(inverse_permutation(view.attributes.get<Ints>("permutation")));
        }));

Tensor transpose(const Operand& x, const Axes& permutation) {
  return apply_op(transpose_op, {x}, transpose_attributes(x, permutation));
}

Tensor transpose_(const Operand& x, const Axes& permutation) {
  return apply_op(*transpose_op.inplace(), {x}, transpose_attributes(x, permutation));
}

static const Function& transpose_function =
    expose("transpose", transpose, transpose_, Effect::kView, transpose_op.doc(),
           {"x", Parameter("permutation", kNone).also("axes")});

static const OpDef& broadcast_to_op =
    define(OpDef("BroadcastTo", "`x` repeated to fill `shape`, by NumPy's rules.")
               .operand("x")
               .attribute("shape", AttributeKind::kShape)
               .infer([](Call& call) {
                 call.require_broadcasts_to(call.shape(0), call.get<Shape>("shape"));
                 return TensorType{call.dtype(0), call.get<Shape>("shape")};
               })
               .view([](const ViewSite& view) {
                 return broadcast_index(view.index, view.source, view.result);
               })
               .repeats());

Tensor broadcast_to(const Operand& x, const Shape& shape) {
  return apply_op(broadcast_to_op, {x}, {{"shape", shape}});
}

Tensor broadcast_to_(const Operand& x, const Shape& shape) {
  return apply_op(*broadcast_to_op.inplace(), {x}, {{"shape", shape}});
}

static const Function& broadcast_to_function =
    expose("broadcast_to", broadcast_to, broadcast_to_, Effect::kView, broadcast_to_op.doc(),
           {"x", "shape"});

Tensor tile(const Operand& x, const Shape& repeats) {
  const CallSite site(x);
  const size_t rank = std::max(x.shape().size(), repeats.size());
  const Shape extents = Shape::filled(rank - x.shape().size(), 1).append(x.shape());
  const Shape counts = Shape::filled(rank - repeats.size(), 1).append(repeats);
  Shape once, repeated, result;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (counts[axis] != 1) {
      once.emplace_back(1);
      repeated.push_back(counts[axis]);
    }
    once.push_back(extents[axis]);
    repeated.push_back(extents[axis]);
    result.push_back(counts[axis] * extents[axis]);
  }
  return reshape(broadcast_to(reshape(x, once), repeated), result);
}

static const Function& tile_function =
    expose("tile", tile, "`x` repeated `repeats[k]` times along each axis k, as in NumPy.",
           {"x", "repeats"});

}  // namespace plait::ops
