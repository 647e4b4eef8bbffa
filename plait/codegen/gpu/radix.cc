// Keys and their places move between the two halves of two temporaries.
//
// In a short line, each key counts those that go before it. A long one takes a pass for each digit,
// lowest first: each part counts its keys by digit, a scan turns the counts into starts, and each
// part then moves its keys there in order. The first pass also finds in which bits the keys differ,
// and the passes above the highest of those do nothing.
#include "plait/codegen/gpu/radix.h"

#include <utility>

#include "plait/codegen/gpu/scan.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Register;
using loops::ScalarOp;

constexpr DType kWord = DType::kUInt32;

// Both halves, of which the first gets the keys as they come.
struct Halves {
  Halves(loops::Method& method, const Frame& frame, const Sort& sort)
      : length(sort.lines.length),
        size(sort.lines.count * length),
        keys(method, frame, sort.dtype, 2 * size),
        places(method, frame, kWord, 2 * size) {}

  Dim at(const Dim& half, const Dim& line, const Dim& place) const {
    return half * size + line * length + place;
  }

  Dim length, size;
  Temporary keys, places;
};

void rank_by_counting(loops::Method& method, const Frame& frame, const Sort& sort,
                      const Halves& halves) {
  const auto& [count, length] = sort.lines;
  add_threads(method, frame, {count, length}, [&](TemplateEmitter& out, const Index& at) {
    halves.keys.store(out, halves.at(0, at[0], at[1]), sort.key(out, at[0], at[1]));
  });
  add_threads(method, frame, {count, length}, [&](TemplateEmitter& out, const Index& at) {
    const Number key = halves.keys.load(out, halves.at(0, at[0], at[1]));
    const Register rank = out.local(out.constant(0, kWord));
    out.loop(length, [&](const Dim& place) {
      const Number other = halves.keys.load(out, halves.at(0, at[0], place));
      const Number is_earlier{&out, out.within(place, at[1])};
      out.accumulate(ScalarOp::kAdd, rank,
                     ((other < key) | (equal(other, key) & is_earlier)).cast(kWord).reg);
    });
    const Dim target = halves.at(1, at[0], out.bind(out.read(rank), length));
    halves.keys.store(out, target, key.reg);
    halves.places.store(out, target, out.index(at[1]));
  });
}

class RadixSorter {
 public:
  RadixSorter(loops::Method& method, const Frame& frame, const Sort& sort, const Halves& halves)
      : method_(method),
        frame_(frame),
        sort_(sort),
        lines_(sort.lines),
        halves_(halves),
        team_(full_team(frame.gpu)),
        bits_(team_ > 1 ? 4 : 8),
        digits_(1 << bits_),
        passes_(sort.dtype.bits() / bits_),
        stretch_(team_ > 1 ? Dim(16)
                           : max(ceil_div(halves.size, frame.gpu.busy_threads / 4), 2048)),
        parts_(ceil_div(lines_.length, stretch_ * team_)),
        counts_(method, frame, kWord, lines_.count * digits_ * parts_),
        differing_(method, frame, kWord, sort.dtype.bytes() / 4) {}

  void add_dispatches() {
    add_threads(method_, frame_, {lines_.count, lines_.length},
                [&](TemplateEmitter& out, const Index& at) { start(out, at[0], at[1]); });
    const auto first = std::ssize(method_.dispatches);
    const int counting_size = add_pass([&](const Part& part) { publish_counts(part); });
    add_scan(method_, frame_, scan_of_counts(), team_);
    const int moving_size = add_pass([&](const Part& part) { move_keys(part); });
    std::vector<loops::Dispatch> again(method_.dispatches.begin() + first,
                                       method_.dispatches.end());
    for (int pass = 1; pass < passes_; ++pass) {
      again.front().sizes[counting_size] = again.back().sizes[moving_size] = passes_ + pass;
      method_.dispatches.insert(method_.dispatches.end(), again.begin(), again.end());
    }
  }

  // The half that the last pass with any work wrote.
  Dim final_half(TemplateEmitter& out) const {
    const Number differing = differing_bits(out);
    Number is_odd{&out, out.constant(true, DType::kBool)};
    for (int pass = 1; pass < passes_; ++pass)
      is_odd = is_odd ^ !equal(differing >> (pass * bits_), 0);
    return bind(out, is_odd.cast(kWord), 2);
  }

