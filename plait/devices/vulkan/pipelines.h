// From GLSL to pipelines, by way of the disk cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "plait/devices/vulkan/context.h"

namespace plait::vulkan {

// A uniform block, and then some storage buffers.
struct Layout {
  uint32_t storage_count = 0;
  Owned<VkDescriptorSetLayout> set;
  Owned<VkPipelineLayout> pipeline;
};

// It is built only when it is about to be needed, so that many can be built at once.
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

void build_all(std::span<const std::shared_ptr<Pipeline>> pipelines, int threads);

// A context's pipelines, by their source. Some that nothing uses are kept. Thread-safe.
class Pipelines {
 public:
  explicit Pipelines(Context& context) : context_(context) {}

  // Cooperative matrices need `full_subgroups`.
  std::shared_ptr<Pipeline> get(std::string source, uint32_t storage_count, bool full_subgroups);

 private:
  struct Entry {
    std::shared_ptr<Pipeline> pipeline;
    uint64_t last_use;
  };

  const Layout& layout_for(uint32_t storage_count);
  void drop_unused();

  Context& context_;
  std::mutex mutex_;
  std::map<uint32_t, Layout> layouts_;
  std::unordered_map<std::string_view, Entry> entries_;  // Each key is its pipeline's source.
  uint64_t uses_ = 0;
  size_t drop_at_ = 0;
};

}  // namespace plait::vulkan
