// Plait's small values to and from Python. Each `to_X` throws an `Error` that starts with `what`.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/core/shape.h"
#include "plait/graph/tensor.h"

namespace plait::python {

namespace nb = nanobind;

// A module's attribute, imported on first use and then kept. A function-local `static` would hold
// its lock during an import, which gives up the GIL, and so could deadlock. An import runs Python
// code, so take a pending exception into an `nb::python_error` before using one of these.
class Imported {
 public:
  constexpr Imported(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle operator*();
  // For a class: whether `object` is an instance.
  bool holds(nb::handle object) {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>((**this).ptr()));
  }

 private:
  const char* module_;
  const char* name_;
  PyObject* object_ = nullptr;
};

// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

template <typename Function>
auto without_gil(const Function& function) {
  const ReleasedGil released;
  return function();
}

// Python ends a daemon thread at exit by unwinding it, when it next asks for the GIL. That would
// abort the process, so around `call`, which throws nothing else, the thread waits for the end.
template <typename Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    while (true) pause();
  }
}

// The native part of `plait.Tensor`.
struct TensorHandle {
  ~TensorHandle();

  // `x += 1` leaves `x` the same object, which still names its input or variable and outlives a
  // body that wrote it. Later ops take the write's result in its place, so data flows from that.
  void follow(const Tensor& write);
  const Tensor& operand() const;

  Tensor tensor;
  std::vector<Tensor> writes{};  // The last in each graph, the innermost last.
};

// Takes over the new reference that a C API call gave, or throws the error that it set.
nb::object checked(PyObject* result);

[[noreturn]] void fail_type(std::string_view what, std::string_view expected, nb::handle given);

// "reshape: shape[1]", from "reshape: shape".
std::string entry_of(std::string_view what, size_t index);

// Bytes that are not UTF-8, which a name from a file may hold, survive the round trip.
nb::object to_python(const std::string& text);
nb::object to_python(DType dtype);
// A static dimension is an `int`.
nb::object to_python(const Dim& dim);
nb::object to_python(int64_t value);
nb::object to_python(const Scalar& scalar);
// A graph's value has at most one Python object at a time, so `is` and dictionaries work on it.
nb::object to_python(const Tensor& tensor);

template <typename Range>
nb::object to_tuple(const Range& items) {
  nb::object tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  Py_ssize_t position = 0;
  for (const auto& item : items) {
    NB_TUPLE_SET_ITEM(tuple.ptr(), position++, to_python(item).release().ptr());
  }
  return tuple;
}

std::string to_text(nb::handle object, std::string_view what);
std::string to_path(nb::handle object);
// Takes a NumPy dtype or a name as well.
DType to_dtype(nb::handle object, std::string_view what);
// Whether `object` looks like something that `to_dtype` takes.
bool is_dtype(nb::handle object);
bool to_bool(nb::handle object, std::string_view what);
// These two take a `Dim` only in a trace, which then holds for that value alone.
int64_t to_integer(nb::handle object, std::string_view what);
double to_float(nb::handle object, std::string_view what);
// An integer, a `Dim` or a name.
Dim to_dim(nb::handle object, std::string_view what);
// One dimension or several.
Shape to_shape(nb::handle object, std::string_view what);
// The items of a list, tuple, range or data of rank 1 or more; else `object` alone.
std::vector<nb::object> one_or_several(nb::handle object);
// Whether that takes `object` for a list.
bool is_several(nb::handle object);

// Each is null unless `object` is one.
const Tensor* if_tensor(nb::handle object);
const Tensor* if_operand(nb::handle object);  // As `TensorHandle::operand`.
std::optional<Dim> if_dim(nb::handle object);

// Each adds one part of the module.
void bind_dtypes(nb::module_& module);
void bind_values(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_session(nb::module_& module);
void bind_sparse(nb::module_& module);

}  // namespace plait::python
