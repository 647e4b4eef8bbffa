#include "plait/graph/quantized.h"

#include "plait/graph/op.h"

namespace plait {

const Node* dequantizer_of(const Value& value) {
  const Node* node = value.producer;
  while (node != nullptr &&
         (node->op->view_map() || (node->is("Cast") && node->output()->dtype().is_float() &&
                                   !node->output()->dtype().is_packed())))
    node = node->inputs.front()->producer;
  return node != nullptr && node->is("Dequantize") ? node : nullptr;
}

Index group_index(const Node& dequantizer, Index index) {
  const Shape& groups = dequantizer.inputs[1]->shape();
  for (int axis = 0; axis < groups.rank(); ++axis) {
    if (groups[axis] == 1) {
      index[axis] = 0;
    } else if (axis == dequantizer.attributes.get<int64_t>("axis")) {
      index[axis] /= dequantizer.attributes.get<int64_t>("group_size");
    }
  }
  return index;
}

}  // namespace plait
