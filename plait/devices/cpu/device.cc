// The cpu device: native kernels and oneDNN for what they claim, and generated code for the rest.
#include "plait/devices/device.h"

#include <cpuid.h>

#include <array>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/cpu/generated.h"
#include "plait/devices/cpu/jit.h"
#include "plait/devices/cpu/native.h"
#include "plait/devices/cpu/onednn.h"
#include "plait/devices/export_device.h"

namespace plait::cpu {
namespace {

std::string processor_name() {
  std::array<unsigned, 13> words{};  // Three leaves of four words, and a terminator.
  for (unsigned leaf = 0; leaf < 3; ++leaf) {
    unsigned* word = &words[4 * leaf];
    __get_cpuid(0x80000002 + leaf, word, word + 1, word + 2, word + 3);
  }
  std::string name = reinterpret_cast<const char*>(words.data());
  name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
  return name.empty() ? "x86-64" : name;
}

int register_bytes(const Target& target) {
  return target.has("avx512bw") ? 64 : target.has("avx") ? 32 : 16;
}

class CpuDevice final : public Device {
 public:
  CpuDevice(Target target, int vector_bytes, bool use_libraries)
      : target_(std::move(target)), use_libraries_(use_libraries) {
    info_.vector_bytes = vector_bytes;
    info_.description = cat(processor_name(), "; LLVM ", llvm_version(), " for ", target_.cpu,
                            " with ", vector_bytes, "-byte vectors");
    if (use_libraries) info_.description += cat("; oneDNN ", onednn_version());
  }

  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& region) const override {
    if (!use_libraries_) return {.kind = Claim::Kind::kGenerated};
    Claim claim = claim_native(region);
    if (claim.kind == Claim::Kind::kNone) claim = claim_onednn(region);
    if (claim.kind == Claim::Kind::kNone) claim.kind = Claim::Kind::kGenerated;
    return claim;
  }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int threads) const override {
    std::vector<const loops::Kernel*> kernels;
    for (const KernelSource& source : sources) {
      if (source.loops != nullptr) kernels.push_back(source.loops);
    }
    auto generated = compile_generated(kernels, target_, threads);
    auto next = generated.begin();
    std::vector<std::unique_ptr<CompiledKernel>> results;
    for (const KernelSource& source : sources) {
      auto kernel = source.loops != nullptr ? std::move(*next++) : compile_native(*source.region);
      results.push_back(kernel ? std::move(kernel) : compile_onednn(*source.region, threads));
    }
    return results;
  }

 private:
  Target target_;
  bool use_libraries_;
  DeviceInfo info_;
};

std::unique_ptr<Device> open_cpu(const std::string& variant) {
  const Target host = host_target();
  if (variant.empty() || variant == "generated") {
    return std::make_unique<CpuDevice>(host, register_bytes(host), variant.empty());
  }
  // These two let any machine test the code that the oldest and the widest processors get.
  if (variant == "sse2") return std::make_unique<CpuDevice>(Target{"x86-64", ""}, 16, false);
  if (variant == "wide") return std::make_unique<CpuDevice>(host, 64, false);
  fail(ErrorKind::kDevice, "cpu has no variant ", quote(variant),
       R"(: its variants are "generated", "sse2" and "wide")");
}

}  // namespace
}  // namespace plait::cpu

extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
  return plait::export_device<plait::cpu::open_cpu>(host);
}
