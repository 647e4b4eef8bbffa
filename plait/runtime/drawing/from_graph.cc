// The diagram of a graph as it was written: a box for each op.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "plait/graph/lang/code.h"
#include "plait/graph/lang/syntax.h"
#include "plait/graph/op.h"
#include "plait/graph/text_literals.h"
#include "plait/runtime/drawing/diagram.h"
#include "plait/runtime/drawing/text.h"

namespace plait::drawing {
namespace {

constexpr int64_t kMostElementsShown = 4;
constexpr size_t kLongestNameShown = 16;  // Importers give results long names that say little.
constexpr size_t kMostFacts = 40;
constexpr size_t kMostListedLines = 200;

// What the scopes of one diagram share.
struct Whole {
  bool is_full() const { return std::ssize(diagram.boxes) >= max_boxes; }

  Diagram diagram;
  int64_t max_boxes;
  // Each is shown at its first use alone, which keeps a diagram in proportion to its file.
  std::unordered_set<const Graph*> bodies{};
  std::unordered_set<const lang::Code*> codes{};
};

std::string describe_constant(const Value& value) {
  std::string out = cat(value.name, value.name.empty() ? "" : ": ", value.type);
  if (value.data.numel().value() > kMostElementsShown) return out;
  text::FillBudget budget;
  text::write_data(out += " = ", value.data, budget);
  return out;
}

// Short ones share a line.
void add_remark(Box& box, const std::string& text) {
  constexpr size_t kSharedLine = 32;
  if (!box.lines.empty() && box.lines.back().kind == Line::Kind::kNote &&
      box.lines.back().text.size() + text.size() < kSharedLine) {
    append(box.lines.back().text, " ", text);
  } else {
    box.lines.push_back({Line::Kind::kNote, text});
  }
}

std::vector<std::string> listing_of(const lang::Code& code) {
  std::string text;
  lang::write_code(text, code);
  std::vector<std::string> lines;
  for (const auto line : std::views::split(text, '\n')) {
    if (lines.size() == kMostListedLines) {
      lines.emplace_back("…");
      break;
    }
    lines.emplace_back(line.begin(), line.end());
  }
  return lines;
}

class ScopeDrawer {
 public:
  ScopeDrawer(const Graph& graph, std::string title, Whole& whole)
      : graph_(graph),
        whole_(whole),
        scope_(whole.diagram.add_scope(std::move(title))),
        boxes_(graph.values().size(), -1) {
    // As the text form numbers them.
    int unnamed = 0;
    for (const Value& value : graph.values())
      names_.push_back(value.name.empty() ? '%' + std::to_string(unnamed++) : value.name);
  }

  int draw() {
    auto output = graph_.outputs().begin();
    size_t position = 0;
    while (!whole_.is_full()) {
      if (output != graph_.outputs().end() && output->position == position) {
        add_output(*output++);
      } else if (position < graph_.nodes().size()) {
        add_node(graph_.nodes()[position++]);
      } else {
        break;
      }
    }
    // An argument that a body ignores is there for another body.
    if (scope_ == 0) {
      for (const Value* input : graph_.inputs()) box_of(*input);
      for (const Value* variable : graph_.variables()) box_of(*variable);
    }
    add_note(std::ssize(graph_.nodes()) - static_cast<int64_t>(position),
             graph_.outputs().end() - output);
    return scope_;
  }

 private:
  void add_note(int64_t ops, int64_t outputs) {
    std::vector<std::string> parts;
    if (ops > 0) parts.push_back(counted(ops, "op"));
    if (outputs > 0) parts.push_back(counted(outputs, "output"));
    if (!hidden_.empty()) parts.push_back(counted(std::ssize(hidden_), "input"));
    if (parts.empty()) return;
    const std::vector<int>& drawn = whole_.diagram.scopes[scope_].boxes;
    std::vector<Edge> edges;
    if (!drawn.empty()) edges.push_back({drawn.back(), Edge::Kind::kOrder, "the rest"});
    whole_.diagram.add_box(scope_, {Box::Kind::kNote, "not drawn", join(parts)}, std::move(edges));
  }

  // An input or a variable gets its box on first use, if there is room. If not, this gives -1.
  int box_of(const Value& value) {
    int& number = boxes_[value.id];
    if (number >= 0) return number;
    if (whole_.is_full()) {
      hidden_.insert(value.id);
      return -1;
    }
    const bool is_input = value.kind == Value::Kind::kInput;
    Box box{is_input ? Box::Kind::kInput : Box::Kind::kVariable, names_[value.id], cat(value.type)};
    box.add_fact(!is_input ? "variable" : scope_ == 0 ? "input" : "argument", declaration(value));
    if (value.written) box.add_fact("written", "in place");
    return number = whole_.diagram.add_box(scope_, std::move(box));
  }

  std::string declaration(const Value& value) const {
    return cat(names_[value.id], ": ", value.type);
  }

