#include "plait/graph/lang/binding.h"

#include <algorithm>
#include <utility>

#include "plait/graph/graph.h"
#include "plait/graph/op.h"

namespace plait::lang {

Binding Binding::whole(int operand, const Shape& shape) {
  return {operand, shape, shape.strides(), 0};
}

std::optional<Binding> Binding::through(int operand, std::span<const Node* const> views) {
  const Shape& shape = views.front()->output()->shape();
  const Index variables = index_over(shape, "i");
  try {
    Index index = variables;
    for (const Node* view : views) {
      const OpDef::ViewMap& map = view->op->pure().view_map();
      if (!map) return std::nullopt;
      index =
          map({index, view->inputs.front()->shape(), view->output()->shape(), view->attributes});
    }
    const Dim position = flatten_index(index, views.back()->inputs.front()->shape());
    std::optional<Shape> strides = affine_strides(position, variables);
    if (!strides) return std::nullopt;
    Binding binding{operand, shape, std::move(*strides), 0};
    binding.offset = position - binding.position(variables);
    return binding;
  } catch (const Error& error) {
    // Maps that are composed may outgrow the limit on expressions.
    if (error.kind() != ErrorKind::kValue) throw;
    return std::nullopt;
  }
}

Dim Binding::position(const Index& index) const {
  Dim sum = offset;
  for (size_t axis = 0; axis < strides.size(); ++axis) sum += index[axis] * strides[axis];
  return sum;
}

// `operands` has each array's operand and then its rank. `layout` has its offset, shape and
// strides.
BoundCode BoundCode::from(const Attributes& attributes) {
  BoundCode bound{attributes.get<CodePtr>("code"), {}};
  const Ints& operands = attributes.get<Ints>("operands");
  const Shape& layout = attributes.get<Shape>("layout");
  int64_t next = 0;
  for (size_t i = 0; i < operands.size(); i += 2) {
    const int64_t rank = operands[i + 1];
    const int64_t strides = next + 1 + rank;
    bound.bindings.push_back({static_cast<int>(operands[i]), layout.slice(next + 1, strides),
                              layout.slice(strides, strides + rank), layout[next]});
    next = strides + rank;
  }
  return bound;
}

Attributes BoundCode::attributes() const {
  Ints operands;
  Shape layout;
  for (Binding binding : bindings) {
    operands.insert(operands.end(), {binding.operand, binding.shape.rank()});
    binding.strides.resize(binding.shape.size());
    layout.push_back(binding.offset);
    for (const Shape* part : {&binding.shape, &binding.strides})
      layout.insert(layout.end(), part->begin(), part->end());
  }
  const std::vector<size_t> positions = written();
  return {{"code", code},
          {"operands", operands},
          {"layout", layout},
          {"written", Ints(std::vector<int64_t>(positions.begin(), positions.end()))}};
}

std::vector<size_t> BoundCode::written() const {
  const Uses uses = uses_of(*code);
  std::vector<size_t> positions;
  for (size_t i = 0; i < bindings.size(); ++i) {
    if (uses.writes[i] && bindings[i].operand >= 0) positions.push_back(bindings[i].operand);
  }
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

}  // namespace plait::lang