 private:
  // A part of a line, in one pass.
  struct Part {
    TemplateEmitter& out;
    Dim line, number, pass, member;
    int counters;  // By digit and member.
  };

  void start(TemplateEmitter& out, const Dim& line, const Dim& place) const {
    halves_.keys.store(out, halves_.at(0, line, place), sort_.key(out, line, place));
    halves_.places.store(out, halves_.at(0, line, place), out.index(place));
    out.if_below(line + place, 1, [&] {
      for (int word = 0; word < sort_.dtype.bytes() / 4; ++word)
        differing_.store(out, word, out.constant(0, kWord));
    });
  }

  Number differing_bits(TemplateEmitter& out) const {
    const Number low = differing_.load(out, 0).cast(sort_.dtype);
    return sort_.dtype == kWord ? low : low | (differing_.load(out, 1).cast(sort_.dtype) << 32);
  }

  Number shifted(Number key, const Dim& pass, TemplateEmitter& out) const {
    return apply(ScalarOp::kShiftRight, key, number_of(out, pass * bits_, sort_.dtype));
  }

  // Adds a dispatch of the first pass, and tells which of its sizes numbers the pass.
  int add_pass(const std::function<void(const Part&)>& body) {
    int size = 0;
    add_teams(
        method_, frame_, team_, {lines_.count, parts_}, [&](TemplateEmitter& out, const Index& at) {
          // With the offset it has as many bits in each pass, so one shader serves them all.
          size = out.kernel().size_count;
          const Dim pass = out.bind(out.size(passes_) - passes_, passes_);
          const int counters = team_ > 1 ? out.group_array(kWord, int64_t{digits_} * (team_ + 1))
                                         : out.private_array(kWord, digits_);
          const Register has_work = out.local(out.within(pass, 1));
          out.when(out.within(pass - 1, passes_), [&] {
            out.assign(has_work, (!equal(shifted(differing_bits(out), pass, out), 0)).reg);
          });
          out.when(out.read(has_work),
                   [&] { body({out, at[0], at[1], pass, member_of(out, team_), counters}); });
        });
    return size;
  }

  // The gap keeps the threads that go along the rows of different digits in different banks.
  Dim counter(const Dim& digit, const Dim& member) const {
    return team_ > 1 ? digit * (team_ + 1) + member : digit;
  }
  Dim count_of(const Part& part, const Dim& digit) const {
    return (part.line * digits_ + digit) * part.out.from_host(parts_) + part.number;
  }

  // Steps the thread's counter for each of its keys in turn. `visit` is given the old count.
  void count_keys(
      const Part& part,
      const std::function<void(const Dim& place, Number key, Number old)>& visit) const {
    TemplateEmitter& out = part.out;
    const Dim stretch = out.from_host(stretch_);
    const Dim first = (part.number * team_ + part.member) * stretch;
    out.loop(first, min(first + stretch, lines_.length), lines_.length, 1, [&](const Dim& place) {
      const Number key = halves_.keys.load(out, halves_.at(part.pass % 2, part.line, place));
      const Dim digit =
          bind(out, shifted(key, part.pass, out).cast(kWord) & (digits_ - 1), digits_);
      const Number old{&out, out.load(part.counters, counter(digit, part.member))};
      out.store(part.counters, counter(digit, part.member), (old + 1).reg);
      visit(place, key, old);
    });
  }

  void clear_counters(const Part& part) const {
    part.out.loop(digits_, [&](const Dim& digit) {
      part.out.store(part.counters, counter(digit, part.member), part.out.constant(0, kWord));
    });
  }

  // Replaces each digit's counts by member with their running total from `start`.
  void total_members(const Part& part, const std::function<Register(const Dim& digit)>& start,
                     const std::function<void(const Dim& digit, Register total)>& finish) const {
    TemplateEmitter& out = part.out;
    if (team_ > 1) out.barrier();
    out.loop(part.member, digits_, digits_, team_, [&](const Dim& digit) {
      const Register total = out.local(start(digit));
      out.loop(team_, [&](const Dim& member) {
        const Number count{&out, out.load(part.counters, counter(digit, member))};
        const Number before{&out, out.read(total)};
        out.store(part.counters, counter(digit, member), before.reg);
        out.assign(total, (before + count).reg);
      });
      finish(digit, out.read(total));
    });
  }

