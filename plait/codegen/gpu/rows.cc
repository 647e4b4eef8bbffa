// What the methods for any kernel have in common: its rows, its loops that can be shared, and its
// scratch.
#include <algorithm>
#include <ranges>

#include "plait/codegen/atomics.h"
#include "plait/codegen/folding.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using Role = loops::Buffer::Role;

bool is_plain_loop(const Instruction& loop) {
  return is_loop(loop) && loop.step == 1 && loop.operands.empty();
}
bool is_parallel(const Instruction& loop) { return is_plain_loop(loop) && loop.parallel; }

bool loads_output(const loops::Kernel& kernel, const Instruction& instruction) {
  return any_of(instruction, [&](const Instruction& load) {
    return load.opcode == Opcode::kLoad && kernel.buffers[load.buffer].role == Role::kOutput;
  });
}

// Whether every thread may run it for itself, as far as its effects go.
bool is_harmless(const loops::Kernel& kernel, const Instruction& instruction) {
  return !has_loop(instruction) && !any_of(instruction, [&](const Instruction& effect) {
    if (is_write(effect)) return kernel.buffers[effect.buffer].role != Role::kPrivate;
    return effect.opcode == Opcode::kReport && effect.report == loops::Report::kAlways;
  });
}

// Nor may it load what another thread stores by then. What a user's loop does there is a race.
bool may_repeat(const loops::Kernel& kernel, const Instruction& instruction) {
  return is_harmless(kernel, instruction) &&
         (kernel.handwritten || !loads_output(kernel, instruction));
}

bool has_repeatable_prologue(const loops::Kernel& kernel) {
  return !kernel.body.empty() && is_parallel(kernel.body.back()) &&
         std::all_of(
             kernel.body.begin(), kernel.body.end() - 1, [&](const Instruction& instruction) {
               return is_harmless(kernel, instruction) && !loads_output(kernel, instruction);
             });
}

bool may_stop(const Instruction& instruction) {
  return has_loop(instruction) ||
         (instruction.opcode == Opcode::kReport && instruction.report == loops::Report::kFatal);
}

Nest nest_of(const loops::Kernel& kernel) {
  if (!has_repeatable_prologue(kernel)) return Nest(kernel.body);
  return {kernel.body.back(), is_parallel,
          [&](const Instruction& instruction) { return may_repeat(kernel, instruction); }};
}

}  // namespace

Rows::Rows(const loops::Kernel& kernel) : kernel(kernel), nest(nest_of(kernel)) {
  if (nest.innermost() != nullptr) prologue.assign(kernel.body.begin(), kernel.body.end() - 1);
}

std::optional<SharedLoop> as_shared(const loops::Kernel& kernel, const Instruction& loop) {
  if (!is_plain_loop(loop) || (!loop.parallel && has_effect(loop))) return std::nullopt;
  std::vector<std::pair<Register, loops::ScalarOp>> totals;
  const std::vector<const Instruction*> uses = uses_of_outer_locals(loop);
  for (const Instruction* use : uses) {
    const Register local = use->operands[0];
    const auto conflicts = [&](const Instruction* other) {
      return other->operands[0].id == local.id &&
             (other->opcode != use->opcode || other->op != use->op);
    };
    if ((use->opcode != Opcode::kRead && use->opcode != Opcode::kAccumulate) ||
        std::ranges::any_of(uses, conflicts))
      return std::nullopt;
    const auto is_same = [&](const auto& total) { return total.first.id == local.id; };
    if (use->opcode == Opcode::kAccumulate && std::ranges::none_of(totals, is_same))
      totals.emplace_back(local, use->op);
  }
  // A serial loop that ends a reduction's is part of it, if it too only accumulates.
  const auto takes = [&](const Instruction& inner) {
    return loop.parallel ? is_parallel(inner) : as_shared(kernel, inner).has_value();
  };
  const auto repeats = [&](const Instruction& instruction) {
    return may_repeat(kernel, instruction) && !any_of(instruction, [&](const Instruction& change) {
             return change.opcode == Opcode::kAccumulate;
           });
  };
  return SharedLoop{{loop, takes, repeats}, std::move(totals)};
}

Coarsening Coarsening::of(const Dim& count, int factor) {
  if (count % factor == 0) return {factor};
  const std::vector<Dim> sizes = count.symbols();
  for (const Dim& size : std::views::reverse(sizes)) {
    if (count.substitute(size, size * factor) % factor == 0) return {factor, size};
  }
  return {};
}

void Coarsening::reveal_multiple(GroupEmitter& out, Block& block) const {
  if (multiple) substitute(block, *multiple, out.size(*multiple / factor) * factor);
}

