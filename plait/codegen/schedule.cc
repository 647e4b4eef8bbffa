#include "plait/codegen/schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/math.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

// In scalar instructions: enough to dwarf the cost of finding a task's indices.
constexpr int64_t kTaskWork = 8192;
constexpr int64_t kSumBlock = 2048;

// Whether `block` is a parallel loop after some code that is cheap enough to repeat in each task.
bool ends_in_parallel_loop(const Block& block) {
  return !block.empty() && is_loop(block.back()) && block.back().parallel &&
         std::none_of(block.begin(), block.end() - 1, has_loop);
}

// One of a kernel's outer loops, and how many of its iterations a task takes.
struct Level {
  Instruction* loop;
  Dim size;
};

// Goes inwards until an iteration is small enough for a task to take several, or runs in lanes.
// A segment is not shared out, since each part would walk all its entries.
std::vector<Level> choose_tiles(loops::Kernel& kernel, int vector_bytes) {
  constexpr size_t kMostLevels = 5;  // Each lengthens the expressions for a task's indices.
  std::vector<Level> levels;
  for (Block* block = &kernel.body; ends_in_parallel_loop(*block) && levels.size() < kMostLevels;) {
    Instruction& loop = block->back();
    const Dim work = work_of(loop.body);
    const int64_t lanes = preferred_lanes(kernel, loop, vector_bytes);
    levels.push_back({&loop, max(kTaskWork / lanes / work, 1) * lanes});
    if (lanes > 1 || Variation(loop).bounds_vary()) break;
    block = &loop.body;
  }
  return levels;
}

// A load that strides along the innermost loop and is contiguous along an outer one would use each
// cache line once. In a narrow tile, the lines are still there when the outer loop comes back.
void tile_transposes(std::vector<Level>& levels) {
  constexpr int64_t kAcross = 16;
  constexpr int64_t kAlong = 256;
  if (levels.empty() || provably_at_most(levels.back().loop->end, kAcross)) return;
  Index variables;
  for (const Level& level : levels) variables.push_back(level.loop->variable);
  for (const Instruction& instruction : levels.back().loop->body) {
    if (instruction.opcode != Opcode::kLoad) continue;
    const std::optional<Shape> strides = affine_strides(instruction.index, variables);
    if (!strides || std::abs(strides->back().estimate()) < kAcross) continue;
    const auto contiguous = std::ranges::find(*strides, Dim(1));
    if (contiguous == strides->end()) continue;
    for (Level& level : levels) level.size = 1;
    levels[contiguous - strides->begin()].size = kAlong;
    levels.back().size = kAcross;
    return;
  }
}

// The accumulation that a nest of serial loops ends in, if it is a sum of floats.
const Instruction* float_sum_of(const Instruction& loop) {
  if (!is_loop(loop) || loop.parallel || loop.body.empty()) return nullptr;
  const Instruction& last = loop.body.back();
  if (last.opcode != Opcode::kAccumulate)
    return is_ragged(loop) || is_ragged(last) ? nullptr : float_sum_of(last);
  // A running sum that the loop also reads cannot be regrouped.
  const auto uses_total = [&](const Instruction& other) {
    return &other != &last && !other.operands.empty() &&
           other.operands[0].id == last.operands[0].id;
  };
  if (any_within(loop.body, uses_total)) return nullptr;
  return last.op == loops::ScalarOp::kAdd && last.operands[0].dtype.is_float() ? &last : nullptr;
}

Dim count_terms(const Instruction& loop) {
  return is_loop(loop) ? loop.variable.atom()->left * count_terms(loop.body.back()) : Dim(1);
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
void sum_segment_in_blocks(Instruction loop, Register several, loops::BlockEmitter& out) {
  const Register total = loop.body.back().operands[0];
  const Register wide = out.local(out.constant(0, DType::kFloat64));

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
void sum_segment(Instruction loop, bool single_elements, loops::BlockEmitter& out) {
  const Register several =
      out.apply(loops::ScalarOp::kLess, {out.index(kSumBlock), out.index(loop.end - loop.begin)});
  if (!single_elements) return sum_segment_in_blocks(std::move(loop), several, out);
  const Register one = out.apply(loops::ScalarOp::kNot, {several});
  out.emit({.opcode = Opcode::kIf, .operands = {one}, .body = {loop}});
  emit_if(out, several, [&] { sum_segment_in_blocks(std::move(loop), several, out); });
}

Block block_sums(Block block, loops::BlockEmitter& out) {
  return out.collect([&] {
    Index bound_here;
    for (Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kBind) bound_here.push_back(instruction.variable);
      const Instruction* sum = float_sum_of(instruction);
      if (sum == nullptr || provably_at_most(count_terms(instruction), 2 * kSumBlock)) {
        instruction.body = block_sums(std::move(instruction.body), out);
        out.emit(std::move(instruction));
        continue;
      }
      if (is_ragged(instruction)) {
        // Else a loop along the slices lies between the segment's bounds and its loop.
        const bool single_elements = std::ranges::count(bound_here, instruction.end) > 0;
        sum_segment(std::move(instruction), single_elements, out);
        continue;
      }
      const Register total = sum->operands[0];
      const Register wide = out.local(out.constant(0, DType::kFloat64));
      sum_in_blocks(std::move(instruction), wide, out);
      out.accumulate(loops::ScalarOp::kAdd, total, out.cast(out.read(wide), total.dtype));
    }
  });
}

}  // namespace

void distribute(loops::Kernel& kernel, int vector_bytes) {
  kernel.work = work_of(kernel.body);
  std::vector<Level> levels = choose_tiles(kernel, vector_bytes);
  tile_transposes(levels);

  Index tiles;  // Together they number the tasks.
  Shape counts;
  if (!levels.empty()) kernel.work = work_of(levels.back().loop->body);
  for (const auto& [loop, size] : levels) {
    kernel.work *= min(loop->end, size);
    if (provably_at_most(loop->end, size)) continue;
    counts.push_back(-(-loop->end / size));  // Rounds up, in one term.
    tiles.push_back(Dim::index(name_of(loop->variable) + "_tile", counts.back()));
    restrict_to_tile(*loop, tiles.back(), size);
  }

  kernel.tasks = counts.numel();
  kernel.task = Dim::index("task", kernel.tasks);
  const Index values = unflatten_index(kernel.task, counts);
  loops::BlockEmitter out(kernel);
  Block body = out.collect([&] {
    for (size_t i = 0; i < tiles.size(); ++i) {
      out.emit({.opcode = Opcode::kBind, .operands = {out.index(values[i])}, .variable = tiles[i]});
    }
  });
  std::ranges::move(kernel.body, std::back_inserter(body));
  kernel.body = std::move(body);
}

void block_sums(loops::Kernel& kernel) {
  loops::BlockEmitter out(kernel);
  kernel.body = block_sums(std::move(kernel.body), out);
}

void schedule_for_vectors(loops::Kernel& kernel, int vector_bytes) {
  assuming_nonempty(kernel, [&] {
    reshape_loops(kernel);
    distribute(kernel, vector_bytes);
    block_sums(kernel);
    share_serial_loop(kernel);
    prefetch_picks(kernel);
    vectorize(kernel, vector_bytes);
  });
  expand_math(kernel);
}

}  // namespace plait::codegen
