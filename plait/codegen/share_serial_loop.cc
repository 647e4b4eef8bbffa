// Two ways to spread a kernel whose outermost loop is serial over threads. Neither lets the number
// of threads change the order in which any one result is combined.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Buffer;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// In scalar instructions: some ten microseconds in vectors, which pays for waking a thread.
constexpr int64_t kPartWork = 1 << 18;

// The first instruction that every task could not simply repeat.
Block::iterator end_of_prelude(Block& block) {
  return std::ranges::find_if(block, [](const Instruction& instruction) {
    return has_loop(instruction) || has_effect(instruction);
  });
}

void set_tasks(loops::Kernel& kernel, const Dim& tasks, const Dim& work) {
  kernel.tasks = tasks;
  kernel.task = Dim::index("task", tasks);
  kernel.work = work;
}

// A user's warnings and failures come in the order of a serial loop's turns.
bool reports(const Block& block) {
  return any_within(block, [](const Instruction& instruction) {
    return instruction.opcode == Opcode::kReport || instruction.opcode == Opcode::kCall;
  });
}

// Of a user's loop, whose turns no tensor's size bounds.
constexpr int64_t kMostParts = 1024;

// Makes the tasks, and gives how many turns of the loop each takes, or 0 if it is too short.
Dim choose_parts(loops::Kernel& kernel, const Instruction& loop) {
  if (loop.parallel) {
    // Each turn is a task's worth. The last part runs alone, so it is empty.
    const Dim size = loop.end / kMostParts + 1;
    set_tasks(kernel, ceil_div(loop.end, size) + 1, saturated(size) * saturated(kernel.work));
    return size;
  }
  const Dim work = work_of(kernel, loop.body);
  const bool handwritten = kernel.handwritten;
  const Dim size = max(kPartWork / (work + 1), handwritten ? loop.end / kMostParts + 1 : Dim(1));
  if (provably_at_most(loop.end, 2 * size)) return 0;
  // The last part runs alone, so it is the short one.
  const Dim turns = min(loop.end, size);
  set_tasks(kernel, loop.end / size + 1,
            handwritten ? saturated(turns) * saturated(work) : turns * work);
  return size;
}

// Each task reduces a part of the loop. The last adds the others' results to its own, in order, and
// goes on to what follows the loop.
bool split_reduction(loops::Kernel& kernel, Block::iterator loop) {
  std::map<int, Instruction> totals;  // An accumulation into each.
  for (const Instruction* use : uses_of_outer_locals(*loop)) {
    if (use->opcode != Opcode::kAccumulate ||
        totals.try_emplace(use->operands[0].id, *use).first->second.op != use->op)
      return false;
  }
  const bool over_tiles = loop->parallel;
  if (totals.empty() || (!over_tiles && has_effect(*loop))) return false;
  const Dim size = choose_parts(kernel, *loop);
  if (size == 0) return false;
  loop->parallel = false;
  kernel.last_task_waits = true;
  restrict_to_tile(*loop, kernel.task, size);

  const Dim others = kernel.tasks - 1;
  Block rest(std::make_move_iterator(loop + 1), std::make_move_iterator(kernel.body.end()));
  Instruction part = std::move(*loop);
  kernel.body.erase(loop, kernel.body.end());
  loops::BlockEmitter out(kernel);
  Block tail = out.collect([&] {
    std::map<int, Register> partials;
    std::map<int, int> buffers;
    for (const auto& [id, step] : totals) {
      const DType dtype = step.operands[0].dtype;
      partials[id] = out.local(out.constant(loops::identity_of(step.op, dtype), dtype));
      buffers[id] =
          add_buffer(kernel, {Buffer::Role::kShared, dtype, over_tiles ? Dim(kMostParts) : others});
    }
    loops::walk(part.body, [&](Instruction& step) {
      if (step.opcode == Opcode::kAccumulate && totals.contains(step.operands[0].id))
        step.operands[0] = partials[step.operands[0].id];
    });
    out.emit(std::move(part));
    const Register early = out.apply(ScalarOp::kLess, {out.index(kernel.task), out.index(others)});
    emit_if(out, early, [&] {
      for (const auto& [id, own] : partials) out.store(buffers[id], kernel.task, out.read(own));
    });
    emit_if(out, out.apply(ScalarOp::kNot, {early}), [&] {
      const Dim other = Dim::index("other", others);
      for (const auto& [id, step] : totals) {
        // Assigned, since so few terms are not worth the code for vectors.
        const auto add = [&out, op = step.op, total = step.operands[0]](Register value) {
          out.assign(total, out.apply(op, {out.read(total), value}));
        };
        const int buffer = buffers[id];
        Block body = out.collect([&] { add(out.load(buffer, other)); });
        out.emit({.opcode = Opcode::kFor,
                  .variable = other,
                  .end = others,
                  .compact = true,
                  .body = std::move(body)});
        add(out.read(partials[id]));
      }
      for (Instruction& instruction : rest) out.emit(std::move(instruction));
    });
  });
  std::ranges::move(tail, std::back_inserter(kernel.body));
  return true;
}