Scratch::Scratch(const loops::Kernel& kernel, Role role, const Gpu& gpu)
    : kernel_(kernel), role_(role) {
  constexpr int64_t kMostPrivateBytes = 1024;
  int64_t room = role == Role::kGroup     ? gpu.group_bytes / 2
                 : role == Role::kPrivate ? kMostPrivateBytes
                                          : 0;
  for (int i = operand_count(kernel); i < std::ssize(kernel.buffers); ++i) {
    const loops::Buffer& buffer = kernel.buffers[i];
    const Dim bytes = buffer.elements * std::max(buffer.dtype.bytes(), 4);
    if (bytes.is_static() && bytes <= room) {
      room -= bytes.value();
    } else {
      temporaries_[i] = -1;
      bytes_ += bytes;
    }
  }
}

void Scratch::add_temporaries(loops::Method& method, const Dim& workers) {
  workers_ = workers;
  for (auto& [buffer, position] : temporaries_) {
    const loops::Buffer& own = kernel_.buffers[buffer];
    position = add_temporary(method, kernel_, workers * own.elements * own.dtype.bytes());
  }
}

void Scratch::declare(GroupEmitter& out) const {
  for (int i = operand_count(kernel_); i < std::ssize(kernel_.buffers); ++i) {
    const loops::Buffer& own = kernel_.buffers[i];
    if (const auto temporary = temporaries_.find(i); temporary != temporaries_.end()) {
      out.output(temporary->second, own.dtype, workers_ * own.elements);
    } else {
      add_buffer(out.kernel(), {role_, own.dtype, own.elements});
    }
  }
}

void Scratch::place(Block& block, const Dim& worker, bool interleaved) const {
  loops::walk(block, [&](Instruction& access) {
    if (!temporaries_.contains(access.buffer)) return;
    access.index = interleaved ? access.index * workers_ + worker
                               : worker * kernel_.buffers[access.buffer].elements + access.index;
  });
}

std::optional<loops::Kernel> split_prologue(loops::Kernel& kernel) {
  if (!kernel.handwritten || parallel_nest(kernel) == nullptr || has_repeatable_prologue(kernel))
    return std::nullopt;
  // Only given buffers outlast a dispatch.
  const auto is_own = [&](const Instruction& access) {
    return access.buffer >= operand_count(kernel);
  };
  if (std::any_of(kernel.body.begin(), kernel.body.end() - 1,
                  [&](const Instruction& instruction) { return any_of(instruction, is_own); }) &&
      any_of(kernel.body.back(), is_own))
    return std::nullopt;

  const int found = operand_count(kernel);
  loops::walk(kernel,
              [&](Instruction& access) { access.buffer += access.buffer >= found ? 1 : 0; });
  kernel.buffers.insert(kernel.buffers.begin() + found, {Role::kInput, DType::kUInt64, 0});
  Block prologue = std::move(kernel.body);
  Instruction nest = std::move(prologue.back());
  prologue.pop_back();

  loops::BlockEmitter out(kernel);
  int64_t words = 1;
  std::vector<const Instruction*> kept;
  Block loop = out.collect([&] {
    // Word 0 tells whether the prologue ran to its end. If not, the launch has been stopped, so
    // this report is not made.
    if (any_within(prologue, may_stop)) {
      const Register ended = out.cast(out.load(found, 0), DType::kBool);
      out.report(loops::Report::kFatal, 0, {}, out.apply(loops::ScalarOp::kNot, {ended}));
    }
    for (const Instruction& instruction : prologue) {
      const Register result = instruction.result;
      if (instruction.opcode == Opcode::kConstant || instruction.opcode == Opcode::kIndex ||
          instruction.opcode == Opcode::kBind) {
        out.emit(instruction);
      } else if (result.defined()) {
        kept.push_back(&instruction);
        const Register value = from_word(out, out.load(found, words++), result.dtype);
        if (instruction.opcode != Opcode::kLocal) define_as(out, result, value);
        if (instruction.opcode == Opcode::kLocal)
          out.emit({.opcode = Opcode::kLocal, .result = result, .operands = {value}});
      }
    }
    out.emit(std::move(nest));
  });
  remove_dead_code(loop);
  std::set<int64_t> needed;
  loops::walk(loop, [&](const Instruction& load) {
    if (load.buffer == found && load.index != 0) needed.insert(load.index.value());
  });
  Block first = out.collect([&] {
    out.store(found, 0, out.constant(0, DType::kUInt64));
    for (const Instruction& instruction : prologue) out.emit(instruction);
    for (const int64_t word : needed) {
      const Instruction& maker = *kept[word - 1];
      out.store(
          found, word,
          to_word(out, maker.opcode == Opcode::kLocal ? out.read(maker.result) : maker.result));
    }
    out.store(found, 0, out.constant(1, DType::kUInt64));
  });
  kernel.buffers[found].elements = words;
  loops::Kernel once = kernel;
  once.buffers[found].role = Role::kOutput;
  once.body = std::move(first);
  kernel.body = std::move(loop);
  return once;
}

}  // namespace plait::codegen::gpu
