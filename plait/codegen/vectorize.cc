// Chooses which loop of each nest runs in lanes, by building each candidate and estimating its
// cost.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/codegen/widen.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// What a loop's body does, as far as it bears on running it in lanes.
struct Survey {
  explicit Survey(const Instruction& loop) : totals(uses_of_outer_locals(loop)) {
    const Variation variation(loop);
    possible = !variation.bounds_vary();
    for (const Instruction* use : totals) possible = possible && use->opcode == Opcode::kAccumulate;
    loops::walk(loop.body, [&](const Instruction& instruction) {
      const Opcode opcode = instruction.opcode;
      // Lanes would share a worker's scratch.
      if (opcode == Opcode::kStore &&
          (!loop.parallel || !instruction.index.contains(loop.variable)))
        possible = false;
      if (opcode == Opcode::kAccumulate && !accumulates)
        term_bytes = instruction.operands[0].dtype.bytes();
      accumulates = accumulates || opcode == Opcode::kAccumulate;
      along_row = along_row || is_ragged(instruction) ||
                  (opcode == Opcode::kPrefetch && instruction.index.contains(loop.variable));
      ++length;
      if (opcode == Opcode::kScalar && loops::is_transcendental(instruction.op)) ++functions;
      if (instruction.result.defined()) widest = std::max(widest, instruction.result.dtype.bytes());
    });
    // Halves take no mask, which a condition that differs from lane to lane would need.
    along_row = along_row && loop.parallel && totals.empty() && !variation.conditions_vary();
  }

  // How many registers to run side by side. Each step of a reduction or of a polynomial waits for
  // the one before, which leaves the processor idle unless the body has other work.
  int chains() const {
    constexpr int kShortBody = 32;
    if (length > kShortBody || functions > 1) return 1;
    return functions == 1 ? 2 : accumulates ? 4 : 1;
  }

  // The same along a row. Each pass walks the segment's entries again, so it takes as many totals
  // as leave the processor some registers for the terms.
  int row_chains() const {
    if (functions > 0) return 2;
    return accumulates && term_bytes <= 4 ? 8 : 4;
  }

  bool possible;
  bool accumulates = false;
  // The loop runs along rows that data picks, or around a segment. Rows are short, so its end
  // matters.
  bool along_row = false;
  int term_bytes = 0;
  int length = 0;
  int functions = 0;
  int widest = 1;
  std::vector<const Instruction*> totals;  // Accumulations into locals from outside the loop.
};

// Whether the loop does little but fetch single elements from afar. Lanes would gain less than they
// lose with their prefetches.
bool waits_for_elements(const Instruction& loop, const Survey& survey) {
  constexpr int kLengthForEach = 48;
  int fetches = 0;
  const bool other_work = any_within(loop.body, [&](const Instruction& instruction) {
    if (instruction.opcode != Opcode::kPrefetch) return is_loop(instruction);
    ++fetches;
    return instruction.index.contains(loop.variable);
  });
  const auto binds = [](const Instruction& step) { return step.opcode == Opcode::kBind; };
  return !other_work && survey.functions == 0 && survey.length <= kLengthForEach * fetches &&
         any_within(loop.body, binds);
}

class Vectorizer {
 public:
  Vectorizer(loops::Kernel& kernel, int vector_bytes) : out_(kernel), vector_bytes_(vector_bytes) {}

  struct Choice {
    Block code;
    int lanes;
  };

