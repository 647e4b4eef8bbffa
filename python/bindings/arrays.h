// Arrays to and from Python, sharing their memory wherever a tensor can describe it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "plait/ops/arguments.h"
#include "python/bindings/conversions.h"

namespace plait::python {

enum class Access : uint8_t {
  kRead,   // A copy will do, where the memory cannot be shared.
  kShare,  // A copy would lose writes, so it is an error.
};

// The tensor behind a field or an ndarray of `plait.lang`. Nothing for other objects.
std::optional<Tensor> if_owned(nb::handle object);
// Takes those, a `Tensor`, a NumPy array or scalar, or anything with a buffer, DLPack or
// `__array__`. Gives nothing for other objects, and throws for an array that cannot be used.
std::optional<Tensor> if_array(nb::handle object, Access access, std::string_view what);

// Whether `object` is a Python number, or a list, tuple or range: data with no dtype of its own.
bool is_literal(nb::handle object);
// Without `dtype`, gives `bool`, `int32` (or wider if need be) or `float32`. An integer that does
// not fit throws.
Tensor from_literal(nb::handle object, std::optional<DType> dtype, std::string_view what);
// The same, but floats keep their 64 bits. Sets `*python_floats` if that is what they were.
Tensor from_literal_exactly(nb::handle object, std::string_view what, bool* python_floats);

// A tensor, an array, a list, a number or a `Dim`, on its own: Python's floats give `float32`.
Operand read_operand(nb::handle object, std::string_view what);

// With fewer elements, a loop finishes before a kernel could be compiled.
inline constexpr int64_t kWorthAKernel = 1 << 16;
// `tensor`, which holds data, as `dtype`. Runs at once, even with a graph open.
Tensor convert(const Tensor& tensor, DType dtype);

// `tensor` or a copy of it. Other threads run while the device is awaited.
Tensor on_host(const Tensor& tensor);

// A tensor on foreign memory. `strides` count elements, and none means row-major. `release` runs
// with the GIL once the memory is no longer used, which is at once if this throws.
struct Lease {
  void operator()(Storage* /*unused*/);

  PyObject* exporter = nullptr;  // What `exporter_of` gives. The lease holds a reference to it.
  void (*release)(void* context) = nullptr;
  void* context = nullptr;
  std::shared_ptr<Storage> storage;
};
Tensor lease_tensor(void* first, TensorType type, std::optional<Ints> strides, bool writable,
                    Lease lease, const std::string& device = "cpu");
// The Python object whose memory `tensor` shows, or None.
nb::object exporter_of(const Tensor& tensor);

// Shares the memory. If no array can show that, gives a read-only copy, so that no write is lost.
nb::object to_numpy(const Tensor& tensor);
// The same for a tensor that nothing else shows, so that a copy may be written too.
nb::object give_to_numpy(const Tensor& tensor);
nb::handle numpy_dtype_of(DType dtype);

Tensor from_dlpack(nb::handle object, std::string_view what);
// A capsule, for `__dlpack__`. With the consumer's `stream`, it shows a CUDA tensor where that
// lies. Without, it holds a copy on the host of any tensor that is on a device.
nb::object to_dlpack(const Tensor& tensor, bool versioned, std::optional<bool> copy,
                     std::optional<int64_t> stream);

void bind_memory(nb::module_& module);

}  // namespace plait::python
