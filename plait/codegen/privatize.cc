// A loop whose turns all update one element accumulates in a local instead, which can take lanes,
// and updates the element once. A total that is still the identity is left out: no turn may have
// reached the update, and then nothing says that its address is in range.
#include <algorithm>
#include <utility>
#include <vector>

#include "plait/codegen/atomics.h"
#include "plait/codegen/folding.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::BlockEmitter;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

Register identity(BlockEmitter& out, ScalarOp op, DType dtype) {
  return out.constant(loops::identity_of(op, dtype), dtype);
}

}  // namespace

std::vector<Register> accumulate_in(BlockEmitter& out, Block& block,
                                    const std::vector<Instruction>& totals) {
  std::vector<Register> locals;
  locals.reserve(totals.size());
  for (const Instruction& total : totals)
    locals.push_back(out.local(identity(out, total.op, total.operands[0].dtype)));
  replace_atomics(out, block, [&](Instruction atomic) {
    const auto total = std::ranges::find_if(
        totals, [&](const Instruction& each) { return is_same_update(each, atomic); });
    if (total == totals.end()) {
      out.emit(std::move(atomic));
      return;
    }
    Register term = atomic.operands[0];
    if (atomic.mask.defined())
      term = out.select(atomic.mask, term, identity(out, atomic.op, term.dtype));
    out.accumulate(atomic.op, locals[total - totals.begin()], term);
  });
  return locals;
}

void emit_update(BlockEmitter& out, Instruction total, Register value, Register condition) {
  value = out.cast(value, total.operands[0].dtype);
  total.operands = {value};
  total.mask = out.apply(ScalarOp::kNotEqual, {value, identity(out, total.op, value.dtype)});
  if (condition.defined()) total.mask = out.apply(ScalarOp::kAnd, {total.mask, condition});
  out.emit(std::move(total));
}

namespace {

// `of_nest` are left to `privatize_totals`, or else the nest could not be cut into tiles.
void privatize_within(BlockEmitter& out, Block& block, const std::vector<Instruction>& of_nest) {
  block = out.collect([&] {
    for (Instruction& loop : block) {
      std::vector<Instruction> totals;
      if (is_loop(loop)) totals = find_totals(out.kernel(), loop);
      std::erase_if(totals, [&](const Instruction& total) {
        const auto is_same = [&](const Instruction& other) { return is_same_update(total, other); };
        return loop.parallel && std::ranges::any_of(of_nest, is_same);
      });
      std::vector<Register> locals;
      if (!totals.empty()) locals = accumulate_in(out, loop.body, totals);
      privatize_within(out, loop.body, of_nest);
      out.emit(std::move(loop));
      for (size_t i = 0; i < totals.size(); ++i) emit_update(out, totals[i], out.read(locals[i]));
    }
  });
}

}  // namespace

void privatize_inner_totals(loops::Kernel& kernel) {
  Instruction* nest = parallel_nest(kernel);
  if (nest == nullptr || !any_within(nest->body, is_update)) return;
  BlockEmitter out(kernel);
  privatize_within(out, nest->body, find_totals(kernel, *nest));
}

void privatize_totals(loops::Kernel& kernel) {
  const Instruction* nest = parallel_nest(kernel);
  if (nest == nullptr || !any_within(nest->body, is_update)) return;
  std::vector<Instruction> totals = find_totals(kernel, *nest);
  if (totals.empty()) return;

  Block task = std::move(kernel.body);
  const Block prologue(task.begin(), task.end() - 1);
  const Dim tiles = std::exchange(kernel.tasks, 1);
  const Dim tile = Dim::index("tile", tiles);
  substitute(task, std::exchange(kernel.task, Dim::index("task", 1)), tile);
  BlockEmitter out(kernel);
  kernel.body = out.collect([&] {
    // A tile's sum is short. The tiles' are added in `float64`, so the error stops growing.
    std::vector<Register> wide;
    for (const Instruction& total : totals) {
      const DType dtype = total.operands[0].dtype;
      wide.push_back(out.local(
          identity(out, total.op,
                   dtype.is_float() && total.op == ScalarOp::kAdd ? DType::kFloat64 : dtype)));
    }
    Block turn = out.collect([&] {
      const std::vector<Register> locals = accumulate_in(out, task, totals);
      for (Instruction& instruction : task) out.emit(std::move(instruction));
      for (size_t i = 0; i < totals.size(); ++i)
        out.accumulate(totals[i].op, wide[i], out.cast(out.read(locals[i]), wide[i].dtype));
    });
    out.emit({.opcode = Opcode::kFor,
              .variable = tile,
              .end = tiles,
              .parallel = tiles != 1,
              .body = std::move(turn)});

    // An address may hold a variable that the prologue binds.
    Block epilogue = out.collect([&] {
      for (const Instruction& instruction : prologue) out.emit(instruction);
      for (size_t i = 0; i < totals.size(); ++i) {
        totals[i].exclusive = true;
        emit_update(out, totals[i], out.read(wide[i]));
      }
    });
    remove_dead_code(epilogue);
    for (Instruction& instruction : epilogue) out.emit(std::move(instruction));
  });
}

}  // namespace plait::codegen
