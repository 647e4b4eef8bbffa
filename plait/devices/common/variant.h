// What follows the colon of a GPU's name: a number, options or both, with commas between.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plait/devices/device.h"

namespace plait::common {

class Variant {
 public:
  // A word, and the options that it stands for, as bits. Those that stand for several come first.
  struct Word {
    std::string_view text;
    uint32_t options;
  };

  // Throws `kDevice`, listing the words.
  Variant(std::string_view plugin, std::vector<Word> words, const std::string& text);

  size_t number() const { return number_; }
  bool has(uint32_t options) const { return (options_ & options) == options; }
  // The one spelling that all those of this variant share.
  std::string name() const;
  // What a device's description ends with: its options, if it has any.
  std::string remark() const;

 private:
  std::vector<std::string> spelt_options() const;

  std::vector<Word> words_;
  size_t number_ = 0;
  uint32_t options_ = 0;
};

// A device that sends the host to the variant's one name, and is asked nothing else.
std::unique_ptr<Device> same_as(const Variant& variant);

}  // namespace plait::common
