// Imports ONNX models. docs/onnx.md lists what is supported.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/ir.h"

namespace plait {

class InputFile;

// Whether `bytes`, a whole file or the start of one, open as an ONNX model does. ONNX has no magic
// number, so a format that has one should be ruled out first.
bool looks_like_onnx(std::string_view bytes);

// Builds the graph of a serialized model. The graph keeps no reference to `bytes`. `path` names the
// model in messages, and external data is looked for in its folder; without one, a model that has
// external data is refused.
Ir from_onnx(std::string_view bytes, const std::string& path = "");
// The same, with half the memory at its peak.
Ir from_onnx(const InputFile& file);

}  // namespace plait
