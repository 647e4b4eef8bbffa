// The command that draws a graph.
#include <filesystem>
#include <iostream>

#include "plait/formats/io.h"
#include "plait/plait.h"
#include "tools/commands.h"
#include "tools/progress_line.h"
#include "tools/sessions.h"

namespace plait::tool {
namespace {

DrawingFormat format_of(const Options& options) {
  if (!options.format.empty()) return drawing_format_named(options.format);
  return options.output.empty() ? DrawingFormat::kDot : drawing_format_of_path(options.output);
}

}  // namespace

Exit draw(const Options& options) {
  const DrawingOptions drawing{format_of(options),
                               std::filesystem::path(options.file).filename().string()};
  if (options.as_written && asks_for_run(options))
    warn({"--as-written runs nothing, so inputs and sizes are ignored"});
  const Ir ir = load_graph(options.file);
  const std::string text = options.as_written
                               ? plait::draw(ir, drawing)
                               : plait::draw(open_sized_session(ir, options), drawing);
  if (options.output.empty()) {
    std::cout << text;
  } else {
    write_file(options.output, text);
  }
  return Exit::kSuccess;
}

}  // namespace plait::tool
