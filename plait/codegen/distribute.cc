// Cuts the outer parallel loops into tiles, one for each task. A tile's size depends on the sizes
// alone, so no result depends on the number of threads.
#include <algorithm>
#include <cmath>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/codegen/variation.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// In scalar instructions: enough to dwarf the cost of finding a task's indices.
constexpr int64_t kTaskWork = 8192;
// The same where a task also finds its edges, and has checks that count as work but fold away.
constexpr int64_t kHandwrittenTaskWork = 65536;
constexpr size_t kMostLevels = 5;  // Each lengthens the expressions for a task's indices.

// Whether `block` is a parallel loop after some code that each task can repeat, and cheaply.
bool ends_in_parallel_loop(const loops::Kernel& kernel, const Block& block) {
  if (block.empty()) return false;
  const Instruction& loop = block.back();
  if (!is_loop(loop) || !loop.parallel || has_variable(loop.end)) return false;
  const bool handwritten = kernel.handwritten;
  const std::function<bool(const Instruction&)> runs_once = [&](const Instruction& instruction) {
    if (!instruction.body.empty()) return std::ranges::any_of(instruction.body, runs_once);
    return has_effect(instruction) &&
           (instruction.buffer < 0 ||
            kernel.buffers[instruction.buffer].role == loops::Buffer::Role::kOutput);
  };
  return std::none_of(block.begin(), block.end() - 1, [&](const Instruction& instruction) {
    return has_loop(instruction) || (handwritten && runs_once(instruction));
  });
}

// A loop that takes few of the turns does not count.
bool is_uneven(const Block& block) {
  return std::ranges::any_of(block, [](const Instruction& instruction) {
    return !instruction.compact && (is_open_ended(instruction) || is_uneven(instruction.body));
  });
}

// The rows of a sliced loop are so quick that a task needs more of them.
int64_t boost_of(const Instruction& loop) { return loop.around_lanes ? 8 : 1; }

// One of a kernel's outer loops, and how many of its iterations a task takes.
struct Level {
  Instruction* loop;
  Dim size;
};

// Goes inwards until an iteration is small enough for a task to take several, or runs in lanes.
// A segment is not shared out, since each part would walk all its entries.
std::vector<Level> choose_tiles(loops::Kernel& kernel, int vector_bytes) {
  std::vector<Level> levels;
  for (Block* block = &kernel.body;
       ends_in_parallel_loop(kernel, *block) && levels.size() < kMostLevels;) {
    Instruction& loop = block->back();
    const Dim work = work_of(kernel, loop.body);
    const int64_t lanes = preferred_lanes(kernel, loop, vector_bytes);
    levels.push_back({&loop, max(kTaskWork * boost_of(loop) / lanes / work, 1) * lanes});
    if (lanes > 1 || Variation(loop).bounds_vary()) break;
    block = &loop.body;
  }
  return levels;
}

// The same for a user's nest, whose turns may be few and heavy. Tiles hold whole vectors, unless
// that would leave too few tasks to share.
std::vector<Level> choose_handwritten_tiles(loops::Kernel& kernel, int vector_bytes) {
  constexpr int64_t kFewestTasks = 4, kUnevenTasks = 64;
  constexpr int kMostWeight = 256;
  const auto calls = [](const Instruction& call) { return call.opcode == Opcode::kCall; };
  std::vector<Level> levels;
  Dim outer_turns = 1;
  int weight = 0;
  for (Block* block = &kernel.body; ends_in_parallel_loop(kernel, *block) &&
                                    levels.size() < kMostLevels && weight < kMostWeight;) {
    Instruction& loop = block->back();
    block = &loop.body;
    const bool holds_lanes =
        !loop.around_lanes && (!ends_in_parallel_loop(kernel, *block) || is_short(block->back()));

    const int64_t lanes = holds_lanes && !any_within(*block, calls) ? vector_bytes / 4 : 1;
    const Dim work = max(work_of(kernel, *block), 1);
    const Dim turns = outer_turns * saturated(loop.end);
    const Dim enough = kHandwrittenTaskWork * boost_of(loop) / work;
    // Several vectors may run side by side, and more if the turns are light.
    const int64_t unit = lanes == 1 ? 1 : lanes * (provably_at_most(64 * lanes, enough) ? 4 : 2);
    Dim size = max(enough / unit, 1) * unit;
    if (kernel.uneven) size = min(size, (turns / (kUnevenTasks * unit) + 1) * unit);
    if (lanes > 1 && (kernel.uneven || !provably_at_most(size, enough)))
      size = min(size, max(ceil_div(turns, kFewestTasks), kernel.uneven ? Dim(1) : enough + 1));
    levels.push_back({&loop, size});
    outer_turns = min(turns, kUnevenTasks);
    weight += size.weight();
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

}  // namespace

void distribute(loops::Kernel& kernel, int vector_bytes) {
  const bool handwritten = kernel.handwritten;
  kernel.uneven = handwritten && is_uneven(kernel.body);
  kernel.work = work_of(kernel, kernel.body);
  std::vector<Level> levels =
      (handwritten ? choose_handwritten_tiles : choose_tiles)(kernel, vector_bytes);
  if (!handwritten || (!levels.empty() && std::ranges::none_of(levels.back().loop->body, has_loop)))
    tile_transposes(levels);

  Index tiles;  // Together they number the tasks.
  Shape counts;
  if (!levels.empty()) kernel.work = work_of(kernel, levels.back().loop->body);
  for (const auto& [loop, size] : levels) {
    kernel.work *= min(loop->end, size);
    if (provably_at_most(loop->end, size)) continue;
    counts.push_back(-(-loop->end / size));  // Rounds up, in one term.
    tiles.push_back(Dim::index(name_of(loop->variable) + "_tile", counts.back()));
    restrict_to_tile(*loop, tiles.back(), size);
  }

  kernel.tasks = counts.numel();
  // The code before an empty loop still has its say.
  const auto reports = [](const Instruction& report) { return report.opcode == Opcode::kReport; };
  if (std::ranges::any_of(kernel.body, reports)) kernel.tasks = max(kernel.tasks, 1);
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

}  // namespace plait::codegen
