#include "plait/graph/element.h"

namespace plait {

Index broadcast_index(const Index& index, const Shape& from, const Shape& to) {
  const size_t skipped = to.size() - from.size();
  Index result;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& position = index[skipped + axis];
    if (from[axis] == 1) {
      result.emplace_back(0);
    } else if (from[axis] == to[skipped + axis] || provably_at_most(2, from[axis])) {
      result.push_back(position);
    } else {
      // Right whether the extent turns out to be 1 or the result's. The specialize pass decides
      // most such cases, because this form is not affine.
      result.push_back(min(position, from[axis] - 1));
    }
  }
  return result;
}

loops::Register Element::reduce_range(loops::ScalarOp op, DType dtype, const Range& range,
                                      const std::function<Register(const Dim&)>& term) {
  loops::Emitter& out = emitter();
  const Register total = out.local(out.constant(loops::identity_of(op, dtype), dtype));
  loop_over(range, [&](const Dim& index) { out.accumulate(op, total, term(index)); });
  return out.read(total);
}

loops::Register Element::when_within(const Index& index, const Shape& extents,
                                     const std::function<Register()>& value,
                                     const std::function<Register()>& otherwise) {
  std::vector<std::pair<Dim, Dim>> tests;  // Each first must be at most its second.
  for (size_t axis = 0; axis < index.size(); ++axis) {
    tests.emplace_back(0, index[axis]);
    tests.emplace_back(index[axis], extents[axis] - 1);
    if (extents[axis] == 0) return otherwise();
  }
  for (const auto& [low, high] : tests) {
    if (provably_at_most(high + 1, low)) return otherwise();
  }
  loops::Emitter& out = emitter();
  Register condition;
  for (const auto& [low, high] : tests) {
    if (provably_at_most(low, high)) continue;
    const Register holds =
        out.apply(loops::ScalarOp::kLessEqual, {out.index(low), out.index(high)});
    condition = condition.defined() ? out.apply(loops::ScalarOp::kAnd, {condition, holds}) : holds;
  }
  return condition.defined() ? when(condition, value, otherwise()) : value();
}

}  // namespace plait
