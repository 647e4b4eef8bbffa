// Which elements each value of a graph shows, derived from the view maps and element rules of the
// ops that made it. Each view is worked out once, and only when it is asked about.
#pragma once

#include <deque>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/graph/graph.h"
#include "plait/graph/pieces.h"

namespace plait {

class Footprints {
 public:
  // For a graph whose inputs share nothing.
  Footprints() = default;
  // For comparing `values` with each other alone. A view that repeats nothing, and through which
  // they all reach its memory, then counts as that memory, however hard its own map is.
  explicit Footprints(const std::vector<const Value*>& values);
  // For one use of `body`, whose inputs are `arguments`, which are values of `outer`'s graph.
  Footprints(Footprints& outer, const Graph& body, std::vector<const Value*> arguments);
  Footprints(const Footprints&) = delete;
  Footprints& operator=(const Footprints&) = delete;

  const ViewFootprint& of(const Value& value);
  // What a pure node with a view map reads of its operand.
  const ViewFootprint& read_by(const Node& node);
  // As `roots_of`, but an argument leads on to the roots in the graphs around.
  std::vector<const Value*> roots(const Value& value) const;

  // Whether `value` may show one element twice. If not, neither do the views that were made on the
  // way to it and that this appends to `cleared`.
  bool may_repeat(const Value& value, std::vector<const Value*>& cleared);

 private:
  struct Argument {
    const Value* value;
    std::vector<const Value*> roots;
  };

  // The piece that `value` is, whose base may be a join.
  const Piece& link(const Value& value);
  const Piece& derive_link(const Value& value);
  const Piece& link_to_itself(const Value& value);
  const Piece& link_through(const Node& node);
  // For each operand that a view shows, the piece of it.
  std::vector<Piece> steps_of(const Node& node);
  const ViewFootprint& expand(const Piece& link, const Shape& shape);
  std::string new_name();

  Footprints* outer_ = nullptr;
  std::unordered_map<const Value*, Argument> arguments_;
  std::deque<Base> bases_;
  std::deque<Piece> pieces_;
  std::unordered_map<const Value*, const Piece*> links_;
  std::unordered_map<const Piece*, std::list<ViewFootprint>> footprints_;
  int64_t names_ = 0;
};

}  // namespace plait
