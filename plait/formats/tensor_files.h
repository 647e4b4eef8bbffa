// Tensors as people have them: in a file of any format that Plait reads, or written out.
#pragma once

#include <string>
#include <string_view>

#include "plait/formats/numpy.h"

namespace plait {

struct TensorFile {
  // If it is no archive it holds one tensor, whose name is empty unless ONNX stored one.
  bool is_archive = false;
  NamedTensors tensors;
};

// Reads a `.npy`, a `.npz`, a safetensors file or an ONNX tensor, told apart by content. `expected`
// is as for `load_npz`, and is asked about each tensor by its name here.
TensorFile load_tensors(const std::string& path, const ExpectedDTypes& expected = {});

// One number, or nested lists such as "[[1, 2], [3, 4]]", as a tensor of `dtype`. Numbers are as in
// the text form, in any case, and may be "Infinity". Errors start with `source` and a position.
Tensor parse_tensor(std::string_view text, DType dtype, std::string_view source = "<tensor>");

}  // namespace plait
