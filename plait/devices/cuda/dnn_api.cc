#include "plait/devices/cuda/dnn_api.h"

#include <algorithm>

#include "plait/core/error.h"
#include "plait/devices/common/liveness.h"
#include "plait/devices/cuda/forms.h"

namespace plait::cuda::dnn {

Api::Api() {
  // Before it, attention cannot take a score of minus infinity.
  constexpr size_t kOldest = 91000;
  const Library library({"cuDNN", "PLAIT_CUDA_CUDNN", {"libcudnn.so.9"}, {"cudnn", "cu13"}});
  PLAIT_CUDNN_FUNCTIONS(PLAIT_CUDA_FIND)
  const size_t version = cudnnGetVersion();
  description = cat("cuDNN ", version / 10000, '.', version / 100 % 100, '.', version % 100);
  if (version < kOldest) fail(ErrorKind::kDevice, description, " is too old: Plait needs 9.10");
}

const Api& api() {
  static const Api& the_api = *new Api;
  return the_api;
}

void decline_unless(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Declined{cat("cuDNN gave ", api().cudnnGetErrorString(status))};
}

Descriptor::State::~State() {
  if (handle != nullptr && common::driver_is_alive()) api().cudnnBackendDestroyDescriptor(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  decline_unless(api().cudnnBackendCreateDescriptor(type, &state_->handle));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& part : parts) {
    handles.push_back(part.handle());
    state_->needed.push_back(part.state_);
  }
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
}

Descriptor& Descriptor::finalize() {
  decline_unless(api().cudnnBackendFinalize(handle()));
  return *this;
}

size_t Descriptor::fetch(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         size_t most, void* values) const {
  int64_t count = 0;
  decline_unless(api().cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(most),
                                                &count, values));
  return std::min<size_t>(count, most);
}

std::vector<Descriptor> Descriptor::parts(cudnnBackendAttributeName_t name,
                                          cudnnBackendDescriptorType_t type, size_t most) const {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (size_t i = 0; i < most; ++i) {
    handles.push_back(parts.emplace_back(type).handle());
    parts.back().state_->needed.push_back(state_);
  }
  const size_t count =
      fetch(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles.data()));
  parts.erase(parts.begin() + static_cast<ptrdiff_t>(count), parts.end());
  return parts;
}

}  // namespace plait::cuda::dnn
