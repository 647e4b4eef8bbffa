// Both sides of the mailbox. A report is its length in 32-bit words, its tag, its site, and then
// two words for each of its own. The length is stored last, and the host clears what it has read,
// so a length that is not 0 means that the report is whole.
#include "plait/codegen/gpu/mailbox.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/strings.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::Report;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

constexpr DType kWord = DType::kUInt32;
constexpr uint32_t kHeaderWords = 3;
// A thread looks whether to stop after about this many turns of its loops.
constexpr double kTurnsBetweenPolls = 1 << 16;
// Its first look comes sooner, so that a vast grid ends too. Each is a trip to the host's memory.
constexpr double kTurnsBeforeFirstPoll = 1 << 10;

// The bits of the `float64` that a `float32` equals, for a device that has none.
Number bits_of_widened(Number x) {
  const Number bits = x.bitcast(kWord), size = bits & 0x7FFFFFFF;
  const Number is_subnormal = size < (1U << 23);
  // A subnormal's bits count units of 2^-149, and make a normal number as they are.
  const Number normal =
      select(is_subnormal, size.cast(DType::kFloat32).bitcast(kWord), size).cast(DType::kUInt64);
  const Number raise =
      select(is_subnormal, normal.like(1023 - 127 - 149),
             select(size < 0x7F800000, normal.like(1023 - 127), normal.like(2047 - 255)));
  const Number wide = select(equal(size, 0), normal, (normal << 29) + (raise << 52));
  return wide | ((bits ^ size).cast(DType::kUInt64) << 32);
}

class Signaller {
 public:
  Signaller(loops::Kernel& kernel, const Features& features, const Ranges& ranges)
      : out_(kernel), ranges_(ranges), checks_loops_(features.cuts_loops) {
    // A thread that ended would leave the others waiting at a barrier.
    polls_ = kernel.handwritten && !any_within(kernel.body, [](const Instruction& instruction) {
               return instruction.opcode == Opcode::kBarrier;
             });
    if (!features.float64) {
      loops::walk(kernel.body, [&](const Instruction& cast) {
        if (cast.opcode == Opcode::kScalar && cast.op == ScalarOp::kCast &&
            cast.result.dtype == DType::kFloat64 && cast.operands[0].dtype.is_float())
          widened_[cast.result.id] = cast.operands[0];
      });
    }
    kernel.body = out_.collect([&] {
      turns_ = out_.local(word(kTurnsBetweenPolls - kTurnsBeforeFirstPoll).reg);
      expand(std::move(kernel.body));
    });
  }

 private:
  Number word(const Scalar& value) { return {&out_, out_.constant(value, kWord)}; }

  int buffer(int& made, Role role, size_t bytes) {
    if (made < 0) made = add_buffer(out_.kernel(), {role, kWord, bytes / sizeof(uint32_t)});
    return made;
  }
  int mailbox() { return buffer(mailbox_, Role::kMailbox, Mailbox::kBytes); }
  Number look(Mailbox::Word which) { return {&out_, out_.load(mailbox(), int{which})}; }

  // At most how many turns a loop takes, and how many all the loops of a block do.
  double turns_of(const Instruction& loop) const {
    if (!is_loop(loop)) return loop.opcode == Opcode::kWhile ? kTurnsBetweenPolls * 2 : 1;
    const double most = std::min(ranges_.of(loop.end - loop.begin).high,
                                 ranges_.of(loop.variable.atom()->left).high);
    return std::max(most / static_cast<double>(loop.step), 1.0);
  }
  double turns_within(const loops::Block& block) const {
    double turns = 0;
    for (const Instruction& inner : block) {
      if (inner.body.empty() || inner.compact) continue;
      turns += turns_of(inner) * (turns_within(inner.body) + (inner.opcode == Opcode::kIf ? 0 : 1));
    }
    return std::min(turns, kTurnsBetweenPolls * 2);
  }

