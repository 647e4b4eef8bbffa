#include "plait/runtime/program.h"

#include <utility>

#include "plait/core/thread_pool.h"
#include "plait/graph/inference.h"

namespace plait {
namespace {

constexpr int kMostThreads = 4096;
constexpr size_t kInstancesKept = 64;

}  // namespace

Program::Program(GraphPtr graph, std::vector<std::string> symbols,
                 const std::vector<std::string>& devices, int threads)
    : graph_(std::move(graph)),
      symbols_(std::move(symbols)),
      threads_(threads == 0 ? available_threads() : threads),
      requirements_(passes::requirements_of(*graph_)),
      instances_(kInstancesKept) {
  if (threads < 0 || threads > kMostThreads) {
    fail(ErrorKind::kValue, "threads must be from 1 to ", kMostThreads,
         ", or 0 for every CPU, but is ", threads);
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
    return std::make_shared<const Instance>(std::move(executable), known);
  });
}

// Substituting an equal extent can change a value, as it does n // m once m is n and both are 0.
// The kernels would then run on tensors of other sizes than the caller's.
bool Program::has_same_ports(const passes::Plan& plan, const Sizes& sizes) const {
  const auto same = [&](const TensorType& planned, const Value* declared) {
    return planned.shape.evaluate(sizes) == declared->shape().evaluate(sizes);
  };
  for (const passes::Buffer& buffer : plan.buffers) {
    if (buffer.kind == passes::Buffer::Kind::kInput &&
        !same(buffer.type, graph_->inputs()[buffer.position]))
      return false;
  }
  for (size_t i = 0; i < graph_->outputs().size(); ++i) {
    if (!same(plan.results[i].type, graph_->outputs()[i].value)) return false;
  }
  return true;
}

std::shared_ptr<const Executable> Program::variant(const Broadcasts& broadcasts) {
  const std::lock_guard lock(compiling_);
  if (const auto found = variants_.find(broadcasts); found != variants_.end()) return found->second;
  std::optional<std::vector<Requirement>> ones;
  if (broadcasts) ones.emplace();
  for (size_t i = 0; broadcasts && i < broadcasts->size(); ++i) {
    if ((*broadcasts)[i]) ones->push_back(requirements_[i].first);
  }
  auto executable = std::make_shared<const Executable>(passes::compile(*graph_, targets_, ones),
                                                       targets_, threads_);
  return variants_[broadcasts] = std::move(executable);
}

}  // namespace plait