  Choice choose(const Instruction& loop) {
    Choice inner{{loop}, 1};
    inner.code.front().body = vectorize(loop.body);
    const Survey survey(loop);
    if (!survey.possible || waits_for_elements(loop, survey)) return inner;
    const int lanes = vector_bytes_ / std::min(survey.widest, 4);
    if (is_ragged(loop)) return choose_for_segment(loop, survey, lanes, std::move(inner));
    const int widest = lanes * (survey.along_row ? survey.row_chains() : survey.chains());
    Block outer = out_.collect([&] {
      if (survey.along_row) return emit_row(loop, survey, lanes, widest);
      const Dim rest = widest > lanes ? whole_vectors(loop, widest) : loop.begin;
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, whole_vectors(loop, lanes), loop.end});
    });
    return cost(outer) < cost(inner.code) ? Choice{std::move(outer), widest} : std::move(inner);
  }

  Block vectorize(const Block& block) {
    Block result;
    for (const Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kFor) {
        std::ranges::move(choose(instruction).code, std::back_inserter(result));
      } else {
        result.emplace_back(instruction).body = vectorize(instruction.body);
      }
    }
    return result;
  }

 private:
  // Whole vectors from `begin` to `tail`, and then one under a mask.
  struct Range {
    Dim begin, tail, end;
  };

  static Dim whole_vectors(const Instruction& loop, int lanes) {
    const Dim turns = loop.end - loop.begin;
    return loop.begin + (is_ragged(loop) ? max(turns, 0) : turns) / lanes * lanes;
  }

  void emit_loop(const Instruction& loop, const Dim& begin, const Dim& end, int lanes,
                 const std::function<void()>& body) {
    out_.emit({.opcode = Opcode::kFor,
               .variable = loop.variable,
               .begin = begin,
               .end = end,
               .step = lanes,
               .typical = loop.typical,
               .parallel = loop.parallel,
               .body = out_.collect(body)});
  }

  // A segment of any length may come, so lanes must win by far, and those that are loaded one by
  // one seldom do. Its rest takes one loop under a mask, which most segments leave after one turn.
  Choice choose_for_segment(const Instruction& loop, const Survey& survey, int lanes,
                            Choice inner) {
    const Block sample = out_.collect([&] { emit_range(loop, survey, lanes, {0, lanes, lanes}); });
    const Block& turn = std::ranges::find_if(sample, is_loop)->body;
    const bool gathers =
        any_within(turn, [](const Instruction& load) { return load.opcode == Opcode::kGather; });
    if ((gathers && survey.functions == 0) ||
        2 * cost(turn) > lanes * cost(inner.code.front().body))
      return inner;
    const int widest = gathers ? lanes : lanes * survey.chains();
    Block code = out_.collect([&] {
      const Dim rest = widest > lanes ? whole_vectors(loop, widest) : loop.begin;
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, rest, loop.end});
    });
    return {std::move(code), widest};
  }

  // Rows that data picks need the caches more than a result does that is written once, in order.
  void stream_stores(Block& body) {
    for (Instruction& store : body) {
      if (store.opcode != Opcode::kStore) continue;
      const auto reads_it = [&](const Instruction& other) {
        return other.buffer == store.buffer && other.opcode != Opcode::kStore;
      };
      store.streaming = out_.kernel().buffers[store.buffer].role == loops::Buffer::Role::kOutput &&
                        !any_within(out_.kernel().body, reads_it);
    }
  }

  // Passes of `widest` lanes, and one for the rest: the narrowest whose two halves cover it.
  void emit_row(Instruction loop, const Survey& survey, int lanes, int widest) {
    stream_stores(loop.body);
    const auto emit_passes = [&](const Dim& begin, const Dim& end, int count, const Dim& upper) {
      emit_loop(loop, begin, end, count, [&] {
        widen_body(out_, loop,
                   {count, {}, upper == count / 2 ? std::nullopt : std::optional(upper)}, {});
      });
    };
    const Dim rest = whole_vectors(loop, widest);
    const Dim left = loop.end - rest;
    const auto emit_rest = [&](int half) { emit_passes(rest, rest + 1, 2 * half, left - half); };
    const auto emit_one = [&] { emit_passes(rest, rest + 1, 1, 0); };
    int half = widest / 2;
    if (left.is_static()) {
      if (rest != loop.begin) emit_passes(loop.begin, rest, widest, half);
      if (left == 1) emit_one();
      if (left > 1) emit_rest(static_cast<int>(std::bit_ceil<uint64_t>(left.value()) / 2));
      return;
    }
    const auto if_left_within = [&](int above, int most, const std::function<void()>& body) {
      const Register within = out_.apply(
          ScalarOp::kLess,
          {unsigned_index(out_, left - above - 1), out_.constant(most - above, DType::kUInt64)});
      emit_if(out_, within, body);
    };
    emit_passes(loop.begin, loop.end - half, widest, min(half, loop.end - half - loop.variable));
    // A masked store is slow, but beside a whole reduction it is not worth more code.
    const int masked = survey.accumulates ? lanes : 1;
    for (half /= 2; half >= masked; half /= 2)
      if_left_within(half, 2 * half, [&] { emit_rest(half); });
    if_left_within(0, masked, [&] {
      if (masked == 1) return emit_one();
      emit_loop(loop, rest, rest + 1, lanes,
                [&] { widen_body(out_, loop, {lanes, first_lanes(left, lanes)}, {}); });
    });
  }

  void emit_range(const Instruction& loop, const Survey& survey, int lanes, const Range& range) {
    if (range.begin == range.end) return;
    const auto emit_loops = [&] {
      std::map<int, Register> totals;
      for (const Instruction* step : survey.totals) {
        const Register total = step->operands[0];
        totals[total.id] = out_.local(
            out_.constant(loops::identity_of(step->op, total.dtype), total.dtype, lanes));
      }
      for (const bool masked : {false, true}) {
        const Dim& begin = masked ? range.tail : range.begin;
        const Dim& end = masked ? range.end : range.tail;
        if (begin == end) continue;
        emit_loop(loop, begin, end, lanes, [&] {
          const Dim left = is_ragged(loop) ? min(end - loop.variable, lanes) : end - loop.variable;
          widen_body(out_, loop, {lanes, masked ? first_lanes(left, lanes) : Register()}, totals);
        });
      }
      for (const Instruction* step : survey.totals) {
        const Register total = step->operands[0];
        out_.accumulate(step->op, total, reduce_lanes(out_, step->op, out_.read(totals[total.id])));
      }
    };
    if (survey.totals.empty() || (range.end - range.begin).is_static()) return emit_loops();
    // Combining the lanes is worth skipping when the range is empty.
    const Register any =
        out_.apply(ScalarOp::kLess, {out_.index(range.begin), out_.index(range.end)});
    emit_if(out_, any, emit_loops);
  }

  Register first_lanes(const Dim& count, int lanes) {
    const Register limit = splat(out_, out_.cast(out_.index(count), DType::kInt32), lanes);
    return out_.apply(ScalarOp::kLess, {lane_ids(out_, DType::kInt32, lanes), limit});
  }

  // In about a cycle's worth of instructions.
  double cost(const Instruction& instruction) const {
    const Register value = instruction.result.defined() || instruction.operands.empty()
                               ? instruction.result
                               : instruction.operands.front();
    const double registers = std::max(1, value.lanes * value.dtype.bytes() / vector_bytes_);
    switch (instruction.opcode) {
      case Opcode::kFor: {
        constexpr int64_t kSegment = 16;
        if (is_ragged(instruction))
          return 2 + std::max<double>(1, 1.0 * kSegment / static_cast<double>(instruction.step)) *
                         (1 + cost(instruction.body));
        const double trips =
            (instruction.end - instruction.begin + (instruction.step - 1)).estimate() /
            static_cast<double>(instruction.step);
        return 2 + std::max(0.0, std::floor(trips)) * (1 + cost(instruction.body));
      }
      case Opcode::kConstant:
      case Opcode::kSplat:
      case Opcode::kLaneIds:
      case Opcode::kLocal:
      case Opcode::kRead:
        return 0;
      case Opcode::kGather:
        return 1.5 * value.lanes;
      case Opcode::kScatter:
        return 3.0 * value.lanes;
      case Opcode::kStore:
        return instruction.mask.defined() ? 8 * registers : registers;
      case Opcode::kReduceLanes:
        return 6 + registers;
      case Opcode::kScalar:
        if (!value.dtype.is_float() &&
            (instruction.op == ScalarOp::kDiv || instruction.op == ScalarOp::kFmod))
          return 4.0 * value.lanes;
        return loops::is_transcendental(instruction.op) ? 20 * registers : registers;
      default:
        return registers + cost(instruction.body);
    }
  }

  double cost(const Block& block) const {
    double total = 0;
    for (const Instruction& instruction : block) total += cost(instruction);
    return total;
  }

  loops::BlockEmitter out_;
  int vector_bytes_;
};

}  // namespace

int preferred_lanes(loops::Kernel& kernel, const Instruction& loop, int vector_bytes) {
  return Vectorizer(kernel, vector_bytes).choose(loop).lanes;
}

void vectorize(loops::Kernel& kernel, int vector_bytes) {
  kernel.body = Vectorizer(kernel, vector_bytes).vectorize(kernel.body);
}

}  // namespace plait::codegen
