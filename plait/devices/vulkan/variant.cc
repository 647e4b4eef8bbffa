#include <algorithm>
#include <string_view>

#include "plait/core/error.h"
#include "plait/devices/vulkan/adapter.h"

namespace plait::vulkan {
namespace {

struct Option {
  std::string_view name;
  bool is_in_minimal;
  void (*apply)(Adapter& adapter);
};

void drop_matrices(Adapter& adapter) { adapter.gpu.matrix = adapter.glsl.matrix = {}; }

// Workgroups get the least that Vulkan promises, and the rest less still, so that small tests pass
// it.
void shrink_limits(Adapter& adapter) {
  constexpr Gpu kLeast;
  adapter.gpu.most_threads = kLeast.most_threads;
  adapter.gpu.group_bytes = kLeast.group_bytes;
  Limits& limits = adapter.limits;
  limits.groups = 63;
  limits.binding_alignment = limits.uniform_alignment = 256;
  if (!adapter.addresses) return;
  limits.binding_bytes = 64 << 10;
  limits.bindings = std::min(limits.bindings, 6U);
}

void schedule_as_gpu(Adapter& adapter) {
  if (!adapter.gpu.emulated) return;
  adapter.gpu.emulated = adapter.features.exact_division = false;
  adapter.gpu.busy_threads = Gpu().busy_threads;
}

constexpr auto kOptions = std::to_array<Option>({
    {"gpu", true, schedule_as_gpu},
    {"small-limits", true, shrink_limits},
    {"no-mapping", true, [](Adapter& adapter) { adapter.mapping = false; }},
    {"no-storage8", true, [](Adapter& adapter) { adapter.features.storage8 = false; }},
    {"no-storage16", true,
     [](Adapter& adapter) {
       adapter.features.storage16 = false;
       drop_matrices(adapter);
     }},
    {"no-float-atomics", true, [](Adapter& adapter) { adapter.features.float_atomics = false; }},
    {"no-subgroups", true,
     [](Adapter& adapter) {
       adapter.features.subgroups = false;
       drop_matrices(adapter);
     }},
    {"no-matrices", true, drop_matrices},
    {"no-float64", false,
     [](Adapter& adapter) { adapter.gpu.float64 = adapter.features.float64 = false; }},
    {"no-atomics64", false, [](Adapter& adapter) { adapter.features.atomics64 = false; }},
    {"checked-loops", false, [](Adapter& adapter) { adapter.features.cuts_loops = true; }},
});

std::string list_of(const std::vector<Adapter>& adapters, size_t except = SIZE_MAX) {
  std::vector<std::string> entries;
  for (size_t i = 0; i < adapters.size(); ++i) {
    if (i == except) continue;
    const Adapter& adapter = adapters[i];
    entries.push_back(cat("vulkan:", i, " (", adapter.description,
                          adapter.lacking.empty() ? "" : "; unusable, since ", adapter.lacking,
                          ")"));
  }
  return join(entries);
}

}  // namespace

common::Variant read_variant(const std::string& text) {
  std::vector<common::Variant::Word> words = {{"minimal", 0}};
  for (size_t i = 0; i < kOptions.size(); ++i) {
    words.push_back({kOptions[i].name, 1U << i});
    if (kOptions[i].is_in_minimal) words.front().options |= 1U << i;
  }
  return {"vulkan", std::move(words), text};
}

Adapter adapter_for(const common::Variant& variant) {
  const size_t number = variant.number();
  const std::vector<Adapter> adapters = find_adapters();
  if (adapters.empty()) fail(ErrorKind::kDevice, "no Vulkan driver finds a device");
  if (number >= adapters.size() || !adapters[number].lacking.empty()) {
    fail(ErrorKind::kDevice, "there is no ", number < adapters.size() ? "usable " : "",
         "Vulkan device ", number, "; Vulkan has ", list_of(adapters));
  }
  Adapter adapter = adapters[number];
  for (size_t i = 0; i < kOptions.size(); ++i) {
    if (variant.has(1U << i)) kOptions[i].apply(adapter);
  }
  adapter.description += variant.remark();
  // This is where `plait devices` shows the rest.
  if (variant.name().empty() && adapters.size() > 1)
    adapter.description += cat("; also ", list_of(adapters, number));
  return adapter;
}

}  // namespace plait::vulkan
