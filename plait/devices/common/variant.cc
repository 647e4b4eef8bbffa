#include "plait/devices/common/variant.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <utility>

#include "plait/core/error.h"

namespace plait::common {
namespace {

class OtherName final : public Device {
 public:
  explicit OtherName(std::string name) : info_{.same_as = std::move(name)} {}

  const DeviceInfo& info() const override { return info_; }
  Claim claim(const Graph& /*region*/) const override { return {}; }
  std::vector<std::unique_ptr<CompiledKernel>> compile(std::span<const KernelSource> /*sources*/,
                                                       int /*threads*/) const override {
    return {};
  }

 private:
  DeviceInfo info_;
};

}  // namespace

Variant::Variant(std::string_view plugin, std::vector<Word> words, const std::string& text)
    : words_(std::move(words)) {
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
    const auto found = std::ranges::find(words_, word, &Word::text);
    if (found == words_.end()) {
      std::vector<std::string> names;
      for (const Word& known : words_) names.emplace_back(known.text);
      fail(ErrorKind::kDevice, plugin, " has no option ", quote(word), suggestion(word, names),
           ": a variant is a device's number, options or both, as in \"", plugin, ":1,",
           names.front(), "\", and the options are ", join(names));
    }
    options_ |= found->options;
  }
}

std::vector<std::string> Variant::spelt_options() const {
  std::vector<std::string> spelt;
  uint32_t left = options_;
  for (const Word& word : words_) {
    if ((left & word.options) != word.options) continue;
    spelt.emplace_back(word.text);
    left &= ~word.options;
  }
  return spelt;
}

std::string Variant::name() const {
  std::vector<std::string> spelt = spelt_options();
  if (number_ > 0) spelt.insert(spelt.begin(), std::to_string(number_));
  return join(spelt, ",");
}

std::string Variant::remark() const {
  return options_ == 0 ? "" : cat("; as ", join(spelt_options(), ","));
}

std::unique_ptr<Device> same_as(const Variant& variant) {
  return std::make_unique<OtherName>(variant.name());
}

}  // namespace plait::common
