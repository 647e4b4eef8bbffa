#include "plait/devices/vulkan/shaders.h"

#include <algorithm>
#include <array>

#include "plait/core/error.h"
#include "plait/devices/disk_cache.h"
#include "plait/devices/vulkan/glsl.h"

namespace plait::vulkan {
namespace {

using codegen::gpu::Binding;
using codegen::gpu::Shader;

// Why descriptors cannot hold the shader's bindings, or "".
std::string misfit(const Shader& shader, std::span<const int64_t> sizes, const Limits& limits) {
  if (shader.bindings.size() > limits.bindings)
    return cat(shader.bindings.size(), " buffers, but the device binds ", limits.bindings);
  for (const Binding& binding : shader.bindings) {
    // A binding starts at an aligned byte before its buffer, and ends with a whole word.
    const int64_t bytes = binding.bytes(sizes);
    const auto most = static_cast<int64_t>(limits.binding_bytes - limits.binding_alignment - 4);
    if (bytes > most)
      return cat("a buffer of ", format_bytes(bytes), ", but the device binds ",
                 format_bytes(most));
  }
  return "";
}

// Neither compiler can work out what the loop does without running it.
constexpr std::string_view kLongLoop = R"(#version 450
layout(local_size_x = 1) in;
layout(binding = 0) uniform Words { uint turns; };
layout(binding = 1) buffer Result { uint taken, state; };
void main() {
  uint count = 0u, value = 1u;
  for (; count < turns && value != 0u; ++count) value = value * 3u;
  taken = count;
  state = value;
}
)";

}  // namespace

std::shared_ptr<const common::Program> Shaders::get(std::span<const int64_t> sizes, bool aligned) {
  require_live_driver();
  const auto get = [&](bool by_address) {
    return remember(sizes, (aligned ? 1 : 0) + (by_address ? 2 : 0),
                    [&] { return write(sizes, aligned, by_address); });
  };
  const Adapter& adapter = resources_.context.adapter();
  // A driver on a CPU checks each lane's access against its descriptor, at up to twice the time.
  const bool by_address = adapter.gpu.emulated && adapter.addresses;
  std::shared_ptr<const common::Program> program = get(by_address);
  const std::string reason = by_address ? "" : misfit(program->shader, sizes, adapter.limits);
  if (!reason.empty()) {
    if (!adapter.addresses)
      fail(ErrorKind::kUnsupported, "a kernel has ", reason, " and has no buffer addresses");
    program = get(/*by_address=*/true);
  }
  if (program->shader.word_count() * sizeof(uint64_t) > adapter.limits.uniform_bytes) {
    fail(ErrorKind::kUnsupported, "a kernel has ", program->shader.word_count(),
         " buffers and parameters, but the device takes ",
         adapter.limits.uniform_bytes / sizeof(uint64_t));
  }
  return program;
}

std::shared_ptr<const Program> Shaders::write(std::span<const int64_t> sizes, bool aligned,
                                              bool by_address) {
  const Adapter& adapter = resources_.context.adapter();
  GlslOptions options = adapter.glsl;
  options.by_address = by_address;
  const auto program = std::make_shared<Program>(
      common::Program{write_glsl(kernel(),
                                 {.features = features_,
                                  .sizes = sizes,
                                  .aligned = aligned,
                                  .loads_when_idle = by_address && adapter.is_llvmpipe},
                                 options)},
      by_address);
  Shader& shader = program->shader;
  PLAIT_CHECK(shader.group_bytes <= adapter.gpu.group_bytes &&
                  kernel().workgroup.value().threads <= adapter.gpu.most_threads,
              "a workgroup must be within the device's limits");
  dump(shader.source, ".glsl");
  // With more bindings than that, it serves only to show that addresses are needed.
  if (by_address || shader.bindings.size() <= adapter.limits.bindings) {
    program->pipeline = resources_.pipelines.get(
        std::move(shader.source), by_address ? 0 : shader.bindings.size(), shader.has_matrices);
  }
  return program;
}

bool cuts_loops(Resources& resources) {
  const Adapter& adapter = resources.context.adapter();
  if (!adapter.is_llvmpipe) return false;
  const std::string key = cat("vulkan cuts loops ", adapter.driver, "\n", kLongLoop);
  if (const auto known = cache_get(key)) return *known == "1";

  constexpr uint32_t kTurns = 70'000;
  Stream stream(resources);
  const Place result = resources.exchange.allocate(2 * sizeof(uint32_t));
  stream.dispatch(resources.pipelines.get(std::string(kLongLoop), 1, false), 1,
                  std::array{Range{result, result.room(), true}}, std::array<uint64_t, 1>{kTurns},
                  1);
  stream.synchronize();
  const bool cuts = *reinterpret_cast<const uint32_t*>(result.mapped()) != kTurns;
  cache_put(key, cuts ? "1" : "0");
  return cuts;
}

}  // namespace plait::vulkan
