// Chooses the loops to slice, and checks that their turns may run side by side.
#include "plait/codegen/bits/bits.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/bits/slicer.h"
#include "plait/codegen/dependence.h"
#include "plait/codegen/packed/packed.h"
#include "plait/codegen/schedule.h"
#include "plait/core/error.h"
#include "plait/core/shape.h"

namespace plait::codegen {
namespace bits {
namespace {

using enum ScalarOp;
using loops::Buffer;
using Loops = std::vector<Instruction*>;

Buffer in_words(const Buffer& buffer) {
  return {buffer.role, kWord, ceil_div(buffer.elements, kLanes)};
}

class Pass {
 public:
  explicit Pass(loops::Kernel& kernel) : kernel_(kernel), buffers_(kernel.buffers) {}

  Slicing run() {
    Slicing result;
    result.obstacle = search(kernel_.body).value_or("");
    result.sliced = !replacements_.empty();
    for (auto& [loop, block] : replacements_) loop->body = std::move(block);
    splice(kernel_.body);
    return result;
  }

 private:
  bool touches_bits(const Instruction& step) const {
    return step.buffer >= 0 && holds_bits(buffers_[step.buffer]);
  }

  // An outer loop is tried first, so that the short ones within it are unrolled. Gives the obstacle
  // of some loop, which is empty if all were sliced, or nothing if there was none to try.
  std::optional<std::string> search(Block& block) {
    constexpr int64_t kFewTurns = 16;
    std::optional<std::string> obstacle;
    const auto touches = [&](const Instruction& step) { return touches_bits(step); };
    for (Instruction& instruction : block) {
      if (instruction.result.defined()) outer_[instruction.result.id] = &instruction;
      if (!any_within(instruction.body, touches)) continue;
      const bool is_window =
          !instruction.parallel && !around_.empty() && provably_at_most(instruction.end, kFewTurns);
      if (is_loop(instruction) && is_window) continue;
      std::optional<std::string> found =
          is_loop(instruction) ? search_from(instruction) : search(instruction.body);
      if (found && obstacle.value_or("").empty()) obstacle = std::move(found);
    }
    return obstacle;
  }

  std::string search_from(Instruction& loop) {
    const std::string misfit = misfit_of(loop),
                      obstacle = misfit.empty() ? try_to_slice(loop) : misfit;
    if (obstacle.empty()) return obstacle;
    around_.push_back(&loop);
    const std::optional<std::string> inner = search(loop.body);
    around_.pop_back();
    const bool is_outer = !misfit.empty() || any_within(loop.body, &Instruction::parallel);
    return inner && is_outer ? *inner : obstacle;
  }

  bool is_replaced(const Instruction& loop) const {
    return std::ranges::count(replacements_, &loop, &Replacement::first) > 0;
  }

  // Why it is not a loop along rows of bits, if it is not.
  std::string misfit_of(const Instruction& loop) const {
    const auto any_access = [&](const Block& block, const auto& test) {
      return any_within(block,
                        [&](const Instruction& step) { return touches_bits(step) && test(step); });
    };
    for (const bool stores : {true, false}) {
      const auto leaps = [&](const Instruction& access) {
        const Dim stride = affine_strides(access.index, {loop.variable}).value_or(Shape{0}).front();
        return writes(access) == stores && stride != 0 && stride != 1 && stride != -1;
      };
      if (any_access(loop.body, leaps))
        return cat("it ", stores ? "writes" : "reads",
                   " bits that are not next to each other in neighbouring turns");
    }
    const auto moves_with = [&](const Instruction& one, const Names& names) {
      return any_access(one.body,
                        [&](const Instruction& access) { return holds_any(access.index, names); });
    };
    const auto follows = [&](const Instruction& one) {
      return is_loop(one) && moves_with(one, {name_of(one.variable)});
    };
    // Its variable may reach the addresses through others, as a row's or a block's does too.
    if (follows(loop) || (moves_with(loop, variables_of(loop)) && !any_within(loop.body, follows)))
      return "";
    return "its turns do not move along an array of bits";
  }

  void require_independence(const Instruction& loop) const {
    if (!loop.operands.empty()) throw Obstacle{"it may break"};
    if (loop.begin != 0 || loop.step != 1 || loop.end != loop.variable.atom()->left)
      throw Obstacle{"it runs over a segment"};
    std::map<int, ScalarOp> totals;
    for (const Instruction* use : uses_of_outer_locals(loop)) {
      const ScalarOp op = use->opcode == Opcode::kAccumulate ? use->op : kSelect;
      if ((use->opcode != Opcode::kAccumulate && use->opcode != Opcode::kRead) ||
          totals.try_emplace(use->operands[0].id, op).first->second != op)
        throw Obstacle{"each of its turns needs a variable from the turn before"};
    }
    const Names inner = variables_of(loop);
    std::map<int, std::set<ScalarOp>> updates;  // By buffer. Any but a total counts as a selection.
    loops::walk(loop.body, [&](const Instruction& access) {
      const bool is_total = access.opcode == Opcode::kAtomic && !holds_any(access.index, inner);
      if (writes(access)) updates[access.buffer].insert(is_total ? access.op : kSelect);
    });
    for (const auto& [buffer, ops] : updates) {
      const auto count_in = [&](const Block& block) {
        int count = 0;
        loops::walk(block,
                    [&](const Instruction& access) { count += access.buffer == buffer ? 1 : 0; });
        return count;
      };
      if (buffers_[buffer].role == Buffer::Role::kPrivate) {
        if (count_in(loop.body) != count_in(kernel_.body))
          throw Obstacle{"its turns share a local array"};
      } else if (!loop.parallel && (ops.size() > 1 || ops.contains(kSelect)) &&
                 !turns_keep_apart(kernel_, loop, {loop.variable}, buffer)) {
        throw Obstacle{"its turns run in order, and may touch the same elements"};
      }
    }
  }

