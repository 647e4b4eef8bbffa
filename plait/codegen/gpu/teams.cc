// Several threads for each row. All of them run the row's straight code, and one makes its stores.
// They share the turns of its loops, and then combine what they have accumulated.
//
// With few rows, a row is also *split* into parts, which different workgroups take. Those cannot
// wait for each other, so each loop is then a dispatch. It leaves its totals by part in a
// temporary, from which the later dispatches combine them.
#include "plait/codegen/gpu/teams.h"

#include <algorithm>
#include <set>

#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using Role = loops::Buffer::Role;

// A thread's own sum has at most about as many blocks as a block has terms.
constexpr int64_t kTermsInBlock = 64, kMostTerms = kTermsInBlock * kTermsInBlock;
constexpr int64_t kMostParts = 4096;

// What a row does, as far as teams care.
struct Survey {
  explicit Survey(const Rows& rows) : kernel(rows.kernel) {
    const Block& body = rows.nest.body();
    suits = rows.nest.is_exact() && !any_within(kernel.body, [&](const Instruction& instruction) {
              // A thread that stops, or that never does, must not be waited for.
              return instruction.opcode == Opcode::kReport ||
                     instruction.opcode == Opcode::kAtomic ||
                     (kernel.handwritten && is_open_ended(instruction)) ||
                     (instruction.buffer >= 0 &&
                      kernel.buffers[instruction.buffer].role == Role::kPrivate);
            });
    for (const Instruction& statement : body) {
      std::optional<SharedLoop>& loop = loops.emplace_back(as_shared(kernel, statement));
      if (loop && !provably_at_most(loop->nest.typical_turns(), 4)) {
        add(statement, *loop);
        continue;
      }
      loop.reset();
      if (has_loop(statement) && !provably_at_most(work_of(kernel, {statement}), 256))
        suits = false;
      // Each dispatch runs this again, so it must find what it did the first time.
      splits = splits && !any_of(statement, [&](const Instruction& access) {
                 return access.buffer >= 0 && kernel.buffers[access.buffer].role != Role::kInput &&
                        (&statement != &body.back() || !is_write(access));
               });
    }
    suits = suits && length != 0;
  }

  void add(const Instruction& statement, const SharedLoop& loop) {
    length = max(length, loop.nest.typical_turns());
    splits = splits && loop.nest.is_exact();
    const Dim& variable = loop.nest.innermost()->variable;
    loops::walk(statement.body, [&](const Instruction& access) {
      if (!is_access(access) || !is_given(kernel.buffers[access.buffer]) ||
          !access.index.contains(variable))
        return;
      const std::optional<Shape> stride = affine_strides(access.index, {variable});
      lengthwise +=
          !stride || (stride->front().is_static() && std::abs(stride->front().value()) <= 2) ? 1
                                                                                             : -1;
    });
  }

  const loops::Kernel& kernel;
  std::vector<std::optional<SharedLoop>> loops;  // By statement.
  bool suits = false, splits = true;
  Dim length;          // Of the longest loop.
  int lengthwise = 0;  // Above 0 if neighbouring turns mostly touch neighbouring elements.
};

// The statements that write a buffer which another statement touches too.
std::vector<bool> find_conflicts(const Block& body) {
  std::map<int, std::set<size_t>> users;
  for (size_t i = 0; i < body.size(); ++i) {
    any_of(body[i],
           [&](const Instruction& access) { return users[access.buffer].insert(i), false; });
  }
  std::vector<bool> conflicts;
  for (const Instruction& statement : body) {
    conflicts.push_back(any_of(statement, [&](const Instruction& access) {
      return is_write(access) && users[access.buffer].size() > 1;
    }));
  }
  return conflicts;
}

class Team {
 public:
  // With a `size` of 1, a workgroup's threads take a row or a part each.
  Team(loops::Method& method, const Rows& rows, const Survey& survey, const Gpu& gpu, int size,
       const Dim& parts)
      : method_(method),
        rows_(rows),
        survey_(survey),
        gpu_(gpu),
        body_(rows.nest.body()),
        size_(size),
        is_split_(parts != 1),
        parts_(parts),
        count_(rows.nest.counts().numel()),
        scratch_(rows.kernel, is_split_ ? Role::kOutput : Role::kGroup, gpu) {}

  void add_dispatches() {
    scratch_.add_temporaries(method_, count_);
    for (size_t i = 0; is_split_ && i < body_.size(); ++i) {
      if (survey_.loops[i]) add_dispatch(i);
    }
    if (!is_split_ || !survey_.loops.back()) add_dispatch(body_.size());
  }

