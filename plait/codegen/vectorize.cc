// Chooses which loop of each nest runs in lanes, by building each candidate and estimating its
// cost.
#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "plait/codegen/lane_costs.h"
#include "plait/codegen/lane_indices.h"
#include "plait/codegen/lane_survey.h"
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

bool picks_by_data(const Instruction& loop) {
  return any_within(loop.body,
                    [](const Instruction& step) { return step.opcode == Opcode::kBind; });
}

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
  return !other_work && survey.functions == 0 && survey.length <= kLengthForEach * fetches &&
         picks_by_data(loop);
}

// Whether the loop is an outer one of a plain nest, and its turns store whole pages apart. Their
// lines fall in one set of each cache, so lanes would evict each other's before they were full.
bool stores_pages_apart(const loops::Kernel& kernel, const Instruction& loop) {
  constexpr int64_t kPageBytes = 4096;
  const auto is_serial = [](const Instruction& inner) { return is_loop(inner) && !inner.parallel; };
  if (!any_within(loop.body, is_loop) || any_within(loop.body, is_serial)) return false;
  return any_within(loop.body, [&](const Instruction& store) {
    if (store.opcode != Opcode::kStore) return false;
    const Dim stride = affine_strides(store.index, {loop.variable}).value_or(Shape{0}).front();
    return stride.is_static() && stride != 0 &&
           stride * kernel.buffers[store.buffer].dtype.bytes() % kPageBytes == 0;
  });
}

// Each loop that is tried rebuilds all those within it, so the outer ones of a deep nest are not.
bool is_deep(const Instruction& instruction, int most_loops = 12) {
  if (is_loop(instruction) && --most_loops < 0) return true;
  return std::ranges::any_of(instruction.body,
                             [&](const Instruction& inner) { return is_deep(inner, most_loops); });
}

class Vectorizer {
 public:
  Vectorizer(loops::Kernel& kernel, int vector_bytes)
      : out_(kernel),
        vector_bytes_(vector_bytes),
        by_user_(kernel.handwritten),
        costs_(vector_bytes, by_user_) {}

  struct Choice {
    Block code;
    int lanes = 1;  // Of a loop's own turns. Of a block, those of its last loop.
    double cost = 0;
  };