  void read(const Value& value, Edge::Kind kind, Box& box, std::vector<Edge>& edges) {
    const std::string text = value.is_constant() ? describe_constant(value) : declaration(value);
    if (box.facts.size() < kMostFacts)
      box.add_fact(value.is_constant() ? "constant" : "reads", text);
    if (value.is_constant()) {
      box.lines.push_back({Line::Kind::kConstant, text});
      return;
    }
    if (const int from = box_of(value); from >= 0) edges.push_back({from, kind, names_[value.id]});
    if (last_writers_.empty()) return;
    // A write since the operand was made reaches this op by no edge of data.
    for (const Value* root : roots_of(value)) {
      const auto found = last_writers_.find(root);
      if (found == last_writers_.end()) continue;
      const auto [node, writer] = found->second;
      if (value.producer == nullptr || value.producer->id < node)
        edges.push_back({writer, Edge::Kind::kOrder, "the write to " + names_[root->id]});
    }
  }

  void add_output(const Output& output) {
    Box box{Box::Kind::kOutput, output.name, cat(output.value->type)};
    box.add_fact(scope_ == 0 ? "output" : "result", cat(output.name, ": ", output.value->type));
    std::vector<Edge> edges;
    read(*output.value, Edge::Kind::kData, box, edges);
    box.add_fact("from", output.origin);
    whole_.diagram.add_box(scope_, std::move(box), std::move(edges));
  }

  void add_attributes(const Node& node, Box& box) {
    for (const AttributeDef& attribute : node.op->attributes()) {
      const Attribute& value = *node.attributes.find(attribute.name);
      if (const Body* body = std::get_if<Body>(&value)) {
        const std::string title = cat(attribute.name, " @", (*body)->name());
        box.add_fact(attribute.name, '@' + (*body)->name());
        if (whole_.bodies.insert(body->get()).second) {
          box.scopes.push_back(ScopeDrawer(**body, title, whole_).draw());
        } else {
          box.lines.push_back({Line::Kind::kNote, title + ", as at its first use"});
        }
      } else if (const auto* code = std::get_if<lang::CodePtr>(&value)) {
        box.badge = std::exchange(box.title, (*code)->name);
        box.heavy = true;
        box.add_fact("code", (*code)->name);
        if (whole_.codes.insert(code->get()).second) box.listing = listing_of(**code);
      } else {
        const std::string text = to_string(value);
        box.add_fact(attribute.name, text);
        if (!attribute.default_value || text != to_string(*attribute.default_value))
          add_remark(box, cat(attribute.name, "=", text));
      }
    }
  }

  void add_node(const Node& node) {
    const OpDef& op = *node.op;
    const bool is_view = op.effect() == Effect::kView;
    Box box{op.control() != Control::kNone ? Box::Kind::kControl
            : is_view                      ? Box::Kind::kView
                                           : Box::Kind::kOp,
            op.name(), node.device};
    box.device = whole_.diagram.device_number(node.device);
    box.heavy =
        op.tiling_rule() != nullptr || node.is("MatMul") || node.is("Conv") || node.is("Attention");
    box.add_fact("op", op.name());
    std::vector<Edge> edges;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool shown = is_view && i < op.shown_operands(node.inputs.size());
      read(*node.inputs[i],
           std::ranges::binary_search(node.written, i) ? Edge::Kind::kWrite
           : shown                                     ? Edge::Kind::kView
                                                       : Edge::Kind::kData,
           box, edges);
      if (box.kind == Box::Kind::kControl && i < op.first_argument() &&
          node.inputs[i]->is_constant())
        box.lines.back().text.insert(0, op.operand_at(i).name + " ");
    }
    add_attributes(node, box);
    for (const Value* result : node.outputs) {
      const bool named = !result->name.empty() && result->name.size() <= kLongestNameShown;
      box.lines.push_back(
          {Line::Kind::kResult, named ? declaration(*result) : cat("→ ", result->type)});
      box.add_fact("gives", declaration(*result));
      if (result->root != result) box.add_fact("alias of", names_[result->root->id]);
    }
    box.add_fact("pinned to", node.device);
    box.add_fact("from", node.origin);
    const int number = whole_.diagram.add_box(scope_, std::move(box), std::move(edges));
    for (const Value* result : node.outputs) boxes_[result->id] = number;
    for (const size_t position : node.written) {
      for (const Value* root : roots_of(*node.inputs[position]))
        last_writers_[root] = {node.id, number};
    }
  }

  const Graph& graph_;
  Whole& whole_;
  int scope_;
  std::vector<int> boxes_;  // By value, as are the names.
  std::vector<std::string> names_;
  std::unordered_set<int> hidden_;
  std::unordered_map<const Value*, std::pair<int, int>> last_writers_;  // A node and its box.
};

}  // namespace

Diagram diagram_of(const Graph& graph, int64_t max_boxes) {
  Whole whole{{}, max_boxes};
  ScopeDrawer(graph, "", whole).draw();
  Diagram& diagram = whole.diagram;
  diagram.title = graph.name();
  diagram.summary = counted(std::ssize(graph.nodes()), "op") + " as written";
  int64_t bytes = 0;
  for (const Value* constant : graph.constants()) bytes += constant->type.nbytes().value();
  if (bytes > 0) diagram.summary += cat(" · ", format_bytes(bytes), " of constants");
  if (diagram.boxes.empty()) diagram.add_box(0, {Box::Kind::kNote, "an empty graph"});
  return std::move(diagram);
}

}  // namespace plait::drawing
