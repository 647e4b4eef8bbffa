#include "plait/graph/eager_views.h"

namespace plait {

Tensor view_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                    const Inferred& inferred) {
  const Tensor& source = operands.front();
  const Shape& shape = inferred.results.front().shape;
  if (!shape.is_static())
    fail(ErrorKind::kValue, op.function_name(), ": named dimensions exist only in graphs");
  if (!op.pure().view_map())
    fail(ErrorKind::kUnsupported, op.function_name(), ": needs an open graph");
  const Index index =
      op.pure().view_map()({index_over(shape, "i"), source.shape(), shape, inferred.attributes});
  return source.view(shape, index);
}

}  // namespace plait
