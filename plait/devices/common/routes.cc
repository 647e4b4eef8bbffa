#include "plait/devices/common/routes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/disk_cache.h"
#include "plait/graph/region.h"

namespace plait::common {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::Shader;

constexpr uint64_t kVectorBytes = 16;
// Of one kernel. Most of them share a few sources.
constexpr size_t kMostPrograms = 256;

std::vector<Formula> formulas(std::span<const Dim> dims, int size_count) {
  std::vector<Dim> symbols;
  symbols.reserve(size_count);
  for (int i = 0; i < size_count; ++i) symbols.push_back(size_symbol(i));
  std::vector<Formula> result;
  result.reserve(dims.size());
  for (const Dim& dim : dims) result.emplace_back(dim, symbols);
  return result;
}

}  // namespace

std::shared_ptr<const Program> Programs::remember(
    std::span<const int64_t> sizes, int options,
    const std::function<std::shared_ptr<const Program>()>& write) {
  std::string key(1, static_cast<char>(options));
  for (const int64_t size : sizes)
    key.push_back(static_cast<char>(std::bit_width(static_cast<uint64_t>(size))));
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
  std::shared_ptr<const Program> program = write();
  if (programs_.size() >= kMostPrograms) programs_.clear();
  return programs_[key] = std::move(program);
}

void Programs::dump(const std::string& source, std::string_view suffix) const {
  if (!dumps_kernels()) return;
  dump_kernel(source, ".loops", loops::to_text(*kernel_));
  dump_kernel(source, suffix, cat(source, "// Method: ", method_, "\n"));
}

Routes::Routes(const loops::Kernel& kernel, const MakePrograms& make) {
  PLAIT_CHECK(!kernel.methods.empty() && kernel.methods.back().conditions.empty());
  // A sort dispatches one kernel many times.
  std::map<const loops::Kernel*, std::shared_ptr<Programs>> programs;
  for (const loops::Method& method : kernel.methods) {
    Route& route = routes_.emplace_back(method.name, formulas(method.conditions, kernel.size_count),
                                        formulas(method.temporaries, kernel.size_count));
    for (const loops::Dispatch& dispatch : method.dispatches) {
      const loops::Kernel& part = *dispatch.kernel;
      std::shared_ptr<Programs>& own = programs[&part];
      if (own == nullptr) own = make(dispatch.kernel, method.name);
      route.stages.push_back({dispatch.buffers, formulas(dispatch.sizes, kernel.size_count),
                              formulas({&part.tasks, 1}, part.size_count).front(), own});
    }
  }
}

Call::Call(std::shared_ptr<const Program> chosen, std::span<const int64_t> sizes)
    : program(std::move(chosen)), words(Shader::kFirstPlace + program->shader.bindings.size()) {
  for (const Binding& binding : program->shader.bindings)
    bytes.push_back(std::max<int64_t>(binding.bytes(sizes), 0));
  for (const auto& parameter : program->shader.parameters) words.push_back(parameter(sizes));
}

Dispatches::Dispatches(const Routes& routes, std::span<const int64_t> sizes, uint64_t alignment)
    : route_(*std::ranges::find_if(routes.routes_, [&](const Routes::Route& route) {
        return std::ranges::all_of(route.conditions, [&](auto& above) { return above(sizes) > 0; });
      })) {
  for (const Formula& temporary : route_.temporaries) {
    temporaries_.push_back(workspace_bytes_);
    const uint64_t bytes = std::max<int64_t>(temporary(sizes), 0);
    if (__builtin_add_overflow(workspace_bytes_, (bytes + alignment - 1) / alignment * alignment,
                               &workspace_bytes_)) {
      fail(ErrorKind::kMemory, "a kernel's temporaries are too large");
    }
  }
  for (const Routes::Stage& stage : route_.stages) {
    std::vector<int64_t> own(stage.sizes.size());
    std::ranges::transform(stage.sizes, own.begin(), [&](auto& size) { return size(sizes); });
    if (const int64_t groups = stage.groups(own); groups > 0)
      steps_.push_back({stage, own, groups, {stage.programs->get(own, /*aligned=*/true), own}});
  }
}

std::vector<const Program*> Dispatches::usual_programs() const {
  std::vector<const Program*> programs;
  programs.reserve(steps_.size());
  for (const Step& step : steps_) programs.push_back(step.aligned.program.get());
  return programs;
}

const Call& Dispatches::unaligned(const Step& step) const {
  const std::lock_guard lock(mutex_);
  if (!step.unaligned)
    step.unaligned.emplace(step.stage.programs->get(step.sizes, /*aligned=*/false), step.sizes);
  return *step.unaligned;
}

void Dispatches::for_each(const PlaitLaunch& launch,
                          const std::function<void(const Bound&)>& queue) const {
  std::vector<uint64_t> addresses;
  for (const Step& step : steps_) {
    const auto address_of = [&](const Binding& binding) -> uint64_t {
      if (binding.kind != Binding::Kind::kBuffer) return 0;
      const size_t position = step.stage.buffers.at(binding.buffer);
      if (position < launch.buffer_count) return device_address(launch.buffers[position]);
      return device_address(launch.workspace) + temporaries_[position - launch.buffer_count];
    };
    const bool aligned = std::ranges::all_of(
        step.aligned.program->shader.bindings,
        [&](const Binding& one) { return address_of(one) % kVectorBytes == 0; });
    const Call& call = aligned ? step.aligned : unaligned(step);
    addresses.resize(call.bytes.size());
    std::ranges::transform(call.program->shader.bindings, addresses.begin(), address_of);
    queue({call, step.groups, addresses});
  }
}

}  // namespace plait::common
