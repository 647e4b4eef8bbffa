// What a source graph requires of its sizes, sorted by when a run can check it.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/core/formula.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/graph.h"

namespace plait {

class SourceRequirements {
 public:
  struct Entry {
    Requirement requirement;
    const Node* node;
  };

  explicit SourceRequirements(GraphPtr graph);

  // Those that can be checked before a run starts.
  const std::vector<Entry>& on_inputs() const { return on_inputs_; }
  // Those that mention the size `name`, of nodes that are sure to run once it is found. One within
  // a later loop or branch is left to the plan of that body.
  std::span<const Entry* const> on_found(const std::string& name) const;

  // Throws for a requirement of the plan that does not hold, in the words of the op that has it.
  [[noreturn]] void fail(const Requirement& broken, const Sizes& sizes) const;

 private:
  // `scope` is the whole graph, or the body of a loop or a branch.
  void add_scope(const Graph& scope, const FoundSizes& found);

  GraphPtr graph_;
  std::vector<Entry> on_inputs_;
  std::deque<Entry> on_data_;
  std::unordered_map<std::string, std::vector<const Entry*>> by_name_;
};

// A requirement, for checking on every run.
struct Condition {
  bool holds(std::span<const int64_t> sizes) const {
    return Requirement::holds(relation, left(sizes), right(sizes));
  }

  Requirement::Relation relation;
  Formula left, right;
};

// Whether each name in `dim` has a value.
bool is_known(const Dim& dim, const Sizes& sizes);

// Each once.
std::vector<std::string> names_in(std::span<const Dim> dims);
std::vector<std::string> names_in(const Requirement& requirement);

// For when no op can be named.
[[noreturn]] void fail_plan_requirement(const Requirement& broken, const Sizes& sizes);

}  // namespace plait