  // Loads do not count: a word's other bits are written back as they were.
  std::set<int> find_owned(Instruction& loop, Index variables) {
    std::vector<std::pair<Instruction*, int>> loads;
    Instruction& nest = around_.empty() ? loop : *around_.front();
    std::set<int> owned;
    loops::walk(nest.body, [&](Instruction& access) {
      if (touches_bits(access) && writes(access)) owned.insert(access.buffer);
      if (access.opcode == Opcode::kLoad)
        loads.emplace_back(&access, std::exchange(access.buffer, -1));
    });
    variables.push_back(loop.variable);
    std::erase_if(owned,
                  [&](int buffer) { return !turns_keep_apart(kernel_, nest, variables, buffer); });
    for (const auto& [load, buffer] : loads) load->buffer = buffer;
    return owned;
  }

  // Gives the obstacle, if there is one.
  std::string try_to_slice(Instruction& loop) {
    std::string obstacle;
    try {
      require_independence(loop);
      Subject subject{loop, outer_, buffers_, {}, {}};
      for (const Instruction* outer : around_) {
        if (outer->parallel) subject.parallel.push_back(outer->variable);
      }
      subject.owned = find_owned(loop, subject.parallel);
      for (Buffer& buffer : kernel_.buffers)
        buffer = holds_bits(buffer) ? in_words(buffer) : buffer;
      replacements_.emplace_back(&loop, lay_out(kernel_, subject, around_));
      for (Instruction* outer : around_) outer->around_lanes |= !is_all_edge(loop);
    } catch (const Obstacle& found) {
      obstacle = found.reason;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kValue) throw;
      obstacle = "its indices are too intricate";
    }
    kernel_.buffers = buffers_;
    return obstacle;
  }

  void splice(Block& block) {
    Block result;
    for (Instruction& instruction : block) {
      if (is_replaced(instruction)) {
        std::ranges::move(instruction.body, std::back_inserter(result));
      } else {
        splice(instruction.body);
        result.push_back(std::move(instruction));
      }
    }
    block = std::move(result);
  }

  using Replacement = std::pair<Instruction*, Block>;

  loops::Kernel& kernel_;
  const std::vector<Buffer> buffers_;
  Definitions outer_;
  Loops around_;
  std::vector<Replacement> replacements_;
};

int count_short_loops(const loops::Kernel& kernel) {
  int count = 0;
  loops::walk(kernel.body, [&](const Instruction& loop) {
    count += is_loop(loop) && provably_at_most(loop.end, kLanes - 1) ? 1 : 0;
  });
  return count;
}

// Scheduling takes the accesses of a buffer to count in one unit.
void settle_buffers(loops::Kernel& kernel) {
  std::set<int> by_words, by_bits;
  loops::walk(kernel, [&](const Instruction& access) {
    if (access.buffer < 0 || !holds_bits(kernel.buffers[access.buffer])) return;
    const DType dtype = (access.opcode == Opcode::kLoad ? access.result : access.operands[0]).dtype;
    (dtype == kWord ? by_words : by_bits).insert(access.buffer);
  });
  bool mixed = false;
  for (const int position : by_words) {
    Buffer& buffer = kernel.buffers[position];
    if (!by_bits.contains(position)) {
      buffer = in_words(buffer);
    } else {
      mixed = mixed || kernel.handwritten || buffer.role != Buffer::Role::kInput;
    }
  }
  if (mixed) expand_words(kernel);
}

}  // namespace
}  // namespace bits

std::string Slicing::outcome() const {
  if (obstacle.empty()) return sliced ? "in whole words" : "";
  return cat(sliced ? "partly in whole words, and bit by bit where " : "bit by bit because ",
             obstacle);
}

Slicing slice_bits(loops::Kernel& kernel) {
  const bool demands = any_within(kernel.body, [](const loops::Instruction& loop) {
    return loop.in_words && has_effect(loop);
  });
  Slicing result;
  if (std::ranges::any_of(kernel.buffers, bits::holds_bits)) {
    loops::Kernel copy = kernel;
    reshape_loops(copy);
    // Splitting a loop by a small divisor would leave most of each word idle.
    if (bits::count_short_loops(copy) > bits::count_short_loops(kernel)) copy = kernel;
    result = bits::Pass(copy).run();
    if (result.sliced) {
      bits::settle_buffers(copy);
      kernel = std::move(copy);
    }
  }
  if (demands && !result.sliced && result.obstacle.empty())
    result.obstacle = "it touches no 1-bit element";
  result.demanded = demands && !result.obstacle.empty();
  return result;
}

}  // namespace plait::codegen
