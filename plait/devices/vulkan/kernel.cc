#include "plait/devices/vulkan/kernel.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/thread_pool.h"
#include "plait/devices/vulkan/shaders.h"
#include "plait/graph/region.h"

namespace plait::vulkan {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::Features;
using codegen::gpu::Shader;

constexpr uint64_t kVectorBytes = 16, kWordBytes = 4;

std::vector<Formula> formulas(std::span<const Dim> dims, int size_count) {
  std::vector<Dim> symbols;
  symbols.reserve(size_count);
  for (int i = 0; i < size_count; ++i) symbols.push_back(size_symbol(i));
  std::vector<Formula> result;
  result.reserve(dims.size());
  for (const Dim& dim : dims) result.emplace_back(dim, symbols);
  return result;
}

// A dispatch and a method, at any sizes.
struct Stage {
  std::vector<int> buffers;
  std::vector<Formula> sizes;
  Formula groups;  // In its own sizes.
  std::shared_ptr<Shaders> shaders;
};

struct Route {
  std::vector<Formula> conditions, temporaries;
  std::vector<Stage> stages;
};

// A program at some sizes.
struct Call {
  Call(std::shared_ptr<const Program> chosen, std::span<const int64_t> sizes)
      : program(std::move(chosen)), words(Shader::kFirstPlace + program->shader.bindings.size()) {
    for (const Binding& binding : program->shader.bindings)
      bytes.push_back(std::max<int64_t>(binding.bytes(sizes), 0));
    for (const auto& parameter : program->shader.parameters) words.push_back(parameter(sizes));
  }

  std::shared_ptr<const Program> program;
  std::vector<uint64_t> bytes;  // Of each binding.
  std::vector<uint64_t> words;  // But for those that depend on the launch.
};

// A stage at some sizes.
class Step {
 public:
  Step(const Stage& stage, std::vector<int64_t> sizes, int64_t groups)
      : stage_(stage),
        sizes_(std::move(sizes)),
        groups_(groups),
        aligned_(stage.shaders->get(sizes_, /*aligned=*/true), sizes_) {}

  int64_t groups() const { return groups_; }
  int position_of(const Binding& binding) const { return stage_.buffers.at(binding.buffer); }
  const Call& aligned() const { return aligned_; }
  const Call& unaligned() const {
    const std::lock_guard lock(mutex_);
    if (!unaligned_) unaligned_.emplace(stage_.shaders->get(sizes_, /*aligned=*/false), sizes_);
    return *unaligned_;
  }

 private:
  const Stage& stage_;
  std::vector<int64_t> sizes_;
  int64_t groups_;
  Call aligned_;
  mutable std::mutex mutex_;
  mutable std::optional<Call> unaligned_;
};

// Queues the steps of one launch.
class Launching {
 public:
  Launching(Resources& resources, const PlaitLaunch& launch, std::span<const uint64_t> temporaries,
            int threads)
      : resources_(resources),
        stream_(resources.stream()),
        launch_(launch),
        temporaries_(temporaries),
        threads_(threads) {
    stream_.start_launch();
  }

  void queue(const Step& step) {
    const Call& call = is_aligned(step) ? step.aligned() : step.unaligned();
    const Program& program = *call.program;
    words_ = call.words;
    ranges_.clear();
    for (size_t i = 0; i < call.bytes.size(); ++i) {
      const Binding& binding = program.shader.bindings[i];
      const Place place = call.bytes[i] > 0 ? place_of(step, binding) : resources_.nothing;
      words_[Shader::kFirstPlace + i] =
          bind(place, call.bytes[i], binding.written, program.by_address);
    }
    words_[Shader::kTag] = tag_.value_or(0);
    const int64_t most = resources_.context.limits().groups;
    for (int64_t first = 0; first < step.groups(); first += most) {
      words_[Shader::kFirstGroup] = first;
      stream_.dispatch(program.pipeline, std::min(most, step.groups() - first), ranges_, words_,
                       threads_);
    }
  }

 private:
  uint64_t address_at(size_t position) const {
    const bool is_given = position < launch_.buffer_count;
    const PlaitBufferView& view = is_given ? launch_.buffers[position] : launch_.workspace;
    return reinterpret_cast<uintptr_t>(view.buffer) + view.offset +
           (is_given ? 0 : temporaries_[position - launch_.buffer_count]);
  }

  bool is_aligned(const Step& step) const {
    const Shader& shader = step.aligned().program->shader;
    return std::ranges::all_of(shader.bindings, [&](const Binding& binding) {
      return binding.kind != Binding::Kind::kBuffer ||
             address_at(step.position_of(binding)) % kVectorBytes == 0;
    });
  }

  Place place_of(const Step& step, const Binding& binding) {
    Messages& messages = stream_.messages();
    if (binding.kind == Binding::Kind::kFault) {
      if (fault_.allocation == nullptr) fault_ = messages.fault_words(launch_.fault);
      return fault_;
    }
    if (binding.kind == Binding::Kind::kMailbox) {
      if (!tag_) tag_ = messages.listen(launch_.signals);
      return messages.mailbox();
    }
    return resources_.tensors.find(address_at(step.position_of(binding)));
  }

