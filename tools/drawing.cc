// The command that draws a graph.
#include <filesystem>
#include <iostream>

#include "plait/formats/io.h"
#include "plait/plait.h"
#include "plait/runtime/explanation.h"
#include "tools/commands.h"
#include "tools/inputs.h"
#include "tools/progress_line.h"

namespace plait::tool {
namespace {

DrawingFormat format_of(const Options& options) {
  if (!options.format.empty()) return drawing_format_named(options.format);
  return options.output.empty() ? DrawingFormat::kDot : drawing_format_of_path(options.output);
}

void warn(std::string_view message) {
  std::cerr << "plait: warning: " << printable_text(std::string(message)) << '\n';
}

std::string draw_compiled(const Ir& ir, const Options& options, const DrawingOptions& drawing) {
  // The drawing may go to stdout, where a kernel's prints would spoil it.
  set_print_handler([](std::string_view /*text*/) {});
  set_warning_handler(warn);
  Session session(ir, options.devices, options.session);
  for (const std::string& warning : session.warnings()) warn(warning);
  // Sizes of memory are known only from a run.
  if (options.random || !options.inputs.empty() || !options.dims.empty()) {
    Options filled = options;
    filled.random = true;
    session.run(gather_inputs(ir.main_graph(), filled));
  }
  return plait::draw(session, drawing);
}

}  // namespace

Exit draw(const Options& options) {
  const DrawingOptions drawing{format_of(options),
                               std::filesystem::path(options.file).filename().string()};
  if (options.as_written && (options.random || !options.inputs.empty() || !options.dims.empty()))
    warn("--as-written runs nothing, so inputs and sizes are ignored");
  const Ir ir = load_graph(options.file);
  const std::string text =
      options.as_written ? plait::draw(ir, drawing) : draw_compiled(ir, options, drawing);
  if (options.output.empty()) {
    std::cout << text;
  } else {
    write_file(options.output, text);
  }
  return Exit::kSuccess;
}

}  // namespace plait::tool
