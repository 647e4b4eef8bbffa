// The shaders that serve the kernel of one dispatch.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "plait/devices/common/routes.h"
#include "plait/devices/vulkan/stream.h"

namespace plait::vulkan {

// Its shader's source has gone to the pipeline.
struct Program : common::Program {
  bool by_address;
  std::shared_ptr<Pipeline> pipeline{};
};

class Shaders final : public common::Programs {
 public:
  Shaders(Resources& resources, const codegen::gpu::Features& features,
          std::shared_ptr<const loops::Kernel> kernel, std::string method)
      : Programs(std::move(kernel), std::move(method)),
        resources_(resources),
        features_(features) {}

  // It goes by addresses if those are faster, or descriptors cannot hold its bindings.
  std::shared_ptr<const common::Program> get(std::span<const int64_t> sizes, bool aligned) override;

 private:
  std::shared_ptr<const Program> write(std::span<const int64_t> sizes, bool aligned,
                                       bool by_address);

  Resources& resources_;
  const codegen::gpu::Features& features_;
};

// Whether the driver ends a long loop before its time, as older releases of llvmpipe do.
bool cuts_loops(Resources& resources);

}  // namespace plait::vulkan
