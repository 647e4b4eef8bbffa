// cuDNN's graph API. Its heuristics first offer one engine with each note that the caller should
// refuse, and those give rough results.
#include <algorithm>
#include <cstring>

#include "tests/devices/stand_in/descriptor.h"

namespace stand_in {
namespace {

constexpr int64_t kWorkspaceBytes = 3000;

struct Handle {
  Gpu& gpu;
  cudaStream_t stream = nullptr;
};

DescriptorPtr& descriptor_of(cudnnBackendDescriptor_t handle) {
  return *static_cast<DescriptorPtr*>(handle);
}

size_t bytes_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                    type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                    type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return wide ? 8 : 4;
}

std::vector<Engine> own_engines(const Descriptor& heuristics) {
  const std::vector<DescriptorPtr>& operations =
      heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
          .at(CUDNN_ATTR_OPERATIONGRAPH_OPS)
          .parts;
  const bool is_fused =
      operations.size() > 1 &&
      operations[0]->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
  std::vector<Engine> engines = {
      {1, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
      {2, {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
      {3, {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}}};
  const std::string mood = setting("LIBRARIES");
  if (mood != "decline" && (mood != "no-epilogues" || !is_fused))
    engines.insert(
        engines.end(),
        {{4, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}}, {5}});
  return engines;
}

// Calls `visit` with each tensor of the operations that is not virtual.
void for_each_tensor(const std::vector<DescriptorPtr>& operations,
                     const std::function<void(const Descriptor&)>& visit) {
  for (const DescriptorPtr& operation : operations) {
    for (const auto& [name, attribute] : operation->attributes) {
      for (const DescriptorPtr& part : attribute.parts) {
        if (part->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR &&
            !part->has(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
          visit(*part);
      }
    }
  }
}

Execution execution_of(const Descriptor& configuration, const Descriptor& pack) {
  Execution execution{configuration.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH)
                          .at(CUDNN_ATTR_OPERATIONGRAPH_OPS)
                          .parts};
  const auto ids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.all<uint64_t>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (size_t i = 0; i < ids.size(); ++i)
    expect(execution.addresses.emplace(ids[i], pointers.at(i)).second, "a pack has an id twice");
  for_each_tensor(execution.operations, [&](const Descriptor& tensor) {
    const auto id = tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    expect(execution.addresses.contains(id), "a pack lacks a tensor");
    const uint64_t address = execution.addresses[id];
    if (tensor.has(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
      execution.numbers[id] = *reinterpret_cast<const float*>(address);
    } else {
      expect(address % tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
             "a tensor is less aligned than its descriptor says");
    }
  });
  for (const cudnnBackendNumericalNote_t note : configuration.engines.at(0).notes) {
    execution.as_tf32 |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    execution.is_rough |=
        note != CUDNN_NUMERICAL_NOTE_TENSOR_CORE && note != CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  }
  execution.loses_nan = setting("LIBRARIES") == "lose-nan";
  return execution;
}

template <typename T>
cudnnStatus_t give(const std::vector<T>& values, int64_t most, int64_t* count, void* out) {
  *count = std::min(most, std::ssize(values));
  std::copy_n(values.begin(), *count, static_cast<T*>(out));
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return std::stoul(setting("CUDNN_VERSION", "92000")); }
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED
             ? "CUDNN_STATUS_NOT_SUPPORTED"
             : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  expect(!is_capturing, "a handle is made during a capture");
  *handle = reinterpret_cast<cudnnHandle_t>(new Handle{current_gpu()});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  reinterpret_cast<Handle*>(handle)->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* handle) {
  *handle = new DescriptorPtr(std::make_shared<Descriptor>(type));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &descriptor_of(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& descriptor = *descriptor_of(handle);
  expect(!descriptor.is_final, "a descriptor is changed after it is final");
  Descriptor::Attribute& attribute = descriptor.attributes[name] = {
      type, count, {static_cast<const char*>(values), count * bytes_of(type)}, {}};
  for (int64_t i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; ++i) {
    attribute.parts.push_back(
        descriptor_of(static_cast<const cudnnBackendDescriptor_t*>(values)[i]));
    expect(attribute.parts.back()->is_final, "a descriptor is used before it is final");
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = *descriptor_of(handle);
  expect(!std::exchange(descriptor.is_final, true), "a descriptor is made final twice");
  const bool asks_real = !setting("CUDNN").empty();
  if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    descriptor.engines = asks_real ? real_engines(descriptor) : own_engines(descriptor);
  if (descriptor.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  note_call("cudnnBackendFinalize of a plan");
  expect(&descriptor.one<Handle*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)->gpu == &current_gpu(),
         "a handle is used in another context");
  return asks_real ? finalize_real_plan(descriptor) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t* count, void* values) {
  const Descriptor& descriptor = *descriptor_of(handle);
  expect(descriptor.is_final, "a descriptor is read before it is final");
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64)
    return give<int64_t>({kWorkspaceBytes}, most, count, values);
  if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX && type == CUDNN_TYPE_INT64)
    return give<int64_t>({descriptor.engines.at(0).number}, most, count, values);
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE)
    return give(descriptor.engines.at(0).notes, most, count, values);
  if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE && type == CUDNN_TYPE_BEHAVIOR_NOTE)
    return give(descriptor.engines.at(0).behaviours, most, count, values);
  const bool lists = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
  expect((lists || name == CUDNN_ATTR_ENGINECFG_ENGINE) && type == CUDNN_TYPE_BACKEND_DESCRIPTOR,
         "it cannot give an attribute of cuDNN's, or not in that type");
  *count = std::min(most, std::ssize(descriptor.engines));
  for (int64_t i = 0; i < *count; ++i) {
    Descriptor& part = *descriptor_of(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
    expect(
        part.type == (lists ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR : CUDNN_BACKEND_ENGINE_DESCRIPTOR),
        "a descriptor to fill is of the wrong type");
    part.is_final = true;
    part.engines = {descriptor.engines[i]};
    if (lists)
      part.attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
          descriptor.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t given, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant) {
  if (enter(__func__) != CUDA_SUCCESS) return CUDNN_STATUS_EXECUTION_FAILED;
  const Handle& handle = *reinterpret_cast<Handle*>(given);
  const Descriptor& pack = *descriptor_of(variant);
  expect(&handle.gpu == &current_gpu() && pack.is_final,
         "a handle is used in another context, or a pack is not final");
  const Execution execution =
      execution_of(descriptor_of(plan)->part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG), pack);
  const auto workspace = pack.one<uint64_t>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  expect(workspace % 16 == 0, "cuDNN's workspace is not aligned");
  if (setting("IDLE") == "1") return CUDNN_STATUS_SUCCESS;
  stream_of(handle.stream).add([=, &gpu = handle.gpu] {
    std::memset(memory_at(gpu, workspace, kWorkspaceBytes), 0xEE, kWorkspaceBytes);
    execution.run(gpu);
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"

}  // namespace stand_in
