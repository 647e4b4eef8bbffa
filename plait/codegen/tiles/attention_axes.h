// Which elements the positions of attention stand for.
//
// A *row* is a query of one head. Heads that share their keys and values only make more rows, and
// are the fastest to change along them, so later rows never see fewer keys. The other leading axes
// make the *batch*.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "plait/graph/graph.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

struct AttentionAxes {
  enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kKept, kResult };

  AttentionAxes(const Node& node, const Attending& given);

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
};

}  // namespace plait::codegen
