// From a kernel's methods to the dispatches of one launch, for any GPU.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/codegen/gpu/source.h"
#include "plait/devices/plugin.h"

namespace plait::common {

// A plugin adds what its driver makes of the source.
struct Program {
  codegen::gpu::Shader shader;
};

// The programs that serve the kernel of one dispatch. Thread-safe.
class Programs {
 public:
  Programs(std::shared_ptr<const loops::Kernel> kernel, std::string method)
      : kernel_(std::move(kernel)), method_(std::move(method)) {}
  virtual ~Programs() = default;

  // As `ShaderOptions` has them.
  virtual std::shared_ptr<const Program> get(std::span<const int64_t> sizes, bool aligned) = 0;

 protected:
  const loops::Kernel& kernel() const { return *kernel_; }
  // Calls `write` unless it has done so for sizes of as many bits, and equal `options`.
  std::shared_ptr<const Program> remember(
      std::span<const int64_t> sizes, int options,
      const std::function<std::shared_ptr<const Program>()>& write);
  // For PLAIT_DUMP_KERNELS.
  void dump(const std::string& source, std::string_view suffix) const;

 private:
  std::shared_ptr<const loops::Kernel> kernel_;
  std::string method_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Program>> programs_;
};

// A kernel's methods, at any sizes.
class Routes {
 public:
  using MakePrograms = std::function<std::shared_ptr<Programs>(
      std::shared_ptr<const loops::Kernel> kernel, const std::string& method)>;

  Routes(const loops::Kernel& kernel, const MakePrograms& make);

 private:
  friend class Dispatches;

  struct Stage {
    std::vector<int> buffers;
    std::vector<Formula> sizes;
    Formula groups;  // In its own sizes.
    std::shared_ptr<Programs> programs;
  };
  struct Route {
    std::string name;
    std::vector<Formula> conditions, temporaries;
    std::vector<Stage> stages;
  };

  std::vector<Route> routes_;
};

// A program at some sizes.
struct Call {
  Call(std::shared_ptr<const Program> chosen, std::span<const int64_t> sizes);

  std::shared_ptr<const Program> program;
  std::vector<uint64_t> bytes;  // Of each binding.
  std::vector<uint64_t> words;  // But for those that depend on the launch.
};

// Those of the method that serves some sizes. Thread-safe.
class Dispatches {
 public:
  // One of them, in a launch.
  struct Bound {
    const Call& call;
    int64_t groups;
    std::span<const uint64_t> addresses;  // By binding. 0 unless it is one of the buffers.
  };

  // `routes` outlives this. Each temporary starts at a multiple of `alignment` in the workspace.
  Dispatches(const Routes& routes, std::span<const int64_t> sizes, uint64_t alignment);

  const std::string& method() const { return route_.name; }
  size_t workspace_bytes() const { return workspace_bytes_; }
  // Those that a launch takes if its buffers are aligned.
  std::vector<const Program*> usual_programs() const;
  void for_each(const PlaitLaunch& launch, const std::function<void(const Bound&)>& queue) const;

 private:
  struct Step {
    const Routes::Stage& stage;
    std::vector<int64_t> sizes;
    int64_t groups;
    Call aligned;
    mutable std::optional<Call> unaligned{};
  };

  const Call& unaligned(const Step& step) const;

  const Routes::Route& route_;
  std::vector<uint64_t> temporaries_;  // Where each starts in the workspace.
  size_t workspace_bytes_ = 0;
  std::vector<Step> steps_;
  mutable std::mutex mutex_;  // Guards the making of `Step::unaligned`.
};

inline uint64_t device_address(const PlaitBufferView& view) {
  return reinterpret_cast<uintptr_t>(view.buffer) + view.offset;
}

}  // namespace plait::common
