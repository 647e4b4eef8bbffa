#include "plait/runtime/binding.h"

#include <algorithm>
#include <utility>

namespace plait {
namespace {

bool overlaps_another(const Tensor& tensor, std::span<const Tensor> others) {
  return std::ranges::any_of(others, [&](const Tensor& other) {
    return &other != &tensor && other.defined() && share_elements(tensor, other);
  });
}

}  // namespace

bool is_entangled(const Graph& graph, std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.inputs()[i]->written && overlaps_another(inputs[i], inputs)) return true;
  }
  return false;
}

Copies run_bound(const Graph& graph, const Instance& instance, std::span<const Tensor> inputs,
                 std::span<const VariableState> variables, std::span<Tensor> outputs) {
  Copies copies;
  std::vector<Tensor> packed;
  if (!std::ranges::all_of(inputs, &Tensor::is_contiguous)) {
    for (const Tensor& input : inputs) packed.push_back(input.contiguous());
  }
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    bool direct = output.defined() && output.is_contiguous();
    if (direct && (overlaps_another(output, inputs) || overlaps_another(output, outputs))) {
      direct = false;
      copies.outputs += output.nbytes().value();
    }
    results.push_back(direct ? output : Tensor::empty(instance.result_types()[results.size()]));
  }

  copies.forced = instance.run(packed.empty() ? inputs : packed, variables, results);

  for (size_t i = 0; i < packed.size(); ++i) {
    if (!graph.inputs()[i]->written || inputs[i].is_contiguous()) continue;
    inputs[i].assign(packed[i]);
    copies.inputs += 2 * packed[i].nbytes().value();
  }
  for (size_t i = 0; i < outputs.size(); ++i) deliver(std::move(results[i]), outputs[i]);
  return copies;
}

void deliver(Tensor result, Tensor& output) {
  if (!output.defined()) {
    output = std::move(result);
  } else if (output.identity() != result.identity()) {
    output.assign(result);
  }
}

}  // namespace plait
