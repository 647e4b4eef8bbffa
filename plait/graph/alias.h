// Which tensors show the same elements, and what follows from that for a graph's writes.
//
// The answers are per element, so the even and the odd slice of a tensor are disjoint. They are
// exact within a work budget, and beyond it err towards an overlap. Where they depend on a named
// dimension or on the start of a `dynamic_slice_`, an overlap for any value counts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

enum class Overlap : uint8_t {
  kDisjoint,     // No element is shared. An empty tensor is disjoint even from itself.
  kIdentical,    // The types are equal, and each index shows the same element in both.
  kOverlapping,  // Anything else.
};

// Tensors with data are compared by their addresses, whatever their dtypes and storages. A graph's
// tensor shares nothing with one that has data, nor with one of another graph, except that while a
// subgraph is being traced its inputs are the tensors that it is traced with or captures.
Overlap overlap(const Tensor& a, const Tensor& b);

// Whether the two may share an element.
bool aliases(const Tensor& a, const Tensor& b);

// The next two look into the bodies of calls, loops and conditionals.

// Throws if a write and another access to the same elements are ordered only by the order written:
// neither by data flow nor by `in_sequence`.
void check_strict_aliasing(const Graph& graph);

// A message for each write whose elements nothing can read afterwards.
std::vector<std::string> unobservable_writes(const Graph& graph);

}  // namespace plait
