#include "plait/devices/plugin_device.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "plait/devices/host.h"

namespace plait {
namespace {

static_assert(static_cast<int>(Claim::Kind::kNone) == PLAIT_CLAIM_NONE &&
              static_cast<int>(Claim::Kind::kGenerated) == PLAIT_CLAIM_GENERATED &&
              static_cast<int>(Claim::Kind::kLibrary) == PLAIT_CLAIM_LIBRARY);
static_assert(static_cast<int>(CopyDirection::kToDevice) == PLAIT_COPY_TO_DEVICE &&
              static_cast<int>(CopyDirection::kToHost) == PLAIT_COPY_TO_HOST &&
              static_cast<int>(CopyDirection::kWithinDevice) == PLAIT_COPY_WITHIN_DEVICE);
static_assert(static_cast<int>(Precision::kFull) == PLAIT_PRECISION_FULL &&
              static_cast<int>(Precision::kTf32) == PLAIT_PRECISION_TF32);

// A plugin's table at this release's length, in which a function that the plugin lacks is null.
struct Table : PlaitPlugin {
  Table(const PlaitPlugin& plugin, const std::string& name)
      : PlaitPlugin{}, context(cat("device ", quote(name))) {
    const size_t whole_fields = plugin.struct_size / sizeof(void*) * sizeof(void*);
    std::memcpy(static_cast<PlaitPlugin*>(this), &plugin,
                std::min(whole_fields, sizeof(PlaitPlugin)));
  }

  void check(PlaitStatus status) const {
    if (status != PLAIT_OK) [[unlikely]]
      throw_status(status, context);
  }

  void require(bool present, const char* function) const {
    if (!present) fail(ErrorKind::kDevice, context, ": its table lacks the function ", function);
  }

  std::string context;
};

class PluginPrepared final : public PreparedKernel {
 public:
  PluginPrepared(const Table& table, PlaitKernel* kernel, std::span<const int64_t> sizes,
                 int threads)
      : table_(table), launch_(table.launch) {
    table.check(
        table.prepare(kernel, sizes.data(), sizes.size(), threads, &handle_, &workspace_bytes_));
  }
  ~PluginPrepared() override { table_.release_prepared(handle_); }

  size_t workspace_bytes() const override { return workspace_bytes_; }
  void launch(const PlaitLaunch& launch) const override { table_.check(launch_(handle_, &launch)); }
  std::string method() const override {
    const char* text = table_.method != nullptr ? table_.method(handle_) : nullptr;
    return text != nullptr ? text : "";
  }

 private:
  const Table& table_;
  decltype(PlaitPlugin::launch) launch_;
  PlaitPrepared* handle_ = nullptr;
  size_t workspace_bytes_ = 0;
};

class PluginKernel final : public CompiledKernel {
 public:
  PluginKernel(const Table& table, PlaitKernel* handle) : table_(table), handle_(handle) {}
  ~PluginKernel() override { table_.release_kernel(handle_); }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override {
    return std::make_unique<PluginPrepared>(table_, handle_, sizes, threads);
  }

 private:
  const Table& table_;
  PlaitKernel* handle_;
};

Processor processor_of(const PlaitDeviceInfo& info) {
  Processor processor{.vector_bytes = info.vector_bytes};
  if (info.vector_registers > 0) processor.vector_registers = info.vector_registers;
  if (info.cache_bytes > 0) processor.cache_bytes = info.cache_bytes;
  if (const PlaitGpuInfo* gpu = info.gpu) {
    processor.gpu = {.most_threads = gpu->most_threads,
                     .group_bytes = gpu->group_bytes,
                     .subgroup_threads = gpu->subgroup_threads,
                     .busy_threads = gpu->busy_threads,
                     .emulated = gpu->emulated != 0,
                     .float64 = gpu->float64 != 0,
                     .matrix = std::to_array(gpu->matrix),
                     .matrix_bfloat16 = PLAIT_HAS_FIELD(PlaitGpuInfo, gpu, matrix_bfloat16) &&
                                        gpu->matrix_bfloat16 != 0};
  }
  return processor;
}

Costs costs_of(const PlaitDeviceInfo& info) {
  Costs costs;
  const auto take = [](double& cost, double stated) {
    if (stated > 0) cost = stated;
  };
  take(costs.operations_per_second, info.operations_per_second);
  take(costs.bytes_per_second, info.bytes_per_second);
  take(costs.launch_seconds, info.launch_seconds);
  take(costs.transfer_bytes_per_second, info.transfer_bytes_per_second);
  take(costs.transfer_seconds, info.transfer_seconds);
  return costs;
}

bool is_usable(const PlaitGpuInfo& gpu) {
  return PLAIT_HAS_FIELD(PlaitGpuInfo, &gpu, matrix) && gpu.most_threads > 0 &&
         std::has_single_bit(static_cast<uint32_t>(gpu.most_threads)) && gpu.group_bytes > 0 &&
         gpu.subgroup_threads > 0 && gpu.busy_threads > 0;
}

class PluginDevice final : public Device {
 public:
  PluginDevice(const PlaitPlugin& plugin, const std::string& name, const std::string& variant)
      : table_(plugin, name) {
    table_.require(table_.open != nullptr, "open");
    table_.require(table_.describe != nullptr, "describe");
    table_.require(table_.claim != nullptr, "claim");
    table_.require(table_.compile != nullptr, "compile");
    table_.require(table_.prepare != nullptr, "prepare");
    table_.require(table_.launch != nullptr, "launch");
    table_.require(table_.release_prepared != nullptr, "release_prepared");
    table_.require(table_.release_kernel != nullptr, "release_kernel");
    table_.require(table_.allocate == nullptr || table_.free != nullptr, "free");
    table_.check(table_.open(variant.c_str(), &handle_));

    PlaitDeviceInfo info = {.struct_size = sizeof(info)};
    table_.check(table_.describe(handle_, &info));
    if (info.gpu != nullptr && !is_usable(*info.gpu)) {
      fail(ErrorKind::kDevice, table_.context,
           ": a GPU's figures must be above 0, and its most threads a power of two");
    }
    info_ = {.description = info.description != nullptr ? info.description : "",
             .host_memory = info.device_memory == 0,
             .literal = info.literal != 0,
             .processor = processor_of(info),
             .costs = costs_of(info)};
    if (info.most_allocation_bytes > 0) info_.most_allocation_bytes = info.most_allocation_bytes;
    if (info.same_as != nullptr) info_.same_as = info.same_as;
    if (!info_.host_memory) info_.memory = name;
    table_.require(info_.host_memory || table_.allocate != nullptr, "allocate");
    table_.require(info_.host_memory || table_.copy != nullptr, "copy");
  }

