// What a source graph requires of its sizes, sorted by when a run can check it.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/core/formula.h"
#include "plait/graph/graph.h"

namespace plait {

class SourceRequirements {
 public:
  struct Entry {
    Requirement requirement;
    const Node* node;
  };

  // `symbols` are the named dimensions that the inputs give.
  SourceRequirements(GraphPtr graph, std::span<const std::string> symbols);

  // Those that can be checked before a run starts.
  const std::vector<Entry>& on_inputs() const { return on_inputs_; }
  // Those that mention the size `name`, which a node finds at any depth. A plan knows a size by its
  // name alone, so one that mentions a name with two meanings is left to the plan's own checks.
  std::span<const Entry* const> on_found(const std::string& name) const;

  // Throws for a requirement of the plan that does not hold, in the words of the op that has it.
  [[noreturn]] void fail(const Requirement& broken, const Sizes& sizes) const;

 private:
  GraphPtr graph_;
  std::vector<Entry> on_inputs_, on_data_;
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

// Each once.
std::vector<std::string> names_in(std::span<const Dim> dims);
std::vector<std::string> names_in(const Requirement& requirement);

// For when no op can be named.
[[noreturn]] void fail_plan_requirement(const Requirement& broken, const Sizes& sizes);

}  // namespace plait
