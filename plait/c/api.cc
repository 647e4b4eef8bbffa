#include "plait/c/api.h"

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/devices/host.h"
#include "plait/formats/file.h"
#include "plait/graph/inference.h"
#include "plait/runtime/session.h"

namespace plait::c {
namespace {

// A type, in memory that C can point to.
struct Described {
  explicit Described(const TensorType& type) : dtype(type.dtype.name()) {
    for (const Dim& extent : type.shape) shape.push_back(extent.is_static() ? extent.value() : -1);
  }

  std::string dtype;
  std::vector<int64_t> shape;
};

class Ports {
 public:
  explicit Ports(const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      const Described& type = types_.emplace_back(port.type);
      std::vector<const char*>& dimensions = dimensions_.emplace_back();
      for (const Dim& extent : port.type.shape)
        dimensions.push_back(texts_.emplace_back(cat(extent)).c_str());
      list_.push_back({texts_.emplace_back(port.name).c_str(), type.dtype.c_str(),
                       type.shape.data(), dimensions.data(), dimensions.size(), port.written});
    }
  }
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;

  const std::vector<PlaitPort>& list() const { return list_; }

 private:
  std::vector<PlaitPort> list_;
  std::deque<Described> types_;
  std::deque<std::vector<const char*>> dimensions_;
  std::deque<std::string> texts_;
};

struct Loaded {
  explicit Loaded(Session made)
      : session(std::move(made)),
        ports{Ports(session.inputs()), Ports(session.outputs()), Ports(session.variables())} {}

  Session session;
  std::array<Ports, 3> ports;  // By kind.
};

thread_local std::string last_error;

template <typename Function>
PlaitStatus guarded(const Function& function) noexcept {
  try {
    function();
    return PLAIT_OK;
  } catch (const std::exception& error) {
    try {
      last_error = error.what();
    } catch (const std::bad_alloc&) {
      last_error = "out of memory";  // It fits in the string itself.
    }
    return status_of_exception();
  }
}

template <typename T>
T* given(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail(ErrorKind::kValue, "the pointer to the ", what, " is null");
  return pointer;
}

Tensor tensor_of(const PlaitArray& array, std::string_view name, bool writable) {
  const std::string what = cat("the array for ", quote(name));
  const std::optional<DType> dtype = DType::from_name(given(array.dtype, "dtype"));
  if (!dtype) fail(ErrorKind::kType, what, " has the unknown dtype ", quote(array.dtype));
  if (array.rank > kMaxRank)
    fail(ErrorKind::kValue, what, " has rank ", array.rank, ", and the limit is ", kMaxRank);
  TensorType type{*dtype, {}};
  for (size_t axis = 0; axis < array.rank; ++axis)
    type.shape.push_back(given(array.shape, "shape")[axis]);
  check_type(type, what);
  if (std::cmp_not_equal(type.nbytes().value(), array.bytes))
    fail(ErrorKind::kValue, what, " has ", array.bytes, " bytes, but ", type, " takes ",
         type.nbytes());
  if (array.bytes > 0) given(array.data, "data");
  return borrow(array.data, std::move(type), writable);
}

Session session_for(const char* path, const PlaitOptions* options) {
  if (options == nullptr) return Session(load(path));
  if (!PLAIT_HAS_FIELD(PlaitOptions, options, threads))
    fail(ErrorKind::kValue, "the options' struct_size must be sizeof(PlaitOptions)");
  std::vector<std::string> devices;
  for (size_t i = 0; i < options->device_count; ++i)
    devices.emplace_back(given(given(options->devices, "devices")[i], "device's name"));
  if (devices.empty()) devices = {"cpu"};
  SessionOptions own{.threads = options->threads};
  if (options->precision != nullptr) own.precision = precision_named(options->precision);
  return {load(path), devices, own};
}

}  // namespace
}  // namespace plait::c

using plait::ErrorKind;
using plait::Tensor;
using plait::c::given;
using plait::c::guarded;
using plait::c::tensor_of;

struct PlaitSession {
  std::shared_ptr<plait::c::Loaded> loaded;
};

struct PlaitBinding {
  // An array within a result of the last run keeps that result alive, for as long as it is bound.
  Tensor hold(const PlaitArray* array, const char* name, bool writable) const {
    if (array == nullptr) return {};
    const Tensor borrowed = tensor_of(*array, name, writable);
    const auto [first, last] = borrowed.span();
    for (const Tensor& result : results) {
      if (first <= last && result.span().first <= first && last <= result.span().second) {
        return Tensor::from_storage(result.storage(), borrowed.type(),
                                    borrowed.raw_data() - result.storage()->data());
      }
    }
    return borrowed;
  }

