// Sessions. A run goes from Python's objects to `Session::run_into` with no Python code between.
#include "plait/runtime/session.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "plait/core/error.h"
#include "plait/formats/unpacked.h"
#include "plait/runtime/profile.h"
#include "python/bindings/arrays.h"
#include "python/bindings/drawing.h"
#include "python/bindings/lang.h"
#include "python/bindings/origin.h"
#include "python/bindings/packed.h"
#include "python/bindings/port_keys.h"
#include "python/bindings/profile.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

constinit Imported mapping_class("collections.abc", "Mapping");
constinit Imported matrix_inputs("plait._matrix_ports", "matrix_inputs");
constinit Imported unobserved_warning("plait._errors", "UnobservedWriteWarning");

// One of Plait's matrices or SciPy's.
bool is_sparse(nb::handle object) {
  return PyObject_CheckBuffer(object.ptr()) == 0 && if_tensor(object) == nullptr &&
         nb::hasattr(object, "nnz");
}

// The fields of its members, by name.
std::optional<nb::dict> if_struct_field(nb::handle object) {
  const nb::object members = nb::getattr(object, "field_dict", nb::none());
  if (!PyDict_Check(members.ptr())) return std::nullopt;
  return nb::borrow<nb::dict>(members);
}

// Every call into a session gives up the GIL, since it may wait for a run on another thread.
// Made once, so that a run builds no strings.
struct Labels {
  Labels(const std::vector<Port>& ports, std::string_view role) {
    for (const Port& port : ports) {
      PyObject* key = to_python(port.name).release().ptr();
      PyUnicode_InternInPlace(&key);
      keys.push_back(nb::steal(key));
      descriptions.push_back(cat(role, " ", quote(port.name)));
    }
  }

  std::vector<nb::object> keys;
  std::vector<std::string> descriptions;
};

nb::dict to_dict(nb::handle mapping, std::string_view what) {
  if (PyDict_Check(mapping.ptr())) return nb::borrow<nb::dict>(mapping);
  if (!nb::isinstance(mapping, *mapping_class)) {
    fail_type(what, "a dict from names or tensors to arrays", mapping);
  }
  nb::dict copy;
  copy.update(mapping);
  return copy;
}

nb::list values_of(nb::handle mapping) {
  return mapping.is_none() ? nb::list() : to_dict(mapping, "run").values();
}

// A number or a list takes the dtype that is wanted, unless that would drop a fraction. So does
// an array, where NumPy has no dtype that lies in memory as the wanted one does.
Tensor to_data(nb::handle object, DType wanted, Access access, const std::string& what) {
  if (std::optional<Tensor> array = if_array(object, access, what)) {
    if (!array->has_data()) {
      fail(ErrorKind::kType, what, " needs data, but was given a tensor that belongs to a graph");
    }
    const bool packs = !numpy_shares(wanted) && access == Access::kRead &&
                       if_tensor(object) == nullptr && can_stand_for(array->dtype(), wanted);
    return packs ? pack_array(*array, wanted, what) : *std::move(array);
  }
  if (access == Access::kShare) fail_type(what, "an array, since the graph writes it", object);
  if (!is_literal(object)) fail_type(what, "an array", object);
  if (bool python_floats = false; wanted.is_packed() && wanted.is_float())
    return pack_array(from_literal_exactly(object, what, &python_floats), wanted, what);
  if (!wanted.is_float()) {
    const Tensor natural = from_literal(object, std::nullopt, what);
    const bool loses = wanted.is_bool() ? !natural.dtype().is_bool() : natural.dtype().is_float();
    // The session refuses it, with both dtypes.
    if (loses && natural.numel() != 0) return natural;
  }
  return from_literal(object, wanted, what);
}

class PythonSession {
 public:
  PythonSession(Session session, std::weak_ptr<const Graph> source)
      : session_(std::move(session)),
        source_(std::move(source)),
        inputs_(session_.inputs(), "input"),
        outputs_(session_.outputs(), "output") {}

