// A call that has been seen before, at any sizes, costs a key on the stack and one probe of a table
// that belongs to the thread. Inference runs only for a new kind of call, and to word an error.
//
// A program takes contiguous inputs. So a small strided operand is packed, and a large one stays
// *in place*: the program takes the memory that it spans, and views that with named strides.
#include "plait/runtime/eager.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "plait/core/device_memory.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/layout.h"
#include "plait/graph/region.h"
#include "plait/graph/reserved.h"
#include "plait/graph/statements.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/copy_kernels.h"
#include "plait/runtime/eager_key.h"
#include "plait/runtime/program.h"
#include "plait/runtime/replay.h"
#include "plait/runtime/requirements.h"

namespace plait {
namespace eager {
namespace {

constexpr size_t kCallsKept = 1024;
// Few, since each keeps its bodies' constants alive.
constexpr size_t kControlCallsKept = 16;
constexpr size_t kCallsKeptByThread = 256;
constexpr int64_t kManyRows = 256;
// Packing fewer elements takes a few microseconds, which is not worth another compilation.
constexpr int64_t kFewestInPlace = 4096;

// Whether the op is likely to be faster on the operand as it lies than on a packed copy.
bool is_better_in_place(const Request& request, size_t position) {
  const Tensor& operand = request.operands[position];
  const TensorData& data = operand.held();
  if (data.layout.is_row_major() || data.joint != nullptr || operand.dtype().shares_words() ||
      operand.numel().value() < kFewestInPlace ||
      reinterpret_cast<uintptr_t>(data.origin) % operand.dtype().bytes() != 0)
    return false;
  // The memory that it spans would travel, and come back with its gaps.
  if (data.storage->is_reserved() || operand.device() != DeviceMemory::name_for(request.devices[0]))
    return false;
  // A write reads all its operands first, and one that is packed is a copy already.
  if (request.op.effect() == Effect::kWrite && position > 0 &&
      operand.may_overlap(request.operands.front()))
    return false;
  if (request.op.pure().is_elementwise() || request.operands.size() == 1 || operand.rank() == 1 ||
      std::abs(operand.strides()->back()) <= 1)
    return true;
  // Each element of a row has a cache line of its own, so packing pays unless ids pick a few rows.
  constexpr int64_t kRowsForEachId = 8;
  int64_t most_ids = -1;
  for (size_t i = 0; i < request.operands.size(); ++i) {
    const DTypes dtypes = request.op.operand_at(i).dtypes;
    if (dtypes == DTypes::kIntegers || dtypes == DTypes::kIds)
      most_ids = std::max(most_ids, request.operands[i].numel().value());
  }
  return most_ids >= 0 && most_ids <= std::ranges::max(operand.shape().sizes()) / kRowsForEachId;
}

// All that lies from the operand's lowest element to its highest, as a vector.
Tensor memory_beneath(const Tensor& operand) {
  const auto [low, high] = operand.held().layout.span(operand.shape());
  const std::byte* first = operand.address() + low * operand.dtype().bytes();
  return Tensor::from_storage(operand.storage(), {operand.dtype(), {high - low}},
                              first - operand.storage()->data());
}

// What serves the requests that have one key.
class Compiled {
 public:
  // Throws unless the request is valid at its own sizes.
  Compiled(const Request& request, const Key& key) : key_(key.words().begin(), key.words().end()) {
    const GraphPtr exact = graph_of(request, true);
    const GraphPtr graph = key.is_exact() ? exact : general_graph(request);
    if (graph == nullptr) return;
    if (request.in_place.any() && (!generates_vectors(request) || goes_to_library(request, *exact)))
      return;
    // A library has no code to compile, so it may have a program for each size where that helps.
    if (graph != exact && goes_to_library(request, *exact)) {
      if (!goes_to_library(request, *graph)) return;
      is_product_ = request.operands.size() > 1 && request.operands.front().dtype().is_float();
    }

    std::vector<Dim> symbols;
    std::vector<std::string> names;
    for (size_t i = 0; i < key.sizes().size(); ++i)
      names.push_back(symbols.emplace_back(size_symbol(i)).to_string());
    const auto is_given = [&](const Dim& dim) {
      return std::ranges::all_of(dim.symbols(), [&](const Dim& symbol) {
        return std::ranges::count(symbols, symbol) > 0;
      });
    };
    for (const auto& [relation, left, right] : graph->nodes().back().requirements) {
      if (is_given(left) && is_given(right))
        conditions_.push_back({relation, {left, symbols}, {right, symbols}});
    }
    program_ = std::make_unique<Program>(
        graph, std::move(names), std::vector(request.devices.begin(), request.devices.end()),
        SessionOptions{.threads = request.threads});
  }