  Choice choose(const Instruction& loop) {
    if (loop.compact) return {{loop}, 1, costs_.of(loop, costs_.of(loop.body))};
    Choice body = vectorize(loop.body);
    const bool settled = by_user_ && body.lanes > 1 && is_long_axis(loop.body.back(), body.lanes);
    Choice inner = around(loop, std::move(body));
    if (settled || loop.around_lanes || is_deep(loop)) return inner;
    if (by_user_) return cheaper(users_loop(loop), std::move(inner));
    if (stores_pages_apart(out_.kernel(), loop)) return inner;
    const Survey survey(out_.kernel(), loop);
    if (!survey.possible || waits_for_elements(loop, survey)) return inner;
    const int lanes = lanes_for(survey);
    if (is_ragged(loop)) return choose_for_segment(loop, survey, lanes, std::move(inner));
    const int widest = lanes * (survey.along_row ? survey.row_chains() : survey.chains());
    Block outer = out_.collect([&] {
      if (survey.along_row) return emit_row(loop, survey, lanes, widest);
      const Dim rest = widest > lanes ? whole_vectors(loop, widest) : loop.begin;
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, whole_vectors(loop, lanes), loop.end});
    });
    const double cost = costs_.of(outer);
    return cheaper({std::move(outer), widest, cost}, std::move(inner));
  }

  Choice vectorize(const Block& block) {
    Choice all;
    for (const Instruction& instruction : block) {
      Choice one = is_loop(instruction) ? choose(instruction)
                                        : around(instruction, vectorize(instruction.body));
      std::ranges::move(one.code, std::back_inserter(all.code));
      all.lanes = one.lanes;
      all.cost += one.cost;
    }
    return all;
  }

  Block in_lanes(const Instruction& loop, int lanes, int chains) {
    const Survey survey(out_.kernel(), loop);
    if (!survey.possible) return {loop};
    const Dim turns = loop.end - loop.begin;
    while (chains > 1 && turns.is_static() && turns.value() / lanes % chains != 0) chains /= 2;
    return out_.collect([&] {
      const Dim rest = whole_vectors(loop, lanes * chains);
      emit_range(loop, survey, lanes * chains, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, rest, loop.end});
    });
  }

 private:
  // Whole vectors from `begin` to `tail`, and then one under a mask.
  struct Range {
    Dim begin, tail, end;
  };

  static Choice cheaper(Choice a, Choice b) {
    return a.cost < b.cost ? std::move(a) : std::move(b);
  }

  int lanes_for(const Survey& survey) const { return vector_bytes_ / std::min(survey.widest, 4); }

  // A parallel loop that would fill a narrower vector takes that, which spares it a mask.
  int users_lanes(const Instruction& loop, const Survey& survey) const {
    constexpr int kFewestLanes = 4;
    int lanes = lanes_for(survey);
    while (loop.parallel && lanes > kFewestLanes && provably_at_most(loop.end, lanes / 2))
      lanes /= 2;
    return lanes;
  }

  // `instruction` as it is, but for its body.
  Choice around(const Instruction& instruction, Choice body) const {
    Choice whole{{instruction}, 1, costs_.of(instruction, body.cost)};
    whole.code.front().body = std::move(body.code);
    return whole;
  }

  // Whether an axis of a nest fills its lanes so well that no outer one is worth building.
  static bool is_long_axis(const Instruction& loop, int lanes) {
    return loop.parallel && !provably_at_most(loop.variable.atom()->left, 4 * lanes);
  }

  Dim whole_vectors(const Instruction& loop, int lanes) const {
    const Dim turns = loop.end - loop.begin;
    if (by_user_ && is_multiple(turns, lanes)) return loop.end;
    const bool may_be_negative = is_ragged(loop) || by_user_ || loop.begin == 0;
    return loop.begin + (may_be_negative ? max(turns, 0) : turns) / lanes * lanes;
  }

  // The first call waits for every copy of the body, so there are at most two. A long body has one,
  // under a mask unless the turns fill whole vectors. So has one that spends its time in an inner
  // loop, or in a function along a segment, whose end is a branch that cannot be foreseen.
  Choice users_loop(const Instruction& loop) {
    constexpr int kLongBody = 96, kLongLogic = 768, kFunctionLength = 32;
    const Survey survey(out_.kernel(), loop);
    const int lanes = users_lanes(loop, survey);
    const bool has_one_copy = survey.length + kFunctionLength * survey.functions >
                                  (loop.in_words ? kLongLogic : kLongBody) ||
                              survey.inner_length > 0 || (is_ragged(loop) && survey.functions > 0);
    const bool few_turns =
        (is_ragged(loop) && has_one_copy) || provably_at_most(loop.variable.atom()->left, lanes);
    const int widest = few_turns ? lanes : lanes * survey.users_chains();
    if (!survey.possible || !survey.private_fits(widest))
      return {.cost = std::numeric_limits<double>::infinity()};
    const Dim rest = whole_vectors(loop, widest);
    // A segment's rest is often all of it, and a few turns cost less than one gather.
    const bool rest_is_scalar =
        is_ragged(loop) && !has_one_copy && rest != loop.begin && picks_by_data(loop);
    Block code = out_.collect([&] {
      if (has_one_copy && rest != loop.end)
        return emit_range(loop, survey, widest, {loop.begin, loop.begin, loop.end});
      if (widest == lanes && !rest_is_scalar)
        return emit_range(loop, survey, lanes, {loop.begin, rest, loop.end});
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      if (rest_is_scalar) return;
      const bool whole = is_multiple(loop.end - loop.begin, lanes);
      emit_range(loop, survey, lanes, {rest, whole ? loop.end : rest, loop.end});
    });
    // The copy that takes most turns: the widest, but for a segment, which is seldom so long.
    const Instruction* usual = nullptr;
    any_within(code, [&](const Instruction& step) {
      if (is_loop(step) && step.variable == loop.variable) usual = &step;
      return usual != nullptr && !is_ragged(loop);
    });
    if (usual == nullptr) return {};
    constexpr double kCombiningLanes = 8;
    const double cost =
        costs_.of_loop(loop, static_cast<int>(usual->step), costs_.of(usual->body)) +
        kCombiningLanes * static_cast<double>(survey.totals.size());
    if (rest_is_scalar) code.emplace_back(loop).begin = rest;
    return {std::move(code), widest, cost};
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
        2 * costs_.of(turn) > lanes * costs_.of(inner.code.front().body))
      return inner;
    const int widest = gathers ? lanes : lanes * survey.chains();
    Block code = out_.collect([&] {
      const Dim rest = widest > lanes ? whole_vectors(loop, widest) : loop.begin;
      emit_range(loop, survey, widest, {loop.begin, rest, rest});
      emit_range(loop, survey, lanes, {rest, rest, loop.end});
    });
    const double cost = costs_.of(code);
    return {std::move(code), widest, cost};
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
    const Variation variation(loop);
    const auto emit_passes = [&](const Dim& begin, const Dim& end, int count, const Dim& upper) {
      emit_loop(loop, begin, end, count, [&] {
        widen_body(out_, loop, variation,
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
                [&] { widen_body(out_, loop, variation, {lanes, first_lanes(left, lanes)}, {}); });
    });
  }

  void emit_range(const Instruction& loop, const Survey& survey, int lanes, const Range& range) {
    if (range.begin == range.end) return;
    const auto emit_loops = [&] {
      std::map<int, Register> totals;
      for (const auto& [total, op] : survey.totals) {
        totals[total.id] =
            out_.local(out_.constant(loops::identity_of(op, total.dtype), total.dtype, lanes));
      }
      for (const bool masked : {false, true}) {
        const Dim& begin = masked ? range.tail : range.begin;
        const Dim& end = masked ? range.end : range.tail;
        if (begin == end) continue;
        emit_loop(loop, begin, end, lanes, [&] {
          const Dim left = end - loop.variable;
          const Register mask =
              masked ? first_lanes(is_ragged(loop) || by_user_ ? min(left, lanes) : left, lanes)
                     : Register();
          widen_body(out_, loop, survey.variation, {lanes, mask}, totals);
        });
      }
      for (const auto& [total, op] : survey.totals)
        out_.accumulate(op, total, reduce_lanes(out_, op, out_.read(totals[total.id])));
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

  loops::BlockEmitter out_;
  int vector_bytes_;
  bool by_user_;
  LaneCosts costs_;
};

// Candidates that lost leave buffers behind, from `first` on.
void drop_unused_buffers(loops::Kernel& kernel, int first) {
  std::vector<loops::Buffer> kept(kernel.buffers.begin(), kernel.buffers.begin() + first);
  std::map<int, int> positions;
  loops::walk(kernel.body, [&](Instruction& access) {
    if (access.buffer < first) return;
    const auto [entry, is_new] = positions.try_emplace(access.buffer, kept.size());
    if (is_new) kept.push_back(kernel.buffers[access.buffer]);
    access.buffer = entry->second;
  });
  kernel.buffers = std::move(kept);
}

}  // namespace

Block run_in_lanes(loops::Kernel& kernel, const Instruction& loop, int lanes, int chains) {
  return Vectorizer(kernel, lanes * int{sizeof(float)}).in_lanes(loop, lanes, chains);
}

int preferred_lanes(loops::Kernel& kernel, const Instruction& loop, int vector_bytes) {
  const auto buffers = std::ssize(kernel.buffers);
  const int lanes = Vectorizer(kernel, vector_bytes).choose(loop).lanes;
  kernel.buffers.erase(kernel.buffers.begin() + buffers, kernel.buffers.end());
  return lanes;
}

void vectorize(loops::Kernel& kernel, int vector_bytes) {
  const auto buffers = static_cast<int>(kernel.buffers.size());
  kernel.body = Vectorizer(kernel, vector_bytes).vectorize(kernel.body).code;
  drop_unused_buffers(kernel, buffers);
}

}  // namespace plait::codegen