  // Adds the range that the shader is given, and returns the buffer's place as the shader takes it.
  uint64_t bind(const Place& place, uint64_t bytes, bool written, bool by_address) {
    const Allocation& allocation = *place.allocation;
    const uint64_t unit = by_address ? kWordBytes : resources_.context.limits().binding_alignment;
    const uint64_t begin = place.offset / unit * unit;
    const uint64_t last = place.offset + std::clamp<uint64_t>(bytes, 1, place.room()) - 1;
    const uint64_t end = (last / kWordBytes + 1) * kWordBytes;
    ranges_.push_back({{place.allocation, begin}, end - begin, written});
    return by_address ? allocation.device_address + place.offset : place.offset - begin;
  }

  Resources& resources_;
  Stream& stream_;
  const PlaitLaunch& launch_;
  std::span<const uint64_t> temporaries_;
  int threads_;
  Place fault_;
  std::optional<uint32_t> tag_;
  std::vector<uint64_t> words_;
  std::vector<Range> ranges_;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Resources& resources, const Route& route, std::span<const int64_t> sizes, int threads)
      : resources_(resources), threads_(threads) {
    const uint64_t unit =
        std::max<uint64_t>(kAlignment, resources.context.limits().binding_alignment);
    for (const Formula& temporary : route.temporaries) {
      temporaries_.push_back(workspace_bytes_);
      const uint64_t bytes = std::max<int64_t>(temporary(sizes), 0);
      if (__builtin_add_overflow(workspace_bytes_, (bytes + unit - 1) / unit * unit,
                                 &workspace_bytes_)) {
        fail(ErrorKind::kMemory, "a kernel's temporaries are too large");
      }
    }
    for (const Stage& stage : route.stages) {
      std::vector<int64_t> own(stage.sizes.size());
      std::ranges::transform(stage.sizes, own.begin(), [&](auto& size) { return size(sizes); });
      if (const int64_t groups = stage.groups(own); groups > 0)
        steps_.emplace_back(stage, std::move(own), groups);
    }
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const PlaitLaunch& launch) const override {
    Launching launching(resources_, launch, temporaries_, threads_);
    for (const Step& step : steps_) launching.queue(step);
  }

  void add_pipelines_to(std::vector<std::shared_ptr<Pipeline>>& pipelines) const {
    for (const Step& step : steps_) pipelines.push_back(step.aligned().program->pipeline);
  }

 private:
  Resources& resources_;
  int threads_;
  std::vector<uint64_t> temporaries_;  // Where each starts in the workspace.
  size_t workspace_bytes_ = 0;
  std::deque<Step> steps_;
};

class Compiled final : public CompiledKernel {
 public:
  Compiled(Resources& resources, const Features& features, const loops::Kernel& kernel)
      : resources_(resources) {
    PLAIT_CHECK(!kernel.methods.empty() && kernel.methods.back().conditions.empty());
    // A sort dispatches one kernel many times.
    std::map<const loops::Kernel*, std::shared_ptr<Shaders>> shaders;
    for (const loops::Method& method : kernel.methods) {
      Route& route = routes_.emplace_back(formulas(method.conditions, kernel.size_count),
                                          formulas(method.temporaries, kernel.size_count));
      for (const loops::Dispatch& dispatch : method.dispatches) {
        const loops::Kernel& part = *dispatch.kernel;
        std::shared_ptr<Shaders>& own = shaders[&part];
        if (own == nullptr)
          own = std::make_shared<Shaders>(resources, features, dispatch.kernel, method.name);
        route.stages.push_back({dispatch.buffers, formulas(dispatch.sizes, kernel.size_count),
                                formulas({&part.tasks, 1}, part.size_count).front(), own});
      }
    }
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(resources_, route_at(sizes), sizes, threads);
  }

  const Route& route_at(std::span<const int64_t> sizes) const {
    const auto holds = [&](const Formula& condition) { return condition(sizes) > 0; };
    return *std::ranges::find_if(
        routes_, [&](const Route& route) { return std::ranges::all_of(route.conditions, holds); });
  }

 private:
  Resources& resources_;
  std::vector<Route> routes_;
};

}  // namespace

std::vector<std::unique_ptr<CompiledKernel>> compile_kernels(Resources& resources,
                                                             const Features& features,
                                                             std::span<const KernelSource> sources,
                                                             int threads) {
  resources.context.require_working();
  std::vector<std::unique_ptr<CompiledKernel>> kernels(sources.size());
  threads = std::clamp(threads, 1, available_threads());
  parallel_for(threads, std::ssize(sources), [&](int64_t position, int /*worker*/) {
    const loops::Kernel& kernel = *sources[position].loops;
    auto compiled = std::make_unique<Compiled>(resources, features, kernel);
    if (kernel.size_count == 0) {
      std::vector<std::shared_ptr<Pipeline>> pipelines;
      Prepared(resources, compiled->route_at({}), {}, 1).add_pipelines_to(pipelines);
      build_all(pipelines, 1);
    }
    kernels[position] = std::move(compiled);
  });
  return kernels;
}

}  // namespace plait::vulkan