// The instruction of the loop's body that binds the row which a turn writes, if turns with
// different rows touch different elements of the outputs. Else the body's end.
Block::iterator find_destination(const loops::Kernel& kernel, Instruction& loop) {
  const auto is_written = [&](const Instruction& access) {
    return is_access(access) && kernel.buffers[access.buffer].role != Buffer::Role::kInput;
  };
  std::optional<Dim> address;
  const bool several = any_within(loop.body, [&](const Instruction& access) {
    if (!is_written(access)) return false;
    if (!address) address = access.index;
    return *address != access.index || kernel.buffers[access.buffer].role != Buffer::Role::kOutput;
  });
  if (several || !address) return loop.body.end();
  const auto end = end_of_prelude(loop.body);
  for (auto at = loop.body.begin(); at != end && !is_written(*at); ++at) {
    if (any_within(at->body, is_written)) break;
    if (at->opcode != Opcode::kBind) continue;
    const std::optional<Shape> strides = affine_strides(*address, {at->variable});
    if (!strides) continue;
    const Dim& stride = strides->front();
    const Dim within = *address - stride * at->variable;

    if (stride != 0 && !has_variable(stride) && provably_at_most(0, within) &&
        provably_at_most(within + 1, stride))
      return at;
  }
  return loop.body.end();
}

void drop_faults(Block& block) {
  std::erase_if(block, [](const Instruction& fault) { return fault.opcode == Opcode::kFault; });
  for (Instruction& instruction : block) drop_faults(instruction.body);
}

// Whether the row belongs to a task of this span. Rows are dealt out by a hash, so that crowded
// ones spread, but in runs, so that two threads seldom share a cache line.
Register is_own(loops::Emitter& out, const Dim& row) {
  constexpr int kRunBits = 4, kHashShift = 56;
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const loops::Kernel& kernel = out.kernel();
  const auto word = [&](const Dim& dim) { return unsigned_index(out, dim); };
  Register hash = out.apply(ScalarOp::kShiftRight, {word(row), word(kRunBits)});
  hash = out.apply(ScalarOp::kMul, {hash, out.constant(kGoldenRatio, hash)});
  hash = out.apply(ScalarOp::kShiftRight, {hash, word(kHashShift)});
  const Register task = out.apply(ScalarOp::kAnd, {hash, word(kernel.tasks - 1)});
  return out.apply(ScalarOp::kLess, {out.apply(ScalarOp::kSub, {task, word(kernel.task)}),
                                     word(kernel.span_end - kernel.task)});
}

// Every thread goes through all the turns, a block at a time. It lists those that write its own
// rows, with no branch to mispredict, and then runs them.
void share_scatter(loops::Kernel& kernel, Instruction& loop) {
  constexpr int64_t kOwners = 256;  // A power of two, within the bits of the hash.
  constexpr int64_t kBlock = 2048;
  constexpr int64_t kLeastRowWork = 128;  // Less is done sooner than it is listed.
  const auto destination = find_destination(kernel, loop);
  if (destination == loop.body.end() || !any_within(loop.body, is_loop) ||
      !uses_of_outer_locals(loop).empty())
    return;
  const Dim work = work_of(kernel, loop.body);
  if (provably_at_most(work + 1, kLeastRowWork) || provably_at_most(loop.end * work, kPartWork))
    return;
  const Dim tasks =
      1 + (kOwners - 1) * min(min(work / kLeastRowWork, loop.end * work / kPartWork), 1);
  set_tasks(kernel, tasks, loop.end * work / tasks);
  kernel.span_end = Dim::index("span_end", tasks + 1);

  const Dim room = min(loop.end, kBlock);
  const Dim blocks = ceil_div(loop.end, kBlock);
  const Dim block = Dim::index("block", blocks);
  const int list = add_buffer(kernel, {Buffer::Role::kScratch, DType::kInt64, room});
  loops::BlockEmitter out(kernel);
  Block body = out.collect([&] {
    const Register count = out.local(out.index(0));
    Instruction listing{.opcode = Opcode::kFor, .variable = loop.variable, .end = loop.end};
    restrict_to_tile(listing, block, kBlock);
    listing.body = out.collect([&] {
      std::for_each(loop.body.begin(), destination + 1,
                    [&](const Instruction& instruction) { out.emit(instruction); });
      const Register listed = out.read(count);
      out.store(list, bind_variable(out, "slot", listed, room), out.index(loop.variable));
      const Register own = out.cast(is_own(out, destination->variable), DType::kInt64);
      out.assign(count, out.apply(ScalarOp::kAdd, {listed, own}));
    });
    drop_faults(listing.body);
    out.emit(std::move(listing));

    const Dim listed = bind_variable(out, "listed", out.read(count), room + 1);
    const Dim slot = Dim::index("slot", room);
    Block turn = out.collect([&] {
      out.emit(
          {.opcode = Opcode::kBind, .operands = {out.load(list, slot)}, .variable = loop.variable});
      for (Instruction& instruction : loop.body) out.emit(std::move(instruction));
    });
    out.emit({.opcode = Opcode::kFor,
              .variable = slot,
              .end = listed,
              .typical = room,
              .body = std::move(turn)});
  });
  loop = {.opcode = Opcode::kFor, .variable = block, .end = blocks, .body = std::move(body)};
}

}  // namespace

void share_serial_loop(loops::Kernel& kernel) {
  const auto loop = end_of_prelude(kernel.body);
  if (kernel.tasks != 1 || loop == kernel.body.end() || !is_loop(*loop) || is_ragged(*loop) ||
      loop->begin != 0 || has_variable(loop->end) || !loop->operands.empty())
    return;
  if (loop->parallel) {
    split_reduction(kernel, loop);
    return;
  }
  if (reports(loop->body)) return;
  if (!split_reduction(kernel, loop) && loop + 1 == kernel.body.end() && !kernel.handwritten)
    share_scatter(kernel, *loop);
}

}  // namespace plait::codegen
