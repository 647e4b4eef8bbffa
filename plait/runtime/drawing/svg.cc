// A whole SVG file, and the style that the page shares.
#include <algorithm>
#include <cmath>

#include "plait/runtime/drawing/palette.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {
namespace {

constexpr double kMargin = 16;
constexpr double kLeastChartWidth = 720;
constexpr double kMostChartWidth = 1400;

// Plain CSS 2, which programs other than browsers read too.
class Style {
 public:
  template <typename... Parts>
  void add(std::string_view selector, const Parts&... declarations) {
    append(text, ".plait-drawing ", selector, "{", declarations..., "}\n");
  }

  void add_colours(int device) {
    const auto& [strong, medium, pale] = colour_of(device);
    const std::string name = '.' + device_class(device);
    add(name + " .head", "fill:", pale);
    add(name + " .outline", "stroke:", strong);
    add(name + " rect.chip", "fill:", pale, ";stroke:", medium);
    add(name + " .bytes", "fill:", medium, ";stroke:", strong);
    add(name + ".heavy .head", "fill:", strong);
  }

  std::string text;
};

}  // namespace

std::string device_class(int device) {
  return device < 0 ? "neutral" : "device" + std::to_string(device % kDeviceColours.size());
}

std::string svg_style() {
  Style style;
  style.add("text", "font-family:Menlo,'DejaVu Sans Mono','Source Code Pro',Consolas,monospace;",
            "font-size:11px;", "fill:#1e293b;white-space:pre;text-rendering:geometricPrecision");
  style.add(".heading", "font-size:15px;font-weight:bold");
  style.add(".title", "font-size:12px;font-weight:bold");
  style.add(".badge", "text-anchor:end;fill:#526075");
  style.add(".remark", "fill:#5b687b");
  style.add(".constant", "fill:#8a6d1d");
  style.add(".far", "fill:#0e7490");
  style.add(".warning", "fill:#c2261d");
  style.add(".ground", "fill:#fff");
  style.add(".outline", "fill:none");
  style.add(".frame", "fill:#f8fafc;stroke:#cbd5e1");
  for (int device = -1; device < std::ssize(kDeviceColours); ++device) style.add_colours(device);
  style.add(".heavy .title", "fill:#fff");
  style.add(".heavy .badge", "fill:#f1f5f9");
  style.add(".box rect.faint", "fill:#fff");
  style.add("text.faint", "fill:#6b778a");
  style.add(".box.input .ground", "fill:#e6f6ec");
  style.add(".box.variable .ground", "fill:#fdf3d3");
  style.add(".box.output .ground", "fill:#e2e8f0");
  style.add(".box.view .head", "fill:#f3eefe");
  style.add(".box.view .outline", "stroke:", look_of(Edge::Kind::kView).colour);
  style.add(".box.transfer .head", "fill:#fff");
  style.add(".box.transfer .outline", "stroke-width:1.5;stroke-dasharray:5 3");
  style.add(".box.note .outline", "stroke-dasharray:2 3");
  style.add(".wire", "fill:none;stroke-width:1.2");
  for (const EdgeLook& look : kEdgeLooks) {
    style.add(std::string(".") + look.name + " .wire", "stroke:", look.colour);
    style.add(std::string(".") + look.name + " .tip", "fill:", look.colour);
  }
  style.add(".view .wire", "stroke-dasharray:5 3;stroke-width:1.4");
  style.add(".write .wire", "stroke-width:2.4");
  style.add(".order .wire", "stroke-dasharray:2 3");
  style.add(".plot", "fill:#f1f5f9");
  style.add(".bytes", "stroke-width:.5");
  style.add(".tick", "text-anchor:middle;font-size:10px;fill:#475569");
  style.add(".live", "fill:none;stroke:#0f172a;stroke-width:1;vector-effect:non-scaling-stroke");
  return std::move(style.text);
}

std::string write_svg(const Diagram& diagram, const Layout& layout) {
  std::string legend, arena;
  const double legend_width = append_legend(legend, diagram);
  const double arena_height = append_arena(arena, diagram);
  const double inner =
      std::ceil(std::max({layout.width, legend_width, title_width(diagram.title) * 15 / 12,
                          text_width(diagram.summary), text_width(diagram.without_lanes),
                          diagram.lanes.empty() ? 0 : kLeastChartWidth}));
  const double legend_top = kMargin + 38;
  const double arena_top = legend_top + (legend.empty() ? 0 : kLegendHeight + 4);
  const double graph_top = arena_top + arena_height + kMargin;
  const double width = inner + 2 * kMargin, height = graph_top + layout.height + kMargin;

  std::string out;
  append(out, R"(<svg xmlns="http://www.w3.org/2000/svg" class="plait-drawing" width=")", width,
         "\" height=\"", height, "\" viewBox=\"0 0 ", width, " ", height, "\">\n<style>\n",
         svg_style(), "</style>\n", R"(<rect width="100%" height="100%" fill="#fff"/>)", "\n");
  append(out, R"(<text class="heading" x=")", kMargin, "\" y=\"", kMargin + 12, "\">",
         xml_text(diagram.title), "</text>\n", R"(<text class="remark" x=")", kMargin, "\" y=\"",
         kMargin + 30, "\">", xml_text(diagram.summary), "</text>\n");
  append(out, "<g transform=\"translate(", kMargin, " ", legend_top, ")\">", legend, "</g>\n");
  if (!arena.empty()) {
    append(out, R"(<svg overflow="visible" x=")", kMargin, "\" y=\"", arena_top, "\" width=\"",
           std::min(inner, kMostChartWidth), "\" height=\"", arena_height, "\">\n", arena,
           "</svg>\n");
  }
  append(out, "<g transform=\"translate(", kMargin + std::floor((inner - layout.width) / 2) + 0.5,
         " ", graph_top + 0.5, ")\">\n");
  append_graph(out, diagram, layout, /*tooltips=*/true);
  return out + "</g>\n</svg>\n";
}

}  // namespace plait::drawing
