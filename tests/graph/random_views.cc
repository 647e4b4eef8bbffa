#include "tests/graph/random_views.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

namespace plait {
namespace {

int64_t below(std::mt19937& random, int64_t limit) {
  return static_cast<int64_t>(random() % limit);
}

Shape random_factors(std::mt19937& random, int64_t count) {
  if (count == 0) return {2, 0};
  Shape shape = Shape::filled(1 + below(random, 3), 1);
  for (int64_t factor = 2; count > 1; ++factor) {
    for (; count % factor == 0; count /= factor) shape[below(random, shape.rank())] *= factor;
  }
  return shape;
}

}  // namespace

RandomViews::RandomViews(std::mt19937& random, int views, bool dynamic) {
  roots_ = {random_factors(random, 12 * (1 + below(random, 5)))};
  if (below(random, 2) == 0) roots_.push_back(roots_.front());
  Ir scratch;
  const GraphScope scope(scratch.main_graph());
  Tensors made = input_roots();
  const Tensor start = input({}, DType::kInt64);
  while (std::ssize(steps_) < views) {
    const Step step = random_step(random, made, dynamic);
    const Tensor result = step(made, start, /*aliasing=*/false);
    if (result.numel() > 150 || result.rank() > 4 || (result.numel() <= 1 && below(random, 4) > 0))
      continue;
    made.push_back(result);
    steps_.push_back(step);
  }
}

RandomViews::Step RandomViews::random_step(std::mt19937& random, const Tensors& made,
                                           bool& dynamic) {
  const bool latest = below(random, 3) > 0;
  const size_t k = latest ? made.size() - 1 : below(random, std::ssize(made));
  const Shape& shape = made[k].shape();
  const int64_t axis = shape.empty() ? 0 : below(random, shape.rank());
  const int64_t extent = shape.empty() ? 0 : shape[axis].value();
  const auto unary = [&](auto alias, auto pure, auto... arguments) -> Step {
    return [=](const Tensors& all, const Tensor&, bool aliasing) {
      return (aliasing ? alias : pure)(all[k], arguments...);
    };
  };
  switch (extent == 0 ? 0 : below(random, 14)) {
    case 0:
    case 1:
    case 2:
      return unary(ops::reshape_, ops::reshape, random_factors(random, shape.numel()));
    case 3:
    case 4:
    case 5: {
      Ints order = Ints::range(0, shape.rank());
      std::ranges::shuffle(order, random);
      return unary(ops::transpose_, ops::transpose, order);
    }
    case 6:
    case 7: {
      const int64_t step = (1 + below(random, 3)) * (below(random, 3) == 0 ? -1 : 1);
      const int64_t near = below(random, (extent + 1) / 2);
      const Bounds stop = below(random, 2) == 0 ? Bounds() : Bounds(below(random, extent + 1));
      return unary(ops::slice_, ops::slice, Bounds(step > 0 ? near : extent - 1 - near), stop,
                   Ints(step), Axes(axis));
    }
    case 8:
      return unary(ops::select_, ops::select, Shape{below(random, extent)}, Axes(axis));
    case 9:
      return below(random, 4) == 0 ? unary(ops::detach_, ops::detach)
                                   : unary(ops::flip_, ops::flip, Axes(axis));
    case 10:
      return unary(ops::broadcast_to_, ops::broadcast_to,
                   extent == 1 ? shape.with(axis, 3) : Shape{1 + below(random, 2)}.append(shape));
    case 11:
      if (std::exchange(dynamic, false)) {
        const int64_t size = std::max<int64_t>(extent - 1 - below(random, 3), 1);
        starts_ = extent - size + 1;
        return [=](const Tensors& all, const Tensor& start, bool aliasing) {
          return (aliasing ? ops::dynamic_slice_ : ops::dynamic_slice)(all[k], start, axis, {size},
                                                                       false);
        };
      }
      [[fallthrough]];
    default: {
      // Each part is a slice, so that some joins repeat nothing.
      std::vector<std::array<int64_t, 3>> parts;
      for (const int64_t wanted = 2 + below(random, 2); std::ssize(parts) < wanted;) {
        const int64_t other = below(random, std::ssize(made));
        const Shape& its = made[other].shape();
        if (its.size() != shape.size() || its.with(axis, extent) != shape) continue;
        const int64_t first = below(random, 3);
        parts.push_back({other, first, 1 + below(random, 3)});
      }
      return [=](const Tensors& all, const Tensor&, bool aliasing) {
        Tensors cut;
        for (const auto& [other, first, step] : parts)
          cut.push_back((aliasing ? ops::slice_ : ops::slice)(all[other], first, {}, step, axis));
        return (aliasing ? ops::concat_ : ops::concat)(cut, axis);
      };
    }
  }
}

RandomViews::Tensors RandomViews::numbered_roots() const {
  Tensors roots;
  int64_t next = 0;
  for (const Shape& shape : roots_) {
    roots.push_back(tensor(Ints::range(next, next + shape.numel().value()), shape));
    next += shape.numel().value();
  }
  return roots;
}

RandomViews::Tensors RandomViews::input_roots() const {
  Tensors roots;
  for (const Shape& shape : roots_) roots.push_back(input(shape, DType::kInt64));
  return roots;
}

RandomViews::Tensors RandomViews::build(Tensors roots, const Tensor& start, bool aliasing) const {
  for (const Step& step : steps_) roots.push_back(step(roots, start, aliasing));
  return roots;
}

std::vector<std::vector<RandomViews::Elements>> RandomViews::shown() const {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    const Tensors roots = input_roots();
    for (const Tensor& value : build(roots, input({}, DType::kInt64), false)) output(value);
  }
  Session session(ir, "reference");
  std::vector<std::vector<Elements>> shown(starts_);
  for (int64_t start = 0; start < starts_; ++start) {
    Tensors inputs = numbered_roots();
    inputs.push_back(scalar_tensor(start, DType::kInt64));
    Tensors outputs(session.outputs().size());
    session.run_into(inputs, outputs);
    for (const Tensor& value : outputs) shown[start].push_back(value.to_vector<int64_t>());
  }
  return shown;
}

bool intersect(const RandomViews::Elements& a, const RandomViews::Elements& b) {
  const std::set<int64_t> known(a.begin(), a.end());
  return std::ranges::any_of(b, [&](int64_t element) { return known.contains(element); });
}

bool has_repeats(const RandomViews::Elements& elements) {
  return std::set<int64_t>(elements.begin(), elements.end()).size() < elements.size();
}

}  // namespace plait
