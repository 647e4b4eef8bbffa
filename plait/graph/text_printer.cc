#include <ostream>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/op.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"
#include "plait/graph/text_literals.h"

namespace plait {
namespace {

constexpr size_t kLineWidth = 100;

std::string spell(std::string_view name) {
  return is_identifier(name) ? std::string(name) : quote(name);
}

class Printer {
 public:
  Printer(const Graph& graph, const TextOptions& options)
      : graph_(graph), options_(options), labels_(graph.values().size()) {}

  std::string print() && {
    // Callers know inputs and variables by name, so these choose their labels first.
    for (const Value* value : graph_.inputs()) label(value);
    for (const Value* value : graph_.variables()) label(value);
    print_signature();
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

  void print_signature() {
    const auto declare = [this](const Value* value) { return declaration(value); };
    const std::string start = cat("graph ", spell(graph_.name()), "(");
    out_ = cat(start, join(graph_.inputs(), ", ", declare), ") {\n");
    if (out_.size() > kLineWidth && graph_.inputs().size() > 1) {
      out_ = cat(start, "\n    ", join(graph_.inputs(), ",\n    ", declare), ") {\n");
    }
  }

  void print(const Value& value) {
    if (value.kind == Value::Kind::kInput) return;
    out_ += cat(value.is_constant() ? "  constant " : "  variable ", declaration(&value), " = ");
    if (value.data.numel().value() > options_.max_elements) {
      out_ += "...";
    } else {
      text::write_data(out_, value.data, fills_);
    }
    out_ += '\n';
  }

  void print(const Node& node) {
    out_ += cat("  ", join(node.outputs, ", ", [this](const Value* v) { return declaration(v); }),
                " = ", node.op->name(), "(",
                join(node.inputs, ", ", [this](const Value* v) { return label(v); }), ")");
    for (const AttributeDef& attribute : node.op->attributes()) {
      // Compared as text, which tells -0.0 from 0.0.
      const std::string value = to_string(*node.attributes.find(attribute.name));
      if (attribute.default_value && value == to_string(*attribute.default_value)) continue;
      out_.append(" ").append(attribute.name).append("=").append(value);
    }
    if (options_.origins) out_.append(" @ ").append(quote(node.origin));
    out_ += '\n';
  }

  void print(const Output& output) {
    out_ += output.target != nullptr ? cat("  update ", label(output.target))
                                     : cat("  output ", spell(output.name));
    out_ += cat(" = ", label(output.value), "\n");
  }

  const Graph& graph_;
  const TextOptions& options_;
  std::string out_;
  std::vector<std::string> labels_;
  std::unordered_map<std::string_view, int> uses_of_name_;
  text::FillBudget fills_;
};

}  // namespace

std::string to_text(const Graph& graph, const TextOptions& options) {
  return Printer(graph, options).print();
}

std::string to_text(const Ir& ir, const TextOptions& options) {
  return to_text(ir.main_graph(), options);
}

std::ostream& operator<<(std::ostream& out, const Ir& ir) { return out << to_text(ir); }

}  // namespace plait