  void publish_counts(const Part& part) const {
    TemplateEmitter& out = part.out;
    const Number leading = halves_.keys.load(out, halves_.at(part.pass % 2, part.line, 0));
    const Register differing = out.local(out.constant(0, sort_.dtype));
    clear_counters(part);
    count_keys(part, [&](const Dim&, Number key, Number) {
      out.accumulate(ScalarOp::kOr, differing, (key ^ leading).reg);
    });
    total_members(
        part, [&](const Dim&) { return out.constant(0, kWord); },
        [&](const Dim& digit, Register total) {
          counts_.store(out, count_of(part, digit), total);
        });
    out.if_below(part.pass, 1, [&] {
      for (int word = 0; word < sort_.dtype.bytes() / 4; ++word) {
        Register bits = (Number{&out, out.read(differing)} >> (32 * word)).cast(kWord).reg;
        if (team_ > 1) bits = out.reduce_group(ScalarOp::kOr, bits);
        out.if_below(part.member, 1,
                     [&] { out.atomic(ScalarOp::kOr, differing_.written_by(out), word, bits); });
      }
    });
  }

  Scan scan_of_counts() const {
    const Dim length = digits_ * parts_;
    return {{lines_.count, length},
            ScalarOp::kAdd,
            kWord,
            [this, length](TemplateEmitter& out, const Dim& line, const Dim& place) {
              return counts_.load(out, line * length + place).reg;
            },
            [this, length](TemplateEmitter& out, const Dim& line, const Dim& place, Register before,
                           Register) { counts_.store(out, line * length + place, before); }};
  }

  void move_keys(const Part& part) const {
    TemplateEmitter& out = part.out;
    clear_counters(part);
    if (team_ > 1) count_keys(part, [](const Dim&, Number, Number) {});
    total_members(
        part, [&](const Dim& digit) { return counts_.load(out, count_of(part, digit)).reg; },
        [](const Dim&, Register) {});
    if (team_ > 1) out.barrier();
    count_keys(part, [&](const Dim& place, Number key, Number rank) {
      const Dim target = halves_.at(1 - part.pass % 2, part.line, bind(out, rank, lines_.length));
      halves_.keys.store(out, target, key.reg);
      halves_.places.store(
          out, target, halves_.places.load(out, halves_.at(part.pass % 2, part.line, place)).reg);
    });
  }

  loops::Method& method_;
  const Frame& frame_;
  const Sort& sort_;
  const EqualLines& lines_;
  const Halves& halves_;
  int team_, bits_, digits_, passes_;
  Dim stretch_;  // How many neighbouring keys a thread takes.
  Dim parts_;
  Temporary counts_;  // By line, digit and part.
  Temporary differing_;
};

}  // namespace

void offer_sorts(Methods& methods, const Frame& frame, const Sort& sort, const std::string& name,
                 std::vector<Dim> conditions, const Shape& counts,
                 const std::function<void(TemplateEmitter&, const Sorted&, const Index&)>& finish) {
  const auto add_finish = [&](loops::Method& method, const Halves& halves, const auto& half) {
    add_threads(method, frame, counts, [&](TemplateEmitter& out, const Index& index) {
      finish(out, {out, sort.lines, halves.keys, halves.places, half(out) * halves.size}, index);
    });
  };
  const auto& [count, length] = sort.lines;
  conditions.push_back(is_countable(length));
  // Counting is quadratic, which only short lines or idle threads make up for.
  std::vector<Dim> is_short = conditions;
  is_short.push_back(
      max(129 - length, min(2049 - length, frame.gpu.busy_threads / 4 + 1 - count * length)));
  offer(methods, cat(name, "by counting"), is_short, [&](loops::Method& method) {
    const Halves halves(method, frame, sort);
    rank_by_counting(method, frame, sort, halves);
    add_finish(method, halves, [](TemplateEmitter&) { return Dim(1); });
  });
  if (provably_at_most(1, is_short.back())) return;
  offer(methods, cat(name, "by digits"), conditions, [&](loops::Method& method) {
    const Halves halves(method, frame, sort);
    RadixSorter sorter(method, frame, sort, halves);
    sorter.add_dispatches();
    add_finish(method, halves, [&](TemplateEmitter& out) { return sorter.final_half(out); });
  });
}

}  // namespace plait::codegen::gpu
