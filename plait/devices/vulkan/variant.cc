#include <algorithm>
#include <charconv>
#include <ranges>
#include <string_view>

#include "plait/core/error.h"
#include "plait/devices/vulkan/adapter.h"

namespace plait::vulkan {
namespace {

constexpr std::string_view kMinimal = "minimal";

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

// A set of options has a bit for each.
uint32_t options_called(std::string_view word) {
  uint32_t options = 0;
  for (size_t i = 0; i < kOptions.size(); ++i) {
    if (word == kOptions[i].name || (word == kMinimal && kOptions[i].is_in_minimal))
      options |= 1U << i;
  }
  return options;
}

std::vector<std::string> words_for(uint32_t options) {
  std::vector<std::string> words;
  if (const uint32_t minimal = options_called(kMinimal); (options & minimal) == minimal) {
    words.emplace_back(kMinimal);
    options &= ~minimal;
  }
  for (size_t i = 0; i < kOptions.size(); ++i) {
    if ((options >> i & 1) != 0) words.emplace_back(kOptions[i].name);
  }
  return words;
}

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

Variant::Variant(const std::string& text) {
  bool is_first = true;
  for (const auto& part : std::views::split(text, ',')) {
    const std::string word(part.begin(), part.end());
    const char* end = word.data() + word.size();
    if (std::exchange(is_first, false)) {
      size_t number = 0;
      const auto [rest, error] = std::from_chars(word.data(), end, number);
      if (rest == end && error == std::errc()) {
        number_ = number;
        continue;
      }
    }
    const uint32_t options = options_called(word);
    if (options == 0) {
      std::vector<std::string> names = {std::string(kMinimal)};
      for (const Option& option : kOptions) names.emplace_back(option.name);
      fail(ErrorKind::kDevice, "vulkan has no option ", quote(word), suggestion(word, names),
           ": a variant is a device's number, options or both, as in \"vulkan:1,minimal\", and the "
           "options are ",
           join(names));
    }
    options_ |= options;
  }
}

std::string Variant::name() const {
  std::vector<std::string> words = words_for(options_);
  if (number_ > 0) words.insert(words.begin(), std::to_string(number_));
  return join(words, ",");
}

Adapter Variant::adapter() const {
  const std::vector<Adapter> adapters = find_adapters();
  if (adapters.empty()) fail(ErrorKind::kDevice, "no Vulkan driver finds a device");
  if (number_ >= adapters.size() || !adapters[number_].lacking.empty()) {
    fail(ErrorKind::kDevice, "there is no ", number_ < adapters.size() ? "usable " : "",
         "Vulkan device ", number_, "; Vulkan has ", list_of(adapters));
  }
  Adapter adapter = adapters[number_];
  for (size_t i = 0; i < kOptions.size(); ++i) {
    if ((options_ >> i & 1) != 0) kOptions[i].apply(adapter);
  }
  if (options_ != 0) adapter.description += cat("; as ", join(words_for(options_), ","));
  // This is where `plait devices` shows the rest.
  if (name().empty() && adapters.size() > 1)
    adapter.description += cat("; also ", list_of(adapters, number_));
  return adapter;
}

}  // namespace plait::vulkan