  bool is_for(const Key& key) const { return std::ranges::equal(key_, key.words()); }
  // If not, the request needs its operands packed or a program for its exact sizes, unless it is an
  // error.
  bool takes(const Request& request, std::span<const int64_t> sizes) const {
    if (program_ == nullptr) return false;
    // Preparing a library's product or convolution costs many small runs, and a program stays
    // prepared for only a few sizes. But a large count of rows seldom comes twice.
    if (is_product_ && request.operands.front().rank() > 0 &&
        request.operands.front().shape().front() < kManyRows)
      return false;
    return std::ranges::all_of(conditions_,
                               [&](const Condition& condition) { return condition.holds(sizes); });
  }
  Program& program() const { return *program_; }

 private:
  // Null if the op needs to know an extent.
  static GraphPtr general_graph(const Request& request) {
    try {
      return graph_of(request, false);
    } catch (const Error&) {
      return nullptr;
    }
  }

  static bool generates_vectors(const Request& request) {
    return std::ranges::all_of(request.devices, [&](const std::string& name) {
      const DeviceInfo& info = open_device(name).info();
      return !info.literal && (info.processor.vector_bytes > 0 || info.processor.gpu) &&
             info.memory == DeviceMemory::name_for(request.devices.front());
    });
  }

  static bool goes_to_library(const Request& request, const Graph& graph) {
    const Device& device = open_device(request.devices.front());
    return request.op.effect() == Effect::kPure && !device.info().literal &&
           device.claim(graph).kind == Claim::Kind::kLibrary;
  }

  std::vector<int64_t> key_;
  std::vector<Condition> conditions_;
  std::unique_ptr<Program> program_;
  bool is_product_ = false;
};

using CompiledPtr = std::shared_ptr<const Compiled>;

// The calls that this thread has made lately, which it finds again without a lock.
class ThreadCalls {
 public:
  // Null once the thread has begun to end, since a later destructor may still run an op.
  static ThreadCalls* instance() {
    if (ended) return nullptr;
    thread_local const std::unique_ptr<ThreadCalls> calls = std::make_unique<ThreadCalls>();
    return calls.get();
  }
  ~ThreadCalls() { ended = true; }

  CompiledPtr find(const Key& key) {
    for (const CompiledPtr& compiled : pair_for(key)) {
      if (compiled != nullptr && compiled->is_for(key)) return compiled;
    }
    return nullptr;
  }
  void add(const Key& key, CompiledPtr compiled) {
    auto& [newer, older] = pair_for(key);
    older = std::exchange(newer, std::move(compiled));
  }

 private:
  using Pair = std::array<CompiledPtr, 2>;

  Pair& pair_for(const Key& key) { return pairs_[key.hash() % pairs_.size()]; }