  Session& session() { return session_; }
  PythonSession fork() const {
    return {without_gil([&] { return session_.fork(); }), source_};
  }

  nb::dict run(nb::handle given_inputs, nb::handle given_outputs, nb::handle keep) {
    const bool keep_on_device = !keep.is(Py_False) && to_bool(keep, "run: keep_on_device");
    std::vector<Tensor> outputs(outputs_.keys.size());
    std::vector<nb::object> targets;
    StandIns stand_ins;
    const std::vector<Tensor> inputs = to_inputs(given_inputs, "run: inputs", stand_ins);
    if (!given_outputs.is_none()) {
      targets.resize(outputs.size());
      for (const auto& [key, value] : to_dict(given_outputs, "run: outputs")) {
        const size_t position = session_.output_position(name_of_output(key));
        const std::string& what = outputs_.descriptions[position];
        check_unset(outputs[position], what);
        targets[position] = nb::borrow(value);
        const DType dtype = session_.outputs()[position].type.dtype;
        outputs[position] = StandIns::is_needed(value, dtype)
                                ? stand_ins.add_output(value, dtype, what)
                                : to_data(value, dtype, Access::kShare, what);
      }
    }

    if (!stand_ins.empty())
      stand_ins.refuse_overlaps(values_of(given_inputs), values_of(given_outputs));
    without_gil([&] { session_.run_into(inputs, outputs, keep_on_device); });
    stand_ins.write_back();

    nb::dict results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!targets.empty() && targets[i].is_valid()) {
        results[outputs_.keys[i]] = targets[i];
      } else {
        results[outputs_.keys[i]] =
            keep_on_device ? to_python(outputs[i]) : give_to_numpy(outputs[i]);
      }
    }
    return results;
  }

  Profile profile(nb::handle given_inputs, nb::handle runs) {
    const int64_t count = to_integer(runs, "profile: runs");
    StandIns stand_ins;
    const std::vector<Tensor> inputs = to_inputs(given_inputs, "profile: inputs", stand_ins);
    if (!stand_ins.empty()) stand_ins.refuse_overlaps(values_of(given_inputs), nb::list());
    TensorMap named;
    for (size_t i = 0; i < inputs.size(); ++i) named.emplace(session_.inputs()[i].name, inputs[i]);
    Profile result = without_gil([&] { return session_.profile(named, count); });
    stand_ins.write_back();
    return result;
  }

  // By position, and gives tensors.
  nb::object run_in_order(const nb::list& given) {
    PLAIT_CHECK(given.size() == inputs_.keys.size());
    std::vector<Tensor> inputs;
    inputs.reserve(given.size());
    StandIns stand_ins;
    for (nb::handle value : given) inputs.push_back(to_input(inputs.size(), value, stand_ins));
    std::vector<Tensor> outputs(outputs_.keys.size());
    if (!stand_ins.empty()) stand_ins.refuse_overlaps(given, nb::list());
    without_gil([&] { session_.run_into(inputs, outputs, /*keep_on_device=*/true); });
    stand_ins.write_back();
    return to_tuple(outputs);
  }

  nb::object read(nb::handle key) {
    if (const std::optional<nb::dict> members = if_struct_field(key)) {
      nb::dict values;
      for (const auto& [member, field] : *members) values[member] = read(field);
      return values;
    }
    if (const nb::object cells = nb::getattr(key, "_cells", nb::none()); !cells.is_none())
      return give_to_numpy(*if_tensor(cells.attr("read_from")(reader())));
    const std::string name = name_of_variable(key);
    return give_to_numpy(without_gil([&] { return session_.read(name); }));
  }

  void write(nb::handle key, nb::handle data) {
    if (if_struct_field(key)) {
      fail(ErrorKind::kType, "a field of structs has a variable for each member: write those");
    }
    if (const nb::object cells = nb::getattr(key, "_cells", nb::none()); !cells.is_none()) {
      const auto write = [this](nb::handle variable, const TensorHandle& copy) {
        const std::string name = name_of_variable(variable);
        without_gil([&] { session_.write(name, copy.tensor); });
      };
      const auto dtype = nb::cast<DType>(cells.attr("dtype"));
      cells.attr("write_to")(to_python(to_data(data, dtype, Access::kRead, "a sparse field")),
                             reader(), nb::cpp_function(write));
      return;
    }
    const std::string name = name_of_variable(key);
    const std::vector<Port>& variables = session_.variables();
    const auto found = std::ranges::find(variables, name, &Port::name);
    // The session refuses an unknown name, with the names that there are.
    const DType dtype = found == variables.end() ? DType::kFloat32 : found->type.dtype;
    const Tensor tensor = to_data(data, dtype, Access::kRead, "variable " + quote(name));
    without_gil([&] { session_.write(name, tensor); });
  }

 private:
  // For a sparse field, which is several variables: gives a copy of one, as a tensor.
  nb::object reader() {
    return nb::cpp_function([this](nb::handle variable) {
      const std::string name = name_of_variable(variable);
      return to_python(without_gil([&] { return session_.read(name); }));
    });
  }

  // A field or an ndarray stands for the variable that it became.
  std::string name_of_variable(nb::handle key) const {
    const std::optional<Tensor> owned = if_owned(key);
    if (const Tensor* tensor = owned ? &*owned : if_tensor(key)) {
      if (std::optional<std::string> name = variable_name(*tensor, source_)) {
        const std::vector<Port>& variables = session_.variables();
        if (std::ranges::find(variables, *name, &Port::name) == variables.end()) {
          fail(ErrorKind::kValue, "the graph does not use this field or ndarray, so it has no ",
               "variable ", quote(*name));
        }
        return *std::move(name);
      }
    }
    if (owned) fail(ErrorKind::kValue, "a component of a field is no variable: give the field");
    return name_of_source(key, Value::Kind::kVariable, "a variable");
  }

  size_t input_position(nb::handle key) const {
    // A name that is written in the source is usually the very same object.
    constexpr size_t kWorthScanning = 16;
    for (size_t i = 0; i < std::min(inputs_.keys.size(), kWorthScanning); ++i) {
      if (inputs_.keys[i].is(key)) return i;
    }
    return session_.input_position(name_of_source(key, Value::Kind::kInput, "an input"));
  }

  Tensor to_input(size_t position, nb::handle value, StandIns& stand_ins) const {
    const Port& port = session_.inputs()[position];
    if (port.written && StandIns::is_needed(value, port.type.dtype))
      return stand_ins.add_input(value, port.type.dtype, inputs_.descriptions[position]);
    return to_data(value, port.type.dtype, port.written ? Access::kShare : Access::kRead,
                   inputs_.descriptions[position]);
  }

  // One that is not given is undefined.
  std::vector<Tensor> to_inputs(nb::handle given, std::string_view what,
                                StandIns& stand_ins) const {
    std::vector<Tensor> inputs(inputs_.keys.size());
    if (given.is_none()) return inputs;
    for (const auto& [key, value] : to_dict(given, what)) {
      if (!is_sparse(value)) {
        set_input(inputs, key, nb::borrow(value), stand_ins);
        continue;
      }
      const auto parts = nb::cast<nb::dict>((*matrix_inputs)(value, key, input_dtypes()));
      for (const auto& [name, part] : parts) set_input(inputs, name, part, stand_ins);
    }
    return inputs;
  }

  nb::dict input_dtypes() const {
    nb::dict dtypes;
    for (size_t i = 0; i < inputs_.keys.size(); ++i)
      dtypes[inputs_.keys[i]] = to_python(session_.inputs()[i].type.dtype);
    return dtypes;
  }

  void set_input(std::vector<Tensor>& inputs, nb::handle key, nb::handle value,
                 StandIns& stand_ins) const {
    const size_t position = input_position(key);
    check_unset(inputs[position], inputs_.descriptions[position]);
    inputs[position] = to_input(position, value, stand_ins);
  }

  static void check_unset(const Tensor& slot, const std::string& what) {
    if (slot.defined()) fail(ErrorKind::kValue, what, " was given twice");
  }

  Session session_;
  std::weak_ptr<const Graph> source_;
  Labels inputs_, outputs_;
};

