#include "plait/graph/at_once.h"

#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/eager_views.h"
#include "plait/graph/inference.h"
#include "plait/graph/transfers.h"

namespace plait {

std::vector<Tensor> run_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                                Attributes attributes) {
  for (const Tensor& operand : operands) {
    if (operand.value() == nullptr) continue;
    fail(ErrorKind::kValue, op.function_name(), ": was given a graph's tensor (", operand.type(),
         "), but no graph is open");
  }
  if (op.effect() == Effect::kView) {
    std::vector<TensorType> types;
    types.reserve(operands.size());
    for (const Tensor& operand : operands) types.push_back(operand.type());
    return {view_at_once(op, operands, infer(op, types, std::move(attributes)))};
  }
  // The executor infers, and only when it meets a new kind of call.
  return Executor::installed().run(op, operands, attributes, device_of(op, operands));
}

}  // namespace plait
