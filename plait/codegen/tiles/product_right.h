// The right operand of a product, as its tiles read it: a block of a panel at a time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/product_codes.h"
#include "plait/codegen/tiles/product_plan.h"

namespace plait::codegen {

class RightOperand {
 public:
  using Register = loops::Register;

  // A block of a panel, and a mask for each of its vectors if the operand may end within them.
  struct Panel {
    Register load(TileEmitter& out, const Dim& turn, int vector) const {
      return out.load_vector(rows.buffer, rows.at(turn, vector * out.lanes()),
                             masks.empty() ? Register() : masks[vector]);
    }

    Rows rows;
    std::vector<Register> masks{};
  };

  // What a tile asks for at each turn: a cache line that is needed later.
  struct Ahead {
    int buffer;
    std::function<Dim(const Dim& turn)> line;
  };

  // It comes between the kernel's inputs and its outputs, since it may add a packing to `result`.
  RightOperand(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers,
               const ProductPlan& plan, TiledKernel& result);

  Panel open(const Dim& batch, const DepthBlock& block, const Dim& panel, const Interval& columns);
  // The first tiles of a panel share the next one between them, which then arrives while the
  // multipliers are busy. `tile` counts from the task's first, and `panels` are the task's.
  std::optional<Ahead> ahead(const Dim& batch, const DepthBlock& block, const Interval& panels,
                             const Dim& panel, const Dim& tile);
  // Null unless the operand is coded.
  CodedOperand* coded() { return coded_ ? &*coded_ : nullptr; }

 private:
  // A matrix within a buffer.
  struct Strided {
    Dim at(const Dim& row, const Dim& column) const {
      return origin + row * down + column * across;
    }

    int buffer;
    Dim origin, down, across;
  };

  std::optional<Strided> strided(const Dim& batch) const;
  Dim packed_at(const Dim& batch, const Dim& panel, const Dim& depth) const;
  void copy(const Dim& batch, const DepthBlock& block, const Interval& columns, const Rows& to);

  TileEmitter& out_;
  const Anchored& anchored_;
  const std::vector<int>& buffers_;
  const ProductPlan& plan_;
  int packed_ = -1;
  std::optional<CodedOperand> coded_;
};

}  // namespace plait::codegen
