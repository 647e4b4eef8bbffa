#include "plait/runtime/visit.h"

#include <map>
#include <string>
#include <utility>

#include "plait/core/device_memory.h"

namespace plait {
namespace {

// Numbers, and arrays up to this size that are only read, travel together.
constexpr size_t kMostInParcel = 1024;
constexpr size_t kParcelAlignment = 16;

struct Parcel {
  std::vector<std::byte> bytes;
  std::vector<std::pair<std::byte**, size_t>> offsets;  // Of each input's address.
};

}  // namespace

Visit::Visit(const KernelLayout& layout, std::span<const KernelParameter> parameters,
             std::span<const KernelArgument> places, const Executable& executable,
             std::span<std::byte*> addresses)
    : parameters_(parameters), places_(places), spans_(places.size()) {
  std::map<const DeviceMemory*, Parcel> parcels;
  for (size_t i = 0, input = 0; i < places.size(); ++i) {
    if (!layout.has_input(i)) continue;
    const KernelArgument& place = places[i];
    const std::string& memory = executable.input_memory(input);
    std::byte*& address = addresses[input++];
    const bool is_on_host = place.data == nullptr || place.data->storage->is_on_host();
    if (is_on_host ? memory == "cpu" : memory == place.data->storage->device()) continue;

    const size_t bytes = place.data != nullptr ? place.high - place.low : sizeof(place.number);
    if (is_on_host && bytes <= kMostInParcel && !parameters[i].is_written && !place.is_shared) {
      Parcel& parcel = parcels[DeviceMemory::of(memory)];
      parcel.offsets.emplace_back(&address, parcel.bytes.size());
      parcel.bytes.insert(parcel.bytes.end(), address, address + bytes);
      parcel.bytes.resize((parcel.bytes.size() / kParcelAlignment + 1) * kParcelAlignment);
      continue;
    }
    // Its own storage may hold only a part of the span.
    TensorData span = {{DType::kUInt8, {bytes}}, place.data->storage, {}, place.low};
    spans_[i] = Tensor::empty(span.type, memory);
    copy_elements(span, spans_[i].held());
    address = spans_[i].address();
  }
  for (const auto& [memory, parcel] : parcels) {
    std::byte* start = parcels_.emplace_back(memory->allocate(parcel.bytes.size()))->data();
    memory->upload(start, parcel.bytes.data(), parcel.bytes.size());
    for (const auto& [address, offset] : parcel.offsets) *address = start + offset;
  }
}

void Visit::write_back() const {
  for (size_t i = 0; i < places_.size(); ++i) {
    const size_t leader = places_[i].leader;
    if (!parameters_[i].is_written || !spans_[leader].defined()) continue;
    TensorData there = *places_[i].data;
    there.storage = spans_[leader].storage();
    there.origin = spans_[leader].address() + (there.origin - places_[leader].low);
    copy_elements(there, *places_[i].data);
  }
}

}  // namespace plait
