#include "plait/runtime/drawing/drawing.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "plait/core/error.h"
#include "plait/runtime/drawing/diagram.h"
#include "plait/runtime/drawing/writers.h"
#include "plait/runtime/explanation.h"

namespace plait {
namespace {

std::optional<DrawingFormat> find_format(std::string_view name) {
  if (name == "dot") return DrawingFormat::kDot;
  if (name == "svg") return DrawingFormat::kSvg;
  if (name == "html") return DrawingFormat::kHtml;
  return std::nullopt;
}

int64_t checked_limit(const DrawingOptions& options) {
  if (options.max_boxes < 1)
    fail(ErrorKind::kValue, "draw: max_boxes must be positive, but is ", options.max_boxes);
  return options.max_boxes;
}

std::string render(drawing::Diagram diagram, const DrawingOptions& options) {
  if (!options.title.empty()) diagram.title = options.title;
  drawing::assign_ranks(diagram);
  drawing::make_legible(diagram);
  if (options.format == DrawingFormat::kDot) return drawing::write_dot(diagram);
  const drawing::Layout layout = drawing::lay_out(diagram);
  return options.format == DrawingFormat::kSvg ? drawing::write_svg(diagram, layout)
                                               : drawing::write_page(diagram, layout);
}

}  // namespace

DrawingFormat drawing_format_named(std::string_view name) {
  if (const auto format = find_format(name)) return *format;
  fail(ErrorKind::kValue, R"(draw: the format must be "dot", "svg" or "html", but is )",
       quote(name), suggestion(name, {"dot", "svg", "html"}));
}

DrawingFormat drawing_format_of_path(std::string_view path) {
  const size_t dot = path.rfind('.');
  std::string ending(dot == std::string_view::npos ? "" : path.substr(dot + 1));
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (ending == "gv") return DrawingFormat::kDot;
  if (ending == "htm") return DrawingFormat::kHtml;
  if (const auto format = find_format(ending)) return *format;
  fail(ErrorKind::kValue, "draw: ", quote(path),
       " does not end in .html, .svg or .dot; rename it, or give the format");
}

std::string draw(const Ir& ir, const DrawingOptions& options) {
  return render(drawing::diagram_of(ir.main_graph(), checked_limit(options)), options);
}

std::string draw(const Session& session, const DrawingOptions& options) {
  return render(drawing::diagram_of(session.explanation(), checked_limit(options)), options);
}

}  // namespace plait
