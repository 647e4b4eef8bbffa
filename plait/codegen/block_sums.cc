// The error of a sum of floats grows with its terms, so a long one is added in blocks.
#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

constexpr int64_t kSumBlock = 2048;

// The accumulation that a nest of serial loops ends in, if it is a sum of floats.
const Instruction* float_sum_of(const Instruction& loop) {
  if (!is_loop(loop) || loop.parallel || loop.body.empty() || !loop.operands.empty())
    return nullptr;
  const Instruction* sum = &loop.body.back();
  if (sum->opcode != Opcode::kAccumulate) {
    sum = is_ragged(loop) || is_ragged(*sum) ? nullptr : float_sum_of(*sum);
    if (sum == nullptr) return nullptr;
  }
  const Register total = sum->operands[0];
  // A running sum that the loop also starts or reads cannot be regrouped. One with a user's checks
  // is better left whole, so that they can be made once for all its turns.
  const auto forbids = [&](const Instruction& other) {
    return &other != sum && (other.opcode == Opcode::kWithin || other.result.id == total.id ||
                             std::ranges::count(other.operands, total.id, &Register::id) > 0);
  };
  if (sum->op != loops::ScalarOp::kAdd || !total.dtype.is_float() || any_within(loop.body, forbids))
    return nullptr;
  return is_ragged(loop) || (loop.begin == 0 && !has_variable(loop.end)) ? sum : nullptr;
}

Dim count_terms(const Instruction& loop) {
  if (!is_loop(loop)) return 1;
  // Only whether there are many matters, and a product of a user's extents may overflow.
  const auto cut = [](const Dim& count) { return count.is_static() ? saturated(count) : count; };
  return cut(loop.variable.atom()->left) * cut(count_terms(loop.body.back()));
}

// Has the nest's innermost loop add each block on its own, and then into `total`.
void sum_in_blocks(Instruction loop, Register total, loops::BlockEmitter& out) {
  if (is_loop(loop.body.back())) {
    Instruction inner = std::move(loop.body.back());
    loop.body.pop_back();
    std::ranges::move(out.collect([&] { sum_in_blocks(std::move(inner), total, out); }),
                      std::back_inserter(loop.body));
    out.emit(std::move(loop));
    return;
  }
  const Dim count = ceil_div(loop.end, kSumBlock);
  const Dim tile = Dim::index(name_of(loop.variable) + "_block", count);
  Block body = out.collect([&] {
    Register& target = loop.body.back().operands[0];
    const Register partial = target = out.local(out.constant(0, target));
    if (count != 1) restrict_to_tile(loop, tile, kSumBlock);
    out.emit(std::move(loop));
    out.accumulate(loops::ScalarOp::kAdd, total, out.cast(out.read(partial), total.dtype));
  });
  out.emit({.opcode = Opcode::kFor, .variable = tile, .end = count, .body = std::move(body)});
}

// The same for bounds from data. Most segments are one block, and those never touch the wide total.
void sum_segment_in_blocks(Instruction loop, Register several, DType wide_dtype,
                           loops::BlockEmitter& out) {
  const Register total = loop.body.back().operands[0];
  const Register wide = out.local(out.constant(0, wide_dtype));

  const Dim start = Dim::index(name_of(loop.variable) + "_block", loop.variable.atom()->left);
  Instruction blocks{.opcode = Opcode::kFor,
                     .variable = start,
                     .begin = loop.begin,
                     .end = loop.end,
                     .step = kSumBlock,
                     .typical = Dim(1)};
  blocks.body = out.collect([&] {
    // Bound, so that the bounds of a vector loop stay short expressions.
    loop.end =
        bind_variable(out, name_of(start) + "_end", out.index(min(loop.end, start + kSumBlock)),
                      loop.variable.atom()->left + 1);
    loop.begin = start;
    out.emit(std::move(loop));
    emit_if(out, several, [&] {
      out.accumulate(loops::ScalarOp::kAdd, wide, out.cast(out.read(total), wide.dtype));
      out.assign(total, out.constant(0, total));
    });
  });
  out.emit(std::move(blocks));
  emit_if(out, several, [&] { out.assign(total, out.cast(out.read(wide), total.dtype)); });
}

// A sum of single elements is so quick that even one block's bookkeeping shows, so it has a loop of
// its own for that case.
void sum_segment(Instruction loop, bool single_elements, DType wide_dtype,
                 loops::BlockEmitter& out) {
  const Register several =
      out.apply(loops::ScalarOp::kLess, {out.index(kSumBlock), out.index(loop.end - loop.begin)});
  if (!single_elements) return sum_segment_in_blocks(std::move(loop), several, wide_dtype, out);
  const Register one = out.apply(loops::ScalarOp::kNot, {several});
  out.emit({.opcode = Opcode::kIf, .operands = {one}, .body = {loop}});
  emit_if(out, several, [&] { sum_segment_in_blocks(std::move(loop), several, wide_dtype, out); });
}

Block block_sums(Block block, DType wide_dtype, loops::BlockEmitter& out) {
  return out.collect([&] {
    Index bound_here;
    for (Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kBind) bound_here.push_back(instruction.variable);
      const Instruction* sum = float_sum_of(instruction);
      if (sum == nullptr || provably_at_most(count_terms(instruction), 2 * kSumBlock)) {
        instruction.body = block_sums(std::move(instruction.body), wide_dtype, out);
        out.emit(std::move(instruction));
        continue;
      }
      if (is_ragged(instruction)) {
        // Else a loop along the slices lies between the segment's bounds and its loop.
        const bool single_elements = std::ranges::count(bound_here, instruction.end) > 0;
        sum_segment(std::move(instruction), single_elements, wide_dtype, out);
        continue;
      }
      const Register total = sum->operands[0];
      const Register wide = out.local(out.constant(0, wide_dtype));
      sum_in_blocks(std::move(instruction), wide, out);
      out.accumulate(loops::ScalarOp::kAdd, total, out.cast(out.read(wide), total.dtype));
    }
  });
}

}  // namespace

void block_sums(loops::Kernel& kernel, DType wide) {
  loops::BlockEmitter out(kernel);
  kernel.body = block_sums(std::move(kernel.body), wide, out);
}

}  // namespace plait::codegen
