#include <algorithm>
#include <utility>

#include "plait/lang/levels/loops.h"

namespace plait::lang::levels {

Domain::Domain(const Node& level) : node_(level), origin_(Ints::filled(level.rank(), 0)) {
  for (const int64_t extent : level.shape) limits_.emplace_back(Limits{0, extent});
}

std::optional<Domain> Domain::of_range(Accesses& lowering, const Instruction& loop) {
  Pen& pen = lowering.addressing().pen();
  const Code& code = pen.code();
  const auto rank = static_cast<int>(loop.results.size());
  if (std::ranges::any_of(loop.results, [&](int i) { return code.values[i] != DType::kInt32; }))
    return std::nullopt;

  // The tiles line up with the blocks of the first neighbour that it writes, or else reads.
  const Ints zeros = Ints::filled(rank, 0);
  const Neighbours neighbours(code, loop, zeros, zeros);
  const Store* anchor = nullptr;
  Ints origin;
  int best = -1;
  lowering.visit(loop.body, [&](const Instruction& access, const StandIn& stand_in) {
    if (stand_in.field == nullptr || stand_in.node->rank() != rank) return;
    const std::optional<Shifts> shifts = neighbours.shifts_of(access);
    const int merit = !shifts ? 0 : access.opcode == Opcode::kLoad ? 1 : 2;
    if (merit <= best) return;
    best = merit;
    anchor = stand_in.field;
    origin = anchor->offset.empty() ? zeros : anchor->offset;
    for (int axis = 0; merit == 2 && axis < rank; ++axis) origin[axis] = -(*shifts)[axis].by;
  });
  if (anchor == nullptr) return std::nullopt;

  auto own = std::make_shared<const Node>(
      Node{nullptr, nullptr, Node::Kind::kDense, Ints::range(0, rank), anchor->node->shape});
  Domain domain(*own);
  domain.own_ = std::move(own);
  domain.origin_ = origin;
  const Constants constants(code);
  for (int axis = 0; axis < rank; ++axis) {
    const int first = loop.operands[2 * axis], last = loop.operands[2 * axis + 1];
    domain.bounds_.push_back({pen.value(first), pen.value(last)});
    const std::optional<int64_t> begin = constants.of(first), end = constants.of(last);
    domain.limits_[axis].reset();
    if (begin && end) domain.limits_[axis] = Limits{*begin - origin[axis], *end - origin[axis]};
  }
  return domain;
}

Domain Domain::only(Share share) const {
  Domain part = *this;
  part.share_ = share;
  return part;
}

Neighbours Domain::neighbours(const Code& code, const Instruction& loop) const {
  Ints shape = node_.shape;
  for (int axis = 0; axis < node_.rank(); ++axis) {
    if (!keeps_within(axis, 0, shape[axis])) shape[axis] = 0;
  }
  return {code, loop, std::move(shape), origin_};
}

bool Domain::keeps_within(int axis, int64_t by, int64_t extent) const {
  const std::optional<Limits>& limits = limits_[axis];
  return limits && limits->begin + by >= 0 && limits->end + by <= extent;
}

Pen::Turns Domain::cells(int axis) const {
  const auto [begin, end] = bounds_[axis];
  return {begin.as(DType::kInt64) - origin_[axis], end.as(DType::kInt64) - origin_[axis]};
}

Pen::Turns Domain::tiles(int axis, int64_t tile) const {
  const auto [begin, end] = cells(axis);
  if (share_ == Share::kWholeRows && axis == node_.rank() - 1)
    return {((begin + (tile - 1)) / tile).as(DType::kInt32), (end / tile).as(DType::kInt32)};
  const Integer first = begin / tile;
  const Integer after = first.pen->select(begin < end, (end + (tile - 1)) / tile, first);
  return {first.as(DType::kInt32), after.as(DType::kInt32)};
}

bool Domain::cuts(int axis, int64_t tile) const {
  if (tile == 1 || (share_ == Share::kWholeRows && axis == node_.rank() - 1)) return false;
  const std::optional<Limits>& limits = limits_[axis];
  return !limits || limits->begin % tile != 0 || limits->end % tile != 0;
}

std::optional<Pen::Turns> Domain::part_of(Integer number, int axis, int64_t tile) const {
  if (!cuts(axis, tile)) return std::nullopt;
  const auto [begin, end] = cells(axis);
  const Integer corner = number.as(DType::kInt64) * tile;
  const auto within = [&](Integer cell) {
    return (cell - corner).clamped(0, tile).as(DType::kInt32);
  };
  return Pen::Turns{within(begin), within(end)};
}

}  // namespace plait::lang::levels
