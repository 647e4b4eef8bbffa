#include "plait/devices/vulkan/pipelines.h"

#include <shaderc/shaderc.h>

#include <cstring>
#include <vector>

#include "plait/core/error.h"
#include "plait/devices/disk_cache.h"

namespace plait::vulkan {
namespace {

// Every driver optimises what it is given, so shaderc does not.
std::string compile_glsl(const std::string& source) {
  static shaderc_compiler* const compiler = shaderc_compiler_initialize();
  const std::unique_ptr<shaderc_compile_options, decltype(&shaderc_compile_options_release)>
      options(shaderc_compile_options_initialize(), shaderc_compile_options_release);
  if (compiler == nullptr || options == nullptr) throw std::bad_alloc();
  shaderc_compile_options_set_target_env(options.get(), shaderc_target_env_vulkan,
                                         shaderc_env_version_vulkan_1_2);
  const std::unique_ptr<shaderc_compilation_result, decltype(&shaderc_result_release)> result(
      shaderc_compile_into_spv(compiler, source.data(), source.size(), shaderc_compute_shader,
                               cat(cache_entry_name(source), ".glsl").c_str(), "main",
                               options.get()),
      shaderc_result_release);
  if (result == nullptr) throw std::bad_alloc();
  if (shaderc_result_get_compilation_status(result.get()) != shaderc_compilation_status_success) {
    fail(ErrorKind::kInternal, "a shader does not compile (PLAIT_DUMP_KERNELS=DIR keeps it): ",
         shaderc_result_get_error_message(result.get()));
  }
  return {shaderc_result_get_bytes(result.get()), shaderc_result_get_length(result.get())};
}

// The source is all of Plait that the result depends on, so any release may use the entry.
std::vector<uint32_t> spirv_of(const std::string& source) {
  static const std::string& prefix = *new std::string(cat(
      "vulkan 1.2 SPIR-V ", build_id(reinterpret_cast<void*>(&shaderc_compile_into_spv)), "\n"));
  const std::string key = prefix + source;
  std::optional<std::string> bytes = cache_get(key);
  if (!bytes) {
    bytes = compile_glsl(source);
    cache_put(key, *bytes);
  }
  std::vector<uint32_t> words(bytes->size() / sizeof(uint32_t));
  std::memcpy(words.data(), bytes->data(), words.size() * sizeof(uint32_t));
  return words;
}

// Empty if the driver keeps nothing there.
std::string contents_of(VkDevice device, VkPipelineCache cache) {
  size_t size = 0;
  if (api().vkGetPipelineCacheData(device, cache, &size, nullptr) != VK_SUCCESS ||
      size <= sizeof(VkPipelineCacheHeaderVersionOne)) {
    return "";
  }
  std::string bytes(size, '\0');
  if (api().vkGetPipelineCacheData(device, cache, &size, bytes.data()) != VK_SUCCESS) return "";
  bytes.resize(size);
  return bytes;
}

}  // namespace

void Pipeline::build() {
  const std::lock_guard lock(mutex_);
  if (is_built_) return;
  const std::vector<uint32_t> spirv = spirv_of(source_);
  const auto module = context_.make(api().vkCreateShaderModule,
                                    {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = spirv.size() * sizeof(uint32_t),
                                     .pCode = spirv.data()},
                                    api().vkDestroyShaderModule, "load a shader");

  // Each pipeline has a cache of its own, so that processes share entries and none is saved at
  // exit.
  const std::string key = cat("vulkan pipeline ", context_.adapter().driver, "\n", source_);
  const std::string cached = cache_get(key).value_or("");
  const auto cache = context_.make(api().vkCreatePipelineCache,
                                   {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = cached.size(),
                                    .pInitialData = cached.data()},
                                   api().vkDestroyPipelineCache, "create a pipeline cache");

  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout_.pipeline.get()};
  if (full_subgroups_)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  VkPipeline handle = VK_NULL_HANDLE;
  context_.check(
      api().vkCreateComputePipelines(context_.device(), cache.get(), 1, &info, nullptr, &handle),
      "build a pipeline");
  handle_ = {context_.device(), handle, api().vkDestroyPipeline};
  is_built_ = true;

  const std::string contents = contents_of(context_.device(), cache.get());
  if (contents.size() > cached.size()) cache_put(key, contents);
  check_validation();
}

std::shared_ptr<Pipeline> Pipelines::get(std::string source, uint32_t storage_count,
                                         bool full_subgroups) {
  return cache_.get(std::move(source), [&](std::string own) {
    return std::make_shared<Pipeline>(context_, layout_for(storage_count), std::move(own),
                                      full_subgroups);
  });
}

const Layout& Pipelines::layout_for(uint32_t storage_count) {
  if (const auto found = layouts_.find(storage_count); found != layouts_.end())
    return found->second;
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t i = 0; i <= storage_count; ++i) {
    bindings.push_back(
        {i, i == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
         VK_SHADER_STAGE_COMPUTE_BIT});
  }
  Layout layout = {storage_count};
  layout.set = context_.make(api().vkCreateDescriptorSetLayout,
                             {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                              .bindingCount = storage_count + 1,
                              .pBindings = bindings.data()},
                             api().vkDestroyDescriptorSetLayout, "create a layout");
  layout.pipeline = context_.make(api().vkCreatePipelineLayout,
                                  {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                   .setLayoutCount = 1,
                                   .pSetLayouts = &layout.set.get()},
                                  api().vkDestroyPipelineLayout, "create a layout");
  return layouts_.emplace(storage_count, std::move(layout)).first->second;
}

}  // namespace plait::vulkan