  static inline thread_local bool ended = false;
  std::array<Pair, kCallsKeptByThread / 2> pairs_;
};

CompiledPtr find_or_compile(const Request& request, const Key& key) {
  const bool has_bodies = request.op.control() != Control::kNone;
  ThreadCalls* own = has_bodies ? nullptr : ThreadCalls::instance();
  if (CompiledPtr compiled = own != nullptr ? own->find(key) : nullptr) return compiled;

  // Never destroyed: their kernels belong to plugins, whose own static objects may go first.
  using Calls = Recent<std::vector<int64_t>, const Compiled>;
  static Calls& calls = *new Calls(kCallsKept);
  static Calls& control_calls = *new Calls(kControlCallsKept);
  CompiledPtr compiled = (has_bodies ? control_calls : calls)
                             .find_or_make({key.words().begin(), key.words().end()}, [&] {
                               return std::make_shared<Compiled>(request, key);
                             });
  if (own != nullptr) own->add(key, compiled);
  return compiled;
}

// What the program takes for the operands. Empty if that is the operands themselves.
std::vector<Tensor> inputs_for(const Request& request, int64_t& copied_bytes) {
  const std::vector<Tensor>& operands = request.operands;
  std::vector<Tensor> inputs;
  const auto replace = [&](size_t position, Tensor input) {
    if (inputs.empty()) inputs = operands;
    inputs[position] = std::move(input);
  };
  for (size_t i = 0; request.in_place.any() && i < operands.size(); ++i) {
    if (request.is_in_place(i)) replace(i, memory_beneath(operands[i]));
  }
  if (request.op.effect() != Effect::kWrite) return inputs;
  // It reads all its operands before it writes. One that is packed is a copy already.
  const Tensor& target = operands.front();
  if (!target.is_contiguous() && !request.is_in_place(0)) return inputs;
  for (size_t i = 1; i < operands.size(); ++i) {
    if (!target.may_overlap(operands[i]) || !operands[i].is_contiguous()) continue;
    replace(i, operands[i].copy());
    copied_bytes += operands[i].nbytes().value();
  }
  return inputs;
}

std::vector<Tensor> run_op_by_op(const Request& request, const Graph& graph,
                                 const std::vector<Tensor>& operands, int64_t& copied_bytes) {
  EagerContext context{{request.devices.begin(), request.devices.end()}, request.threads};
  std::vector<Tensor> results = replay(graph, {}, operands, {}, context);
  copied_bytes += context.copied_bytes;
  return results;
}

std::vector<Tensor> run_program(const Request& request, Program& program,
                                std::span<const int64_t> sizes, int64_t& copied_bytes) {
  const Graph& graph = program.graph();
  for (const size_t written : graph.nodes().back().written) {
    if (const char* obstacle = write_obstacle(request.operands[written].held()))
      fail(ErrorKind::kValue, request.op.function_name(), ": cannot write to ", obstacle);
  }
  const std::vector<Tensor> replaced = inputs_for(request, copied_bytes);
  const std::vector<Tensor>& operands = replaced.empty() ? request.operands : replaced;

  if (request.op.effect() == Effect::kWrite) {
    program.run(sizes, operands, {});
    return {request.operands.front()};
  }
  if (is_entangled(graph, operands)) return run_op_by_op(request, graph, operands, copied_bytes);
  std::vector<Tensor> results(graph.outputs().size());
  program.run(sizes, operands, results);
  return results;
}

std::vector<Tensor> serve(Request request, int64_t& copied_bytes) {
  if (request.op.written_rule() && !request.op.is_internal()) {
    if (const lang::CodePtr code = code_of(request.attributes))
      return launch_eagerly(code, request.operands, request.devices, request.threads);
  }
  try {
    if (request.op.control() == Control::kNone) {
      for (size_t i = 0; i < std::min(request.operands.size(), request.in_place.size()); ++i) {
        if (is_better_in_place(request, i)) request.in_place[i] = true;
      }
      // If no program takes them in place, one may take them packed.
      do {
        const Key key(request, false);
        const CompiledPtr compiled = find_or_compile(request, key);
        if (compiled->takes(request, key.sizes()))
          return run_program(request, compiled->program(), key.sizes(), copied_bytes);
      } while (std::exchange(request.in_place, {}).any());
    }
    // Only a kernel that runs by itself, or a session, fits pools to a device.
    if (request.op.control() != Control::kNone &&
        DeviceMemory::of(request.devices.front()) != nullptr &&
        std::ranges::any_of(request.operands, is_reserved))
      return run_op_by_op(request, *graph_of(request, true), request.operands, copied_bytes);
    const CompiledPtr compiled = find_or_compile(request, Key(request, true));
    return run_program(request, compiled->program(), {}, copied_bytes);
  } catch (const Error&) {
    // If the sizes are at fault, inference says so as it does on a first call.
    graph_of(request, true);
    throw;
  }
}

class EagerExecutor : public Executor {
 public:
  std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                          const Attributes& attributes, const std::string& device) override {
    int64_t copied_bytes = 0;
    if (op.control() == Control::kNone)
      return serve({op, operands, attributes, {&device, 1}, 0}, copied_bytes);
    std::vector<std::string> devices = {device};
    for (const Body& body : bodies_of(attributes)) add_pinned_devices(*body, devices);
    return serve({op, operands, attributes, devices, 0}, copied_bytes);
  }

  void copy_strided(const Tensor& from, const Tensor& to) override {
    launch_strided_copy(from, to);
  }
  void copy_listed(const Tensor& from, const Tensor& to, const Tensor& pairs) override {
    launch_listed_copy(from, to, pairs);
  }
};

[[maybe_unused]] const bool installed = (Executor::install(*new EagerExecutor()), true);

}  // namespace
}  // namespace eager

std::vector<Tensor> run_eagerly(const OpDef& op, const std::vector<Tensor>& operands,
                                const Attributes& attributes, EagerContext& context) {
  return eager::serve({op, operands, attributes, context.devices, context.threads},
                      context.copied_bytes);
}

}  // namespace plait
