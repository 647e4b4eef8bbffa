// NVIDIA's driver, and a GPU's primary context, which PyTorch and CuPy use too.
#pragma once

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "plait/devices/cuda/library.h"

namespace plait::cuda {

// clang-format off
#define PLAIT_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent) X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuCtxSynchronize) X(cuDeviceGet) \
  X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) \
  X(cuDeviceTotalMem) X(cuDriverGetVersion) X(cuEventCreate) X(cuEventQuery) X(cuEventRecord) \
  X(cuEventSynchronize) X(cuGetErrorName) X(cuGetErrorString) X(cuGraphDestroy) \
  X(cuGraphExecDestroy) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuInit) \
  X(cuLaunchKernel) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemcpyDtoDAsync) \
  X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuMemsetD8Async) X(cuModuleGetFunction) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuPointerGetAttribute) X(cuStreamBeginCapture) \
  X(cuStreamCreate) X(cuStreamEndCapture) X(cuStreamQuery) X(cuStreamSynchronize) \
  X(cuStreamWaitEvent)
// clang-format on

struct Driver {
  Driver();

  // The major releases of CUDA whose libraries it can run, the latest first.
  std::vector<std::string> releases_of(std::string_view file) const;

  PLAIT_CUDA_DRIVER_FUNCTIONS(PLAIT_CUDA_DECLARE)
  int version = 0;  // 13000 for CUDA 13.0.
};

// Started on first use. Throws `kDevice` if there is none, or it finds no GPU.
const Driver& driver();

struct Adapter {
  int ordinal;
  CUdevice device;
  std::string name;
  int architecture;  // 90 for compute capability 9.0.
  int multiprocessors, threads_in_multiprocessor;
  size_t bytes;
  double bytes_per_second;
  std::string lacking;  // Why Plait cannot use it, or "".
};

std::vector<Adapter> find_adapters();

// Thread-safe.
class Context {
 public:
  // Makes it the thread's context for a while. What was current before is so again afterwards.
  class Current {
   public:
    explicit Current(Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    bool pushed_ = false;
  };

  explicit Context(Adapter adapter) : adapter_(std::move(adapter)) {}

  const Adapter& adapter() const { return adapter_; }

  // Throws `kMemory` or `kDevice` unless `result` is a success. `action` is such as "launch a
  // kernel".
  void check(CUresult result, std::string_view action);
  // Throws `kDevice` after a fork, after an error that spoils the context, and while work that was
  // abandoned still runs.
  void require_working();
  // Throws `kDevice` for a library's failure on `stream`, which a spoilt context may be behind.
  [[noreturn]] void blame(CUstream stream, const std::string& failure);
  bool is_lost() const { return lost_by_ != CUDA_SUCCESS; }
  void abandon(CUstream stream) { abandoned_ = stream; }

  // For a destructor: calls `release` in the context, unless the driver is past being called.
  template <typename Release>
  void release(const Release& release) noexcept {
    try {
      const Current current(*this);
      release();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the resource goes with the context.
    }
  }

  // Both last as long as the process. A stream does not wait for the default one.
  CUstream make_stream();
  CUevent make_event();
  // So does this memory of the host's, which the device reaches at the same address.
  std::byte* allocate_pinned(size_t bytes);

  // Waits for the work of every library. That would spoil a capture, which must hold `capturing`
  // meanwhile. False if it fails, as it does during another library's.
  bool synchronize() noexcept;
  std::shared_mutex& capturing() { return capturing_; }

 private:
  Adapter adapter_;
  // It is retained only when needed, since it takes time and the device's memory.
  std::once_flag retained_;
  CUcontext handle_ = nullptr;
  std::atomic<CUresult> lost_by_ = CUDA_SUCCESS;
  std::atomic<CUstream> abandoned_ = nullptr;
  std::shared_mutex capturing_;
};

}  // namespace plait::cuda
