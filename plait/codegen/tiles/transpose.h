// Turns a square of vectors round, in registers.
#pragma once

#include "plait/codegen/tiles/tile_emitter.h"

namespace plait::codegen {

// Rows of a buffer: the first starts at `start`, and they lie `stride` apart.
struct Rows {
  Dim at(const Dim& row, const Dim& column) const { return start + row * stride + column; }
  Rows from(const Dim& row, const Dim& column) const { return {buffer, at(row, column), stride}; }

  int buffer;
  Dim start, stride;
};

// As many rows and columns as `out.lanes()`.
void transpose_square(TileEmitter& out, const Rows& from, const Rows& to);

}  // namespace plait::codegen
