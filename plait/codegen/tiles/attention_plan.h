// How attention is cut to fit registers and caches, and which elements its positions stand for.
//
// A *row* is a query of one head. Heads that share their keys and values only make more rows, and
// are the fastest to change along them, so later rows never see fewer keys. The other leading axes
// make the *batch*. A task takes some *panels* of rows through one *block* of keys after another.
// Neither size depends on the threads, so the bits of the result do not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "plait/codegen/tiles/hooks.h"
#include "plait/codegen/tiles/register_tile.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

struct AttentionPlan {
  enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kKept, kResult };

  AttentionPlan(const Node& node, const Attending& given, const TileEmitter& out);

  // An element's index. `line` is a key of the key or the value, and otherwise a row.
  Index index_of(Operand operand, const Dim& batch, const Dim& line, const Dim& column) const;
  Dim lines_of(Operand operand) const { return operand == kKey || operand == kValue ? keys : rows; }
  Dim columns_of(Operand operand) const {
    return is_mask(operand) ? keys : operand == kQuery || operand == kKey ? features : width;
  }
  static bool is_mask(Operand operand) { return operand == kMask || operand == kKept; }
  // Whether a mask differs between rows.
  bool is_full(Operand mask) const { return std::ranges::count(full_masks, mask) > 0; }
  // How many keys, from the first, the rows below `end` may see.
  Dim keys_seen(const Dim& end) const {
    return attending.causal ? min(keys, (end - 1) / group + 1) : keys;
  }

  const Node& anchor;
  Attending attending;
  Ints batch_axes, group_axes;  // Of the result.
  // Extents. There are `group` rows for each query, and `width` is that of a value.
  Dim batches, group, rows, keys, features, width;
  std::vector<Operand> masks, full_masks;  // Those that the node has.

  TileShape tile{};  // Keys, or columns of the value, by vectors of rows.
  int64_t panel = 0, most_panels = 1;
  int64_t block = 0;
  int64_t few_rows = 0;  // With no more than this many, lanes run along the features instead.
};

}  // namespace plait::codegen
