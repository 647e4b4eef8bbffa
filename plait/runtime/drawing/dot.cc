// A diagram for Graphviz. A kernel is a cluster of its ops, and control flow a cluster of bodies.
#include "plait/runtime/drawing/palette.h"
#include "plait/runtime/drawing/text.h"
#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {
namespace {

// Graphviz reads entities in a quoted string, as well as escapes.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += c == '&' ? std::string_view("&amp;") : std::string_view(&c, 1);
  }
  return out;
}

std::string label_of(const Box& box) {
  std::string label = escaped(box.title);
  if (!box.badge.empty()) append(label, "  ", escaped(box.badge));
  for (const Line& line : box.lines) {
    append(label, "\\n", line.kind == Line::Kind::kConstant ? "constant " : "", escaped(line.text));
  }
  return '"' + label + '"';
}

const char* shape_of(const Box& box) {
  if (box.kind == Box::Kind::kVariable) return "shape=cylinder, style=filled";
  if (box.is_port()) return R"(style="filled,rounded", penwidth=2)";
  if (box.kind == Box::Kind::kTransfer || box.kind == Box::Kind::kNote) return "style=dashed";
  return "style=filled";
}

class DotWriter {
 public:
  explicit DotWriter(const Diagram& diagram) : diagram_(diagram) {}

  std::string write() && {
    append(out_, "digraph plait {\n  graph [label=\"", escaped(diagram_.title), "\\n",
           escaped(diagram_.summary),
           "\", labelloc=t, compound=true, fontname=monospace, fontsize=11, ranksep=0.15];\n",
           "  node [shape=box, fontname=monospace, fontsize=10, height=0.25];\n",
           "  edge [arrowsize=0.7, minlen=2];\n");
    add_scope(diagram_.scopes.front(), "  ");
    return out_ + "}\n";
  }

 private:
  static bool is_cluster(const Box& box) { return !box.chips.empty(); }

  void open_cluster(const std::string& margin, std::string_view stem, int number,
                    const std::string& label, const char* line, const char* fill) {
    append(out_, margin, "subgraph cluster_", stem, number, " {\n", margin,
           "  graph [label=", label, ", style=\"filled,rounded\", color=\"", line,
           "\", fillcolor=\"", fill, "\"];\n");
  }

  // Invisible edges stack the ops in order. How they feed each other is not kept after compiling.
  void add_kernel(int number, const std::string& margin) {
    const Box& box = diagram_.boxes[number];
    const Colour& colour = colour_of(box.device);
    open_cluster(margin, "box", number, label_of(box), colour.strong, colour.pale);
    for (int i = 0; i < std::ssize(box.chips); ++i) {
      append(out_, margin, "  box", number, "_", i, " [label=\"", escaped(box.chips[i].text),
             "\", style=filled, color=\"", colour.strong, "\", fillcolor=\"",
             box.chips[i].faint ? "#ffffff" : colour.medium, "\"];\n");
      if (i > 0)
        append(out_, margin, "  box", number, "_", i - 1, " -> box", number, "_", i,
               " [style=invis, minlen=1];\n");
    }
    append(out_, margin, "}\n");
  }

  void add_node(int number, const std::string& margin) {
    const Box& box = diagram_.boxes[number];
    const Colour& colour = colour_of(box.device);
    append(out_, margin, "box", number, " [label=", label_of(box), ", ", shape_of(box),
           ", color=\"", colour.strong, "\", fillcolor=\"", box.heavy ? colour.medium : colour.pale,
           "\"];\n");
  }

  void add_control(int number, const std::string& margin) {
    open_cluster(margin, "box", number, "\"\"", kNeutral.strong, "#ffffff");
    add_node(number, margin + "  ");
    for (const int body : diagram_.boxes[number].scopes) {
      const Scope& scope = diagram_.scopes[body];
      open_cluster(margin + "  ", "body", body, '"' + escaped(scope.title) + '"', kNeutral.medium,
                   "#f8fafc");
      add_scope(scope, margin + "    ");
      append(out_, margin, "  }\n");
      if (scope.boxes.empty()) continue;
      append(out_, margin, "  box", number, " -> ", top_of(scope.boxes.front()),
             " [style=invis, minlen=1];\n");
    }
    append(out_, margin, "}\n");
  }

  std::string top_of(int box) const {
    return "box" + std::to_string(box) + (is_cluster(diagram_.boxes[box]) ? "_0" : "");
  }

  void add_edge(const Edge& edge, const std::string& margin) {
    constexpr std::array kStyles = {"dotted", "solid", "dashed", "bold"};
    const Box &from = diagram_.boxes[edge.from], &to = diagram_.boxes[edge.to];
    append(out_, margin, "box", edge.from);
    if (is_cluster(from)) append(out_, "_", static_cast<int>(from.chips.size()) - 1);
    append(out_, " -> ", top_of(edge.to), " [class=", look_of(edge.kind).name,
           ", style=", kStyles[static_cast<size_t>(edge.kind)], ", color=\"",
           look_of(edge.kind).colour, "\"");
    if (is_cluster(from)) append(out_, ", ltail=cluster_box", edge.from);
    if (is_cluster(to)) append(out_, ", lhead=cluster_box", edge.to);
    // The margins of clusters take up the room of a rank.
    out_ += is_cluster(from) || is_cluster(to) ? ", minlen=3];\n" : "];\n";
  }

  void add_scope(const Scope& scope, const std::string& margin) {
    for (const int number : scope.boxes) {
      if (is_cluster(diagram_.boxes[number])) {
        add_kernel(number, margin);
      } else if (diagram_.boxes[number].scopes.empty()) {
        add_node(number, margin);
      } else {
        add_control(number, margin);
      }
    }
    for (const int edge : scope.edges) {
      if (!diagram_.edges[edge].far) add_edge(diagram_.edges[edge], margin);
    }
  }

  const Diagram& diagram_;
  std::string out_;
};

}  // namespace

std::string write_dot(const Diagram& diagram) { return DotWriter(diagram).write(); }

}  // namespace plait::drawing
