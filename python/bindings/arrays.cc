#include "python/bindings/arrays.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/ops/ops.h"
#include "python/bindings/lang.h"
#include "python/bindings/packed.h"

namespace plait::python {
namespace {

constinit Imported numpy_array("numpy", "ndarray");
constinit Imported numpy_scalar("numpy", "generic");
constinit Imported numpy_asarray("numpy", "asarray");
constinit Imported owner_class("plait._arrays", "TensorOwner");
constinit Imported native_copy("plait._arrays", "native_copy");
constinit Imported literal_array("plait._arrays", "literal_array");
constinit Imported numpy_dtype_for("plait._arrays", "numpy_dtype_for");

// What a NumPy array that shows a tensor has as its base.
struct Memory {
  std::shared_ptr<Storage> storage;
  bool writable;
};

int get_memory_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) {
    PyErr_SetString(PyExc_BufferError, "this object holds no memory");
    return -1;
  }
  // NumPy takes a null pointer as a request to allocate.
  alignas(kAlignment) static std::byte nothing;
  const auto& [storage, writable] = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, storage->data() != nullptr ? storage->data() : &nothing,
                           static_cast<Py_ssize_t>(storage->bytes()), writable ? 0 : 1, flags);
}

void release_buffer(void* buffer) {
  PyBuffer_Release(static_cast<Py_buffer*>(buffer));
  delete static_cast<Py_buffer*>(buffer);
}

// `code` is one of the `struct` module's, without a byte order.
std::optional<DType> dtype_of_format(std::string_view code, Py_ssize_t itemsize) {
  if (code.size() != 1) return std::nullopt;
  constexpr std::pair<std::string_view, DType::Kind> kKinds[] = {
      {"efd", DType::Kind::kFloat},
      {"bhilqn", DType::Kind::kSigned},
      {"BHILQN", DType::Kind::kUnsigned},
      {"?", DType::Kind::kBool},
  };
  for (const auto& [codes, kind] : kKinds) {
    if (codes.find(code[0]) == std::string_view::npos) continue;
    for (DType dtype : DType::all()) {
      if (dtype.kind() == kind && dtype.bytes() == itemsize) return dtype;
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_dtype(nb::handle object, std::string_view what) {
  const nb::object dtype = (*numpy_asarray)(object).attr("dtype");
  fail(ErrorKind::kType, what, " has dtype ", nb::str(nb::handle(dtype)).c_str(),
       ", but Plait's dtypes are ", join(DType::all()), ", ", join(DType::narrow_floats()),
       " and packed integers");
}

Tensor from_ml_dtypes(nb::handle array, Access access, std::string_view what);

// `as`, if given, says what the bits mean.
Tensor from_buffer(nb::handle object, Access access, std::string_view what,
                   std::optional<DType> as = std::nullopt) {
  auto unfilled = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), unfilled.get(), PyBUF_RECORDS_RO) != 0) {
    nb::python_error error;
    if (!numpy_array.holds(object)) throw std::move(error);
    // The buffer protocol has no codes for `ml_dtypes`.
    return from_ml_dtypes(object, access, what);
  }
  std::unique_ptr<Py_buffer, void (*)(void*)> buffer(unfilled.release(), release_buffer);

  std::string_view code = buffer->format != nullptr ? buffer->format : "B";
  const bool swapped = (code.starts_with('>') || code.starts_with('!')) && buffer->itemsize > 1;
  if (code.find_first_of("@=<>!^") == 0) code.remove_prefix(1);
  const std::optional<DType> dtype = as ? as : dtype_of_format(code, buffer->itemsize);
  if (!dtype) fail_dtype(object, what);

  std::optional<Ints> strides;
  bool whole_elements = true;
  if (PyBuffer_IsContiguous(buffer.get(), 'C') == 0) {
    strides.emplace();
    for (int axis = 0; axis < buffer->ndim; ++axis) {
      whole_elements &= buffer->shape[axis] == 1 || buffer->strides[axis] % buffer->itemsize == 0;
      strides->push_back(buffer->strides[axis] / buffer->itemsize);
    }
  }
  if (swapped || !whole_elements) {
    if (access == Access::kShare) {
      fail(ErrorKind::kValue, what, " cannot be written or shared: ",
           swapped ? "its bytes are not in the machine's order"
                   : "its strides are not whole elements");
    }
    return from_buffer((*native_copy)(object), access, what, as);
  }

  TensorType type{*dtype, Shape(buffer->shape, buffer->shape + buffer->ndim)};
  Py_buffer* held = buffer.release();
  return lease_tensor(held->buf, std::move(type), std::move(strides), held->readonly == 0,
                      {.exporter = held->obj, .release = release_buffer, .context = held});
}

