// While a kernel is built, a sparse field is an array of its dense shape that has no memory, and so
// is each level's activity. `lower` then rewrites their accesses, so the finished code holds only
// plain tensors, checked indices and atomics, which every device runs and every file can hold.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "plait/lang/code_builder.h"
#include "plait/lang/levels/tree.h"

namespace plait::lang::levels {

struct StandIn {
  enum class Kind : uint8_t {
    kField,
    kActivity,      // It is only loaded.
    kActivation,    // A store activates.
    kDeactivation,  // A store deactivates.
    kExtent,        // Of rank 0. A loop whose first axis ends at it visits only active cells.
  };

  Kind kind;
  const Node* node;
  const Store* field = nullptr;
};

struct Lowered {
  CodePtr code;
  // Its first operands are these arrays of the code as it was built, and its last are `stores`.
  std::vector<int> operands{};
  std::vector<StorePtr> stores{};
  int seed = -1;  // The array that is the seed, although draws may have become arithmetic.
  // If a run fails, these need compacting: see `tidy`.
  std::vector<const Node*> deactivated{};
  // A run that failed part way may be made again, with the effect of one.
  bool is_repeatable = false;
};

// Of one kernel. Indices are values, which count from 0.
class StandIns {
 public:
  // An array for any access. `name` is for messages.
  int field(CodeBuilder& builder, const Store& field, std::string name);
  // For a dense level, it is that of the cell above.
  int is_active(CodeBuilder& builder, const Node& node, const std::vector<int>& indices);
  // The levels above become active too.
  void activate(CodeBuilder& builder, const Node& node, const std::vector<int>& indices);
  // All beneath becomes inactive, and zeros. It does nothing to a dense level. Of a dynamic one it
  // takes a cell of the parent, as the next two do, and empties that list.
  void deactivate(CodeBuilder& builder, const Node& node, const std::vector<int>& indices);
  int length(CodeBuilder& builder, const Node& dynamic, const std::vector<int>& indices);
  // Makes the list one longer, and gives the new cell's last index. That of a full list is out of
  // range, so a write to it is reported.
  int append(CodeBuilder& builder, const Node& dynamic, const std::vector<int>& indices);
  // Throughout the kernel, a write that would have to activate a cell of `node` is dropped.
  void no_activate(const Node& node);
  // The bounds that make a loop one over the active cells.
  std::vector<int> bounds(CodeBuilder& builder, const Node& node);

  // Takes verified code.
  Lowered lower(const CodePtr& code) const;

  const StandIn* find(int array) const;
  // The deepest level that a write to `node` must not activate, or null.
  const Node* barrier_for(const Node& node) const;

 private:
  int array_for(CodeBuilder& builder, const StandIn& wanted, std::string name);
  int lengths_of(CodeBuilder& builder, const Node& dynamic);

  std::map<int, StandIn> arrays_;
  std::set<const Node*> barriers_;
  std::set<std::shared_ptr<Tree>> trees_;
};

}  // namespace plait::lang::levels
