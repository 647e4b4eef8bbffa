// How attention is cut to fit registers and caches.
//
// A task takes some *panels* of rows through one *block* of keys after another. Neither size
// depends on the threads, so the bits of the result do not.
#pragma once

#include <cstdint>

#include "plait/codegen/tiles/attention_axes.h"
#include "plait/codegen/tiles/register_tile.h"

namespace plait::codegen {

struct AttentionPlan : AttentionAxes {
  AttentionPlan(const Node& node, const Attending& given, const TileEmitter& out);

  TileShape tile{};  // Keys, or columns of the value, by vectors of rows.
  int64_t panel = 0, most_panels = 1;
  int64_t block = 0;
  int64_t few_rows = 0;  // With no more than this many, lanes run along the features instead.
};

}  // namespace plait::codegen
