// A region is some nodes of a graph, cut out as a graph of their own. It is what a device is
// offered, and what one kernel computes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

struct Region {
  // Its dimensions are renamed to `size_symbol(0)`, `size_symbol(1)`..., and its values have no
  // names of the user's, so that equal work gives equal regions and generated code.
  GraphPtr graph;
  // What the graph's inputs, outputs and size symbols are in the graph that it was cut from.
  std::vector<const Value*> inputs, outputs;
  std::vector<Dim> sizes;
};

enum class KeepConstants : uint8_t {
  kAll,      // For a library, which packs its weights.
  kScalars,  // For generated code: constants of more than one element become inputs.
  kNone,     // For an op with loops of its own.
};

// `nodes` are in program order, and the results of the last are the outputs.
Region extract_region(std::span<const Node* const> nodes, KeepConstants keep);

Dim size_symbol(size_t position);
// The values of a region's size symbols, by name.
Sizes region_sizes(std::span<const int64_t> values);

}  // namespace plait
