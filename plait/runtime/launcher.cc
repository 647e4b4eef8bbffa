// A warm launch checks its arguments, finds their variant without a lock, and hands the program
// bare addresses. All that it needs lives on the stack, so a handler may launch again within it.
#include "plait/runtime/launcher.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "plait/graph/pools.h"
#include "plait/graph/reserved.h"
#include "plait/graph/transfers.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/kernel_layouts.h"
#include "plait/runtime/program.h"
#include "plait/runtime/short_array.h"
#include "plait/runtime/visit.h"

namespace plait {
namespace {

constexpr size_t kFewArguments = 16;

// They form a list that only grows, at its head.
struct Variant {
  std::vector<int64_t> key;
  std::unique_ptr<Program> program;
  const Variant* next;
};

// Whether a kernel can reach its elements where they are.
bool is_addressable(const TensorData& data) {
  return data.joint == nullptr &&
         (reinterpret_cast<uintptr_t>(data.origin) & (data.type.dtype.word_bytes() - 1)) == 0;
}

}  // namespace

struct Launcher::State {
  State(lang::CodePtr given, std::vector<std::string> devices, int threads)
      : code(std::move(given)), devices(std::move(devices)), threads(threads) {
    if (code == nullptr) fail(ErrorKind::kValue, "Launcher: the code is null");
    parameters = parameters_of(*code);
    result_count = code->arrays_of(lang::Array::Kind::kResult).size();
    if (!this->devices.empty()) memory = DeviceMemory::of(this->devices.front());
    is_host_only = std::ranges::none_of(this->devices, DeviceMemory::of);
  }

  [[noreturn]] void refuse(ErrorKind kind, const lang::Array& array,
                           const std::string& given) const {
    fail(kind, lang::describe_misfit(*code, array, given));
  }

  void check(const KernelParameter& parameter, const TensorData& data) const {
    const lang::Array& array = *parameter.array;
    const Shape& shape = data.type.shape;
    if (data.type.dtype != array.dtype) refuse(ErrorKind::kType, array, cat(data.type));
    if (shape.rank() != array.rank()) refuse(ErrorKind::kValue, array, cat(data.type));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (array.extents[axis] != lang::kAnyExtent) {
        if (shape[axis] != array.extents[axis]) refuse(ErrorKind::kValue, array, cat(data.type));
      } else if (shape[axis] > lang::kMostExtent) {
        refuse(ErrorKind::kValue, array,
               cat(data.type, ", which has an extent above ", lang::kMostExtent));
      }
    }
    if (!parameter.is_written) return;
    if (const char* obstacle = write_obstacle(data)) {
      fail(ErrorKind::kValue, quote(code->name), " writes ", quote(array.name), ", but was given ",
           obstacle);
    }
  }

  void place_number(const KernelParameter& parameter, const Scalar& number,
                    KernelArgument& place) const {
    const lang::Array& array = *parameter.array;
    if (array.rank() > 0) refuse(ErrorKind::kType, array, "a number");
    if (parameter.is_written) {
      fail(ErrorKind::kType, quote(code->name), " writes ", quote(array.name),
           ", but was given a number");
    }
    number.store(array.dtype, &place.number);
  }

  std::vector<Tensor> run(std::span<const Argument> arguments) {
    if (arguments.size() != parameters.size()) {
      fail(ErrorKind::kValue, quote(code->name), " takes ", parameters.size(),
           " arguments, but was given ", arguments.size());
    }
    ShortArray<KernelArgument, kFewArguments> room(arguments.size());
    const std::span<KernelArgument> places = room.span();
    bool needs_copies = false, is_on_host = is_host_only;
    for (size_t i = 0; i < arguments.size(); ++i) {
      KernelArgument& place = places[i];
      place.tensor = std::get_if<Tensor>(&arguments[i]);
      if (place.tensor == nullptr) {
        place_number(parameters[i], std::get<Scalar>(arguments[i]), place);
        continue;
      }
      place.data = &place.tensor->held();
      check(parameters[i], *place.data);
      needs_copies = needs_copies || (parameters[i].is_used() && !is_addressable(*place.data));
      is_on_host = is_on_host && place.data->storage->is_on_host();
    }
    if (needs_copies) [[unlikely]]
      return run_on_copies(arguments, places);
    if (!is_on_host) [[unlikely]]
      return run_on_devices(places);

    const KernelLayout layout(*code, parameters, places);
    ShortArray<std::byte*, kFewArguments> addresses(arguments.size());
    layout.locate_inputs(addresses.span());
    std::vector<Tensor> results(result_count);
    program_for(layout).run_at(layout.sizes(), addresses.span(), results);
    return results;
  }

