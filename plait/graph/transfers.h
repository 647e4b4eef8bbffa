// Elements on their way to, from or within a device's memory. `copy_elements` comes here, and so
// does every host path that reads or writes such a tensor.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plait/core/reservation.h"
#include "plait/graph/layout.h"

namespace plait {

class DeviceReservation;
class OpDef;

// One with no storage stands for some host memory.
inline bool is_on_host(const TensorData& data) {
  return data.storage == nullptr || data.storage->is_on_host();
}

// Where an op runs at once: on the device that is pinned, or else on the one that holds any of
// `operands`, or else on "cpu". Throws if two do.
const std::string& device_of(const OpDef& op, std::span<const Tensor> operands);

// The one that `tensor` is all of, or null.
DeviceReservation* reservation_of(const Tensor& tensor);

// The same elements where a kernel can reach them. That is `tensor` itself, but for one on a
// `DeviceReservation`, which this commits as far as its last element.
Tensor committed(const Tensor& tensor);

// Of a contiguous tensor that is reserved or on the host, the parts outside which it is zeros.
std::vector<ByteSpan> spans_in_use(const Tensor& whole);

// As `copy_elements`, where at least one lies on a device and neither has a joint.
void copy_across(const TensorData& from, const TensorData& to);
// Between a joint and a contiguous tensor on one device, element by element.
void copy_by_list(const TensorData& joined, const TensorData& plain, bool into_joined);

}  // namespace plait
