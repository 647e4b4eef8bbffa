// Saving and loading graphs. docs/format.md specifies the `.plait` file.
#pragma once

#include <string>

#include "plait/graph/ir.h"

namespace plait {

struct LoadOptions {
  // Maps a `.plait` file's weights instead of reading them. Only for a file that will not change
  // while the graph or a session made from it lives.
  bool mmap = false;
};

// Writes atomically: the text form if `path` ends in ".txt", else a `.plait` file.
void save(const Ir& ir, const std::string& path);
// Reads a `.plait` file, the text form or an ONNX model, told apart by content.
Ir load(const std::string& path, const LoadOptions& options = {});

}  // namespace plait
