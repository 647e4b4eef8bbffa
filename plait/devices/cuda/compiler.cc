#include "plait/devices/cuda/compiler.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "plait/core/error.h"
#include "plait/devices/cuda/driver.h"
#include "plait/devices/disk_cache.h"

namespace plait::cuda {
namespace {

// clang-format off
#define PLAIT_NVRTC_FUNCTIONS(X) \
  X(nvrtcCompileProgram) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcGetCUBIN) \
  X(nvrtcGetCUBINSize) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetPTX) \
  X(nvrtcGetPTXSize) X(nvrtcGetProgramLog) X(nvrtcGetProgramLogSize) X(nvrtcGetSupportedArchs) \
  X(nvrtcVersion)
// clang-format on

struct Nvrtc {
  Nvrtc() {
    const Library library({"NVRTC, of the package nvidia-cuda-nvrtc,",
                           "PLAIT_CUDA_NVRTC",
                           driver().releases_of("libnvrtc.so"),
                           {"cu13", "cuda_nvrtc"}});
    PLAIT_NVRTC_FUNCTIONS(PLAIT_CUDA_FIND)
    check(nvrtcVersion(&major, &minor));
    // It opens this by its bare name, and so would not find it in a wheel.
    const std::filesystem::path path = library.path();
    dlopen((path.parent_path() / cat("libnvrtc-builtins.so.", major, '.', minor)).c_str(),
           RTLD_NOW | RTLD_LOCAL);
    // Its version leaves out the patch, and it may have no build ID.
    std::error_code ignored;
    identity = cat(major, '.', minor, ' ', std::filesystem::file_size(path, ignored), ' ',
                   build_id(reinterpret_cast<void*>(nvrtcCompileProgram)));
  }

  void check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return;
    fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorKind::kMemory : ErrorKind::kDevice,
         "NVRTC failed: ", nvrtcGetErrorString(result));
  }

  std::string text_of(nvrtcProgram program, nvrtcResult (*measure)(nvrtcProgram, size_t*),
                      nvrtcResult (*fetch)(nvrtcProgram, char*)) const {
    size_t size = 0;
    check(measure(program, &size));
    std::string text(size, '\0');
    check(fetch(program, text.data()));
    return text;
  }

  PLAIT_NVRTC_FUNCTIONS(PLAIT_CUDA_DECLARE)
  int major = 0, minor = 0;
  std::string identity;
};

const Nvrtc& nvrtc() {
  static const Nvrtc& the_nvrtc = *new Nvrtc;
  return the_nvrtc;
}

}  // namespace

Compiler::Compiler(int architecture) {
  const Nvrtc& api = nvrtc();
  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  api.check(api.nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int target) { return target > architecture; });
  if (known.empty()) {
    fail(ErrorKind::kDevice, description(), " no longer compiles for sm_", architecture,
         ": install an older release");
  }
  const int target = std::ranges::max(known);
  gives_ptx_ = target != architecture;
  // A multiply and an add fuse only where the source asks.
  options_ = {cat("--gpu-architecture=", gives_ptx_ ? "compute_" : "sm_", target), "--std=c++17",
              "--fmad=false", "--disable-warnings"};
  // It leaves out declarations that take a fifth of a small kernel's time.
  if (std::pair(api.major, api.minor) >= std::pair(12, 4)) options_.emplace_back("--minimal");
}

std::string Compiler::description() const {
  return cat("NVRTC ", nvrtc().major, '.', nvrtc().minor);
}

std::string Compiler::compile(const std::string& source) const {
  const Nvrtc& api = nvrtc();
  // The source is all of Plait that the result depends on, so any release may use the entry.
  const std::string key = cat("cuda NVRTC ", api.identity, ' ', join(options_, " "), '\n', source);
  if (std::optional<std::string> known = cache_get(key)) return *std::move(known);

  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(
      &program, source.c_str(), cat(cache_entry_name(source), ".cu").c_str(), 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  std::vector<const char*> options;
  options.reserve(options_.size());
  for (const std::string& option : options_) options.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result == NVRTC_ERROR_COMPILATION) {
    fail(ErrorKind::kInternal, "a kernel does not compile (PLAIT_DUMP_KERNELS=DIR keeps it): ",
         api.text_of(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  }
  api.check(result);
  std::string image = gives_ptx_ ? api.text_of(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                                 : api.text_of(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  cache_put(key, image);
  return image;
}

}  // namespace plait::cuda
