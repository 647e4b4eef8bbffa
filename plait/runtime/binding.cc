#include "plait/runtime/binding.h"

#include <algorithm>
#include <utility>

#include "plait/runtime/ports.h"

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
                 std::span<const VariableState> variables, std::span<Tensor> outputs,
                 Trace* trace) {
  const bool is_bound = std::ranges::any_of(outputs, &Tensor::defined);
  const bool is_packed = std::ranges::all_of(inputs, &Tensor::is_contiguous);
  if (is_packed && !is_bound) {
    try {
      return {.forced = instance.run(inputs, variables, outputs, trace)};
    } catch (...) {
      std::ranges::fill(outputs, Tensor());
      throw;
    }
  }

  Copies copies;
  std::vector<Tensor> packed;
  if (!is_packed) {
    for (const Tensor& input : inputs) packed.push_back(input.contiguous());
  }
  const std::vector<bool> shared =
      !is_bound ? std::vector<bool>()
                : find_shared(outputs, inputs, [&](size_t i) { return i < outputs.size(); });
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    bool direct = output.defined() && output.is_contiguous();
    if (direct && shared[results.size()]) {
      direct = false;
      copies.outputs += output.nbytes().value();
    }
    results.push_back(direct ? output : Tensor());
  }

  copies.forced = instance.run(packed.empty() ? inputs : packed, variables, results, trace);

  for (size_t i = 0; i < packed.size(); ++i) {
    if (!graph.inputs()[i]->written || inputs[i].is_contiguous()) continue;
    inputs[i].assign(packed[i]);
    copies.inputs += 2 * packed[i].nbytes().value();
  }
  deliver(graph, results, outputs);
  return copies;
}

void deliver(const Graph& graph, std::span<Tensor> results, std::span<Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined())
      check_tensor(outputs[i], results[i].type(), "output", graph.outputs()[i].name);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) {
      outputs[i] = std::move(results[i]);
    } else if (outputs[i].identity() != results[i].identity()) {
      outputs[i].assign(results[i]);
    }
  }
}

}  // namespace plait
