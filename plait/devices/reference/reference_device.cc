// The oracle that other devices are checked against. "reference" runs each primitive on its own;
// "reference:loops" takes the whole pipeline up to the loop IR, and interprets that.
#include "plait/devices/export_device.h"
#include "plait/devices/reference/code_interpreter.h"
#include "plait/devices/reference/interpreter.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {
namespace {

class PrimitiveDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& region) const override {
    if (region.nodes().size() != 1) return {.reason = "it runs one op at a time"};
    const Node& node = region.nodes().front();
    if (find_primitive(*node.op) == nullptr && !holds_bound_code(node)) {
      return {.reason = "it runs only primitives"};
    }
    return {.kind = Claim::Kind::kLibrary, .reason = "plain C++"};
  }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int /*threads*/) const override {
    std::vector<std::unique_ptr<CompiledKernel>> kernels;
    for (const KernelSource& source : sources) {
      const Graph& region = *source.region;
      kernels.push_back(holds_bound_code(region.nodes().front()) ? compile_bound_code(region)
                                                                 : compile_primitive(region));
    }
    return kernels;
  }

 private:
  DeviceInfo info_ = {.description = "each op on its own in plain C++, to check other devices",
                      .literal = true};
};

class LoopDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& /*region*/) const override { return {.kind = Claim::Kind::kGenerated}; }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int /*threads*/) const override {
    std::vector<std::unique_ptr<CompiledKernel>> kernels;
    for (const KernelSource& source : sources) {
      PLAIT_CHECK(source.loops != nullptr);
      kernels.push_back(compile_loops(*source.loops));
    }
    return kernels;
  }

 private:
  DeviceInfo info_ = {.description = "an interpreter of the loop IR that checks every access"};
};

std::unique_ptr<Device> open_reference(const std::string& variant) {
  if (variant.empty()) return std::make_unique<PrimitiveDevice>();
  if (variant == "loops") return std::make_unique<LoopDevice>();
  fail(ErrorKind::kDevice, "there is no variant ", quote(variant),
       "; the names are reference and reference:loops");
}

}  // namespace
}  // namespace plait::reference

extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
  return plait::export_device<plait::reference::open_reference>(host);
}
