// Fills a template's scratch with a block of an operand, through its hook.
#pragma once

#include <functional>
#include <vector>

#include "plait/codegen/tiles/hooks.h"
#include "plait/codegen/tiles/templates.h"
#include "plait/codegen/tiles/transpose.h"

namespace plait::codegen {

// A part of an axis that is not empty.
struct Stretch {
  Interval part;
  Dim extent;    // Of the axis.
  int64_t most;  // Of the part's size.
  // Unless it is 0, elements divide their position by this, which the part starts at a multiple of.
  int64_t run = 0;
};

class BlockFiller {
 public:
  using Element = std::function<loops::Register(Hook&, const Dim& row, const Dim& column)>;

  BlockFiller(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers)
      : out_(out), anchored_(anchored), buffers_(buffers) {}

  // Stores each element at its distance from the block's first. Lanes run along the columns.
  void fill(const Stretch& rows, const Stretch& columns, const Rows& to, const Element& element);
  // The same for a source whose neighbours in memory lie along the rows. It stores whole squares of
  // vectors: zeros past the last column, and anything past the last row.
  void fill_transposing(const Stretch& rows, const Stretch& columns, const Rows& to,
                        const Element& element);
  // `count` is a multiple of the lanes.
  void clear(int buffer, const Dim& start, const Dim& count);

 private:
  TileEmitter& out_;
  const Anchored& anchored_;
  const std::vector<int>& buffers_;
};

// Gives the packing's kernel a buffer for each of its inputs, and returns those by value.
std::vector<int> add_packing_inputs(Packing& packing, const Anchored& anchored);
// Returns the template's buffer for what `packing` stores.
int add_packing(TiledKernel& kernel, Packing packing);

}  // namespace plait::codegen
