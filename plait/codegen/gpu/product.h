// Products and convolutions in workgroups. A convolution is a product whose rows are windows, and
// those are never stored.
//
// A workgroup takes one tile of the result through the depth, in one of three *forms*. Where there
// are too few tiles, the depth is cut into parts by the sizes alone, and a second dispatch adds
// those in order.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "plait/codegen/gpu/staged_block.h"
#include "plait/graph/tiling.h"

namespace plait::codegen::gpu {

struct Product : Frame {
  Product(const Job& job, const Contraction& given);

  // From now on the right operand is read from panels of `width` columns, which this fills.
  Packing pack(std::vector<int> inputs, DType element, int width);

  // The operands of one item of the batch.
  Lines left(const Index& item) const;
  Lines right(const Index& item) const;
  // Hands a run of sums to the epilogue, but for those past the last column.
  void store(TemplateEmitter& out, const Index& item, const Index& row, const Dim& run,
             std::span<const loops::Register> sums) const;

  Contraction contraction;   // As given, but with its axes regrouped to suit the operands.
  Shape batch, rows, depth;  // Extents. The last two have at least one axis.
  Dim columns;
  int packed = -1, panel = 0;

 private:
  Index at(const Index& index, const Index& item, const Index& row, const Index& term,
           const Dim& column) const;
};

// What one workgroup is to do.
struct ProductTask {
  // Takes the sums of a row for a run of `Spread::kRun` columns. Either may lie past the edge.
  using Taker = ThreadTile::Taker;

  Index item;
  Dim row_tile, column_tile;
  Interval steps;  // Of the depth. The last of all may be short.
  Dim step_count;  // In the whole depth.
  Taker take;
};

struct ProductForm {
  std::string name;
  int rows, columns, step;  // Of a tile.
  int threads;
  std::function<void(TemplateEmitter&, const ProductTask&)> emit;
};

// In the first two, a tile is at most `rows` by `columns`.

// Both operands pass through the workgroup's memory, and each thread has a tile in registers.
ProductForm staged_form(const Product& product, int rows, int columns);
// The same for cooperative matrices, if the processor has them for the operands' dtype.
std::optional<ProductForm> matrix_form(const Product& product, int rows, int columns);
// For an emulated GPU. Each thread has `each` rows, and all load the same element of the right
// operand.
ProductForm lane_form(const Product& product, int each);
// The columns of that form's tiles.
int lane_columns(const Dim& columns);

}  // namespace plait::codegen::gpu
