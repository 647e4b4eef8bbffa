// The cpu device: native kernels and oneDNN for what they claim, and generated code for the rest.
#include "plait/devices/device.h"

#include <cpuid.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/cpu/choice.h"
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

Processor processor_with(int vector_bytes) {
  Processor processor{.vector_bytes = vector_bytes,
                      .vector_registers = vector_bytes == 64 ? 32 : 16};
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
    processor.cache_bytes = bytes;
  return processor;
}

int register_bytes(const Target& target) {
  return target.has("avx512bw") ? 64 : target.has("avx") ? 32 : 16;
}

enum class Libraries : uint8_t { kNone, kWhereFaster, kWherePossible };

class CpuDevice final : public Device {
 public:
  CpuDevice(Target target, int vector_bytes, Libraries libraries)
      : target_(std::move(target)), libraries_(libraries) {
    info_.processor = processor_with(vector_bytes);
    info_.description = cat(processor_name(), "; LLVM ", llvm_version(), " for ", target_.cpu,
                            " with ", vector_bytes, "-byte vectors");
    if (libraries != Libraries::kNone) info_.description += cat("; oneDNN ", onednn_version());
  }

  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& region) const override {
    const auto is_packed = [](const Value& value) { return value.dtype().is_packed(); };
    if (libraries_ == Libraries::kNone || std::ranges::any_of(region.values(), is_packed))
      return {.kind = Claim::Kind::kGenerated};
    Claim claim = claim_native(region);
    if (claim.kind != Claim::Kind::kNone) return claim;
    const Choice choice =
        libraries_ == Libraries::kWhereFaster ? choose_method(region, target_) : Choice{true, ""};
    if (choice.onednn) claim = claim_onednn(region);
    const bool refused = choice.onednn && claim.kind == Claim::Kind::kNone;
    claim.choice = refused ? claim.reason : choice.reason;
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
  Libraries libraries_;
  DeviceInfo info_;
};

std::unique_ptr<Device> open_cpu(const std::string& variant) {
  const Target host = host_target();
  const auto device = [](const Target& target, int vector_bytes, Libraries libraries) {
    return std::make_unique<CpuDevice>(target, vector_bytes, libraries);
  };
  if (variant.empty()) return device(host, register_bytes(host), Libraries::kWhereFaster);
  if (variant == "onednn") return device(host, register_bytes(host), Libraries::kWherePossible);
  if (variant == "generated") return device(host, register_bytes(host), Libraries::kNone);
  // These let any machine test the code that older and wider processors get.
  if (variant == "sse2") return device({"x86-64", ""}, 16, Libraries::kNone);
  if (variant == "avx2") {
    const bool has_it = host.has("avx2") && host.has("fma") && host.has("bmi2");
    return device(has_it ? Target{"haswell", "+avx,+avx2,+fma,+f16c"} : host, 32, Libraries::kNone);
  }
  if (variant == "wide") return device(host, 64, Libraries::kNone);
  fail(ErrorKind::kDevice, "cpu has no variant ", quote(variant),
       R"(: its variants are "generated", "onednn", "sse2", "avx2" and "wide")");
}

}  // namespace
}  // namespace plait::cpu

extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
  return plait::export_device<plait::cpu::open_cpu>(host);
}
