#include "plait/devices/cuda/driver.h"

#include <algorithm>
#include <array>

#include "plait/core/error.h"
#include "plait/devices/common/liveness.h"

namespace plait::cuda {
namespace {

constexpr int kOldestRelease = 12, kLatestRelease = 13;
// Before it, the threads of a warp cannot wait for each other.
constexpr int kOldestArchitecture = 70;

// After one of these, every call in the context fails until the process ends.
constexpr std::array kSticky = {CUDA_ERROR_ECC_UNCORRECTABLE,
                                CUDA_ERROR_NVLINK_UNCORRECTABLE,
                                CUDA_ERROR_CONTAINED,
                                CUDA_ERROR_ILLEGAL_ADDRESS,
                                CUDA_ERROR_LAUNCH_TIMEOUT,
                                CUDA_ERROR_ASSERT,
                                CUDA_ERROR_HARDWARE_STACK_ERROR,
                                CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                CUDA_ERROR_MISALIGNED_ADDRESS,
                                CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                CUDA_ERROR_INVALID_PC,
                                CUDA_ERROR_LAUNCH_FAILED,
                                CUDA_ERROR_TENSOR_MEMORY_LEAK,
                                CUDA_ERROR_MPS_CLIENT_TERMINATED,
                                CUDA_ERROR_EXTERNAL_DEVICE};

std::string describe(const Driver& api, CUresult result) {
  const char *name = nullptr, *text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return cat("CUDA's error ", static_cast<int>(result));
  return cat(text, " (", name, ")");
}

void check(const Driver& api, CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::kMemory : ErrorKind::kDevice, "cannot ",
       action, ": ", describe(api, result));
}

Adapter describe_adapter(int ordinal) {
  const Driver& api = driver();
  const auto ask = [&](CUresult result) { check(api, result, "describe a GPU"); };
  Adapter adapter{.ordinal = ordinal};
  ask(api.cuDeviceGet(&adapter.device, ordinal));
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    ask(api.cuDeviceGetAttribute(&value, which, adapter.device));
    return value;
  };
  std::array<char, 256> name{};
  ask(api.cuDeviceGetName(name.data(), name.size() - 1, adapter.device));
  ask(api.cuDeviceTotalMem(&adapter.bytes, adapter.device));
  adapter.name = name.data();
  adapter.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  adapter.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  adapter.threads_in_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  // The clock is in kilohertz, and each cycle has two transfers.
  adapter.bytes_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                             attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (adapter.architecture < kOldestArchitecture) {
    adapter.lacking = "its compute capability is below 7.0";
  } else if (attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) == 0) {
    adapter.lacking = "it has no unified addressing";
  }
  return adapter;
}

}  // namespace

Driver::Driver() {
  const Library library({"NVIDIA's driver", "PLAIT_CUDA_DRIVER", {"libcuda.so.1"}});
  PLAIT_CUDA_FIND(cuDriverGetVersion)
  if (cuDriverGetVersion(&version) == CUDA_SUCCESS && version < 1000 * kOldestRelease) {
    fail(ErrorKind::kDevice, "NVIDIA's driver is for CUDA ", version / 1000, ".",
         version % 1000 / 10, ", but Plait needs one for ", kOldestRelease, " or later");
  }
  PLAIT_CUDA_DRIVER_FUNCTIONS(PLAIT_CUDA_FIND)
  const CUresult result = cuInit(0);
  if (result == CUDA_ERROR_STUB_LIBRARY)
    fail(ErrorKind::kDevice, quote(library.path()),
         " is a toolkit's stub, and not NVIDIA's driver");
  check(*this, result, "start CUDA");
  common::watch_driver();
}

std::vector<std::string> Driver::releases_of(std::string_view file) const {
  std::vector<std::string> files;
  for (int release = std::min(version / 1000, kLatestRelease); release >= kOldestRelease; --release)
    files.push_back(cat(file, '.', release));
  return files;
}

const Driver& driver() {
  static const Driver the_driver;
  return the_driver;
}

std::vector<Adapter> find_adapters() {
  common::require_live_driver("CUDA");
  int count = 0;
  check(driver(), driver().cuDeviceGetCount(&count), "count the GPUs");
  std::vector<Adapter> adapters;
  adapters.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) adapters.push_back(describe_adapter(ordinal));
  return adapters;
}

Context::Current::Current(Context& context) {
  common::require_live_driver("CUDA");
  std::call_once(context.retained_, [&] {
    context.check(driver().cuDevicePrimaryCtxRetain(&context.handle_, context.adapter_.device),
                  "make a context");
  });
  CUcontext present = nullptr;
  context.check(driver().cuCtxGetCurrent(&present), "find the thread's context");
  if (present == context.handle_) return;
  context.check(driver().cuCtxPushCurrent(context.handle_), "enter the context");
  pushed_ = true;
}

Context::Current::~Current() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

void Context::check(CUresult result, std::string_view action) {
  if (std::ranges::count(kSticky, result) > 0) {
    lost_by_ = result;
    require_working();
  }
  cuda::check(driver(), result, action);
}

void Context::require_working() {
  common::require_live_driver("CUDA");
  if (is_lost()) {
    fail(ErrorKind::kDevice,
         "the GPU is lost to this process, with all that it held: a kernel, of "
         "Plait's or another library's, met ",
         describe(driver(), lost_by_));
  }
  if (CUstream stream = abandoned_) {
    const Current current(*this);
    if (driver().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
      fail(ErrorKind::kDevice, "the GPU still runs a kernel that did not end when it was told to");
    abandoned_ = nullptr;
  }
}

void Context::blame(CUstream stream, const std::string& failure) {
  if (const CUresult state = driver().cuStreamQuery(stream); std::ranges::count(kSticky, state) > 0)
    lost_by_ = state;
  require_working();
  fail(ErrorKind::kDevice, failure, "; the device cuda:generated does without that library");
}

CUstream Context::make_stream() {
  const Current current(*this);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
  return stream;
}

CUevent Context::make_event() {
  const Current current(*this);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
  return event;
}

std::byte* Context::allocate_pinned(size_t bytes) {
  const Current current(*this);
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        "pin the host's memory");
  return static_cast<std::byte*>(memory);
}

bool Context::synchronize() noexcept {
  const std::unique_lock lock(capturing_);
  bool is_idle = false;
  release([&] {
    check(driver().cuCtxSynchronize(), "wait for the GPU");
    is_idle = true;
  });
  return is_idle;
}

}  // namespace plait::cuda
