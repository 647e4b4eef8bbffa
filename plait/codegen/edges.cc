// Most turns of a loop are far from the ends of every axis, so their checks all pass, and tests
// such as `i > 0` come out one way. Those turns get a copy of the body with the tests folded away.
// The turns before and after them share one copy of the body as it was, and the order is kept.
#include <algorithm>
#include <utility>
#include <vector>

#include "plait/codegen/folding.h"
#include "plait/codegen/interior.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

bool may_take_lanes(const Instruction& loop) {
  return is_loop(loop) && loop.parallel && !is_short(loop);
}

// Whether a loop is about one vector and reports nothing, as a row of a sparse field's block is.
// Its masks are then constants, and cost far less than scalar edges would.
bool is_row_of_block(const Instruction& loop) {
  constexpr int64_t kLongestRow = 16;
  const auto is_costly = [](const Instruction& step) {
    return step.opcode == Opcode::kReport || step.opcode == Opcode::kAtomic || has_loop(step);
  };
  return loop.parallel && loop.begin == 0 && loop.end.is_static() && loop.end <= kLongestRow &&
         !any_within(loop.body, is_costly);
}

// The masks of a block's accesses and reports, and the branches that each is under.
int count_guards(const Block& block, int branches = 0) {
  int guards = 0;
  for (const Instruction& instruction : block) {
    if (instruction.buffer >= 0 || instruction.opcode == Opcode::kReport)
      guards += branches + (instruction.mask.defined() ? 1 : 0);
    guards +=
        count_guards(instruction.body, branches + (instruction.opcode == Opcode::kIf ? 1 : 0));
  }
  return guards;
}

// How many turns there are before a loop's interior, and after it.
struct Margins {
  Dim before, after;
};

// Each is bound to a variable, which keeps the bounds of the vector loops short.
Margins emit_margins(loops::Emitter& out, const Instruction& loop, const Interior::Limits& limits) {
  const Dim turns = max(loop.end - loop.begin, 0);
  const auto settle = [&](const Dim& margin, const Dim& most, bool takes_failure,
                          const char* suffix) {
    Dim clamped = min(margin, most);
    if (clamped.is_static() && !takes_failure) return clamped;
    Register value = out.index(clamped);
    if (takes_failure) {
      Dim least = limits.provided.front();
      for (const Dim& slack : limits.provided) least = min(least, slack);
      const Register fails = out.apply(loops::ScalarOp::kLess, {out.index(least), out.index(0)});
      value = out.select(fails, out.index(most), value);
    }
    return bind_variable(out, name_of(loop.variable) + suffix, value,
                         loop.variable.atom()->left + 1);
  };
  Dim before = 0, after = 0;
  for (const Dim& lower : limits.lower) before = max(before, lower - loop.begin);
  for (const Dim& upper : limits.upper) after = max(after, loop.end - upper);
  const bool may_fail = !limits.provided.empty();
  if (before != 0) before = settle(before, turns, may_fail && after == 0, "_before");
  if (after != 0 || (may_fail && before == 0))
    after = settle(after, before == 0 ? turns : turns - before, may_fail, "_after");
  return {before, after};
}

class Splitter {
 public:
  explicit Splitter(loops::Kernel& kernel) : kernel_(kernel), out_(kernel) {}

  // No loop within is given bounds that hold a variable that is `barred`.
  Block split_within(Block block, const Names& barred) {
    return out_.collect([&] {
      for (Instruction& instruction : block) {
        if (is_loop(instruction) && instruction.compact) {
          out_.emit(std::move(instruction));
          continue;
        }
        if (is_loop(instruction)) {
          split(std::move(instruction), barred);
          continue;
        }
        if (instruction.result.defined()) definitions_[instruction.result.id] = &instruction;
        Block body = split_within(std::exchange(instruction.body, {}), barred);
        Instruction copy = instruction;
        copy.body = std::move(body);
        out_.emit(std::move(copy));
      }
      for (const Instruction& instruction : block) definitions_.erase(instruction.result.id);
    });
  }

 private:
  void split_inner_loops(Instruction& loop, const Names& barred, bool takes_lanes) {
    // Bounds that differ from lane to lane would cost more than the tests.
    const Names varying = takes_lanes ? variables_of(loop) : barred;
    around_.push_back(&loop);
    loop.body = split_within(std::exchange(loop.body, {}), varying);
    around_.pop_back();
  }

  void split(Instruction loop, const Names& barred) {
    const bool holds_lanes = any_within(loop.body, may_take_lanes);
    const bool takes_lanes = may_take_lanes(loop) && !holds_lanes;
    Interior interior(loop, around_, barred);
    Block folded;
    const int guards = count_guards(loop.body);
    if (!holds_lanes && !is_short(loop) && !is_row_of_block(loop) && !holds_any(loop.end, barred) &&
        guards > 0) {
      folded = fold_tests(
          kernel_, loop.body, definitions_,
          [&](const Instruction& test, auto inner) { return interior.assume(test, inner); });
    }
    // A test that only picks between values costs less than a second copy of the code.
    if (!interior.assumes_anything() || count_guards(folded) >= guards) {
      const int earlier = splits_;
      split_inner_loops(loop, barred, takes_lanes);
      // Its lanes would each have edges of their own.
      if (holds_lanes && splits_ != earlier) loop.parallel = false;
      out_.emit(std::move(loop));
      return;
    }

    Interior::Limits limits = interior.limits();
    // In rows so short, a vector under a mask is slower than the few turns, checks and all.
    constexpr int64_t kShortestRow = 5;
    const Dim spare_turns = loop.variable.atom()->left - kShortestRow;
    if (takes_lanes && !around_.empty() && around_.back()->parallel && !has_variable(spare_turns) &&
        !spare_turns.is_static() && std::ranges::none_of(folded, has_loop))
      limits.provided.push_back(spare_turns);
    const Margins margins = emit_margins(out_, loop, limits);
    Block whole = std::exchange(loop.body, {});
    Instruction edge = loop;
    edge.body = std::move(whole);
    edge.compact = true;
    loop.body = std::move(folded);
    loop.begin += margins.before;
    loop.end -= margins.after;
    split_inner_loops(loop, barred, takes_lanes);
    emit_in_order(std::move(loop), std::move(edge));
  }

  // `edge` has the bounds of the whole loop.
  void emit_in_order(Instruction interior, Instruction edge) {
    const bool before = interior.begin != edge.begin, after = interior.end != edge.end;
    splits_ += before || after ? 1 : 0;
    if (before && after) {
      const Dim side = Dim::index(name_of(edge.variable) + "_side", 2);
      edge.begin += side * (interior.end - edge.begin);
      edge.end = interior.begin + side * (edge.end - interior.begin);
      Block body = out_.collect([&] {
        out_.emit(std::move(edge));
        emit_if(out_, out_.within(side, 1), [&] { out_.emit(std::move(interior)); });
      });
      out_.emit({.opcode = Opcode::kFor, .variable = side, .end = 2, .body = std::move(body)});
    } else if (before) {
      edge.end = interior.begin;
      out_.emit(std::move(edge));
      out_.emit(std::move(interior));
    } else {
      edge.begin = interior.end;
      out_.emit(std::move(interior));
      if (after) out_.emit(std::move(edge));
    }
  }

  loops::Kernel& kernel_;
  loops::BlockEmitter out_;
  Definitions definitions_;
  std::vector<const Instruction*> around_;
  int splits_ = 0;
};

}  // namespace

void split_edges(loops::Kernel& kernel) {
  if (kernel.handwritten) kernel.body = Splitter(kernel).split_within(std::move(kernel.body), {});
}

}  // namespace plait::codegen
