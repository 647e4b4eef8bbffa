#include "plait/graph/boxes.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace plait {
namespace {

using Wide = __int128;

constexpr int64_t kUnbounded = Range::kUnbounded;

// A bound that is too large moves outwards: to no bound at all, or back to just short of that.
Range saturated(Wide low, Wide high) {
  return {static_cast<int64_t>(std::clamp<Wide>(low, -kUnbounded, kUnbounded - 1)),
          static_cast<int64_t>(std::clamp<Wide>(high, 1 - kUnbounded, kUnbounded))};
}

Range operator+(Range a, Range b) {
  return saturated(std::min(a.low, b.low) == -kUnbounded ? -kUnbounded : a.low + b.low,
                   std::max(a.high, b.high) == kUnbounded ? kUnbounded : a.high + b.high);
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax(
      {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
  return saturated(low, high);
}

int64_t divided(int64_t bound, int64_t divisor) {
  return std::abs(bound) == kUnbounded ? bound : (Dim(bound) / divisor).value();
}

int width_bits(Range range) {
  return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(range.high - range.low, 0)));
}

}  // namespace

bool boxes_meet(const Box& a, const Box& b) {
  return std::ranges::equal(
      a, b, [](Range x, Range y) { return std::max(x.low, y.low) <= std::min(x.high, y.high); });
}

bool Ranges::assume_nonnegative(const Dim& value) {
  std::vector<Term> terms = value.terms();
  int64_t constant = 0;
  if (!terms.empty() && terms.back().factors.empty()) {
    constant = terms.back().coefficient;
    terms.pop_back();
  }
  if (terms.size() != 1 || terms[0].factors.size() != 1 || std::abs(constant) >= kUnbounded)
    return false;
  const Dim atom = Dim::from_atom(terms[0].factors[0]);
  const int64_t limit = divided(constant, std::abs(terms[0].coefficient));
  Range range = of_atom(atom);
  if (terms[0].coefficient > 0) {
    range.low = std::max(range.low, -limit);
  } else {
    range.high = std::min(range.high, limit);
  }
  std::erase_if(known_, [&](const auto& entry) { return entry.first == atom; });
  known_.emplace_back(atom, range);
  return atom.atom()->is_symbol();
}

Range Ranges::of(const Dim& value) const {
  if (value.is_static()) return saturated(value.value(), value.value());
  Range sum = {0, 0};
  for (const Term& term : value.terms()) {
    Range product = saturated(term.coefficient, term.coefficient);
    for (const auto& atom : term.factors) product = product * of_atom(Dim::from_atom(atom));
    sum = sum + product;
  }
  return sum;
}

Range Ranges::of_atom(const Dim& dim) const {
  for (const auto& [atom, range] : known_) {
    if (atom == dim) return range;
  }
  const Atom& atom = *dim.atom();
  const Range left = of(atom.left);
  const Range right = of(atom.right);
  switch (atom.kind) {
    case Atom::Kind::kSize:
      return {0, kUnbounded};
    case Atom::Kind::kIndex:
      return {0, (left + Range{-1, -1}).high};
    case Atom::Kind::kDivide:
      if (right.low == right.high && right.low > 0)
        return {divided(left.low, right.low), divided(left.high, right.low)};
      return left.low >= 0 && right.low >= 0 ? Range{0, left.high} : Range();
    case Atom::Kind::kMin:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Atom::Kind::kMax:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
    default:
      return {std::min(left.low, right.low), std::max(left.high, right.high)};
  }
}

void BoxIndex::add(const Box& box) {
  axes_.resize(box.size());
  Entry entry = {box, {}};
  for (size_t k = 0; k < box.size(); ++k) {
    Axis& axis = axes_[k];
    axis.hull = {std::min(axis.hull.low, box[k].low), std::max(axis.hull.high, box[k].high)};
    entry.places.push_back(axis.groups[width_bits(box[k])].emplace(box[k].low, entries_.size()));
  }
  entries_.push_back(std::move(entry));
}

void BoxIndex::remove(size_t number) {
  const Entry entry = std::move(entries_[number]);
  for (size_t k = 0; k < entry.box.size(); ++k)
    axes_[k].groups[width_bits(entry.box[k])].erase(entry.places[k]);
}

bool BoxIndex::any_meeting(const Box& box, const std::function<bool(size_t)>& test) const {
  if (axes_.empty()) return false;
  // The search runs along the axis on which `box` takes the least of the room.
  const auto share = [&](size_t k) {
    return static_cast<double>(box[k].high - box[k].low + 1) /
           static_cast<double>(std::max<int64_t>(axes_[k].hull.high - axes_[k].hull.low + 1, 1));
  };
  size_t best = 0;
  for (size_t k = 1; k < box.size(); ++k) best = share(k) < share(best) ? k : best;
  for (const auto& [bits, group] : axes_[best].groups) {
    const Wide earliest = Wide{box[best].low} - (Wide{1} << bits) + 1;
    auto place = group.lower_bound(static_cast<int64_t>(std::max<Wide>(earliest, -kUnbounded)));
    for (; place != group.end() && place->first <= box[best].high; ++place) {
      if (boxes_meet(entries_[place->second].box, box) && test(place->second)) return true;
    }
  }
  return false;
}

}  // namespace plait
