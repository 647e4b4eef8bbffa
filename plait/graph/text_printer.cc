#include <ostream>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/lang/syntax.h"
#include "plait/graph/op.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/graph/text_literals.h"

namespace plait {
namespace {

using text::spell;

constexpr size_t kLineWidth = 100;

// What the graphs of one text share.
struct Document {
  const TextOptions& options;
  Codes codes;
  std::vector<std::string> code_labels{};
  std::unordered_map<const Graph*, std::string> labels{};
  SequenceNumbers sequences{};
  text::FillBudget fills{};
};

class Printer {
 public:
  Printer(const Graph& graph, Document& document)
      : graph_(graph), document_(document), labels_(graph.values().size()) {}

  std::string print(std::string_view heading) && {
    // Callers know inputs and variables by name, so these choose their labels first.
    for (const Value* value : graph_.inputs()) label(value);
    for (const Value* value : graph_.variables()) label(value);
    print_signature(heading);
    for (const Statement& statement : statements(graph_)) {
      std::visit([this](const auto* item) { print(*item); }, statement);
    }
    out_ += "}\n";
    return std::move(out_);
  }

 private:
  // A value with no name gets a number, and one whose name is taken gets a suffix. The parser keeps
  // neither, so names survive as they are.
  const std::string& label(const Value* value) {
    std::string& label = labels_[value->id];
    if (!label.empty()) return label;
    const int earlier = uses_of_name_[value->name]++;
    label += '%';
    label += value->name.empty() ? std::to_string(earlier) : spell(value->name);
    if (!value->name.empty() && earlier > 0) label.append("~").append(std::to_string(earlier + 1));
    return label;
  }

  std::string declaration(const Value* value) { return cat(label(value), ": ", value->type); }

  void print_signature(std::string_view heading) {
    const auto declare = [this](const Value* value) { return declaration(value); };
    const std::string start = cat(heading, "(");
    out_ = cat(start, join(graph_.inputs(), ", ", declare), ") {\n");
    if (out_.size() > kLineWidth && graph_.inputs().size() > 1) {
      out_ = cat(start, "\n    ", join(graph_.inputs(), ",\n    ", declare), ") {\n");
    }
  }

  void print(const Value& value) {
    if (value.kind == Value::Kind::kInput) return;
    out_ += cat(value.is_constant() ? "  constant " : "  variable ", declaration(&value), " = ");
    if (value.data.numel().value() > document_.options.max_elements) {
      out_ += "...";
    } else {
      text::write_data(out_, value.data, document_.fills);
    }
    out_ += '\n';
  }

  void print(const Node& node) {
    out_ += cat("  ", join(node.outputs, ", ", [this](const Value* v) { return declaration(v); }),
                node.outputs.empty() ? "" : " = ", node.op->name(), "(",
                join(node.inputs, ", ", [this](const Value* v) { return label(v); }), ")");
    for (const AttributeDef& attribute : node.op->attributes()) {
      // Compared as text, which tells -0.0 from 0.0.
      const std::string value = spell_attribute(*node.attributes.find(attribute.name));
      if (attribute.default_value && value == to_string(*attribute.default_value)) continue;
      out_.append(" ").append(attribute.name).append("=").append(value);
    }
    end_line(node);
  }

  void print(const Output& output) {
    out_ += output.target != nullptr ? cat("  update ", label(output.target))
                                     : cat("  output ", spell(output.name));
    out_ += cat(" = ", label(output.value));
    end_line(output);
  }

  std::string spell_attribute(const Attribute& value) const {
    if (const auto* code = std::get_if<lang::CodePtr>(&value))
      return document_.code_labels[document_.codes.positions.at(code->get())];
    const Body* body = std::get_if<Body>(&value);
    return body == nullptr ? to_string(value) : document_.labels.at(body->get());
  }

  void end_line(const Provenance& provenance) {
    if (provenance.sequence != 0)
      out_ += cat(" in_sequence=", document_.sequences.number_of(provenance.sequence));
    if (!provenance.device.empty()) out_.append(" on_device=").append(quote(provenance.device));
    if (document_.options.origins) out_.append(" @ ").append(quote(provenance.origin));
    out_ += '\n';
  }

  const Graph& graph_;
  Document& document_;
  std::string out_;
  std::vector<std::string> labels_;
  std::unordered_map<std::string_view, int> uses_of_name_;
};

}  // namespace

std::string to_text(const Graph& graph, const TextOptions& options) {
  Document document{options, codes_of(graph)};
  text::TagMaker kernels, subgraphs;
  std::string out;
  for (const lang::CodePtr& code : document.codes.distinct) {
    out += "kernel " + document.code_labels.emplace_back('@' + kernels.make(code->name));
    lang::write_code(out, *code);
    out += '\n';
  }
  for (const Graph* subgraph : subgraphs_of(graph)) {
    const std::string label = '@' + subgraphs.make(subgraph->name());
    document.labels.emplace(subgraph, label);
    out += Printer(*subgraph, document).print(cat("subgraph ", label)) + '\n';
  }
  std::string main = Printer(graph, document).print(cat("graph ", spell(graph.name())));
  return out.empty() ? std::move(main) : out + main;
}

std::string to_text(const Ir& ir, const TextOptions& options) {
  return to_text(ir.main_graph(), options);
}

std::ostream& operator<<(std::ostream& out, const Ir& ir) { return out << to_text(ir); }

}  // namespace plait
