#include "plait/graph/at_once.h"

#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/eager_views.h"
#include "plait/graph/inference.h"

namespace plait {

std::vector<Tensor> run_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                                Attributes attributes) {
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) {
    if (operand.value() != nullptr) {
      fail(ErrorKind::kValue, op.function_name(), ": was given a graph's tensor (", operand.type(),
           "), but no graph is open");
    }
    types.push_back(operand.type());
  }
  const Inferred inferred = infer(op, types, std::move(attributes));
  if (op.effect() == Effect::kView) return {view_at_once(op, operands, inferred)};
  const std::string device = operands.empty() ? "cpu" : operands.front().device();
  return Executor::installed().run(op, operands, inferred.attributes, device);
}

}  // namespace plait
