// Devices, contexts, and what tests may ask of the stand-in.
#include "tests/devices/stand_in/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <sstream>

namespace stand_in {
namespace {

constexpr int kMisuseStatus = 70;

struct Calls {
  int64_t count = 0;
  int failure = 0;
};

std::mutex calls_mutex;
Calls& calls_of(std::string_view function) {
  static auto& calls = *new std::map<std::string, Calls, std::less<>>;
  const auto found = calls.find(function);
  return found != calls.end() ? found->second : calls[std::string(function)];
}

// Plain data, since threads use CUDA in their last destructors.
thread_local std::array<Gpu*, 16> contexts;
thread_local size_t context_count = 0;

}  // namespace

void misuse(std::string_view what) {
  std::fprintf(stderr, "the stand-in for CUDA: %.*s\n", static_cast<int>(what.size()), what.data());
  std::fflush(nullptr);
  if (setting("ABORT") == "1") std::abort();
  _exit(kMisuseStatus);
}

std::string setting(std::string_view name, std::string_view unset) {
  const char* value = std::getenv(("STAND_IN_" + std::string(name)).c_str());
  return std::string(value != nullptr ? value : unset);
}

int note_call(std::string_view function) {
  const std::lock_guard lock(calls_mutex);
  Calls& calls = calls_of(function);
  ++calls.count;
  return std::exchange(calls.failure, 0);
}

std::deque<Gpu>& gpus() {
  static std::deque<Gpu>& all = []() -> std::deque<Gpu>& {
    auto& made = *new std::deque<Gpu>;
    std::istringstream architectures(setting("GPUS", "90 80"));
    for (int architecture = 0; architectures >> architecture;) {
      Gpu& gpu = made.emplace_back();
      gpu.ordinal = static_cast<int>(made.size()) - 1;
      gpu.architecture = architecture;
      gpu.bytes = std::stoull(setting("MEBIBYTES", "6144")) << 20;
      gpu.new_stream();
    }
    return made;
  }();
  return all;
}

Gpu& current_gpu() {
  expect(context_count > 0, "a call needs a context, and the thread has none");
  return *contexts[context_count - 1];
}

CUresult enter(std::string_view function) {
  Gpu& gpu = current_gpu();
  const auto failure = static_cast<CUresult>(note_call(function));
  if (failure >= CUDA_ERROR_ILLEGAL_ADDRESS && failure <= CUDA_ERROR_LAUNCH_FAILED)
    gpu.sticky = failure;
  return failure != CUDA_SUCCESS ? failure : gpu.sticky.load();
}

}  // namespace stand_in

using stand_in::gpus;

extern "C" {

// How often a function has been called. Its name is as exported, such as "cuMemAlloc_v2".
int64_t stand_in_calls(const char* function) {
  const std::lock_guard lock(stand_in::calls_mutex);
  return stand_in::calls_of(function).count;
}

// Has its next call fail. A kernel's fault then sticks to the context.
void stand_in_fail(const char* function, int status) {
  const std::lock_guard lock(stand_in::calls_mutex);
  stand_in::calls_of(function).failure = status;
}

CUresult cuInit(unsigned flags) {
  stand_in::expect(flags == 0, "cuInit takes no flags");
  return gpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = std::stoi(stand_in::setting("DRIVER_VERSION", "13000"));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  static const std::map<CUresult, const char*> kNames = {
      {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
      {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
      {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
      {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"}};
  *name = kNames.contains(error) ? kNames.at(error) : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "an error of the stand-in's";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = gpus().at(ordinal).ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "Stand-in GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = gpus().at(device).bytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const int architecture = gpus().at(device).architecture;
  // With few multiprocessors, small tests reach the methods for large sizes too.
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
       std::stoi(stand_in::setting("MULTIPROCESSORS", "8"))},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2'619'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1}};
  stand_in::expect(values.contains(which), "it does not know a device's attribute");
  *value = values.at(which);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&gpus().at(device));
  return static_cast<CUresult>(stand_in::note_call(__func__));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = stand_in::context_count == 0 ? nullptr
                                          : reinterpret_cast<CUcontext>(&stand_in::current_gpu());
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  stand_in::contexts.at(stand_in::context_count++) = reinterpret_cast<stand_in::Gpu*>(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&stand_in::current_gpu());
  --stand_in::context_count;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  STAND_IN_ENTER();
  stand_in::Gpu& gpu = stand_in::current_gpu();
  stand_in::expect(gpu.captures == 0, "a context is waited for while one of its streams captures");
  gpu.run_all();
  return CUDA_SUCCESS;
}

}  // extern "C"
