// Brings an operand into a workgroup's memory, a *step* of terms at a time.
//
// Neighbouring threads load neighbouring runs, whichever way the operand lies. Each step waits in
// registers while the one before it is multiplied, which hides the time that memory takes.
#pragma once

#include <functional>
#include <vector>

#include "plait/codegen/gpu/thread_tile.h"

namespace plait::codegen::gpu {

// An operand of a product, as *lines* of terms. The lines are its rows or its columns.
struct Lines {
  using Element = std::function<loops::Register(Hook&, const Index& line, const Index& term)>;

  Shape lines, terms;
  bool along_terms = true;  // That is where its neighbours in memory lie.
  int longest_run = Spread::kRun;
  Element element;
  // If set and defined, the element is 0 unless this holds. It is the same along a run.
  Element exists{};
};

// The longest run of `dtype` that is worth loading at once.
int longest_run_of(DType dtype);

// How a block lies in a workgroup's memory. Each line, or each term, is followed by `padding`.
struct BlockLayout {
  int stride() const { return (by_lines ? terms : lines) + padding; }
  int size() const { return stride() * (by_lines ? lines : terms); }
  int64_t bytes() const { return int64_t{size()} * copies * dtype.bytes(); }
  // `step` picks the copy.
  Dim at(const Dim& step, const Dim& line, const Dim& term) const {
    return step % copies * size() + (by_lines ? line * stride() + term : term * stride() + line);
  }

  // For threads that read their own runs of lines, a term after another.
  static BlockLayout for_spread(DType dtype, const Spread& spread, int terms, int copies = 1) {
    return {dtype, spread.side(), terms, spread.run(), copies};
  }

  DType dtype;
  int lines, terms;  // Powers of two.
  int padding, copies = 1;
  bool by_lines = false;
};

// Room for a block in a workgroup's memory.
struct GroupBlock {
  GroupBlock(TemplateEmitter& out, const BlockLayout& given)
      : layout(given), buffer(out.group_array(given.dtype, int64_t{given.size()} * given.copies)) {}

  // One term of a thread's own lines.
  Registers read(TemplateEmitter& out, const Spread& spread, const Dim& thread, const Dim& step,
                 const Dim& term) const;

  BlockLayout layout;
  int buffer;
};

class Stager {
 public:
  // Of the lines of tile number `tile`.
  Stager(TemplateEmitter& out, Lines source, const GroupBlock& block, const Dim& tile);

  // Into registers, with zeros past the last term.
  void fetch(const Dim& step);
  // From those into the block.
  void stash(const Dim& step);

 private:
  // A run that this thread moves.
  struct Slot {
    Dim number;      // Among the block's runs. Threads may outnumber them.
    Dim line, term;  // Within the block, and in runs along the axis that the run lies along.
    std::vector<Index> lines;
    Registers held;
  };

  TemplateEmitter& out_;
  Lines source_;
  const GroupBlock& block_;
  int line_run_ = 1, term_run_ = 1, runs_;
  std::vector<Slot> slots_;
};

// Calls `multiply` for each step from `begin` up to `end`, once it lies in the stagers' blocks.
// With `doubled`, those have two copies, which saves a barrier. They may be used again afterwards.
void stage_steps(TemplateEmitter& out, const std::vector<Stager*>& stagers, const Interval& steps,
                 const Dim& extent, bool doubled, const std::function<void(const Dim&)>& multiply);

}  // namespace plait::codegen::gpu
