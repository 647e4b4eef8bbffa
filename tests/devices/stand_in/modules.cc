// Modules and launches.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "tests/devices/stand_in/blocks.h"
#include "tests/devices/stand_in/image.h"
#include "tests/devices/stand_in/machine.h"
#include "tests/devices/stand_in/numbers.h"

namespace stand_in {
namespace {

// Never destroyed, so that a launch which outlives it is noticed. It has one function.
struct Module {
  Gpu& gpu;
  void* library = nullptr;  // Null if it was never built for the host.
  const Kernel* kernel = nullptr;
  bool is_loaded = true;
  std::mutex mutex{};  // Its shared memory and indices serve one block at a time.
};

// The loader takes a path that it has seen for the library that it has, so none is used twice.
void* open_object(const char* bytes, size_t size) {
  static std::atomic<int> count = 0;
  const std::string path =
      std::filesystem::temp_directory_path() /
      ("stand-in-" + std::to_string(getpid()) + "-" + std::to_string(++count) + ".so");
  std::ofstream(path, std::ios::binary).write(bytes, static_cast<std::streamsize>(size));
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) misuse(dlerror());
  std::filesystem::remove(path);
  return library;
}

void launch(Module& module, std::vector<uint64_t> words, unsigned blocks, unsigned threads) {
  const std::lock_guard lock(module.mutex);
  expect(module.is_loaded, "a kernel runs whose module has been unloaded");
  // A pointer that the device could not follow becomes null, and so faults if it is used.
  for (size_t i = 0; i < words.size(); ++i) {
    if (module.kernel->parameters[i] == 'p')
      words[i] = reinterpret_cast<uintptr_t>(find_memory(module.gpu, words[i], 0));
  }
  run_grid(*module.kernel, words.data(), blocks, threads);
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* bytes) {
  STAND_IN_ENTER();
  const auto image = bytes_as<Image>(bytes);
  if (image.mark != Image::kMark) return CUDA_ERROR_INVALID_IMAGE;
  Gpu& gpu = current_gpu();
  if (image.architecture > gpu.architecture ||
      (image.is_ptx == 0 && image.architecture / 10 != gpu.architecture / 10))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (setting("LOADS_WAIT") == "1") gpu.run_all();
  void* library = image.bytes == 0
                      ? nullptr
                      : open_object(static_cast<const char*>(bytes) + sizeof(image), image.bytes);
  *module = reinterpret_cast<CUmodule>(new Module{gpu, library});
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  STAND_IN_ENTER();
  auto& module = *reinterpret_cast<Module*>(handle);
  *function = reinterpret_cast<CUfunction>(handle);
  if (module.library == nullptr) return CUDA_SUCCESS;
  module.kernel =
      static_cast<const Kernel*>(dlsym(module.library, ("stand_in_" + std::string(name)).c_str()));
  return module.kernel != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule handle) {
  STAND_IN_ENTER();
  auto& module = *reinterpret_cast<Module*>(handle);
  expect(&module.gpu == &current_gpu(), "a module is unloaded in another context");
  const std::lock_guard lock(module.mutex);
  module.is_loaded = false;
  if (module.library != nullptr) dlclose(module.library);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  STAND_IN_ENTER();
  auto& module = *reinterpret_cast<Module*>(function);
  expect(&module.gpu == &current_gpu() && module.is_loaded,
         "a kernel is not loaded in the current context");
  expect(grid_y * grid_z * block_y * block_z == 1 && shared_bytes == 0 && extra == nullptr,
         "it has only one axis, and static shared memory");
  if (module.kernel == nullptr) {
    expect(setting("IDLE") == "1", "a cache holds a kernel that was compiled with STAND_IN_IDLE");
    return CUDA_SUCCESS;
  }
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > module.kernel->most_threads)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<uint64_t> words(std::strlen(module.kernel->parameters));
  for (size_t i = 0; i < words.size(); ++i) words[i] = bytes_as<uint64_t>(parameters[i]);
  stream_of(stream).add([=, &module] { launch(module, words, blocks, threads); });
  return CUDA_SUCCESS;
}

}  // extern "C"

}  // namespace stand_in
