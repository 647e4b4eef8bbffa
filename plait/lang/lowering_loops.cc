#include <algorithm>
#include <utility>

#include "plait/lang/lowering.h"
#include "plait/lang/rewriting.h"

namespace plait::lang {
namespace {

using enum ScalarOp;
using loops::Register;

// What a loop is taken to do if nothing says.
constexpr int64_t kTypicalOuterTurns = 1 << 14;
constexpr int64_t kTypicalInnerTurns = 32;

}  // namespace

std::optional<Dim> Lowering::bound_of(int value) {
  // It leaves room for the difference of two.
  if (!affine_.interval_of(value).lies_within({-kMostTurns, kMostTurns})) return std::nullopt;
  std::optional<Affine::Form> form = affine_.form_of(value);
  // Even if `n * m` wraps, it is known before the launch.
  form = form && !has_variable(form->dim) ? affine_.wrapped(value, *form)
                                          : affine_.exact_form_of(value);
  return form ? std::optional(form->dim) : std::nullopt;
}

Lowering::Range Lowering::range_of(const Instruction& loop, size_t axis) {
  const int begin = loop.operands[2 * axis];
  const int end = loop.operands[2 * axis + 1];
  Range range = {.begin = bound_of(begin)};
  const std::optional<Dim> last = bound_of(end);
  const auto difference = [&] { return std::optional(*last - *range.begin); };
  if (const auto count = range.begin && last ? unless_overflow(difference) : std::nullopt) {
    range.count = *count;
  } else {
    const Register first = out_.cast(registers_[begin], DType::kInt64);
    const Register after = out_.apply(kMax, {out_.cast(registers_[end], DType::kInt64), first});
    const Register turns = out_.cast(out_.apply(kSub, {after, first}), DType::kUInt64);
    range.count =
        out_.bind(out_.apply(kMin, {turns, out_.constant(kMostTurns, turns)}), 0, kMostTurns + 1);
  }
  if (has_variable(range.count)) range.typical = typical_count(loop, axis, range.count);
  return range;
}

Dim Lowering::typical_count(const Instruction& loop, size_t axis, const Dim& count) {
  if (loop_depth_ > 0 && out_.has_changing_data(count)) return kTypicalInnerTurns;
  // A loop is likely to cover what its variable indexes.
  std::optional<Dim> covered;
  walk(loop.body, [&](const Instruction& access) {
    if (covered || !is_access(access)) return;
    const auto indices = std::span(access.operands).first(code_.arrays[access.array].rank());
    const auto found = std::ranges::find(indices, loop.results[axis]);
    if (found != indices.end()) covered = shape_of(access.array)[found - indices.begin()];
  });
  return covered.value_or(loop_depth_ == 0 && axis == 0 ? kTypicalOuterTurns : kTypicalInnerTurns);
}

void Lowering::lower_for(const Instruction& loop) {
  out_.kernel().handwritten = true;

  std::vector<Range> ranges;
  for (size_t axis = 0; axis < loop.results.size(); ++axis) ranges.push_back(range_of(loop, axis));
  std::vector<Affine::Axis> axes;
  ++loop_depth_;
  loops::Block body = out_.collect(true, [&] {
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      const Range& range = ranges[axis];
      const Dim variable = out_.loop_variable(max(range.count, 0));
      const int value = loop.results[axis];
      const int begin = loop.operands[2 * axis];
      Register& counter = registers_[value];
      counter = out_.cast(out_.index(variable), code_.values[value]);
      if (range.begin != Dim(0)) counter = out_.apply(kAdd, {counter, registers_[begin]});
      affine_.define_counter(value, begin, loop.operands[2 * axis + 1],
                             range.begin ? std::optional(*range.begin + variable) : std::nullopt);
      axes.push_back({variable, range.count});
    }
    affine_.within_loop(axes, [&] { lower(loop.body); });
  });
  --loop_depth_;
  for (size_t axis = ranges.size(); axis-- > 0;) {
    loops::Instruction nest = {.opcode = loops::Opcode::kFor,
                               .variable = axes[axis].variable,
                               .end = axes[axis].variable.atom()->left,
                               .typical = ranges[axis].typical,
                               .parallel = loop.parallel,
                               .in_words = loop.in_words,
                               .body = std::exchange(body, {})};
    if (loop.array >= 0) nest.operands = locals_.at(loop.array).slots;
    body.push_back(std::move(nest));
  }
  out_.emit(std::move(body.front()));
}

}  // namespace plait::lang
