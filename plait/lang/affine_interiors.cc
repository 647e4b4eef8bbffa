// Which tests hold in the interior of a loop is a guess. A wrong one costs time, and nothing else.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "plait/lang/affine.h"

namespace plait::lang {
namespace {

using enum ScalarOp;
using loops::Register;

constexpr int kMostDepth = 6;
// An edge is at most this many turns, and a loop of fewer than a few edges has no interior.
constexpr int64_t kWidestEdge = 64;
constexpr int64_t kFewestTurns = 16;

// What `dim` gains with `variable`, if that is a constant.
int64_t slope_of(const Dim& dim, const Dim& variable) {
  const Dim step = dim.substitute(variable, variable + 1) - dim;
  return step.is_static() ? step.value() : 0;
}

// Whether a loop's count comes from numbers that are given at run time, and from no extent.
bool is_window(const Dim& count) {
  return !count.any_atom(
      [](const std::shared_ptr<const Atom>& atom) { return atom->kind == Atom::Kind::kSize; });
}

bool is_narrow(const Interval& interval) {
  constexpr Wide kLimit = Wide{1} << 40;
  return interval.lies_within({-kLimit, kLimit});
}

// More than any difference of narrow forms.
constexpr int64_t kBeyond = int64_t{1} << 42;

}  // namespace

bool Affine::starts_near_zero(const Dim& dim, size_t axis, int64_t slope, bool roughly) const {
  const auto& [variable, count] = axes_[axis];
  const auto is_small = [&](const Dim& symbol) {
    const auto found = std::ranges::find(axes_, symbol, &Axis::variable);
    if (found == axes_.end()) return roughly && !count.contains(symbol);
    return found->count.is_static()
               ? found->count <= kWidestEdge
               : roughly && found > axes_.begin() + axis && is_window(found->count);
  };
  const Dim least = dim.substitute(variable, slope < 0 ? count - 1 : Dim(0))
                        .substitute([&](const Dim& symbol) -> std::optional<Dim> {
                          const Atom& atom = *symbol.atom();
                          if (atom.kind != Atom::Kind::kIndex || !is_small(symbol))
                            return std::nullopt;
                          // A bound `int32` is biased by half of its range.
                          constexpr int64_t kRange = int64_t{1} << 32;
                          return atom.left == kRange ? kRange / 2 : 0;
                        });
  const int64_t widest = count.is_static() ? count.value() / 8 : kWidestEdge;
  return least.is_static() && std::abs(least.value() / slope) <= widest;
}

bool Affine::mostly_nonnegative(const Dim& dim, bool roughly) const {
  if (out_.has_changing_data(dim)) return false;
  for (size_t axis = axes_.size(); axis-- > 0;) {
    const auto& [variable, count] = axes_[axis];
    if ((count.is_static() && count < kFewestTurns) || !dim.contains(variable)) continue;
    const int64_t slope = slope_of(dim, variable);
    if (slope != 0 && starts_near_zero(dim, axis, slope, roughly)) return true;
  }
  return false;
}

void Affine::keep_from_wrapping(int value, Guess& guess) const {
  if (is_exact(value, guess.form)) return;
  const Interval range = Interval::of(code_.values[value]);
  guess.tests.push_back({guess.form.dim - static_cast<int64_t>(range.low),
                         static_cast<int64_t>(range.high - range.low + 1)});
  guess.form.interval = {std::max(range.low, guess.form.interval.low),
                         std::min(range.high, guess.form.interval.high)};
}

std::optional<Affine::Guess> Affine::guess(int value, int depth) {
  const Entry& entry = entry_of(value);
  const Instruction* definition = entry.definition;
  if (definition != nullptr && entry.has_counter && depth < kMostDepth &&
      code_.values[value] == DType::kInt32) {
    const bool scalar = definition->opcode == Opcode::kScalar;
    const ScalarOp op = definition->op;
    std::optional<Guess> result;
    if (definition->opcode == Opcode::kFloorModulo || (scalar && (op == kAnd || op == kFmod))) {
      result = guess_remainder(*definition, depth);
    } else if (scalar && (op == kMin || op == kMax)) {
      result = guess_clamp(*definition, depth);
    } else if (scalar && (op == kAdd || op == kSub || op == kMul)) {
      std::optional<Guess> a = guess(definition->operands[0], depth + 1);
      const std::optional<Guess> b = guess(definition->operands[1], depth + 1);
      if (a && b && !(a->tests.empty() && b->tests.empty())) {
        std::ranges::copy(b->tests, std::back_inserter(a->tests));
        const std::optional<Form> form = combine(*definition, {a->form, b->form});
        if (form) result = Guess{*form, std::move(a->tests)};
      }
    }
    if (result) return result;
  }
  const std::optional<Form> form = form_of(value);
  return form ? std::optional(Guess{*form, {}}) : std::nullopt;
}

std::optional<Affine::Guess> Affine::guess_clamp(const Instruction& clamp, int depth) {
  for (const size_t side : {0, 1}) {
    const int bound = clamp.operands[1 - side];
    if (entry_of(bound).has_counter) continue;
    std::optional<Guess> moving = guess(clamp.operands[side], depth + 1);
    const std::optional<Form> fixed = exact_form_of(bound);
    if (!moving || !fixed || !is_narrow(moving->form.interval)) continue;
    const Dim room =
        clamp.op == kMin ? fixed->dim - moving->form.dim : moving->form.dim - fixed->dim;
    if (!mostly_nonnegative(room, true)) continue;
    keep_from_wrapping(clamp.operands[side], *moving);
    if (!proves_nonnegative(room)) moving->tests.push_back({room, kBeyond});
    return moving;
  }
  return std::nullopt;
}

std::optional<Affine::Guess> Affine::guess_remainder(const Instruction& remainder, int depth) {
  const bool masks = remainder.opcode == Opcode::kScalar && remainder.op == kAnd;
  const std::optional<Form> second = exact_form_of(remainder.operands[1]);
  if (!second || entry_of(remainder.operands[1]).has_counter) return std::nullopt;
  const Dim divisor = masks ? second->dim + 1 : second->dim;
  if (out_.has_changing_data(divisor) ||
      (masks && (!divisor.is_static() || (divisor.value() & (divisor.value() - 1)) != 0))) {
    return std::nullopt;
  }
  std::optional<Guess> result = guess(remainder.operands[0], depth + 1);
  if (!result || !is_narrow(result->form.interval)) return std::nullopt;
  // People add the divisor, to keep the dividend from being negative.
  for (const int64_t multiple : {0, 1}) {
    const Dim rest = result->form.dim - multiple * divisor;
    if (!mostly_nonnegative(rest, true) || !mostly_nonnegative(divisor - 1 - rest, true)) continue;
    keep_from_wrapping(remainder.operands[0], *result);
    result->tests.push_back({rest, max(divisor, 0)});
    result->form = {rest, {0, kMostExtent}};
    return result;
  }
  return std::nullopt;
}

Register Affine::emit_tests(const std::vector<Test>& tests) {
  Register all;
  for (const Test& test : tests) all = out_.both(all, out_.within(test.index, test.end));
  return all;
}

std::optional<Affine::Interior> Affine::interior_of(int value, const Dim& extent) {
  if (!entry_of(value).has_counter || interval_of(value).is_point()) return std::nullopt;
  return unless_overflow([&]() -> std::optional<Interior> {
    std::optional<Guess> found = guess(value, 0);
    if (!found || found->tests.empty() || out_.has_data_of_this_turn(found->form.dim)) {
      return std::nullopt;
    }
    keep_from_wrapping(value, *found);
    // The test of the range usually says all that the others do.
    const Dim& index = found->form.dim;
    std::erase_if(found->tests, [&](const Test& test) {
      const Dim ahead = test.index - index;
      const bool low =
          provably_at_most(0, ahead) || provably_at_most(extent - 1 - index, test.index);
      return low && (test.end == kBeyond || provably_at_most(ahead + extent, test.end) ||
                     provably_at_most(ahead + kMostExtent, test.end));
    });
    found->tests.push_back({index, extent});
    return Interior{index, emit_tests(found->tests)};
  });
}

// Whether `a + gap <= b`.
Register Affine::emit_at_most(int a, int b, int64_t gap, Register plain) {
  std::optional<Guess> first = guess(a, kMostDepth);
  std::optional<Guess> second = guess(b, kMostDepth);
  if (!first || !second || !is_narrow(first->form.interval) || !is_narrow(second->form.interval)) {
    return plain;
  }
  const Dim room = second->form.dim - first->form.dim - gap;
  if (out_.has_changing_data(room)) return plain;
  keep_from_wrapping(a, *first);
  keep_from_wrapping(b, *second);
  std::vector<Test> tests = std::move(first->tests);
  std::ranges::move(second->tests, std::back_inserter(tests));
  const bool exact = tests.empty();
  if (exact && proves_nonnegative(room)) return out_.constant(true, DType::kBool);
  if (exact && proves_nonnegative(-room - 1)) return out_.constant(false, DType::kBool);
  const bool usually = mostly_nonnegative(room, false);
  if (!usually && !mostly_nonnegative(-room - 1, false)) return plain;
  tests.push_back({usually ? room : -room - 1, kBeyond});
  const Register interior = emit_tests(tests);
  if (usually) return exact ? interior : out_.apply(kOr, {interior, plain});
  return out_.both(out_.opposite(interior), exact ? Register() : plain);
}

Register Affine::compare(const Instruction& comparison, Register plain) {
  const int a = comparison.operands[0];
  const int b = comparison.operands[1];
  if (!code_.values[a].is_integer() || !(entry_of(a).has_counter || entry_of(b).has_counter)) {
    return plain;
  }
  const Register result = unless_overflow([&] {
    if (comparison.op == kLess || comparison.op == kLessEqual) {
      return emit_at_most(a, b, comparison.op == kLess ? 1 : 0, plain);
    }
    const auto at_most = [&](int left, int right) {
      const Register ordered = out_.apply(kLessEqual, {registers_[left], registers_[right]});
      const Register folded = emit_at_most(left, right, 0, ordered);
      return std::pair(folded, folded.id != ordered.id);
    };
    const auto [up, up_folds] = at_most(a, b);
    const auto [down, down_folds] = at_most(b, a);
    if (!up_folds || !down_folds) return plain;
    const Register equal = out_.both(up, down);
    return comparison.op == kEqual ? equal : out_.opposite(equal);
  });
  return result.defined() ? result : plain;
}

}  // namespace plait::lang
