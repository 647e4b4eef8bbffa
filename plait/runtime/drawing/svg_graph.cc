// Boxes, edges and their legend, as SVG.
#include <algorithm>
#include <cmath>

#include "plait/runtime/drawing/palette.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {
namespace {

constexpr double kArrowLength = 7;

void append_rectangle(std::string& out, std::string_view name, const Rectangle& place, int radius) {
  append(out, "<rect class=\"", name, "\" x=\"", place.x, "\" y=\"", place.y, "\" width=\"",
         place.width, "\" height=\"", place.height, "\" rx=\"", radius, "\"/>");
}

void append_text(std::string& out, std::string_view name, Point at, std::string_view text) {
  append(out, "<text class=\"", name, "\" x=\"", at.x, "\" y=\"", at.y, "\">", xml_text(text),
         "</text>");
}

// Arrowheads are drawn one by one, since a marker needs an id.
void append_edge(std::string& out, int number, const Edge& edge, std::vector<Point> path) {
  const Point tip = path.back();
  // The last bend ends where the arrowhead starts.
  for (Point& point : path) point.y = std::min(point.y, tip.y - kArrowLength);
  append(out, "<g class=\"edge ", look_of(edge.kind).name, "\" data-edge=\"", number,
         "\"><path class=\"wire\" d=\"M", path[0].x, " ", path[0].y);
  for (size_t i = 1; i < path.size(); ++i) {
    const Point from = path[i - 1], to = path[i];
    if (std::abs(to.x - from.x) > 0.01) {
      const double middle = (from.y + to.y) / 2;
      append(out, "C", from.x, " ", middle, " ", to.x, " ", middle, " ", to.x, " ", to.y);
    } else if (i + 1 == path.size() || std::abs(path[i + 1].x - to.x) > 0.01) {
      append(out, "V", to.y);
    }
  }
  append(out, "\"/><path class=\"tip\" d=\"M", tip.x, " ", tip.y, "l-3.5-7h7z\"/></g>\n");
}

void append_tooltip(std::string& out, const Box& box) {
  append(out, "<title>", xml_text(box.title));
  for (const auto& [label, text] : box.facts)
    append(out, "\n", xml_text(label), ": ", xml_text(text));
  out += "</title>";
}

void append_box(std::string& out, const Box& box, const Layout::Placed& placed) {
  constexpr std::array kLineNames = {"result", "constant", "far", "remark", "warning"};
  const double width = placed.outline.width, height = placed.outline.height;
  const int radius = box.is_port() ? 12 : 5;
  const bool has_head = !box.is_port() && box.kind != Box::Kind::kNote;
  append_rectangle(out, "ground", {0, 0, width, height}, radius);
  if (has_head && height == kHeadHeight) {
    append_rectangle(out, "head", {0, 0, width, height}, radius);
  } else if (has_head) {
    append(out, "<path class=\"head\" d=\"M0 ", kHeadHeight, "V5q0-5 5-5H", width - 5, "q5 0 5 5V",
           kHeadHeight, "z\"/>");
  }
  append_rectangle(out, "outline", {0, 0, width, height}, radius);
  append_text(out, "title", {kPadding, 16}, box.title);
  if (!box.badge.empty()) append_text(out, "badge", {width - kPadding, 16}, box.badge);
  for (size_t i = 0; i < box.chips.size(); ++i) {
    const Rectangle& place = placed.chips[i];
    const char* name = box.chips[i].faint ? "chip faint" : "chip";
    append_rectangle(out, name, place, 4);
    append_text(out, name, {place.x + 6, place.y + 13}, box.chips[i].text);
  }
  double y = placed.lines_top + 12;
  for (const Line& line : box.lines) {
    append_text(out, kLineNames[static_cast<size_t>(line.kind)], {kPadding, y}, line.text);
    y += kLineHeight;
  }
}

// What a box holds comes after it rather than within it, so that each box can be styled alone.
void append_scope(std::string& out, const Diagram& diagram, const Layout& layout,
                  const Scope& scope, bool tooltips) {
  for (const int edge : scope.edges) {
    if (!diagram.edges[edge].far) append_edge(out, edge, diagram.edges[edge], layout.paths[edge]);
  }
  for (const int number : scope.boxes) {
    const Box& box = diagram.boxes[number];
    const Rectangle& outline = layout.boxes[number].outline;
    append(out, "<g class=\"box ", name_of(box.kind), " ", device_class(box.device),
           box.heavy ? " heavy" : "", "\" data-box=\"", number, "\" transform=\"translate(",
           outline.x, " ", outline.y, ")\">");
    if (tooltips) append_tooltip(out, box);
    append_box(out, box, layout.boxes[number]);
    for (const int body : box.scopes) {
      Rectangle frame = layout.scopes[body];
      frame.x -= outline.x;
      frame.y -= outline.y;
      append_rectangle(out, "frame", frame, 4);
      append_text(out, "remark", {frame.x + 8, frame.y + 15}, diagram.scopes[body].title);
    }
    out += "</g>\n";
    for (const int body : box.scopes)
      append_scope(out, diagram, layout, diagram.scopes[body], tooltips);
  }
}

}  // namespace

void append_graph(std::string& out, const Diagram& diagram, const Layout& layout, bool tooltips) {
  append_scope(out, diagram, layout, diagram.scopes.front(), tooltips);
}

double append_legend(std::string& out, const Diagram& diagram) {
  double x = 0;
  const auto caption = [&](double mark_width, std::string_view text) {
    append_text(out, "remark", {x + mark_width + 5, 14}, text);
    out += "</g>";
    x += mark_width + std::ceil(text_width(text)) + 21;
  };
  for (int device = 0; device < std::ssize(diagram.devices); ++device) {
    append(out, "<g class=\"heavy ", device_class(device), "\">");
    append_rectangle(out, "head", {x, 4, 12, 12}, 3);
    caption(12, diagram.devices[device]);
  }
  for (const Edge::Kind kind : {Edge::Kind::kView, Edge::Kind::kWrite, Edge::Kind::kOrder}) {
    if (std::ranges::count(diagram.edges, kind, &Edge::kind) == 0) continue;
    append(out, "<g class=\"", look_of(kind).name, "\"><path class=\"wire\" d=\"M", x,
           " 10h24\"/>");
    caption(24, look_of(kind).meaning);
  }
  const auto has_constant = [](const Box& box) {
    return std::ranges::count(box.lines, Line::Kind::kConstant, &Line::kind) > 0;
  };
  if (std::ranges::any_of(diagram.boxes, has_constant)) {
    append_text(out, "constant", {x, 14}, "constant");
    x += std::ceil(text_width("constant"));
  }
  return x;
}

}  // namespace plait::drawing
