#include "python/bindings/origin.h"

#include <utility>

#include "python/bindings/conversions.h"

namespace plait::python {
namespace {

PyFrameObject* as_frame(nb::handle frame) { return reinterpret_cast<PyFrameObject*>(frame.ptr()); }

// The frame, which is null if there is none, and how many of the package's own lie within it.
std::pair<nb::object, int> callers_frame() {
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  int depth = 0;
  for (; frame.is_valid(); ++depth) {
    const nb::object globals = frame.attr("f_globals");
    PyObject* package = PyDict_GetItemString(globals.ptr(), "__package__");
    if (package == nullptr || !PyUnicode_Check(package) ||
        (PyUnicode_CompareWithASCIIString(package, "plait") != 0 &&
         PyUnicode_CompareWithASCIIString(package, "plait.lang") != 0)) {
      break;
    }
    frame = frame.attr("f_back");
    if (frame.is_none()) frame.reset();
  }
  return {std::move(frame), depth};
}

}  // namespace

std::string callers_line() {
  const nb::object frame = callers_frame().first;
  if (!frame.is_valid()) return "";
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame))));
  const std::string path = to_text(code.attr("co_filename"), "a file name");
  return path.substr(path.rfind('/') + 1) + ":" +
         std::to_string(PyFrame_GetLineNumber(as_frame(frame)));
}

void warn(nb::handle category, nb::handle text) {
  const int level = callers_frame().second + 1;
  if (unless_exiting([&] { return PyErr_WarnFormat(category.ptr(), level, "%U", text.ptr()); }) !=
      0) {
    throw nb::python_error();
  }
}

}  // namespace plait::python
