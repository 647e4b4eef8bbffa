// Lays out the words of a loop: an interior, which is for vectors, and the edges on either side.
#include <utility>

#include "plait/codegen/bits/slicer.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;
using Loops = std::span<const Instruction* const>;

constexpr int64_t kTileWords = 1024;  // So that one long row is many tasks.
constexpr int64_t kFewWords = 2;      // A row of no more is all edge.

// Emits what stands for one loop.
class Layout {
 public:
  Layout(loops::Kernel& kernel, const Subject& subject, Loops around)
      : kernel_(kernel),
        subject_(subject),
        loop_(subject.loop),
        out_(kernel),
        usual_(loop_, around, {}) {
    folded_ =
        fold_tests(kernel, loop_.body, subject.outer,
                   [&](const Instruction& test, auto inner) { return usual_.assume(test, inner); });
    phase_ = find_phase();
    words_ = ceil_div(loop_.end + phase_, kLanes);
    most_words_ = ceil_div(loop_.end + (phase_.is_static() ? phase_ : Dim(kLanes - 1)), kLanes);
  }

  // Gives nothing if it turns out that the interior has to go piece by piece, and was not told to.
  std::optional<Block> emit(bool by_pieces) {
    if (is_all_edge(loop_)) {
      words_.is_static() && phase_.is_static() ? emit_each(0, words_.value())
                                               : emit_edges(0, words_);
      return out_.finish();
    }
    const Dim tile = provably_at_most(most_words_, kTileWords)
                         ? Dim(0)
                         : out_.variable(ceil_div(most_words_, kTileWords));
    const Dim from = tile * kTileWords, to = min(words_, from + kTileWords);
    if (!by_pieces && !emit_words(from, to, {})) return std::nullopt;
    Block body = by_pieces ? emit_pieces(from, to) : out_.finish();
    if (tile.is_static()) return body;
    Block block;
    block.push_back({.opcode = Opcode::kFor,
                     .variable = tile,
                     .end = tile.atom()->left,
                     .parallel = loop_.parallel,
                     .around_lanes = true,
                     .body = std::move(body)});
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
          if (!holds_any(lane % kLanes, inner)) phase = lane % kLanes;
        }
      });
    }
    return phase.value_or(0);
  }

  Block edge(const Dim& word) {
    Nest out(kernel_);
    Turns turns{out, loop_.variable, word * kLanes - phase_};
    Number live = phase_ == 0 ? out.word(~uint32_t{0}) : lanes_from(out.number(-turns.first));
    if ((loop_.end + phase_) % kLanes != 0)
      live = live & !lanes_from(out.number(loop_.end - turns.first));
    Slicer(subject_, turns, live).slice(loop_.body);
    return out.finish();
  }

  void emit_edges(const Dim& begin, const Dim& end) {
    const Dim word = out_.variable(max(most_words_, 2));
    out_.emit({.opcode = Opcode::kFor,
               .variable = word,
               .begin = begin,
               .end = end,
               .compact = true,
               .body = edge(word)});
  }

  // A copy for each word, in which the tests of indices are constants.
  void emit_each(int64_t begin, int64_t end) {
    for (int64_t word = begin; word < end; ++word)
      emit_branch(out_.constant(true, DType::kBool), edge(word));
  }

  // Even if it is always taken, it is a scope, and no task is cut from a loop in it.
  void emit_branch(Register condition, Block body) {
    out_.emit({.opcode = Opcode::kIf, .operands = {condition}, .body = std::move(body)});
  }

  // For a row whose interior is usually the same known words. Gives false if it is not such a row.
  bool emit_fixed(const Turns& turns, Instruction& interior) {
    constexpr int64_t kShortRow = 128;  // In a longer one, the edges are not worth more code.
    Dim begin = 0, end = loop_.end;
    for (const Dim& lower : usual_.limits().lower) begin = max(begin, lower);
    for (const Dim& upper : usual_.limits().upper) end = min(end, upper);
    if (!phase_.is_static() || !interior.end.is_static() || !begin.is_static() || !end.is_static())
      return false;
    const int64_t words = words_.value(), low = ceil_div(begin + phase_, kLanes).value(),
                  high = ((end + phase_) / kLanes).value();
    if (low > high || low + words - high > 2 * kFewWords) return false;
    const Number usual = (turns.begin < (begin + 1).value()) & !(turns.end < end.value());
    if (out_.constant_in(usual.reg) != 1U && words > kShortRow) return false;
    interior.begin = low;
    interior.end = high;
    emit_branch(usual.reg, out_.collect([&] {
      emit_each(0, low);
      out_.emit(std::move(interior));
      emit_each(high, words);
    }));
    out_.when((!usual).reg, [&] { emit_edges(0, words); });
    return true;
  }

  // Each turn of a loop takes an interior, and the edge before it.
  Block emit_pieces(const Dim& from, const Dim& to) {
    loops::BlockEmitter outer(kernel_);
    return outer.collect([&] {
      const Register next = outer.local(outer.index(from));
      const Register running =
          outer.local(outer.apply(kLess, {outer.index(from), outer.index(to)}));
      emit_words(out_.bind(out_.read(next), max(most_words_, 2)), to, next);
      out_.assign(running, (out_.number(out_.read(next)) < out_.number(to)).reg);
      outer.emit({.opcode = Opcode::kWhile, .operands = {running}, .body = out_.finish()});
    });
  }

  // Given the local `next`, it may stop short, and leaves there the word to go on from. Otherwise
  // it gives false if it would have to.
  bool emit_words(const Dim& from, Dim to, Register next) {
    const Dim word = out_.variable(max(most_words_, 2));
    Turns turns{out_,    loop_.variable,      word * kLanes - phase_,
                &usual_, out_.number(Dim(0)), out_.number(loop_.end)};
    turns.probe = min((from + 1) * kLanes + kLanes / 2 - phase_, loop_.end - 1);
    Instruction interior = {
        .opcode = Opcode::kFor, .variable = word, .begin = from, .end = to, .in_words = true};
    interior.body = out_.collect(
        [&] { Slicer(subject_, turns, out_.word(~uint32_t{0})).slice(folded_); }, word);
    for (const Dim& lower : usual_.limits().lower) turns.restrict_to(out_.number(lower), turns.end);
    for (const Dim& upper : usual_.limits().upper)
      turns.restrict_to(turns.begin, out_.number(upper));
    for (const Dim& slack : usual_.limits().provided) turns.require(!(out_.number(slack) < 0));
    if (turns.is_bent && !next.defined()) return false;
    // The turns of a serial loop that is sliced are independent too, but for its totals.
    interior.parallel = loop_.parallel || has_effect(interior);
    if (!next.defined() && !turns.restricted && phase_ == 0 && loop_.end % kLanes == 0 &&
        interior.parallel == loop_.parallel) {
      out_.emit(std::move(interior));
      return true;
    }

    if (!next.defined() && emit_fixed(turns, interior)) return true;

    const Number first = out_.number(from), phase = out_.number(phase_);
    const Number begin = apply(kMin, turns.begin, out_.number(loop_.end));
    Number last = apply(kMax, out_.number(to), first);
    Number low = apply(kMin, apply(kMax, (begin + phase + (kLanes - 1)) >> 5, first), last);
    Number high = apply(kMin, apply(kMax, (apply(kMax, turns.end, 0) + phase) >> 5, low), last);
    if (next.defined()) {
      const Number reached = select(low < high, high, first + kFewWords);
      last = select(reached + kFewWords < last, reached, last);
      low = apply(kMin, low, last);
      high = apply(kMin, high, last);
      out_.assign(next, last.reg);
      interior.end = to = to - out_.bind((out_.number(to) - last).reg, kTileWords + 1);
    }
    interior.begin += out_.bind((low - first).reg, kTileWords + 1);
    interior.end -= out_.bind((last - high).reg, kTileWords + 1);
    // One copy of the code serves both edges, and the order of the turns is kept.
    const Dim side = out_.variable(2);
    Block body = out_.collect(
        [&] {
          emit_edges(from + side * (interior.end - from),
                     interior.begin + side * (to - interior.begin));
          out_.when(equal(out_.number(side), 0).reg, [&] { out_.emit(std::move(interior)); });
        },
        side);
    out_.emit({.opcode = Opcode::kFor,
               .variable = side,
               .end = 2,
               .around_lanes = true,
               .body = std::move(body)});
    return true;
  }

  loops::Kernel& kernel_;
  const Subject& subject_;
  const Instruction& loop_;
  Nest out_;
  Interior usual_;
  Block folded_;  // The body, where its tests have their usual outcomes.
  Dim phase_, words_, most_words_;
};

}  // namespace

bool is_all_edge(const Instruction& loop) { return provably_at_most(loop.end, kFewWords * kLanes); }

Block lay_out(loops::Kernel& kernel, const Subject& subject, Loops around) {
  std::optional<Block> block = Layout(kernel, subject, around).emit(false);
  if (!block) block = Layout(kernel, subject, around).emit(true);
  remove_dead_code(*block);
  return *std::move(block);
}

}  // namespace plait::codegen::bits