Tensor from_ml_dtypes(nb::handle array, Access access, std::string_view what) {
  const nb::object theirs = array.attr("dtype");
  const std::string name = to_text(theirs.attr("name"), what);
  const std::optional<DType> dtype = ml_dtype_named(name);
  if (!dtype) fail_dtype(array, what);
  const char* order = nb::cast<bool>(theirs.attr("isnative")) ? "<u" : ">u";
  const nb::object codes = array.attr("view")(to_python(cat(order, dtype->bytes())));
  if (numpy_shares(*dtype)) return from_buffer(codes, access, what, dtype);
  if (access == Access::kShare) {
    fail(ErrorKind::kType, what, " cannot be written or shared: an array of ", name,
         " has a byte for each element, where ", *dtype, " packs them. plait.tensor makes a copy");
  }
  const Tensor copy = pack_codes(from_buffer(codes, access, what), *dtype);
  // A write to the copy would not reach the array.
  return Tensor::from_storage(
      Storage::borrow(copy.raw_data(), copy.nbytes().value(), copy.storage(), /*writable=*/false),
      copy.type());
}

// `dtype` is what the array's elements stand for.
nb::object make_array(const Tensor& tensor, DType dtype, bool writable,
                      const std::optional<Ints>& byte_strides = std::nullopt) {
  const nb::object memory = nb::cast(Memory{tensor.storage(), writable});
  const nb::object shape = to_tuple(tensor.shape());
  const nb::object offset = to_python(int64_t{tensor.raw_data() - tensor.storage()->data()});
  const nb::object strides = byte_strides ? to_tuple(*byte_strides) : nb::none();
  return (*numpy_array)(shape, numpy_dtype_of(dtype), memory, offset, strides);
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  // From 3.12 on, each thread has its own current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

}  // namespace

void Lease::operator()(Storage* /*unused*/) {
  storage = nullptr;
  // Once Python has begun to exit, only the thread that holds the GIL may touch objects.
  if (release == nullptr || !nb::is_alive()) return;
  if (Py_IsInitialized() == 0 && !holds_gil()) return;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending;
  release(context);
}

Tensor lease_tensor(void* first, TensorType type, std::optional<Ints> strides, bool writable,
                    Lease lease, const std::string& device) {
  int64_t below = 0;  // The bytes that lie before `first`.
  try {
    check_type(type, "an array");
    int64_t bytes = type.nbytes();
    if (bytes == 0) strides.reset();
    if (strides) {
      // `Dim` arithmetic throws where it would overflow.
      Dim before = 0;
      Dim after = 1;
      for (size_t axis = 0; axis < strides->size(); ++axis) {
        const Dim reach = (type.shape[axis] - 1) * (*strides)[axis];
        if (reach.value() < 0) {
          before -= reach;
        } else {
          after += reach;
        }
      }
      below = before * type.dtype.bytes();
      bytes = (before + after) * type.dtype.bytes();
    }
    lease.storage = Storage::borrow(static_cast<std::byte*>(first) - below,
                                    static_cast<size_t>(bytes), nullptr, writable, device);
  } catch (...) {
    lease(nullptr);
    throw;
  }
  // The lease is the deleter, rather than the storage's owner, so that it can be found again.
  Storage* storage = lease.storage.get();
  return Tensor::from_storage(std::shared_ptr<Storage>(storage, std::move(lease)), std::move(type),
                              below, std::move(strides));
}

nb::object exporter_of(const Tensor& tensor) {
  const Lease* lease = std::get_deleter<Lease>(underlying_storage(tensor));
  return lease != nullptr && lease->exporter != nullptr ? nb::borrow(lease->exporter) : nb::none();
}

std::optional<Tensor> if_owned(nb::handle object) {
  if (!owner_class.holds(object)) return std::nullopt;
  static PyObject* const name = PyUnicode_InternFromString("tensor");
  return nb::cast<const TensorHandle&>(checked(PyObject_GetAttr(object.ptr(), name))).tensor;
}

