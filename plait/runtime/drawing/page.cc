// One HTML page: the SVG, the facts as JSON, and a script that only ever puts those in text nodes.
#include "plait/runtime/drawing/palette.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {
namespace {

// The policy forbids every request. An empty icon keeps the browser from asking for one.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
)";

constexpr std::string_view kControls = R"html(<div id="controls">
<input id="search" type="search" placeholder="Search ops, names, shapes, lines  ( / )" aria-label="Search" autocomplete="off" spellcheck="false">
<output id="count" aria-live="polite"></output>
<button id="previous" title="Previous match (Shift+Enter)">↑</button>
<button id="next" title="Next match (Enter)">↓</button>
<button id="out" title="Zoom out (-)">−</button>
<button id="in" title="Zoom in (+)">+</button>
<button id="fit" title="Show everything, or return to full size (0)">Fit</button>
</div>
)html";

template <typename Range, typename Append>
void append_array(std::string& out, const Range& items, const Append& append_item) {
  out += '[';
  for (const auto& item : items) {
    append_item(item);
    out += ',';
  }
  if (out.back() == ',') out.pop_back();
  out += ']';
}

void append_box(std::string& out, const Box& box, const Rectangle& outline) {
  append(out, "\n{\"title\":", json_string(box.title), ",\"place\":[", outline.x, ",", outline.y,
         ",", outline.width, ",", outline.height, "],\"step\":", box.step, ",\"colour\":\"",
         box.heavy ? colour_of(box.device).strong : colour_of(box.device).medium, "\",\"facts\":");
  append_array(out, box.facts, [&](const auto& fact) {
    append(out, "[", json_string(fact.first), ",", json_string(fact.second), "]");
  });
  out += ",\"listing\":";
  append_array(out, box.listing, [&](const std::string& line) { out += json_string(line); });
  out += '}';
}

// Blocks are in the order in which the chart draws them.
void append_data(std::string& out, const Diagram& diagram, const Layout& layout) {
  append(out, "{\"width\":", layout.width, ",\"height\":", layout.height,
         ",\"steps\":", static_cast<int>(diagram.steps.size()), ",\"boxes\":");
  size_t number = 0;
  append_array(out, diagram.boxes,
               [&](const Box& box) { append_box(out, box, layout.boxes[number++].outline); });
  out += ",\n\"edges\":";
  append_array(out, diagram.edges, [&](const Edge& edge) {
    append(out, "[", edge.from, ",", edge.to, ",\"", look_of(edge.kind).name, "\",",
           json_string(edge.value), "]");
  });
  out += ",\n\"lanes\":";
  append_array(out, diagram.lanes, [&](const Lane& lane) {
    append_array(out, lane.blocks, [&](const Block& block) {
      append_array(out, block.boxes, [&](int box) { append(out, box); });
    });
  });
  out += '}';
}

}  // namespace

std::string write_page(const Diagram& diagram, const Layout& layout) {
  std::string legend, arena, out(kHead);
  const double legend_width = append_legend(legend, diagram);
  const double arena_height = append_arena(arena, diagram);
  const std::string title = xml_text(diagram.title);
  append(out, "<title>", title, "</title>\n<style>\n", svg_style(), page_style(),
         "</style>\n</head>\n<body class=\"plait-drawing\">\n");
  append(out, "<header>\n<div id=\"about\"><h1>", title, "</h1><p>", xml_text(diagram.summary),
         "</p></div>\n", kControls, "</header>\n");
  out += "<main>\n<div id=\"view\">\n<svg id=\"graph\"><g id=\"scene\">\n";
  append_graph(out, diagram, layout, /*tooltips=*/false);
  out += "</g></svg>\n";
  if (!legend.empty()) {
    append(out, R"(<svg id="legend" width=")", legend_width, "\" height=\"", kLegendHeight, "\">",
           legend, "</svg>\n");
  }
  out += "</div>\n<canvas id=\"map\"></canvas>\n<aside id=\"details\"></aside>\n</main>\n";
  if (!arena.empty()) {
    append(out, R"(<footer><svg id="arena" height=")", arena_height, "\">\n", arena,
           R"(<rect id="cursor" height="100%"/></svg></footer>)", "\n");
  }
  out += R"(<script id="data" type="application/json">)";
  append_data(out, diagram, layout);
  append(out, "</script>\n<script>", page_script(), "</script>\n</body>\n</html>\n");
  return out;
}

}  // namespace plait::drawing
