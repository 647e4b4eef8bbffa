#include "plait/codegen/interior.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Instruction;

// What a size is taken to be, unless there is cause to think it much smaller or larger.
constexpr double kUsualSize = 65536, kSmallSize = 8, kHugeSize = 1e30;
// A static extent of this much is the range of an integer type.
constexpr int64_t kUnbounded = int64_t{1} << 30;

using Guesses = std::map<std::string, double, std::less<>>;

double guess(const Dim& dim, const Guesses& guesses) {
  double sum = 0;
  for (const Term& term : dim.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) {
      if (atom->is_symbol()) {
        const auto found = guesses.find(atom->name);
        product *= found != guesses.end() ? found->second : kUsualSize;
        continue;
      }
      const double a = guess(atom->left, guesses), b = guess(atom->right, guesses);
      if (atom->kind == Atom::Kind::kDivide) {
        product *= b == 0 ? 0 : std::floor(a / b);
      } else {
        product *= atom->kind == Atom::Kind::kMin ? std::min(a, b) : std::max(a, b);
      }
    }
    sum += product;
  }
  return sum;
}

// The least that `dim` is, an eighth of the way in from either end of each loop.
double least_inside(const Dim& dim, std::span<const Instruction* const> nest, Guesses& guesses) {
  if (nest.empty()) return guess(dim, guesses);
  const Dim& variable = nest.front()->variable;
  if (!dim.contains(variable)) return least_inside(dim, nest.subspan(1), guesses);
  const Dim& extent = variable.atom()->left;
  const double turns =
      extent.is_static() && extent >= kUnbounded ? kUsualSize : guess(extent, guesses);
  const double margin = std::max(std::floor(turns / 8), turns > 4 ? 1.0 : 0.0);
  double least = kHugeSize;
  for (const double value : {margin, turns - 1 - margin}) {
    guesses[name_of(variable)] = value;
    least = std::min(least, least_inside(dim, nest.subspan(1), guesses));
  }
  return least;
}

// Of a slope whose sign only the run tells, this is a guess.
bool rises(const Dim& slope) { return slope.terms().front().coefficient > 0; }

// Keeps those of `limits` that may be the greatest, or with a `sign` of -1, the least.
void tighten(std::vector<Dim>& limits, const Dim& limit, int sign) {
  const auto implies = [&](const Dim& a, const Dim& b) {
    const Dim margin = (a - b) * sign;
    return margin.is_static() && margin >= 0;
  };
  if (std::ranges::any_of(limits, [&](const Dim& other) { return implies(other, limit); })) return;
  std::erase_if(limits, [&](const Dim& other) { return implies(limit, other); });
  limits.push_back(limit);
}

}  // namespace

Interior::Interior(const Instruction& loop, Loops outer, const Names& barred)
    : loop_(loop), nest_(outer.begin(), outer.end()), unknown_(variables_of(loop)) {
  nest_.push_back(&loop);
  unknown_.insert(barred.begin(), barred.end());
  unknown_.erase(name_of(loop.variable));
}

bool Interior::eliminate(Dim slack, Loops inner, std::vector<Dim>& conditions) const {
  if (provably_at_most(0, slack)) return true;
  for (; !inner.empty(); inner = inner.first(inner.size() - 1)) {
    const Instruction& loop = *inner.back();
    const std::optional<Shape> slopes = affine_strides(slack, {loop.variable});
    if (!slopes) return false;
    const Dim& slope = slopes->front();
    if (slope == 0) continue;
    if (!eliminate(rises(slope) ? slope : -slope, inner.first(inner.size() - 1), conditions))
      return false;
    slack = slack.substitute(loop.variable, rises(slope) ? loop.begin : loop.end - 1);
  }
  if (holds_any(slack, unknown_)) return false;
  if (!provably_at_most(0, slack)) conditions.push_back(slack);
  return true;
}

bool Interior::holds_data(const Dim& dim) const {
  return dim.any_atom([&](const auto& atom) {
    const auto declares = [&](const Instruction* loop) {
      return name_of(loop->variable) == atom->name;
    };
    return atom->kind == Atom::Kind::kIndex && std::ranges::none_of(nest_, declares);
  });
}

