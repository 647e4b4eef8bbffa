#include "plait/devices/host.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/thread_pool.h"
#include "plait/devices/disk_cache.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/graph/text.h"

namespace plait {
namespace {

constexpr std::array<std::pair<PlaitStatus, ErrorKind>, 9> kErrorKinds = {{
    {PLAIT_ERROR_VALUE, ErrorKind::kValue},
    {PLAIT_ERROR_TYPE, ErrorKind::kType},
    {PLAIT_ERROR_INDEX, ErrorKind::kIndex},
    {PLAIT_ERROR_MEMORY, ErrorKind::kMemory},
    {PLAIT_ERROR_FILE, ErrorKind::kFile},
    {PLAIT_ERROR_UNSUPPORTED, ErrorKind::kUnsupported},
    {PLAIT_ERROR_DEVICE, ErrorKind::kDevice},
    {PLAIT_ERROR_INTERNAL, ErrorKind::kInternal},
    {PLAIT_ERROR_ASSERTION, ErrorKind::kAssertion},
}};

thread_local std::string last_error;

PlaitStatus set_error(PlaitStatus status, const char* message) noexcept {
  try {
    last_error = message != nullptr ? message : "";
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

const Node& object(const PlaitNode* node) { return *reinterpret_cast<const Node*>(node); }
const Value& object(const PlaitValue* value) { return *reinterpret_cast<const Value*>(value); }
const PlaitValue* handle(const Value* value) { return reinterpret_cast<const PlaitValue*>(value); }

const PlaitValue* handle_at(const std::vector<const Value*>& values, size_t position) {
  return position < values.size() ? handle(values[position]) : nullptr;
}

void give(const std::string& text, PlaitReader read, void* context) {
  read(context, text.c_str(), text.size());
}

PlaitStatus run_tasks(int32_t threads, int64_t count, PlaitTask task, void* context) {
  return catch_errors([&] { parallel_for(threads, count, task, context); });
}

PlaitStatus get_cached(const char* key, size_t key_size, PlaitReader read, void* context) {
  return catch_errors([&] {
    if (const auto bytes = cache_get({key, key_size})) give(*bytes, read, context);
  });
}

PlaitStatus put_cached(const char* key, size_t key_size, const char* bytes, size_t size) {
  return catch_errors([&] { cache_put({key, key_size}, {bytes, size}); });
}

using Hold = std::shared_ptr<const Graph>;

PlaitStatus hold_region(const PlaitRegion* region, PlaitHold** hold) {
  return catch_errors([&] {
    *hold = reinterpret_cast<PlaitHold*>(new Hold(from_handle(region)->shared_from_this()));
  });
}

const PlaitNode* region_node(const PlaitRegion* region, size_t position) {
  const auto& nodes = from_handle(region)->nodes();
  return position < nodes.size() ? reinterpret_cast<const PlaitNode*>(&nodes[position]) : nullptr;
}

const PlaitValue* region_input(const PlaitRegion* region, size_t position) {
  return handle_at(from_handle(region)->inputs(), position);
}

const PlaitValue* region_output(const PlaitRegion* region, size_t position) {
  const auto& outputs = from_handle(region)->outputs();
  return position < outputs.size() ? handle(outputs[position].value) : nullptr;
}

const PlaitValue* node_operand(const PlaitNode* node, size_t position) {
  return handle_at(object(node).inputs, position);
}

const PlaitValue* node_result(const PlaitNode* node, size_t position) {
  return handle_at(object(node).outputs, position);
}

const Attribute& attribute_of(const PlaitNode* node, const char* name) {
  const Attribute* attribute = object(node).attributes.find(name);
  if (attribute == nullptr) {
    fail(ErrorKind::kValue, object(node).op->name(), " has no attribute ", quote(name));
  }
  return *attribute;
}

[[noreturn]] void fail_attribute(const PlaitNode* node, const char* name, const char* expected) {
  fail(ErrorKind::kType, object(node).op->name(), "'s attribute ", quote(name), " was read as ",
       expected, ", but is ", to_string(attribute_of(node, name)));
}

Shape dimensions_of(const PlaitNode* node, const char* name) {
  const Attribute& attribute = attribute_of(node, name);
  if (const auto* flag = std::get_if<bool>(&attribute)) return {*flag ? 1 : 0};
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return {*integer};
  if (const auto* dim = std::get_if<Dim>(&attribute)) return {*dim};
  if (const auto* integers = std::get_if<Ints>(&attribute)) return *integers;
  if (const auto* shape = std::get_if<Shape>(&attribute)) return *shape;
  fail_attribute(node, name, "integers");
}

PlaitStatus node_integers(const PlaitNode* node, const char* name, const int64_t* sizes,
                          size_t size_count, int64_t* values, size_t capacity, size_t* count) {
  return catch_errors([&] {
    const Ints integers = dimensions_of(node, name).evaluate(region_sizes({sizes, size_count}));
    *count = integers.size();
    std::copy_n(integers.begin(), std::min(capacity, integers.size()), values);
  });
}

PlaitStatus node_float(const PlaitNode* node, const char* name, double* value) {
  return catch_errors([&] {
    const auto* number = std::get_if<double>(&attribute_of(node, name));
    if (number == nullptr) fail_attribute(node, name, "a float");
    *value = *number;
  });
}

PlaitStatus node_string(const PlaitNode* node, const char* name, PlaitReader read, void* context) {
  return catch_errors([&] {
    const Attribute& attribute = attribute_of(node, name);
    if (const auto* text = std::get_if<std::string>(&attribute)) {
      give(*text, read, context);
    } else if (const auto* dtype = std::get_if<DType>(&attribute)) {
      give(dtype->name(), read, context);
    } else {
      fail_attribute(node, name, "a string");
    }
  });
}

const char* value_dtype(const PlaitValue* value) {
  // A name lasts as long as the process, and there is no end of packed ones.
  static auto& names = *new std::set<std::string>;
  static std::mutex& mutex = *new std::mutex;
  const std::lock_guard lock(mutex);
  return names.insert(object(value).dtype().name()).first->c_str();
}

PlaitStatus value_extents(const PlaitValue* value, const int64_t* sizes, size_t size_count,
                          int64_t* extents) {
  return catch_errors([&] {
    std::ranges::copy(object(value).shape().evaluate(region_sizes({sizes, size_count})), extents);
  });
}

const void* value_data(const PlaitValue* value) {
  return object(value).is_constant() ? object(value).data.raw_data() : nullptr;
}

PlaitStatus region_text(const PlaitRegion* region, int64_t max_elements, PlaitReader read,
                        void* context) {
  return catch_errors(
      [&] { give(to_text(*from_handle(region), {.max_elements = max_elements}), read, context); });
}

PlaitStatus loops_text(const PlaitLoops* kernel, PlaitReader read, void* context) {
  return catch_errors([&] { give(loops::to_text(*from_handle(kernel)), read, context); });
}

constexpr PlaitHost kHost = {
    .struct_size = sizeof(PlaitHost),
    .abi_version = PLAIT_ABI_VERSION,
    .set_error = set_error,
    .parallel_for = run_tasks,
    .cache_get = get_cached,
    .cache_put = put_cached,
    .hold_region = hold_region,
    .release_region = [](PlaitHold* hold) { delete reinterpret_cast<Hold*>(hold); },
    .region_node = region_node,
    .region_input = region_input,
    .region_output = region_output,
    .node_operand = node_operand,
    .node_result = node_result,
    .node_op = [](const PlaitNode* node) { return object(node).op->name().c_str(); },
    .node_integers = node_integers,
    .node_float = node_float,
    .node_string = node_string,
    .value_dtype = value_dtype,
    .value_rank = [](const PlaitValue* value) { return object(value).shape().size(); },
    .value_is_static = [](const PlaitValue* v) -> int32_t { return object(v).shape().is_static(); },
    .value_extents = value_extents,
    .value_is_constant = [](const PlaitValue* v) -> int32_t { return object(v).is_constant(); },
    .value_data = value_data,
    .region_text = region_text,
    .loops_text = loops_text,
};

}  // namespace

const PlaitHost& host_table() { return kHost; }

PlaitStatus status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    for (const auto& [status, kind] : kErrorKinds) {
      if (kind == error.kind()) return set_error(status, error.what());
    }
    return set_error(PLAIT_ERROR_DEVICE, error.what());
  } catch (const std::bad_alloc&) {
    return set_error(PLAIT_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return set_error(PLAIT_ERROR_DEVICE, error.what());
  } catch (...) {
    return set_error(PLAIT_ERROR_DEVICE, "an exception of an unknown type");
  }
}

void throw_status(PlaitStatus status, std::string_view context) {
  ErrorKind kind = ErrorKind::kDevice;
  for (const auto& entry : kErrorKinds) {
    if (entry.first == status) kind = entry.second;
  }
  // Taking the message keeps it from explaining a later failure that gave none.
  const std::string message = std::exchange(last_error, "");
  if (message.empty()) fail(kind, context, ": failed with status ", status, " and no message");
  fail(kind, context, ": ", message);
}

}  // namespace plait
