#include <algorithm>
#include <set>
#include <utility>

#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

bool precedes(const Requirement& a, const Requirement& b) {
  if (a.relation != b.relation) return a.relation < b.relation;
  const int order = Dim::compare(a.left, b.left);
  return (order != 0 ? order : Dim::compare(a.right, b.right)) < 0;
}

// Equalities, as rules that each replace one atom.
class Facts {
 public:
  Dim apply(Dim dim) const {
    for (const auto& [atom, value] : rules_) dim = dim.substitute(atom, value);
    return dim;
  }

  // An equality in which neither side is an atom is dropped: it is true, but of no use.
  void assume_equal(const Dim& first, const Dim& second) {
    Dim a = apply(first);
    Dim b = apply(second);
    const auto replaceable = [](const Dim& dim, const Dim& by) {
      return dim.atom() != nullptr && !by.contains(dim);
    };
    if (replaceable(b, a) && (!replaceable(a, b) || b.weight() >= a.weight())) std::swap(a, b);
    if (replaceable(a, b)) rules_.emplace_back(a, b);
  }

 private:
  std::vector<std::pair<Dim, Dim>> rules_;
};

GraphPtr copy_with(const Graph& graph, Dim::Replacement replacement) {
  Rewriter rewriter(graph, std::move(replacement));
  return rewriter.run([&](const Node& node) { rewriter.copy(node); });
}

}  // namespace

std::vector<std::pair<Requirement, const Node*>> requirements_of(const Graph& graph) {
  std::set<Requirement, decltype(&precedes)> seen(precedes);
  std::vector<std::pair<Requirement, const Node*>> all;
  for (const Node& node : graph.nodes()) {
    for (const Requirement& requirement : node.requirements) {
      if (seen.insert(requirement).second) all.emplace_back(requirement, &node);
    }
  }
  return all;
}

GraphPtr specialize(const Graph& graph, std::span<const Requirement> ones) {
  try {
    Facts facts;
    for (const Requirement& one : ones) facts.assume_equal(one.left, 1);
    for (const auto& [requirement, node] : requirements_of(graph)) {
      const auto same = [&](const Requirement& one) {
        return !precedes(one, requirement) && !precedes(requirement, one);
      };
      if (requirement.relation == Requirement::Relation::kAtMost || std::ranges::any_of(ones, same))
        continue;
      facts.assume_equal(requirement.left, requirement.right);
    }
    return copy_with(graph, [&](const Dim& atom) { return facts.apply(atom); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue) throw;
    // No run has these sizes, or they expose a corner that the general graph handles.
    return copy_with(graph, nullptr);
  }
}

}  // namespace plait::passes
