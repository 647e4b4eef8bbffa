// DLPack in both directions, in its versioned form and the older one.
#include <dlpack/dlpack.h>

#include <cstdlib>
#include <type_traits>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/device.h"
#include "python/bindings/arrays.h"

namespace plait::python {
namespace {

template <typename Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <typename Managed>
constexpr const char* kName = kVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <typename Managed>
constexpr const char* kUsedName = kVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

constexpr std::pair<DType, uint8_t> kFloat8Codes[] = {
    {DType::kFloat8E4M3Fn, kDLFloat8_e4m3fn},   {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},       {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0Fnu, kDLFloat8_e8m0fnu},
};

uint8_t code_of(DType dtype) {
  for (const auto& [known, code] : kFloat8Codes) {
    if (dtype == known) return code;
  }
  if (dtype.is_packed()) {
    const std::string message = cat("DLPack cannot describe the packed dtype ", dtype,
                                    ": cast the tensor to ", dtype.arithmetic());
    throw nb::buffer_error(message.c_str());
  }
  if (dtype.is_bool()) return kDLBool;
  if (dtype.is_integer()) return dtype.is_signed() ? kDLInt : kDLUInt;
  return dtype == DType::kBFloat16 ? kDLBfloat : kDLFloat;
}

DType dtype_of(DLDataType type, std::string_view what) {
  const auto matches = [&](DType dtype) {
    return type.code == code_of(dtype) && type.bits == dtype.bits() && type.lanes == 1;
  };
  for (DType dtype : DType::all()) {
    if (matches(dtype)) return dtype;
  }
  for (const auto& [dtype, code] : kFloat8Codes) {
    if (matches(dtype)) return dtype;
  }
  fail(ErrorKind::kType, what, " has DLPack type code ", int{type.code}, " with ", int{type.bits},
       " bits and ", type.lanes, " lanes, but Plait's dtypes are ", join(DType::all()),
       " and ONNX's 8-bit floats");
}

// Null for the host's memory.
const Device* device_of(DLDevice device, std::string_view what) {
  const DLDeviceType type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return nullptr;
  if (type != kDLCUDA && type != kDLCUDAManaged) {
    fail(ErrorKind::kUnsupported, what,
         " must be in host or CUDA memory, but is on DLPack device type ", static_cast<int>(type));
  }
  return without_gil([&] { return &open_device(cat("cuda:", device.device_id)); });
}

// Only CUDA's memory is shared, and a variant of that device starts with its number unless that is
// 0.
DLDevice device_of(const Tensor& tensor) {
  if (tensor.is_on_host()) return {kDLCPU, 0};
  const std::string& name = tensor.device();
  const char* variant = name.c_str() + name.find(':') + 1;
  return {kDLCUDA, static_cast<int32_t>(std::strtol(variant, nullptr, 10))};
}

template <typename Managed>
void call_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

// Until it is renamed, the capsule still owns the tensor, so a refusal leaks nothing.
template <typename Managed>
Tensor consume(nb::handle capsule, std::string_view what) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kName<Managed>));
  bool writable = true;
  if constexpr (kVersioned<Managed>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      fail(ErrorKind::kUnsupported, what, " uses DLPack ", managed->version.major,
           ", but Plait reads version ", DLPACK_MAJOR_VERSION);
    }
    writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  }
  const DLTensor& source = managed->dl_tensor;
  const Device* device = device_of(source.device, what);
  if (source.ndim < 0) fail(ErrorKind::kValue, what, " has the negative rank ", source.ndim);
  TensorType type{dtype_of(source.dtype, what), Shape(source.shape, source.shape + source.ndim)};
  std::optional<Ints> strides;
  if (source.strides != nullptr)
    strides = std::vector(source.strides, source.strides + source.ndim);

  PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
  Tensor tensor = lease_tensor(static_cast<std::byte*>(source.data) + source.byte_offset,
                               std::move(type), std::move(strides), writable,
                               {.release = call_deleter<Managed>, .context = managed},
                               device != nullptr ? device->info().memory : "cpu");
  if (device != nullptr)
    device->receive({tensor.storage()->data(), 0, 0}, tensor.storage()->bytes());
  return tensor;
}

