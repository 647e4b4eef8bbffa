// A layout with sparse levels, and the plain tensors that hold it.
//
// Each cell of a *pointer* level is a block, which takes a numbered *slot* when it is activated.
// Whatever lies beneath that level, down to and including the tables of the next pointers, is a
// *pool* with a row for each slot. So one slot serves all the fields that share the level.
//
// - Slot 0 is never written, so an inactive block reads as zeros without a branch.
// - Slots 1 to `count` are in use, so a loop over the blocks needs no list.
// - An inactive cell holds zeros, in every field and mask. So a read never asks a mask.
// - A table's entry is 0, a slot, or the negative of a slot whose block has been deactivated. Those
//   last only until the pool is compacted, which the same kernel does.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/tensor.h"

namespace plait::lang::levels {

struct Store;
struct Transfer;
struct Tree;

// The entries of a pointer's `count`.
inline constexpr int kInUse = 0, kDead = 1;

struct Node {
  enum class Kind : uint8_t { kDense, kBitmasked, kPointer, kDynamic };

  int rank() const { return static_cast<int>(axes.size()); }
  // By the axis's number. It is 1 for an axis that the level lacks.
  int64_t extent(int64_t axis) const;
  // How many cells lie in one of `above`, along each axis. With null, all of them.
  Ints cells_in(const Node* above) const;
  bool lies_within(const Node& other) const;
  // The nearest of this one and those above it that is no dense level, or null.
  const Node* sparse() const;
  // The bitmasked and dynamic ones among this one and those up to its pointer, the deepest first.
  std::vector<const Node*> masks() const;
  // After the first field beneath it.
  std::string name() const;

  Tree* tree;
  const Node* parent;
  Kind kind;
  Ints axes, shape;                // With the levels above multiplied in. The axes ascend.
  const Node* pointer = nullptr;   // The nearest of this one and those above it.
  const Store* entries = nullptr;  // The table, the mask, or the lengths of the parent's lists.
  const Store* visits = nullptr;   // Either of the last two, as a loop that changes it began.
  const Store* owners = nullptr;   // For each slot, 1 more than the position of its cell, or 0.
  const Store* count = nullptr;
  mutable int64_t capacity = 0;  // With 0, `capacity_of` has yet to choose it.
  // That is too many blocks for a device to commit, so its pools are those of graph/pools.h.
  mutable bool is_elastic = false;
};

struct Store {
  enum class Kind : uint8_t { kField, kTable, kMask, kLengths, kVisits, kOwners, kCount };

  // The level whose slots are its rows, or null if it is no pool.
  const Node* pointer() const;
  // Of one row.
  Ints block() const;
  TensorType type() const;
  std::string name() const;
  // It is made at its first use, which fixes the capacity of its pointer.
  const Tensor& tensor() const;

  const Node* node;  // It has an entry for each cell of this.
  Kind kind;
  DType dtype;
  std::string field_name{};
  Ints element{}, offset{};
  mutable Tensor held{};
  // What stands for it in each graph in which a C++ kernel has been recorded.
  mutable std::vector<std::pair<std::weak_ptr<const Graph>, const Value*>> variables{};
};

// It keeps the whole tree alive.
using StorePtr = std::shared_ptr<const Store>;

// Nodes come after their parents. Neither they nor stores ever move.
struct Tree : std::enable_shared_from_this<Tree> {
  StorePtr share(const Store& store) { return {shared_from_this(), &store}; }

  std::string device = "cpu";  // Whose memory holds the stores.
  std::deque<Node> nodes;
  std::deque<Store> stores;

  std::recursive_mutex mutex;  // Guards what is made on demand.
  // By the field or the level, and what is done to it.
  std::map<std::pair<const void*, std::vector<int64_t>>, std::shared_ptr<const Transfer>> transfers;
};

// The most blocks that a pointer level can have active at once.
int64_t capacity_of(const Node& pointer);

// The tensor, or while a graph is open, a variable that starts from it.
Tensor operand_for(const Store& store);

}  // namespace plait::lang::levels
