// How a contraction is cut to fit registers and caches, and where its operands are read from.
//
// The columns are cut into *panels* as wide as a tile, and the depth into *blocks*. A task takes
// some rows and some panels through one block after another. No choice changes the order in which
// an element's terms are added, but for the length of a block, which the device alone decides.
#pragma once

#include <optional>
#include <vector>

#include "plait/codegen/tiles/contraction.h"
#include "plait/codegen/tiles/hooks.h"
#include "plait/codegen/tiles/register_tile.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

// For a grid's overheads: what a vector costs, in multiply-adds. Activations were stored just
// before, as often as not by another core. Weights come from memory, but are asked for ahead.
inline constexpr int kCostOfActivations = 32, kCostOfWeights = 6, kCostOfCopy = 4;

// A part of the depth.
struct DepthBlock {
  Dim length() const { return taps.size() * inner.size(); }

  Dim number;
  Interval taps, inner;
  Dim first = 0;  // Its first term's position in the whole depth.
};

struct ProductPlan {
  enum class Source : uint8_t {
    kInPlace,     // Tiles load it from its own buffer.
    kPacked,      // Of the right operand: it is kept in panels between runs.
    kCoded,       // The same, but as the `codes` that it is made of.
    kCopied,      // Each task fills scratch with a block at a time.
    kTransposed,  // The same, where the operand's neighbours in memory lie the other way.
  };

  ProductPlan(const Anchored& anchored, Contraction given, const TileEmitter& out);

  Dim blocks() const { return ceil_div(taps, block_taps) * chunks; }

  Contraction contraction;  // As given, but with its axes regrouped to suit the operands.
  Dim batches, rows, taps, inner, columns;  // Extents.

  TileShape tile{};
  int64_t width = 0;  // Of a panel.
  Dim panels;

  // A block is `block_taps` whole taps, or one of the `chunks` of one tap.
  int64_t block_taps = 1, chunk = 1;
  Dim chunks = 1;
  int64_t most_depth = 1;  // Of a block.

  // Of a task.
  int64_t most_rows = 1;
  Dim most_panels;
  // Its panels stay in the cache together, so it takes one tile's rows through all of them.
  bool rows_outside = false;

  Source left = Source::kCopied, right = Source::kCopied;
  std::vector<int> packed_inputs;

  // If the right operand is coded, or is not and a few rows stream its codes. A chunk of the first
  // is whole segments, whose terms share their scales.
  std::optional<Codes> codes;
  int64_t segment = 1;
  int64_t run = 0;        // Of codes that are copied, as for a `Stretch`.
  int streamed_rows = 1;  // The most that count as few for that.
};

}  // namespace plait::codegen
