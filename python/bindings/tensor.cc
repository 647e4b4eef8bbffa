// The native part of `plait.Tensor`, and the functions that make tensors with data.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cstdlib>

#include "plait/core/device_reservation.h"
#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/graph.h"
#include "plait/graph/layout.h"
#include "python/bindings/arrays.h"
#include "python/bindings/packed.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

const Tensor& with_data(const Tensor& tensor, std::string_view user) {
  if (!tensor.has_data()) {
    fail(ErrorKind::kType, user, " needs data, but this ", tensor.type(),
         " tensor belongs to a graph, and has a value only while the graph runs");
  }
  return tensor;
}

// May share memory with `data`.
Tensor read_data(nb::handle data, nb::handle dtype_or_none) {
  std::optional<DType> dtype;
  if (!dtype_or_none.is_none()) dtype = to_dtype(dtype_or_none, "dtype");
  if (is_literal(data)) return from_literal(data, dtype, "data");
  const std::optional<Tensor> array = if_array(data, Access::kRead, "data");
  if (!array) fail_type("data", "an array, a number or a list of numbers", data);
  return convert(with_data(*array, "making a tensor"), dtype.value_or(array->dtype()));
}

Tensor share(nb::handle object) {
  if (PyCapsule_CheckExact(object.ptr())) return from_dlpack(object, "from_dlpack: x");
  const std::optional<Tensor> array = if_array(object, Access::kShare, "from_dlpack: x");
  if (!array) fail_type("from_dlpack: x", "an array that supports DLPack", object);
  return with_data(*array, "from_dlpack");
}

Tensor copy_of(const Tensor& tensor, const std::string& device = "cpu") {
  const ReleasedGil released;
  return tensor.copy_to(device);
}

// The same elements, kept alive by `keeper` in place of whatever keeps `tensor`'s.
Tensor kept_by(const Tensor& tensor, nb::handle keeper) {
  const std::optional<Ints> strides = tensor.strides();
  if (!strides || DeviceReservation::of(*tensor.storage()) != nullptr) return tensor;
  if (!tensor.is_on_host()) {
    TensorData data = tensor.held();
    data.storage = Storage::part_of(data.storage, 0, data.storage->bytes());
    return Tensor(std::make_shared<const TensorData>(std::move(data)));
  }
  Lease lease{.exporter = keeper.ptr(),
              .release = [](void* object) { Py_DECREF(static_cast<PyObject*>(object)); },
              .context = keeper.inc_ref().ptr()};
  if (!tensor.dtype().shares_words()) {
    return lease_tensor(tensor.raw_data(), tensor.type(), strides, tensor.is_writable(),
                        std::move(lease));
  }
  TensorData data = tensor.held();
  const auto [first, last] = bytes_under(data);
  const TensorType bytes{DType::kUInt8, Shape{std::max<int64_t>(last - first + 1, 0)}};
  data.storage =
      lease_tensor(first, bytes, std::nullopt, tensor.is_writable(), std::move(lease)).storage();
  return Tensor(std::make_shared<const TensorData>(std::move(data)));
}

// A vector of all the memory from the tensor's lowest element to its highest, the position in it of
// element (0, 0...), and the strides. None if it has no strides or elements, or cannot be written,
// or if its elements share words.
nb::object span_of(const TensorHandle& handle, bool for_writing) {
  const Tensor& tensor = handle.tensor;
  const std::optional<Ints> strides = tensor.strides();
  if (!strides || tensor.numel() == 0 || (for_writing && !tensor.is_writable())) return nb::none();
  if (tensor.dtype().shares_words()) return nb::none();
  int64_t before = 0;
  int64_t after = 0;
  for (size_t axis = 0; axis < strides->size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis].value() - 1) * (*strides)[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const Tensor span = Tensor::from_storage(
      tensor.storage(), {tensor.dtype(), Shape{before + after + 1}},
      tensor.held().origin - tensor.storage()->data() - before * tensor.dtype().bytes());
  return nb::make_tuple(to_python(span), before, to_tuple(*strides));
}

}  // namespace

