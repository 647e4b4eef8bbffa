// The view through which an op that runs at once reaches a strided operand where it lies. Fusion
// folds it into the kernel's addresses, as it does any view.
#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// The runtime takes the attributes from a tensor that exists, so they stay within the memory.
TensorType infer_strided(Call& call) {
  const Shape& shape = call.get<Shape>("shape");
  call.check(call.rank(0) == 1, "the memory must be a vector");
  call.check(call.get<Shape>("strides").size() == shape.size(), "each axis needs a stride");
  return {call.dtype(0), shape};
}

Index strided_index(const ViewSite& view) {
  const Shape& strides = view.attributes.get<Shape>("strides");
  Dim position = view.attributes.get<Dim>("start");
  for (size_t axis = 0; axis < strides.size(); ++axis) position += view.index[axis] * strides[axis];
  return {position};
}

[[maybe_unused]] const OpDef& strided_op =
    define(OpDef("Strided", "The elements of `memory` that `strides` reach from `start`.")
               .internal()
               .operand("memory")
               .attribute("shape", AttributeKind::kShape)
               .attribute("strides", AttributeKind::kShape)
               .attribute("start", AttributeKind::kDim)
               .infer(infer_strided)
               .view(strided_index));

}  // namespace
}  // namespace plait
