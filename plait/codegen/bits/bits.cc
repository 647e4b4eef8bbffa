// Chooses the loops to slice, and lays out the words of each: an interior, for vectors, and edges.
#include "plait/codegen/bits/bits.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/bits/slicer.h"
#include "plait/codegen/dependence.h"
#include "plait/codegen/interior.h"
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

constexpr int64_t kTileWords = 1024;  // So that one long row is many tasks.
constexpr int64_t kFewWords = 4;      // A row of no more is all edge.

bool holds_bits(const Buffer& buffer) {
  return is_bit(buffer.dtype) && buffer.role <= Buffer::Role::kOutput;
}
bool writes(const Instruction& step) { return step.buffer >= 0 && step.opcode != Opcode::kLoad; }

Buffer in_words(const Buffer& buffer) {
  return {buffer.role, kWord, ceil_div(buffer.elements, kLanes)};
}

// Emits what stands for one loop.
class Layout {
 public:
  Layout(loops::Kernel& kernel, const Subject& subject, const Loops& around)
      : kernel_(kernel), subject_(subject), loop_(subject.loop), out_(kernel) {
    Interior interior(loop_, around, {});
    folded_ = fold_tests(
        kernel, loop_.body, subject.outer,
        [&](const Instruction& test, auto inner) { return interior.assume(test, inner); });
    limits_ = interior.limits();
    phase_ = find_phase();
    words_ = ceil_div(loop_.end + phase_, kLanes);
    most_words_ = ceil_div(loop_.end + (phase_.is_static() ? phase_ : Dim(kLanes - 1)), kLanes);
  }

  bool is_all_edge() const { return provably_at_most(most_words_, kFewWords); }

  Block emit() {
    if (is_all_edge()) {
      Block block;
      block.push_back(edge(0, words_));
      block.back().compact = true;
      return block;
    }
    if (provably_at_most(most_words_, kTileWords)) {
      emit_words(0, words_);
      return out_.finish();
    }
    const Dim tile = out_.variable(ceil_div(most_words_, kTileWords));
    emit_words(tile * kTileWords, min(words_, (tile + 1) * kTileWords));
    Block block;
    block.push_back({.opcode = Opcode::kFor,
                     .variable = tile,
                     .end = tile.atom()->left,
                     .parallel = loop_.parallel,
                     .around_lanes = true,
                     .body = out_.finish()});
    return block;
  }

 private:
  // The lane of turn 0, such that the words are those of the first store, or else the first load.
  Dim find_phase() const {
    const Names inner = variables_of(loop_);
    std::optional<Dim> phase;
    for (const bool stores : {true, false}) {
      loops::walk(folded_, [&](const Instruction& access) {
        if (phase || access.buffer < 0 || writes(access) != stores ||
            !holds_bits(subject_.buffers[access.buffer]))
          return;
        for (const Dim& lane :
             {access.index - loop_.variable, -1 - access.index - loop_.variable}) {
          const bool moves =
              access.index.contains(loop_.variable) && !lane.contains(loop_.variable);
          if (moves && !holds_any(lane % kLanes, inner)) phase = lane % kLanes;
        }
      });
    }
    return phase.value_or(0);
  }

  Instruction edge(const Dim& begin, const Dim& end) {
    const Dim word = out_.variable(max(most_words_, 2));
    Nest out(kernel_);
    Turns turns{out, loop_.variable, word * kLanes - phase_, false};
    Number live = phase_ == 0 ? out.word(~uint32_t{0}) : lanes_from(out.number(-turns.first));
    if ((loop_.end + phase_) % kLanes != 0)
      live = live & !lanes_from(out.number(loop_.end - turns.first));
    Slicer(subject_, turns, live).slice(loop_.body);
    return {
        .opcode = Opcode::kFor, .variable = word, .begin = begin, .end = end, .body = out.finish()};
  }

  void emit_words(const Dim& from, const Dim& to) {
    const Dim word = out_.variable(max(most_words_, 2));
    Turns turns{out_, loop_.variable,      word * kLanes - phase_,
                true, out_.number(Dim(0)), out_.number(loop_.end)};
    for (const Dim& lower : limits_.lower) turns.restrict_to(out_.number(lower), turns.end);
    for (const Dim& upper : limits_.upper) turns.restrict_to(turns.begin, out_.number(upper));
    for (const Dim& slack : limits_.provided) turns.require(!(out_.number(slack) < 0));
    Instruction interior = {.opcode = Opcode::kFor, .variable = word, .begin = from, .end = to};
    interior.body = out_.collect(
        [&] { Slicer(subject_, turns, out_.word(~uint32_t{0})).slice(folded_); }, word);
    // The turns of a serial loop that is sliced are independent too, but for its totals.
    interior.parallel = loop_.parallel || has_effect(interior);
    if (!turns.restricted && phase_ == 0 && loop_.end % kLanes == 0 &&
        interior.parallel == loop_.parallel) {
      out_.emit(std::move(interior));
      return;
    }

    const Number first = out_.number(from), last = apply(kMax, out_.number(to), first),
                 phase = out_.number(phase_);
    const Number begin = apply(kMin, turns.begin, out_.number(loop_.end));
    const Number low = apply(kMin, apply(kMax, (begin + phase + (kLanes - 1)) >> 5, first), last);
    const Number high =
        apply(kMin, apply(kMax, (apply(kMax, turns.end, 0) + phase) >> 5, low), last);
    interior.begin += out_.bind((low - first).reg, kTileWords + 1);
    interior.end -= out_.bind((last - high).reg, kTileWords + 1);
    // One copy of the code serves both edges, and the order of the turns is kept.
    const Dim side = out_.variable(2);
    Block body = out_.collect(
        [&] {
          Instruction edges = edge(from + side * (interior.end - from),
                                   interior.begin + side * (to - interior.begin));
          edges.compact = true;
          out_.emit(std::move(edges));
          out_.when(equal(out_.number(side), 0).reg, [&] { out_.emit(std::move(interior)); });
        },
        side);
    out_.emit({.opcode = Opcode::kFor,
               .variable = side,
               .end = 2,
               .around_lanes = true,
               .body = std::move(body)});
  }

  loops::Kernel& kernel_;
  const Subject& subject_;
  const Instruction& loop_;
  Nest out_;
  Block folded_;  // The body, where its tests have their usual outcomes.
  Interior::Limits limits_;
  Dim phase_, words_, most_words_;
};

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
      Layout layout(kernel_, subject, around_);
      Block block = layout.emit();
      remove_dead_code(block);
      replacements_.emplace_back(&loop, std::move(block));
      for (Instruction* outer : around_) outer->around_lanes |= !layout.is_all_edge();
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
  const bool demands =
      any_within(kernel.body, [](const loops::Instruction& loop) { return loop.in_words; });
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
