// The text form of a graph, which parses back to the same graph. docs/text-format.md specifies it.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "plait/graph/ir.h"

namespace plait {

// The newest version that `parse` reads. A text names its own in an optional first line, `plait 1`.
inline constexpr int kTextVersion = 1;

struct TextOptions {
  // Data of more elements than this is left out, which gives text for reading that does not parse.
  int64_t max_elements = INT64_MAX;
  // Whether each node shows where it came from.
  bool origins = false;
};

std::string to_text(const Graph& graph, const TextOptions& options = {});
std::string to_text(const Ir& ir, const TextOptions& options = {});
std::ostream& operator<<(std::ostream& out, const Ir& ir);

// Errors give `source`, the line and the column.
Ir parse(std::string_view text, std::string_view source = "<text>");
// Reads what `Dim::to_string` writes.
Dim parse_dim(std::string_view text);

}  // namespace plait
