// A workgroup for each row, which its threads hold in registers, as for a softmax or a norm.
//
// Each thread takes a few *runs* of neighbouring elements, the same ones in every loop of the row,
// and its code for them is written out. So it moves whole vectors, has all its loads in flight at
// once, and needs no memory for what one loop leaves for the next.
#include <algorithm>

#include "plait/codegen/gpu/jam.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Register;

constexpr int kMostRuns = 4, kMostThreads = 512;

// Rows whose loops all go once along the row, and whose last statement alone writes results.
struct Passes {
  explicit Passes(const Rows& rows) : kernel(rows.kernel), body(rows.nest.body()) {
    suits = !kernel.handwritten && rows.nest.is_exact();
    for (const Instruction& statement : body) {
      const std::optional<SharedLoop>& loop = loops.emplace_back(as_shared(kernel, statement));
      if (loop && length == 0) length = statement.end;
      suits = suits && (loop ? is_pass(statement) : !has_loop(statement));
      any_of(statement, [&](const Instruction& access) {
        return note(access, statement, loop.has_value()), false;
      });
    }
    suits = suits && run > 1 && !has_variable(length);
  }

  bool is_pass(const Instruction& loop) const {
    constexpr int kMostInstructions = 128;
    int count = 0;
    loops::walk(loop.body, [&](const Instruction&) { ++count; });
    return loop.begin == 0 && loop.end == length && !any_within(loop.body, has_loop) &&
           count <= kMostInstructions;
  }

  void note(const Instruction& access, const Instruction& statement, bool in_pass) {
    if (access.buffer < 0) return;
    const loops::Buffer& buffer = kernel.buffers[access.buffer];
    suits = suits && is_access(access) && !buffer.dtype.is_packed();
    if (!is_given(buffer)) {
      suits = suits && in_pass && access.index == statement.variable;
      return;
    }
    suits = suits && (!is_write(access) || &statement == &body.back());
    works_in_place |= !is_write(access) && buffer.role == loops::Buffer::Role::kOutput;
    if (in_pass && affine_strides(access.index, {statement.variable}) == Shape{1})
      run = std::max(run, vector_elements(buffer.dtype));
  }

  const loops::Kernel& kernel;
  const Block& body;
  std::vector<std::optional<SharedLoop>> loops;  // By statement.
  bool suits, works_in_place = false;
  Dim length;
  int run = 1;
};

class Holder {
 public:
  Holder(const Rows& rows, const Passes& passes, int threads, int runs)
      : rows_(rows), passes_(passes), runs_(runs), out_(rows.kernel, threads) {
    for (int i = operand_count(rows.kernel); i < std::ssize(rows.kernel.buffers); ++i)
      out_.private_array(rows.kernel.buffers[i].dtype, int64_t{runs} * passes.run);
  }

  loops::Dispatch emit(const Coarsening& coarsening) {
    const Dim row = out_.groups(rows_.nest.counts().numel());
    return out_.finish([&] {
      Block block = out_.collect([&] {
        out_.append(rows_.prologue);
        rows_.nest.emit_turn(out_, row, [&] { emit_row(); });
      });
      coarsening.reveal_multiple(out_, block);
      out_.append(std::move(block));
    });
  }

 private:
  void emit_row() {
    const Dim count = passes_.length / passes_.run;
    for (int i = 0; i < runs_; ++i) {
      const Dim number = i * out_.threads() + out_.thread();
      const bool is_there = provably_at_most((i + 1) * out_.threads(), count);
      places_.push_back(is_there ? number : out_.bind(min(number, count - 1), count));
      present_.push_back(is_there ? Register() : out_.within(number, count));
    }
    for (size_t i = 0; i < passes_.body.size(); ++i) {
      const Instruction& statement = passes_.body[i];
      if (i + 1 == passes_.body.size() && passes_.works_in_place) out_.full_barrier();
      if (const std::optional<SharedLoop>& loop = passes_.loops[i]) {
        share(statement, *loop);
      } else if (any_of(statement, is_write)) {
        out_.when(out_.within(out_.thread(), 1), [&] { out_.emit(statement); });
      } else {
        out_.emit(statement);
      }
    }
  }

  Register identity(Register total, loops::ScalarOp op) {
    return out_.constant(loops::identity_of(op, total.dtype), total.dtype);
  }

  Block code_for(const Instruction& loop, int number) {
    const Dim first = places_[number] * passes_.run;
    Block block = jam(out_.kernel(), loop.body, loop.variable, first, passes_.run);
    Copy copy(out_);
    for (Instruction& instruction : block) instruction = copy.of(instruction);
    loops::walk(block, [&](Instruction& access) {
      if (access.buffer >= operand_count(passes_.kernel))
        access.index += number * passes_.run - first;
    });
    return block;
  }

  void share(const Instruction& statement, const SharedLoop& loop) {
    std::vector<Register> before;
    for (const auto& [total, op] : loop.totals) {
      before.push_back(out_.read(total));
      out_.assign(total, identity(total, op));
    }
    // The first loop has no branches, which would make each load wait for the one before. A run
    // that is not there takes the row's last again, and then forgets what that has added.
    const bool forgets = !std::exchange(has_loaded_, true) && &statement != &passes_.body.back();
    for (int i = 0; i < runs_; ++i) {
      if (!present_[i].defined()) {
        out_.append(code_for(statement, i));
      } else if (!forgets) {
        out_.when(present_[i], [&] { out_.append(code_for(statement, i)); });
      } else {
        std::vector<std::pair<Register, Register>> earlier;
        for (const auto& [total, op] : loop.totals) earlier.emplace_back(total, out_.read(total));
        out_.append(code_for(statement, i));
        for (const auto& [total, old] : earlier)
          out_.assign(total, out_.select(present_[i], out_.read(total), old));
      }
    }
    for (size_t i = 0; i < before.size(); ++i) {
      const auto& [total, op] = loop.totals[i];
      out_.assign(total, out_.apply(op, {before[i], out_.reduce_group(op, out_.read(total))}));
    }
  }

  const Rows& rows_;
  const Passes& passes_;
  int runs_;
  GroupEmitter out_;
  // For each of the thread's runs: its place in the row, and whether it is there, unless it must
  // be.
  std::vector<Dim> places_;
  std::vector<Register> present_;
  bool has_loaded_ = false;
};

}  // namespace

void offer_held_rows(Methods& methods, const Rows& rows, const Gpu& gpu) {
  const Passes passes(rows);
  const Coarsening coarsening =
      passes.suits ? Coarsening::of(passes.length, passes.run) : Coarsening();
  if (coarsening.factor == 1) return;
  const Dim count = passes.length / passes.run;
  const int most = std::min(kMostThreads, gpu.most_threads),
            fewest = std::min(gpu.subgroup_threads, most);
  // Where the length is not known, a few sizes must do for all.
  const int growth = count.is_static() ? 2 : 4;
  for (int threads = fewest; threads <= most; threads *= growth) {
    const int runs =
        count.is_static()
            ? static_cast<int>(std::min<int64_t>(ceil_div(count, threads).value(), kMostRuns))
            : kMostRuns;
    offer(methods, "a workgroup for each row, which it holds in registers",
          {coarsening.condition(), count + 1 - std::max<int64_t>(fewest / 2, 1),
           threads * runs + 1 - count},
          [&](loops::Method& method) {
            method.dispatches.push_back(Holder(rows, passes, threads, runs).emit(coarsening));
          });
  }
}

}  // namespace plait::codegen::gpu
