// The cuda device: cuBLASLt and cuDNN for what they claim, and generated code for the rest.
#include "plait/devices/device.h"

#include <algorithm>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/thread_pool.h"
#include "plait/devices/common/variant.h"
#include "plait/devices/cuda/backed.h"
#include "plait/devices/cuda/generated.h"
#include "plait/devices/export_device.h"

namespace plait::cuda {
namespace {

using common::device_address;

constexpr uint32_t kGenerated = 1, kNoGraphs = 2;

Costs costs_of(const Adapter& adapter) {
  // A multiprocessor has at least 64 lanes, each with a multiply-add in a cycle of under a
  // nanosecond.
  constexpr double kOperationsOfMultiprocessor = 2e11;
  return {.operations_per_second = kOperationsOfMultiprocessor * adapter.multiprocessors,
          .bytes_per_second = adapter.bytes_per_second,
          .launch_seconds = 3e-6,
          .transfer_bytes_per_second = 1e10,
          .transfer_seconds = 1e-5};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const Adapter& adapter, const common::Variant& variant, const std::string& others)
      : resources_(adapter, !variant.has(kNoGraphs)),
        libraries_(resources_, !variant.has(kGenerated)),
        info_{.description =
                  cat(adapter.name, ", sm_", adapter.architecture, ", ",
                      format_bytes(static_cast<int64_t>(adapter.bytes)), "; a driver for CUDA ",
                      driver().version / 1000, '.', driver().version % 1000 / 10, "; ",
                      resources_.compiler.description(), "; ", libraries_.description(),
                      variant.remark(), others),
              .host_memory = false,
              .processor = {.gpu = resources_.gpu},
              .costs = costs_of(adapter),
              .most_allocation_bytes = static_cast<int64_t>(adapter.bytes)} {}

  const DeviceInfo& info() const override { return info_; }
  Claim claim(const Graph& region) const override { return libraries_.claim(region); }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int threads) const override {
    resources_.context.require_working();
    std::vector<std::unique_ptr<CompiledKernel>> kernels(sources.size());
    parallel_for(std::clamp(threads, 1, available_threads()), std::ssize(sources),
                 [&](int64_t position, int /*worker*/) {
                   const KernelSource& source = sources[position];
                   if (source.backed) {
                     kernels[position] = compile_backed(resources_, libraries_, source);
                     return;
                   }
                   auto kernel = std::make_unique<Generated>(resources_, *source.loops);
                   if (source.loops->size_count == 0) kernel->build();
                   kernels[position] = std::move(kernel);
                 });
    return kernels;
  }

  std::shared_ptr<Storage> allocate(size_t bytes) const override {
    const auto allocation = std::make_shared<Allocation>(resources_, bytes);
    return Storage::borrow(as_pointer(allocation->address()), bytes, allocation, /*writable=*/true,
                           "cuda");
  }

  void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
            size_t bytes) const override {
    if (bytes == 0) return;
    Stream& stream = resources_.stream();
    switch (direction) {
      case CopyDirection::kToDevice:
        return stream.upload(device_address(to), address_of(from), bytes);
      case CopyDirection::kToHost:
        return stream.download(address_of(to), device_address(from), bytes);
      case CopyDirection::kWithinDevice:
        return stream.copy(device_address(to), device_address(from), bytes);
    }
  }

  void fill(const PlaitBufferView& to, size_t bytes, std::byte value) const override {
    if (bytes > 0) resources_.stream().fill(device_address(to), bytes, value);
  }

  void flush() const override { resources_.stream().flush(); }
  void synchronize() const override {
    if (Stream* stream = resources_.find_stream()) stream->synchronize();
  }

  int64_t receiving_stream() const override { return resources_.exchange.receiving_stream(); }
  void receive(const PlaitBufferView& memory, size_t bytes) const override {
    resources_.exchange.receive(device_address(memory), bytes);
  }
  void lend(const PlaitBufferView& memory, int64_t stream) const override {
    resources_.stream().synchronize();
    resources_.pool.note_lent(device_address(memory));
    resources_.exchange.lend(stream);
  }

 private:
  mutable Resources resources_;
  mutable Libraries libraries_;
  DeviceInfo info_;
};

std::string list_of(const std::vector<Adapter>& adapters, size_t first) {
  return join(std::span(adapters).subspan(first), ", ", [](const Adapter& adapter) {
    return cat("cuda:", adapter.ordinal, " (", adapter.name,
               adapter.lacking.empty() ? "" : "; unusable, since ", adapter.lacking, ")");
  });
}

std::unique_ptr<Device> open_cuda(const std::string& text) {
  const common::Variant variant("cuda", {{"generated", kGenerated}, {"no-graphs", kNoGraphs}},
                                text);
  if (variant.name() != text) return same_as(variant);
  const std::vector<Adapter> adapters = find_adapters();
  if (adapters.empty()) fail(ErrorKind::kDevice, "NVIDIA's driver finds no GPU");
  const size_t number = variant.number();
  if (number >= adapters.size() || !adapters[number].lacking.empty()) {
    fail(ErrorKind::kDevice, "there is no ", number < adapters.size() ? "usable " : "",
         "CUDA device ", number, "; CUDA has ", list_of(adapters, 0));
  }
  // This is where `plait devices` shows the rest.
  const bool lists_others = text.empty() && adapters.size() > 1;
  return std::make_unique<CudaDevice>(adapters[number], variant,
                                      lists_others ? "; also " + list_of(adapters, 1) : "");
}

}  // namespace
}  // namespace plait::cuda

extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
  return plait::export_device<plait::cuda::open_cuda>(host);
}