 private:
  // If the row is split, it runs only the loop at `phase`, or with none there, the row's stores.
  void add_dispatch(size_t phase) {
    const int plain = threads_apart(gpu_, 64);
    GroupEmitter out(rows_.kernel, size_ > 1 ? size_ : plain);
    out_ = &out;
    scratch_.declare(out);
    parts_here_ = parts_.is_static() ? parts_ : out.size(parts_);
    const Dim parts = phase < body_.size() ? parts_here_ : Dim(1);
    const Dim teams = count_ * parts;
    const Dim group = out.groups(size_ > 1 ? teams : ceil_div(teams, plain));
    member_ = size_ > 1 ? out.thread() : Dim(0);
    method_.dispatches.push_back(out.finish([&] {
      const Dim team = size_ > 1 ? group : group * plain + out.thread();
      const auto emit = [&] {
        const Dim number = out.bind(team, teams);
        part_ = parts == 1 ? Dim(0) : out.bind(number / count_, parts);
        row_ = out.bind(number - part_ * count_, count_);
        emit_row(phase);
      };
      size_ > 1 ? emit() : out.when(out.within(team, teams), emit);
    }));
  }

  void emit_row(size_t phase) {
    GroupEmitter& out = *out_;
    const std::vector<bool> conflicts = find_conflicts(body_);
    Block block = out.collect([&] {
      out.append(rows_.prologue);
      rows_.nest.emit_turn(out, row_, [&] {
        for (size_t i = 0; i < body_.size() && i <= phase; ++i) {
          const bool waits = conflicts[i] && !is_split_;
          if (waits && i > 0 && !conflicts[i - 1]) out.full_barrier();
          if (!survey_.loops[i]) {
            emit_straight(body_[i]);
          } else if (i < phase && is_split_) {
            combine_parts(i);
          } else {
            share(i);
          }
          if (waits && i + 1 < body_.size()) out.full_barrier();
        }
      });
    });
    scratch_.place(block, row_, false);
    out.append(std::move(block));
  }

  void emit_straight(Instruction statement) {
    Block block{std::move(statement)};
    if (size_ > 1 && any_within(block, is_write)) {
      const Register is_first = out_->within(member_, 1);
      const std::function<void(Block&)> guard = [&](Block& inner) {
        for (Instruction& instruction : inner) {
          guard(instruction.body);
          if (is_write(instruction))
            instruction = {.opcode = Opcode::kIf, .operands = {is_first}, .body = {instruction}};
        }
      };
      guard(block);
    }
    out_->append(std::move(block));
  }

  Register identity(const std::pair<Register, loops::ScalarOp>& total) const {
    return out_->constant(loops::identity_of(total.second, total.first.dtype), total.first.dtype);
  }

  // An access of the totals by part that the statement at `position` leaves.
  Instruction access_of_totals(size_t position, Register total, const Dim& part, bool stores) {
    const DType dtype = total.dtype.bytes() == 8 ? DType::kUInt64 : DType::kUInt32;
    const auto [entry, added] = temporaries_.try_emplace({position, total.id});
    if (added)
      entry->second = add_temporary(method_, rows_.kernel, count_ * parts_ * dtype.bytes());
    const Dim elements = count_ * parts_here_;
    const int buffer = stores ? out_->output(entry->second, dtype, elements)
                              : out_->input(entry->second, dtype, elements);
    return {.opcode = stores ? Opcode::kStore : Opcode::kLoad,
            .result = stores ? Register() : out_->new_register(dtype),
            .buffer = buffer,
            .index = size_ > 1 ? row_ * parts_here_ + part : part * count_ + row_};
  }

  // This thread's share of the turns. It adds floats in blocks, so that their error stays small.
  void take_turns(const Dim& begin, const Dim& end, const Dim& extent,
                  std::vector<std::pair<Register, loops::ScalarOp>> totals,
                  const std::function<void(const Dim&)>& turn) {
    GroupEmitter& out = *out_;
    std::erase_if(totals, [](const auto& total) {
      return total.second != loops::ScalarOp::kAdd || !total.first.dtype.is_float();
    });
    const int64_t block = kTermsInBlock * size_;
    if (totals.empty() || provably_at_most(extent, 4 * block))
      return out.loop(begin + member_, end, extent, size_, turn);
    out.loop(begin, end, extent, block, [&](const Dim& first) {
      std::vector<Register> earlier;
      for (const auto& total : totals) {
        earlier.push_back(out.read(total.first));
        out.assign(total.first, identity(total));
      }
      out.loop(first + member_, min(first + block, end), extent, size_, turn);
      for (size_t i = 0; i < totals.size(); ++i)
        out.accumulate(totals[i].second, totals[i].first, earlier[i]);
    });
  }

