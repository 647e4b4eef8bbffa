// Reads safetensors files: a JSON header that places each named tensor, and then their bytes.
#pragma once

#include <string>

#include "plait/formats/numpy.h"

namespace plait {

class InputFile;

// In the order in which their bytes lie. Each is contiguous and owns its memory. `expected` is as
// for `load_npz`.
NamedTensors load_safetensors(const std::string& path, const ExpectedDTypes& expected = {});
NamedTensors load_safetensors(const InputFile& file, const ExpectedDTypes& expected = {});

}  // namespace plait
