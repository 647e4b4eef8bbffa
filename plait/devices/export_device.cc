#include "plait/devices/export_device.h"

#include <utility>
#include <vector>

#include "plait/devices/host.h"

namespace plait::internal {
namespace {

// Each handle is the address of the C++ object.
const Device& object(PlaitDevice* device) { return *reinterpret_cast<Device*>(device); }
CompiledKernel* object(PlaitKernel* kernel) { return reinterpret_cast<CompiledKernel*>(kernel); }
PreparedKernel* object(PlaitPrepared* kernel) { return reinterpret_cast<PreparedKernel*>(kernel); }

PlaitStatus describe(PlaitDevice* device, PlaitDeviceInfo* result) {
  return catch_errors([&] {
    const DeviceInfo& info = object(device).info();
    result->description = info.description.c_str();
    result->device_memory = !info.host_memory;
    result->literal = info.literal;
    result->vector_bytes = info.processor.vector_bytes;
    result->vector_registers = info.processor.vector_registers;
    result->cache_bytes = info.processor.cache_bytes;
    if (const std::optional<Gpu>& gpu = info.processor.gpu) {
      // It must outlive this call.
      thread_local PlaitGpuInfo answer;
      answer = {.struct_size = sizeof(answer),
                .most_threads = gpu->most_threads,
                .subgroup_threads = gpu->subgroup_threads,
                .group_bytes = gpu->group_bytes,
                .busy_threads = gpu->busy_threads,
                .emulated = gpu->emulated,
                .float64 = gpu->float64,
                .matrix = {gpu->matrix[0], gpu->matrix[1], gpu->matrix[2]},
                .matrix_bfloat16 = gpu->matrix_bfloat16};
      result->gpu = &answer;
    }
    if (info.same_as) result->same_as = info.same_as->c_str();
    result->operations_per_second = info.costs.operations_per_second;
    result->bytes_per_second = info.costs.bytes_per_second;
    result->launch_seconds = info.costs.launch_seconds;
    result->transfer_bytes_per_second = info.costs.transfer_bytes_per_second;
    result->transfer_seconds = info.costs.transfer_seconds;
    result->most_allocation_bytes = info.most_allocation_bytes;
  });
}

PlaitStatus claim(PlaitDevice* device, const PlaitRegion* region, PlaitClaim* result) {
  return catch_errors([&] {
    // The reason must outlive this call.
    thread_local Claim answer;
    answer = object(device).claim(*from_handle(region));
    result->kind = static_cast<int32_t>(answer.kind);
    result->channels_last = answer.channels_last;
    result->reusable_input = answer.reusable_input;
    result->reason = answer.reason.c_str();
    result->choice = answer.choice.c_str();
    result->backed = answer.backed;
  });
}

PlaitStatus compile(PlaitDevice* device, const PlaitKernelSource* const* given, size_t count,
                    int32_t threads, PlaitKernel** kernels) {
  return catch_errors([&] {
    std::vector<KernelSource> sources;
    for (const PlaitKernelSource* source : std::span(given, count)) {
      sources.push_back({from_handle(source->region), from_handle(source->loops),
                         static_cast<Precision>(source->precision), source->backed != 0});
    }
    auto compiled = object(device).compile(sources, threads);
    PLAIT_CHECK(compiled.size() == count);
    for (size_t i = 0; i < count; ++i) {
      kernels[i] = reinterpret_cast<PlaitKernel*>(compiled[i].release());
    }
  });
}

PlaitStatus prepare(PlaitKernel* kernel, const int64_t* sizes, size_t size_count, int32_t threads,
                    PlaitPrepared** result, size_t* workspace_bytes) {
  return catch_errors([&] {
    auto prepared = object(kernel)->prepare({sizes, size_count}, threads);
    *workspace_bytes = prepared->workspace_bytes();
    *result = reinterpret_cast<PlaitPrepared*>(prepared.release());
  });
}

PlaitStatus launch(PlaitPrepared* prepared, const PlaitLaunch* arguments) {
  return catch_errors([&] { object(prepared)->launch(*arguments); });
}

PlaitStatus allocate(PlaitDevice* device, size_t bytes, void** buffer,
                     PlaitAllocation** allocation) {
  return catch_errors([&] {
    auto* storage = new std::shared_ptr<Storage>(object(device).allocate(bytes));
    *buffer = (*storage)->data();
    *allocation = reinterpret_cast<PlaitAllocation*>(storage);
  });
}

void free_allocation(PlaitDevice* /*device*/, PlaitAllocation* allocation) {
  delete reinterpret_cast<std::shared_ptr<Storage>*>(allocation);
}

PlaitStatus copy(PlaitDevice* device, void* /*stream*/, int32_t direction,
                 const PlaitBufferView* to, const PlaitBufferView* from, size_t bytes) {
  return catch_errors(
      [&] { object(device).copy(static_cast<CopyDirection>(direction), *to, *from, bytes); });
}

PlaitStatus synchronize(PlaitDevice* device, void* /*stream*/) {
  return catch_errors([&] { object(device).synchronize(); });
}

PlaitStatus flush(PlaitDevice* device, void* /*stream*/) {
  return catch_errors([&] { object(device).flush(); });
}

PlaitStatus fill(PlaitDevice* device, void* /*stream*/, const PlaitBufferView* to, size_t bytes,
                 uint8_t value) {
  return catch_errors([&] { object(device).fill(*to, bytes, std::byte{value}); });
}

const char* method(PlaitPrepared* prepared) {
  // It must outlive this call.
  thread_local std::string answer;
  const PlaitStatus status = catch_errors([&] { answer = object(prepared)->method(); });
  return status == PLAIT_OK ? answer.c_str() : nullptr;
}

PlaitStatus receiving_stream(PlaitDevice* device, int64_t* stream) {
  return catch_errors([&] { *stream = object(device).receiving_stream(); });
}

PlaitStatus receive(PlaitDevice* device, const PlaitBufferView* memory, size_t bytes) {
  return catch_errors([&] { object(device).receive(*memory, bytes); });
}

PlaitStatus lend(PlaitDevice* device, const PlaitBufferView* memory, int64_t stream) {
  return catch_errors([&] { object(device).lend(*memory, stream); });
}

}  // namespace

PlaitStatus open_exported(DeviceOpener open, const char* variant, PlaitDevice** device) noexcept {
  return catch_errors([&] { *device = reinterpret_cast<PlaitDevice*>(open(variant).release()); });
}

const PlaitPlugin* complete_table(const PlaitHost* host, PlaitPlugin& table) noexcept {
  if (host != &host_table()) {
    host->set_error(PLAIT_ERROR_DEVICE, "it belongs to another copy of libplait.so");
    return nullptr;
  }
  table = {
      .struct_size = sizeof(PlaitPlugin),
      .abi_version = PLAIT_ABI_VERSION,
      .open = table.open,
      .describe = describe,
      .claim = claim,
      .compile = compile,
      .prepare = prepare,
      .launch = launch,
      .release_prepared = [](PlaitPrepared* prepared) { delete object(prepared); },
      .release_kernel = [](PlaitKernel* kernel) { delete object(kernel); },
      .allocate = allocate,
      .free = free_allocation,
      .copy = copy,
      .synchronize = synchronize,
      .flush = flush,
      .fill = fill,
      .method = method,
      .receiving_stream = receiving_stream,
      .receive = receive,
      .lend = lend,
  };
  return &table;
}

}  // namespace plait::internal
