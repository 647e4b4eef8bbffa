// Grids that store only their active blocks. docs/levels.md describes them.
//
//   const lang::Level blocks = lang::Level::root().pointer({128, 128});
//   const lang::Field x = blocks.dense({8, 8}).place("x", DType::kFloat32);
//
//   lang::Builder b("halve");
//   const lang::Grid cells = b.field(x);
//   b.for_active(x.level(), [&](const auto& at) { cells.at(at) = cells.at(at) / 2; });
//   b.finish()();
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "plait/lang/levels/tree.h"

namespace plait::lang {

class Field;

// A handle to one level of a layout. Extents multiply down the levels. Those given are for the
// `axes`, by number, or with none, for axes 0, 1 and so on.
class Level {
 public:
  // A new layout, which lives for as long as any of its levels, fields or kernels. Its fields
  // lie in the memory of `device`, so their kernels run there.
  static Level root(const std::string& device = "cpu");

  Level dense(const Ints& extents, const Ints& axes = {}) const;
  // Each cell is active or not, and has its memory either way.
  Level bitmasked(const Ints& extents, const Ints& axes = {}) const;
  // Each cell has memory only while it is active. To activate more than `capacity` throws
  // `kMemory`. With 0, that is every cell, as far as address space allows.
  Level pointer(const Ints& extents, const Ints& axes = {}, int64_t capacity = 0) const;
  // For each cell of this level, a list along one more axis, whose first cells are the active ones.
  // With an axis of -1, it is the next.
  Level dynamic(int64_t extent, int64_t axis = -1) const;

  // A field of zeros. Its variable in a graph is `name.pool`, or `name.cells` beneath no pointer.
  // Each cell holds an `element` of that shape. `offset` is what messages call the first index of
  // each axis. A kernel that deactivates knows only the fields that were placed before it was
  // finished.
  Field place(std::string name, DType dtype, Ints element = {}, Ints offset = {}) const;

  const Ints& shape() const { return node_->shape; }
  // Of this level, and of all beneath it. While a graph is open, it is recorded.
  void deactivate_all() const;

  const levels::Node& node() const { return *node_; }
  explicit Level(const levels::Node& node) : node_(node.tree->shared_from_this(), &node) {}

 private:
  Level add(levels::Node::Kind kind, const Ints& extents, const Ints& axes, int64_t capacity) const;

  std::shared_ptr<const levels::Node> node_;
};

// Its *dense* form has the axes of its level and then those of an element, and 0 in inactive cells.
// While a graph is open, these are recorded.
class Field {
 public:
  explicit Field(levels::StorePtr store) : store_(std::move(store)) {}

  Level level() const { return Level(*store_->node); }
  TensorType dense_type() const;

  Tensor to_dense() const { return to_dense(levels::operand_for); }
  // It activates the cells in which `dense` is not 0, and deactivates none.
  void assign(const Tensor& dense) const { assign(dense, levels::operand_for); }

  // The same on the variables of a `Session` whose graph uses the field.
  Tensor read_from(const auto& session) const {
    return to_dense([&](const levels::Store& store) { return session.read(store.name()); });
  }
  void write_to(auto& session, const Tensor& dense) const {
    TensorMap copies;
    assign(dense, [&](const levels::Store& store) {
      return copies[store.name()] = session.read(store.name());
    });
    for (const auto& [name, copy] : copies) session.write(name, copy);
  }

  const levels::Store& store() const { return *store_; }

 private:
  using Source = std::function<Tensor(const levels::Store&)>;

  Tensor to_dense(const Source& source) const;
  void assign(const Tensor& dense, const Source& source) const;

  levels::StorePtr store_;
};

}  // namespace plait::lang