  std::shared_ptr<plait::c::Loaded> loaded;
  std::vector<Tensor> inputs, outputs;  // Undefined where they are not bound.
  // Both are empty unless the last run has succeeded.
  std::vector<Tensor> results{};
  std::vector<plait::c::Described> types{};
};

const char* plait_version() { return PLAIT_VERSION; }
const char* plait_last_error() { return plait::c::last_error.c_str(); }

PlaitStatus plait_load(const char* path, const PlaitOptions* options, PlaitSession** session) {
  return guarded([&] {
    *given(session, "session") = nullptr;
    *session = new PlaitSession{
        std::make_shared<plait::c::Loaded>(plait::c::session_for(given(path, "path"), options))};
  });
}

void plait_session_free(PlaitSession* session) { delete session; }

PlaitStatus plait_ports(const PlaitSession* session, int32_t kind, const PlaitPort** ports,
                        size_t* count) {
  return guarded([&] {
    if (kind < PLAIT_INPUTS || kind > PLAIT_VARIABLES)
      plait::fail(ErrorKind::kValue, "there are no ports of the kind ", kind);
    const std::vector<PlaitPort>& list = given(session, "session")->loaded->ports[kind].list();
    *given(ports, "ports") = list.data();
    *given(count, "count") = list.size();
  });
}

PlaitStatus plait_read_variable(const PlaitSession* session, const char* name,
                                const PlaitArray* array) {
  return guarded([&] {
    const Tensor value = given(session, "session")->loaded->session.read(given(name, "name"));
    const Tensor target = tensor_of(*given(array, "array"), name, /*writable=*/true);
    if (target.type() != value.type()) {
      plait::fail(target.dtype() == value.dtype() ? ErrorKind::kValue : ErrorKind::kType,
                  "variable ", plait::quote(name), " is ", value.type(), ", but the array is ",
                  target.type());
    }
    target.assign(value);
  });
}

PlaitStatus plait_write_variable(PlaitSession* session, const char* name, const PlaitArray* array) {
  return guarded([&] {
    const Tensor value = tensor_of(*given(array, "array"), given(name, "name"), /*writable=*/false);
    given(session, "session")->loaded->session.write(name, value);
  });
}

PlaitStatus plait_binding_create(PlaitSession* session, PlaitBinding** binding) {
  return guarded([&] {
    *given(binding, "binding") = nullptr;
    const plait::Session& own = given(session, "session")->loaded->session;
    *binding = new PlaitBinding{session->loaded, std::vector<Tensor>(own.inputs().size()),
                                std::vector<Tensor>(own.outputs().size())};
  });
}

void plait_binding_free(PlaitBinding* binding) { delete binding; }

PlaitStatus plait_bind_input(PlaitBinding* binding, const char* name, const PlaitArray* array) {
  return guarded([&] {
    const plait::Session& session = given(binding, "binding")->loaded->session;
    const size_t position = session.input_position(given(name, "name"));
    binding->inputs[position] = binding->hold(array, name, session.inputs()[position].written);
  });
}

PlaitStatus plait_bind_output(PlaitBinding* binding, const char* name, const PlaitArray* array) {
  return guarded([&] {
    const plait::Session& session = given(binding, "binding")->loaded->session;
    const size_t position = session.output_position(given(name, "name"));
    binding->outputs[position] = binding->hold(array, name, /*writable=*/true);
  });
}

PlaitStatus plait_run(PlaitBinding* binding) {
  return guarded([&] {
    given(binding, "binding")->results.clear();
    binding->types.clear();
    std::vector<Tensor> results = binding->outputs;
    binding->loaded->session.run_into(binding->inputs, results);
    for (const Tensor& result : results) binding->types.emplace_back(result.type());
    binding->results = std::move(results);
  });
}

PlaitStatus plait_get_output(const PlaitBinding* binding, const char* name, PlaitArray* array) {
  return guarded([&] {
    const plait::Session& session = given(binding, "binding")->loaded->session;
    const size_t position = session.output_position(given(name, "name"));
    if (binding->results.empty())
      plait::fail(ErrorKind::kValue, "there are no outputs until a run has succeeded");
    const Tensor& result = binding->results[position];
    const plait::c::Described& type = binding->types[position];
    *given(array, "array") = {result.raw_data(), static_cast<size_t>(result.nbytes().value()),
                              type.dtype.c_str(), type.shape.data(), type.shape.size()};
  });
}
