#include "plait/graph/eager_views.h"

#include "plait/graph/layout.h"

namespace plait {
namespace {

// The index of the element that a window of `shape` shows, where `starts` has its start on each of
// `axes`. The view keeps the start that it was made with.
Index window_index(const OpDef& op, const Shape& source, const Shape& shape, const Ints& axes,
                   const Tensor& starts) {
  Index index = index_over(shape, "i");
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t extent = source[axes[k]].value();
    const int64_t size = shape[axes[k]].value();
    const Scalar given = starts.at(static_cast<int64_t>(k));
    const auto wrapped = given.as<int64_t>();
    const int64_t start = wrapped < 0 && given.as<double>() < 0 ? wrapped + extent : wrapped;
    if (start < 0 || start > extent - size) {
      fail(ErrorKind::kIndex, op.function_name(), ": index ", given.to_string(starts.dtype()),
           " is out of range for an axis of extent ", extent, ", of which ", size,
           " elements are taken");
    }
    index[axes[k]] += start;
  }
  return index;
}

}  // namespace

Tensor view_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                    const Inferred& inferred) {
  const Tensor& source = operands.front();
  const Shape& shape = inferred.results.front().shape;
  const Attributes& attributes = inferred.attributes;
  if (!shape.is_static())
    fail(ErrorKind::kValue, op.function_name(), ": named dimensions exist only in graphs");
  if (op.pure().is_keeping_bytes() && source.is_contiguous()) {
    source.storage()->note_view();
    return Tensor(std::make_shared<const TensorData>(inferred.results.front(), source.storage(),
                                                     Layout(), source.held().origin));
  }
  if (const OpDef::ViewMap& map = op.pure().view_map())
    return source.view(shape, map({index_over(shape, "i"), source.shape(), shape, attributes}));
  // A view with no map joins a list, or finds its place in its other operand.
  if (op.operands().front().is_list()) return join_parts(operands, attributes.get<int64_t>("axis"));
  return source.view(
      shape, window_index(op, source.shape(), shape, attributes.get<Ints>("axes"), operands[1]));
}

}  // namespace plait
