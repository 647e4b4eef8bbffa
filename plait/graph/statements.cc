#include "plait/graph/statements.h"

#include <set>

#include "plait/graph/op.h"

namespace plait {
namespace {

constexpr size_t kLongestName = 80;

std::string quote_name(std::string_view name) {
  return quote(name.substr(0, kLongestName)) + (name.size() > kLongestName ? "..." : "");
}

}  // namespace

std::vector<Statement> statements(const Graph& graph) {
  std::vector<Statement> result;
  auto value = graph.values().begin();
  auto output = graph.outputs().begin();
  const auto add_all_before = [&](size_t position) {
    for (; value != graph.values().end(); ++value) {
      if (value->producer == nullptr) {
        result.emplace_back(&*value);
      } else if (static_cast<size_t>(value->producer->id) >= position) {
        break;
      }
    }
    for (; output != graph.outputs().end() && output->position <= position; ++output) {
      result.emplace_back(&*output);
    }
  };
  for (const Node& node : graph.nodes()) {
    add_all_before(node.id);
    result.emplace_back(&node);
  }
  add_all_before(graph.nodes().size());
  return result;
}

std::string describe_unknown_ops(const std::vector<std::string_view>& names) {
  const std::set<std::string_view> distinct(names.begin(), names.end());
  if (distinct.size() > 1) return cat("unknown ops ", join(distinct, ", ", quote_name));
  std::vector<std::string> known;
  for (const OpDef* op : all_ops()) known.push_back(op->name());
  return cat("unknown op ", quote_name(names[0]),
             suggestion(names[0].substr(0, kLongestName), known));
}

std::string describe_unknown_attribute(const OpDef& op, std::string_view name) {
  const std::string known = join(op.attributes(), ", ", [](const auto& one) { return one.name; });
  return cat("unknown attribute ", quote_name(name), " of ", op.name(), ", which has ",
             known.empty() ? "none" : known);
}

}  // namespace plait
