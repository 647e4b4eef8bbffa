// `plait._plait`: the native half of the package. python/plait/_plait.pyi declares its names.
#include <cstring>
#include <exception>
#include <new>

#include "plait/c/api.h"
#include "plait/core/error.h"
#include "plait/devices/device.h"
#include "python/bindings/conversions.h"
#include "python/bindings/graph.h"
#include "python/bindings/lang.h"

namespace plait::python {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kValue:
      return "InvalidValueError";
    case ErrorKind::kType:
      return "InvalidTypeError";
    case ErrorKind::kIndex:
      return "OutOfRangeError";
    case ErrorKind::kMemory:
      return "OutOfMemoryError";
    case ErrorKind::kFile:
      return "FileError";
    case ErrorKind::kUnsupported:
      return "UnsupportedError";
    case ErrorKind::kDevice:
      return "DeviceError";
    case ErrorKind::kAssertion:
      return "KernelAssertionError";
    case ErrorKind::kCompilation:
      return "CompilationError";
    case ErrorKind::kInternal:
      break;
  }
  return "InternalError";
}

void set_error(nb::handle errors, ErrorKind kind, std::string_view message) {
  const nb::object text =
      checked(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  PyErr_SetObject(errors.attr(class_name(kind)).ptr(), text.ptr());
}

void translate(const std::exception_ptr& exception, void* errors) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(static_cast<PyObject*>(errors), error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    set_error(static_cast<PyObject*>(errors), ErrorKind::kMemory, "out of memory");
  }
}

nb::list device_statuses() {
  std::vector<DeviceStatus> statuses;
  {
    const ReleasedGil released;
    statuses = devices();
  }
  nb::list result;
  for (const auto& [name, available, detail] : statuses) {
    result.append(nb::make_tuple(to_python(name), available, to_python(detail)));
  }
  return result;
}

// Those that `sys.path` has now. An entry that is no absolute path is not to be trusted with code.
void note_package_folders() {
  std::vector<std::string> folders;
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!PyUnicode_Check(entry.ptr())) continue;
    const nb::object path = checked(PyUnicode_EncodeFSDefault(entry.ptr()));
    if (const char* text = PyBytes_AsString(path.ptr()); *text == '/') folders.emplace_back(text);
  }
  set_package_folders(std::move(folders));
}

void bind(nb::module_& module) {
  // The classes and dtypes that the bindings cache stay until the process ends, by design.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate,
                                    nb::module_::import_("plait._errors").release().ptr());
  bind_values(module);
  bind_tensor(module);
  bind_functions(module);
  bind_graph(module);
  bind_control(module);
  bind_masks(module);
  bind_quantization(module);
  bind_session(module);
  bind_sparse(module);
  bind_code(module);
  bind_launcher(module);
  bind_lasting(module);
  bind_levels(module);
  module.def("device_statuses", device_statuses);
  module.attr("__version__") = plait_version();
  note_package_folders();
}

}  // namespace
}  // namespace plait::python

NB_MODULE(_plait, module) { plait::python::bind(module); }
