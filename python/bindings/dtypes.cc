// `plait.DType`. Equal dtypes are one object.
#include <algorithm>
#include <map>

#include "plait/core/error.h"
#include "python/bindings/arrays.h"
#include "python/bindings/packed.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

constinit Imported call_dtype("plait.lang._arguments", "call_dtype");
constinit Imported as_dtype("plait._arrays", "dtype_named");
constinit Imported numpy_dtype("numpy", "dtype");

// The GIL guards this. It is never destroyed, since objects may outlive static destructors.
auto& dtype_objects = *new std::map<std::array<uint64_t, 2>, nb::handle>;

std::string name_of_dtype(nb::handle object, std::string_view what) {
  if (PyUnicode_Check(object.ptr())) return to_text(object, what);
  if (!PyType_Check(object.ptr()) && !numpy_dtype.holds(object)) fail_type(what, "a dtype", object);
  return to_text((*numpy_dtype)(object).attr("name"), what);
}

bool is_global(DType dtype) {
  return !dtype.is_packed() || std::ranges::count(DType::narrow_floats(), dtype) > 0;
}

// What follows "plait." in an expression that gives it.
std::string spelling(DType dtype) {
  if (is_global(dtype)) return dtype.name();
  const char* end = dtype.has_sign() ? ")" : ", signed=False)";
  if (dtype.is_integer()) return cat("qint(", dtype.bits(), end);
  if (dtype.is_fixed()) return cat("qfixed(", dtype.bits(), ", ", Scalar(dtype.max_value()), end);
  const int exponent = dtype.format().exponent_bits;
  return cat("qfloat(", exponent, ", ", dtype.bits() - exponent, end);
}

nb::object reduce(DType dtype) {
  // A string pickles as the global of that name.
  if (is_global(dtype)) return to_python(dtype.name());
  return nb::make_tuple(*as_dtype, nb::make_tuple(to_python(dtype.name())));
}

nb::object if_fixed(DType dtype, double value) {
  return dtype.is_fixed() ? nb::object(nb::float_(value)) : nb::none();
}

nb::object stored_as(nb::handle number, nb::handle target) {
  const DType dtype = to_dtype(target, "dtype");
  if (PyIndex_Check(number.ptr()) == 0)
    return to_python(Scalar(to_float(number, "the number")).cast(dtype));
  const nb::object integer = checked(PyNumber_Index(number.ptr()));
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return to_python(Scalar(value).cast(dtype));
  if (!dtype.is_integer()) return to_python(Scalar(to_float(integer, "the number")).cast(dtype));
  return to_python(Scalar(PyLong_AsUnsignedLongLongMask(integer.ptr())).cast(dtype));
}

void bind_makers(nb::module_& module) {
  module.def(
      "qint",
      [](nb::handle bits, nb::handle is_signed) {
        return to_python(qint(to_integer(bits, "qint: bits"), to_bool(is_signed, "qint: signed")));
      },
      nb::arg("bits").none(), nb::arg("signed").none() = true,
      "The packed dtype of integers of 1 to 32 bits. They wrap.");
  module.def("qint", mismatch("qint", {"bits", {"signed", kOptional}}));
  module.def(
      "qfixed",
      [](nb::handle bits, nb::handle max_value, nb::handle is_signed) {
        return to_python(qfixed(to_integer(bits, "qfixed: bits"),
                                to_float(max_value, "qfixed: max_value"),
                                to_bool(is_signed, "qfixed: signed")));
      },
      nb::arg("bits").none(), nb::arg("max_value").none(), nb::arg("signed").none() = true,
      "The packed dtype of multiples of `max_value / 2**(bits - 1)`, or of `max_value / 2**bits`\n"
      "if unsigned. They round half away from zero, and wrap.");
  module.def("qfixed", mismatch("qfixed", {"bits", "max_value", {"signed", kOptional}}));
  module.def(
      "qfloat",
      [](nb::handle exp, nb::handle frac, nb::handle is_signed) {
        return to_python(qfloat(to_integer(exp, "qfloat: exp"), to_integer(frac, "qfloat: frac"),
                                to_bool(is_signed, "qfloat: signed")));
      },
      nb::arg("exp").none(), nb::arg("frac").none(), nb::arg("signed").none() = true,
      "The packed dtype of floats with `exp` bits of exponent, and `frac` bits for the fraction\n"
      "and the sign if there is one. They round half away from zero.");
  module.def("qfloat", mismatch("qfloat", {"exp", "frac", {"signed", kOptional}}));
}

}  // namespace

