// Builds the same descriptors in the real cuDNN, which takes a description of a GPU in place of a
// handle. They are never destroyed.
#include <dlfcn.h>

#include <array>
#include <utility>

#include "tests/devices/stand_in/descriptor.h"

namespace stand_in {
namespace {

// Its engines that compile code need some driver to be there, and a toolkit's stub will do.
void* real_function(const char* name) {
  static void* const library = dlopen(setting("DRIVER_STUB").c_str(), RTLD_NOW) != nullptr
                                   ? dlopen(setting("CUDNN").c_str(), RTLD_NOW)
                                   : nullptr;
  expect(library != nullptr, "STAND_IN_CUDNN or STAND_IN_DRIVER_STUB cannot be loaded");
  return dlsym(library, name);
}

#define REAL(name) reinterpret_cast<decltype(&::name)>(real_function(#name))

std::string last_error() {
  std::array<char, 1024> text{};
  REAL(cudnnGetLastErrorString)(text.data(), text.size());
  return text.data();
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) misuse("the real cuDNN refuses a call: " + last_error());
}

void* create(cudnnBackendDescriptorType_t type) {
  void* real = nullptr;
  check(REAL(cudnnBackendCreateDescriptor)(type, &real));
  return real;
}

void set_parts(void* real, cudnnBackendAttributeName_t name, const std::vector<void*>& parts) {
  check(REAL(cudnnBackendSetAttribute)(real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts),
                                       static_cast<const void*>(parts.data())));
}

template <typename T>
std::vector<T> get(void* real, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::vector<T> values) {
  int64_t count = 0;
  check(REAL(cudnnBackendGetAttribute)(real, name, type, std::ssize(values), &count,
                                       static_cast<void*>(values.data())));
  values.resize(count);
  return values;
}

// An H100, or an A100.
void* describe_gpu() {
  const bool is_hopper = current_gpu().architecture == 90;
  const std::string json =
      std::string(
          is_hopper
              ? R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "multiProcessorCount": 132, "maxSharedMemoryPerBlockOptin": 232448, "l2CacheSize": 52428800,)"
              : R"({"deviceName": "NVIDIA A100-SXM4-80GB", "deviceVer": 800, "multiProcessorCount": 108, "maxSharedMemoryPerBlockOptin": 166912, "l2CacheSize": 41943040,)") +
      R"("cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": 13000, "isTccDriver": 0, "supportCoopLaunch": 1,
      "totalGlobalMem": 85899345920, "smClockRateKHz": 1410000, "memClockRateKHz": 1593000, "warpSize": 32,
      "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "regsPerBlock": 65536,
      "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
      "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535]})";
  void* real = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  check(REAL(cudnnBackendSetAttribute)(real, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json) + 1, json.c_str()));
  check(REAL(cudnnBackendFinalize)(real));
  return real;
}

void* twin_of(const Descriptor& descriptor);

// It is not final yet.
void* copy_of(const Descriptor& descriptor) {
  void* real = create(descriptor.type);
  for (const auto& [name, attribute] : descriptor.attributes) {
    std::vector<void*> parts;
    for (const DescriptorPtr& part : attribute.parts) parts.push_back(twin_of(*part));
    if (!parts.empty()) {
      set_parts(real, name, parts);
    } else if (attribute.type != CUDNN_TYPE_HANDLE) {
      check(REAL(cudnnBackendSetAttribute)(real, name, attribute.type, attribute.count,
                                           attribute.bytes.data()));
    }
  }
  return real;
}

void* twin_of(const Descriptor& descriptor) {
  if (descriptor.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) return descriptor.engines.at(0).real;
  if (descriptor.real == nullptr)
    check(REAL(cudnnBackendFinalize)(descriptor.real = copy_of(descriptor)));
  return descriptor.real;
}

}  // namespace

std::vector<Engine> real_engines(const Descriptor& heuristics) {
  constexpr size_t kMost = 64;
  void* real = copy_of(heuristics);
  set_parts(real, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, {describe_gpu()});
  check(REAL(cudnnBackendFinalize)(real));
  std::vector<void*> blanks(kMost);
  for (void*& blank : blanks) blank = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  std::vector<Engine> engines;
  for (void* configuration :
       get(real, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, blanks)) {
    void* engine =
        get<void*>(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   {create(CUDNN_BACKEND_ENGINE_DESCRIPTOR)})
            .at(0);
    engines.push_back(
        {get<int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, {0}).at(0),
         get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             std::vector<cudnnBackendNumericalNote_t>(size_t{4} * CUDNN_NUMERICAL_NOTE_TYPE_COUNT)),
         get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
             std::vector<cudnnBackendBehaviorNote_t>(size_t{4} * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT)),
         configuration});
  }
  return engines;
}

cudnnStatus_t finalize_real_plan(const Descriptor& plan) {
  void* real = copy_of(plan);
  set_parts(real, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, {describe_gpu()});
  const cudnnStatus_t status = REAL(cudnnBackendFinalize)(real);
  // It has then compiled its kernel, and only the stub has refused to load that.
  const bool came_to_load = status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER &&
                            last_error().find("cuLibraryLoadData") != std::string::npos;
  return came_to_load ? CUDNN_STATUS_SUCCESS : status;
}

}  // namespace stand_in
