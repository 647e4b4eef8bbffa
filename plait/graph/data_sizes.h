// Sizes that depend on data.
//
// Such a size is a named dimension like any other, but a node gives it its value, not an input. The
// node's op says so with `finds_size`. One primitive, `Measure`, has the host read a count; every
// other such op is a composite that passes the name on to a `Measure`. Whatever mentions the name
// depends on that node, though no operand says so.
//
// A name is found once. What a loop's or a conditional's body finds is known only within that body,
// and may differ on each turn. What a called body finds is known to the caller too.
#pragma once

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

// Measure(count: i64[]) size=: gives the name `size` the value of `count`, which must not be
// negative. For decompositions, which take `size` from their own attributes.
void measure_as(const Tensor& count, const Dim& size);

// The sizes that get their values when `node` runs, those within the bodies that it calls included.
std::vector<Dim> sizes_found_by(const Node& node);
// Those of all the graph's nodes, and of those in its bodies at any depth.
std::vector<Dim> sizes_found_within(const Graph& graph);
// The named dimensions that must have values before `node` runs, each once.
std::vector<Dim> sizes_needed_by(const Node& node);
// By node, the earlier ones that find the sizes which it needs. Empty if the graph finds none.
std::vector<std::vector<const Node*>> finders_needed(const Graph& graph);

// The sizes that a graph finds, at any depth.
class FoundSizes {
 public:
  explicit FoundSizes(const Graph& graph);

  bool occur_in(const Dim& dim) const;
  bool occur_in(const Shape& shape) const;
  bool occur_in(const Requirement& requirement) const;

 private:
  std::unordered_set<Dim> sizes_;
};

// `body` with each size that it finds under another name.
Body with_renamed_sizes(const Body& body, const std::function<Dim(const std::string&)>& rename);

// The same with names that are not yet `taken`, and then are.
Body with_renamed_sizes(const Body& body, std::unordered_set<Dim>& taken);

}  // namespace plait
