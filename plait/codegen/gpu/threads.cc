// A thread for each row. Neighbouring threads take neighbouring rows, so their accesses coalesce.
//
// A workgroup takes a *chunk* of rows, in one or more rounds. Where the rows may be too many for a
// workgroup each, or only data tells how many, a fixed number of workgroups goes through the
// chunks.
#include <algorithm>
#include <climits>

#include "plait/codegen/atomics.h"
#include "plait/codegen/gpu/jam.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"
#include "plait/graph/region.h"

namespace plait::codegen::gpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

constexpr int64_t kScratchBytes = 64 << 20;  // For all threads together, unless one needs more.
constexpr int kUsualFactor = 4;

size_t count_instructions(const Block& block) {
  size_t count = 0;
  loops::walk(block, [&](const Instruction&) { ++count; });
  return count;
}

// Whether a thread may spin on an atomic, as for a lock. Threads that go in step would then keep
// the holder from going on. Plait's own such loops make exchanges, and never wait.
bool may_spin(const Block& body) {
  const auto fetches = [](const Instruction& one) {
    return one.opcode == Opcode::kAtomic && one.result.defined() && !one.exclusive;
  };
  return any_within(body, [&](const Instruction& loop) {
    return loop.opcode == Opcode::kWhile && any_within(loop.body, fetches) &&
           !any_within(loop.body, loops::is_exchange);
  });
}

// How many rows it takes for their accesses to become vectors, or whole words.
int useful_factor(const Rows& rows, const Gpu& gpu) {
  constexpr size_t kMostInstructions = 1024;
  const Instruction* loop = rows.nest.innermost();
  const Block& body = rows.nest.body();
  if (loop == nullptr || loop->begin != 0 || has_variable(loop->end) ||
      std::ssize(rows.kernel.buffers) > operand_count(rows.kernel) ||
      any_within(body, [](const Instruction& inner) { return is_open_ended(inner); }))
    return 1;
  // Where threads are emulated, a loop's turn costs much by itself, so rows should share it.
  const auto is_common = [](const Instruction& inner) {
    return is_loop(inner) && !is_short(inner) && inner.operands.empty() &&
           !has_variable(inner.begin) && !has_variable(inner.end);
  };
  int factor = gpu.emulated && std::ranges::any_of(body, is_common) ? 4 : 1;
  loops::walk(body, [&](const Instruction& access) {
    if (!is_access(access) || affine_strides(access.index, {loop->variable}) != Shape{1}) return;
    const DType dtype = (is_write(access) ? access.operands[0] : access.result).dtype;
    const int wanted = std::min(vector_elements(dtype), gpu.emulated ? kUsualFactor : INT_MAX);
    factor = std::max(factor, is_write(access) && dtype.shares_words() ? dtype.per_word() : wanted);
  });
  const auto fits = [&](int copies) {
    return copies * count_instructions(body) <= kMostInstructions;
  };
  return fits(factor) ? factor : !gpu.emulated && fits(kUsualFactor) ? kUsualFactor : 1;
}

class Threader {
 public:
  Threader(const Rows& rows, const Gpu& gpu, const Coarsening& coarsening)
      : rows_(rows),
        gpu_(gpu),
        coarsening_(coarsening),
        nest_(rows.nest),
        body_(nest_.body()),
        scratch_(rows.kernel, loops::Buffer::Role::kPrivate, gpu),
        out_(rows.kernel, choose_threads()) {}

  loops::Method run() {
    loops::Method method{.name = nest_.innermost() == nullptr ? "one thread"
                                 : coarsening_.factor == 1
                                     ? "a thread for each element"
                                     : cat("a thread for each ", coarsening_.factor, " elements")};
    if (coarsening_.factor > 1) coarsen(method);
    if (nest_.innermost() != nullptr) totals_ = find_totals(rows_.kernel, rows_.kernel.body.back());
    const Dim typical = nest_.typical_turns();
    rounds_ = computed_by_host(rounds_of(typical), most_rounds());
    Dim groups = ceil_div(typical, rounds_of(typical) * out_.threads());
    if (const std::optional<int64_t> most = most_groups();
        most && !(nest_.is_exact() && provably_at_most(groups, *most))) {
      stride_ = most;
      groups = nest_.is_exact() ? min(groups, *most) : Dim(*most);
    }
    // The code before an empty loop still has its say.
    if (any_within(rows_.prologue, [](const Instruction& instruction) {
          return instruction.opcode == Opcode::kReport || instruction.opcode == Opcode::kFault;
        }))
      groups = max(groups, 1);
    out_.groups(groups);
    scratch_.add_temporaries(method, groups * out_.threads());
    scratch_.declare(out_);
    method.dispatches.push_back(out_.finish([&] { emit_body(); }));
    return method;
  }

 private:
  int choose_threads() const {
    constexpr int kThreads = 128;
    if (may_spin(rows_.kernel.body)) return 1;
    const Dim turns = nest_.typical_turns();
    int threads = threads_apart(gpu_, kThreads);
    while (threads > 1 && nest_.is_exact() && provably_at_most(turns, threads / 2)) threads /= 2;
    while (threads > 1 && scratch_.bytes().is_static() &&
           scratch_.bytes() * threads > kScratchBytes)
      threads /= 2;
    return threads;
  }

  // Starting a thread is dear where it is emulated, and each that has totals ends in an atomic.
  int64_t most_rounds() const {
    if (nest_.innermost() == nullptr) return 1;
    return !totals_.empty()                    ? 1024
           : gpu_.emulated && nest_.is_exact() ? 256
           : gpu_.emulated                     ? 16
                                               : 1;
  }
  Dim rounds_of(const Dim& typical) const {
    return min(max(typical / gpu_.busy_threads, 1), most_rounds());
  }

