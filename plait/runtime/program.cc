#include "plait/runtime/program.h"

#include <algorithm>
#include <utility>

#include "plait/core/thread_pool.h"
#include "plait/graph/inference.h"

namespace plait {
namespace {

constexpr int kMostThreads = 4096;
constexpr size_t kInstancesKept = 64;

}  // namespace

Program::Program(GraphPtr graph, std::vector<std::string> symbols,
                 const std::vector<std::string>& devices, const SessionOptions& options)
    : graph_(std::move(graph)),
      symbols_(std::move(symbols)),
      threads_(options.threads == 0 ? available_threads() : options.threads),
      require_inplace_(options.require_inplace),
      checks_{.poison = options.debug_memory, .guard = options.guard_buffers},
      requirements_(requirements_of(*graph_)),
      instances_(kInstancesKept) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::kValue, "threads must be from 1 to ", kMostThreads,
         ", or 0 for every CPU, but is ", options.threads);
  }
  if (devices.empty()) fail(ErrorKind::kValue, "the list of devices is empty");
  for (const std::string& name : devices) {
    const Device& device = open_device(name);
    if (!device.info().host_memory) {
      fail(ErrorKind::kUnsupported, "the device ", quote(name),
           " has memory of its own, and sessions run only in host memory");
    }
    targets_.push_back({name, &device});
  }
}

int64_t Program::compilations() const {
  const std::lock_guard lock(compiling_);
  return static_cast<int64_t>(variants_.size());
}

Sizes Program::sizes(const Ints& values) const {
  Sizes sizes;
  for (size_t i = 0; i < symbols_.size(); ++i) sizes[symbols_[i]] = values[i];
  return sizes;
}

std::shared_ptr<const Instance> Program::instance(const Ints& values) {
  return instances_.find_or_make(values, [&] {
    const Sizes known = sizes(values);
    std::vector<bool> broadcasts;
    for (const auto& [requirement, node] : requirements_) {
      if (!requirement.holds(known)) fail_requirement(*node, known);
      broadcasts.push_back(requirement.relation == Requirement::Relation::kEqualOrOne &&
                           requirement.left.evaluate(known) != requirement.right.evaluate(known));
    }
    std::shared_ptr<const Executable> executable = variant(broadcasts);
    if (!has_same_ports(executable->plan(), known)) executable = variant(std::nullopt);
    std::vector<TensorType> result_types;
    for (const Output& output : graph_->outputs())
      result_types.push_back(concrete_type(output.value->type, known));
    return std::make_shared<const Instance>(std::move(executable), known, std::move(result_types),
                                            checks_);
  });
}

// Substituting an equal extent can change a value, as it does n // m once m is n and both are 0.
// The kernels would then run on tensors of other sizes than the caller's.
bool Program::has_same_ports(const passes::Plan& plan, const Sizes& sizes) const {
  return std::ranges::all_of(plan.buffers, [&](const passes::Buffer& buffer) {
    const bool is_input = buffer.kind == passes::Buffer::Kind::kInput;
    if (!is_input && buffer.kind != passes::Buffer::Kind::kResult) return true;
    const Value* declared =
        is_input ? graph_->inputs()[buffer.position] : graph_->outputs()[buffer.position].value;
    return concrete_type(declared->type, sizes).nbytes() == buffer.bytes.evaluate(sizes);
  });
}

std::shared_ptr<const Executable> Program::variant(const Broadcasts& broadcasts) {
  const std::lock_guard lock(compiling_);
  if (const auto found = variants_.find(broadcasts); found != variants_.end()) return found->second;
  std::optional<std::vector<Requirement>> ones;
  if (broadcasts) ones.emplace();
  for (size_t i = 0; broadcasts && i < broadcasts->size(); ++i) {
    if ((*broadcasts)[i]) ones->push_back(requirements_[i].first);
  }
  const passes::CompileOptions options{.ones = std::move(ones),
                                       .reuse_memory = !checks_.poison,
                                       .require_inplace = require_inplace_};
  auto executable = std::make_shared<const Executable>(passes::compile(*graph_, targets_, options),
                                                       targets_, threads_);
  return variants_[broadcasts] = std::move(executable);
}

}  // namespace plait
