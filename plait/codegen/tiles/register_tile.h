// The core of every template: sums that stay in registers while outer products are added to them.
#pragma once

#include <functional>
#include <vector>

#include "plait/codegen/tiles/tile_emitter.h"

namespace plait::codegen {

struct TileShape {
  int rows;
  int vectors;  // In each row.
};

// The shape that keeps the multipliers busiest on rows of `columns` elements.
TileShape choose_tile(const TileEmitter& out, const Dim& columns);

// Covers `rows`, a part of [0, extent), in cells of `height` rows. `rows.begin` is a multiple of
// that, and so is `rows.end` unless it is `extent`. `tile` emits a tile of a cell, from the row
// `first`. A cell is one tile, but for the last, which may be a few lower ones. `after` follows
// each cell, and its code is emitted once.
using EmitTile = std::function<void(const Interval& cell, const Dim& first, int height)>;
void cover_rows(TileEmitter& out, const Interval& rows, const Dim& extent, int height,
                const EmitTile& tile,
                const std::function<void(const Interval& cell)>& after = nullptr);

class RegisterTile {
 public:
  using Register = loops::Register;
  using Factor = std::function<Register(int)>;

  // The sums start as zeros, and last for the rest of the block.
  RegisterTile(TileEmitter& out, TileShape shape);

  // Adds `left(row) * right(vector)` to each sum. Both give vectors, and each is asked once.
  void add_product(const Factor& left, const Factor& right);
  Register get(int row, int vector) { return out_.read(sum(row, vector)); }
  void set(int row, int vector, Register value) { out_.assign(sum(row, vector), value); }
  void for_each(const std::function<void(int row, int vector)>& visit) const;

  // Between the sums and the rows of `buffer` that start at `start` and lie `stride` apart.
  void add_from(int buffer, const Dim& start, const Dim& stride);
  void store_to(int buffer, const Dim& start, const Dim& stride);

 private:
  Register sum(int row, int vector) const { return sums_[row * shape_.vectors + vector]; }

  TileEmitter& out_;
  TileShape shape_;
  std::vector<Register> sums_;
};

}  // namespace plait::codegen