  Dim computed_by_host(const Dim& value, int64_t most) {
    return value.is_static() ? value : max(min(out_.size(value), most), 1);
  }

  std::optional<int64_t> most_groups() const {
    constexpr int64_t kMostGroups = 1 << 15;
    const int64_t busy = std::max<int64_t>(gpu_.busy_threads / out_.threads(), 1);
    if (scratch_.bytes() != 0) {
      const auto each = static_cast<int64_t>(std::max(scratch_.bytes().estimate(), 1.0));
      return std::clamp<int64_t>(kScratchBytes / each / out_.threads(), 1, busy);
    }
    if (!nest_.is_exact()) return busy;
    return rows_.kernel.handwritten ? std::optional(kMostGroups) : std::nullopt;
  }

  // With few rows, more threads do more good. Where they are emulated, it is the time to compile
  // longer code that few rows do not repay, unless that spares them exchanges of words.
  int64_t too_few_to_coarsen() const {
    constexpr int64_t kFewRows = 1 << 14;
    if (!gpu_.emulated || any_within(body_, has_loop)) return gpu_.busy_threads;
    const auto shares_words = [](const Instruction& access) {
      return is_write(access) &&
             (access.operands[0].dtype.bytes() < 4 || access.operands[0].dtype.shares_words());
    };
    return any_within(body_, shares_words) ? 0 : kFewRows;
  }

  void coarsen(loops::Method& method) {
    const int factor = coarsening_.factor;
    Dim count = nest_.innermost()->end;
    method.conditions.push_back(nest_.typical_turns() - too_few_to_coarsen());
    if (coarsening_.multiple) method.conditions.push_back(coarsening_.condition());
    coarsening_.reveal_multiple(out_, body_);
    const Dim coarse = Dim::index("coarse", count / factor);
    body_ = jam(out_.kernel(), body_, nest_.innermost()->variable, coarse * factor, factor);
    nest_.coarsen(coarse, body_);
  }

  void emit_body() {
    Block block = out_.collect([&] {
      out_.append(rows_.prologue);
      const Dim turns = nest_.emit_turns(out_);
      const Dim& group = out_.kernel().task;
      Block work = out_.collect([&] {
        if (!stride_) return emit_chunk(group, turns);
        const Dim chunks = ceil_div(turns, rounds_ * out_.threads());
        out_.loop(group, chunks, chunks, *stride_,
                  [&](const Dim& chunk) { emit_chunk(chunk, turns); });
      });
      const std::vector<Register> locals = accumulate_in(out_, work, totals_);
      out_.append(std::move(work));
      for (size_t i = 0; i < totals_.size(); ++i) emit_total(totals_[i], out_.read(locals[i]));
    });
    scratch_.place(block, out_.kernel().task * out_.threads() + out_.thread(), !gpu_.emulated);
    out_.append(std::move(block));
  }

  void emit_chunk(const Dim& chunk, const Dim& turns) {
    const int threads = out_.threads();
    // As a variable, its range is known.
    const Dim first = out_.bind(chunk * rounds_ * threads, max(turns, 1));
    const auto emit_round = [&](const Dim& round) {
      const Dim row = first + round * threads + out_.thread();
      const auto emit_row = [&] {
        nest_.emit_turn(out_, out_.bind(row, turns), [&] { out_.append(body_); });
      };
      turns % threads == 0 && turns != 0 && turns.is_static()
          ? emit_row()
          : out_.when(out_.within(row, turns), emit_row);
    };
    if (rounds_ == 1) return emit_round(0);
    out_.loop(0, min(rounds_, ceil_div(turns - first, threads)), most_rounds(), 1, emit_round);
  }

  // One atomic serves a subgroup, and no thread waits for another.
  void emit_total(const Instruction& total, Register value) {
    if (value.dtype.bytes() != 4 || out_.threads() == 1) return emit_update(out_, total, value);
    const auto reduce = [&](loops::ScalarOp op, Register own) {
      return out_.emit({.opcode = Opcode::kReduceSubgroup,
                        .result = out_.new_register(own.dtype),
                        .operands = {own},
                        .op = op});
    };
    const Register thread = out_.cast(out_.index(out_.thread()), DType::kInt32);
    emit_update(
        out_, total, reduce(total.op, value),
        out_.apply(loops::ScalarOp::kEqual, {thread, reduce(loops::ScalarOp::kMin, thread)}));
  }

  const Rows& rows_;
  const Gpu& gpu_;
  Coarsening coarsening_;
  Nest nest_;
  Block body_;
  Scratch scratch_;
  GroupEmitter out_;
  std::vector<Instruction> totals_;
  Dim rounds_;
  std::optional<int64_t> stride_;  // From one of a workgroup's chunks to its next.
};

}  // namespace

Methods thread_methods(const Rows& rows, const Gpu& gpu) {
  Methods methods;
  const auto add = [&](int factor) {
    const Coarsening coarsening = Coarsening::of(rows.nest.innermost()->end, factor);
    if (coarsening.factor > 1 && !is_complete(methods))
      methods.push_back(Threader(rows, gpu, coarsening).run());
    return coarsening.factor > 1 && !coarsening.multiple;
  };
  if (const int factor = useful_factor(rows, gpu);
      factor > 1 && !add(factor) && factor > kUsualFactor && !gpu.emulated)
    add(kUsualFactor);
  if (!is_complete(methods)) methods.push_back(Threader(rows, gpu, {}).run());
  return methods;
}

}  // namespace plait::codegen::gpu