bool Interior::is_usual(const Dim& slack, const Dim& extent, Loops inner) const {
  constexpr size_t kMostLoops = 6;  // Each doubles the guesses.
  const auto is_held = [&](const Instruction* loop) { return slack.contains(loop->variable); };
  if (std::cmp_greater(std::ranges::count_if(nest_, is_held), kMostLoops)) return false;
  Guesses guesses;
  const double least = least_inside(slack, nest_, guesses);
  if (least >= 0 || least > -kUsualSize / 16 || extent == 0) return least >= 0;

  // So far off that the sizes cannot be alike: a window is small, and a flattened array is large.
  const auto take_as = [&](const Dim& dim, double size) {
    for (const Dim& symbol : dim.symbols()) {
      const auto bounds = [&](const Instruction* loop) {
        return loop->variable.atom()->left.contains(symbol);
      };
      if (std::ranges::none_of(nest_, bounds)) guesses[name_of(symbol)] = size;
    }
  };
  if (extent.atom() != nullptr && extent.atom()->kind == Atom::Kind::kSize)
    take_as(extent, kHugeSize);
  for (const Instruction* loop : inner) take_as(loop->end, kSmallSize);
  return least_inside(slack, nest_, guesses) >= 0;
}

bool Interior::require(const std::vector<Dim>& conditions) {
  constexpr int kMostWeight = 512;
  Limits limits = limits_;
  for (const Dim& slack : conditions) {
    const std::optional<Shape> slopes = affine_strides(slack, {loop_.variable});
    if (!slopes) return false;
    const Dim& slope = slopes->front();
    const Dim rest = slack - slope * loop_.variable;
    if (slope == 0) {
      tighten(limits.provided, rest, -1);
    } else if (rises(slope)) {
      tighten(limits.lower, -(rest / slope), 1);
    } else {
      tighten(limits.upper, rest / -slope + 1, -1);
    }
    if (!slope.is_static()) tighten(limits.provided, (rises(slope) ? slope : -slope) - 1, -1);
  }
  int weight = 0;
  for (const std::vector<Dim>* list : {&limits.lower, &limits.upper, &limits.provided}) {
    for (const Dim& limit : *list) weight += limit.weight() + 1;
  }
  if (weight > kMostWeight) return false;
  limits_ = std::move(limits);
  return true;
}

std::optional<bool> Interior::decide(const Instruction& test, Loops inner) {
  const Dim &index = test.index, &extent = test.end;
  const auto is_turn = [&](const Instruction* loop) {
    return index.contains(loop->variable) || extent.contains(loop->variable);
  };
  const bool moves = std::ranges::any_of(nest_, is_turn) || std::ranges::any_of(inner, is_turn);
  // Nothing tells how two sizes compare.
  if (!moves && !index.is_static() && !has_variable(index)) return std::nullopt;
  // An index from data is taken to be in range, if this is the test of an axis.
  constexpr int64_t kLeastAxis = 16;
  const bool tests_axis = extent.is_static() ? moves && extent >= kLeastAxis && extent < kUnbounded
                                             : !has_variable(extent);

  const auto try_all = [&](std::initializer_list<Dim> slacks, bool inside) {
    std::vector<Dim> conditions;
    for (const Dim& slack : slacks) {
      if (!eliminate(slack, inner, conditions)) return false;
    }
    const auto is_likely = [&](const Dim& condition) {
      return holds_data(condition) ? inside && tests_axis
                                   : is_usual(condition, inside ? extent : Dim(0), inner);
    };
    return std::ranges::all_of(conditions, is_likely) && require(conditions);
  };
  if (try_all({index, extent - 1 - index}, true)) return true;
  if (moves && (try_all({index - extent}, false) || try_all({-1 - index}, false))) return false;
  return std::nullopt;
}

std::optional<bool> Interior::assume(const Instruction& test, Loops inner) {
  try {
    const std::optional<bool> outcome = decide(test, inner);
    assumes_anything_ = assumes_anything_ || outcome.has_value();
    return outcome;
  } catch (const Error&) {
    return std::nullopt;  // The algebra overflowed.
  }
}

}  // namespace plait::codegen
