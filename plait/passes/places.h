// Mutable memory, modelled with pure values. A *place* is a root, which holds a value that each
// write replaces, or a view of other places, which is taken again whenever a write has outdated it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <unordered_set>
#include <vector>

#include "plait/graph/op.h"

namespace plait::passes {

struct Place;
using Places = std::vector<Place*>;

struct Place {
  // How a root is used.
  struct Role {
    bool patched = false;  // Some write may change it in part.
    bool lasting =
        false;  // Its memory outlives the graph: it is an input, a variable or a loop's state.
  };

  const Shape& shape() const {
    return view != nullptr ? view->output()->shape() : contents.shape();
  }

  Tensor contents;
  int64_t time = 0;  // When `contents` was written, or taken.
  std::shared_ptr<const Places> roots{};

  // Of a view.
  const Node* view = nullptr;
  Places parts{};
  std::vector<Tensor> indices{};  // Its other operands, as they were when it was made.

  // Of a root.
  Role role{};
  Provenance last_write{};
};

// For shapes that are equal whenever the graph runs, but may be written differently.
Tensor with_shape(const Tensor& tensor, const Shape& shape);

// Each once.
Places roots_under(const Places& places);

// Where each of the target's elements lies in `root`, or -1 if it lies in another.
Tensor positions_within(const Place& root, Place& target);

// Adds the values of which `place` is made, but for those of places already `seen`.
void collect_ingredients(Place& place, std::unordered_set<const Place*>& seen,
                         std::vector<Tensor>& ingredients);

// The places of a whole program, bodies included. Reads and writes add nodes to the open graph.
class Memory {
 public:
  Place* add_root(Tensor contents, Place::Role role);
  Place* add_view(const Node& view, const Places& operands);

  Tensor read(Place& wanted);
  void set(Place& root, Tensor contents);
  // `operands` are those of `node`, already read.
  void write(const Node& node, Place& target, const std::vector<Tensor>& operands);

  // Writes all of the target. `values` is the result of a node.
  void assign(Place& target, const Tensor& values);

 private:
  void patch(Place& target, const std::function<Patch(const Tensor& positions)>& rule);

  std::deque<Place> places_;
  int64_t time_ = 0;
};

}  // namespace plait::passes
