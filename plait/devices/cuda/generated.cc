#include "plait/devices/cuda/generated.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/common/liveness.h"
#include "plait/devices/cuda/source.h"

namespace plait::cuda {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::Shader;

constexpr int64_t kMostBlocks = INT32_MAX;

// Its shader's source has gone to the module.
struct Program : common::Program {
  std::shared_ptr<Module> module{};
};

const std::shared_ptr<Module>& module_of(const common::Program& program) {
  return static_cast<const Program&>(program).module;
}

class Sources final : public common::Programs {
 public:
  Sources(Resources& resources, std::shared_ptr<const loops::Kernel> kernel, std::string method)
      : Programs(std::move(kernel), std::move(method)), resources_(resources) {}

  std::shared_ptr<const common::Program> get(std::span<const int64_t> sizes,
                                             bool aligned) override {
    common::require_live_driver("CUDA");
    return remember(sizes, aligned ? 1 : 0, [&] { return write(sizes, aligned); });
  }

 private:
  std::shared_ptr<const Program> write(std::span<const int64_t> sizes, bool aligned) const {
    const auto program = std::make_shared<Program>(common::Program{write_cuda(
        kernel(), {.features = resources_.features, .sizes = sizes, .aligned = aligned})});
    Shader& shader = program->shader;
    const int threads = kernel().workgroup.value().threads;
    PLAIT_CHECK(
        shader.group_bytes <= resources_.gpu.group_bytes && threads <= resources_.gpu.most_threads,
        "a block must be within the device's limits");
    const size_t most_words = (driver().version >= 12010 ? 32764 : 4096) / sizeof(uint64_t);
    if (shader.word_count() > most_words) {
      fail(ErrorKind::kUnsupported, "a kernel has ", shader.word_count(),
           " buffers and parameters, but the device takes ", most_words);
    }
    dump(shader.source, ".cu");
    program->module = resources_.modules.get(std::move(shader.source), [&](std::string source) {
      return std::make_shared<Module>(resources_.context, resources_.compiler, std::move(source),
                                      threads);
    });
    return program;
  }

  Resources& resources_;
};

class Prepared final : public PreparedKernel {
 public:
  Prepared(Resources& resources, const common::Routes& routes, std::span<const int64_t> sizes,
           int threads)
      : resources_(resources), threads_(threads), dispatches_(routes, sizes, kAlignment) {}

  size_t workspace_bytes() const override { return dispatches_.workspace_bytes(); }
  std::string method() const override { return dispatches_.method(); }

  void launch(const PlaitLaunch& launch) const override {
    Stream& stream = resources_.stream();
    stream.start_launch();
    common::Messages& messages = stream.messages();
    const std::byte* fault = nullptr;
    std::vector<uint64_t> words;
    dispatches_.for_each(launch, [&](const common::Dispatches::Bound& dispatch) {
      const std::vector<Binding>& bindings = dispatch.call.program->shader.bindings;
      words.reserve(dispatch.call.words.size() + 1);
      words = dispatch.call.words;
      for (size_t i = 0; i < bindings.size(); ++i) {
        uint64_t& place = words[Shader::kFirstPlace + i] = dispatch.addresses[i];
        if (bindings[i].kind == Binding::Kind::kFault) {
          if (fault == nullptr) fault = messages.fault_words(launch.fault);
          place = reinterpret_cast<uintptr_t>(fault);
        } else if (bindings[i].kind == Binding::Kind::kMailbox) {
          words[Shader::kTag] = messages.listen(launch.signals);
          place = reinterpret_cast<uintptr_t>(messages.mailbox());
        }
      }
      const std::shared_ptr<Module>& module = module_of(*dispatch.call.program);
      words.push_back(0);
      for (int64_t first = 0; first < dispatch.groups; first += kMostBlocks) {
        words[Shader::kFirstGroup] = first;
        words.back() = std::min(kMostBlocks, dispatch.groups - first);
        stream.will_need(module, threads_);
        stream.add(module, words, Shader::kTag, Shader::kFirstPlace + bindings.size());
      }
    });
  }

  void build() const {
    for (const common::Program* program : dispatches_.usual_programs())
      module_of(*program)->build();
  }

 private:
  Resources& resources_;
  int threads_;
  common::Dispatches dispatches_;
};

}  // namespace

Generated::Generated(Resources& resources, const loops::Kernel& kernel)
    : resources_(resources), routes_(kernel, [&](auto part, const std::string& method) {
        return std::make_shared<Sources>(resources, std::move(part), method);
      }) {}

std::unique_ptr<PreparedKernel> Generated::prepare(std::span<const int64_t> sizes,
                                                   int threads) const {
  return std::make_unique<Prepared>(resources_, routes_, sizes, threads);
}

void Generated::build() const { Prepared(resources_, routes_, {}, 1).build(); }

}  // namespace plait::cuda
