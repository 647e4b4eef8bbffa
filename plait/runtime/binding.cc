#include "plait/runtime/binding.h"

#include <algorithm>
#include <utility>

#include "plait/graph/transfers.h"
#include "plait/runtime/ports.h"
#include "plait/runtime/profiler.h"
#include "plait/runtime/segments.h"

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

bool are_ready(const Executable& executable, std::span<const Tensor> inputs) {
  if (executable.is_host_only()) {
    return std::ranges::all_of(
        inputs, [](const Tensor& input) { return input.is_contiguous() && input.is_on_host(); });
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_ready(inputs[i], executable.input_memory(i))) return false;
  }
  return true;
}

Copies run_bound(const Graph& graph, const Instance& instance, std::span<const Tensor> inputs,
                 std::span<const VariableState> variables, std::span<Tensor> outputs,
                 Trace* trace) {
  const Executable& executable = instance.executable();
  const bool is_bound = std::ranges::any_of(outputs, &Tensor::defined);
  bool is_plain = are_ready(executable, inputs);
  for (size_t i = 0; !executable.is_host_only() && i < variables.size(); ++i)
    is_plain = is_plain && is_ready(variables[i].data, executable.variable_memory(i));
  if (is_plain && !is_bound) {
    try {
      return {.forced = instance.run(inputs, variables, outputs, trace)};
    } catch (...) {
      std::ranges::fill(outputs, Tensor());
      throw;
    }
  }

  Copies copies;
  Profiler* const profiler = trace != nullptr ? trace->profiler : nullptr;
  const auto now = [&] { return profiler != nullptr ? profiler->now() : 0; };
  const auto note = [&](Profiler::Copying copying, int64_t bytes, int64_t start) {
    if (profiler != nullptr) profiler->note_copying(copying, executable, bytes, start);
  };
  Substitutes substitutes;
  std::vector<Tensor> ready_inputs;
  std::vector<VariableState> ready_variables;
  if (!is_plain) {
    const int64_t start = now();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_written = graph.inputs()[i]->written;
      ready_inputs.push_back(substitutes.ready(inputs[i], executable.input_memory(i), is_written));
      if (is_written && !inputs[i].is_contiguous()) copies.inputs += 2 * inputs[i].nbytes().value();
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      ready_variables.push_back({substitutes.ready(variables[i].data, executable.variable_memory(i),
                                                   graph.variables()[i]->written),
                                 variables[i].version});
    }
    note(Profiler::Copying::kInputs, substitutes.bytes(), start);
  }
  const std::vector<bool> shared =
      !is_bound ? std::vector<bool>()
                : find_shared(outputs, inputs, [&](size_t i) { return i < outputs.size(); });
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    bool direct = output.defined() && is_ready(output, executable.result_memory(results.size()));
    if (direct && shared[results.size()]) {
      direct = false;
      copies.outputs += output.nbytes().value();
    }
    results.push_back(direct ? output : Tensor());
  }

  copies.forced = is_plain ? instance.run(inputs, variables, results, trace)
                           : instance.run(ready_inputs, ready_variables, results, trace);
  const int64_t start = now();
  substitutes.write_back();
  note(Profiler::Copying::kWrittenInputs, substitutes.written_bytes(), start);
  deliver(graph, results, outputs);
  return copies;
}

Tensor Substitutes::ready(const Tensor& tensor, const std::string& memory, bool is_written) {
  if (tensor.is_contiguous() && tensor.device() == memory) return committed(tensor);
  const Tensor copy = tensor.copy_to(memory);
  const int64_t bytes = copy.nbytes().value();
  bytes_ += bytes;
  if (is_written) {
    written_.emplace_back(tensor, copy);
    written_bytes_ += bytes;
  }
  return committed(copy);
}

void Substitutes::write_back() const {
  for (const auto& [own, copy] : written_) own.assign(copy);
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