void bind_tensor(nb::module_& module) {
  using Self = const TensorHandle&;
  bind_memory(module);

  nb::class_<TensorHandle>(module, "TensorHandle")
      .def_prop_ro(
          "shape", [](Self self) { return to_tuple(self.tensor.shape()); },
          "The extents: an `int` for each static one, else a `Dim`.")
      .def_prop_ro("dtype", [](Self self) { return to_python(self.tensor.dtype()); })
      .def_prop_ro("name", [](Self self) { return to_python(self.tensor.name()); })
      .def_prop_ro("ndim", [](Self self) { return self.tensor.rank(); })
      .def_prop_ro(
          "size", [](Self self) { return to_python(self.tensor.numel()); },
          "The number of elements.")
      .def_prop_ro("nbytes", [](Self self) { return to_python(self.tensor.nbytes()); })
      .def_prop_ro(
          "is_aliased", [](Self self) { return self.tensor.is_aliased(); },
          "True of a view, and of its source once the view is built.")
      .def_prop_ro(
          "has_data", [](Self self) { return self.tensor.has_data(); },
          "False for a tensor that belongs to a graph.")
      .def_prop_ro("device",
                   [](Self self) { return to_python(with_data(self.tensor, "device").device()); })
      .def(
          "numpy", [](Self self) { return to_numpy(with_data(self.tensor, "NumPy")); },
          "An array that shares the memory. A tensor on a device gives a read-only copy, as do a\n"
          "view that no strides describe, and a packed dtype other than an 8-bit float.")
      .def(
          "to_numpy",
          [](Self self) {
            const Tensor& tensor = with_data(self.tensor, "NumPy");
            return give_to_numpy(numpy_shares(tensor.dtype()) ? copy_of(tensor) : tensor);
          },
          "A contiguous, writable array that holds a copy of the elements, unpacked.")
      .def(
          "item",
          [](Self self) {
            const Tensor& tensor = with_data(self.tensor, "item");
            return to_python(tensor.is_on_host() || tensor.numel() != 1 ? tensor.item()
                                                                        : on_host(tensor).item());
          },
          "The only element, as a Python number.")
      .def(
          "to",
          [](Self self, nb::handle device) {
            if (is_dtype(device)) {
              fail(ErrorKind::kType,
                   "to: device must be a device's name, but is a dtype: use cast");
            }
            const Tensor& tensor = with_data(self.tensor, "to");
            const std::string& memory = DeviceMemory::name_for(to_text(device, "to: device"));
            return to_python(tensor.device() == memory ? tensor : copy_of(tensor, memory));
          },
          nb::arg("device").none(),
          "This tensor if `device` can use its memory, else a copy that it can.")
      .def("to", mismatch("to", {"device"}))
      // The data of a graph's constant, or None.
      .def("_constant",
           [](Self self) {
             const Value* value = self.tensor.value();
             return value != nullptr && value->is_constant() ? to_python(value->data) : nb::none();
           })
      .def("_follow", [](TensorHandle& self, Self write) { self.follow(write.tensor); })
      .def("_numpy_shares",
           [](Self self) {
             const Tensor& tensor = with_data(self.tensor, "NumPy");
             return tensor.is_on_host() && numpy_shares(tensor.dtype()) &&
                    tensor.strides().has_value();
           })
      .def("_identity",
           [](Self self) { return reinterpret_cast<uintptr_t>(self.tensor.identity()); })
      .def(
          "_to_dlpack",
          [](Self self, bool versioned, std::optional<bool> copy, std::optional<int64_t> stream) {
            return to_dlpack(with_data(self.tensor, "DLPack"), versioned, copy, stream);
          },
          nb::arg(), nb::arg().none(), nb::arg().none());

  module.def(
      "read_data",
      [](nb::handle data, nb::handle dtype) { return to_python(read_data(data, dtype)); },
      nb::arg().none(), nb::arg().none());
  module.def(
      "copy_data",
      [](Self self, nb::handle device) {
        return to_python(copy_of(self.tensor, to_text(device, "device")));
      },
      nb::arg(), nb::arg().none());
  // Between tensors of one type, wherever they lie. Unlike `ops.copy_`, it needs no kernel.
  module.def("assign", [](Self target, Self source) {
    const ReleasedGil released;
    target.tensor.assign(source.tensor);
  });
  // What a tensor on `device` says that its own is.
  module.def("memory_of", [](nb::handle device) {
    return to_python(DeviceMemory::name_for(to_text(device, "device")));
  });
  module.def("pinned_device", [] {
    const std::string* pin = OnDevice::current();
    return pin != nullptr ? to_python(*pin) : nb::none();
  });
  // A packed tensor's memory as a vector of bytes, and the reverse, which shares the memory.
  module.def("bytes_of", [](Self self) {
    const Tensor copy = copy_of(with_data(self.tensor, "NumPy"));
    return to_python(Tensor::from_storage(copy.storage(), {DType::kUInt8, {copy.nbytes()}}));
  });
  module.def("from_bytes", [](Self self, nb::handle shape, nb::handle dtype) {
    return to_python(Tensor::from_storage(self.tensor.storage(),
                                          {to_dtype(dtype, "dtype"), to_shape(shape, "shape")}));
  });
  module.def("is_writable", [](Self self) { return self.tensor.is_writable(); });
  module.def("share", [](nb::handle object) { return to_python(share(object)); }, nb::arg().none());
  // None for anything but an array. The tensor is a copy only if it cannot share the memory.
  module.def(
      "as_array",
      [](nb::handle object, nb::handle what) {
        const std::optional<Tensor> array = if_array(object, Access::kRead, to_text(what, "what"));
        return array ? to_python(*array) : nb::none();
      },
      nb::arg().none(), nb::arg());
  module.def("exporter_of", [](Self self) { return exporter_of(self.tensor); });
  module.def("kept_by",
             [](Self self, nb::handle keeper) { return to_python(kept_by(self.tensor, keeper)); });
  module.def("span_of", span_of);
  module.def("may_overlap", [](Self a, Self b) { return a.tensor.may_overlap(b.tensor); });
  // Equal for two tensors of one type that show the same elements in the same order.
  module.def("layout_of", [](Self self) -> nb::object {
    const std::optional<Ints> strides = self.tensor.strides();
    if (!strides) return nb::int_(reinterpret_cast<uintptr_t>(self.tensor.identity()));
    const TensorData& data = self.tensor.held();
    return nb::make_tuple(to_python(self.tensor.device()),
                          reinterpret_cast<uintptr_t>(DeviceReservation::of(*data.storage)),
                          reinterpret_cast<uintptr_t>(data.origin), data.first, to_tuple(*strides));
  });
}

}  // namespace plait::python
