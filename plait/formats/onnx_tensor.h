// One tensor in ONNX's `TensorProto`, as in the `.pb` files of a model's test data.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/tensor.h"

namespace plait {

class InputFile;

struct OnnxTensor {
  std::string name;  // May be empty.
  Tensor tensor;
};

// External data is looked for in the file's folder.
OnnxTensor load_onnx_tensor(const std::string& path);
OnnxTensor load_onnx_tensor(const InputFile& file);

// Whether `bytes`, a whole file or the start of one, open as such a tensor does. It has no magic
// number, so a format that has one should be ruled out first.
bool looks_like_onnx_tensor(std::string_view bytes);

}  // namespace plait
