// Tells what a file is from its first bytes, and names the kinds that are often given by mistake.
#pragma once

#include <cstdint>
#include <string_view>

#include "plait/formats/io.h"

namespace plait {

enum class Content : uint8_t {
  kPlait,
  kText,
  kOnnx,
  kNpy,
  kZip,
  kSafetensors,
  kOnnxTensor,
  kOther
};

// A file that ends within a signature counts as of that kind, whose reader finds it truncated.
Content content_of(const InputFile& file);

// Says what was `expected`, such as "a .npy file", and what the file seems to be instead.
[[noreturn]] void fail_content(const InputFile& file, std::string_view expected);

}  // namespace plait
