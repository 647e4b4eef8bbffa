#include "plait/devices/vulkan/kernel.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plait/core/thread_pool.h"
#include "plait/devices/vulkan/shaders.h"

namespace plait::vulkan {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::Features;
using codegen::gpu::Shader;

constexpr uint64_t kWordBytes = 4;

// Queues the dispatches of one launch.
class Launching {
 public:
  Launching(Resources& resources, const PlaitLaunch& launch, int threads)
      : resources_(resources), stream_(resources.stream()), launch_(launch), threads_(threads) {
    stream_.start_launch();
  }

  void queue(const common::Dispatches::Bound& dispatch) {
    const common::Call& call = dispatch.call;
    const auto& program = static_cast<const Program&>(*call.program);
    words_ = call.words;
    ranges_.clear();
    for (size_t i = 0; i < call.bytes.size(); ++i) {
      const Binding& binding = program.shader.bindings[i];
      const Place place =
          call.bytes[i] > 0 ? place_of(binding, dispatch.addresses[i]) : resources_.nothing;
      words_[Shader::kFirstPlace + i] =
          bind(place, call.bytes[i], binding.written, program.by_address);
    }
    words_[Shader::kTag] = tag_.value_or(0);
    const int64_t most = resources_.context.limits().groups;
    for (int64_t first = 0; first < dispatch.groups; first += most) {
      words_[Shader::kFirstGroup] = first;
      stream_.dispatch(program.pipeline, std::min(most, dispatch.groups - first), ranges_, words_,
                       threads_);
    }
  }

 private:
  Place place_of(const Binding& binding, uint64_t address) {
    common::Messages& messages = stream_.messages();
    if (binding.kind == Binding::Kind::kFault) {
      if (fault_ == nullptr) fault_ = messages.fault_words(launch_.fault);
      return stream_.place_of_message(fault_);
    }
    if (binding.kind == Binding::Kind::kMailbox) {
      if (!tag_) tag_ = messages.listen(launch_.signals);
      return stream_.place_of_message(messages.mailbox());
    }
    return resources_.tensors.find(address);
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
  int threads_;
  const std::byte* fault_ = nullptr;
  std::optional<uint32_t> tag_;
  std::vector<uint64_t> words_;
  std::vector<Range> ranges_;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Resources& resources, const common::Routes& routes, std::span<const int64_t> sizes,
           int threads)
      : resources_(resources),
        threads_(threads),
        dispatches_(routes, sizes,
                    std::max<uint64_t>(kAlignment, resources.context.limits().binding_alignment)) {}

  size_t workspace_bytes() const override { return dispatches_.workspace_bytes(); }
  std::string method() const override { return dispatches_.method(); }

  void launch(const PlaitLaunch& launch) const override {
    Launching launching(resources_, launch, threads_);
    dispatches_.for_each(launch, [&](const auto& dispatch) { launching.queue(dispatch); });
  }

  void build() const {
    for (const common::Program* program : dispatches_.usual_programs())
      static_cast<const Program*>(program)->pipeline->build();
  }

 private:
  Resources& resources_;
  int threads_;
  common::Dispatches dispatches_;
};

class Compiled final : public CompiledKernel {
 public:
  Compiled(Resources& resources, const Features& features, const loops::Kernel& kernel)
      : resources_(resources), routes_(kernel, [&](auto part, const std::string& method) {
          return std::make_shared<Shaders>(resources, features, std::move(part), method);
        }) {
    if (kernel.size_count == 0) Prepared(resources, routes_, {}, 1).build();
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<Prepared>(resources_, routes_, sizes, threads);
  }

 private:
  Resources& resources_;
  common::Routes routes_;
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
    kernels[position] = std::make_unique<Compiled>(resources, features, *sources[position].loops);
  });
  return kernels;
}

}  // namespace plait::vulkan
