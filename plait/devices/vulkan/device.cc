// The vulkan device: generated code for everything.
#include "plait/devices/device.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/export_device.h"
#include "plait/devices/vulkan/kernel.h"
#include "plait/devices/vulkan/shaders.h"
#include "plait/graph/lang/code.h"

namespace plait::vulkan {
namespace {

// Casts to and from some packed dtypes are exact only by way of it.
bool needs_float64(DType dtype) {
  int exponent = 0;
  if (dtype.is_fixed()) return std::frexp(dtype.step(), &exponent) != 0.5;
  return dtype == DType::kFloat64 ||
         (dtype.is_packed() && dtype.is_float() && dtype.format().fraction_bits == 0);
}

bool has_wide_atomic(const lang::Code& code, const lang::Block& block) {
  bool found = false;
  lang::walk(block, [&](const lang::Instruction& instruction) {
    if (instruction.opcode != lang::Opcode::kAtomic) return;
    const lang::Array& array = code.arrays[instruction.array];
    found |= array.kind != lang::Array::Kind::kLocal && array.dtype.bits() == 64;
  });
  return found;
}

// What the region needs and the device lacks, or "".
std::string lack_for(const Graph& region, const codegen::gpu::Features& features) {
  if (!features.float64 && std::ranges::any_of(region.values(), needs_float64, &Value::dtype))
    return "it has no float64";
  for (const Node& node : region.nodes()) {
    for (const auto& [name, attribute] : node.attributes) {
      const auto* held = std::get_if<lang::CodePtr>(&attribute);
      if (held == nullptr) continue;
      const lang::Code& code = **held;
      if (!features.float64 && std::ranges::any_of(code.values, needs_float64))
        return cat("it has no float64, which ", quote(code.name), " uses");
      const auto is_wide = [&](const lang::Block& block) { return has_wide_atomic(code, block); };
      if (!features.atomics64 && (is_wide(code.body) || std::ranges::any_of(code.functions, is_wide,
                                                                            &lang::Function::body)))
        return cat("it has no 64-bit atomics, which ", quote(code.name), " uses");
    }
  }
  return "";
}

class VulkanDevice final : public Device {
 public:
  explicit VulkanDevice(const Adapter& adapter)
      : resources_(std::make_unique<Resources>(adapter)),
        features_(adapter.features),
        info_{.description = adapter.description,
              .host_memory = false,
              .processor = {.gpu = adapter.gpu},
              .costs = costs_of(adapter),
              .most_allocation_bytes = static_cast<int64_t>(resources_->tensors.most_bytes())} {
    features_.cuts_loops = features_.cuts_loops || cuts_loops(*resources_);
    check_validation();
  }

  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& region) const override {
    std::string lack = lack_for(region, features_);
    if (lack.empty()) return {.kind = Claim::Kind::kGenerated};
    return {.reason = std::move(lack)};
  }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int threads) const override {
    return compile_kernels(*resources_, features_, sources, threads);
  }

  std::shared_ptr<Storage> allocate(size_t bytes) const override {
    const Place place = resources_->stream().allocate(bytes);
    void* address = reinterpret_cast<void*>(place.address());
    return Storage::borrow(address, bytes, place.allocation, /*writable=*/true, "vulkan");
  }

  void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
            size_t bytes) const override {
    if (bytes == 0) return;
    Stream& stream = resources_->stream();
    switch (direction) {
      case CopyDirection::kToDevice:
        return stream.upload(place_of(to, bytes), address_of(from), bytes);
      case CopyDirection::kToHost:
        return stream.download(address_of(to), place_of(from, bytes), bytes);
      case CopyDirection::kWithinDevice:
        return stream.copy(place_of(to, bytes), place_of(from, bytes), bytes);
    }
  }

  void fill(const PlaitBufferView& to, size_t bytes, std::byte value) const override {
    if (bytes == 0) return;
    Stream& stream = resources_->stream();
    stream.fill(place_of(to, bytes), bytes, value);
  }

  void flush() const override { resources_->stream().flush(); }
  void synchronize() const override { resources_->own_stream().synchronize(); }

 private:
  Place place_of(const PlaitBufferView& view, size_t bytes) const {
    Place place = resources_->tensors.find(common::device_address(view));
    if (bytes > place.room())
      fail(ErrorKind::kValue, bytes, " bytes reach past a buffer that has ", place.room(), " left");
    return place;
  }

  std::unique_ptr<Resources> resources_;
  codegen::gpu::Features features_;
  DeviceInfo info_;
};

std::unique_ptr<Device> open_vulkan(const std::string& text) {
  const common::Variant variant = read_variant(text);
  if (variant.name() != text) return same_as(variant);
  return std::make_unique<VulkanDevice>(adapter_for(variant));
}

}  // namespace
}  // namespace plait::vulkan

extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
  return plait::export_device<plait::vulkan::open_vulkan>(host);
}