std::optional<Tensor> if_array(nb::handle object, Access access, std::string_view what) {
  if (numpy_array.holds(object)) return from_buffer(object, access, what);
  if (const Tensor* tensor = if_tensor(object)) return *tensor;
  if (access == Access::kShare && owner_class.holds(object))
    object.attr("_check_shareable")(to_python(std::string(what)));
  if (std::optional<Tensor> owned = if_owned(object)) return owned;
  if (numpy_scalar.holds(object)) {
    if (access == Access::kShare) {
      fail(ErrorKind::kType, what, " is a NumPy scalar, which cannot be written or shared");
    }
    return from_buffer((*numpy_asarray)(object), access, what);
  }
  if (is_literal(object) || PyBytes_Check(object.ptr()) || PyType_Check(object.ptr())) {
    return std::nullopt;
  }
  if (nb::hasattr(object, "__dlpack__")) return from_dlpack(object, what);
  if (PyObject_CheckBuffer(object.ptr()) != 0) return from_buffer(object, access, what);
  if (access == Access::kRead && nb::hasattr(object, "__array__")) {
    return from_buffer((*numpy_asarray)(object), access, what);
  }
  return std::nullopt;
}

bool is_literal(nb::handle object) {
  PyObject* raw = object.ptr();
  return PyLong_Check(raw) || PyList_Check(raw) || PyTuple_Check(raw) || PyRange_Check(raw) ||
         (PyFloat_Check(raw) && !numpy_scalar.holds(object));
}

Tensor from_literal_exactly(nb::handle object, std::string_view what, bool* python_floats) {
  const nb::object result = (*literal_array)(object, nb::none(), to_python(std::string(what)));
  *python_floats = nb::cast<bool>(result[1]);
  return from_buffer(result[0], Access::kRead, what);
}

Tensor from_literal(nb::handle object, std::optional<DType> dtype, std::string_view what) {
  if (!dtype) {
    bool python_floats = false;
    const Tensor exact = from_literal_exactly(object, what, &python_floats);
    return python_floats ? convert(exact, DType::kFloat32) : exact;
  }
  if (PyFloat_Check(object.ptr())) return scalar_tensor(PyFloat_AsDouble(object.ptr()), *dtype);
  const nb::object result =
      (*literal_array)(object, to_python(*dtype), to_python(std::string(what)));
  return convert(from_buffer(result[0], Access::kRead, what), *dtype);
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.is_on_host() && tensor.numel() < kWorthAKernel) return tensor.convert(dtype);
  const ReleasedGil released;
  const GraphScope eager(nullptr);
  const OnDevice unpinned(nullptr);
  return ops::cast(tensor, dtype);
}

Tensor on_host(const Tensor& tensor) {
  if (tensor.is_on_host()) return tensor;
  const ReleasedGil released;
  return tensor.to("cpu");
}

nb::handle numpy_dtype_of(DType dtype) {
  // The GIL guards this, and it is never destroyed.
  static auto& known = *new std::vector<std::pair<DType, nb::handle>>;
  for (const auto& [key, object] : known) {
    if (key == dtype) return object;
  }
  const nb::handle object = (*numpy_dtype_for)(to_python(dtype)).release();
  known.emplace_back(dtype, object);
  return object;
}

nb::object to_numpy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!numpy_shares(dtype)) return make_array(unpack(on_host(tensor)), dtype, /*writable=*/false);
  if (!tensor.is_on_host()) return make_array(on_host(tensor), dtype, /*writable=*/false);
  if (tensor.is_contiguous()) return make_array(tensor, dtype, tensor.is_writable());
  std::optional<Ints> strides = tensor.strides();
  if (!strides) return make_array(tensor.copy(), dtype, /*writable=*/false);
  for (int64_t& stride : *strides) stride *= dtype.bytes();
  return make_array(tensor, dtype, tensor.is_writable(), strides);
}

nb::object give_to_numpy(const Tensor& tensor) {
  if (numpy_shares(tensor.dtype())) return to_numpy(on_host(tensor));
  return make_array(unpack(on_host(tensor)), tensor.dtype(), /*writable=*/true);
}

void bind_memory(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_memory_buffer)},
                                {0, nullptr}};
  const nb::class_<Memory> memory(module, "Memory", nb::type_slots(slots));
}

}  // namespace plait::python
