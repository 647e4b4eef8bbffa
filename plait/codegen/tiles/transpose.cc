#include "plait/codegen/tiles/transpose.h"

#include <utility>
#include <vector>

#include "plait/codegen/lane_values.h"

namespace plait::codegen {

// Each round is a perfect shuffle of all the elements, which rotates the bits of their positions by
// one. After half a turn the bits of the row and of the column have changed places.
void transpose_square(TileEmitter& out, const Rows& from, const Rows& to) {
  const int lanes = out.lanes(), half = lanes / 2;
  std::vector<loops::Register> rows(lanes), next(lanes);
  for (int row = 0; row < lanes; ++row) rows[row] = out.load_vector(from.buffer, from.at(row, 0));
  for (int round = 1; round < lanes; round *= 2) {
    for (int row = 0; row < lanes; ++row) {
      const auto part = [&](loops::Register whole) {
        return out.emit({.opcode = loops::Opcode::kEveryNth,
                         .result = out.new_register(out.dtype(), half),
                         .operands = {whole},
                         .begin = row % 2 * half});
      };
      next[row] = interleave(out, {part(rows[row / 2]), part(rows[half + row / 2])});
    }
    std::swap(rows, next);
  }
  for (int row = 0; row < lanes; ++row) out.store_vector(to.buffer, to.at(row, 0), rows[row]);
}

}  // namespace plait::codegen
