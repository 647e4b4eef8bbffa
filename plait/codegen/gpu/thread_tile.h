// The sums that a thread keeps in registers, and where they lie in its workgroup's tile.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "plait/codegen/gpu/template_emitter.h"

namespace plait::codegen::gpu {

// How threads share one side of a tile. They take turns, a run each, so that neighbouring threads
// touch neighbouring memory.
struct Spread {
  static constexpr int kRun = 4;

  int side() const { return threads * each; }
  int run() const { return std::min(each, kRun); }
  int runs() const { return each / run(); }
  // Where a thread's run `i` and its element `i` lie along the whole axis, in runs and in elements.
  Dim run_at(const Dim& tile, const Dim& thread, const Dim& i) const {
    return (tile * runs() + i) * threads + thread;
  }
  Dim at(const Dim& tile, const Dim& thread, const Dim& i) const {
    return run_at(tile, thread, i / run()) * run() + i % run();
  }

  int threads, each;
};

class ThreadTile {
 public:
  using Register = loops::Register;

  // It starts as zeros.
  ThreadTile(TemplateEmitter& out, int rows, int columns);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  Register get(int row, int column) const { return out_.read(sums_[row * columns_ + column]); }
  void set(int row, int column, Register value) {
    out_.assign(sums_[row * columns_ + column], value);
  }
  void scale_row(int row, Register factor);

  // Adds the products of `left`, which has an element for each row, and `right`, which has one for
  // each column from `first`.
  void add_products(std::span<const Register> left, std::span<const Register> right, int first = 0);

  // Hands over the sums in runs of `run`, with the number of each in its row. It is a loop that
  // takes at most `most` sums a turn, so that the code of a long epilogue is not repeated for each.
  // Nothing is left of them afterwards.
  using Taker = std::function<void(const Dim& row, const Dim& run, std::span<const Register>)>;
  void drain(int run, int most, const Taker& take);

 private:
  TemplateEmitter& out_;
  int rows_, columns_;
  Registers sums_;
};

}  // namespace plait::codegen::gpu