  void share(size_t position) {
    GroupEmitter& out = *out_;
    const auto& [nest, totals] = survey_.loops[position].value();
    std::vector<Register> before;
    for (const auto& total : totals) {
      before.push_back(out.read(total.first));
      out.assign(total.first, identity(total));
    }
    const Dim turns = nest.emit_turns(out);
    // Each part starts on a whole round of the team.
    const Dim each = is_split_ ? ceil_div(turns, parts_here_ * size_) * size_ : turns;
    take_turns(part_ * each, is_split_ ? min(turns, (part_ + 1) * each) : turns, turns, totals,
               [&](const Dim& turn) { nest.emit_turn(out, turn); });
    for (size_t i = 0; i < totals.size(); ++i) {
      const auto& [local, op] = totals[i];
      const Register sum = size_ > 1 ? out.reduce_group(op, out.read(local)) : out.read(local);
      if (!is_split_) {
        out.assign(local, out.apply(op, {before[i], sum}));
        continue;
      }
      Instruction store = access_of_totals(position, local, part_, true);
      store.operands = {to_word(out, sum, DType::integer(std::max(sum.dtype.bytes(), 4), false))};
      emit_straight(std::move(store));
    }
  }

  void combine_parts(size_t position) {
    GroupEmitter& out = *out_;
    for (const auto& total : survey_.loops[position].value().totals) {
      const auto& [local, op] = total;
      const Register own = out.local(identity(total));
      take_turns(0, parts_here_, parts_here_, {{own, op}}, [&](const Dim& part) {
        const Register word = out.emit(access_of_totals(position, local, part, false));
        out.accumulate(op, own, from_word(out, word, local.dtype));
      });
      out.accumulate(op, local, size_ > 1 ? out.reduce_group(op, out.read(own)) : out.read(own));
    }
  }

  loops::Method& method_;
  const Rows& rows_;
  const Survey& survey_;
  const Gpu& gpu_;
  const Block& body_;
  int size_;
  bool is_split_;
  Dim parts_, count_;
  Scratch scratch_;
  std::map<std::pair<size_t, int>, int> temporaries_;  // By statement and local.

  // Of the dispatch in hand.
  GroupEmitter* out_ = nullptr;
  Dim parts_here_, row_, part_, member_;
};

}  // namespace

Methods team_methods(const Rows& rows, const Gpu& gpu) {
  const Survey survey(rows);
  if (!survey.suits) return {};
  const Dim count = max(rows.nest.counts().numel(), 1);
  const Dim& length = survey.length;
  const int large = std::min(gpu.most_threads, 256), small = std::min(gpu.subgroup_threads, large);
  Methods methods;
  const auto add = [&](int size, const Dim& parts, std::string name, std::vector<Dim> conditions) {
    offer(methods, std::move(name), std::move(conditions), [&](loops::Method& method) {
      Team(method, rows, survey, gpu, size, parts).add_dispatches();
    });
  };
  // As many parts as keep the device busy, if each thread then has a few turns, and as keep sums
  // short.
  const auto add_split = [&](int size, std::vector<Dim> conditions) {
    const int64_t fewest_turns = gpu.emulated ? 256 : size == 1 ? 32 : 8;
    const Dim filling = min(min(gpu.busy_threads / (count * size), length / (fewest_turns * size)),
                            size == 1 ? 256 : 1024);
    const Dim parts = min(max(filling, ceil_div(length, kMostTerms * size)), kMostParts);
    conditions.push_back(parts - 1);
    if (survey.splits)
      add(size, parts,
          size == 1 ? "threads for parts of each row" : "workgroups for parts of each row",
          std::move(conditions));
  };
  if (gpu.emulated) {
    add_split(1, {});
    return methods;
  }
  // Along columns, neighbouring threads had better take neighbouring rows, if there are enough.
  const Dim few_rows = survey.lengthwise > 0 ? Dim(1) : small - count;
  if (survey.lengthwise > 0) offer_held_rows(methods, rows, gpu);
  add_split(large, {few_rows});
  if (survey.lengthwise <= 0) add_split(1, {});
  const Dim is_idle = gpu.busy_threads / 16 - count;
  const Dim wanted = survey.lengthwise > 0 ? Dim(1) : is_idle;
  add(large, 1, "a workgroup for each row",
      {wanted, max(length - 8 * large, min(length - large, gpu.busy_threads / small - count))});
  add(small, 1, "a small workgroup for each row", {wanted, length - small / 2});
  return methods;
}

}  // namespace plait::codegen::gpu
