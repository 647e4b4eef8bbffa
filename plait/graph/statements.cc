#include "plait/graph/statements.h"

#include <set>
#include <unordered_set>

#include "plait/graph/builder.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

constexpr size_t kLongestName = 80;

std::string quote_name(std::string_view name) {
  return quote(name.substr(0, kLongestName)) + (name.size() > kLongestName ? "..." : "");
}

void collect_subgraphs(const Graph& graph, std::unordered_set<const Graph*>& seen,
                       std::vector<const Graph*>& subgraphs) {
  for (const Node& node : graph.nodes()) {
    for (const Body& body : bodies_of(node.attributes)) {
      if (!seen.insert(body.get()).second) continue;
      collect_subgraphs(*body, seen, subgraphs);
      subgraphs.push_back(body.get());
    }
  }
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

std::vector<const Graph*> subgraphs_of(const Graph& graph) {
  std::unordered_set<const Graph*> seen;
  std::vector<const Graph*> subgraphs;
  collect_subgraphs(graph, seen, subgraphs);
  return subgraphs;
}

std::vector<const Graph*> with_subgraphs(const Graph& graph) {
  std::vector<const Graph*> graphs = subgraphs_of(graph);
  graphs.push_back(&graph);
  return graphs;
}

void add_pinned_devices(const Graph& graph, std::vector<std::string>& devices) {
  for (const Graph* part : with_subgraphs(graph)) {
    for (const Node& node : part->nodes()) {
      if (!node.device.empty() && std::ranges::count(devices, node.device) == 0)
        devices.push_back(node.device);
    }
  }
}

Codes codes_of(const Graph& graph) {
  Codes codes;
  std::unordered_map<std::string, size_t> by_text;
  for (const Graph* within : with_subgraphs(graph)) {
    for (const Node& node : within->nodes()) {
      for (const auto& [name, value] : node.attributes) {
        const auto* code = std::get_if<lang::CodePtr>(&value);
        if (code == nullptr || codes.positions.contains(code->get())) continue;
        const auto [entry, added] = by_text.try_emplace(lang::to_text(**code), by_text.size());
        if (added) codes.distinct.push_back(*code);
        codes.positions.emplace(code->get(), entry->second);
      }
    }
  }
  return codes;
}

uint64_t SequenceNumbers::number_of(int sequence) {
  return sequence == 0 ? 0 : numbers_.try_emplace(sequence, numbers_.size() + 1).first->second;
}

int SequenceNumbers::sequence_of(uint64_t number) {
  if (number == 0) return 0;
  int& sequence = sequences_[number];
  if (sequence == 0) sequence = new_sequence();
  return sequence;
}

void SubgraphUses::note(const Graph& body) {
  constexpr int64_t kMostNodes = 10'000'000;
  nodes_ += std::ssize(body.nodes());
  if (nodes_ <= kMostNodes) return;
  fail(ErrorKind::kValue, "subgraphs may expand to ", kMostNodes,
       " nodes, but these expand to more");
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
