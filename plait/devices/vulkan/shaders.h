// The shaders that serve the kernel of one dispatch.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "plait/codegen/gpu/source.h"
#include "plait/devices/vulkan/stream.h"

namespace plait::vulkan {

struct Program {
  codegen::gpu::Shader shader;  // Its source has gone to the pipeline.
  bool by_address;
  std::shared_ptr<Pipeline> pipeline;
};

// Thread-safe.
class Shaders {
 public:
  Shaders(Resources& resources, const codegen::gpu::Features& features,
          std::shared_ptr<const loops::Kernel> kernel, std::string method)
      : resources_(resources),
        features_(features),
        kernel_(std::move(kernel)),
        method_(std::move(method)) {}

  // It goes by addresses if those are faster, or descriptors cannot hold its bindings.
  std::shared_ptr<const Program> get(std::span<const int64_t> sizes, bool aligned);

 private:
  std::shared_ptr<const Program> get(std::span<const int64_t> sizes, bool aligned, bool by_address);

  Resources& resources_;
  const codegen::gpu::Features& features_;
  std::shared_ptr<const loops::Kernel> kernel_;
  std::string method_;  // Its name, for dumps.

  std::mutex mutex_;
  // By the width of each size, and then the options.
  std::map<std::string, std::shared_ptr<const Program>> programs_;
};

// Whether the driver ends a long loop before its time, as older releases of llvmpipe do.
bool cuts_loops(Resources& resources);

}  // namespace plait::vulkan
