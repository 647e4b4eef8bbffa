#include "plait/runtime/requirements.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <unordered_set>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// The passes merge sizes that are found alike, so a plan may know one by another name. Looks for
// names of `planned`, for the few of `written` that `sizes` lacks, which make the two the same.
// Gives `sizes` with values for those.
std::optional<Sizes> match(const Requirement& written, const Requirement& planned,
                           const Sizes& sizes) {
  constexpr size_t kMostRenamed = 3;
  if (written == planned) return sizes;
  if (written.relation != planned.relation) return std::nullopt;
  std::vector<std::string> missing = names_in(written);
  std::erase_if(missing, [&](const std::string& name) { return sizes.contains(name); });
  if (missing.empty() || missing.size() > kMostRenamed) return std::nullopt;
  const Dim old(missing.front());
  for (const std::string& name : names_in(planned)) {
    const Requirement renamed{written.relation, written.left.substitute(old, Dim(name)),
                              written.right.substitute(old, Dim(name))};
    if (std::optional<Sizes> found = match(renamed, planned, sizes)) {
      found->emplace(missing.front(), sizes.at(name));
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace

SourceRequirements::SourceRequirements(GraphPtr graph) : graph_(std::move(graph)) {
  const FoundSizes found(*graph_);
  for (const auto& [requirement, node] : requirements_of(*graph_)) {
    if (!found.occur_in(requirement)) on_inputs_.push_back({requirement, node});
  }
  if (graph_->finds_sizes()) add_scope(*graph_, found);
}

void SourceRequirements::add_scope(const Graph& scope, const FoundSizes& found) {
  std::unordered_set<std::string> own;
  for (const Node& node : scope.nodes()) {
    for (const Dim& size : sizes_found_by(node)) own.insert(size.atom()->name);
  }
  const std::function<void(const Graph&)> add = [&](const Graph& graph) {
    for (const auto& [requirement, node] : requirements_of(graph, Reach::kOwnNodes)) {
      if (!found.occur_in(requirement)) continue;
      const Entry& entry = on_data_.emplace_back(requirement, node);
      for (const std::string& name : names_in(requirement)) {
        if (own.contains(name)) by_name_[name].push_back(&entry);
      }
    }
    for (const Node& node : graph.nodes()) {
      for (const Body& body : bodies_of(node.attributes))
        node.op->control() == Control::kCall ? add(*body) : add_scope(*body, found);
    }
  };
  add(scope);
}

std::span<const SourceRequirements::Entry* const> SourceRequirements::on_found(
    const std::string& name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return {};
  return found->second;
}

void SourceRequirements::fail(const Requirement& broken, const Sizes& sizes) const {
  for (const Entry& entry : on_data_) {
    if (entry.requirement == broken) fail_requirement(*entry.node, sizes);
  }
  for (const Entry& entry : on_data_) {
    if (const std::optional<Sizes> found = match(entry.requirement, broken, sizes))
      fail_requirement(*entry.node, *found);
  }
  fail_plan_requirement(broken, sizes);
}

bool is_known(const Dim& dim, const Sizes& sizes) {
  return !dim.any_atom([&](const std::shared_ptr<const Atom>& atom) {
    return atom->is_symbol() && !sizes.contains(atom->name);
  });
}

std::vector<std::string> names_in(std::span<const Dim> dims) {
  std::vector<std::string> names;
  for (const Dim& dim : dims) {
    for (const Dim& symbol : dim.symbols()) names.push_back(symbol.atom()->name);
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

std::vector<std::string> names_in(const Requirement& requirement) {
  return names_in(std::array{requirement.left, requirement.right});
}

void fail_plan_requirement(const Requirement& broken, const Sizes& sizes) {
  fail(ErrorKind::kValue, "the sizes do not suit the graph: ", broken.left, " is ",
       broken.left.evaluate(sizes), " and ", broken.right, " is ", broken.right.evaluate(sizes));
}

}  // namespace plait
