#include "plait/codegen/gpu/thread_tile.h"

namespace plait::codegen::gpu {

using loops::ScalarOp;

ThreadTile::ThreadTile(TemplateEmitter& out, int rows, int columns)
    : out_(out), rows_(rows), columns_(columns) {
  const Register zero = out.zero();
  for (int i = 0; i < rows * columns; ++i) sums_.push_back(out.local(zero));
}

void ThreadTile::scale_row(int row, Register factor) {
  for (int column = 0; column < columns_; ++column)
    set(row, column, out_.apply(ScalarOp::kMul, {get(row, column), factor}));
}

void ThreadTile::add_products(std::span<const Register> left, std::span<const Register> right,
                              int first) {
  for (int i = 0; std::cmp_less(i, right.size()); ++i) {
    for (int row = 0; row < rows_; ++row)
      set(row, first + i,
          out_.apply(ScalarOp::kMulAdd, {left[row], right[i], get(row, first + i)}));
  }
}

// Registers cannot be indexed, so each turn takes the first few and moves the others up.
void ThreadTile::drain(int run, int most, const Taker& take) {
  int size = std::min(most, columns_) / run * run;
  while (columns_ % size != 0) size -= run;
  const int in_row = columns_ / size, turns = rows_ * in_row;
  const auto take_first = [&](const Dim& turn) {
    Registers first(size);
    for (int i = 0; i < size; ++i) first[i] = get(0, i);
    for (int i = 0; i < size / run; ++i)
      take(turn / in_row, turn % in_row * (size / run) + i, std::span(first).subspan(i * run, run));
    for (size_t i = size; i < sums_.size(); ++i) out_.assign(sums_[i - size], out_.read(sums_[i]));
  };
  turns == 1 ? take_first(0) : out_.loop(turns, take_first);
}

}  // namespace plait::codegen::gpu
