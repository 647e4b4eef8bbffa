#include "plait/codegen/tiles/depthwise_plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

namespace plait::codegen {
namespace {

int count_sharers(const Contraction& contraction) {
  const auto left_at = [&](int column) {
    return Point().with({contraction.column}, {column})(contraction.left);
  };
  int count = 1;
  while (left_at(count) == left_at(0)) ++count;
  return count;
}

// A vector has whole groups if one fits, and no more of them than there are.
int choose_lanes(const DepthwisePlan& plan, int most) {
  const auto groups = static_cast<unsigned>(std::min<int64_t>(most, plan.columns) / plan.sharers);
  return groups == 0 ? most : static_cast<int>(std::bit_floor(groups)) * plan.sharers;
}

void find_line(DepthwisePlan& plan) {
  const Contraction& contraction = plan.contraction;
  plan.lines = contraction.batch.append(contraction.rows);
  plan.outer_taps = contraction.taps();
  std::erase_if(plan.lines, std::mem_fn(&Dim::is_static));
  std::erase_if(plan.outer_taps, std::mem_fn(&Dim::is_static));
  if (plan.lines.empty()) return;
  plan.place = plan.lines.back();
  plan.lines.pop_back();
  const auto position = std::ranges::find_if(
      contraction.left, [&](const Dim& dim) { return dim.contains(plan.place); });
  plan.axis = position - contraction.left.begin();
  const auto tap = std::ranges::find_if(
      plan.outer_taps, [&](const Dim& variable) { return position->contains(variable); });
  if (tap != plan.outer_taps.end()) {
    plan.tap = *tap;
    plan.outer_taps.erase(tap);
  }
  const Shape steps = affine_strides(*position, {plan.place, plan.tap}).value();
  plan.stride = steps[0].value();
  plan.dilation = std::max<int64_t>(steps[1], 1);
}

// A turn holds the sums, a chunk of weights, an element, and what arranges its lanes.
void choose_tile(DepthwisePlan& plan, DType dtype) {
  constexpr int kMostTaps = 8, kMostPlaces = 14, kFewPlaces = 8;
  constexpr int64_t kHalfPage = 2048;
  const int registers = plan.processor.vector_registers;
  const Dim taps = extent_of_variable(plan.tap), length = extent_of_variable(plan.place);
  if (taps.is_static())
    plan.chunk = static_cast<int>(even_part(taps, std::min(kMostTaps, registers / 2 - 1)));
  // Places that lie half a page apart crowd into two sets of the nearest cache, and a line of named
  // length may be short.
  const bool few = plan.columns * dtype.bytes() % kHalfPage == 0 || !length.is_static();
  const int spare = plan.sharers * plan.inner > 1 ? 4 : 2;
  const int most = std::min(registers - plan.chunk - spare, few ? kFewPlaces : kMostPlaces);
  plan.places = static_cast<int>(even_part(length, most));
  plan.tiles = ceil_div(length, plan.places);
}

bool lies_in_groups(const Anchored& anchored, const DepthwisePlan& plan, int lanes) {
  const Dim &column = plan.contraction.column, &k = plan.contraction.depth.back();
  const std::optional<Anchored::Place> found = anchored.place_of(0, plan.contraction.left);
  if (!found || (lanes % plan.sharers != 0 && plan.sharers % lanes != 0)) return false;
  const Dim first = Point().with({column, k}, {0, 0})({found->address}).front();
  return found->address == first + column / plan.sharers * plan.inner + k;
}

}  // namespace

Point Point::with(const Index& variables, const Index& values) const {
  Point point = *this;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!variables[i].is_static()) point.values_[variables[i]] = values[i];
  }
  return point;
}

Index Point::operator()(const Index& index) const {
  return index.substitute([&](const Dim& atom) -> std::optional<Dim> {
    const auto found = values_.find(atom);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  });
}

DepthwisePlan::DepthwisePlan(const Anchored& anchored, const Contraction& given,
                             const Processor& device, DType dtype)
    : contraction(given),
      inner(static_cast<int>(extent_of_variable(given.depth.back()).value())),
      sharers(count_sharers(given)),
      columns(extent_of_variable(given.column)),
      depth(extents_of_variables(given.depth).numel()),
      processor(device) {
  const int lanes = choose_lanes(*this, device.vector_bytes / dtype.bytes());
  processor.vector_bytes = lanes * dtype.bytes();
  vectors = ceil_div(columns, lanes);
  in_place = lies_in_groups(anchored, *this, lanes);
  find_line(*this);
  choose_tile(*this, dtype);
}

}  // namespace plait::codegen
