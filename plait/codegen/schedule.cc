#include "plait/codegen/schedule.h"

#include <algorithm>
#include <map>
#include <utility>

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

bool is_loop(const Instruction& instruction) { return instruction.opcode == Opcode::kFor; }

std::string name_of(const Dim& variable) { return variable.atom()->name; }

// Loops run over their whole extent here, since nothing has been tiled yet.
Dim work_of(const Block& block) {
  constexpr int kTranscendentalWork = 20;
  Dim work = 0;
  for (const Instruction& instruction : block) {
    const bool heavy =
        instruction.opcode == Opcode::kScalar && loops::is_transcendental(instruction.op);
    work += is_loop(instruction) ? instruction.end * work_of(instruction.body)
                                 : work_of(instruction.body) + (heavy ? kTranscendentalWork : 1);
  }
  return work;
}

bool has_loop(const Instruction& instruction) {
  return is_loop(instruction) || std::ranges::any_of(instruction.body, has_loop);
}

// Whether `block` is a parallel loop after some code that is cheap enough to repeat in each task.
bool ends_in_parallel_loop(const Block& block) {
  return !block.empty() && is_loop(block.back()) && block.back().parallel &&
         std::none_of(block.begin(), block.end() - 1, has_loop);
}

// `loop` over its block number `tile` alone.
void restrict_to_tile(Instruction& loop, const Dim& tile, int64_t size) {
  loop.begin = tile * size;
  loop.end = min(loop.end, loop.begin + size);
}

void block_sums(Block& block, loops::BlockEmitter& out) {
  for (Instruction& loop : block) {
    block_sums(loop.body, out);
    if (!is_loop(loop) || loop.parallel || provably_at_most(loop.end, 2 * kSumBlock)) continue;
    Instruction& step = loop.body.back();
    if (step.opcode != Opcode::kAccumulate || step.op != loops::ScalarOp::kAdd ||
        !step.operands[0].dtype.is_float())
      continue;
    const Dim count = ceil_div(loop.end, kSumBlock);
    const Dim tile = Dim::index(name_of(loop.variable) + "_block", count);
    Block body = out.collect([&] {
      const Register partial = out.local(out.constant(0, step.operands[0]));
      const Register total = std::exchange(step.operands[0], partial);
      restrict_to_tile(loop, tile, kSumBlock);
      out.emit(std::move(loop));
      out.accumulate(loops::ScalarOp::kAdd, total, out.read(partial));
    });
    loop = {.opcode = Opcode::kFor, .variable = tile, .end = count, .body = std::move(body)};
  }
}

}  // namespace

void distribute(loops::Kernel& kernel, int vector_bytes) {
  Index variables;  // Together they number the tasks.
  Shape extents;
  Block rest = std::move(kernel.body);
  Block body;
  kernel.work = work_of(rest);
  while (ends_in_parallel_loop(rest)) {
    Instruction loop = std::move(rest.back());
    rest.pop_back();
    std::ranges::move(rest, std::back_inserter(body));
    kernel.work = work_of(loop.body);
    const int64_t lanes = preferred_lanes(kernel, loop, vector_bytes);
    const int64_t fitting =
        kernel.work.is_static() ? kTaskWork / std::max<int64_t>(kernel.work.value(), 1) : 0;
    const int64_t size = std::max(fitting / lanes, int64_t{1}) * lanes;
    if (size == 1) {
      variables.push_back(loop.variable);
      extents.push_back(loop.end);
      rest = std::move(loop.body);
      continue;
    }
    kernel.work *= min(loop.end, size);
    if (!provably_at_most(loop.end, size)) {
      extents.push_back(ceil_div(loop.end, size));
      variables.push_back(Dim::index(name_of(loop.variable) + "_tile", extents.back()));
      restrict_to_tile(loop, variables.back(), size);
    }
    body.push_back(std::move(loop));
    rest.clear();
  }

  kernel.tasks = extents.numel();
  kernel.task = Dim::index("task", kernel.tasks);
  const Index values = unflatten_index(kernel.task, extents);
  loops::BlockEmitter out(kernel);
  kernel.body = out.collect([&] {
    for (size_t i = 0; i < variables.size(); ++i) {
      out.emit(
          {.opcode = Opcode::kBind, .operands = {out.index(values[i])}, .variable = variables[i]});
    }
  });
  std::ranges::move(body, std::back_inserter(kernel.body));
  std::ranges::move(rest, std::back_inserter(kernel.body));
}

void block_sums(loops::Kernel& kernel) {
  loops::BlockEmitter out(kernel);
  block_sums(kernel.body, out);
}

void schedule_for_vectors(loops::Kernel& kernel, int vector_bytes) {
  reshape_loops(kernel);
  distribute(kernel, vector_bytes);
  block_sums(kernel);
  vectorize(kernel, vector_bytes);
  expand_math(kernel);
}

}  // namespace plait::codegen
