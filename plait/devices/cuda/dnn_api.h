// cuDNN's functions, and the descriptors of its graph API.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/devices/cuda/library.h"

namespace plait::cuda::dnn {

// clang-format off
#define PLAIT_CUDNN_FUNCTIONS(X) \
  X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendExecute) \
  X(cudnnBackendFinalize) X(cudnnBackendGetAttribute) X(cudnnBackendSetAttribute) X(cudnnCreate) \
  X(cudnnGetErrorString) X(cudnnGetVersion) X(cudnnSetStream)
// clang-format on

struct Api {
  Api();

  PLAIT_CUDNN_FUNCTIONS(PLAIT_CUDA_DECLARE)
  std::string description;
};

// Throws `kDevice` if cuDNN is not installed, or is too old.
const Api& api();

// Throws `Declined` unless it is a success, as does all that follows.
void decline_unless(cudnnStatus_t status);

// Copies are one descriptor. It keeps alive those that it has been given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t handle() const { return state_->handle; }

  template <typename Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<Value>& values) {
    decline_unless(api().cudnnBackendSetAttribute(handle(), name, type, std::ssize(values),
                                                  static_cast<const void*>(values.data())));
    return *this;
  }
  template <typename Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value value) {
    decline_unless(
        api().cudnnBackendSetAttribute(handle(), name, type, 1, static_cast<const void*>(&value)));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  Descriptor& finalize();

  // At most `most` values.
  template <typename Value>
  std::vector<Value> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         size_t most = 1) const {
    std::vector<Value> values(most);
    values.resize(fetch(name, type, most, values.data()));
    return values;
  }
  // The same for descriptors of that type.
  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                size_t most = 1) const;

 private:
  struct State {
    ~State();

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<std::shared_ptr<State>> needed;
  };

  size_t fetch(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t most,
               void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace plait::cuda::dnn
