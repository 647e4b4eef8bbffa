#include "plait/runtime/binding.h"

#include <algorithm>
#include <utility>

namespace plait {
namespace {

// For each of `a` and then of `b` that `matters`, whether it shares an element with another. Sweeps
// over addresses, since a model may have thousands of inputs.
template <typename Matters>
std::vector<bool> find_shared(std::span<const Tensor> a, std::span<const Tensor> b,
                              const Matters& matters) {
  struct Entry {
    std::pair<int64_t, int64_t> span;
    size_t position;
    const Tensor* tensor;
  };
  std::vector<bool> shared(a.size() + b.size());
  std::vector<Entry> entries;
  entries.reserve(shared.size());
  for (size_t i = 0; i < shared.size(); ++i) {
    const Tensor& tensor = i < a.size() ? a[i] : b[i - a.size()];
    if (tensor.defined()) entries.push_back({tensor.span(), i, &tensor});
  }
  std::ranges::sort(entries, {}, &Entry::span);
  for (auto one = entries.begin(); one != entries.end(); ++one) {
    for (auto other = one + 1; other != entries.end() && other->span.first <= one->span.second;
         ++other) {
      if (!(matters(one->position) || matters(other->position)) ||
          !share_elements(*one->tensor, *other->tensor))
        continue;
      shared[one->position] = matters(one->position);
      shared[other->position] = matters(other->position);
    }
  }
  return shared;
}

}  // namespace

bool is_entangled(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() < 2 || std::ranges::none_of(graph.inputs(), &Value::written)) return false;
  const auto is_written = [&](size_t i) { return graph.inputs()[i]->written; };
  return std::ranges::count(find_shared(inputs, {}, is_written), true) > 0;
}

Copies run_bound(const Graph& graph, const Instance& instance, std::span<const Tensor> inputs,
                 std::span<const VariableState> variables, std::span<Tensor> outputs) {
  Copies copies;
  std::vector<Tensor> packed;
  if (!std::ranges::all_of(inputs, &Tensor::is_contiguous)) {
    for (const Tensor& input : inputs) packed.push_back(input.contiguous());
  }
  const std::vector<bool> shared =
      std::ranges::none_of(outputs, &Tensor::defined)
          ? std::vector<bool>()
          : find_shared(outputs, inputs, [&](size_t i) { return i < outputs.size(); });
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    bool direct = output.defined() && output.is_contiguous();
    if (direct && shared[results.size()]) {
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
