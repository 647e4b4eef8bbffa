// From GLSL to pipelines, by way of the disk cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "plait/devices/common/code_cache.h"
#include "plait/devices/vulkan/context.h"

namespace plait::vulkan {

// A uniform block, and then some storage buffers.
struct Layout {
  uint32_t storage_count = 0;
  Owned<VkDescriptorSetLayout> set;
  Owned<VkPipelineLayout> pipeline;
};

class Pipeline {
 public:
  Pipeline(Context& context, const Layout& layout, std::string source, bool full_subgroups)
      : context_(context),
        layout_(layout),
        source_(std::move(source)),
        full_subgroups_(full_subgroups) {}

  const Layout& layout() const { return layout_; }
  const std::string& source() const { return source_; }
  bool is_built() const { return is_built_; }
  // Thread-safe.
  void build();
  VkPipeline handle() const { return handle_.get(); }

 private:
  Context& context_;
  const Layout& layout_;
  std::string source_;
  bool full_subgroups_;
  std::mutex mutex_;
  std::atomic<bool> is_built_ = false;
  Owned<VkPipeline> handle_;
};

// A context's pipelines, by their source. Thread-safe.
class Pipelines {
 public:
  explicit Pipelines(Context& context) : context_(context) {}

  // Cooperative matrices need `full_subgroups`.
  std::shared_ptr<Pipeline> get(std::string source, uint32_t storage_count, bool full_subgroups);

 private:
  const Layout& layout_for(uint32_t storage_count);

  Context& context_;
  std::map<uint32_t, Layout> layouts_;
  common::CodeCache<Pipeline> cache_;
};

}  // namespace plait::vulkan
