#include <algorithm>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

// Equalities, as rules that each replace one atom.
class Facts {
 public:
  bool empty() const { return rules_.empty(); }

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

}  // namespace

GraphPtr specialize(const Graph& graph, std::span<const Requirement> ones) {
  GraphPtr unchanged = std::const_pointer_cast<Graph>(graph.shared_from_this());
  try {
    Facts facts;
    for (const Requirement& one : ones) facts.assume_equal(one.left, 1);
    // A size from data comes too late to choose a variant by.
    const FoundSizes found(graph);
    for (const auto& [requirement, node] : requirements_of(graph)) {
      if (requirement.relation == Requirement::Relation::kAtMost || found.occur_in(requirement) ||
          std::ranges::count(ones, requirement) > 0)
        continue;
      facts.assume_equal(requirement.left, requirement.right);
    }
    if (facts.empty()) return unchanged;
    return copy_graph(graph, [&](const Dim& atom) { return facts.apply(atom); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue && error.kind() != ErrorKind::kIndex) throw;
    // No run has these sizes, or they expose a corner that the general graph handles.
    return unchanged;
  }
}

}  // namespace plait::passes