nb::object to_python(DType dtype) {
  auto found = dtype_objects.find(dtype.key());
  if (found == dtype_objects.end()) {
    const nb::handle object = nb::cast(dtype, nb::rv_policy::copy).release();
    found = dtype_objects.emplace(dtype.key(), object).first;
  }
  return nb::borrow(found->second);
}

DType to_dtype(nb::handle object, std::string_view what) {
  if (nb::isinstance<DType>(object)) return nb::cast<DType>(object);
  const std::string name = name_of_dtype(object, what);
  if (const std::optional<DType> dtype = DType::from_name(name)) return *dtype;
  if (const std::optional<DType> dtype = ml_dtype_named(name)) return *dtype;
  fail(ErrorKind::kType, what, " must be one of ", join(DType::all()),
       ", or a packed dtype, but is ", quote(name));
}

bool is_dtype(nb::handle object) {
  if (PyUnicode_Check(object.ptr())) return DType::from_name(to_text(object, "")).has_value();
  return nb::isinstance<DType>(object) || PyType_Check(object.ptr()) || numpy_dtype.holds(object);
}

void bind_dtypes(nb::module_& module) {
  nb::class_<DType>(module, "DType", "The type of a tensor's elements.")
      .def_prop_ro("name", [](DType self) { return to_python(self.name()); })
      .def_prop_ro("bits", &DType::bits)
      .def_prop_ro("itemsize", &DType::bytes)
      .def_prop_ro("is_bool", &DType::is_bool)
      .def_prop_ro("is_integer", &DType::is_integer)
      .def_prop_ro("is_signed", &DType::is_signed)
      .def_prop_ro("is_float", &DType::is_float)
      .def_prop_ro("is_packed", &DType::is_packed)
      .def_prop_ro("is_fixed", &DType::is_fixed)
      .def_prop_ro("has_sign", &DType::has_sign)
      .def_prop_ro(
          "arithmetic", [](DType self) { return to_python(self.arithmetic()); },
          "The dtype in which arithmetic is done, which holds every value of this one.")
      .def_prop_ro(
          "step", [](DType self) { return if_fixed(self, self.step()); },
          "The distance between the values of a `qfixed`. None for other dtypes.")
      .def_prop_ro(
          "max_value", [](DType self) { return if_fixed(self, self.max_value()); },
          "What a `qfixed` was made with: its values lie below it. None for other dtypes.")
      // What `numpy.dtype` looks for: the first from NumPy 2.4, the second before.
      .def_prop_ro("__numpy_dtype__", [](DType self) { return numpy_dtype_of(self); })
      .def_prop_ro("dtype", [](DType self) { return numpy_dtype_of(self); })
      // What a kernel expects of a type: `ti.i64(x)`, and the methods that its vector types have.
      .def(
          "__call__",
          [](DType self, nb::handle value) { return (*call_dtype)(to_python(self), value); },
          nb::arg().none())
      .def("to_string",
           [](DType self) { return to_python(self.is_bool() ? "u1" : self.short_name()); })
      .def("element_type", [](DType self) { return to_python(self); })
      .def("shape", [](DType /*self*/) { return nb::list(); })
      .def("__str__", [](DType self) { return to_python(self.name()); })
      .def("__repr__", [](DType self) { return to_python("plait." + spelling(self)); })
      .def("__reduce__", reduce)
      .def("__hash__", [](DType self) { return nb::hash(to_python(self.name())); })
      .def(
          "__eq__",
          [](DType self, nb::handle other) {
            try {
              return nb::borrow(self == to_dtype(other, "") ? Py_True : Py_False);
            } catch (const Error&) {
              return nb::borrow(Py_NotImplemented);
            }
          },
          nb::arg().none());
  for (const std::span<const DType> named : {DType::all(), DType::narrow_floats()}) {
    // A global named `bool` would hide the built-in from the stub's annotations.
    for (DType dtype : named)
      module.attr(dtype.is_bool() ? "bool_" : dtype.name().c_str()) = to_python(dtype);
  }
  bind_makers(module);
  module.def("stored_as", stored_as, nb::arg().none(), nb::arg().none());
  module.def(
      "as_dtype", [](nb::handle dtype) { return to_python(to_dtype(dtype, "dtype")); },
      nb::arg().none());
}

}  // namespace plait::python