  [[gnu::noinline]] std::vector<Tensor> run_on_devices(std::span<KernelArgument> places) {
    std::vector<Tensor> tensors(places.size());
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i].tensor != nullptr) tensors[i] = *places[i].tensor;
    }
    std::optional<PoolRows> rows = fit_pools(tensors);
    Substitutes substitutes;
    const std::string& home = DeviceMemory::name_for(devices.front());
    const std::vector<Tensor> given = tensors;
    // Committing more of a reservation moves it, so no address is taken until all is committed.
    for (size_t i = 0; i < places.size(); ++i) {
      if (given[i].defined() && parameters[i].is_used() && given[i].device() == home)
        committed(given[i]);
    }
    for (size_t i = 0; i < places.size(); ++i) {
      if (!given[i].defined()) continue;
      if (parameters[i].is_used()) {
        tensors[i] = travels_alone(given, i, home)
                         ? substitutes.ready(given[i], home, parameters[i].is_written)
                         : committed(given[i]);
      }
      places[i].tensor = &tensors[i];
      places[i].data = &tensors[i].held();
    }

    const KernelLayout layout(*code, parameters, places);
    ShortArray<std::byte*, kFewArguments> addresses(places.size());
    layout.locate_inputs(addresses.span());
    Program& program = program_for(layout);
    const Visit visit(layout, parameters, places, *program.usual_variant(), addresses.span());
    const auto write_back = [&] {
      visit.write_back();
      substitutes.write_back();
    };
    std::vector<Tensor> results(result_count);
    try {
      program.run_at(layout.sizes(), addresses.span(), results);
    } catch (const Error& error) {
      // What a kernel wrote before it failed stays, unless the device is gone.
      if (error.kind() != ErrorKind::kDevice) write_back();
      if (rows && error.kind() == ErrorKind::kMemory) rows->note_exhaustion();
      throw;
    } catch (...) {
      write_back();
      throw;
    }
    write_back();
    return results;
  }

  // Replaces each pool with the rows that the launch gets.
  std::optional<PoolRows> fit_pools(std::span<Tensor> tensors) const {
    std::vector<size_t> positions;
    std::vector<Tensor> pools;
    bool is_written = false;
    for (size_t i = 0; memory != nullptr && i < tensors.size(); ++i) {
      if (!parameters[i].array->is_pool || !tensors[i].is_contiguous()) continue;
      positions.push_back(i);
      pools.push_back(tensors[i]);
      is_written = is_written || parameters[i].is_written;
    }
    if (pools.empty()) return std::nullopt;
    PoolRows rows(std::move(pools), *memory, is_written);
    for (size_t i = 0; i < positions.size(); ++i) tensors[positions[i]] = rows[i];
    return rows;
  }

  // Whether an argument had better go to `home` as a copy of its own, which leaves out its gaps or
  // its zeros.
  bool travels_alone(std::span<const Tensor> given, size_t argument,
                     const std::string& home) const {
    const Tensor& tensor = given[argument];
    if (tensor.device() == home || (tensor.is_contiguous() && !is_reserved(tensor))) return false;
    for (size_t i = 0; i < given.size(); ++i) {
      if (i != argument && given[i].defined() && parameters[i].is_used() &&
          (parameters[i].is_written || parameters[argument].is_written) &&
          share_elements(tensor, given[i]))
        return false;
    }
    return true;
  }

  // Arguments that show the same elements in the same order get one copy.
  [[gnu::noinline]] std::vector<Tensor> run_on_copies(std::span<const Argument> arguments,
                                                      std::span<const KernelArgument> places) {
    const auto is_array = [&](size_t i) { return places[i].data && parameters[i].is_used(); };
    const auto are_same = [](const Tensor& a, const Tensor& b) {
      return a.identity() == b.identity() ||
             (a.type() == b.type() && a.strides() && a.strides() == b.strides() &&
              a.storage()->is_beside(*b.storage()) && a.held().origin == b.held().origin &&
              a.held().first == b.held().first);
    };
    std::vector<Argument> packed(arguments.begin(), arguments.end());
    for (size_t i = 0; i < places.size(); ++i) {
      if (!is_array(i) || is_addressable(*places[i].data)) continue;
      size_t first = i;
      for (size_t j = 0; j < places.size(); ++j) {
        if (j == i || !is_array(j)) continue;
        if (are_same(*places[i].tensor, *places[j].tensor)) {
          first = std::min(first, j);
        } else if ((parameters[i].is_written || parameters[j].is_written) &&
                   share_elements(*places[i].tensor, *places[j].tensor)) {
          fail_overlap(*code, parameters[std::min(i, j)], parameters[std::max(i, j)],
                       "one of them is misaligned or has no strides");
        }
      }
      packed[i] = first == i ? Argument(places[i].tensor->copy()) : packed[first];
    }
    const auto write_back = [&] {
      for (size_t i = 0; i < places.size(); ++i) {
        if (parameters[i].is_written && !is_addressable(*places[i].data))
          places[i].tensor->assign(std::get<Tensor>(packed[i]));
      }
    };
    std::vector<Tensor> results;
    try {
      results = run(packed);
    } catch (...) {
      write_back();
      throw;
    }
    write_back();
    return results;
  }

  Program* find(std::span<const int64_t> key) const {
    for (const Variant* variant = newest.load(std::memory_order_acquire); variant != nullptr;
         variant = variant->next) {
      if (std::ranges::equal(variant->key, key)) return variant->program.get();
    }
    return nullptr;
  }

  Program& program_for(const KernelLayout& layout) {
    if (Program* program = find(layout.key())) return *program;
    const std::lock_guard lock(mutex);
    if (Program* program = find(layout.key())) return *program;
    std::vector<std::string> names;
    for (size_t i = 0; i < layout.sizes().size(); ++i) names.push_back(size_symbol(i).to_string());
    auto program = std::make_unique<Program>(layout.graph(code), std::move(names), devices,
                                             SessionOptions{.threads = threads});
    const Variant& made = variants.emplace_back(
        std::vector(layout.key().begin(), layout.key().end()), std::move(program), newest.load());
    newest.store(&made, std::memory_order_release);
    return *made.program;
  }

  lang::CodePtr code;
  std::vector<std::string> devices;
  int threads;
  std::vector<KernelParameter> parameters;
  size_t result_count;
  const DeviceMemory* memory = nullptr;  // Of the first device.
  bool is_host_only;

  std::mutex mutex;  // Held to add a variant.
  std::deque<Variant> variants;
  std::atomic<const Variant*> newest = nullptr;
};

Launcher::Launcher(lang::CodePtr code, std::string device, int threads)
    : Launcher(std::move(code), std::vector{std::move(device)}, threads) {}

Launcher::Launcher(lang::CodePtr code, std::vector<std::string> devices, int threads)
    : state_(std::make_unique<State>(std::move(code), std::move(devices), threads)) {}

Launcher::~Launcher() = default;

std::vector<Tensor> Launcher::run(std::span<const Argument> arguments) {
  return state_->run(arguments);
}

int64_t Launcher::compilations() const {
  const std::lock_guard lock(state_->mutex);
  int64_t count = 0;
  for (const Variant& variant : state_->variants) count += variant.program->compilations();
  return count;
}

}  // namespace plait
