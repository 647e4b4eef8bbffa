// Running and recording kernels. A launch goes from Python's arguments to `Launcher::run` with no
// Python code between, and what a kernel says comes back through `sys.stdout` and `warnings`.
#include "plait/runtime/launcher.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/pools.h"
#include "plait/lang/nodes.h"
#include "plait/runtime/session.h"
#include "python/bindings/arrays.h"
#include "python/bindings/lang.h"
#include "python/bindings/origin.h"

namespace plait::python {
namespace {

constinit Imported number_for("plait.lang._arguments", "number_for");
constinit Imported range_warning("plait._errors", "OutOfRangeWarning");

// Where one operand comes from.
struct Source {
  enum class Kind : uint8_t { kNumber, kArray, kFixed, kSeed };

  Kind kind = Kind::kFixed;
  size_t position = 0;  // Among the arguments.
  Tensor tensor;
  DType dtype;
  Access access = Access::kRead;
  std::string name, description;
};

class PythonLauncher {
 public:
  // `sources` has a tensor or an argument's position for each operand. `numbers` holds the
  // positions of the arguments that are passed by value. `is_repeatable` is as in `Lowered`.
  PythonLauncher(const CodeHandle& handle, nb::handle device, int threads, const nb::list& sources,
                 const nb::set& numbers, bool is_repeatable)
      : code_(handle.code),
        threads_(threads),
        is_repeatable_(is_repeatable),
        launcher_(handle.code, to_text(device, "a device"), threads) {
    const lang::Code& code = *handle.code;
    const std::vector<int> operands = code.arrays_of(lang::Array::Kind::kOperand);
    const lang::Uses uses = lang::uses_of(code);
    PLAIT_CHECK(sources.size() == operands.size());
    for (int array : operands) {
      const nb::object given = sources[sources_.size()];
      Source& source = sources_.emplace_back();
      source.dtype = code.arrays[array].dtype;
      source.access = uses.writes[array] ? Access::kShare : Access::kRead;
      source.name = code.arrays[array].name;
      source.description = cat(code.name, ": argument ", source.name);
      if (const Tensor* tensor = if_tensor(given)) {
        source.kind = array == handle.seed ? Source::Kind::kSeed : Source::Kind::kFixed;
        source.tensor = *tensor;
      } else {
        source.kind = numbers.contains(given) ? Source::Kind::kNumber : Source::Kind::kArray;
        source.position = nb::cast<size_t>(given);
        argument_count_ = std::max(argument_count_, source.position + 1);
      }
    }
  }

  // Gives None, or a tuple with a number or a NumPy array for each result.
  nb::object run(const nb::tuple& given) {
    PLAIT_CHECK(given.size() >= argument_count_);
    std::vector<Launcher::Argument> arguments;
    arguments.reserve(sources_.size());
    for (const Source& source : sources_) arguments.push_back(argument_from(source, given));
    std::vector<Tensor> results;
    {
      const std::string* pin = OnDevice::current();
      Launcher& launcher = pin == nullptr
                               ? launcher_
                               : pinned_.try_emplace(*pin, code_, *pin, threads_).first->second;
      const ReleasedGil released;
      const auto launch = [&] { results = launcher.run(arguments); };
      is_repeatable_ ? repeat_while_pools_grow(std::cref(launch)) : launch();
      for (Tensor& result : results) {
        if (!result.is_on_host()) result = result.to("cpu");
      }
    }
    if (results.empty()) return nb::none();
    nb::object tuple = checked(PyTuple_New(std::ssize(results)));
    for (Py_ssize_t position = 0; const Tensor& result : results) {
      nb::object item = result.rank() == 0 ? to_python(result.item()) : give_to_numpy(result);
      NB_TUPLE_SET_ITEM(tuple.ptr(), position++, item.release().ptr());
    }
    return tuple;
  }

 private:
  static Launcher::Argument argument_from(const Source& source, const nb::tuple& given) {
    if (source.kind == Source::Kind::kFixed) return source.tensor;
    if (source.kind == Source::Kind::kSeed) {
      // Taken under the GIL, so that no two threads' launches draw the same numbers.
      return scalar_tensor((*source.tensor.data<uint64_t>())++, DType::kUInt64);
    }
    const nb::handle object = NB_TUPLE_GET_ITEM(given.ptr(), source.position);
    if (source.kind == Source::Kind::kArray) {
      std::optional<Tensor> array = if_array(object, source.access, source.description);
      if (!array) fail_type(source.description, "an array", object);
      return *std::move(array);
    }
    if (PyLong_Check(object.ptr()) || (source.dtype.is_float() && PyFloat_Check(object.ptr()))) {
      return to_scalar(object, source.dtype);
    }
    return to_scalar((*number_for)(object, to_python(source.dtype), to_python(source.name)),
                     source.dtype);
  }

  lang::CodePtr code_;
  int threads_;
  bool is_repeatable_;
  Launcher launcher_;
  std::map<std::string, Launcher> pinned_;  // For `on_device`. The GIL guards it.
  std::vector<Source> sources_;
  size_t argument_count_ = 0;
};

nb::object record_kernel(const CodeHandle& handle, const nb::list& given) {
  std::vector<Tensor> operands;
  for (nb::handle object : given)
    operands.push_back(nb::cast<const TensorHandle&>(object).operand());
  return to_tuple(record_or_run([&] { return lang::call(handle.code, operands); }));
}

nb::object decode(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

class AcquiredGil {
 public:
  AcquiredGil() : state_(unless_exiting([] { return PyGILState_Ensure(); })) {}
  AcquiredGil(const AcquiredGil&) = delete;
  AcquiredGil& operator=(const AcquiredGil&) = delete;
  ~AcquiredGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// These two say nothing once Python has begun to exit.

void print_text(std::string_view text) {
  if (Py_IsInitialized() == 0) return;
  const AcquiredGil gil;
  const nb::object stream = nb::borrow(PySys_GetObject("stdout"));
  if (!stream.is_valid() || stream.is_none()) return;
  const nb::object decoded = decode(text);
  const auto write = [&] { return PyFile_WriteObject(decoded.ptr(), stream.ptr(), Py_PRINT_RAW); };
  if (unless_exiting(write) != 0) throw nb::python_error();
}

void warn_out_of_range(std::string_view message) {
  if (Py_IsInitialized() == 0) return;
  const AcquiredGil gil;
  warn(*range_warning, decode(message));
}

}  // namespace

void bind_launcher(nb::module_& module) {
  set_print_handler(print_text);
  set_warning_handler(warn_out_of_range);
  nb::class_<PythonLauncher>(module, "Launcher")
      .def(nb::init<const CodeHandle&, nb::handle, int, const nb::list&, const nb::set&, bool>())
      .def("run", &PythonLauncher::run);
  module.def("record_kernel", record_kernel);
}

}  // namespace plait::python