// Python handles signals on its main thread alone, so no other need wait for the GIL.
unsigned long main_thread = 0;  // NOLINT(google-runtime-int): Python's type for it.

void check_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void construct(PythonSession* self, nb::handle ir, nb::handle device, nb::handle threads,
               nb::handle strict_aliasing, nb::handle require_inplace, nb::handle deterministic,
               nb::handle debug_memory, nb::handle precision) {
  if (!nb::isinstance<Ir>(ir)) fail_type("Session: ir", "an Ir", ir);
  const Ir& program = nb::cast<const Ir&>(ir);
  std::vector<std::string> devices;
  for (const nb::object& name : one_or_several(device)) {
    devices.push_back(to_text(name, "Session: device"));
  }
  SessionOptions options{.strict_aliasing = to_bool(strict_aliasing, "Session: strict_aliasing"),
                         .require_inplace = to_bool(require_inplace, "Session: require_inplace"),
                         .deterministic = to_bool(deterministic, "Session: deterministic"),
                         .debug_memory = to_bool(debug_memory, "Session: debug_memory"),
                         .precision = precision_named(to_text(precision, "Session: precision"))};
  if (!threads.is_none()) {
    const int64_t count = to_integer(threads, "Session: threads");
    if (count < 0 || count > std::numeric_limits<int>::max()) {
      fail(ErrorKind::kValue,
           "Session: threads must be a count, or 0 or None for every CPU, "
           "but is ",
           count);
    }
    options.threads = static_cast<int>(count);
  }
  Session session = without_gil([&] { return Session(program, devices, options); });
  for (const std::string& message : session.warnings())
    warn(*unobserved_warning, to_python(message));
  new (self) PythonSession(std::move(session), program.main_graph().weak_from_this());
}