  const DeviceInfo& info() const override { return info_; }

  Claim claim(const Graph& region) const override {
    PlaitClaim claim = {.struct_size = sizeof(claim), .reusable_input = -1};
    table_.check(table_.claim(handle_, to_handle(&region), &claim));
    if (claim.kind < PLAIT_CLAIM_NONE || claim.kind > PLAIT_CLAIM_LIBRARY) {
      fail(ErrorKind::kDevice, table_.context, ": a claim's kind must be 0, 1 or 2, but is ",
           claim.kind);
    }
    if (claim.reusable_input < -1 || claim.reusable_input >= std::ssize(region.inputs())) {
      fail(ErrorKind::kDevice, table_.context, ": a claim would reuse input ", claim.reusable_input,
           " of a region that has ", region.inputs().size());
    }
    return {.kind = static_cast<Claim::Kind>(claim.kind),
            .channels_last = claim.channels_last != 0,
            .reusable_input = claim.reusable_input,
            .reason = claim.reason != nullptr ? claim.reason : "",
            .choice = claim.choice != nullptr ? claim.choice : "",
            .backed = claim.kind == PLAIT_CLAIM_LIBRARY && claim.backed != 0};
  }

  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> sources,
                                                       int threads) const override {
    std::vector<PlaitKernelSource> converted(sources.size());
    std::vector<const PlaitKernelSource*> pointers(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      converted[i] = {sizeof(PlaitKernelSource), to_handle(sources[i].region),
                      to_handle(sources[i].loops), static_cast<int32_t>(sources[i].precision),
                      sources[i].backed};
      pointers[i] = &converted[i];
    }
    std::vector<PlaitKernel*> handles(sources.size());
    table_.check(table_.compile(handle_, pointers.data(), sources.size(), threads, handles.data()));
    std::vector<std::unique_ptr<CompiledKernel>> kernels;
    kernels.reserve(handles.size());
    for (PlaitKernel* handle : handles) {
      kernels.push_back(std::make_unique<PluginKernel>(table_, handle));
    }
    return kernels;
  }

  std::shared_ptr<Storage> allocate(size_t bytes) const override {
    if (table_.allocate == nullptr) return Device::allocate(bytes);
    void* buffer = nullptr;
    PlaitAllocation* allocation = nullptr;
    table_.check(table_.allocate(handle_, bytes, &buffer, &allocation));
    const auto release = [free = table_.free, device = handle_](PlaitAllocation* done) {
      free(device, done);
    };
    return Storage::borrow(buffer, bytes, std::shared_ptr<PlaitAllocation>(allocation, release),
                           /*writable=*/true, info_.memory);
  }

  void copy(CopyDirection direction, const PlaitBufferView& to, const PlaitBufferView& from,
            size_t bytes) const override {
    if (table_.copy == nullptr) {
      Device::copy(direction, to, from, bytes);
    } else {
      table_.check(
          table_.copy(handle_, nullptr, static_cast<int32_t>(direction), &to, &from, bytes));
    }
  }

  void fill(const PlaitBufferView& to, size_t bytes, std::byte value) const override {
    if (table_.fill == nullptr) {
      Device::fill(to, bytes, value);
    } else {
      table_.check(table_.fill(handle_, nullptr, &to, bytes, std::to_integer<uint8_t>(value)));
    }
  }

  void flush() const override {
    if (table_.flush != nullptr) table_.check(table_.flush(handle_, nullptr));
  }

  void synchronize() const override {
    if (table_.synchronize != nullptr) table_.check(table_.synchronize(handle_, nullptr));
  }

  int64_t receiving_stream() const override {
    if (table_.receiving_stream == nullptr) return Device::receiving_stream();
    int64_t stream = 0;
    table_.check(table_.receiving_stream(handle_, &stream));
    return stream;
  }

  void receive(const PlaitBufferView& memory, size_t bytes) const override {
    if (table_.receive == nullptr) return Device::receive(memory, bytes);
    table_.check(table_.receive(handle_, &memory, bytes));
  }

  void lend(const PlaitBufferView& memory, int64_t stream) const override {
    if (table_.lend == nullptr) return Device::lend(memory, stream);
    table_.check(table_.lend(handle_, &memory, stream));
  }

 private:
  Table table_;
  PlaitDevice* handle_ = nullptr;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> open_plugin_device(const PlaitPlugin& plugin, const std::string& name,
                                           const std::string& variant) {
  return std::make_unique<PluginDevice>(plugin, name, variant);
}

}  // namespace plait
