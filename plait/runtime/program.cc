#include "plait/runtime/program.h"

#include <algorithm>
#include <utility>

#include "plait/core/thread_pool.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/progress.h"
#include "plait/runtime/segments.h"

namespace plait {
namespace {

constexpr int kMostThreads = 4096;
constexpr size_t kInstancesKept = 64;

// With a value for each extent that does not depend on data.
TensorType result_type(TensorType type, const Sizes& sizes) {
  for (Dim& dim : type.shape) {
    if (is_known(dim, sizes)) dim = dim.evaluate(sizes);
  }
  check_type(type, "a tensor of the graph");
  return type;
}

}  // namespace

Program::Program(GraphPtr graph, std::vector<std::string> symbols,
                 const std::vector<std::string>& devices, const SessionOptions& options)
    : graph_(std::move(graph)),
      symbols_(std::move(symbols)),
      threads_(options.threads == 0 ? available_threads() : options.threads),
      require_inplace_(options.require_inplace),
      precision_(options.precision),
      checks_{.poison = options.debug_memory, .guard = options.guard_buffers},
      requirements_(std::make_shared<SourceRequirements>(graph_)),
      instances_(kInstancesKept) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::kValue, "threads must be from 1 to ", kMostThreads,
         ", or 0 for every CPU, but is ", options.threads);
  }
  if (devices.empty()) fail(ErrorKind::kValue, "the list of devices is empty");
  for (const std::string& name : devices) targets_.push_back({name, &open_device(name)});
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
    for (const auto& [requirement, node] : requirements_->on_inputs()) {
      if (!requirement.holds(known)) fail_requirement(*node, known);
      broadcasts.push_back(requirement.relation == Requirement::Relation::kEqualOrOne &&
                           requirement.left.evaluate(known) != requirement.right.evaluate(known));
    }
    const Variant* chosen = &variant(broadcasts);
    if (!std::ranges::all_of(chosen->same_ports,
                             [&](const auto& same) { return same.holds(known); }))
      chosen = &variant(std::nullopt);
    // The passes may merge the sizes that depend on data, or fold them away, so ask the plan.
    const passes::Plan& plan = chosen->executable->plan();
    std::vector<TensorType> types;
    for (const int result : plan.results)
      types.push_back(result_type(plan.values[result].type, known));
    if (chosen->segments != nullptr)
      return std::make_shared<const Instance>(chosen->segments, values, std::move(types), checks_);
    return std::make_shared<const Instance>(chosen->executable, values, std::move(types), checks_);
  });
}

void Program::run(std::span<const int64_t> values, std::span<const Tensor> inputs,
                  std::span<Tensor> outputs) {
  const Shortcut& usual = shortcut();
  const auto holds = [&](const Condition& condition) { return condition.holds(values); };
  if (std::ranges::all_of(usual.conditions, holds) &&
      are_ready(usual.segments->executable(), inputs)) {
    RunState state(usual.segments->executable(), checks_, inputs, {}, outputs);
    usual.segments->run(state, values, nullptr);
  } else {
    run_bound(*graph_, *instance(std::vector(values.begin(), values.end())), inputs, {}, outputs);
  }
}

void Program::run_at(std::span<const int64_t> values, std::span<std::byte* const> addresses,
                     std::span<Tensor> outputs) {
  const Shortcut& usual = shortcut();
  for (const Condition& condition : usual.conditions) PLAIT_CHECK(condition.holds(values));
  RunState state(usual.segments->executable(), checks_, {}, {}, outputs);
  state.input_addresses = addresses;
  usual.segments->run(state, values, nullptr);
}

const Program::Shortcut& Program::shortcut() {
  if (const Shortcut* made = shortcut_.load(std::memory_order_acquire)) return *made;
  const Variant& usual = variant(std::vector<bool>(requirements_->on_inputs().size()));
  const std::lock_guard lock(compiling_);
  if (owned_shortcut_ != nullptr) return *owned_shortcut_;
  auto made = std::make_unique<Shortcut>();
  made->segments = usual.segments != nullptr
                       ? usual.segments
                       : std::make_shared<SegmentedPlan>(usual.executable, requirements_, checks_);
  const auto add = [&](const Requirement& requirement) {
    using enum Requirement::Relation;
    made->conditions.push_back({requirement.relation == kAtMost ? kAtMost : kEqual,
                                usual.executable->formula(requirement.left),
                                usual.executable->formula(requirement.right)});
  };
  for (const SourceRequirements::Entry& entry : requirements_->on_inputs()) add(entry.requirement);
  std::ranges::for_each(usual.same_ports, add);
  owned_shortcut_ = std::move(made);
  shortcut_.store(owned_shortcut_.get(), std::memory_order_release);
  return *owned_shortcut_;
}

std::vector<Requirement> Program::compare_ports(const passes::Plan& plan) const {
  const Sizes given = sizes(Ints::filled(symbols_.size(), 0));
  std::vector<Requirement> same;
  const auto add = [&](const Dim& declared, const Dim& planned) {
    if (declared != planned && is_known(declared, given) && is_known(planned, given))
      same.push_back({Requirement::Relation::kEqual, declared, planned});
  };
  for (const passes::Buffer& buffer : plan.buffers) {
    if (buffer.kind == passes::Buffer::Kind::kInput)
      add(graph_->inputs()[buffer.position]->type.nbytes(), buffer.bytes);
  }
  for (size_t i = 0; i < plan.results.size(); ++i) {
    const Shape& declared = graph_->outputs()[i].value->shape();
    for (size_t axis = 0; axis < declared.size(); ++axis)
      add(declared[axis], plan.values[plan.results[i]].type.shape.at(axis));
  }
  return same;
}

const Program::Variant& Program::variant(const Broadcasts& broadcasts) {
  const std::lock_guard lock(compiling_);
  if (const auto found = variants_.find(broadcasts); found != variants_.end()) return found->second;
  const ProgressScope progress("optimising the graph");
  const OnDevice unpinned(nullptr);
  std::optional<std::vector<Requirement>> ones;
  if (broadcasts) ones.emplace();
  for (size_t i = 0; broadcasts && i < broadcasts->size(); ++i) {
    if ((*broadcasts)[i]) ones->push_back(requirements_->on_inputs()[i].requirement);
  }
  const passes::CompileOptions options{.ones = std::move(ones),
                                       .reuse_memory = !checks_.poison,
                                       .require_inplace = require_inplace_};
  auto executable = std::make_shared<const Executable>(passes::compile(*graph_, targets_, options),
                                                       targets_, threads_, symbols_, precision_);
  std::shared_ptr<const SegmentedPlan> segments;
  if (passes::is_segmented(executable->plan()))
    segments = std::make_shared<SegmentedPlan>(executable, requirements_, checks_);
  std::vector<Requirement> same_ports = compare_ports(executable->plan());
  return variants_[broadcasts] = {std::move(executable), std::move(segments),
                                  std::move(same_ports)};
}

}  // namespace plait