template <typename Managed>
nb::object produce(const Tensor& tensor, bool copied) {
  struct Export {
    Tensor tensor;
    Ints shape, strides;
    Managed managed{};
  };
  auto owner = std::make_unique<Export>(tensor, tensor.shape().sizes(), *tensor.strides());
  Managed& managed = owner->managed;
  managed.dl_tensor = {
      .data = tensor.address(),
      .device = device_of(tensor),
      .ndim = tensor.rank(),
      .dtype = {code_of(tensor.dtype()), static_cast<uint8_t>(tensor.dtype().bits()), 1},
      .shape = owner->shape.data(),
      .strides = owner->strides.data(),
      .byte_offset = 0,
  };
  managed.manager_ctx = owner.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (kVersioned<Managed>) {
    // Version 1.1 added the 8-bit floats.
    managed.version = {DLPACK_MAJOR_VERSION, tensor.dtype().is_packed() ? 1U : 0U};
    managed.flags = (tensor.is_writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY) |
                    (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }
  nb::object capsule = checked(PyCapsule_New(&managed, kName<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kName<Managed>) != 0) {
      call_deleter<Managed>(PyCapsule_GetPointer(self, kName<Managed>));
    }
  }));
  owner.release();
  return capsule;
}

// The stream that the producer must have wait for its work, or None for the host's memory.
nb::object stream_for(nb::handle producer, std::string_view what) {
  const nb::object where = nb::getattr(producer, "__dlpack_device__", nb::none());
  if (where.is_none()) return where;
  const nb::object pair = where();
  const int64_t type = to_integer(pair[0], what);
  if (type != kDLCUDA && type != kDLCUDAManaged) return nb::none();
  const Device* device =
      device_of({kDLCUDA, static_cast<int32_t>(to_integer(pair[1], what))}, what);
  return to_python(device->receiving_stream());
}

nb::object call_producer(nb::handle producer, const nb::dict& keywords) {
  const nb::object method = producer.attr("__dlpack__");
  try {
    return method(nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, 0), **keywords);
  } catch (const nb::python_error& error) {
    // A producer from before version 1 does not know the keyword.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**keywords);
}

// PyTorch and CuPy order their streams on the GPU that is current, so that must be the array's.
// Gives a context manager that makes it so, or None.
nb::object device_scope(nb::handle producer) {
  const nb::object modules = nb::borrow(PyImport_GetModuleDict());
  const nb::object torch = modules.attr("get")("torch");
  if (nb::hasattr(torch, "Tensor") && nb::isinstance(producer, torch.attr("Tensor")))
    return torch.attr("cuda").attr("device_of")(producer);
  const nb::object device = nb::getattr(producer, "device", nb::none());
  return nb::hasattr(device, "__enter__") ? device : nb::none();
}

nb::object request_capsule(nb::handle object, std::string_view what) {
  if (PyCapsule_CheckExact(object.ptr())) return nb::borrow(object);
  nb::dict keywords;
  const nb::object stream = stream_for(object, what);
  if (stream.is_none()) return call_producer(object, keywords);
  keywords["stream"] = stream;
  const nb::object scope = device_scope(object);
  if (scope.is_none()) return call_producer(object, keywords);
  const auto leave = [&] { scope.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  scope.attr("__enter__")();
  nb::object capsule;
  try {
    capsule = call_producer(object, keywords);
  } catch (...) {
    leave();
    throw;
  }
  leave();
  return capsule;
}

}  // namespace

Tensor from_dlpack(nb::handle object, std::string_view what) {
  const nb::object capsule = request_capsule(object, what);
  if (PyCapsule_IsValid(capsule.ptr(), kName<DLManagedTensorVersioned>) != 0) {
    return consume<DLManagedTensorVersioned>(capsule, what);
  }
  if (PyCapsule_IsValid(capsule.ptr(), kName<DLManagedTensor>) != 0) {
    return consume<DLManagedTensor>(capsule, what);
  }
  fail(ErrorKind::kValue, what, " gave no DLPack capsule, or one that has been used already");
}

nb::object to_dlpack(const Tensor& tensor, bool versioned, std::optional<bool> copy,
                     std::optional<int64_t> stream) {
  // A sparse field's addresses on a device are not the device's own.
  const bool is_shareable =
      tensor.strides() && (tensor.is_on_host() || !tensor.storage()->is_reserved());
  if (!is_shareable && copy == false) {
    throw nb::buffer_error("no strides describe this view, so DLPack cannot share it");
  }
  const bool moves = !tensor.is_on_host() && !stream;
  const bool copied = copy == true || !is_shareable || moves;
  const Tensor exported = moves    ? on_host(tensor)
                          : copied ? without_gil([&] { return tensor.copy(); })
                                   : tensor;
  if (stream)
    without_gil([&] { open_device(exported.device()).lend({exported.address(), 0, 0}, *stream); });
  if (versioned) return produce<DLManagedTensorVersioned>(exported, copied);
  if (!exported.is_writable()) {
    throw nb::buffer_error("this tensor is read-only, which DLPack can say only from version 1");
  }
  return produce<DLManagedTensor>(exported, copied);
}

}  // namespace plait::python