  void expand(loops::Block block) {
    for (Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kFault) {
        emit_if(out_, instruction.operands[0], [&] {
          record_fault(instruction.site, std::span(instruction.operands).subspan(1));
        });
      } else if (instruction.opcode == Opcode::kReport) {
        under_mask(out_, instruction.mask, [&] { return report(instruction), Register(); });
      } else if (is_loop(instruction) || instruction.opcode == Opcode::kWhile) {
        expand_loop(std::move(instruction));
      } else {
        instruction.body = out_.collect([&] { expand(std::move(instruction.body)); });
        out_.emit(std::move(instruction));
      }
    }
  }

  void expand_loop(Instruction loop) {
    // One that looks for itself counts as a single turn.
    const double within = turns_within(loop.body);
    const double each = within > kTurnsBetweenPolls ? 1 : within + 1;
    const bool polls =
        polls_ && !loop.compact && turns_of(loop) * (within + 1) > kTurnsBetweenPolls;
    const Register next =
        checks_loops_ && is_loop(loop) ? out_.local(out_.index(loop.begin)) : Register();
    loop.body = out_.collect([&] {
      if (polls) poll(each);
      expand(std::move(loop.body));
      if (next.defined()) out_.assign(next, out_.index(loop.variable + loop.step));
    });
    const std::vector<Register> flag = loop.operands;
    const Dim end = loop.end;
    out_.emit(std::move(loop));
    if (!checks_loops_) return;
    Number cut{&out_, flag.empty() ? out_.constant(true, DType::kBool) : out_.read(flag[0])};
    if (next.defined())
      cut = cut & (Number{&out_, out_.read(next)} < Number{&out_, out_.index(end)});
    emit_if(out_, cut.reg, [&] { record_fault(FaultWords::kLoopCut, {}); });
  }

  void poll(double turns) {
    const Number total = Number{&out_, out_.read(turns_)} + turns;
    out_.assign(turns_, total.reg);
    emit_if(out_, (!(total < kTurnsBetweenPolls)).reg, [&] {
      out_.assign(turns_, word(0).reg);
      emit_if(out_, (!equal(look(Mailbox::kStopped), 0)).reg,
              [&] { out_.emit({.opcode = Opcode::kReturn}); });
    });
  }

  // Each of `values` as its low word and then its high one.
  std::vector<Number> halves_of(std::span<const Register> values) {
    std::vector<Number> halves;
    for (const Register& value : values) {
      const auto narrow = widened_.find(value.id);
      const Number bits =
          narrow == widened_.end()
              ? Number{&out_, value}.bitcast(DType::kUInt64)
              : bits_of_widened(Number{&out_, narrow->second}.cast(DType::kFloat32));
      halves.insert(halves.end(), {bits.cast(kWord), (bits >> 32).cast(kWord)});
    }
    return halves;
  }

  // It looks first, since atomics on the host's memory go one at a time, and all threads may come.
  void if_first_to_set(int buffer, int flag, const std::function<void()>& body) {
    emit_if(out_, equal(Number{&out_, out_.load(buffer, flag)}, 0).reg, [&] {
      const Number before{&out_, out_.fetch_atomic(ScalarOp::kOr, buffer, flag, word(1).reg)};
      emit_if(out_, equal(before, 0).reg, body);
    });
  }

  void record_fault(int64_t site, std::span<const Register> values) {
    const int words = buffer(fault_, Role::kFault, sizeof(FaultWords));
    if_first_to_set(words, 0, [&] {
      int position = 1;
      out_.store(words, position, word(site).reg);
      for (const Number& half : halves_of(values)) out_.store(words, ++position, half.reg);
    });
  }

  void report(const Instruction& report) {
    const auto send = [&] { post(report); };
    if (report.report == Report::kAlways) {
      emit_if(out_, equal(look(Mailbox::kStopped), 0).reg, send);
    } else {
      // Only one thread gets to warn, or to say why the launch stops.
      if_first_to_set(mailbox(),
                      report.report == Report::kOnce ? Mailbox::kWarned : Mailbox::kStopped, send);
    }
    if (report.report == Report::kFatal)
      out_.emit({.opcode = Opcode::kReturn, .report = Report::kFatal});
  }

  void post(const Instruction& report) {
    Dim& tag = out_.kernel().workgroup.value().tag;
    tag = Dim::index("tag", INT32_MAX);
    std::vector<Number> words = halves_of(report.operands);
    const Number length = word(kHeaderWords + words.size());
    words.insert(words.begin(),
                 {length, Number{&out_, out_.index(tag)}.cast(kWord), word(report.site)});
    const Number start{
        &out_, out_.fetch_atomic(ScalarOp::kAdd, mailbox(), int{Mailbox::kReserved}, length.reg)};
    // The stores are within the loop, as a thread that has room must not wait for one that has
    // none.
    emit_until(out_, [&] {
      const Number fits = start + length - look(Mailbox::kConsumed) < Mailbox::kRingWords + 1;
      emit_if(out_, fits.reg, [&] {
        for (size_t i = words.size(); i-- > 0;) {
          const Number at = ((start + i) & (Mailbox::kRingWords - 1)).cast(DType::kInt64);
          const Dim index =
              bind_variable(out_, cat("ring", at.reg.id), at.reg, Mailbox::kRingWords) +
              int{Mailbox::kRing};
          out_.emit({.opcode = Opcode::kStore,
                     .operands = {words[i].reg},
                     .buffer = mailbox(),
                     .index = index,
                     .relaxed = i > 0});
        }
      });
      return (fits | !equal(look(Mailbox::kClosed), 0)).reg;
    });
  }

  loops::BlockEmitter out_;
  const Ranges& ranges_;
  bool checks_loops_, polls_;
  Register turns_;                             // Since the last poll.
  std::unordered_map<int, Register> widened_;  // By a `float64` that the device cannot hold.
  int fault_ = -1, mailbox_ = -1;
};

}  // namespace

void expand_signals(loops::Kernel& kernel, const Features& features, const Ranges& ranges) {
  const Signaller signaller(kernel, features, ranges);
}

bool Mailbox::drain(const Reader& read) {
  const auto at = [&](uint32_t position) -> uint32_t& {
    return words_[kRing + position % kRingWords];
  };
  const uint32_t first = words_[kConsumed];
  uint32_t next = first;
  std::vector<uint64_t> words;
  // A kernel may print as fast as this reads, and the caller has other things to do.
  while (next - first < kRingWords / 16) {
    const uint32_t length = std::atomic_ref(at(next)).load(std::memory_order_acquire);
    if (length < kHeaderWords) break;
    const uint32_t tag = at(next + 1), site = at(next + 2);
    words.clear();
    for (uint32_t i = kHeaderWords; i + 1 < length; i += 2)
      words.push_back(at(next + i) | uint64_t{at(next + i + 1)} << 32);
    for (const uint32_t end = next + length; next != end; ++next) at(next) = 0;
    std::atomic_ref(words_[kConsumed]).store(next, std::memory_order_release);
    read(tag, site, words);
  }
  return next != first;
}

void Mailbox::stop() {
  for (const Word word : {kStopped, kClosed}) std::atomic_ref(words_[word]).store(1);
}

void Mailbox::reset() {
  // Threads that were stopped may have left gaps, and whole reports after those.
  if (words_[kReserved] != words_[kConsumed]) std::fill_n(words_ + kRing, kRingWords, 0);
  std::fill_n(words_, int{kRing}, 0);
}

}  // namespace plait::codegen::gpu
