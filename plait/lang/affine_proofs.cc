#include <algorithm>
#include <utility>

#include "plait/lang/affine.h"

namespace plait::lang {
namespace {

using enum ScalarOp;

// These bound the time that one proof takes.
constexpr int kMostDepth = 6;
constexpr size_t kMostPremises = 32;
constexpr int kMostTries = 12;

bool share_a_symbol(const Dim& a, const Dim& b) {
  return a.any_atom([&](const std::shared_ptr<const Atom>& atom) {
    return atom->is_symbol() && b.any_atom([&](const std::shared_ptr<const Atom>& other) {
      return other->hash == atom->hash;
    });
  });
}

}  // namespace

void Affine::assuming(int condition, bool truth, const std::function<void()>& body) {
  premises_.push_back({condition, truth});
  body();
  premises_.pop_back();
}

void Affine::within_loop(const std::vector<Axis>& axes, const std::function<void()>& body) {
  Premise premise;
  for (const Axis& axis : axes) {
    axes_.push_back(axis);
    if (axis.count.is_static()) continue;
    premise.nonnegative.push_back(axis.count - 1 - axis.variable);
    premise.nonnegative.push_back(axis.count - 1);
  }
  premises_.push_back(std::move(premise));
  body();
  premises_.pop_back();
  axes_.resize(axes_.size() - axes.size());
}

void Affine::read(size_t premise, int condition, bool truth, int depth) {
  const Instruction* definition = definition_of(condition);
  if (definition == nullptr || depth > kMostDepth) return;
  const ScalarOp op = definition->op;
  const std::vector<int>& operands = definition->operands;
  if (op == kNot) return read(premise, operands[0], !truth, depth + 1);
  if (op == (truth ? kAnd : kOr)) {
    for (const int operand : operands) read(premise, operand, truth, depth + 1);
  }
  if (!loops::is_comparison(op) || code_.values[operands[0]].is_bool()) return;
  const std::optional<Form> a = exact_form_of(operands[0]);
  const std::optional<Form> b = exact_form_of(operands[1]);
  if (!a || !b) return;
  const std::vector<Dim> learnt = unless_overflow([&]() -> std::vector<Dim> {
    const Dim gap = b->dim - a->dim;
    if (op == kLess) return {truth ? gap - 1 : -gap};
    if (op == kLessEqual) return {truth ? gap : -gap - 1};
    if (truth == (op == kEqual)) return {gap, -gap};
    if (proves_from(gap, premise)) return {gap - 1};
    if (proves_from(-gap, premise)) return {-gap - 1};
    return {};
  });
  std::ranges::copy(learnt, std::back_inserter(premises_[premise].nonnegative));
}

bool Affine::proves_from(const Dim& dim, size_t premises) {
  if (dim.is_static()) return dim >= 0;
  if (provably_at_most(0, dim)) return true;
  const size_t first = premises - std::min(premises, kMostPremises);
  for (size_t i = first; i < premises; ++i) {
    const int condition = std::exchange(premises_[i].condition, -1);
    if (condition >= 0) read(i, condition, premises_[i].truth, 0);
  }
  int tries = 0;
  for (size_t i = premises; i-- > first;) {
    for (const Dim& known : premises_[i].nonnegative) {
      if (!share_a_symbol(known, dim)) continue;
      if (provably_at_most(known, dim)) return true;
      if (++tries == kMostTries) return false;
    }
  }
  return false;
}

bool Affine::proves_nonnegative(const Dim& dim) { return proves_from(dim, premises_.size()); }

// That the value is below `extent`, or with none, that it is not negative.
bool Affine::proves_bound(int value, const std::optional<Dim>& extent, int depth) {
  const Interval interval = interval_of(value);
  if (extent ? extent->is_static() && interval.high < extent->value() : interval.low >= 0)
    return true;
  const Entry& entry = entry_of(value);
  if (entry.begin >= 0 && depth < kMostDepth &&
      (extent ? proves_bound(entry.end, *extent + 1, depth + 1)
              : proves_bound(entry.begin, std::nullopt, depth + 1))) {
    return true;
  }
  const Instruction* definition = entry.definition;
  if (definition != nullptr && depth < kMostDepth) {
    const std::vector<int>& operands = definition->operands;
    const auto holds = [&](int operand) { return proves_bound(operand, extent, depth + 1); };
    if (definition->opcode == Opcode::kFloorModulo) {
      const std::optional<Form> divisor = exact_form_of(operands[1]);
      if (divisor && proves_nonnegative(divisor->dim - 1) &&
          (!extent || proves_nonnegative(*extent - divisor->dim))) {
        return true;
      }
    } else if (definition->opcode == Opcode::kScalar && definition->op == (extent ? kMin : kMax)) {
      return std::ranges::any_of(operands, holds);
    } else if (definition->opcode == Opcode::kScalar && definition->op == (extent ? kMax : kMin)) {
      return std::ranges::all_of(operands, holds);
    }
  }
  const auto follows = [&](const std::optional<Form>& form) {
    return form && proves_nonnegative(extent ? *extent - 1 - form->dim : form->dim);
  };
  return follows(exact_form_of(value));
}

bool Affine::proves_in_range(int value, const Dim& extent) {
  return unless_overflow(
      [&] { return proves_bound(value, std::nullopt, 0) && proves_bound(value, extent, 0); });
}

bool Affine::proves_in_range(const Form& form, const Dim& extent) {
  return unless_overflow([&] {
    return (form.interval.low >= 0 || proves_nonnegative(form.dim)) &&
           ((extent.is_static() && form.interval.high < extent.value()) ||
            proves_nonnegative(extent - 1 - form.dim));
  });
}

}  // namespace plait::lang
