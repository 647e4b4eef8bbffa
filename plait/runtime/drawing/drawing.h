// Pictures of a graph as it was written, or as it was compiled. docs/drawing.md tells how to read
// them. None needs Graphviz or a network, and each shows any name as plain text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plait/graph/ir.h"
#include "plait/runtime/session.h"

namespace plait {

enum class DrawingFormat : uint8_t {
  kDot,   // For Graphviz.
  kSvg,   // It has no script and no ids, so a page may hold any number.
  kHtml,  // One page, with search and details.
};

// From "dot", "svg" or "html", and from a path that ends so. Both throw `kValue` for any other.
DrawingFormat drawing_format_named(std::string_view name);
DrawingFormat drawing_format_of_path(std::string_view path);

struct DrawingOptions {
  DrawingFormat format = DrawingFormat::kSvg;
  std::string title{};  // By default the graph's name, or the session's devices.
  // Past about this many boxes, a note stands for the rest.
  int64_t max_boxes = INT64_MAX;
};

// The graph's own ops. Compiles nothing.
std::string draw(const Ir& ir, const DrawingOptions& options = {});
// The kernels, and the arena at the sizes of the last run.
std::string draw(const Session& session, const DrawingOptions& options = {});

}  // namespace plait
