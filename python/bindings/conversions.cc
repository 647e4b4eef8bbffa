#include "python/bindings/conversions.h"

#include <algorithm>
#include <unordered_map>

#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "python/bindings/arrays.h"

namespace plait::python {
namespace {

constinit Imported dim_class("plait._symbolic", "Dim");
constinit Imported number_class("plait._symbolic", "Number");
constinit Imported tensor_class("plait._tensor", "Tensor");
constinit Imported numpy_array("numpy", "ndarray");
constinit Imported numpy_bool("numpy", "bool_");

constexpr std::string_view kDimension = "an integer or a name";

// The GIL guards this. It is never destroyed, since objects may outlive static destructors.
auto& handles = *new std::unordered_map<const Value*, std::pair<const TensorHandle*, PyObject*>>;

// Replaces the pending exception, which `given` raised when it was asked for its value.
[[noreturn]] void fail_conversion(std::string_view what, std::string_view expected,
                                  nb::handle given) {
  nb::python_error error;
  if (!error.matches(PyExc_Exception)) throw std::move(error);

  constexpr std::string_view kNotStatic = " must be known when the graph is built, but is ";
  if (const Tensor* tensor = if_tensor(given)) {
    if (!tensor->has_data()) {
      fail(ErrorKind::kType, what, kNotStatic, "a tensor of the graph, of type ", tensor->type(),
           expected == kDimension ? ": ops.measure makes a size of one" : "");
    }
    fail(ErrorKind::kType, what, " must be ", expected, ", but is a tensor of type ",
         tensor->type());
  }
  if (!error.matches(PyExc_TypeError)) {
    fail(ErrorKind::kValue, what, " must be ", expected, ", but converting it raised ",
         to_text(nb::repr(error.value()), what));
  }
  if (number_class.holds(given)) {
    fail(ErrorKind::kType, what, kNotStatic, dim_class.holds(given) ? "the dynamic size " : "",
         to_text(nb::repr(given), what));
  }
  fail_type(what, expected, given);
}

int64_t read_integer(nb::handle object, std::string_view what, std::string_view expected) {
  if (!PyIndex_Check(object.ptr()) || PyBool_Check(object.ptr())) fail_type(what, expected, object);
  const nb::object integer = nb::steal(PyNumber_Index(object.ptr()));
  if (!integer.is_valid()) fail_conversion(what, expected, object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) fail(ErrorKind::kValue, what, " does not fit in 64 bits");
  return value;
}

bool is_within_reach(const Tensor& tensor) {
  const Graph* graph = GraphScope::current();
  return graph != nullptr && GraphScope::value_of(tensor)->graph == graph;
}

// `plait.Dim` holds a `Form`, and adds what Python means by a number.
void bind_form(nb::module_& module) {
  nb::class_<Dim>(module, "Form")
      .def("__init__",
           [](Dim* self, nb::handle name) { new (self) Dim(to_text(name, "a dimension's name")); })
      .def("__str__",
           [](const Dim& self) {
             const Atom* atom = self.atom();
             return to_python(atom != nullptr && atom->is_symbol() ? atom->name : self.to_string());
           })
      .def("names",
           [](const Dim& self) {
             nb::list names;
             for (const Dim& symbol : self.symbols()) names.append(to_python(symbol.atom()->name));
             return names;
           })
      .def("evaluate", [](const Dim& self, const nb::dict& sizes) {
        Sizes values;
        for (const Dim& symbol : self.symbols()) {
          const std::string& name = symbol.atom()->name;
          if (const nb::object key = to_python(name); sizes.contains(key)) {
            values.emplace(name, to_integer(sizes[key], name));
          }
        }
        return self.evaluate(values);
      });

  const auto define = [&](const char* name, Dim (*operation)(const Dim&, const Dim&)) {
    module.def(name, [operation](nb::handle a, nb::handle b) {
      return to_python(operation(to_dim(a, "an operand"), to_dim(b, "an operand")));
    });
  };
  define("dim_add", plait::operator+);
  define("dim_sub", plait::operator-);
  define("dim_mul", plait::operator*);
  define("dim_div", plait::operator/);
  define("dim_mod", plait::operator%);
  define("dim_max", plait::max);
  module.def("provably_at_most", [](nb::handle a, nb::handle b) {
    return provably_at_most(to_dim(a, "an operand"), to_dim(b, "an operand"));
  });
}

}  // namespace

nb::handle Imported::operator*() {
  if (object_ == nullptr) {
    object_ = nb::object(nb::module_::import_(module_).attr(name_)).release().ptr();
  }
  return object_;
}

ReleasedGil::~ReleasedGil() {
  unless_exiting([&] { PyEval_RestoreThread(state_); });
}

TensorHandle::~TensorHandle() {
  const auto found = handles.find(tensor.value());
  if (found != handles.end() && found->second.first == this) handles.erase(found);
}

void TensorHandle::follow(const Tensor& write) {
  if (write.has_data()) return;
  // Asking makes a body capture, so it goes no further than `operand` has gone.
  while (!writes.empty() && (writes.back().value()->graph == write.value()->graph ||
                             !is_within_reach(writes.back()))) {
    writes.pop_back();
  }
  writes.push_back(write);
}

const Tensor& TensorHandle::operand() const {
  const auto found = std::find_if(writes.rbegin(), writes.rend(), is_within_reach);
  return found == writes.rend() ? tensor : *found;
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void fail_type(std::string_view what, std::string_view expected, nb::handle given) {
  fail(ErrorKind::kType, what, " must be ", expected, ", but is ",
       given.is_none() ? "None" : cat("of type ", nb::inst_name(given).c_str()));
}

std::string entry_of(std::string_view what, size_t index) {
  return std::string(what) + "[" + std::to_string(index) + "]";
}

nb::object to_python(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object to_python(int64_t value) { return checked(PyLong_FromLongLong(value)); }

nb::object to_python(const Dim& dim) {
  if (dim.is_static()) return to_python(dim.value());
  return (*dim_class)(nb::cast(dim, nb::rv_policy::copy));
}

nb::object to_python(const Scalar& scalar) {
  if (scalar.is_bool()) return nb::bool_(scalar.as<bool>());
  if (scalar.is_float()) return nb::float_(scalar.as<double>());
  if (scalar.fits(DType::kInt64)) return to_python(scalar.as<int64_t>());
  return checked(PyLong_FromUnsignedLongLong(scalar.as<uint64_t>()));
}

nb::object to_python(const Tensor& tensor) {
  const Value* value = tensor.value();
  if (value != nullptr) {
    // An object that is being destroyed stays in the table while its weak references are told.
    const auto found = handles.find(value);
    if (found != handles.end() && Py_REFCNT(found->second.second) > 0) {
      return nb::borrow(found->second.second);
    }
  }
  nb::object object = nb::inst_alloc(*tensor_class);
  const auto* handle = new (nb::inst_ptr<TensorHandle>(object)) TensorHandle{tensor};
  nb::inst_mark_ready(object);
  if (value != nullptr) handles[value] = {handle, object.ptr()};
  return object;
}

std::string to_text(nb::handle object, std::string_view what) {
  if (!PyUnicode_Check(object.ptr())) fail_type(what, "a string", object);
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size)) {
    return {text, static_cast<size_t>(size)};
  }
  PyErr_Clear();
  const auto bytes = nb::borrow<nb::bytes>(
      checked(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

std::string to_path(nb::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), &encoded) == 0) {
    const nb::python_error error;
    if (error.matches(PyExc_TypeError)) fail_type("path", "a string or a path", object);
    fail(ErrorKind::kValue, "path is not usable: ", nb::str(error.value()).c_str());
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

bool to_bool(nb::handle object, std::string_view what) {
  constexpr std::string_view kExpected = "True or False";
  if (!PyLong_Check(object.ptr()) && !numpy_bool.holds(object)) fail_type(what, kExpected, object);
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) fail_conversion(what, kExpected, object);
  return truth == 1;
}

int64_t to_integer(nb::handle object, std::string_view what) {
  return read_integer(object, what, "an integer");
}

double to_float(nb::handle object, std::string_view what) {
  const double value = PyFloat_AsDouble(object.ptr());
  if (PyErr_Occurred() != nullptr) fail_conversion(what, "a number", object);
  return value;
}

Dim to_dim(nb::handle object, std::string_view what) {
  if (PyUnicode_Check(object.ptr())) return to_text(object, what);
  if (std::optional<Dim> dim = if_dim(object)) return *std::move(dim);
  return read_integer(object, what, kDimension);
}

Shape to_shape(nb::handle object, std::string_view what) {
  if (!is_several(object)) return {to_dim(object, what)};
  Shape shape;
  for (const nb::object& item : one_or_several(object)) {
    shape.push_back(to_dim(item, entry_of(what, shape.size())));
  }
  return shape;
}

bool is_several(nb::handle object) {
  const Tensor* tensor = if_tensor(object);
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr()) ||
         (tensor != nullptr && tensor->has_data() && tensor->rank() > 0) ||
         (numpy_array.holds(object) && nb::cast<int>(object.attr("ndim")) > 0);
}

std::vector<nb::object> one_or_several(nb::handle object) {
  if (!is_several(object)) return {nb::borrow(object)};
  std::vector<nb::object> items;
  // Iterating over a tensor would record ops in the open graph.
  const nb::object list =
      if_tensor(object) != nullptr ? object.attr("tolist")() : nb::borrow(object);
  for (nb::handle item : list) items.push_back(nb::borrow(item));
  return items;
}

const Tensor* if_tensor(nb::handle object) {
  if (!tensor_class.holds(object) || !nb::inst_ready(object)) return nullptr;
  return &nb::inst_ptr<TensorHandle>(object)->tensor;
}

const Tensor* if_operand(nb::handle object) {
  return if_tensor(object) == nullptr ? nullptr : &nb::inst_ptr<TensorHandle>(object)->operand();
}

std::optional<Dim> if_dim(nb::handle object) {
  if (!dim_class.holds(object)) return std::nullopt;
  return nb::cast<Dim>(object.attr("_form"));
}

void bind_values(nb::module_& module) {
  bind_dtypes(module);
  bind_form(module);
}

}  // namespace plait::python