nb::dict report(PythonSession& self) {
  const Report report = without_gil([&] { return self.session().report(); });
  nb::dict devices;
  for (const auto& [name, nodes] : report.devices) devices[to_python(name)] = nodes;
  nb::dict result;
  result["kernels"] = report.kernels;
  result["compilations"] = report.compilations;
  result["arena_bytes"] = report.arena_bytes;
  result["live_bytes"] = report.live_bytes;
  result["copied_bytes"] = report.copied_bytes;
  result["transferred_bytes"] = report.transferred_bytes;
  result["devices"] = devices;
  result["op_by_op"] = report.op_by_op;
  return result;
}

}  // namespace

void bind_session(nb::module_& module) {
  using Self = PythonSession&;
  main_thread = nb::cast<decltype(main_thread)>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  set_interruption_check(check_signals);
  bind_profile(module);
  nb::class_<PythonSession>(module, "Session", nb::is_weak_referenceable(),
                            "A compiled graph, and the present values of its variables.\n\n"
                            "Any thread may run it. Runs that write variables take turns.")
      .def(
          "__init__", construct, nb::arg("ir").none(), nb::arg("device").none() = "cpu",
          nb::arg("threads") = nb::none(), nb::arg("strict_aliasing").none() = false,
          nb::arg("require_inplace").none() = false, nb::arg("deterministic").none() = true,
          nb::arg("debug_memory").none() = false, nb::arg("precision").none() = "full",
          "Compiles `ir`, once for all sizes.\n\n"
          "`device` is a name, or a list in order of preference. `threads` defaults to every CPU\n"
          "that the process may use. `strict_aliasing` refuses a graph in which only the order\n"
          "written orders a write and another access to its elements, and `require_inplace` one "
          "in\n"
          "which a write needs a copy. `debug_memory` reuses no memory, and poisons what is dead.\n"
          "Every run is deterministic, whatever `deterministic` says. With `precision=\"tf32\"`, a "
          "GPU\n"
          "may round the `float32` operands of products and convolutions to 11 significant bits.")
      .def("__init__", mismatch("Session", {"ir",
                                            {"device", kOptional},
                                            {"threads", kOptional},
                                            {"strict_aliasing", kOptional},
                                            {"require_inplace", kOptional},
                                            {"deterministic", kOptional},
                                            {"debug_memory", kOptional},
                                            {"precision", kOptional}}))
      .def(
          "run", &PythonSession::run, nb::arg("inputs") = nb::none(),
          nb::arg("outputs") = nb::none(), nb::arg("keep_on_device").none() = false,
          "Runs the graph, and gives every output by name.\n\n"
          "Keys are names or tensors. An output goes into the array that `outputs` has for it, or\n"
          "else into a new one, which is a `Tensor` if `keep_on_device`. An input that the graph\n"
          "writes is written in the caller's array. A sparse matrix gives all the inputs that\n"
          "`sparse.input` made under its key.")
      .def("run",
           mismatch("run",
                    {{"inputs", kOptional}, {"outputs", kOptional}, {"keep_on_device", kOptional}}))
      .def("profile", &PythonSession::profile, nb::arg("inputs") = nb::none(),
           nb::arg("runs").none() = 1,
           "Runs the graph `runs` times, waiting for each kernel and timing it.\n\n"
           "These are real runs, but an input that the graph writes starts each as it was given.\n"
           "A session's first run is its slowest, so run it once before.")
      .def("profile", mismatch("profile", {{"inputs", kOptional}, {"runs", kOptional}}))
      .def("_run_in_order", &PythonSession::run_in_order)
      .def("read", &PythonSession::read, nb::arg("variable").none(),
           "A copy of a variable's present value.")
      .def("read", mismatch("read", {"variable"}))
      .def("write", &PythonSession::write, nb::arg("variable").none(), nb::arg("data").none(),
           "Copies `data` into a variable.")
      .def("write", mismatch("write", {{"variable"}, {"data"}}))
      .def(
          "reset", [](Self self) { without_gil([&] { self.session().reset(); }); },
          "Gives the variables their first values again.")
      .def("fork", &PythonSession::fork,
           "A session with a copy of the variables, which shares the code and the constants.")
      .def(
          "save",
          [](Self self, nb::handle path) {
            const std::string file = to_path(path);
            without_gil([&] { self.session().save(file); });
          },
          nb::arg("path").none(), "Stores the graph, with the variables' present values.")
      .def("save", mismatch("save", {"path"}))
      .def("report", report,
           "Figures as of the last run: `kernels`, `compilations`, `arena_bytes`, `live_bytes`,\n"
           "`copied_bytes`, `transferred_bytes`, which steps move between memories, `devices`,\n"
           "which counts the nodes on each, and `op_by_op`, which is\n"
           "true if an input that the graph writes overlapped another.")
      .def(
          "_draw",
          [](Self self, nb::handle format, nb::handle title, nb::handle max_boxes) {
            const DrawingOptions options = to_drawing_options(format, title, max_boxes);
            return to_python(without_gil([&] { return draw(self.session(), options); }));
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def(
          "explain",
          [](Self self) {
            return to_python(without_gil([&] { return self.session().explain(); }));
          },
          "The kernels in order, with their ops, origins and devices; why each value is stored\n"
          "and each copy made; and memory over time.")
      .def_prop_ro("threads", [](Self self) { return self.session().threads(); });
}

}  // namespace plait::python
